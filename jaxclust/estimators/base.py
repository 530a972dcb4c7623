"""What the four estimators of tables share: their mesh, their precision, and being stored."""

import copy
import inspect
import os
import warnings
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

import jaxclust
from jaxclust import storage
from jaxclust.core import devices
from jaxclust.data import precision, sources
from jaxclust.data.dataset import Dataset
from jaxclust.data.label_types import CODECS
from jaxclust.estimators import validation

STORED = ("GAKREM", "GaussianMixture", "KMeans", "DirectedSegmentation")
# They belong to one run, and say nothing about the model.
_OF_A_RUN = ("mesh", "checkpoint")


class TableEstimator(BaseEstimator):
    """An estimator with the option ``mesh``, which copies keep, and pickles and files leave out."""

    mesh: Any
    _needed: ClassVar[tuple[str, ...]]
    """The fitted attributes that predictions read."""

    def __sklearn_clone__(self) -> Self:
        # Devices cannot be copied, so the mesh is kept from scikit-learn and shared.
        without_mesh = copy.copy(self)
        without_mesh.mesh = None
        fresh = super(TableEstimator, without_mesh).__sklearn_clone__()
        fresh.mesh = self.mesh
        return fresh

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self.mesh)] = self.mesh
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"mesh": None}

    def _mesh_for(self, X: sources.Source) -> Any:
        return devices.mesh_of(X) if self.mesh is None else devices.as_mesh(self.mesh)

    def _dataset(
        self, X: sources.Source, sample_weight: Any, least: int = 0, needed_for: str = ""
    ) -> Dataset:
        """Validated rows with their weights, of which at least ``least`` have to be above 0."""
        weights = sources.validate_weights(sample_weight, len(X), least, needed_for)
        return Dataset(X, weights, self._mesh_for(X), validation.working_bytes())

    def _needs_float64(self) -> bool:
        return vars(self).get("needs_float64_", False)

    def _precision_for(
        self, data: Dataset, has_correlations: bool = False
    ) -> AbstractContextManager:
        """The precision in which to fit these rows. Predictions keep to it."""
        self.needs_float64_ = precision.rows_need_float64(data.X, data.weights, has_correlations)
        return precision.float64(self.needs_float64_)

    def _for_output(self, columns: Any) -> Any:
        """The result of ``transform``, on the host if ``set_output`` will make it a DataFrame."""
        is_resident = isinstance(columns, jax.Array)
        if is_resident and _get_output_config("transform", self)["dense"] != "default":
            return np.array(devices.to_host(columns))
        return columns

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model atomically, as plain arrays and JSON, for ``jaxclust.load``."""
        check_is_fitted(self)
        options, given = {}, self.get_params(deep=False)
        for name, value in given.items():
            if name in _OF_A_RUN or isinstance(value, np.random.RandomState):
                continue
            try:
                storage.encode(value, {}, CODECS)
                options[name] = value
            except TypeError:
                warnings.warn(
                    f"{name} is not plain data, so the file leaves it out. Predictions do not "
                    "depend on it.",
                    stacklevel=2,
                )
        fitted = {
            name: devices.to_host(value) if isinstance(value, jax.Array) else value
            for name, value in vars(self).items()
            if name.endswith("_") and not name.startswith("_")
        }
        kind = next(base.__name__ for base in type(self).__mro__ if base.__name__ in STORED)
        try:
            storage.encode(fitted.get("classes_"), {}, CODECS)
        except TypeError as error:
            raise TypeError(
                f"The labels cannot be saved. {error} Use numbers, text or dates, or a pickle."
            ) from None
        content = {"estimator": kind, "options": options, "fitted": fitted}
        storage.write(path, "model", content, CODECS)


def load(path: str | os.PathLike) -> Any:
    """The estimator that ``save`` wrote. Nothing in the file is ever run."""
    content = storage.read(path, "model", CODECS)
    try:
        kind = getattr(jaxclust, STORED[STORED.index(content["estimator"])])
        known = inspect.signature(kind).parameters
        model = kind(**{name: value for name, value in content["options"].items() if name in known})
        for name in {*content["fitted"], *kind._needed, "n_features_in_"}:
            if name.endswith("_") and not name.startswith("_"):
                setattr(model, name, content["fitted"][name])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: it holds no whole model ({error!r}).") from None
    return model
