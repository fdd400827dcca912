"""A polynomial in place of a log-likelihood with very many rows.

Such a likelihood is nearly quadratic over the posterior, so a few hundred passes over the data
fix it at any number of nodes.
"""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.nodes import evaluate
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map

MIN_COST = 10_000
_MAX_MONOMIALS = 700


def degree_for(size: int) -> int | None:
    """The degree to fit in this dimension, or None if that would save nothing."""
    affordable = (d for d in (6 if size <= 3 else 4, 3) if math.comb(size + d, d) <= _MAX_MONOMIALS)
    return next(affordable, None)


def approximate(term: Term, points: Array, z: Array) -> tuple[Array, Array]:
    """The term at the points, whose released coordinates are z, and the typical misfit."""
    size = z.shape[-1]
    factors = np.array(
        list(itertools.combinations_with_replacement(range(size + 1), degree_for(size) or 2))
    )
    chosen = np.random.default_rng(0).permutation(len(z))[: 2 * len(factors) + 16]
    center = z[chosen].mean(0)
    whitener = jnp.linalg.inv(jnp.linalg.qr(z[chosen] - center, mode="r")) * len(chosen) ** 0.5
    u = jnp.column_stack([(z - center) @ whitener, jnp.ones(len(z))])

    def monomials(u: Array) -> Array:
        return math.prod(u[..., column] for column in factors.T)  # type: ignore[return-value]

    exact, design = evaluate(term, points[chosen]), monomials(u[chosen])
    level = hold(exact.mean())
    coefficients = jnp.linalg.solve(design.T @ design, (exact - level) @ design)
    residuals = hold(exact - level - design @ coefficients)
    misfit = jnp.sqrt(residuals @ residuals / (len(chosen) - len(factors)))
    return level + blocked_map(lambda u: monomials(u) @ coefficients, u, 4 * len(factors)), misfit
