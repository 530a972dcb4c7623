"""Tables beyond the working memory, and partial_fit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import cluster

from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, mixture
from jaxclust.data import samples
from jaxclust.estimators.validation import make_key
from tests.oracles import blobs, log_density, scikit_em, start_at

X, CLASSES = blobs(20_000, 2, 3, gap=4.0)
X = (X + 1000).astype(np.float32)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)


@pytest.fixture
def little_memory():
    """Room for 4096 rows."""
    with sklearn.config_context(working_memory=0.25):
        yield


@pytest.fixture
def mapped(tmp_path):
    np.save(tmp_path / "X.npy", X)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


def reusing_one_buffer():
    buffer = np.empty((3000, 2), np.float32)
    for start in range(0, len(X), len(buffer)):
        part = X[start : start + len(buffer)]
        buffer[: len(part)] = part
        yield buffer[: len(part)]


@pytest.mark.usefixtures("little_memory")
@pytest.mark.filterwarnings("ignore:EM did not converge")
class TestExactPasses:
    def test_em_matches_scikit_learn_step_for_step(self, mapped):
        start = start_at(X[:3], 2.0)
        given = {"weights_init": start[0], "means_init": start[1]}
        given["precisions_init"] = np.linalg.inv(start[2])
        model = GaussianMixture(3, max_iter=4, tol=0, reg_covar=0, **given).fit(mapped)
        expected = scikit_em(start, X.astype(float), 4, "full")[0]
        np.testing.assert_allclose(model.means_, expected.means, atol=1e-4)
        np.testing.assert_allclose(model.covariances_, expected.covariances, atol=1e-4)
        assert model.n_iter_ == 4
        assert model.lower_bound_ == pytest.approx(log_density(expected, X).mean(), abs=1e-5)

    def test_a_component_that_tightens_in_one_step_keeps_its_variance(self):
        rows, labels = blobs(20_000, 2, 3, gap=1e4)
        start = start_at(rows[:3], 1e6)
        given = {"weights_init": start[0], "means_init": start[1]}
        model = GaussianMixture(3, max_iter=1, precisions_init=np.linalg.inv(start[2]), **given)
        found = np.diagonal(model.fit(rows).covariances_, axis1=1, axis2=2)
        np.testing.assert_allclose(found, [rows[labels == j].var(0) for j in range(3)], rtol=0.01)

    def test_lloyd_matches_scikit_learn_step_for_step(self, mapped):
        options = {"init": X[:3], "max_iter": 3, "tol": 0}
        model = KMeans(3, **options).fit(mapped, sample_weight=WEIGHTS)
        expected = cluster.KMeans(3, **options).fit(X.astype(float), sample_weight=WEIGHTS)
        np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-4)
        np.testing.assert_array_equal(model.labels_, expected.labels_)
        assert model.inertia_ == pytest.approx(expected.inertia_, 1e-5)

    @pytest.mark.parametrize("model", [KMeans(3, metric="cosine"), GaussianMixture(3), KMeans(3)])
    def test_every_kind_of_source_ends_where_memory_does(self, model, mapped):
        model.set_params(random_state=0)
        score = model.fit(mapped).score(mapped)
        labels = model.predict(X)
        for batches in (np.split(X, [0, 5, 9000]), reusing_one_buffer):
            assert model.fit(batches).score(batches) == score
            np.testing.assert_array_equal(model.predict(batches), labels)
        with sklearn.config_context(working_memory=1024):
            assert model.fit(X).score(X) == pytest.approx(
                score, 1e-3 if "cos" in str(model) else 1e-5
            )

    @pytest.mark.parametrize("tol", [1e-3, 1e-5])
    def test_em_stops_at_the_step_that_it_does_in_memory(self, mapped, tol):
        start = start_at(X[:3], 2.0)
        given = {"weights_init": start[0], "means_init": start[1], "tol": tol}
        given["precisions_init"] = np.linalg.inv(start[2])
        streamed = GaussianMixture(3, **given).fit(mapped)
        with sklearn.config_context(working_memory=1024):
            whole = GaussianMixture(3, **given).fit(X)
        assert streamed.converged_
        assert streamed.n_iter_ == whole.n_iter_
        np.testing.assert_allclose(streamed.lower_bounds_, whole.lower_bounds_, atol=1e-5)
        np.testing.assert_allclose(streamed.covariances_, whole.covariances_, atol=1e-4)

    def test_lloyd_refills_an_empty_cluster_as_it_does_in_memory(self, mapped):
        start = np.r_[X[:2], [[0, 0]]]
        streamed = KMeans(3, init=start).fit(mapped, sample_weight=WEIGHTS)
        with sklearn.config_context(working_memory=1024):
            whole = KMeans(3, init=start).fit(X, sample_weight=WEIGHTS)
        assert streamed.counts_.min() > 0.2 * WEIGHTS.sum()
        assert streamed.n_iter_ == whole.n_iter_
        np.testing.assert_allclose(streamed.cluster_centers_, whole.cluster_centers_, atol=1e-4)

    def test_gakrem_takes_no_copy_of_a_row_for_evidence(self):
        few = blobs(300, 2, 3, gap=6.0)[0]
        model = GAKREM(covariance_type="full", random_state=0).fit(np.tile(few, (60, 1)))
        assert model.n_components_ == 3

    def test_weights_gaps_and_a_turning_model(self):
        gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
        gappy[WEIGHTS == 0] = 1e30
        model = GaussianMixture(3, covariance_type="VEV", random_state=0)
        streamed = model.fit(gappy, sample_weight=WEIGHTS).lower_bound_
        assert model.score(gappy, sample_weight=WEIGHTS) == pytest.approx(streamed, abs=1e-5)
        with sklearn.config_context(working_memory=1024):
            assert model.fit(gappy, sample_weight=WEIGHTS).lower_bound_ == pytest.approx(
                streamed, abs=2e-5
            )

    def test_regions_are_counted_on_all_rows(self, mapped):
        model = DirectedSegmentation(random_state=0).fit(reusing_one_buffer, CLASSES)
        own = model.apply(mapped)
        np.testing.assert_array_equal(model.table_, pd.crosstab(own, CLASSES))
        np.testing.assert_array_equal(model.centroids_, X[model.indices_])
        np.testing.assert_array_equal(model.ranges_[0, :, 1], X[own == 0].max(axis=0))
        assert model.score(X, CLASSES) > 0.9

    def test_gakrem_reports_all_rows(self, mapped):
        model = GAKREM(covariance_type="full", random_state=0).fit(mapped)
        assert model.n_components_ == 3
        assert model.criterion_ == pytest.approx(model.bic(X), abs=0.05)
        assert model.criterion_ == model.scores_["score"].min()
        with sklearn.config_context(working_memory=1024):
            assert GaussianMixture(3).fit(X).bic(X) == pytest.approx(model.criterion_, abs=0.5)

    def test_sources_that_cannot_be_read_twice_are_refused(self):
        with pytest.raises(ValueError, match="only once"):
            KMeans(3).fit(iter([X]))
        spent = iter([X])
        with pytest.raises(ValueError, match="now it has 0"):
            KMeans(3).fit(lambda: spent)
        with pytest.raises(ValueError, match="row 20001, column 1"):
            KMeans(3).fit([X, np.array([[1, 2], [3, np.inf]])])
        with pytest.raises(ValueError, match="3 features"):
            KMeans(3).fit([X, np.ones((4, 3))])


def test_a_cluster_with_a_thousandth_of_the_rows_is_found():
    rows, _ = blobs(300_000, 2, 3, gap=8.0)
    rows[-300:] = np.random.default_rng(0).normal([7, 7], 0.4, (300, 2))
    model = GAKREM(covariance_type="full", random_state=0).fit(rows)
    assert model.n_components_ == 4
    assert model.weights_.min() == pytest.approx(0.001, rel=0.05)
    assert model.criterion_ == pytest.approx(model.bic(rows), abs=1)


def test_counts_stay_right_past_float32_s_last_whole_number():
    n_batches, batch = 65, np.float32(np.arange(2**18) % 4 == 0)[:, None] + np.float32(0.1)
    tracemalloc.start()
    with sklearn.config_context(working_memory=4):
        model = KMeans(2, init=[[0.0], [1.0]]).fit(lambda: [batch] * n_batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.labels_.nbytes + 2**25
    assert model.counts_.tolist() == [3 * 2**16 * n_batches, 2**16 * n_batches]
    np.testing.assert_allclose(model.cluster_centers_[:, 0], [0.1, 1.1], atol=2e-4)
    start, rows = start_at([[0.0], [1.0]], 0.01), np.tile(batch, (n_batches, 1))
    fitted = mixture.em(start, rows, n_steps=1, reg_covar=0.01, tile_bytes=2**14)[0]
    np.testing.assert_allclose(fitted.weights, [0.75, 0.25], rtol=1e-6)
    np.testing.assert_allclose(fitted.means[:, 0], [0.1, 1.1], rtol=2e-6)


def test_a_sample_is_unbiased_and_keeps_every_heavy_row():
    weights = np.r_[np.ones(5000), 0, 1e9]
    drawn = [samples.by_weight(make_key(seed), weights, 100) for seed in range(200)]
    assert all(len(one.rows) == 100 and one.rows[-1] == 5001 != one.rows[-2] + 1 for one in drawn)
    totals = [one.weights[:-1] @ one.rows[:-1] for one in drawn]
    assert np.mean(totals) == pytest.approx(np.arange(5000).sum(), rel=0.03)


@pytest.mark.parametrize("options", [{}, {"covariance_type": "diag", "reg_covar": 0.5}])
def test_partial_fits_of_separate_clusters_add_up_to_the_whole_fit(options):
    rows, labels = blobs(3000, 2, 3, gap=30)
    weights = WEIGHTS[: len(rows)]
    mixed, centres = GaussianMixture(3, **options), KMeans(3)
    for part in np.split(np.arange(len(rows)), [300, 305, 1300, 2000]):
        for model in (mixed, centres):
            model.partial_fit(rows[part], sample_weight=weights[part])
    assert mixed.n_samples_seen_ == centres.counts_.sum() == weights.sum()
    for label in range(3):
        own, amounts = rows[labels == label], weights[labels == label]
        mean, covariance = np.average(own, 0, amounts), np.cov(own.T, aweights=amounts, ddof=0)
        j = mixed.predict([mean])[0]
        np.testing.assert_allclose(
            centres.cluster_centers_[centres.predict([mean])[0]], mean, atol=1e-4
        )
        np.testing.assert_allclose(mixed.means_[j], mean, atol=1e-4)
        expected = np.diag(covariance) + 0.5 if options else covariance
        np.testing.assert_allclose(mixed.covariances_[j], expected, atol=1e-3)
