"""The MetafeatureTransformer estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxclust import series
from jaxclust.core import devices, inputs
from jaxclust.disparity import Disparity
from jaxclust.estimators import labels, validation
from jaxclust.series import attribution, blocks, driver, metafeatures, views
from jaxclust.series.columns import Columns
from jaxclust.series.pipeline import Layout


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
        driver.check_memory(
            len(X), n_columns * inputs.check_count("n_segmentations", self.n_segmentations)
        )
        middles = [one[:, one.shape[1] // 2] for one in X if one.size]
        origin = np.median(middles, axis=0) if middles else np.zeros(n_channels)
        key = validation.make_key(self.random_state)
        size = inputs.check_count("max_events", self.max_events, most)
        found = series.search(
            key,
            *driver.sample_events(key, X, codes, layout, origin, size),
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
        return driver.features(self.columns_, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A readable and distinct name for each column."""
        check_is_fitted(self)
        return np.array([self.columns_.name(j) for j in range(len(self.columns_))], object)
