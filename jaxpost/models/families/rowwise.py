"""Terms that are sums over the rows of a study, and quick ways to take such sums."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.lib.introspect import opt_func_info

from jaxpost.densities.term import Term
from jaxpost.runtime.arrays import largest_in_batch, on_host, put, xp
from jaxpost.runtime.batching import blocked_map, reshape_batch, take
from jaxpost.runtime.boundary import has_tracers
from jaxpost.tables.rows import Rows

_SHORTEST, _SHORT = 32, 8192
_PIECE, _CHUNK, _MOST_ROWS_ON_HOST = 512, 128, 4096


class Rowwise(Term):
    """A weighted sum over the rows of a study."""

    rows: Rows

    @abc.abstractmethod
    def totals(self, rows: Rows, points: Array) -> Array:
        """`held_values`, of some of the rows."""

    def held_values(self, points: Array) -> Array:
        """Stop where the padding starts, so that a generous length costs nothing."""
        if on_host():
            return self.totals(take(self.rows, np.flatnonzero(self.rows.weight)), points)
        length = len(self.rows.y)
        size = max(length // 32, _CHUNK)
        if length <= size or length % size:
            return self.totals(self.rows, points)
        parts = reshape_batch(self.rows, (length,), (length // size, size))
        used = jnp.max((parts.weight != 0).any(1) * jnp.arange(1, length // size + 1))

        def add(part: Array, total: Array) -> Array:
            return total + self.totals(take(parts, part), points)

        return jax.lax.fori_loop(0, largest_in_batch(used), add, jnp.zeros(len(points)))

    @property
    def runs_on_host(self) -> bool:
        return 0 < int(np.count_nonzero(self.rows.weight)) <= _MOST_ROWS_ON_HOST

    def pieces(self) -> Sequence[Term]:
        used = np.flatnonzero(self.rows.weight != 0)
        length = _PIECE if len(used) <= 16 * _PIECE else 32 * _PIECE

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
    def cost(self) -> int:
        return self.rows.y.shape[-1]


class InFloat32(Term):
    """A term whose design is in float32. That is orthonormal and centered, so nothing cancels."""

    term: Rowwise
    basis: Array
    origin: Array

    @classmethod
    def of(cls, term: Rowwise, near: Array, first: int) -> "InFloat32":
        """Any coordinates before the design's `first` are intercepts, which take up its level."""
        rows, size = term.rows, len(near)
        level = rows.x[xp.argmax(rows.weight)] * bool(first)
        used = xp.where(rows.weight[:, None] != 0, rows.x - level, 0.0)
        q, r = xp.linalg.qr(xp.vstack([used, xp.zeros((size - first,) * 2)]))
        basis = put(xp.eye(size), np.s_[:, first:], xp.vstack([*[level] * first, r]))
        origin = xp.where(np.arange(size) < first, 0.0, near)
        rows = rows._replace(
            x=q[: len(used)].astype(np.float32), offset=rows.offset + rows.x @ origin[first:]
        )
        return cls(term.replace(rows=rows), basis, origin)

    def log_value(self, x: Array) -> Array:
        return self.term.log_value(self.basis @ (x - self.origin))

    def held_values(self, points: Array) -> Array:
        moved = self.basis @ (points.T - self.origin[:, None])
        with jax.default_matmul_precision("highest"):  # A GPU would otherwise keep only 10 bits.
            return self.term.held_values(moved.T)

    @property
    def runs_on_host(self) -> bool:
        return self.term.runs_on_host

    def pieces(self) -> Sequence[Term]:
        return [self.replace(term=piece) for piece in self.term.pieces()]

    @property
    def cost(self) -> int:
        return self.term.cost


class Base(NamedTuple):
    """`power(eta / log)` is the exponential of eta."""

    power: Callable[[Array], Array]
    log: float


def quickest_base() -> Base:
    """2, except where NumPy has vector instructions for `exp` alone, as without AVX-512."""
    return Base(xp.exp, 1.0) if on_host() and _prefers_exp() else Base(xp.exp2, math.log(2))


@functools.cache
def _prefers_exp() -> bool:
    loops = opt_func_info("^exp2?$", "float32")
    vectorized = {name for name, x in loops.items() if "baseline" not in x["ff"]["current"]}
    return vectorized == {"exp"}


def in_precision(rows: Rows, dtype: DTypeLike) -> Rows:
    return rows._replace(x=rows.x.astype(dtype))


def over_predictors(
    fn: Callable[[Array, Array], Array], rows: Rows, points: Array, factor: float = 1.0
) -> Array:
    """`fn(factor * eta, points)` in blocks, in the design's precision, with eta's rows first."""
    design = xp.column_stack([rows.offset, rows.x]) * factor
    extended = xp.vstack([xp.ones(len(points), points.dtype), points.T])
    design, extended = design.astype(rows.x.dtype), extended.astype(rows.x.dtype).T
    # A block that stays in the cache is several times as quick in NumPy.
    cost = len(design) * (design.dtype.itemsize if on_host() else 1)
    return blocked_map(
        lambda x: fn(design @ x.T[: design.shape[1]], x[..., 1:]),
        extended,
        cost,
        wide=True,
        as_written=True,
    )


def linear_total(counts: Array, rows: Rows, points: Array) -> Array:
    """`counts @ eta` at each point."""
    return points[:, : rows.x.shape[1]] @ (counts @ rows.x) + counts @ rows.offset


def pooled(studies: Sequence[Rows]) -> Rows:
    return Rows(*map(xp.concatenate, zip(*studies, strict=True)))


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
