import dataclasses
import pickle
import re

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from jaxclust import MetafeatureTransformer, TClassClassifier, datasets, plot, series
from jaxclust.estimators.series import ridge
from tests.oracles import compilations

X, Y = datasets.make_cbf(20, random_state=0)
TEST = datasets.make_cbf(50, random_state=1)
SMALL = {"metafeatures": ["local_maximum"], "widths": [7], "differences": [0], "random_state": 0}


@pytest.fixture(scope="module")
def model():
    return TClassClassifier(random_state=0).fit(X, Y)


def test_the_default_is_accurate_and_its_probabilities_agree(model):
    probabilities = model.predict_proba(TEST[0])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert np.mean(model.classes_[probabilities.argmax(1)] == TEST[1]) > 0.98
    assert probabilities.max(1).mean() > 0.9
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(TEST[0][:, None]), model.predict(TEST[0]))
    names = model.transformer_.get_feature_names_out()
    assert len(set(names)) == model.transformer_.transform(X[:1]).shape[1]


def test_a_series_does_not_depend_on_its_batch_and_odd_ones_give_finite_features(model):
    odd = [np.ones(128), np.array([1.0, 5, 2]), np.array([4.0]), np.tile(X[0], 2) * 1e6]
    together = model.transformer_.transform([*odd, *X[:40]])
    assert np.isfinite(together).all()
    for i, one in enumerate([*odd, X[0], X[1]]):
        np.testing.assert_array_equal(model.transformer_.transform([one])[0], together[i])
    np.testing.assert_allclose(model.predict_proba(X[7:8])[0], model.predict_proba(X)[7], atol=1e-6)


def test_units_and_offsets_do_not_matter(model):
    for scale, shift in ((2.0**-27, 0), (2.0**27, 0), (1, 1e9)):
        moved = TClassClassifier(random_state=0).fit(X * scale + shift, Y)
        np.testing.assert_allclose(
            moved.predict_proba(TEST[0] * scale + shift), model.predict_proba(TEST[0]), atol=0.03
        )


def test_the_explanation_points_at_the_planted_event():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(50, 0.3, (61, 128)), np.arange(61) % 2
    noise += 4 * np.exp(-(((np.arange(128) - np.where(y, 90, 30)[:, None]) / 4) ** 2))
    fitted = TClassClassifier(random_state=0).fit(noise[:59], y[:59])
    why = fitted.explain(noise[59])
    assert (why.label, why.runner_up, len(why.events)) == (1, 0, 5)
    assert [one.weight for one in why.events] == sorted(
        (one.weight for one in why.events), reverse=True
    )
    assert sum(abs(one.parameters["time"] - 90) < 25 for one in why.events) >= 3
    peaks = [
        e
        for e in fitted.explain(noise[59], 99).events
        if e.text.startswith("a local maximum in the series")
    ]
    assert 50 < peaks[0].parameters["value"] < 55
    ax = plot.events(fitted, noise[59], ax=Figure().subplots())
    assert len(ax.get_legend().get_texts()) == 5


def test_the_support_calls_give_a_rule_that_is_right_on_all_six():
    calls, moods = datasets.load_support_calls()
    options = {"metafeatures": [series.Run(1)], "global_features": False, "random_state": 0}
    first = TClassClassifier.as_published(**options).fit(calls, moods).rules().split("\n\n")[0]
    pattern = r"If it has a run of 1 .* \[(.*), (.*)\] and duration in \[(.*), (.*)\],\nthen (\w+)"
    *limits, mood = re.match(pattern, first).groups()
    low, high = np.array(limits, float).reshape(2, 2).T
    for call, truth in zip(calls, moods, strict=True):
        edges = np.flatnonzero(np.diff(np.r_[0, call, 0])).reshape(-1, 2)
        runs = np.c_[edges[:, 0], np.diff(edges)]
        assert ((low <= runs) & (runs <= high)).all(axis=1).any() == (truth == mood)


@pytest.mark.parametrize("search", ["directed", "kmeans"])
def test_the_published_pipeline_reads_as_rules_in_the_series_own_units(search):
    rows, y = datasets.make_cbf(60, random_state=0)
    fitted = TClassClassifier.as_published(search=search, random_state=0).fit(rows + 1000, y)
    assert fitted.score(TEST[0] + 1000, TEST[1]) > 0.8
    text = fitted.rules()
    assert text.count("then ") == fitted.learner_.get_n_leaves()
    assert all(990 < float(low) < 1010 for low in re.findall(r"mean in \[(.*?),", text) or [0])


@pytest.mark.parametrize("feature", ["count", "coverage", "closeness", "membership"])
def test_own_events_and_every_feature_have_words(feature):
    events = series.by_series(
        [[1, 1], [9, 2], [9, 3], [8, 2], [2, 1], [9, 2]], [0, 1, 1, 2, 3, 2], 5
    )
    y, given = [0, 1, 1, 0, 0], series.Given("alarm", ["time", "level"])
    transformer = MetafeatureTransformer(
        [given], features=[feature], n_segmentations=1, max_regions=2
    )
    fitted = TClassClassifier(transformer, DecisionTreeClassifier(), 0).fit(events, y)
    assert fitted.predict(events).tolist() == y
    assert "an alarm" in fitted.rules()


@dataclasses.dataclass(frozen=True)
class Above(series.Metafeature):
    name, parameters = "spell above 1004", ("start", "duration")

    def __call__(self, values, lengths):
        is_real = jnp.arange(values.shape[1], dtype="i4")[None] < lengths[:, None]
        first, end, present = series.runs_of((values > 1004) & is_real)
        return series.Events(
            jnp.stack([first, end - first], -1), present, jnp.stack([first, end - 1], -1)
        )


def test_a_user_s_metafeature_on_one_channel_in_relative_time_with_any_learner():
    both = [np.stack([0 * x, x + 1000])[:, :: 1 + i % 2] for i, x in enumerate(X)]
    transformer = MetafeatureTransformer(
        {1: Above()}, time="relative", global_features=False, channel_names="ab"
    )
    fitted = TClassClassifier(transformer, KNeighborsClassifier(), 0)
    assert cross_val_score(fitted, both, Y, cv=2).mean() > 0.75
    found = fitted.fit(both, Y).transformer_
    assert 0 < found.segmentations_.centroids.max() <= 1
    assert "a spell above 1004 near start" in found.get_feature_names_out()[0]


def test_a_hundred_groups_compile_no_more_programs_than_a_few(monkeypatch, tmp_path):
    # Programs that an earlier run stored would not be counted.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def count(n_channels):
        with compilations() as seen:
            rows = np.random.default_rng(0).normal(size=(8, n_channels, 20))
            MetafeatureTransformer(**SMALL).fit_transform(rows, np.arange(8) % 2)
        return len(seen)

    assert count(2) >= count(100) > 0


def test_bad_input_names_the_series(model):
    gappy = X.copy()
    gappy[13, 40] = np.nan
    for bad, cause in (
        (gappy, "Series 13 has NaN in channel 0, at frame 40"),
        ([X[:1], X[:2]], "Series 1 has 2 channels"),
        ([X[0], []], "Series 1 must have the shape"),
        ([X[0], ["a"]], "Series 1 is not an array of numbers"),
        (X[0], "X must be"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.predict(bad)
    with pytest.raises(ValueError, match="2\\*\\*n - 1"):
        MetafeatureTransformer(widths=[4]).fit(X, Y)
    with pytest.raises(ValueError, match="one tree"):
        model.rules()
    constant = TClassClassifier(random_state=0).fit(np.ones_like(X), Y)
    np.testing.assert_allclose(constant.predict_proba(X[:2]), 1 / 3, atol=1e-3)


def test_the_ridge_s_left_out_predictions_are_those_of_refitting(monkeypatch):
    rng = np.random.default_rng(0)
    Z, targets = rng.normal(size=(12, 30)), np.eye(3)[np.arange(12) % 3]
    monkeypatch.setattr(ridge, "_PENALTIES", [0.5])
    oracle = Ridge(0.5 * np.sum((Z - Z.mean(0)) ** 2) / 12)
    coefficients, _, left_out = ridge._solve(Z.copy(), targets)
    np.testing.assert_allclose(coefficients, oracle.fit(Z, targets).coef_, atol=1e-6)
    np.testing.assert_allclose(
        left_out, cross_val_predict(oracle, Z, targets, cv=LeaveOneOut()), atol=1e-4
    )


def test_the_ridge_chooses_the_penalty_that_scikit_learn_does():
    rng, targets = np.random.default_rng(0), np.eye(3)[np.arange(40) % 3]
    Z = rng.normal(size=(40, 25)) + targets @ rng.normal(size=(3, 25)) / 2
    oracle = RidgeCV(ridge._PENALTIES * Z.var(0).sum()).fit(Z, targets)
    assert oracle.alphas[0] < oracle.alpha_ < oracle.alphas[-1]
    coefficients, intercepts, _ = ridge._solve(Z.copy(), targets)
    np.testing.assert_allclose(coefficients, oracle.coef_, atol=1e-6)
    np.testing.assert_allclose(intercepts, oracle.intercept_, atol=1e-6)
