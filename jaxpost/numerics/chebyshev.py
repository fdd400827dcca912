"""Tabulate a smooth function on adaptive Chebyshev panels, inside one `jit`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.numerics.autodiff import graft, hold
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.module import Module

_MAX_PANELS = 64
_NARROWEST = 1e-13


class Sample(NamedTuple):
    """What the tabulated function returns at one point."""

    values: Array
    """A vector."""
    wanted: Array
    """The absolute accuracy that each value needs."""
    noise: Array
    """The error that each value has anyway, which no table can undercut."""
    extra: Any = None
    """Kept for each point, and not interpolated."""


@functools.cache
def _lobatto(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1], and the matrix that takes values there to Chebyshev coefficients."""
    points = np.polynomial.chebyshev.chebpts2(degree + 1)
    return (points + 1) / 2, np.linalg.inv(np.polynomial.chebyshev.chebvander(points, degree))


def _spread(left: Array, right: Array, degree: int) -> Array:
    unit = _lobatto(degree)[0]
    return left[..., None] * (1 - unit) + right[..., None] * unit


class Table(Module):
    """Panels in increasing order; those from `count` on are unused."""

    left: Array
    right: Array
    count: Array
    values: Array
    """Shape (panel, point, value)."""
    error: Array
    """Shape (panel, value). Infinite where the table failed to resolve the function."""
    extra: Any

    @property
    def degree(self) -> int:
        return self.values.shape[1] - 1

    @property
    def points(self) -> Array:
        return _spread(self.left, self.right, self.degree)

    def panel_of(self, x: Array) -> Array:
        inner = jnp.where(jnp.arange(_MAX_PANELS) < self.count - 1, self.right, jnp.inf)
        return jnp.searchsorted(inner, x, method="scan_unrolled")

    def on_panel(self, panel: Array, x: Array) -> Array:
        """The interpolant of the given panels, by Clenshaw's recurrence."""
        finite = jnp.where(jnp.isfinite(self.values), self.values, 0.0)
        coefficients = jnp.einsum("kj,pjv->kpv", _lobatto(self.degree)[1], finite)
        left, right = self.left[panel], self.right[panel]
        u = ((2 * x - left - right) / (right - left))[..., None]
        b1 = b2 = jnp.zeros_like(u)
        for k in range(self.degree, 0, -1):
            b1, b2 = coefficients[k][panel] + 2 * u * b1 - b2, b1
        return coefficients[0][panel] + u * b1 - b2

    def around(self, panel: Array, x: Array) -> Any:
        """The `extra` of the two points on either side of x, along a new last axis."""
        u = (2 * x - self.left[panel] - self.right[panel]) / (self.right - self.left)[panel]
        position = jnp.arccos(-jnp.clip(hold(u), -1, 1)) / np.pi * self.degree
        pair = jnp.stack([jnp.floor(position), jnp.ceil(position)], -1).astype(int)
        return jax.tree.map(lambda extra: extra[panel[..., None], pair], self.extra)

    def __call__(self, x: Array) -> Array:
        """The function at x: exact at the two ends, and NaN where it was not resolved."""
        panel, last = self.panel_of(x), self.count - 1
        smooth = self.on_panel(panel, x)
        y = jnp.where(jnp.isfinite(self.error[panel]), smooth, jnp.nan)
        # A panel that is infinite throughout, such as a variance that does not exist.
        y = jnp.where(jnp.isposinf(self.values).all(1)[panel], jnp.inf, y)
        y = jnp.where((x == self.left[0])[..., None], self.values[0, 0], y)
        y = jnp.where((x == self.right[last])[..., None], self.values[last, -1], y)
        return graft(y, smooth * jnp.where(jnp.isnan(y), jnp.nan, 1.0))


def tabulate(
    fn: Callable[[Any, Array], Sample],
    parameters: Any,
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
    transform = _lobatto(degree)[1]

    @jax.jit
    def sample(parameters: Any, left: Array, right: Array) -> Sample:
        return blocked_map(lambda x: fn(parameters, x), _spread(left, right, degree), cost)

    def visit(state: tuple[Table, Array, Array, Array]) -> tuple[Table, Array, Array, Array]:
        table, left, pending, depth = state
        right = pending[depth]
        values, wanted, noise, extra = sample(fixed, left, right)
        finite = jnp.isfinite(values)
        tail = jnp.abs(transform[-2:] @ values).max(0)
        allowed = jnp.maximum(jnp.nanmin(wanted, 0), jnp.nanmax(noise, 0))
        resolved = finite.all(0) & (tail <= allowed + 2e-15 * jnp.abs(values).max(0))
        narrow = right - left < _NARROWEST * jnp.maximum(right, 1e-6)
        full = table.count + depth + 1 >= _MAX_PANELS
        accept = jnp.all(resolved | ~finite.any(0)) | narrow | full
        error = jnp.where(resolved | (narrow & finite.all(0)), tail, jnp.inf)
        row = Table(left, right, None, values, error, extra)  # type: ignore[arg-type]
        stored = jax.tree.map(
            lambda old, new: old.at[table.count].set(new), table.replace(count=None), row
        )
        # Trouble lies at the ends, and a geometric mesh reaches it in fewer panels.
        share = 0.5 - 0.25 * (left == low) + 0.25 * (right == high)
        return (
            stored.replace(count=table.count + accept),
            jnp.where(accept, right, left),
            pending.at[depth + 1].set(left + share * (right - left), mode="drop"),
            jnp.where(accept, depth - 1, depth + 1),
        )

    def rows(x: Any) -> Array:
        return jnp.zeros((_MAX_PANELS, *x.shape), x.dtype)

    blank = jax.tree.map(rows, jax.eval_shape(sample, fixed, low, high))
    edges = jnp.zeros(_MAX_PANELS)
    empty = Table(edges, edges + 1, jnp.int32(0), blank.values, blank.values[:, 0], blank.extra)
    start = (empty, low, edges.at[0].set(high), jnp.int32(0))
    table = jax.lax.while_loop(lambda state: state[3] >= 0, visit, start)[0]

    # A while loop has no reverse derivative, so derivatives revisit the panels that it chose.
    @jax.checkpoint
    def revisit(panel: Array) -> Array:
        return jax.lax.cond(
            panel < table.count,
            lambda: sample(parameters, table.left[panel], table.right[panel]).values,
            lambda: blank.values[0],
        )

    return table.replace(values=graft(table.values, jax.lax.map(revisit, jnp.arange(_MAX_PANELS))))
