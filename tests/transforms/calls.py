"""Every public kernel and search, as a function of a key, a table, row weights and one setting.

Each gives numbers that do not depend on the order of its clusters.
"""

import jax.numpy as jnp
import numpy as np

from jaxclust import directed, gakrem, kmeans, mixture
from tests.oracles import blobs, start_at

X, CLASSES = blobs(600, 2, 3, gap=6.0)
X = X.astype(np.float32)
SUBSETS = np.random.default_rng(0).integers(len(X), size=(7, 3))
STARTS = mixture.Mixture(*(np.float32(part) for part in start_at(X[SUBSETS], 4.0)))
ONE = mixture.Mixture(*(part[0] for part in STARTS))


def fit_kmeans(key, X, weights, effort, **options):
    fit = kmeans.fit(key, X, 3, weights=weights, max_steps=20 * effort, patience=effort, **options)
    return jnp.sort(fit.centers[:, 1]), fit.inertia, fit.centers[fit.labels]


def fit_mixture(key, X, weights, effort, **options):
    fit = mixture.fit(key, X, 3, weights=weights, n_init=3, max_steps=20 * effort, **options)
    return jnp.sort(fit.mixture.weights), fit.log_likelihood


def fit_gakrem(key, X, weights, effort, **options):
    ranges = {"min_components": effort - 1, "max_components": 4, "patience": effort}
    fit = gakrem.fit(key, X, covariance_type="diag", weights=weights, **ranges, **options)
    return fit.n_components, fit.log_likelihood


def search_regions(key, X, weights, effort, **options):
    efforts = {"max_generations": 2 * effort, "n_trials": 100 * effort, "max_regions": 3}
    y = CLASSES[: len(X)]
    fit = directed.search(key, X, y, n_classes=3, weights=weights, **efforts, **options)
    return fit.n_regions, fit.score


def validate(key, X, weights, effort, **options):
    sizes = {"max_components": 2, "n_folds": 2, "n_init": 2, "max_steps": 10 * effort}
    return mixture.cross_validate(key, X, weights=weights, **sizes, **options).log_likelihood


SEARCHES = {
    "kmeans.fit": fit_kmeans,
    "mixture.fit": fit_mixture,
    "gakrem.fit": fit_gakrem,
    "directed.search": search_regions,
    "mixture.cross_validate": validate,
}
KERNELS = {
    "mixture.em": lambda _, X, w, __, **o: mixture.em(STARTS, X, n_steps=3, weights=w, **o),
    "mixture.log_prob": lambda _, X, *__, **o: mixture.log_prob(ONE, X, **o),
    "mixture.responsibilities": lambda _, X, *__, **o: mixture.responsibilities(ONE, X, **o),
    "gakrem.evaluate": lambda _, X, w, __, **o: gakrem.evaluate(X, SUBSETS, weights=w, **o).fitness,
    "directed.tables": lambda _, X, *__, **o: directed.tables(
        X, CLASSES[: len(X)], SUBSETS % len(X), n_classes=3, **o
    ),
    "directed.soft_table": lambda _, X, w, __, **o: directed.soft_table(
        X, CLASSES[: len(X)], ONE.means, n_classes=3, weights=w, **o
    ),
}
