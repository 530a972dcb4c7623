"""Which rows a larger sample should favour, so that a small cluster is not missed."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import first_least
from jaxclust.mixture import distribution
from jaxclust.mixture.parameters import Mixture

_MOST = 100.0


def of_rows(mixture: Mixture, X: Array, _: None, observed: Array | None) -> Float[Array, " rows"]:
    """One, plus more for a row of a light component, plus more for a row far out in its own."""
    peaks = distribution.prepared(mixture)[0].log_heights[:, 0]
    rarities = 1 / (mixture.weights * mixture.n_components.astype(X.dtype))

    def best(logits: Array) -> tuple[Array, Array]:
        return first_least(-logits), jnp.max(logits, axis=0)

    own, logits = distribution.map_logits(best, mixture, X, observed)
    # A Gaussian's squared Mahalanobis distances have the mean d and the variance 2 d.
    d = X.shape[1]
    excess = jnp.maximum(2 * (peaks[own] - logits) - d - 2 * (2 * d) ** 0.5, 0)
    return 1 + jnp.fmin(rarities[own] + 4 * excess, _MOST)
