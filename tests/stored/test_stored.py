"""Models in files. ``version1/`` holds what the first format wrote, and must never be rewritten."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxclust
from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, datasets, storage

X = pd.DataFrame(datasets.load_faithful(), columns=["length", "wait"])
Y = np.where(X.length > 3, "long", "short")
MODELS = [
    GAKREM(covariance_type="full", random_state=0),
    GaussianMixture(2, means_init=np.array([[2.0, 55], [4, 80]]), fixed={"means": [True, False]}),
    KMeans(range(2, 3), random_state=0),
    DirectedSegmentation(class_weight={"long": 2, "short": 1}, random_state=0),
]
METHODS = ("predict", "predict_proba", "transform", "score_samples")
FIRST = Path(__file__).parent / "version1"


def results(model):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_file_and_a_pickle_bring_back_everything(model, tmp_path):
    model.fit(X, Y).save(tmp_path / "model")
    for other in (jaxclust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(other) is type(model)
        np.testing.assert_equal(vars(other), vars(model))
        np.testing.assert_equal(results(other), results(model))
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


@pytest.mark.parametrize("name", [type(model).__name__ for model in MODELS])
def test_the_first_format_still_opens(name):
    expected = json.loads((FIRST / "results.json").read_text())[name]
    for method, found in results(jaxclust.load(FIRST / f"{name}.npz")).items():
        assert found[:5].ravel().tolist() == pytest.approx(expected[method], abs=1e-4)


def test_every_truncation_and_every_changed_byte_is_caught_or_harmless(tmp_path):
    whole, path = (FIRST / "KMeans.npz").read_bytes(), tmp_path / "model"
    expected = vars(jaxclust.load(FIRST / "KMeans.npz"))
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            jaxclust.load(path)
    for at in range(0, len(whole), 5):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            found = vars(jaxclust.load(path))
        except ValueError:
            continue
        np.testing.assert_equal(found, expected)


def test_foreign_and_newer_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    for write in (
        lambda: path.write_bytes(pickle.dumps(KMeans())),
        lambda: np.savez(path, X=X),
        lambda: np.savez(path, header=np.array([{}])),
        lambda: zipfile.ZipFile(path, "w").close(),
    ):
        write()
        with pytest.raises(ValueError, match="not a jaxclust model"):
            jaxclust.load(path)
    for content in ({"estimator": "load"}, {"estimator": "KMeans", "options": {}, "fitted": {}}):
        storage.write(path, "model", content)
        with pytest.raises(ValueError, match="no whole model"):
            jaxclust.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", 3)
        storage.write(path, "model", {})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        jaxclust.load(path)


def test_a_function_is_left_out_with_a_warning_and_a_failed_write_keeps_the_file(
    tmp_path, monkeypatch
):
    model, path = jaxclust.load(FIRST / "KMeans.npz"), tmp_path / "model"
    with pytest.warns(UserWarning, match="quality is not plain data"):
        model.set_params(quality=lambda fit: fit.n_clusters).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", lambda file, **_: file.write(b"PK") / 0)
    with pytest.raises(ZeroDivisionError):
        jaxclust.load(path).save(path)
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [before]
