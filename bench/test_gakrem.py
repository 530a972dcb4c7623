"""The whole search, against a scikit-learn sweep and mclust."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from bench.peers import scikit
from bench.report import TALLIES, US
from bench.tables import HEAVY_TIES
from jaxclust import GAKREM

FULL = "GAKREM, full covariances"
AUTO = "GAKREM, defaults"
MANY_CLUSTERS = ("sipu_a1", "sipu_a2", "sipu_a3", "sipu_d31", "sipu_r15", "sipu_unbalance")
compared = pytest.mark.sets(lambda table: table.max_k)


def quality(k, bic, found, labels):
    figures = {"k": k, "BIC": round(bic, 1)}
    if labels is not None and len(found):
        figures["true k"] = len(np.unique(labels))
        figures["ARI"] = round(adjusted_rand_score(labels, found), 3)
    return figures


def describe(X, labels):
    return lambda model: quality(len(model.weights_), model.bic(X), model.predict(X), labels)


def tally_bic(results):
    bic = results[~results.case.isin(HEAVY_TIES)].pivot(index="case", columns="who", values="BIC")
    if US not in bic or bic.shape[1] < 2:
        return []
    excess = (bic[US] - bic.drop(columns=US).min(axis=1)).dropna().round(1)
    return [
        f"BIC at most 2 above the best peer on {sum(excess <= 2)} of {len(excess)} sets, and more "
        f"than 2 below on {sum(excess < -2)}. Above: {excess[excess > 2].to_dict()}"
    ]


def tally_classes(results):
    if "ARI" not in results:
        return []
    return [
        f"{who}: mean ARI {its.ARI.mean():.3f}, "
        f"true k on {sum(its.k == its['true k'])} of {len(its)}"
        for who, its in results.dropna(subset="ARI").groupby("who", sort=False)
    ]


TALLIES[FULL] = TALLIES[AUTO] = lambda results: tally_bic(results) + tally_classes(results)
TALLIES[f"{AUTO} with ICL"] = tally_classes


@compared
def test_full(measure, table):
    X, labels = table.load()
    model = GAKREM(max_components=table.max_k, covariance_type="full", random_state=0)
    measure(FULL, table.name, US, lambda: model.fit(X), describe(X, labels), compiles=True)


@compared
def test_full_scikit_learn(measure, table):
    X, labels = table.load()

    def run():
        return scikit.sweep(X, table.max_k)

    with scikit.best_threads(lambda: GaussianMixture(table.max_k // 2, random_state=0).fit(X)):
        measure(FULL, table.name, "sklearn_10", run, describe(X, labels), rounds=1)


@compared
def test_full_mclust(measure, mclust, table):
    X, labels = table.load()
    mclust.load(X)
    measure(
        FULL,
        table.name,
        "mclust_full",
        lambda: mclust.fit(table.max_k, full=True),
        lambda fit: quality(fit.k, fit.bic, fit.labels, labels),
        rounds=3 if len(X) < 1000 else 1,
    )


@compared
@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_auto(measure, table, criterion):
    X, labels = table.load()
    model = GAKREM(criterion=criterion, random_state=0)
    job, rounds = (AUTO, 3) if criterion == "bic" else (f"{AUTO} with ICL", 1)
    figures = describe(X, labels)
    measure(job, table.name, US, lambda: model.fit(X), figures, rounds=rounds, compiles=rounds > 1)


@pytest.mark.sets(lambda table: table.has_all_models)
def test_auto_mclust(measure, mclust, table):
    X, labels = table.load()
    mclust.load(X)
    measure(
        AUTO,
        table.name,
        "mclust_all",
        lambda: mclust.fit(table.max_k, full=False),
        lambda fit: quality(fit.k, fit.bic, fit.labels, labels),
        rounds=1,
    )


@pytest.mark.sets(lambda table: table.name in MANY_CLUSTERS)
@pytest.mark.parametrize("covariance_type", ["full", "auto"])
def test_no_cap(measure, table, covariance_type):
    X, labels = table.load()

    def run():
        return [GAKREM(covariance_type=covariance_type, random_state=s).fit(X) for s in range(10)]

    def describe(models):
        return {
            "seeds with the true k": sum(m.n_components_ == len(set(labels)) for m in models),
            "least ARI": round(min(adjusted_rand_score(labels, m.labels_) for m in models), 3),
        }

    job = f"GAKREM, no cap, {covariance_type}: ten seeds, with any compilation"
    measure(job, table.name, US, run, describe, rounds=1)


@pytest.mark.sets(lambda table: table.name == "sipu_birch1")
@pytest.mark.parametrize("who", [US, "scikit-learn, told k"])
def test_birch(measure, table, who):
    X, labels = table.load()
    job = "GAKREM, 100 clusters and no cap"
    if who == US:
        model = GAKREM(random_state=0)
        measure(
            job, table.name, who, lambda: model.fit(X), describe(X, labels), rounds=1, compiles=True
        )
        return
    model = GaussianMixture(100, n_init=10, tol=1e-5, max_iter=10000, random_state=0)
    with scikit.best_threads(lambda: GaussianMixture(100, max_iter=2, random_state=0).fit(X)):
        measure(job, table.name, who, lambda: model.fit(X), describe(X, labels), rounds=1)
