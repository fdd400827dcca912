"""Evaluate along a line of weights: point by point, or from a table when there are many."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxpost.arrays import extremes, xp
from jaxpost.engines.family import TABLE_FROM, Engine
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.chebyshev import Sample, Table, tabulate
from jaxpost.status import Status, first, unless


def is_worth_a_table(engine: Engine, count: int) -> bool:
    return engine.cost > 0 and count > TABLE_FROM * (1 if engine.cost > 10_000 else 16)


def table_of(
    fn: Callable[[Any, Array], Sample],
    parameters: Any,
    engine: Engine,
    t: Array,
    fine: bool = False,
) -> Table:
    """A table over the range of t. A `fine` one has more points in a panel, and so fewer panels."""
    low, high = (xp.nan_to_num(x, nan=0.5) for x in extremes(hold(t), 0))
    # A range that is a single point still needs a width, for the sake of derivatives.
    margin = xp.where(high - low < 1e-4 * xp.minimum(high, 1 - low) + 1e-12, 1e-4, 0.0)
    margin = margin * (xp.minimum(high, 1 - low) + 1e-4)
    low, high = xp.maximum(low - margin, 0.0), xp.minimum(high + margin, 1.0)
    degree = 16 if fine or engine.precision < 1e-6 else 12 if engine.follows else 8
    # A point makes many light passes over fixed nodes, so its block should fit in the cache.
    cost = engine.cost * (1 if engine.follows else 64)
    return tabulate(fn, parameters, low, high, degree=degree, cost=cost)


def along(
    fn: Callable[[Any, Array, Array], Sample], parameters: Any, engine: Engine, t: Array, eta: Array
) -> tuple[Array, Array, Array]:
    """The values of `fn(parameters, t, eta)`, and the error and status that are its `extra`."""
    if not is_worth_a_table(engine, len(t)):

        def one(point: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            sample = fn(parameters, *point)
            return sample.values, *sample.extra

        return blocked_map(one, (t, eta), engine.cost, wide=engine.wide)
    table = table_of(lambda given, x: fn(given, x, 1 - x), parameters, engine, t)
    values, errors, statuses = table(t)
    return values, errors, first(statuses, unless(~xp.isnan(values).any(-1), Status.NOT_CONVERGED))
