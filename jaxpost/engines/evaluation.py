"""Terms at many points, by programs that do not depend on how many there are."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.kernel import weighted_sum
from jaxpost.densities.term import Term
from jaxpost.numerics.laplace import or_lowest
from jaxpost.runtime.arrays import on_host, traced_once, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map, take
from jaxpost.runtime.boundary import entry

T = TypeVar("T")
Rows = TypeVar("Rows")

_MANY_POINTS = 2048


def combine_values(weights: Array, values: Array) -> Array:
    """Σ w T over the first axis. It is -inf where a term that counts is not finite."""
    usable = xp.isfinite(values)
    total = weighted_sum(list(weights), list(xp.where(usable, values, 0.0)))
    return xp.where(xp.all(usable | (weights == 0), 0), total, -np.inf)


def held_values(term: Term, x: Array) -> Array:
    """A term at each row of x, without derivatives."""
    if not on_host():
        return _values(term, x)
    if term.runs_on_host:
        return term.held_values(x)
    few = 16 if term.cost > 10_000 else 128
    length = few if len(x) <= _MANY_POINTS // 4 else _MANY_POINTS
    return in_fixed_lengths(lambda x, _: _values(term, x), x, length)


def in_fixed_lengths(kernel: Callable[[Rows, Array], T], rows: Rows, length: int) -> T:
    """A compiled `kernel(rows, how many are real)`, for any number of rows on the host."""
    count = len(jax.tree.leaves(rows)[0])

    def part(start: int) -> T:
        used = min(length, count - start)
        index = slice(start, start + used) if used == length else start + np.arange(length) % used
        return take(kernel(take(rows, index), xp.int32(used)), slice(used))

    parts = [part(start) for start in range(0, count, length)]
    return jax.tree.map(lambda *ys: np.concatenate(ys), *parts) if parts[1:] else parts[0]


@entry
def _values(term: Term, x: Array) -> Array:
    return term.held_values(x)


@traced_once
def differentiable_values(term: Term, points: Array, values: Array) -> Array:
    """`values` again, with derivatives, and with 0 wherever they are not finite."""
    finite = xp.isfinite(values)
    highest = hold(points)[xp.argmax(or_lowest(values))]
    harmless = xp.where(finite[:, None], points, highest)
    return xp.where(finite, blocked_map(term.log_value, harmless, term.cost), 0.0)
