"""Pictures of fitted estimators. Each function draws on ``ax``, or a new figure, and returns it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse, Patch
from matplotlib.ticker import MaxNLocator
from scipy import stats

_MOST_POINTS = 20_000
_MOST_NUMBERED = 30
_MOST_CURVES = 6
_MOST_NAMED = 10
_GRID = 300
_COVERAGE = 0.95


class _View(NamedTuple):
    """The plane that a table is seen in: ``(X - origin) @ axes``."""

    origin: np.ndarray
    axes: np.ndarray
    titles: list[str]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return (X - self.origin) @ self.axes


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _view(
    model: Any, X: np.ndarray, names: Sequence[str] | None, pair: Sequence[int] | None
) -> _View:
    """The chosen columns, or above two, the principal plane of the standardised rows."""
    d = X.shape[1]
    if names is None:
        names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(d)])
    if pair is not None or d <= 2:
        chosen = list(range(d) if pair is None else pair)
        return _View(np.zeros(d), np.eye(d)[:, chosen], [names[j] for j in chosen])
    scale = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    centred = (X - X.mean(axis=0)) / scale
    directions = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    titles = [f"principal component {j}" for j in (1, 2)]
    return _View(X.mean(axis=0), directions / scale[:, None], titles)


def _label_axes(ax: Axes, titles: Sequence[str]) -> None:
    ax.set_xlabel(titles[0], parse_math=False)
    ax.set_ylabel(titles[1], parse_math=False)


def _colours(index: np.ndarray) -> np.ndarray:
    return colormaps["tab10"](index % 10)


def _some_rows(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)[:_MOST_POINTS]


def _scatter(ax: Axes, points: np.ndarray, **style: Any) -> None:
    size = float(np.clip(8000 / len(points), 2, 18))
    ax.scatter(points[:, 0], points[:, 1], s=size, linewidths=0, alpha=0.7, **style)


def _number(ax: Axes, points: np.ndarray) -> None:
    box = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0.8}
    for j, point in enumerate(points if len(points) <= _MOST_NUMBERED else []):
        ax.annotate(str(j), tuple(point), ha="center", va="center", fontsize=8, bbox=box)


def clusters(
    model: Any,
    X: Any,
    *,
    pair: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows in their clusters' colours, with the ellipse that holds 95% of each component.

    One column gives a histogram under the densities. Above two, ``pair`` chooses two columns by
    position, and the default is the principal plane. Missing cells are drawn where expected.
    """
    ax, labels, X = _axes(ax), model.predict(X), model.impute(X)
    view = _view(model, X, names, pair)
    spreads = model.mixture_.covariances
    spreads = spreads[..., None] * np.eye(X.shape[1]) if spreads.ndim == 2 else spreads
    means, covariances = view(model.means_), view.axes.T @ spreads @ view.axes
    colours = _colours(np.arange(len(means)))
    ax.set_title(f"k = {len(means)}, {model.covariance_type_} covariances")
    if X.shape[1] == 1:
        edges = ax.hist(X[:, 0], min(100, 2 * int(len(X) ** 0.5) + 1), density=True, color="0.85")[
            1
        ]
        grid = np.linspace(edges[0], edges[-1], 500)
        densities = model.weights_ * stats.norm.pdf(
            grid[:, None], means.T, covariances.ravel() ** 0.5
        )
        ax.plot(grid, densities.sum(axis=1), "k--", linewidth=1)
        for density, colour in zip(densities.T, colours, strict=True):
            ax.plot(grid, density, color=colour)
        _label_axes(ax, [*view.titles, "density"])
        return ax
    shown = _some_rows(len(X))
    _scatter(ax, view(X[shown]), c=colours[labels[shown]])
    for mean, covariance, colour in zip(means, covariances, colours, strict=True):
        variances, directions = np.linalg.eigh(covariance)
        width, height = 2 * np.sqrt(stats.chi2.ppf(_COVERAGE, 2) * np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        ax.add_patch(Ellipse(mean, width, height, angle=angle, fill=False, color=colour))
    ax.autoscale_view()
    _number(ax, means)
    _label_axes(ax, view.titles)
    return ax


def scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """The best score that a ``GAKREM`` search found for each k, under the best few models."""
    ax, table = _axes(ax), model.scores_
    name = model.criterion.upper() if isinstance(model.criterion, str) else "score"
    excess = table["score"] - model.criterion_
    for kind in list(dict.fromkeys(table["covariance_type"][np.argsort(excess)]))[:_MOST_CURVES]:
        its = table["covariance_type"] == kind
        ax.plot(
            table["n_components"][its], excess[its], "o-", markersize=3, linewidth=1, label=kind
        )
    chosen = f"chosen: {model.criterion_:.6g}"
    ax.plot(model.n_components_, 0, "k*", markersize=12, label=chosen, clip_on=False)
    # Poor fits are far behind, and would flatten the close ones on a linear axis.
    near = 0.1 if name == "LOG_K" else 10
    ax.set_yscale("symlog", linthresh=near)
    ax.set_ylim(bottom=min(excess.min(), 0) - near / 20)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="components", ylabel=f"{name} above the chosen one", title="Best score found")
    ax.legend(fontsize=8)
    return ax


def _legend(ax: Axes, classes: np.ndarray) -> None:
    if len(classes) <= _MOST_NAMED:
        patches = [Patch(color=colour) for colour in _colours(np.arange(len(classes)))]
        for text in ax.legend(patches, list(map(str, classes)), fontsize=8).get_texts():
            text.set_parse_math(False)


def regions(
    model: Any,
    X: Any,
    y: Any,
    *,
    pair: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows in their classes' colours, and the centroids of a ``DirectedSegmentation``.

    With one or two columns, each region is outlined and tinted by its main class. Above two, no
    plane shows the borders, so lines join rows to their centroids; ``pair`` is as in ``clusters``.
    """
    ax, own, X = _axes(ax), model.apply(X), np.asarray(X, float)
    view, shown = _view(model, X, names, pair), _some_rows(len(X))
    classes = np.searchsorted(model.classes_, np.asarray(y))[shown]
    points, centroids = view(X[shown]), view(model.centroids_)
    if X.shape[1] == 1:
        points = np.column_stack([points, classes + np.linspace(-0.3, 0.3, len(shown))])
        centroids = np.column_stack([centroids, model.table_.argmax(axis=1)])
        ax.set_yticks([])
    _scatter(ax, points, c=_colours(classes), zorder=2)
    if X.shape[1] > 2:
        ends = np.stack([points, centroids[own[shown]]], axis=1)[:1000]
        ax.add_collection(LineCollection(list(ends), colors="0.8", linewidths=0.3, zorder=1))
    else:
        limits = (*ax.get_xlim(), *ax.get_ylim())
        grid = np.meshgrid(np.linspace(*limits[:2], _GRID), np.linspace(*limits[2:], _GRID))
        places = np.stack(grid, axis=-1)[..., : X.shape[1]]
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            cells = model.apply(places.reshape(_GRID**2, -1) @ view.axes.T).reshape(_GRID, _GRID)
        tints = _colours(model.table_.argmax(axis=1))[cells]
        ax.imshow(tints, extent=limits, origin="lower", aspect="auto", alpha=0.15)
        for region in np.unique(cells):
            ax.contour(*grid, cells == region, [0.5], colors="0.3", linewidths=0.6)
    _number(ax, centroids)
    _legend(ax, model.classes_)
    _label_axes(ax, [*view.titles, "class"])
    ax.set_title(f"{model.n_regions_} regions")
    return ax


def class_mix(model: Any, *, ax: Axes | None = None) -> Axes:
    """The training rows of each region of a ``DirectedSegmentation``, by class."""
    ax, table = _axes(ax), model.table_
    regions, classes = np.nonzero(table)
    starts = (np.cumsum(table, axis=1) - table)[regions, classes]
    ax.barh(regions, table[regions, classes], left=starts, color=_colours(classes))
    ax.invert_yaxis()
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="rows", ylabel="region", title="Class mix")
    return ax


def progress(model: Any, *, ax: Axes | None = None) -> Axes:
    """The leader of a ``GAKREM`` search after each generation, named where it changes."""
    ax, history = _axes(ax), model.history_
    generations = np.arange(1, model.n_iter_ + 1)
    excess = history["score"] - history["score"].min()
    ax.step(generations, excess, "o-", where="post", markersize=3, clip_on=False)
    names = list(map("{} {}".format, history["n_components"], history["covariance_type"]))
    changes = [i for i, name in enumerate(names) if not i or name != names[i - 1]]
    for i in changes[-_MOST_NAMED:]:
        offset: dict[str, Any] = {"xytext": (4, 5), "textcoords": "offset points"}
        ax.annotate(f"k = {names[i]}", (generations[i], excess[i]), fontsize=8, **offset)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(-0.1, 3 * max(excess.max(), 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="generation", ylabel="score above the best", title="The search's progress")
    return ax


def events(model: Any, series: Any, *, n_events: int = 5, ax: Axes | None = None) -> Axes:
    """One series, with the events that ``TClassClassifier.explain`` finds marked.

    Several channels are drawn one above the other, each to its own scale.
    """
    ax, why = _axes(ax), model.explain(series, n_events)
    (values,), names = model.transformer_.validated([series]), model.transformer_.channel_names
    if len(values) > 1:
        lows, sizes = values.min(axis=1, keepdims=True), np.ptp(values, axis=1, keepdims=True)
        lanes = -np.arange(len(values))
        values = 0.9 * ((values - lows) / np.where(sizes > 0, sizes, 1) - 0.5) + lanes[:, None]
        ax.set_yticks(
            lanes, [f"channel {-j}" for j in lanes] if names is None else names, parse_math=False
        )
    ax.plot(values.T, color="0.45", linewidth=0.9)
    # Each event gets a bar of its own under the series, since events often overlap.
    bottom, gap = values.min(), (np.ptp(values) or 1) / 14
    for rank, event in enumerate(why.events):
        (first, last), colour = event.frames, _colours(np.array(rank))
        frames, level = np.arange(first, last + 1), bottom - gap * (rank + 1)
        rows = values if event.channel is None else values[[event.channel]]
        style: dict[str, Any] = {"color": colour, "marker": "o" if last - first < 2 else None}
        ax.plot(frames, rows[:, frames].T, linewidth=2.5, alpha=0.6, **style)
        label = f"{event.weight:+.2f}  {event.text.split(':')[0]}"
        ax.plot(
            [first, last], [level, level], linewidth=4, solid_capstyle="butt", label=label, **style
        )
    if why.events:
        legend = ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(0, -0.18), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    ax.set_xlabel("frame")
    ax.set_title(
        f"{why.label} ({why.probability:.0%}) rather than {why.runner_up}", parse_math=False
    )
    return ax
