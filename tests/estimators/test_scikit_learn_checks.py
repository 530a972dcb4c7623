import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

OTHERS = [GaussianMixture(2), KMeans(3), DirectedSegmentation()]


def expected_failures(estimator):
    reasons = {}
    if not isinstance(estimator, GaussianMixture):
        reasons["check_sample_weight_equivalence_on_dense_data"] = (
            "Weights and repeats give the same objective, but the search draws other rows from "
            "them, so its clusters come in another order or from another optimum."
        )
    if isinstance(estimator, DirectedSegmentation):
        reasons["check_class_weight_classifiers"] = (
            "A region without any row of the heavy class predicts another, whatever the weights."
        )
    return reasons


@parametrize_with_checks(OTHERS, expected_failed_checks=expected_failures, xfail_strict=True)
def test_estimator_checks(estimator, check):
    check(estimator)


# The weights' check has 15 rows of noise, on which about every other seed finds the same optimum
# twice. So it may pass, and ``test_a_weight_is_a_repeat`` holds GAKREM to it on real clusters.
@parametrize_with_checks([GAKREM()], expected_failed_checks=expected_failures, xfail_strict=False)
def test_estimator_checks_of_gakrem(estimator, check):
    check(estimator)
