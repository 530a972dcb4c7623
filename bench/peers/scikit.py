"""scikit-learn, on the number of threads that suits it best."""

import os
import timeit

from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits


class FromGivenStart(GaussianMixture):
    """Skips the initial M-step, whose result a given start would replace."""

    def _initialize_parameters(self, X, random_state, xp=None):
        self._initialize(X, None)


def best_threads(probe):
    """A context with one thread or all of them, whichever runs ``probe`` faster."""

    def seconds(n_threads):
        with threadpool_limits(n_threads):
            return min(timeit.repeat(probe, number=1, repeat=2))

    return threadpool_limits(min((1, os.cpu_count()), key=seconds))


def sweep(X, max_k):
    """The best BIC over k, with full covariances and ten starts for each."""
    fits = (GaussianMixture(k, n_init=10, random_state=0).fit(X) for k in range(1, max_k + 1))
    return min(fits, key=lambda fit: fit.bic(X))
