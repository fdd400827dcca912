"""The terms of a generalized linear model."""

import abc
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.gamma import POSITIVE
from jaxpost.densities.normal import LOG_2PI
from jaxpost.densities.term import Term
from jaxpost.models.families import Family
from jaxpost.numerics.batching import reshape_batch, take
from jaxpost.numerics.boundary import has_tracers
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.module import static
from jaxpost.tables.rows import Rows

LOG_SHAPE_SD = 2.5
_SHORTEST, _SHORT = 32, 8192
_PIECE, _CHUNK = 1024, 128


class Rowwise(Term):
    """A weighted sum over the rows of a study."""

    rows: Rows

    @abc.abstractmethod
    def held_total(self, rows: Rows, x: Array) -> Array:
        """`held_value`, of some of the rows."""

    def held_value(self, x: Array) -> Array:
        """Stop where the padding starts, so that a generous length costs nothing."""
        length = len(self.rows.y)
        size = max(length // 32, _CHUNK)
        if length <= size or length % size:
            return self.held_total(self.rows, x)
        parts = reshape_batch(self.rows, (length,), (length // size, size))
        used = jnp.max((parts.weight != 0).any(1) * jnp.arange(1, length // size + 1))
        return jax.lax.fori_loop(
            0, used, lambda k, total: total + self.held_total(take(parts, k), x), jnp.zeros(())
        )

    def pieces(self) -> Sequence[Term]:
        used = np.flatnonzero(self.rows.weight != 0)
        length = _PIECE if len(used) <= 16 * _PIECE else 16 * _PIECE

        def piece(start: int) -> Term:
            own = used[start : start + length]
            rows = take(self.rows, np.resize(own, length))
            return self.replace(
                rows=rows._replace(weight=rows.weight * (np.arange(length) < len(own)))
            )

        return [piece(start) for start in range(0, len(used), length)]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rows.y.shape[:-1]

    @property
    def smooth(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return self.rows.y.shape[-1]


class RowLikelihood(Rowwise):
    """The log-likelihood of a study: a function of the coefficients, then any shape."""

    family: Family
    ridge: Array | None = None
    normalized: bool = static(default=False)
    """Whether it includes the constants that only a predictive density needs."""

    def log_value(self, x: Array) -> Array:
        rows = self.rows
        value = self.family.log_likelihood(rows, predictor(rows, x), x[-1]) @ rows.weight
        return value + self._constant(rows)

    def held_total(self, rows: Rows, x: Array) -> Array:
        return self.family.held_total(rows, predictor(rows, x), x[-1]) + self._constant(rows)

    def _constant(self, rows: Rows) -> Array | float:
        return self.family.constant(rows) @ rows.weight if self.normalized else 0.0

    @property
    def layout(self) -> Layout:
        return Layout.array(self.rows.x.shape[-1] + bool(self.family.shape_name))

    @property
    def box(self) -> Box | None:
        low = np.append(np.full(self.rows.x.shape[-1], -np.inf), 0.0)
        return Box(low, np.inf) if self.family.shape_name else None

    @property
    def shear(self) -> Array | None:
        return self.ridge


def predictor(rows: Rows, x: Array) -> Array:
    return x[: rows.x.shape[-1]] @ rows.x.T + rows.offset


class ShapePrior(Term):
    """Log-normal around 1. A flat prior would leave a negative binomial's posterior improper."""

    def log_value(self, x: Array) -> Array:
        log_x = jnp.log(x[0])
        return -((log_x / LOG_SHAPE_SD) ** 2 + LOG_2PI) / 2 - log_x - math.log(LOG_SHAPE_SD)

    @property
    def box(self) -> Box:
        return POSITIVE

    @property
    def smooth(self) -> bool:
        return True


def compact(rows: Rows) -> Rows:
    """Merge equal rows, and pad to one of a few lengths so that new data seldom recompile."""
    if has_tracers(rows):
        return rows
    table = np.column_stack(rows[:-1])[rows.weight > 0]
    weight = rows.weight[rows.weight > 0]
    # Sorting by a random projection brings equal rows together, far faster than a full sort.
    order = np.argsort((table * np.random.default_rng(0).random(table.shape[1])).sum(1))
    table, weight = table[order], weight[order]
    is_new = np.append(True, (table[1:] != table[:-1]).any(1))[: len(table)]
    if is_new.sum() < 0.6 * len(table):  # Rows that count more than once may cost more.
        table, weight = table[is_new], np.bincount(np.cumsum(is_new) - 1, weight)
    spare = _padded_length(len(rows.y), len(table)) - len(table)
    harmless = (
        table[0] if len(table) else np.append(np.zeros(rows.x.shape[1]), [1.0, 1.0, 1.0, 0.0])
    )
    table = np.vstack([table, np.tile(harmless, (spare, 1))])
    x, columns = np.ascontiguousarray(table[:, :-4]), np.ascontiguousarray(table[:, -4:].T)
    return Rows._make([x, *columns, np.append(weight, np.zeros(spare))])


def _padded_length(given: int, distinct: int) -> int:
    """Short data are padded by their shape alone. Long ones gain too much from merging."""
    needed = given if given <= _SHORT else max(distinct, _SHORT)
    lengths = [_SHORTEST * 4**k for k in range(5)] + [m << k for k in range(12, 40) for m in (3, 4)]
    return next(length for length in lengths if length >= needed)
