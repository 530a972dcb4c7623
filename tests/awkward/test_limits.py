import gc
import resource

import jax
import numpy as np
import pytest

from jaxclust import GAKREM, GaussianMixture, KMeans, gakrem, mixture
from jaxclust.core import memory
from tests.oracles import blobs, compilations

KEY = jax.random.key(0)
WIDE = np.random.default_rng(0).normal(size=(12, 50_000)).astype(np.float32)


@pytest.mark.parametrize(
    "work",
    [
        lambda: GaussianMixture(2).fit(WIDE),
        lambda: GAKREM().fit(WIDE),
        lambda: mixture.fit(KEY, WIDE, 2),
        lambda: mixture.cross_validate(KEY, WIDE, max_components=2),
        lambda: mixture.em(mixture.Mixture([1.0], WIDE[:1], WIDE[:1] ** 2), WIDE, n_steps=1),
        lambda: gakrem.fit(KEY, WIDE, max_components=2),
        lambda: gakrem.evaluate(WIDE, [[0, 1]]),
    ],
)
def test_work_that_cannot_fit_is_refused_before_anything_compiles(work, monkeypatch):
    monkeypatch.setattr(memory, "_machine_bytes", lambda: 2**34)
    with compilations() as seen, pytest.raises(ValueError, match=r"about [\d,.]+ GB.*diag"):
        work()
    # Converting an argument is the one thing that may come before the check.
    assert {one["fun_name"] for one in seen} <= {"jit(convert_element_type)"}


def test_a_cap_on_the_process_counts(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2 * 10**9, 2 * 10**9))
    with pytest.raises(ValueError, match=r"there are 2.0 GB"):
        GaussianMixture(4).fit(WIDE[:, :2000])


def test_the_remedy_works():
    rows = WIDE[:, :20_000] + np.arange(12)[:, None] % 2
    labels = GaussianMixture(2, covariance_type="diag", n_init=1, random_state=0).fit_predict(rows)
    assert labels.tolist() in ([0, 1] * 6, [1, 0] * 6)


def test_five_hundred_fits_of_varied_sizes_leave_nothing_behind():
    X = blobs(1024, 2, 3)[0]
    models = (KMeans(3, random_state=0), GaussianMixture(3, random_state=0, n_init=8))

    def fit_many(sizes):
        for i, size in enumerate(sizes):
            models[i % 2].fit(X[:size]).predict(X[:size])
        gc.collect()
        return len(jax.live_arrays()), len(gc.get_objects())

    before = fit_many(range(1000, 1020))
    with compilations() as seen:
        after = fit_many(range(30, 530))
    assert not seen
    assert after[0] <= before[0]
    assert after[1] < before[1] + 500
