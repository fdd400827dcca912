"""Evaluate along a line of weights: point by point, or from a table when there are many."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from jax import Array

from jaxpost.engines.family import TABLE_FROM, Engine
from jaxpost.numerics.chebyshev import Sample, Table, tabulate
from jaxpost.runtime.arrays import extremes, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map
from jaxpost.status import Status, first, unless

T = TypeVar("T")


def is_worth_a_table(engine: Engine, count: int) -> bool:
    return engine.cost > 0 and count > TABLE_FROM * (1 if engine.cost > 10_000 else 16)


class Pace(NamedTuple):
    """A variable from 0 to 1 in which a posterior changes evenly: the log of its precision."""

    growth: Array
    """That log's rise from t = 0 to t = 1."""

    @classmethod
    def through(cls, t: Array, variances: Array) -> "Pace":
        """From the variance of log(g / h) at two points. Its inverse root is nearly linear in t."""
        ratio = xp.sqrt(variances[0] / variances[1])
        start, end = t[1] - ratio * t[0], t[1] - 1 + ratio * (1 - t[0])
        growth = xp.log(xp.maximum(end, 1e-6 * start)) - xp.log(xp.maximum(start, 1e-6 * end))
        return cls(xp.where(xp.abs(growth) > 1e-3, xp.clip(growth, -10, 10), 1e-3))

    def __call__(self, t: Array) -> Array:
        return xp.log1p(t * xp.expm1(self.growth)) / self.growth

    def inverse(self, u: Array) -> Array:
        return xp.expm1(self.growth * u) / xp.expm1(self.growth)


def table_of(
    fn: Callable[[T, Array], Sample],
    parameters: T,
    engine: Engine,
    t: Array,
    *,
    paced: bool = False,
) -> Table:
    """A table of `fn(parameters, t)` over the range of t. In a `Pace`, few points will do."""
    low, high = (xp.nan_to_num(x, nan=0.5) for x in extremes(hold(t), 0))
    # A range that is a single point still needs a width, for the sake of derivatives.
    margin = xp.where(high - low < 1e-4 * xp.minimum(high, 1 - low) + 1e-12, 1e-4, 0.0)
    margin = margin * (xp.minimum(high, 1 - low) + 1e-4)
    low, high = xp.maximum(low - margin, 0.0), xp.minimum(high + margin, 1.0)
    if paced:
        degree = 20 if engine.precision < 1e-6 else 8 if engine.tolerance < 0.01 else 6
    else:
        degree = 16 if engine.precision < 1e-6 else 12 if engine.follows else 8
    # A point makes many light passes over fixed nodes, so its block should fit in the cache.
    cost = engine.cost * (1 if engine.follows else 64)
    return tabulate(fn, parameters, low, high, degree=degree, cost=cost)


def along(
    fn: Callable[[T, Array, Array], Sample], parameters: T, engine: Engine, t: Array, eta: Array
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
