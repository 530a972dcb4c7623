"""What a user would otherwise run on the card. Each takes host arrays and returns a thunk.

All products are in full float32, as jaxclust's are. A missing package raises ``ImportError``.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

RIDGE = 1e-6
# The numbers that a peer's largest array may hold.
_ROOM = 2**29


def _torch():
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and jax.default_backend() != "cpu":
        raise ImportError("PyTorch does not see the card")
    return torch, lambda array: torch.as_tensor(np.array(array), device=device)


def _batch(starts, X):
    return max(min(_ROOM // (starts.means[0].size * len(X)), len(starts.means)), 1)


def vmap_em(starts, X, n_steps):
    def step(mixture, X):
        weights, means, covariances = mixture
        roots = jnp.linalg.cholesky(covariances)
        identity = jnp.broadcast_to(jnp.eye(X.shape[1]), roots.shape)
        whitened = solve_triangular(roots, identity, lower=True) @ (X.T[None] - means[..., None])
        heights = jnp.log(weights) - jnp.log(jnp.diagonal(roots, 0, 1, 2)).sum(1)
        logits = heights[:, None] - (whitened**2).sum(1) / 2 - X.shape[1] * np.log(2 * np.pi) / 2
        densities = jax.nn.logsumexp(logits, axis=0, keepdims=True)
        shares = jnp.exp(logits - densities)
        counts = shares.sum(1, keepdims=True) + 1e-10
        means = shares @ X / counts
        deviations = X.T[None] - means[..., None]
        covariances = (shares[:, None] * deviations) @ deviations.mT / counts[..., None]
        return (counts[:, 0] / len(X), means, covariances + RIDGE * identity), densities.mean()

    batch = _batch(starts, X)

    @jax.jit
    def run(starts, X):
        def fit(start):
            return jax.lax.scan(lambda m, _: step(m, X), start, length=n_steps)[1][-1]

        with jax.default_matmul_precision("highest"):
            return jax.lax.map(fit, starts, batch_size=batch)

    arrays = jax.device_put((tuple(starts), X))
    return lambda: run(*arrays)


def torch_em(starts, X, n_steps):
    torch, put = _torch()
    batch, d = _batch(starts, X), X.shape[1]
    parts, X, identity = (
        [put(part).split(batch) for part in starts],
        put(X),
        put(np.eye(d, dtype="f4")),
    )

    def fit(weights, means, covariances):
        for _ in range(n_steps):
            roots = torch.linalg.cholesky_ex(covariances).L
            factors = torch.linalg.solve_triangular(roots, identity, upper=False)
            squares = (factors @ (X.T - means[..., None])).square_().sum(-2)
            heights = weights.log() - roots.diagonal(0, -2, -1).log().sum(-1)
            logits = heights[..., None] - squares / 2 - d * np.log(2 * np.pi) / 2
            densities = logits.logsumexp(1, keepdim=True)
            shares = (logits - densities).exp_()
            counts = shares.sum(-1, keepdim=True) + 1e-10
            weights, means = counts[..., 0] / len(X), shares @ X / counts
            deviations = X.T - means[..., None]
            covariances = (shares[:, :, None] * deviations) @ deviations.mT / counts[..., None]
            covariances += RIDGE * identity
        return densities.mean((1, 2))

    return lambda: torch.cat(list(map(fit, *parts))).cpu().numpy()


def gmmx_em(starts, X, n_steps):
    import gmmx

    X, fitter = jnp.asarray(X), gmmx.EMFitter(max_iter=n_steps, tol=0)
    models = [
        gmmx.GaussianMixtureModelJax.from_squeezed(means, covariances, weights)
        for weights, means, covariances in zip(*starts, strict=True)
    ]

    def run():
        with jax.default_matmul_precision("highest"):
            return np.array(jax.device_get([fitter.fit(x=X, gmm=m).log_likelihood for m in models]))

    return run


def torch_tables(X, y, candidates, n_classes):
    torch, put = _torch()
    k, X = candidates.shape[1], put(X)
    classes = torch.nn.functional.one_hot(put(y).long(), n_classes).float()
    slots = put(np.arange(k))[:, None]
    parts = put(candidates).long().split(max(_ROOM // (k * len(X)), 1))

    def count(some):
        points = X[some].flatten(0, 1)
        costs = torch.addmm(points.square().sum(1, keepdim=True), points, X.T, alpha=-2)
        regions = costs.view(len(some), k, -1).argmin(1, keepdim=True)
        return (regions == slots).float() @ classes

    return lambda: torch.cat(list(map(count, parts))).cpu().numpy()


def flash_kmeans(X, centres, n_steps):
    from flash_kmeans import batch_kmeans_Euclid

    put = _torch()[1]
    rows, start = put(X)[None], put(centres)[None]

    def run():
        fit = batch_kmeans_Euclid(rows, len(centres), n_steps, init_centroids=start.clone())
        return fit[1][0].cpu().numpy()

    return run
