"""Exact EM on all rows, a pass at a time, for mixtures that were found on a sample."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxclust.core import devices
from jaxclust.estimators.rows import frames
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.mixture import models, passes
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.rule import Rule

_SUDDEN_FALL = 8


@dataclasses.dataclass
class Finalist:
    """A standardised mixture under EM.

    Attributes:
        curve: The mean log-likelihood in the user's units, less any penalty, at the start and
            after each step.
        sums: The last pass's, divided by the total weight.
    """

    current: Maximum
    rule: Rule
    curve: list[float] = dataclasses.field(default_factory=list)
    sums: Any = None

    @property
    def gain(self) -> float:
        """What the last step brought."""
        return self.curve[-1] - self.curve[-2] if len(self.curve) > 1 else math.inf

    def parts(self, frame: frames.Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixture, in float64 and in the user's units."""
        return frame.to_users([a[0] for a in devices.to_host(self.current.factored.mixture)])


def _has_tightened(one: Finalist, sums: passes.Sums) -> bool:
    """Whether a variance fell so far in one step that raw moments may have lost it."""
    mixture, counts = one.current.factored.mixture, sums.counts[..., None]
    squares = sums.seconds if mixture.is_diagonal else np.diagonal(sums.seconds, 0, -2, -1)
    before = (
        mixture.covariances if mixture.is_diagonal else np.diagonal(mixture.covariances, 0, -2, -1)
    )
    return bool(np.any(squares * counts - sums.firsts**2 < before * counts**2 / _SUDDEN_FALL))


class Finish:
    """Steps for finalists, which share each reading of the rows."""

    def __init__(self, rows: Pass, weights: np.ndarray, names: Sequence[str]) -> None:
        self._rows, self._names = rows, tuple(names)
        self._weights = weights if weights.max() == 1 else weights / weights.max()
        self.n_rows = max(float(weights.sum()), np.count_nonzero(weights))

    def enter(self, current: Maximum, rule: Rule) -> Finalist:
        """A finalist whose guard counts all the rows."""
        current, rule = devices.to_host((current, rule))
        if rule.limits is not None:
            n_rows: Any = np.asarray(self.n_rows, rule.scale.dtype)
            rule = rule._replace(limits=rule.limits._replace(n_rows=n_rows, support=n_rows))
        return Finalist(current, rule)

    def score(self, finalists: list[Finalist], exact: bool = False) -> None:
        """Make one pass. An ``exact`` one replaces each finalist's last score."""
        # A start need not be of the model.
        is_tied = all(map(models.is_tied, self._names)) and all(one.curve for one in finalists)
        each = [(one.current.factored, one.rule.rounding) for one in finalists]
        totals = self._rows.sum(passes.sums, each, self._weights, exact, is_tied)
        if not exact and any(map(_has_tightened, finalists, totals)):
            totals = self._rows.sum(passes.sums, each, self._weights, True, is_tied)
        for one, sums in zip(finalists, totals, strict=True):
            one.sums = passes.Sums(*(part / sums.counts.sum() for part in sums))
            log_volume = one.sums.observed @ np.log(self._rows.frame.scale)
            earlier = one.curve[:-1] if exact else one.curve
            one.curve = [
                *earlier,
                float(one.sums.log_likelihood[0] - one.sums.penalty[0] - log_volume),
            ]

    def maximise(self, one: Finalist) -> None:
        """The M-step from a finalist's sums."""
        sums = jax.tree.map(lambda a: a.astype(frames.device_dtype()), one.sums)
        one.current = devices.to_host(passes.follow(one.rule, one.current, sums, self._names))

    def step(self, finalists: list[Finalist]) -> None:
        """An M-step and a pass for each of these."""
        for one in finalists:
            self.maximise(one)
        self.score(finalists)
