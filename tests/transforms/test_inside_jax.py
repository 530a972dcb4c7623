"""Searches under jit, scan and vmap, and the types and settings that they leave alone."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, kmeans, mixture
from tests.transforms.calls import CLASSES, SEARCHES, X

KEYS = jax.random.split(jax.random.key(0), 2)
TABLES = np.stack([X, X[:, ::-1] * 2])
WEIGHTS = np.float32(np.arange(len(X)) < [[600], [450]])
EFFORTS = np.int32([3, 4])
POPULATIONS = {"gakrem.fit": {"population_size": 16}, "directed.search": {"population_size": 256}}


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_ragged_batch_under_vmap_inside_scan_equals_its_members(name, backend, monkeypatch):
    search, tables = SEARCHES[name], TABLES.copy()
    members = [search(KEYS[i], TABLES[i], WEIGHTS[i], jnp.asarray(EFFORTS[i])) for i in range(2)]
    tables[1, 450:] = 1e30
    if backend == "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        # A CPU's sizes.
        search = functools.partial(search, tile_bytes=2**21, **POPULATIONS.get(name, {}))

    @jax.jit
    def program(*batch):
        return lax.scan(lambda _, one: (None, jax.vmap(search)(*one)), None, batch)[1]

    batch = [a[None] for a in (KEYS, tables, WEIGHTS, EFFORTS)]
    traced = program.trace(*batch)
    # A CPU loops over the members, so only an accelerator's program tests batched arithmetic.
    assert ("custom_vmap_call" in str(traced.jaxpr)) == (backend == "cpu")
    assert "callback" not in traced.lower().as_text()
    together = jax.tree.leaves(program(*batch))[:2]
    for i, alone in enumerate(members):
        for found, expected in zip(together, jax.tree.leaves(alone)[:2], strict=True):
            np.testing.assert_allclose(found[0, i], expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.int16])
def test_narrow_types_are_computed_in_float32(dtype):
    narrow = jnp.asarray(8 * X).astype(dtype)
    for fit in (kmeans.fit, mixture.fit):
        found, expected = (fit(KEYS[0], rows, 3) for rows in (narrow, narrow.astype("f4")))
        assert jax.tree.leaves(found)[0].dtype == np.float32
        np.testing.assert_array_equal(jax.tree.leaves(found)[0], jax.tree.leaves(expected)[0])


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, random_state=0),
        GaussianMixture(3, random_state=0),
        GAKREM(covariance_type="full", random_state=0),
        DirectedSegmentation(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_leave_a_table_on_its_device_and_change_no_setting(model, monkeypatch):
    methods = ("predict", "predict_proba", "transform", "score_samples", "impute", "apply")
    methods = [name for name in methods if hasattr(model, name)]
    model.fit(X, CLASSES)
    expected, settings = [getattr(model, name)(X) for name in methods], dict(jax.config.values)
    resident, as_array = jax.device_put(X, jax.devices()[1]), np.asarray

    def watched(array, *arguments, **options):
        assert not isinstance(array, jax.Array) or array.ndim != 2 or len(array) < len(X)
        return as_array(array, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(np, "asarray", watched)
        model.fit(resident, jnp.asarray(CLASSES))
        found = [getattr(model, name)(resident) for name in methods]
    for result, host_result in zip(found, expected, strict=True):
        assert result.devices() == resident.devices()
        np.testing.assert_allclose(result, host_result, rtol=1e-4, atol=1e-4)
    assert jax.config.values == settings


@pytest.mark.parametrize("seed", range(1, 6))
def test_rounding_does_not_choose_the_order_of_the_components(seed):
    """Rows are standardised in float64 on the host, and in float32 on a device."""
    model = GaussianMixture(3, random_state=seed)
    np.testing.assert_array_equal(model.fit_predict(jnp.asarray(X)), model.fit_predict(X))
