"""The MetafeatureTransformer estimator."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxclust import series
from jaxclust.core import devices, inputs, memory
from jaxclust.disparity import Disparity
from jaxclust.estimators import labels
from jaxclust.estimators.rows import chunks, tables
from jaxclust.estimators.series import blocks
from jaxclust.estimators.series.columns import Columns
from jaxclust.series import attribution, metafeatures, pipeline, views
from jaxclust.series.pipeline import Layout

# The regions are found from the events of about this many frames.
_SEARCH_FRAMES = 2**17
_SERIES_PER_CLASS = 8


class MetafeatureTransformer(TransformerMixin, BaseEstimator):
    """Columns that say which events a series has, in regions that separate the classes.

    ``X`` is ``[series, channels, time]``, ``[series, time]``, or a list of ``[channels, time]``.
    Each metafeature looks at each view of each channel, and each such group is segmented alone.

    Args:
        metafeatures: Names, or ``series.Metafeature`` objects; or a dict from a channel's position
            to a list of those. None is "increasing", "decreasing", "plateau", "local_maximum" and
            "local_minimum".
        widths: The frames that each view is smoothed over: some of 1, 3, 7, 15 and so on.
        differences: The orders of difference that are views. 0 is the series itself.
        time: "absolute", in frames, or "relative", in shares of each series' length.
        features: Some of "presence", "membership", "count", "coverage" and "closeness". See
            ``series.attribute``.
        global_features: Whether to add the length, and each view's mean, minimum and maximum.
        search: "directed", or "kmeans", which places the regions without the classes.
        n_segmentations: How many of each group's best segmentations give columns.
        n_trials: The random subsets that are tried for each group.
        min_regions: The fewest regions of a segmentation, where the events allow it.
        max_regions: The most.
        disparity: As in ``DirectedSegmentation``.
        max_events: A group with more training events is segmented on a sample of this many.
        channel_names: For the names of the columns.
        random_state: None, an int or a NumPy ``RandomState``.

    Attributes:
        n_channels_: The number of channels.
        segmentations_: The regions, as a ``series.Segmentations``.
        columns_: What each column means.

    Examples:
        >>> from jaxclust import MetafeatureTransformer, datasets, series
        >>> X, y = datasets.load_support_calls()
        >>> model = MetafeatureTransformer([series.Run(1)], features=["presence"], random_state=0)
        >>> model.fit(X, y).get_feature_names_out()[0]  # doctest: +ELLIPSIS
        'presence of a run of 1 near start ..., duration ... (group 0, region 0.0)'
    """

    def __init__(
        self,
        metafeatures: Any = None,
        *,
        widths: Sequence[int] = (3, 7, 15, 31, 63),
        differences: Sequence[int] = (0, 1, 2),
        time: str = "absolute",
        features: Sequence[str] = ("count", "coverage", "closeness"),
        global_features: bool = True,
        search: str = "directed",
        n_segmentations: int = 4,
        n_trials: int = 256,
        min_regions: int = 2,
        max_regions: int = 8,
        disparity: str | Disparity = "chi_squared",
        max_events: int = 256,
        channel_names: Sequence[str] | None = None,
        random_state: Any = None,
    ) -> None:
        self.metafeatures = metafeatures
        self.widths = widths
        self.differences = differences
        self.time = time
        self.features = features
        self.global_features = global_features
        self.search = search
        self.n_segmentations = n_segmentations
        self.n_trials = n_trials
        self.min_regions = min_regions
        self.max_regions = max_regions
        self.disparity = disparity
        self.max_events = max_events
        self.channel_names = channel_names
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.target_tags.required = True
        return tags

    def _kinds(self, n_channels: int) -> tuple[tuple[series.Metafeature, tuple[int, ...]], ...]:
        chosen = metafeatures.DEFAULTS if self.metafeatures is None else self.metafeatures
        by_channel = (
            chosen if isinstance(chosen, Mapping) else dict.fromkeys(range(n_channels), chosen)
        )
        kinds: dict[series.Metafeature, dict[int, None]] = {}
        for channel, listed in by_channel.items():
            if channel not in range(n_channels):
                raise ValueError(f"metafeatures names channel {channel!r}, and X has {n_channels}.")
            for one in inputs.as_tuple(listed):
                kinds.setdefault(metafeatures.resolve(one), {})[channel] = None
        if not kinds:
            raise ValueError("metafeatures is empty.")
        return tuple((kind, tuple(channels)) for kind, channels in kinds.items())

    def _layout(self, n_channels: int) -> Layout:
        widths = tuple(
            inputs.check_count("Each of widths", w) for w in inputs.as_tuple(self.widths)
        )
        orders = tuple(
            inputs.check_count("Each of differences", o, 0)
            for o in inputs.as_tuple(self.differences)
        )
        if not (widths and orders and inputs.as_tuple(self.features)):
            raise ValueError("None of widths, differences and features may be empty.")
        for width in widths:
            views.check_width(width)
        is_relative = inputs.check_choice("time", self.time, ("absolute", "relative")) == "relative"
        if is_relative and self._has_own_events():
            raise ValueError(
                "Your own events have no length to be relative to: use time='absolute'."
            )
        return Layout(self._kinds(n_channels), widths, orders, is_relative)

    def _has_own_events(self) -> bool:
        return any(isinstance(one, series.Given) for one in inputs.as_tuple(self.metafeatures))

    def _sample(
        self,
        key: jax.Array,
        X: list[np.ndarray],
        codes: np.ndarray,
        layout: Layout,
        origin: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to ``max_events`` events of each group, with their classes."""
        size = inputs.check_count("max_events", self.max_events, self.max_regions)
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        order = rng.permutation(len(X))
        is_early = np.cumsum([X[i].shape[1] for i in order]) <= _SEARCH_FRAMES
        for code in range(codes.max() + 1):
            is_early[np.flatnonzero(codes[order] == code)[:_SERIES_PER_CLASS]] = True
        chosen = order[is_early]

        def of_block(item: tuple[np.ndarray, pipeline.Block]) -> tuple[np.ndarray, ...]:
            some, block = item
            rows, owners, totals = devices.to_host(pipeline.sample(key, block, layout, size))
            classes = np.where(owners >= 0, codes[chosen[some]][owners], -1)
            # Each event stands for as many as its block had for each that it gave.
            return rows, classes, (classes >= 0) * np.maximum(totals / size, 1)[:, None]

        found = chunks.in_threads(of_block, blocks.cut([X[i] for i in chosen], origin))
        rows, classes, masses = (np.concatenate(part, axis=1) for part in zip(*found, strict=True))
        kept = np.argpartition(-masses / rng.exponential(size=masses.shape[1]), size - 1)[:, :size]
        groups = np.arange(len(rows))[:, None]
        return rows[groups, kept], classes[groups, kept].astype(np.int32)

    def fit(self, X: Any, y: Any) -> Self:
        """Find the regions. ``y`` has a label for each series."""
        X = blocks.validate(X, None, self._has_own_events())
        classes, codes = labels.encode(y, len(X))
        labels.check_several(codes)
        n_channels, layout = len(X[0]), self._layout(len(X[0]))
        names = tuple(
            inputs.check_choice("Each of features", name, attribution.FEATURES)
            for name in inputs.as_tuple(self.features)
        )
        if self.channel_names is not None and len(self.channel_names) != n_channels:
            raise ValueError(f"channel_names must have a name for each of {n_channels} channels.")
        most = inputs.check_count("max_regions", self.max_regions, 2)
        n_columns = len(layout.groups) * len(names) * most
        _check_memory(
            len(X), n_columns * inputs.check_count("n_segmentations", self.n_segmentations)
        )
        middles = [one[:, one.shape[1] // 2] for one in X if one.size]
        origin = np.median(middles, axis=0) if middles else np.zeros(n_channels)
        key = tables.make_key(self.random_state)
        found = series.search(
            key,
            *self._sample(key, X, codes, layout, origin),
            n_classes=len(classes),
            n_best=self.n_segmentations,
            n_trials=self.n_trials,
            min_regions=self.min_regions,
            max_regions=self.max_regions,
            disparity=self.disparity,
            method=self.search,
        )
        self.n_channels_, self.segmentations_ = n_channels, devices.to_host(found)
        has_globals = self.global_features and not self._has_own_events()
        self.columns_ = Columns(
            layout, self.segmentations_, names, has_globals, origin, self.channel_names
        )
        return self

    def validated(self, X: Any) -> list[np.ndarray]:
        """Each series as float64 ``[channels, time]``, if it suits the fitted model."""
        check_is_fitted(self)
        return blocks.validate(X, self.n_channels_, self._has_own_events())

    def transform(self, X: Any) -> np.ndarray:
        """The features, as float32 ``[series, columns]``. Global ones come last."""
        return self.features_of(self.validated(X))

    def features_of(self, X: list[np.ndarray]) -> np.ndarray:
        """``transform``, for series that have been ``validated``."""
        columns = self.columns_
        _check_memory(len(X), len(columns))
        whole = np.empty((len(X), len(columns)), np.float32)
        find = functools.partial(
            pipeline.features,
            found=jax.device_put(self.segmentations_),
            layout=columns.layout,
            names=columns.features,
        )

        def of_block(item: tuple[np.ndarray, pipeline.Block]) -> None:
            some, block = item
            arrays = devices.to_host((*find(block), block.lengths))
            found = [part[: len(some)] for part in arrays]
            whole[some] = columns.arrange(*found)

        list(chunks.in_threads(of_block, blocks.cut(X, columns.origin)))
        return whole

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A readable and distinct name for each column."""
        check_is_fitted(self)
        return np.array([self.columns_.name(j) for j in range(len(self.columns_))], object)


def _check_memory(n_series: int, n_columns: int) -> None:
    work = f"{n_columns:,} features of {n_series:,} series"
    memory.check(
        8 * n_series * n_columns, work, "Use fewer series, widths or n_segmentations.", on_host=True
    )
