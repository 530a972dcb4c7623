import numpy as np
import pytest
import sklearn

from jaxclust import GAKREM
from jaxclust.estimators.checkpoints import Checkpoint
from tests.oracles import blobs

X = blobs(1000, 2, 20, gap=12.0)[0]


def search(**options):
    return GAKREM(**{"covariance_type": "full", "random_state": 0} | options)


def interrupt_after_each_save(monkeypatch):
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)


@pytest.mark.parametrize(
    ("rows", "memory"),
    [(X, 1024), (blobs(40_000, 2, 3)[0], 1024), (blobs(9000, 2, 3)[0], 0.25)],
    ids=["widening", "growing", "streamed"],
)
def test_a_search_that_is_stopped_at_every_generation_ends_the_same(
    rows, memory, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxclust.estimators.gakrem_stages._FEW_ROWS", 2**15)
    with sklearn.config_context(working_memory=memory):
        expected, model = search().fit(rows), search(checkpoint=tmp_path / "search")
        interrupt_after_each_save(monkeypatch)
        for _ in range(expected.n_iter_):
            with pytest.raises(KeyboardInterrupt):
                model.fit(rows)
        model.fit(rows)
    np.testing.assert_array_equal(model.covariances_, expected.covariances_)
    np.testing.assert_equal(model.history_, expected.history_)
    assert [path.name for path in tmp_path.iterdir()] == ["search"]


def test_an_interrupted_write_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    model, path = search(checkpoint=tmp_path / "search", random_state=None), tmp_path / "search"
    with monkeypatch.context() as patch:
        interrupt_after_each_save(patch)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X)
    before = path.read_bytes()

    def half_written(file, **_):
        file.write(b"PK")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", half_written)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X)
    assert path.read_bytes() == before
    assert model.fit(X).n_components_ == 20


def test_a_checkpoint_of_another_search_is_refused_and_kept(tmp_path):
    path = tmp_path / "search"
    search(checkpoint=path).fit(X)
    before, changed = path.read_bytes(), X.copy()
    changed[500, 1] += 1e-9
    for model, arguments, cause in (
        (search(), (changed,), "data"),
        (search(), (X, None, np.arange(len(X)) + 1), "data"),
        (search(criterion="icl"), (X,), "criterion"),
        (search(random_state=1), (X,), "random_state"),
    ):
        with pytest.raises(ValueError, match=f"differs in its {cause}"):
            model.set_params(checkpoint=path).fit(*arguments)
    assert path.read_bytes() == before
    path.write_text("My notes")
    with pytest.raises(ValueError, match="not a jaxclust checkpoint"):
        search(checkpoint=path).fit(X)
