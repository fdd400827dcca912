"""Gauss-Jordan elimination of small positive definite matrices.

Under `vmap` it vectorizes over the batch, where LAPACK would take the matrices one by one.
"""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.runtime.arrays import fold, fori_loop, xp

_MAX_UNROLLED = 6
# A pivot below this share of its diagonal entry is rounding error.
_SINGULAR = 1e-11


class _Elimination(NamedTuple):
    rows: Array
    pivots: Array


def solve(matrix: Array, vector: Array) -> Array:
    """The x for which `matrix @ x` is `vector`."""
    return _eliminate(xp.column_stack([matrix, vector])).rows[:, -1]


def invert(matrix: Array) -> Array:
    """The inverse, or NaN if the matrix is singular or not positive definite."""
    diagonal, eye = xp.diag(matrix), xp.eye(len(matrix))

    # With masks, where `_eliminate` selects, JAX 0.10 rounds alike on any number of devices.
    def sweep(k: Array | int, matrix: Array) -> Array:
        pivot = xp.where(matrix[k, k] > _SINGULAR * diagonal[k], matrix[k, k], np.nan)
        own, row = eye[k], matrix[k] / pivot
        rest = (matrix - xp.outer(matrix[k], row)) * xp.outer(1 - own, 1 - own)
        row = row * (1 - own)
        return rest + xp.outer(own, row) + xp.outer(row - own / pivot, own)

    return -fori_loop(0, len(matrix), sweep, matrix)


def pivots(matrix: Array) -> Array:
    """The D of the matrix's LDLᵀ factors, which is positive if the matrix is positive definite."""
    return _eliminate(matrix).pivots


def _eliminate(rows: Array) -> _Elimination:
    """Reduce the leading square to the identity."""
    index = xp.arange(len(rows))

    def sweep(state: _Elimination, k: Array | int) -> _Elimination:
        rows, own = state.rows, index == k
        pivot, column = rows[k, k], rows[:, k, None]
        row = rows[k] / pivot
        rows = xp.where(own[:, None], row, rows - column * row)
        return _Elimination(rows, xp.where(own, pivot, state.pivots))

    start = _Elimination(rows, xp.zeros(len(rows), rows.dtype))
    if len(rows) > _MAX_UNROLLED:
        return fold(sweep, start, index)
    return functools.reduce(sweep, range(len(rows)), start)
