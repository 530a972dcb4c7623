"""How an iterative fit ended."""

import enum


class Status(enum.IntEnum):
    """The values of a result's ``status`` field. Only the first two are usable fits."""

    CONVERGED = 0
    UNFINISHED = 1
    """The limit on steps or time came first."""
    COLLAPSED = 2
    """Every candidate had a component that the rows could not support."""
    NOT_FINITE = 3
    """The data, or a sum over it, was NaN or infinite."""
