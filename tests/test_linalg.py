import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxpost.numerics import linalg


@pytest.mark.parametrize("size", [3, 8])
def test_elimination_agrees_with_lapack(size, x64):
    def answers(matrix):
        return linalg.invert(matrix), linalg.solve(matrix, vector), linalg.pivots(matrix)

    root, vector = np.random.default_rng(0).normal(size=(size, 20)), np.arange(size) + 1.0
    matrix = root @ root.T
    inverse, pivots = np.linalg.inv(matrix), np.diag(np.linalg.cholesky(matrix)) ** 2
    for found in (answers(matrix), jax.jit(answers)(matrix)):
        for own, expected in zip(found, (inverse, inverse @ vector, pivots), strict=True):
            assert_allclose(own, expected, rtol=1e-10)


@pytest.mark.parametrize("corner", [1 + 1e-13, 0.5])
def test_only_a_positive_definite_matrix_is_inverted(corner):
    assert np.isnan(linalg.invert(np.array([[1, 1], [1, corner]]))).all()
