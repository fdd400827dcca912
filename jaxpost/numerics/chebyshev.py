"""Tabulate a smooth function on adaptive Chebyshev panels."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.runtime.arrays import (
    blank,
    cond,
    each,
    extremes,
    on_host,
    put,
    select,
    traced_once,
    while_loop,
    xp,
)
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import blocked_map, broadcast_batch, reshape_batch
from jaxpost.status import worst

X = TypeVar("X")
Y = TypeVar("Y")

_MAX_PANELS = 64
_NARROWEST = 1e-13
_PIECES = 32


class Sample(NamedTuple):
    """What the tabulated function returns at one point."""

    values: Array
    """A vector."""
    wanted: Array
    """The absolute accuracy that each value needs."""
    noise: Array
    """How rough each value is anyway, which no table can undercut."""
    extra: tuple[Any, Any] = (0.0, 0)
    """An error and a status, which are handed on to the points nearby."""


class Panel(NamedTuple):
    """One panel, or with a leading axis, several."""

    left: Array
    right: Array
    ends: Array
    """The values at the two ends."""
    coefficients: Array
    """Shape (order, value)."""
    truncation: Array
    """The error of each interpolant. It is infinite where the function was not resolved."""
    error: Array
    status: Array
    trouble: Array
    """The interval in which the status applies."""

    def interpolate(self, x: Array) -> Array:
        """By Clenshaw's recurrence."""
        u = ((2 * x - self.left - self.right) / (self.right - self.left))[..., None]
        constant, *coefficients = xp.moveaxis(self.coefficients, -2, 0)
        b1 = b2 = xp.zeros(())
        for coefficient in coefficients[::-1]:
            b1, b2 = coefficient + 2 * u * b1 - b2, b1
        return constant + u * b1 - b2

    def where_resolved(self, values: Array) -> Array:
        # A panel may be infinite throughout, as a variance that does not exist is.
        absent = xp.where(xp.isposinf(self.ends).all(-2), np.inf, np.nan)
        return xp.where(xp.isfinite(self.truncation), values, absent)

    def __call__(self, x: Array) -> Array:
        """The function at x: exact at the ends, and NaN where it was not resolved."""
        smooth = self.interpolate(x)
        y = select(x == self.right, self.ends[..., 1, :], self.where_resolved(smooth))
        y = select(x == self.left, self.ends[..., 0, :], y)
        return graft(y, lambda: smooth * xp.where(xp.isnan(y), np.nan, 1.0))

    def status_at(self, x: Array) -> Array:
        return xp.where((self.trouble[..., 0] < x) & (x < self.trouble[..., 1]), self.status, 0)


class Table(NamedTuple):
    """Panels in increasing order; those from `used` on are blank."""

    panels: Panel
    used: Array

    def map(self, fn: Callable[[Panel, X], Y], edges: Array, keys: Array, xs: X) -> Y:
        """`fn(panel, x)` for many x, each on the first panel whose edge reaches its key."""
        edges = xp.where(xp.arange(len(edges)) < self.used - 1, hold(edges), np.inf)

        def one(given: tuple[Array, X]) -> Y:
            key, x = given
            index = xp.zeros(xp.shape(key), xp.int32)
            for bit in reversed(range(len(edges).bit_length() - 1)):
                beyond = _gather(edges, index + (2**bit - 1)) < key
                index = index + 2**bit * beyond.astype(xp.int32)
            return fn(jax.tree.map(lambda y: _gather(y, index), self.panels), x)

        # Small blocks keep the gathered coefficients in the cache.
        return blocked_map(one, (keys, xs), 16 * self.panels.coefficients[0].size, wide=True)

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """The values, errors and statuses at a vector of points."""
        table = self.for_lookups(len(x))
        return table.map(
            lambda panel, x: (panel(x), panel.error, panel.status_at(x)), table.panels.right, x, x
        )

    def for_lookups(self, count: int) -> "Table":
        """For very many points, the same function on narrow panels of a low degree."""
        order, size = self.panels.coefficients.shape[1:]
        if count < 10 * _MAX_PANELS * _PIECES or size > 64:
            return self
        to_ends, to_coefficients = _subdivision(order - 1)

        def split(panel: Panel) -> Panel:
            share = np.linspace(0, 1, _PIECES + 1)
            edges = panel.left * (1 - share) + panel.right * share
            inner = panel.where_resolved(to_ends @ panel.coefficients)
            values = xp.concatenate([panel.ends[:1], inner, panel.ends[1:]])
            return broadcast_batch(panel, (), (_PIECES,))._replace(
                left=edges[:-1],
                right=edges[1:],
                ends=xp.stack([values[:-1], values[1:]], 1),
                coefficients=to_coefficients @ panel.coefficients,
            )

        pieces = reshape_batch(blocked_map(split, self.panels, 0), (0, 0), (-1,))
        return Table(pieces, self.used * _PIECES)


def _gather(array: Array, index: Array) -> Array:
    if on_host():
        return array[index]
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.cache
def _subdivision(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """From a panel's coefficients to the values where its pieces meet, and to theirs."""
    unit, transform = lobatto(degree // 4 + 1)
    points = 2 * (np.arange(_PIECES)[:, None] + unit) / _PIECES - 1
    values = np.polynomial.chebyshev.chebvander(points, degree)
    return values[1:, 0], transform @ values


@functools.cache
def lobatto(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1], and the matrix that takes values there to Chebyshev coefficients."""
    points = np.polynomial.chebyshev.chebpts2(degree + 1)
    return (points + 1) / 2, np.linalg.inv(np.polynomial.chebyshev.chebvander(points, degree))


class _Splitting(NamedTuple):
    table: Table
    left: Array
    """Where the accepted panels end."""
    pending: Array
    """A stack of the right ends of the panels that are yet to be fitted."""
    depth: Array
    """The top of that stack."""


def tabulate(
    fn: Callable[[X, Array], Sample],
    parameters: X,
    low: Array,
    high: Array,
    *,
    degree: int,
    cost: int,
) -> Table:
    """Tabulate `fn(parameters, x)` on [low, high], differentiably in the parameters.

    Panels are split from left to right until their last coefficients are small enough. `cost` is
    the number of elements that one call makes.
    """
    fixed, low, high = hold((parameters, low, high))
    unit, transform = lobatto(degree)

    @traced_once
    def fit(parameters: X, left: Array, right: Array) -> tuple[Panel, Array]:
        """A panel, and whether splitting it would gain nothing."""
        points = left * (1 - unit) + right * unit
        values, wanted, noise, (errors, statuses) = blocked_map(
            lambda x: fn(parameters, x), points, cost
        )
        finite, failed = xp.isfinite(values), statuses != 0
        coefficients = transform @ xp.where(finite, values, 0.0)
        tail = xp.abs(coefficients[-2:]).max(0)
        # No split mends a jump just above the stated noise, so narrow panels get more slack.
        patience = xp.clip(xp.minimum(right - low, high - left) / (right - left) / 4, 1.0, 10.0)
        least, most = extremes(wanted, 0)[0], extremes(noise, 0)[1]
        allowed = xp.maximum(least, patience * most)
        narrow = right - left < _NARROWEST * xp.maximum(right, 1e-6)
        resolved = finite.all(0) & (tail <= allowed + 2e-15 * xp.abs(values).max(0))
        padded = xp.concatenate([np.array([-np.inf]), points, np.array([np.inf])])
        trouble = xp.stack(
            [
                xp.where(failed, padded[:-2], np.inf).min(),
                xp.where(failed, padded[2:], -np.inf).max(),
            ]
        )
        panel = Panel(
            left,
            right,
            values[::degree],
            coefficients,
            xp.where(resolved, tail, np.inf),
            xp.max(errors * 1.0),
            worst(statuses.astype(xp.int32)),
            trouble,
        )
        return panel, narrow | xp.all(resolved | ~finite.any(0))

    def visit(state: _Splitting) -> _Splitting:
        (panels, count), left, pending, depth = state
        right = pending[depth]
        panel, done = fit(fixed, left, right)
        accept = done | (count + depth + 1 >= _MAX_PANELS)
        # Singularities lie at the ends, which uneven splits reach in fewer panels.
        share = 0.5 - 0.25 * (left == low) + 0.25 * (right == high)
        return _Splitting(
            table=Table(put(panels or _unused(panel), count, panel), count + accept),
            left=xp.where(accept, right, left),
            pending=put(pending, depth + 1, left + share * (right - left)),
            depth=xp.where(accept, depth - 1, depth + 1),
        )

    empty = _unused(blank(lambda: fit(fixed, low, high)[0]))
    start = _Splitting(Table(empty, xp.int32(0)), low, xp.full(_MAX_PANELS + 1, high), xp.int32(0))
    panels, count = while_loop(lambda state: state.depth >= 0, visit, start).table

    # A while loop has no reverse derivative, so derivatives revisit the panels that it chose.
    # Each skipped step still costs reverse mode a copy of the parameters, so skip by groups.
    def revisit(indices: Array) -> Array:
        def evaluate() -> Array:
            if indices.ndim:
                return each(jax.checkpoint(revisit), indices)
            return fit(parameters, panels.left[indices], panels.right[indices])[0].coefficients

        return cond(indices.min() < count, evaluate, lambda: empty.coefficients[indices])

    def twin() -> Array:
        revisited = each(revisit, xp.arange(_MAX_PANELS).reshape(-1, 8))
        return revisited.reshape(panels.coefficients.shape)

    return Table(panels._replace(coefficients=graft(panels.coefficients, twin)), count)


def _unused(like: Panel) -> Panel:
    return jax.tree.map(lambda x: xp.zeros((_MAX_PANELS, *x.shape), x.dtype), like)
