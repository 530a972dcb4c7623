"""Four simulated devices, and two real processes, give what one device gives."""

import copy
import json
import os
import pickle
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import sklearn
from jax.sharding import NamedSharding, PartitionSpec
from sklearn.base import clone

from jaxclust import (
    GAKREM,
    DirectedSegmentation,
    GaussianMixture,
    KMeans,
    directed,
    mixture,
)
from tests.oracles import blobs, start_at
from tests.transforms import two_hosts
from tests.transforms.calls import CLASSES, KERNELS, SEARCHES, STARTS, X, search_regions

KEY = jax.random.key(0)
WEIGHTS = np.float32(np.arange(len(X)) % 3 + 1) * (np.arange(len(X)) < 550)
WIDE = blobs(200, 20, 2)[0]
CALLS = KERNELS | SEARCHES | {"random": lambda *a, **o: search_regions(*a, search="random", **o)}


def mesh_of(axis):
    return jax.make_mesh((4,), (axis,))


@pytest.mark.parametrize("name", CALLS)
def test_sharing_rows_or_candidates_changes_only_the_rounding(name):
    arguments = (KEY, X, WEIGHTS, 3)
    expected = jax.tree.leaves(CALLS[name](*arguments))
    for axis in ("rows", "candidates"):
        found = jax.tree.leaves(CALLS[name](*arguments, mesh=mesh_of(axis)))
        for part, alone in zip(found, expected, strict=True):
            assert len(part.devices()) == 4
            np.testing.assert_allclose(part, alone, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("options", [{"observed": WIDE > -1}, {"covariance_type": "tied"}])
def test_the_other_forms_of_em_share_rows_too(options):
    start = start_at(WIDE[:2], 9.0)
    found = mixture.em(start, WIDE, n_steps=2, mesh=mesh_of("rows"), **options)
    np.testing.assert_allclose(found[1], mixture.em(start, WIDE, n_steps=2, **options)[1], 1e-5)


def test_estimators_share_a_wide_table():
    for model, method in (
        (KMeans(2, init=WIDE[:2]), "transform"),
        (GaussianMixture(2, means_init=WIDE[:2], covariance_type="diag"), "predict_proba"),
    ):
        expected = getattr(model.fit(WIDE), method)(WIDE)
        found = getattr(model.set_params(mesh=mesh_of("rows")).fit(WIDE), method)(WIDE)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_rows_need_not_divide_among_the_devices():
    arguments = (KEY, X[:599], WEIGHTS[:599], 3)
    found = KERNELS["directed.tables"](*arguments, mesh=mesh_of("rows"))
    np.testing.assert_array_equal(found, KERNELS["directed.tables"](*arguments))


def largest_message(function, *arrays):
    """The most numbers in one array that the compiled program sends between devices."""
    text = jax.jit(function).lower(*arrays).compile().as_text()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute"
    results = re.findall(rf"= (.*?) (?:{kinds})(?:-start)?\(", text)
    shapes = [shape for result in results for shape in re.findall(r"\[([\d,]*)\]", result)]
    return max(int(np.prod([int(n) for n in shape.split(",") if n])) for shape in shapes)


def test_the_table_never_crosses_devices():
    mesh, n_rows = mesh_of("rows"), 2**20 + 4
    split = NamedSharding(jax.sharding.Mesh(mesh.devices, ("rows",)), PartitionSpec("rows"))
    table = jax.ShapeDtypeStruct((n_rows, 2), "f4", sharding=split)
    y = jax.ShapeDtypeStruct((n_rows,), "i4", sharding=split)
    subsets = np.arange(12).reshape(4, 3)
    for function in (
        lambda X, _: mixture.fit(KEY, X, 3, mesh=mesh).mixture,
        lambda X, y: directed.tables(X, y, subsets, n_classes=3, mesh=mesh),
    ):
        assert largest_message(function, table, y) < n_rows / 20
    by_candidate = mesh_of("candidates")
    size = largest_message(lambda X: mixture.em(STARTS, X, n_steps=3, mesh=by_candidate), X)
    assert size <= 2 * STARTS.covariances.size


def test_gradients_cross_devices_too():
    def slope(mesh):
        return jax.grad(lambda X: mixture.fit(KEY, X, 3, n_init=1, mesh=mesh).log_likelihood)(X)

    np.testing.assert_allclose(slope(mesh_of("rows")), slope(None), atol=1e-6)


@pytest.mark.parametrize("duplicate", [clone, copy.copy, copy.deepcopy])
def test_copies_share_the_mesh(duplicate):
    mesh = mesh_of("rows")
    with sklearn.config_context(enable_metadata_routing=True):
        inner = KMeans([2, 3], mesh=mesh).set_fit_request(sample_weight=True)
    model = DirectedSegmentation(search=inner, mesh=mesh)
    twin = duplicate(model)
    assert twin is not model
    assert twin.mesh is twin.search.mesh is model.mesh is mesh
    assert twin.search.n_clusters == [2, 3]
    assert (twin.search.n_clusters is inner.n_clusters) == (duplicate is copy.copy)


def test_an_estimator_with_a_mesh_can_be_cloned_and_pickled():
    model = clone(KMeans(3, random_state=0, mesh=mesh_of("data"))).fit(X)
    assert model.mesh.size == 4
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(other.predict(X), model.labels_)
    with pytest.raises(ValueError, match="only axis"):
        KMeans(mesh=jax.make_mesh((2, 2), ("rows", "candidates"))).fit(X)


@pytest.mark.filterwarnings("ignore:The best k is max_components")
def test_two_processes_that_each_hold_half_of_the_rows():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    hosts = [
        subprocess.Popen(
            [sys.executable, "-m", two_hosts.__name__, address, str(i)],
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=settings | {"JAX_PLATFORMS": "cpu"},
        )
        for i in range(2)
    ]
    try:
        printed = [
            re.findall(rb"^\[-?\d.*\]$", host.communicate(timeout=300)[0], re.M)[0]
            for host in hosts
        ]
    finally:
        for host in hosts:
            host.kill()
    assert printed[0] == printed[1]
    expected = [
        float(mixture.em(STARTS, X, n_steps=3)[1].sum()),
        KMeans(3, random_state=0).fit(X).inertia_,
        GaussianMixture(3, random_state=0, n_init=1).fit(X).bic(X),
        GAKREM(1, 4, "diag", random_state=0, patience=1, population_size=4).fit(X).criterion_,
        DirectedSegmentation(max_regions=3, random_state=0).fit(X, CLASSES).score_,
    ]
    np.testing.assert_allclose(json.loads(printed[0]), expected, rtol=1e-4)
