"""What can be known about the GPU programs without a GPU."""

import re

import jax
import numpy as np
import pytest

from jaxclust import directed, gakrem, kmeans, mixture, series
from jaxclust.core.backend import Backend
from jaxclust.gakrem.search import configure
from jaxclust.mixture import families
from jaxclust.series import pipeline
from jaxclust.series.pipeline import Layout
from tests.oracles import start_at
from tests.transforms.calls import KERNELS, ONE, SEARCHES

KEY = jax.random.key(0)
WIDE = mixture.Mixture(*(np.float32(part) for part in start_at(np.eye(30)[:3], 1.0)))
LAYOUT = Layout(((series.Increasing(), (0,)), (series.Run(), (0,))), (3,), (0, 1), True)


def of_series(key, X, *_):
    block = pipeline.Block(X[:, None], X[:, None], np.full(len(X), 30, "i4"), Backend.of(X))
    events, owners, _ = pipeline.sample(key, block, LAYOUT, 64)
    found = series.search(key, events, owners % 2, n_classes=2)
    return pipeline.features(block, found, LAYOUT, ("membership", "closeness"))


CALLS = {name: (call, 2) for name, call in (KERNELS | SEARCHES).items()} | {
    "all models": (lambda key, X, *_: gakrem.fit(key, X, max_components=4).score, 10),
    "published": (
        lambda key, X, *_: gakrem.fit(key, X, max_components=4, algorithm="published").score,
        2,
    ),
    "missing cells": (lambda key, X, *_: mixture.fit(key, X, 2, observed=X > 0).mixture, 30),
    "wide k-means": (lambda key, X, *_: kmeans.fit(key, X, 20).centers, 30),
    "refined random search": (
        lambda key, X, w, _: (
            directed.search(
                key, X, (w > 0).astype(int), n_classes=2, search="random", refine=True
            ).score
        ),
        10,
    ),
    "gradient": (
        lambda key, X, *_: jax.grad(lambda X: mixture.fit(key, X, 2).mixture.means.sum())(X),
        2,
    ),
    "series": (of_series, 40),
    "sample": (lambda key, *_: mixture.sample(key, WIDE, 77), 2),
    "impute": (lambda _, X, *__: mixture.impute(ONE, X, observed=X > 0), 2),
    "condition": (lambda _, X, *__: mixture.condition(WIDE, [0, 1], X[0]), 2),
    "unconstrained": (lambda *_: mixture.constrain(mixture.unconstrain(WIDE)), 2),
}


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def rounded_products(call, n_columns):
    shapes = [jax.ShapeDtypeStruct(shape, "f4") for shape in ((599, n_columns), (599,))]
    program = jax.jit(lambda *arrays: call(*arrays, 3))
    text = program.trace(KEY, *shapes).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    return [line for line in products if "[HIGHEST, HIGHEST]" not in line]


@pytest.mark.parametrize("name", CALLS)
def test_every_product_has_full_precision(name):
    assert not rounded_products(*CALLS[name])


def test_the_check_sees_a_product_that_would_be_rounded():
    assert rounded_products(lambda _, X, *__: X.T @ X, 2)


@pytest.mark.parametrize("free_bytes", [2**30, 2**36])
def test_tiles_follow_the_free_memory_and_bound_the_program(monkeypatch, free_bytes):
    memory = {"bytes_limit": 2**37, "bytes_in_use": 2**37 - free_bytes}
    monkeypatch.setattr(jax.Device, "memory_stats", lambda _: memory)
    tile_bytes = Backend.of(None).tile_bytes
    assert free_bytes / 64 <= tile_bytes <= free_bytes / 32
    n_rows = 100_000 + free_bytes.bit_length()
    X, y = jax.ShapeDtypeStruct((n_rows, 8), "f4"), jax.ShapeDtypeStruct((n_rows,), "i4")
    starts = start_at(np.zeros((1024, 16, 8)), 1.0)
    subsets = jax.ShapeDtypeStruct((100_000, 8), "i4")
    for program in (
        jax.jit(lambda X: mixture.em(starts, X, n_steps=2)).lower(X),
        jax.jit(lambda *arrays: directed.tables(*arrays, n_classes=4)).lower(X, y, subsets),
    ):
        # Untiled, EM would hold 52 GB and the tables 320 GB.
        assert program.compile().memory_analysis().temp_size_in_bytes < free_bytes / 2


def test_the_population_follows_the_device_and_not_its_free_memory():
    def population(n_columns, free_bytes=2**33):
        family, backend = (
            families.to_search("auto", n_columns),
            Backend.accelerator(2**33, free_bytes),
        )
        options = ("bic", None, "inherit", None, 9)
        return configure(16, n_columns, family, backend, *options).population_size

    assert population(8) == population(8, 2**24) == 2048
    assert population(200) < 256


def test_an_array_on_a_cpu_is_treated_so_beside_an_accelerator():
    assert Backend.of(np.ones(3)).batches
    assert not Backend.of(jax.device_put(np.ones(3), jax.devices("cpu")[0])).batches
