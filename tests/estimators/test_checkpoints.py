import dataclasses
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import sklearn

from jaxclust import GAKREM, datasets
from jaxclust.data.checkpoints import Checkpoint
from jaxclust.data.dataset import Dataset
from jaxclust.gakrem.criteria import aic, bic, probe_scores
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
    monkeypatch.setattr("jaxclust.gakrem.tuning.FEW_ROWS", 2**15)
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


def charged(fit, price):
    return price * fit.n_parameters - 2 * fit.n_rows * fit.log_likelihood


@dataclasses.dataclass(frozen=True)
class Charged:
    price: float

    def __call__(self, fit):
        return charged(fit, self.price)


def closed_over(value, score):
    return lambda fit: score(fit, value)


def by_size(fit, prices):
    return aic(fit) + prices[fit.n_components.astype(int)]


def capped(fit, most):
    return jnp.where(fit.n_components > most, jnp.inf, aic(fit))


CRITERIA = {
    "partial": lambda n: functools.partial(charged, price=n),
    "object": Charged,
    "method": lambda n: Charged(n).__call__,
    "default": lambda n: lambda fit, price=n: charged(fit, price),
    "global": lambda n: eval("lambda fit: charged(fit, PRICE)", {"charged": charged, "PRICE": n}),
    "other name": lambda n: {2: lambda fit: aic(fit), 3: lambda fit: bic(fit)}[n],
    "array": lambda n: closed_over(jnp.zeros(17).at[9].set(n), by_size),
    "small change": lambda n: functools.partial(charged, price=2 + 1e-6 * n),
    "cap": lambda n: functools.partial(capped, most=200 + n),
}


def checkpoint(path, criterion):
    return Checkpoint(
        path, Dataset(X, np.ones(len(X))), {"criterion": criterion}, probe_scores(criterion)
    )


@pytest.mark.parametrize("kind", CRITERIA)
def test_a_criterion_is_known_by_what_it_computes(kind, tmp_path):
    path, make = tmp_path / "search", CRITERIA[kind]
    checkpoint(path, make(2)).save({"stage": 7})
    assert checkpoint(path, make(2)).load() == {"stage": 7}
    with pytest.raises(ValueError, match="differs in its criterion"):
        checkpoint(path, make(3)).load()


@pytest.mark.filterwarnings("error")
def test_the_same_criteria_go_on_from_another_process(tmp_path):
    program = (
        "import sys; from tests.estimators.test_checkpoints import CRITERIA, checkpoint\n"
        "for kind, make in CRITERIA.items():\n"
        "    checkpoint(sys.argv[1] + kind, make(2)).save({kind: 1})"
    )
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", program, f"{tmp_path}/"], check=True, cwd=root)
    for kind, make in CRITERIA.items():
        assert checkpoint(tmp_path / kind, make(2)).load() == {kind: 1}


def test_a_search_in_the_first_format_goes_on_and_then_knows_its_criterion(tmp_path):
    first = Path(__file__).parents[1] / "stored" / "version1" / "checkpoint.npz"
    path, rows = shutil.copy(first, tmp_path), datasets.load_faithful()
    with pytest.warns(UserWarning, match="earlier format"):
        model = search(criterion=CRITERIA["partial"](6), checkpoint=path).fit(rows)
    # Old Faithful's best two components have 11 parameters and a log-likelihood of -1130.26.
    assert model.criterion_ == pytest.approx(6 * 11 + 2 * 1130.26, abs=0.05)
    with pytest.raises(ValueError, match="differs in its criterion"):
        search(criterion=CRITERIA["partial"](60), checkpoint=path).fit(rows)


def test_the_members_of_a_released_checkpoint_become_the_population(tmp_path, monkeypatch):
    """The file is of the default search, stopped after it had widened to 32 slots."""
    first = Path(__file__).parents[1] / "stored" / "version1" / "widened_checkpoint.npz"
    rows = np.load(first.with_name("widened_rows.npy"))
    model = GAKREM(random_state=0, checkpoint=shutil.copy(first, tmp_path))
    with monkeypatch.context() as patch:
        interrupt_after_each_save(patch)
        with pytest.raises(KeyboardInterrupt):
            model.fit(rows)
    history, n_stored = model.fit(rows).history_, 7
    # The stored leader is scored again in the present units, and has lost nothing by that.
    before, after = (history["log_likelihood"][n_stored - i] for i in (2, 1))
    assert history["n_components"][n_stored - 1] >= 20
    assert after > before - 0.01
    assert model.criterion_ == pytest.approx(GAKREM(random_state=0).fit(rows).criterion_, abs=2)
