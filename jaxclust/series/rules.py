"""A decision tree on event features, as sentences."""

import math
from collections.abc import Iterator
from typing import Any

from jaxclust.series.columns import Columns, number


def _condition(columns: Columns, column: int, threshold: float, is_above: bool) -> str:
    if (at := columns.place(column)) is None:
        name, shift = columns.summary(column)
        value = number(threshold + shift, abs(threshold) / 10)
        return f"the {name} is {'above' if is_above else 'at most'} {value}"
    feature = columns.features[at.feature]
    noun, where = columns.event(columns.layout.groups[at.group])
    bare, kind = noun.split(" ", 1)[1], f"{where} with {columns.ranges(at)}"
    has = f"it has {noun if is_above else f'no {bare}'}"
    if feature == "closeness":
        reach = number(-math.log(threshold))
        return f"{has}{where} within {reach} standard deviations of ({columns.centroid(at)})"
    if feature == "membership":
        return f"{has}{kind} (membership above {number(threshold)})"
    if threshold < 1:
        return f"{has}{kind}"
    amount = f"{'more than' if is_above else 'at most'} {int(threshold)}"
    if feature == "coverage":
        return f"{amount} of its frames lie in {noun}{kind}"
    return f"it has {noun}{kind} {amount} time{'s' if threshold >= 2 else ''}"


def of_tree(learner: Any, columns: Columns) -> str:
    """One sentence for each leaf, with the share of its training series that it gets right."""
    tree = learner.tree_

    def sentences(node: int, tests: dict[tuple[int, bool], float]) -> Iterator[str]:
        if tree.children_left[node] < 0:
            shares, size = tree.value[node, 0], tree.n_node_samples[node]
            outcome = f"{learner.classes_[shares.argmax()]} ({shares.max():.0%} of {size} series)"
            parts = [
                _condition(columns, j, limit, is_above) for (j, is_above), limit in tests.items()
            ]
            yield (
                "If " + ",\nand ".join(parts) + f",\nthen {outcome}."
                if parts
                else f"Always {outcome}."
            )
            return
        # A later test of a column in the same direction is the stricter, and replaces the earlier.
        for child, is_above in (
            (tree.children_right[node], True),
            (tree.children_left[node], False),
        ):
            yield from sentences(
                child, tests | {(tree.feature[node], is_above): tree.threshold[node]}
            )

    return "\n\n".join(sentences(0, {}))
