"""Gaussian mixtures."""

from jaxclust.mixture.conditioning import condition, marginal
from jaxclust.mixture.distribution import impute, log_prob, responsibilities, sample
from jaxclust.mixture.fitting import MixtureFit, fit
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.textbook import em
from jaxclust.mixture.unconstrained import Unconstrained, constrain, unconstrain
from jaxclust.mixture.validation import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "Mixture",
    "MixtureFit",
    "Unconstrained",
    "condition",
    "constrain",
    "cross_validate",
    "em",
    "fit",
    "impute",
    "log_prob",
    "marginal",
    "responsibilities",
    "sample",
    "unconstrain",
]
