"""Which rows a larger sample should favour, so that a small cluster is not missed."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import first_least
from jaxclust.data.chunks import Chunk
from jaxclust.gakrem import tuning
from jaxclust.mixture import distribution
from jaxclust.mixture.predictions import Model


def of_rows(model: Model, chunk: Chunk) -> Float[Array, " rows"]:
    """One, plus more for a row of a light component, plus more for a row far out in its own."""
    mixture, X = model[1], chunk.X
    peaks = distribution.prepared(mixture)[0].log_peaks[:, 0]
    rarities = 1 / (mixture.weights * mixture.n_components.astype(X.dtype))

    def best(logits: Array) -> tuple[Array, Array]:
        return first_least(-logits), jnp.max(logits, axis=0)

    own, logits = distribution.map_logits(best, *model, chunk)
    # A Gaussian's squared Mahalanobis distances have the mean d and the variance 2 d.
    d = X.shape[1]
    excess = jnp.maximum(2 * (peaks[own] - logits) - d - 2 * (2 * d) ** 0.5, 0)
    return 1 + jnp.fmin(rarities[own] + 4 * excess, tuning.MOST_IMPORTANCE)
