import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclust.core import genetic, loops, sampling


def test_selection_keeps_the_best_of_each_niche_and_no_nan():
    costs = jnp.array([3.0, 1.0, jnp.nan, 2.0, 1.0, -jnp.inf])
    kept = genetic.select(
        genetic.Population(jnp.arange(6), costs, jnp.array([0, 1, 2, 1, 3, 4])), 4
    )
    assert kept.members[:3].tolist() == [1, 4, 0]
    assert kept.costs.tolist() == [1, 1, 3, np.inf]


def test_the_genetic_loop_finds_a_minimum_and_then_stalls():
    def evaluate(members):
        return genetic.Population(members, jnp.abs(members - 37).astype(float), members)

    @jax.jit
    def step(state, numbers):
        def vary(population):
            return (
                genetic.pick_parents(population, numbers[0], 0.3)
                + sampling.below(numbers[1], 9)
                - 4
            )

        return genetic.step(state, vary, evaluate)[0]

    state = genetic.init(np.zeros(8, np.int32), np.float32)
    for numbers in sampling.uniform(jax.random.key(0), (60, 2, 8), jnp.float32):
        state = step(state, numbers)
    assert state.population.members[0] == 37
    assert state.generation == 60
    assert state.stalled > 20


@pytest.mark.parametrize("xp", [jnp, np])
def test_a_schedule_works_until_nobody_needs_more_or_the_rounds_run_out(xp):
    def run(**limit):
        start = xp.array([3, 0, 5, 1])
        return loops.schedule(
            start, lambda left: left - 1, lambda left: (left > 0, left), 1, **limit
        )

    assert run().tolist() == [0, 0, 0, 0]
    assert run(max_rounds=2).tolist() == [2, 0, 5, 0]


def test_rows_are_drawn_by_weight_and_never_at_weight_zero():
    weights = jnp.array([0.0, 1, 0, 3, 0])
    rows = sampling.weighted_rows(weights, jnp.linspace(0, 1, 4000))
    np.testing.assert_allclose(np.bincount(rows, minlength=5), 1000 * weights, rtol=0.002)
