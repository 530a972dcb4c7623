"""Phase II: partial EM, where the extrapolation decides who gets more steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.core.genetic import Population, fingerprint
from jaxclust.core.race import race
from jaxclust.gakrem import scoring
from jaxclust.gakrem.problem import Design, Problem, Settings
from jaxclust.gakrem.scoring import Record, Scorer
from jaxclust.mixture import limits, models, trial
from jaxclust.mixture.trial import Trial

N_FINALISTS = 3
# With nearly a component for each row, a shared covariance would collapse too.
_ROWS_PER_COMPONENT = 3
# In total log-likelihood: the gain for each step at which EM stops, in the search and at its end.
_SEARCH_GAIN, _FINAL_GAIN = 0.02, 2e-4
_SEARCH_ROUNDS, _FINAL_ROUNDS = 20, 400


class Member(NamedTuple):
    """A batch of candidates. ``genes`` are the chromosomes of the published algorithm."""

    trial: Trial
    model: Array
    genes: Array | None


class _Entrant(NamedTuple):
    trial: Trial
    model: Array
    n_rounds: Array
    is_exact: Array


def scorer(problem: Problem, design: Design) -> Scorer:
    """What scores the records of this search."""
    sizes = (len(problem.scale), problem.total_weight, problem.limits.copies)
    return Scorer(design.criterion, design.names, *sizes)


def score(records: Record, problem: Problem, design: Design) -> Array:
    """The cost that the search ranks each record by."""
    return scorer(problem, design).cost(records)


def simplest_model(design: Design, n_columns: int) -> int:
    """The model that stands in when the rows are too few for any."""
    sizes = [models.n_parameters(models.MODELS[name], 1, n_columns) for name in design.names]
    return sizes.index(min(sizes))


def is_eligible(
    tried: Trial, model: Array, problem: Problem, settings: Settings, design: Design
) -> Array:
    """Whether each candidate may win: sound, within range, and supported by the rows."""
    k, d = tried.scored.mixture.n_components, len(problem.scale)
    codes = models.look_up(design.names, model)
    needed = _ROWS_PER_COMPONENT * (k - 1) + limits.rows_needed(codes, d)
    is_fallback = (k == settings.min_components) & (model == simplest_model(design, d))
    is_supported = needed.astype(problem.scale.dtype) <= problem.limits.n_rows
    is_supported &= limits.is_plausible(tried.scored.mixture, codes, problem.limits)
    in_range = (k >= settings.min_components) & (k <= settings.max_components)
    return tried.is_sound & (tried.n_steps > 0) & in_range & (is_supported | is_fallback)


def final_tolerance(problem: Problem) -> Array:
    """The gain in mean log-likelihood for each step, at which a finalist has converged."""
    return _FINAL_GAIN / problem.limits.n_rows


def develop(
    brood: Population,
    is_final: Array,
    bar: Array,
    problem: Problem,
    settings: Settings,
    design: Design,
) -> Population:
    """Give each child a round of EM, and more while it is foreseen to beat ``bar`` and its kin.

    In the final generation the brood is the population itself, and its best are converged. A
    member of ``brood`` whose cost is infinite is out from the start.
    """
    members, is_alive = brood.members, jnp.isfinite(brood.costs)
    tol = jnp.where(is_final, final_tolerance(problem), _SEARCH_GAIN / problem.limits.n_rows)
    most_rounds = jnp.where(is_final, _FINAL_ROUNDS, _SEARCH_ROUNDS)

    def costs(entrants: _Entrant) -> tuple[Array, Array]:
        """The cost that ranks each entrant now, and the one foreseen for it."""
        records = scoring.record(entrants.trial, entrants.model, problem.limits)
        foreseen = records._replace(log_likelihood=scoring.extrapolate(entrants.trial))
        real, hoped = (score(one, problem, design) for one in (records, foreseen))
        if design.published:
            real = hoped = jnp.where(is_final, brood.costs, hoped)
        may_win = is_alive & is_eligible(entrants.trial, entrants.model, problem, settings, design)
        may_win &= jnp.isfinite(real)
        return jnp.where(may_win, real, jnp.inf), jnp.where(may_win, jnp.fmin(real, hoped), jnp.inf)

    def has_finished(entrants: _Entrant) -> Array:
        return entrants.trial.has_converged(tol) | (entrants.n_rounds >= most_rounds)

    def review(entrants: _Entrant) -> tuple[Array, Array]:
        real, hoped = costs(entrants)
        if design.published:
            contends = is_final & (jnp.arange(len(real)) == jnp.argmin(real))
        else:
            is_finalist = is_final & (jnp.sum(real[None] < real[:, None], axis=1) < N_FINALISTS)
            contends = is_finalist | (hoped <= jnp.minimum(bar, jnp.min(real)))
        is_running = ~has_finished(entrants)
        goes_on = contends & jnp.isfinite(real) & (is_running | (is_final & ~entrants.is_exact))
        is_new = is_alive & (entrants.trial.n_steps == 0)
        order = jnp.where(is_running, jnp.where(is_final, real, hoped), jnp.inf)
        return is_new | goes_on, jnp.where(is_new, -jnp.inf, order)

    def advance(block: _Entrant) -> _Entrant:
        model = models.look_up(design.names, block.model)
        # Finalists converge in the fast form, and then take a last round in the exact one.
        exact = is_final & has_finished(block)[0]
        tried = trial.advance(block.trial, model, problem.limits, problem.rows, exact=exact)
        return _Entrant(tried, block.model, block.n_rounds + 1, jnp.full(len(block.model), exact))

    entrants = _Entrant(
        members.trial, members.model, jnp.zeros_like(members.model), jnp.zeros_like(is_alive)
    )
    entrants = race(entrants, advance, review, design.block(problem), settings.max_rounds)
    members = members._replace(trial=entrants.trial)
    return Population(members, costs(entrants)[0], niches(members, design))


def cells(members: Member, design: Design) -> Array:
    """Each candidate's place in the flattened table of k by model."""
    return (members.trial.scored.mixture.n_components - 1) * len(design.names) + members.model


def niches(members: Member, design: Design) -> Array:
    """What survivors must differ in: their model or k, or as published, their chromosome."""
    if members.genes is None:
        return cells(members, design)
    return fingerprint(members.genes) + members.model
