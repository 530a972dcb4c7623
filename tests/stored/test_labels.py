"""Class labels of every type, through a fit and a file."""

import datetime as dt
import ipaddress
import pathlib
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxclust
from jaxclust import DirectedSegmentation, datasets
from tests.oracles import blobs

X, Y = blobs(300, 2, 2)
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
DAYS = ["2024-01-01", "2024-07-01"]
MOMENTS = pd.to_datetime(DAYS).as_unit("ns") + pd.Timedelta(1, "ns")
TWICE = dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1)


def objects(*labels):
    return np.fromiter(labels, object)


LABELS = {
    "StringDType": np.array(["café", "tea"], np.dtypes.StringDType()),
    "bytes": np.array([b"a", b"\xff"]),
    "bytes objects": objects(b"a\0", b"\xff"),
    "booleans": np.array([False, True]),
    "datetime64": np.array(DAYS, "M8[D]"),
    "nanoseconds": MOMENTS,
    "datetime64 objects": objects(*MOMENTS.to_numpy()),
    "timedelta64": np.array([1, 2], "m8[ns]"),
    "date": objects(*map(dt.date.fromisoformat, DAYS)),
    "datetime": objects(*map(dt.datetime.fromisoformat, DAYS)),
    "zoned datetime": objects(dt.datetime(2024, 1, 1, tzinfo=dt.UTC), TWICE),
    "time": objects(dt.time(9), dt.time(17, 30, 0, 1)),
    "timedelta": objects(dt.timedelta(-1, 2, 3), dt.timedelta(4)),
    "Timestamp": objects(*MOMENTS),
    "zoned Timestamp": MOMENTS.tz_localize(PARIS),
    "Timedelta": objects(pd.Timedelta(1, "ns"), pd.Timedelta(days=2)),
    "Period": pd.period_range("2024Q1", periods=2, freq="Q-MAR"),
    "bins": pd.cut([0.5, 2.5], 2),
    "polars dates": pl.Series(DAYS).str.to_date(),
    "Decimal": objects(Decimal("1.10"), Decimal(2)),
    "Fraction": objects(Fraction(1, 3), Fraction(2)),
    "Path": objects(pathlib.Path("cats"), pathlib.Path("dogs")),
    "UUID": objects(uuid.UUID(int=1), uuid.UUID(int=2)),
    "tuples": objects(("a", 1), ("b", dt.date(2024, 1, 1))),
}


def fit(y, **options):
    return DirectedSegmentation(random_state=0, **options).fit(X, y)


@pytest.mark.parametrize("name", LABELS)
def test_labels_come_back_as_they_were_without_a_pickle(name, tmp_path):
    y, path = LABELS[name][Y], tmp_path / "model"
    model = fit(y)
    model.save(path)
    with np.load(path, allow_pickle=False) as archive:
        assert not any(archive[entry].dtype.hasobject for entry in archive)
    found = jaxclust.load(path)
    assert found.classes_.dtype == model.classes_.dtype
    assert list(map(repr, found.classes_)) == list(map(repr, model.classes_))
    np.testing.assert_array_equal(found.predict(X), np.asarray(y))
    assert found.score(X, LABELS[name][np.r_[1 - Y[:30], Y[30:]]]) == pytest.approx(0.9)


def test_string_labels_that_the_first_format_pickled_are_read_without_running_it(monkeypatch):
    monkeypatch.delattr("pickle.load")
    model = jaxclust.load(pathlib.Path(__file__).parent / "version1" / "string_labels.npz")
    rows = datasets.load_faithful()
    assert model.classes_.dtype == np.dtypes.StringDType()
    assert model.predict(rows).tolist() == np.where(rows[:, 0] > 3, "b", "a").tolist()


def test_any_other_pickle_is_refused(tmp_path):
    with np.load(pathlib.Path(__file__).parent / "version1" / "KMeans.npz") as archive:
        np.savez(tmp_path / "model.npz", **{**archive, "array0": objects("a", "b")})
    with pytest.raises(ValueError, match="damaged"):
        jaxclust.load(tmp_path / "model.npz")


@pytest.mark.parametrize("name", ["date", "nanoseconds"])
@pytest.mark.filterwarnings("error")
def test_dates_can_key_class_weights_and_are_described_as_dates(name, tmp_path):
    classes = np.asarray(LABELS[name])
    weights = dict(zip(classes, (1, 3), strict=True))
    fit(classes[Y], class_weight=weights).save(tmp_path / "model")
    model = jaxclust.load(tmp_path / "model")
    assert model.class_weight == weights
    sizes = {region["label"]: region["size"] for region in model.describe()}
    assert sizes == {classes[0]: 150, classes[1]: 450}


def test_class_weights_may_leave_out_or_add_a_class_but_not_misspell_one():
    y = np.array(["1", "2"])[Y]
    assert fit(y, class_weight={"2": 3}).table_.sum(0).tolist() == [150, 450]
    assert fit(y, class_weight={"1": 2, "2": 3, "3": 4}).table_.sum(0).tolist() == [300, 450]
    with pytest.raises(ValueError, match=r"\['2'\] are not in class_weight"):
        fit(y, class_weight={"1": 2, "two": 3})
    with pytest.raises(ValueError, match="class_weight must be"):
        fit(y, class_weight="equal")


@pytest.mark.parametrize(
    ("classes", "cause"),
    [(objects(*map(ipaddress.ip_address, (1, 2))), "IPv4Address"), (objects([1], [2]), "lists")],
)
def test_other_labels_are_named_and_nothing_is_written(classes, cause, tmp_path):
    with pytest.raises(TypeError, match=f"labels cannot be saved.*{cause}"):
        fit(classes[Y]).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "classes",
    [
        pd.to_datetime([DAYS[0], None]),
        pd.to_datetime([DAYS[0], None], utc=True),
        np.array(["a", np.nan], np.dtypes.StringDType(na_object=np.nan)),
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    ],
)
def test_a_missing_label_is_refused(classes):
    with pytest.raises(ValueError, match=r"missing labels|NaN"):
        fit(classes[Y])
