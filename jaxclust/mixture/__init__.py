"""Gaussian mixtures."""

from jaxclust.mixture.distribution import log_prob, responsibilities, sample
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.plain import em
from jaxclust.mixture.restarts import MixtureFit, fit

__all__ = ["Mixture", "MixtureFit", "em", "fit", "log_prob", "responsibilities", "sample"]
