"""Gaussian mixtures."""

from jaxclust.mixture.conditioning import condition, marginal
from jaxclust.mixture.distribution import impute, log_prob, responsibilities, sample
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.plain import em
from jaxclust.mixture.restarts import MixtureFit, fit
from jaxclust.mixture.validation import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "Mixture",
    "MixtureFit",
    "condition",
    "cross_validate",
    "em",
    "fit",
    "impute",
    "log_prob",
    "marginal",
    "responsibilities",
    "sample",
]
