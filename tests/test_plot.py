import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxclust import GAKREM, DirectedSegmentation, datasets, plot
from tests.oracles import blobs


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fitted():
    X = blobs(1000, 3, 3)[0] * [1, 5, 25]
    return GAKREM(covariance_type="full", random_state=0).fit(X), X


@pytest.mark.parametrize("pair", [None, (2, 0)])
def test_the_ellipses_hold_95_percent_of_the_points(fitted, ax, pair):
    plot.clusters(*fitted, pair=pair, ax=ax)
    pixels = ax.transData.transform(ax.collections[0].get_offsets())
    inside = np.any([ellipse.contains_points(pixels, radius=0) for ellipse in ax.patches], axis=0)
    assert len(ax.patches) == 3
    assert inside.mean() == pytest.approx(0.95, abs=0.02)


def test_one_column_gives_a_density(ax):
    X, _ = blobs(500, 1, 2)
    plot.clusters(GAKREM(covariance_type="diag", random_state=0).fit(X), X, names=["$x"], ax=ax)
    grid, density = ax.lines[0].get_data()
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.02)
    assert ax.get_xlabel() == "$x"


def test_the_score_is_lowest_at_the_chosen_k(fitted, ax):
    k, excess = plot.scores(fitted[0], ax=ax).lines[0].get_data()
    assert (k[excess.argmin()], excess.min()) == (3, 0)


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_regions_are_numbered_and_their_bars_are_the_table(n_columns):
    X, y = blobs(200, n_columns, 3)
    model, (left, right) = DirectedSegmentation(random_state=0).fit(X, y), Figure().subplots(2)
    plot.regions(model, X, y, pair=(1, 0) if n_columns == 2 else None, ax=left)
    assert [text.get_text() for text in left.texts] == ["0", "1", "2"]
    if n_columns == 2:
        np.testing.assert_array_equal([text.xy for text in left.texts], model.centroids_[:, ::-1])
    bars = plot.class_mix(model, ax=right).patches
    assert [bar.get_width() for bar in bars] == model.table_[model.table_ > 0].tolist()


def test_the_progress_ends_at_the_winner():
    model = GAKREM(random_state=0).fit(datasets.load_faithful())
    ax = plot.progress(model)
    assert len(ax.lines[0].get_xdata()) == model.n_iter_
    assert ax.texts[-1].get_text() == "k = 3 EEE"
