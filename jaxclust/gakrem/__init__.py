"""GAKREM: a genetic search for a Gaussian mixture and its number of components."""

from jaxclust.gakrem.chromosomes import Evaluation, evaluate
from jaxclust.gakrem.criteria import Summary
from jaxclust.gakrem.search import GakremFit, Scores, fit

__all__ = ["Evaluation", "GakremFit", "Scores", "Summary", "evaluate", "fit"]
