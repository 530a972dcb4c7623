"""What a number of random trials buys: ``confidence = 1 - (1 - top_fraction) ** n_trials``.

The top fraction is of the sampler's draws, best first, with ties included.
"""

import math

from jaxclust.core import inputs


def _log_complement(name: str, share: float) -> float:
    if not 0 < share < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {share!r}.")
    return math.log1p(-share)


def confidence(n_trials: int, top_fraction: float) -> float:
    """The chance that at least one trial lies in the top fraction.

    Examples:
        >>> from jaxclust import directed
        >>> round(directed.confidence(1000, 0.01), 6)
        0.999957
    """
    n_trials = inputs.check_count("n_trials", n_trials)
    return -math.expm1(n_trials * _log_complement("top_fraction", top_fraction))


def trials_needed(top_fraction: float, confidence: float) -> int:
    """The fewest trials that reach the top fraction with this confidence."""
    exact = _log_complement("confidence", confidence) / _log_complement(
        "top_fraction", top_fraction
    )
    return math.ceil(exact * (1 - 1e-12))


def top_fraction(n_trials: int, confidence: float) -> float:
    """The smallest top fraction that the trials reach with this confidence."""
    n_trials = inputs.check_count("n_trials", n_trials)
    return -math.expm1(_log_complement("confidence", confidence) / n_trials)
