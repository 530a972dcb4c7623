"""The time limit of a search."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclust.core.loops import UNLIMITED
from jaxclust.gakrem import tuning


class Clock:
    """Turns the time that is left into rounds of EM, since a generation cannot be interrupted."""

    def __init__(self, max_time: float | None) -> None:
        self._max_time = math.inf if max_time is None else max_time
        self._end = math.inf
        self._round_time = self._compile_time = 0.0
        self.has_run_out = False

    def calibrate(self, step: Callable[[np.int32], Any]) -> None:
        """Compile a step and time one round of it. The first call starts the clock."""
        if math.isinf(self._max_time):
            return
        moments = [time.monotonic()]
        for n_rounds in (0, 1):
            jax.block_until_ready(step(np.int32(n_rounds)))
            moments.append(time.monotonic())
        self._compile_time, self._round_time = np.diff(moments)
        self._end = min(self._end, moments[1] + self._max_time)

    def _left(self, is_finishing: bool) -> float:
        if math.isinf(self._max_time):
            return math.inf
        return (
            self._end
            - time.monotonic()
            - (not is_finishing) * tuning.FINISHING_SHARE * self._max_time
        )

    def rounds(self, is_finishing: bool) -> np.int32:
        """The rounds that the next generation may take: at least one."""
        return np.int32(
            np.clip(self._left(is_finishing) / max(self._round_time, 1e-9), 1, UNLIMITED)
        )

    def is_up(self, *, to_compile: bool = False) -> bool:
        """Whether it is too late for another generation, or for compiling a larger one."""
        needed = self._round_time + to_compile * (self._compile_time + 3 * self._round_time)
        self.has_run_out |= self._left(False) < needed
        return self.has_run_out

    def is_over(self) -> bool:
        """Whether even the time for finishing has gone."""
        self.has_run_out |= (is_over := self._left(True) < 0)
        return is_over
