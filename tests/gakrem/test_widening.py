"""A population that moves into more slots stays one of valid mixtures, under every model."""

import jax
import numpy as np
import pytest
from tqdm import tqdm

from jaxclust.core.backend import CPU
from jaxclust.data.dataset import Dataset
from jaxclust.gakrem import generations, search
from jaxclust.gakrem.clock import Clock
from jaxclust.gakrem.generations import Generations, Range
from jaxclust.mixture import families
from jaxclust.mixture.covariance import models
from tests.oracles import blobs

X = blobs(1000, 2, 24)[0] @ [[1, 0.3], [0, 0.8]]
FAMILY = families.to_search("auto", 2)


@jax.jit
def m_step(model, config, statistics, axes):
    found = FAMILY.m_step(statistics, model, config, axes)
    return found.components.mixture.covariances, found.axes


@pytest.fixture(scope="module")
def searches():
    """The default search on one table, with 16 slots and with 32."""
    config = search.configure(16, 2, FAMILY, CPU, "bic", None, "inherit", None, 500)
    key, data = jax.random.key(0), Dataset(X, np.ones(len(X)))
    ranges = (Range(1, top, None) for top in (16, 32))
    return [Generations(key, data, None, config, one, None, False) for one in ranges]


@pytest.mark.parametrize("name", models.NAMES)
def test_a_component_in_a_new_slot_is_fitted_as_in_an_old_one(searches, name):
    narrow, wide = searches
    state = next(narrow.run(narrow.blank_state(), Clock(None), tqdm(disable=True)))
    state = jax.tree.map(np.array, state)
    members, config = state.evolution.population.members.em, narrow.problem.m_config
    model = np.full_like(members.model, models.NAMES.index(name))
    for _ in range(2):
        expected, axes = m_step(model, config, members.statistics, members.axes)
        members.axes[:] = axes

    # As a child does, the heaviest component takes a new slot, and the axes stay where they are.
    widened = generations._widened(state, wide.blank_state()).evolution.population.members.em
    each, heaviest = np.arange(len(model)), np.argmax(widened.statistics.weights, axis=1)
    for part in widened.statistics:
        part[:, 20] = part[each, heaviest]
    widened.statistics.weights[each, heaviest] = 0
    found = np.asarray(m_step(model, config, widened.statistics, widened.axes)[0])[:, 20]
    expected = np.asarray(expected)[each, heaviest]
    errors = np.abs(found - expected).max(axis=(1, 2)) / np.abs(expected).max(axis=(1, 2))
    assert errors.max() < 0.02
