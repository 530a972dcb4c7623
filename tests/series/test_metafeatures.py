"""The extractors and the attribution, against plain loops."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclust import series
from jaxclust.directed.regions import Regions

KINDS = [
    series.Increasing(0.0),
    series.Decreasing(0.3, 3),
    series.Plateau(0.3),
    series.LocalMaximum(),
    series.LocalMinimum(0.3),
    series.Run(1, 2),
]
EXTRACT = {kind: jax.jit(kind) for kind in KINDS}
SERIES = st.lists(st.integers(-4, 4), min_size=1, max_size=24)


def stretches(flags):
    start = 0
    for flag, group in itertools.groupby(flags):
        size = len(list(group))
        yield flag, start, start + size
        start += size


def by_loop(kind, x):
    if isinstance(kind, series.Run):
        runs = stretches(x == kind.value)
        return [(a, b - a) for flag, a, b in runs if flag and b - a >= kind.min_length]
    steps = np.diff(x)
    signs = list(
        stretches(np.sign(steps) * (abs(steps) > kind.tolerance * abs(steps).max(initial=0)))
    )
    if "value" in kind.parameters:
        slopes = [one for one in signs if one[0]]
        turns = [(p[2], q[1]) for p, q in itertools.pairwise(slopes) if p[0] == kind.sign == -q[0]]
        return [((a + b) / 2, x[(a + b) // 2]) for a, b in turns]
    found = [
        {
            "time": (a + b) / 2,
            "mean": x[a : b + 1].mean(),
            "slope": (x[b] - x[a]) / (b - a),
            "duration": b - a + 1,
        }
        for sign, a, b in signs
        if sign == kind.sign and b - a + 1 >= kind.min_length
    ]
    return [[one[name] for name in kind.parameters] for one in found]


def padded(batch, filler, size=24):
    values = np.full((len(batch), size), filler, np.float32)
    for row, x in zip(values, batch, strict=True):
        row[: len(x)] = x
    return values, np.int32([len(x) for x in batch])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
@given(st.lists(SERIES, min_size=8, max_size=8), st.sampled_from([0, 1, np.nan, 1e30]))
def test_extractors_match_a_loop_whatever_the_padding(kind, batch, filler):
    parameters, present, _ = jax.device_get(EXTRACT[kind](*padded(batch, filler)))
    for x, found, is_real in zip(batch, parameters, present, strict=True):
        expected = np.reshape(by_loop(kind, np.array(x, float)), (-1, len(kind.parameters)))
        np.testing.assert_allclose(found[is_real], expected, atol=1e-5)


@given(SERIES, st.sampled_from([1, 3, 7, 63]))
def test_smoothing_is_a_triangle_that_never_sees_the_padding(x, width):
    smooth = jax.jit(series.smooth, static_argnums=2)
    found, other = (
        np.asarray(smooth(*padded([x], *how), width))[0, : len(x)] for how in ((np.nan,), (7, 40))
    )
    np.testing.assert_array_equal(found, other)
    if len(x) >= width:
        triangle = np.bartlett(width + 2)[1:-1]
        inner = found[width // 2 : len(x) - width // 2]
        np.testing.assert_allclose(
            inner, np.convolve(x, triangle / triangle.sum(), "valid"), atol=1e-6
        )


def test_attribution_matches_a_loop():
    rng = np.random.default_rng(0)
    points, present = rng.normal(size=(6, 9, 3)).astype("f4"), rng.random((6, 9)) < 0.6
    present[0] = False
    spans = np.cumsum(rng.integers(0, 5, (6, 9, 2), np.int32), axis=-1, dtype=np.int32)
    used = np.arange(4) < np.array([[4], [2]])
    regions = Regions(rng.normal(size=(2, 4, 3)).astype("f4"), used, np.float32([2, 0.5, np.inf]))
    found = jax.jit(series.attribute)(series.Events(points, present, spans), regions)
    expected = {name: np.zeros((6, 2, 4)) for name in found}
    for (i, j), s in itertools.product(np.argwhere(present), range(2)):
        far = np.linalg.norm((regions.centroids[s, used[s]] - points[i, j]) / regions.scale, axis=1)
        own, second = np.argsort(far)[:2]
        at, each = (i, s, own), expected["closeness"][i, s, : len(far)]
        expected["presence"][at] = 1
        expected["count"][at] += 1
        expected["coverage"][at] += np.ptp(spans[i, j]) + 1
        expected["membership"][at] = max(
            expected["membership"][at], np.log2(far[second] / far[own])
        )
        each[:] = np.maximum(each, np.exp(-far))
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, err_msg=name)


def test_groups_with_few_events_get_one_region_or_none():
    events, classes = np.zeros((3, 16, 2), "f4"), np.full((3, 16), -1, "i4")
    events[0, :, 0], classes[0], classes[1, 3:6] = np.arange(16), np.arange(16) // 8, [0, 1, 1]
    found = jax.device_get(series.search(jax.random.key(0), events, classes, n_classes=2))
    assert found.used.sum(axis=(1, 2)).tolist() == [2, 1, 0]
    assert sorted(found.ranges[0, 0, :2, 0].tolist()) == [[0, 7], [8, 15]]
