"""Measures that choose the number of clusters. Higher is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxclust.core import inputs


class Summary(NamedTuple):
    """What a measure knows about a batch of fits. Every field is an array of floats.

    Attributes:
        unexplained: The sum of squares about the clusters' means, as a share of that about the
            table's mean. For the cosine distance, both are of the rows scaled to length 1.
        n_rows: The sum of the row weights, or the number of rows if that is more.
        n_clusters: The number of clusters.
    """

    unexplained: Any
    n_rows: Any
    n_clusters: Any


Quality = Callable[[Summary], Any]


def calinski_harabasz(fit: Summary) -> Any:
    """The variance between clusters over that within them (Caliński and Harabasz, 1974)."""
    between = (1 - fit.unexplained) / (fit.n_clusters - 1)
    return between * (fit.n_rows - fit.n_clusters) / fit.unexplained


def resolve(quality: str | Quality) -> Quality:
    """The function that a name stands for, or the function that was given."""
    return inputs.named_function("quality", quality, {"calinski_harabasz": calinski_harabasz})
