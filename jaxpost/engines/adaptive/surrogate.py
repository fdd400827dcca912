"""A polynomial in place of a log-likelihood with very many rows.

Such a likelihood is nearly quadratic over the posterior, so a few hundred passes over the data
fix it at any number of nodes.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.module import static

_MIN_COST = 10_000
_MAX_MONOMIALS = 700


def is_worthwhile(term: Term) -> bool:
    return term.cost >= _MIN_COST and math.comb(term.layout.size + 3, 3) <= _MAX_MONOMIALS


@functools.cache
def _factors(size: int) -> np.ndarray:
    """A row for each monomial, with the coordinates that it multiplies. The last is a 1."""
    degree = 6 if size <= 3 else 4 if math.comb(size + 4, 4) <= _MAX_MONOMIALS else 3
    return np.array(list(itertools.combinations_with_replacement(range(size + 1), degree)))


def _monomials(u: Array) -> Array:
    padded = xp.concatenate([u, xp.ones_like(u[..., :1])], -1)
    return math.prod(padded[..., column] for column in _factors(u.shape[-1]).T)  # type: ignore[return-value]


class Polynomial(Term):
    """A term as a function of the coordinates that whiten a peak."""

    level: Array
    coefficients: Array
    usable: Array
    size: int = static()

    @classmethod
    def fit(
        cls, exact: Callable[[Array], Array], size: int, weight: Array, tolerance: float
    ) -> "Polynomial":
        count = len(_factors(size))
        u = 1.2 * np.random.default_rng(0).normal(size=(2 * count + 16, size))
        values, design = exact(xp.asarray(u)), _monomials(xp.asarray(u))
        level = values.mean()
        coefficients = xp.linalg.solve(design.T @ design, (values - level) @ design)
        residuals = values - level - design @ coefficients
        misfit = xp.sqrt(residuals @ residuals / (len(u) - count))
        # The nodes also serve weights that move the density by a couple of sds.
        return cls(level, coefficients, misfit * (weight + 2 / values.std()) < tolerance / 2, size)

    def log_value(self, x: Array) -> Array:
        return self.level + _monomials(x) @ self.coefficients

    def strays(self, u: Array) -> Array:
        """The points, along the last axis, that are too far out for a polynomial or to matter."""
        return self.usable & ((u**2).sum(0) > (self.size**0.5 + 6) ** 2)

    @property
    def layout(self) -> Layout:
        return Layout.array(self.size)

    @property
    def cost(self) -> int:
        return 4 * self.coefficients.shape[-1]
