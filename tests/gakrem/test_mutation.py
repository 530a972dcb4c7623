"""A user's own mutation, in both genetic searches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclust import GAKREM, DirectedSegmentation, directed
from tests.oracles import blobs

X, CLASSES = blobs(300, 2, 3, gap=10.0)


def test_gakrem_breeds_with_it():
    def shift_away(key, parent, rows):
        return parent._replace(means=parent.means + jnp.nan)

    options = {"covariance_type": "full", "random_state": 0, "population_size": 2, "patience": 30}
    # Two members start at k of 1, 4, 10 and 16, and crossing them cannot part three blobs well.
    assert GAKREM(**options).fit(X).n_components_ == 3
    assert GAKREM(**options, mutation=shift_away).fit(X).n_components_ != 3


def test_the_published_algorithm_breeds_with_it():
    def first_rows(key, parent, rows):
        """The rows that are farthest along the two columns, and the one that is least so."""
        chosen = jnp.stack([*jnp.argmax(rows, axis=0), jnp.argmin(rows.sum(axis=1))])
        return jnp.full_like(parent, -1).at[:3].set(chosen)

    options = {"min_components": 3, "max_components": 12, "criterion": "bic", "population_size": 2}
    model = GAKREM.as_published(**options, mutation=first_rows, random_state=0).fit(X)
    assert model.n_components_ == 3


def test_the_directed_search_breeds_with_it():
    rows, classes = np.arange(400.0)[:, None], np.arange(400) >= 399

    def last_two(key, parent, rows):
        return jnp.full_like(parent, 9999).at[1].set(398).at[3].set(399)

    options = {"n_classes": 2, "population_size": 4, "max_regions": 4}
    found = directed.search(jax.random.key(0), rows, classes, mutation=last_two, **options)
    assert found.indices.tolist() == [398, 399, -1, -1]


@pytest.mark.parametrize("kind", [GAKREM, DirectedSegmentation])
@pytest.mark.parametrize(
    ("mutation", "cause"),
    [("swap", "must be a function"), (lambda key, parent, rows: rows, "the parent's shapes")],
)
def test_a_mutation_of_the_wrong_kind_is_refused(kind, mutation, cause):
    with pytest.raises(ValueError, match=cause):
        kind(mutation=mutation).fit(X, CLASSES)
