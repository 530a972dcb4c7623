"""The GaussianMixture estimator."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxclust import mixture
from jaxclust.core import devices, inputs, tiling
from jaxclust.core.status import Status
from jaxclust.data import precision, sources
from jaxclust.estimators import shapes, validation
from jaxclust.estimators.mixture_base import MixtureEstimator
from jaxclust.mixture import driver, families, fixed, incremental, predictions, starts, tuning
from jaxclust.mixture.covariance import models
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.parameters import Mixture, to_users


class GaussianMixture(MixtureEstimator):
    """A Gaussian mixture with a given number of components, with scikit-learn's interface.

    Args:
        n_components: The number of components.
        covariance_type: "full", "tied", "diag" or "spherical", whose attributes have
            scikit-learn's shapes, or one of "EII" to "VVV", whose matrices are ``[k, d, d]``.
        tol: EM has converged once a step gains no more mean log-likelihood than this.
        reg_covar: "auto" gives variances a tiny floor that is relative to the data. A number is
            added to every variance instead.
        max_iter: The most EM steps for each start.
        n_init: The number of starts. With ``means_init`` or a warm start, all are the same one.
        init_params: "kmeans", "k-means++", "random_from_data" or "random".
        weights_init: ``[k]``.
        means_init: ``[k, d]``.
        precisions_init: In the shape of ``covariances_``.
        fixed: The parts of the start that stay as they are: some of "weights", "means" and
            "covariances", or a dict from those to a flag for each component.
        random_state: None, an int or a NumPy ``RandomState``.
        warm_start: Whether a fit goes on from the last one. A component that has lost its rows is
            seeded again, once the rows call for it.
        verbose: 1 prints the best start's steps when the fit ends, and 2 their likelihoods too.
        verbose_interval: The steps between two printed lines.
        mesh: Devices that share the rows, or the starts if its axis is named "candidates".

    Attributes:
        weights_: ``[k]``.
        means_: ``[k, d]``.
        covariances_: See ``covariance_type``. ``precisions_`` and ``precisions_cholesky_`` match.
        converged_: Whether the best start converged.
        n_iter_: Its EM steps.
        lower_bound_: The mean log-likelihood of the fitted mixture.
        lower_bounds_: The mean log-likelihood after each step.
        n_samples_seen_: The total weight of the rows that the mixture rests on.
        needs_float64_: Whether the rows were too tight or too flat for float32.

    Examples:
        >>> from jaxclust import GaussianMixture, datasets
        >>> X = datasets.load_faithful()
        >>> round(GaussianMixture(2, random_state=0).fit(X).bic(X), 1)
        2322.2
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = tuning.TOL,
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = tuning.N_INIT,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        fixed: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        mesh: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.mesh = mesh

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        covariance_type: str = "full",
        **options: Any,
    ) -> Self:
        """A mixture that is ready to use without a fit."""
        (name,) = families.of(covariance_type).names
        if np.ndim(means) != 2:
            raise ValueError(f"means must have the shape [k, d], not {np.shape(means)}.")
        k, d = np.shape(means)
        model = cls(k, covariance_type=name, **options)
        model.n_features_in_ = d
        model._set(
            shapes.check_weights("weights", weights, k),
            shapes.check_array("means", means, (k, d)),
            shapes.check_spreads("covariances", covariances, name, k, d),
        )
        return model

    def _set(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        self.covariance_type_ = name = self.covariance_type
        self.weights_, self.means_ = weights, means
        roots = shapes.precision_roots(covariances[:1] if name == "tied" else covariances)
        precisions = roots**2 if roots.ndim == 2 else roots @ roots.mT
        self.covariances_, self.precisions_, self.precisions_cholesky_ = (
            np.array(shapes.to_public(part, name)) for part in (covariances, precisions, roots)
        )

    def _covariances(self) -> np.ndarray:
        if hasattr(self, "covariances_"):
            covariances = np.asarray(self.covariances_, np.float64)
            return shapes.from_public(covariances, self._name, *np.shape(self.means_))
        roots = np.asarray(self.precisions_cholesky_, np.float64)
        roots = shapes.from_public(roots, self._name, *np.shape(self.means_))
        return shapes.invert(roots**2 if roots.ndim == 2 else roots @ roots.mT)

    @property
    def _name(self) -> str:
        """The fitted model. As in scikit-learn, its parameters may have been assigned by hand."""
        return vars(self).get("covariance_type_") or families.of(self.covariance_type).names[0]

    @property
    def _family(self) -> Family:
        return families.of(self._name)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model atomically, as plain arrays and JSON, for ``jaxclust.load``."""
        whole, parts = copy.copy(self), self.mixture_
        if not hasattr(self, "covariance_type_"):
            whole._set(*map(np.asarray, parts))
            whole.n_features_in_ = parts.means.shape[1]
        MixtureEstimator.save(whole, path)

    def _n_parameters(self) -> int:
        (k, d), family = np.shape(self.means_), self._family
        flags = fixed.check_fixed(self.fixed, self.mixture_, k, self._name)
        if flags is None:
            return int(family.n_parameters(0, k, d))
        n_weights, n_means, n_covariances = (int(np.sum(~flag)) for flag in flags)
        whole = int(family.n_parameters(0, n_covariances, d))
        in_covariances = whole - n_covariances * (d + 1) + 1 if n_covariances else 0
        return max(n_weights - 1, 0) + n_means * d + in_covariances

    def _start(self, k: int, d: int, name: str, is_warm: bool) -> Mixture:
        """The given parts of the start, in the user's units."""
        if is_warm:
            if (*np.shape(self.means_), self._name) != (k, d, name):
                raise ValueError(
                    "warm_start needs the last fit's n_components, columns and covariance_type."
                )
            return self.mixture_
        weights, means, spreads = self.weights_init, self.means_init, self.precisions_init
        if weights is not None:
            weights = shapes.check_weights("weights_init", weights, k)
        if means is not None:
            means = shapes.check_array("means_init", means, (k, d))
        if spreads is not None:
            spreads = shapes.invert(shapes.check_spreads("precisions_init", spreads, name, k, d))
        return Mixture(weights, means, spreads)

    def _options(self) -> driver.Options:
        """All but ``fixed``, which is checked against the start."""
        is_auto = self.reg_covar == "auto"
        inputs.check_count("verbose_interval", self.verbose_interval)
        return driver.Options(
            k=inputs.check_count("n_components", self.n_components),
            family=families.of(self.covariance_type),
            n_init=inputs.check_count("n_init", self.n_init),
            seeding=inputs.check_choice("init_params", self.init_params, starts.SEEDINGS),
            fixed=None,
            reg_covar=None if is_auto else inputs.check_amount("reg_covar", self.reg_covar),
            max_steps=inputs.as_limit("max_iter", inputs.check_count("max_iter", self.max_iter, 0)),
            tol=inputs.check_amount("tol", self.tol),
        )

    def _with_fixed(self, options: driver.Options, start: Mixture) -> driver.Options:
        flags = fixed.check_fixed(self.fixed, start, options.k, self.covariance_type)
        return options._replace(fixed=flags)

    def _keep_fixed(self, parts: Any, start: Mixture, flags: Mixture | None) -> None:
        """Set the parameters, the fixed ones with all the digits that they were given with."""
        for part, given, flag in zip(parts, start, flags, strict=True) if flags else ():
            part[flag] = given[flag] if flag.any() else 0
        self._set(*parts)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit ``X``, which is ``[rows, columns]`` with NaN in missing cells. ``y`` is unused."""
        options, is_warm = self._options(), self.warm_start and hasattr(self, "means_")
        X, k = validation.for_fitting(self, X, reset=not is_warm, allow_gaps=True), options.k
        data = self._dataset(X, sample_weight, k, "n_components")
        shapes.check_memory(self.covariance_type, k, X.shape[1])
        start = self._start(k, X.shape[1], self.covariance_type, is_warm)
        options, solve = self._with_fixed(options, start), driver.resume if is_warm else driver.fit
        with self._precision_for(data, options.family.has_correlations):
            key = validation.make_key(self.random_state, data.mesh)
            parts, status, curve = solve(key, data, start, options)
        if status == Status.NOT_FINITE:
            raise ValueError(
                "The likelihood is not finite: the start, or some rows, are too far from the rest."
            )
        self._keep_fixed(parts, start, options.fixed)
        self.converged_, self.n_iter_ = status == Status.CONVERGED, len(curve) - 1
        self.lower_bound_, self.lower_bounds_ = curve[-1], curve[1:]
        self.n_samples_seen_ = float(data.weights.sum())
        self._report(status, sources.count_distinct(X, data.weights, k))
        self._warn_of_unobserved(data)
        return self

    @precision.as_needed
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. The first is a whole ``fit``, so it should hold every cluster.

        Each later row is shared among the components once, and counts as much as the earlier
        ones. Parameters that were given, and not fitted, count as much as the first batch.
        ``lower_bound_`` becomes the batch's mean log-likelihood before the update.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        X = self._validated(X)
        data, options = self._dataset(X, sample_weight), self._options()
        start = self._start(options.k, X.shape[1], self.covariance_type, True)
        options = self._with_fixed(options, start)
        n_seen = getattr(self, "n_samples_seen_", float(data.weights.sum()))
        parts, self.lower_bound_ = incremental.update(start, n_seen, data, options)
        self._keep_fixed(parts, start, options.fixed)
        self.n_features_in_, self.n_samples_seen_ = X.shape[1], n_seen + float(data.weights.sum())
        self.n_iter_ = getattr(self, "n_iter_", 0) + 1
        self.lower_bounds_ = getattr(self, "lower_bounds_", [])
        self.lower_bounds_.append(self.lower_bound_)
        return self

    def _report(self, status: Status, n_distinct: int) -> None:
        if self.verbose:
            for step in range(
                self.verbose_interval, len(self.lower_bounds_) + 1, self.verbose_interval
            ):
                score = f": mean log-likelihood {self.lower_bounds_[step - 1]:.6f}"
                print(f"Iteration {step}{score if self.verbose > 1 else ''}")
            print(f"{status.name.capitalize()} after {self.n_iter_} iterations.")
        if n_distinct < self.n_components:
            doubt = (
                f"X has {n_distinct} distinct rows, fewer than n_components={self.n_components}."
            )
        elif status == Status.UNFINISHED and self.max_iter:
            doubt = f"EM did not converge in max_iter={self.max_iter} steps. Raise it, or tol."
        else:
            return
        warnings.warn(doubt, ConvergenceWarning, stacklevel=3)

    def _positions(self, columns: Sequence[int | str]) -> list[int]:
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", []))
        if unknown := [one for one in columns if isinstance(one, str) and one not in names]:
            raise ValueError(f"There is no column {unknown[0]!r}; the named ones are {names}.")
        return [names.index(one) if isinstance(one, str) else one for one in columns]

    def _derived(self, part: Mixture, kept: Sequence[int]) -> Self:
        """A mixture over some columns, from standardised parameters."""
        standardizer = tiling.take(predictions.standardised(*self.mixture_, 0)[1], list(kept))
        name = self._name
        if name not in models.ALIASES:
            name = "diag" if part.is_diagonal else "full"
        model = type(self)(len(part.weights), covariance_type=name, random_state=self.random_state)
        model._set(*to_users(devices.to_host(part), standardizer))
        model.n_features_in_ = len(kept)
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[list(kept)]
        return model

    @precision.as_needed
    def marginal(self, columns: Sequence[int | str]) -> Self:
        """The mixture of these columns alone, which are given by position or by name."""
        kept = self._positions(columns)
        return self._derived(
            mixture.marginal(predictions.standardised(*self.mixture_, 0)[0], kept), kept
        )

    @precision.as_needed
    def condition(self, known: Mapping[int | str, float]) -> Self:
        """The mixture of the other columns, given values for some, by position or by name."""
        columns = self._positions(list(known))
        joint, (origin, scale) = predictions.standardised(*self.mixture_, 0)
        mixture.conditioning.check_columns(columns, len(origin))
        values = shapes.check_array("The known values", list(known.values()), (len(columns),))
        part = mixture.condition(joint, columns, (values - origin[columns]) / scale[columns])
        return self._derived(part, [j for j in range(len(origin)) if j not in columns])
