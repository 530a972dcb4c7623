"""The two ways to store a component's square matrices: whole, or as their diagonals."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclust.core import arrays
from jaxclust.core.arrays import lead, namespace


def identity_like(matrices: Any) -> Any:
    """A boolean identity that broadcasts against a batch of matrices."""
    return lead(namespace(matrices).eye(matrices.shape[-2], dtype=bool), matrices)


class Diagonal:
    """Matrices ``[..., d]``."""

    def diagonal(self, matrices: Any) -> Any:
        """Each matrix's diagonal."""
        return matrices

    def from_diagonal(self, vectors: Any) -> Any:
        """The matrices with these diagonals, and zeros elsewhere."""
        return vectors

    def outer(self, left: Any, right: Any) -> Any:
        """The outer products of two batches of vectors."""
        return left * right

    def times(self, matrices: Any, vectors: Any) -> Any:
        """The products of matrices and vectors."""
        return matrices * vectors

    def gram(self, matrices: Any) -> Any:
        """``M.T @ M``."""
        return matrices**2

    def gram_diagonal(self, matrices: Any) -> Any:
        """The diagonal of ``M.T @ M``."""
        return matrices**2


class Dense(Diagonal):
    """Matrices ``[..., d, d]``."""

    def diagonal(self, matrices: Any) -> Any:
        if namespace(matrices) is np:
            return np.diagonal(matrices, 0, -2, -1)
        # Unlike a gather, this fuses with its neighbours.
        return jnp.sum(jnp.where(identity_like(matrices), matrices, 0), axis=-1)

    def from_diagonal(self, vectors: Any) -> Any:
        return namespace(vectors).where(identity_like(vectors[..., None]), vectors[..., None], 0)

    def outer(self, left: Any, right: Any) -> Any:
        return left[..., :, None] * right[..., None, :]

    def times(self, matrices: Any, vectors: Any) -> Any:
        return arrays.apply(matrices, vectors)

    def gram(self, matrices: Any) -> Any:
        return arrays.gram(matrices)

    def gram_diagonal(self, matrices: Any) -> Any:
        return (matrices**2).sum(axis=-2)


Storage = Diagonal
DIAGONAL, DENSE = Diagonal(), Dense()


def storage_of(matrices: Any, vectors: Any) -> Storage:
    """How ``matrices`` are stored, given vectors of the same batch."""
    return DIAGONAL if matrices.ndim == vectors.ndim else DENSE
