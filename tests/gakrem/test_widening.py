"""A population that moves into more slots stays one of valid mixtures, under every model."""

import jax
import numpy as np
import pytest
from tqdm import tqdm

from jaxclust.estimators import gakrem_loop
from jaxclust.estimators.rows import tables
from jaxclust.gakrem.problem import Design
from jaxclust.mixture import guard, models
from tests.oracles import blobs

X = blobs(1000, 2, 24)[0] @ [[1, 0.3], [0, 0.8]]


@jax.jit
def m_step(model, limits, moments, axes):
    found = guard.maximise(models.look_up(models.NAMES, model), limits, moments, axes)
    return found.factored.mixture.covariances, found.axes


@pytest.fixture(scope="module")
def searches():
    """The default search on one table, with 16 slots and with 32."""
    design = Design.checked(16, 2, "auto", "bic", None, "inherit", 500)
    options = gakrem_loop.Options(design, 1, 16, None, None, None, None)
    table, clock = tables.for_fitting(X, np.ones(len(X)), 2.0**24), gakrem_loop.Clock(None)
    key = jax.random.key(0)
    return [gakrem_loop.Search(key, table, options, top, clock, False) for top in (16, 32)]


@pytest.mark.parametrize("name", models.NAMES)
def test_a_component_in_a_new_slot_is_fitted_as_in_an_old_one(searches, name):
    narrow, wide = searches
    state = next(narrow.generations(narrow.blank_state(), tqdm(disable=True)))
    state = jax.tree.map(np.array, state)
    members, limits = state.evolution.population.members, narrow.problem.limits
    model = np.full_like(members.model, models.NAMES.index(name))
    for _ in range(2):
        expected, axes = m_step(model, limits, members.trial.moments, members.trial.axes)
        members.trial.axes[:] = axes

    # As a child does, the heaviest component takes a new slot, and the axes stay where they are.
    widened = gakrem_loop._widened(state, wide.blank_state()).evolution.population.members.trial
    each, heaviest = np.arange(len(model)), np.argmax(widened.moments.weights, axis=1)
    for part in widened.moments:
        part[:, 20] = part[each, heaviest]
    widened.moments.weights[each, heaviest] = 0
    found = np.asarray(m_step(model, limits, widened.moments, widened.axes)[0])[:, 20]
    expected = np.asarray(expected)[each, heaviest]
    errors = np.abs(found - expected).max(axis=(1, 2)) / np.abs(expected).max(axis=(1, 2))
    assert errors.max() < 0.02
