"""Tabulate s, the root of a path's divergence, once, and invert the table for each radius."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.engines.family import FamilyPath
from jaxpost.engines.tabulation import table_of
from jaxpost.numerics.chebyshev import Panel, Sample, Table
from jaxpost.numerics.newton import implicit, newton
from jaxpost.runtime.arrays import fori_loop, in_use, running_max, xp
from jaxpost.runtime.autodiff import hold, taylor, value_and_slope
from jaxpost.runtime.batching import blocked_map, keep, reshape_batch, take
from jaxpost.solver.search import HURRIED_STEPS, ROUNDING, Point, hurry
from jaxpost.status import Status, first, unless

# So many to a panel that the polynomial on it turns at most once in each.
_CELLS = 32
# An unresolved panel this narrow still pins η down.
_NARROW = 1e-12


class _Reach(NamedTuple):
    """A stretch of a panel, in shares of its width, and s at the two ends."""

    left: Array | float
    right: Array | float
    low: Array
    high: Array


def look_up(path: FamilyPath, goal: Array, wanted: Array) -> Point:
    """The points of a monotone path where s equals each goal."""

    def invert(panel: Panel, given: tuple[Array, Array]) -> Point:
        whole = _Reach(0.0, 1.0, *xp.moveaxis(hold(panel.ends)[..., 0], -1, 0))
        return _invert(path, panel, whole, *given)

    table = _tabulate(path).for_lookups(len(goal))
    # A search for the first edge that reaches a radius needs them in order, gaps and all.
    edges = running_max(xp.nan_to_num(hold(table.panels.ends[:, 1, 0])))
    return table.map(invert, edges, goal, (goal, wanted))


class Crests(NamedTuple):
    """A path whose divergence may fall as well as rise, with the top of each cell of its table."""

    path: FamilyPath
    table: Table
    cells: _Reach
    """Each runs from its left edge to its highest point."""
    status: Array
    """No crossing beyond a cell that fails is known to be the first."""
    highest: Array
    """The greatest divergence, less `r_min`; infinite if some of the path is not known."""

    @classmethod
    def of(cls, path: FamilyPath) -> "Crests":
        table = _tabulate(path)
        panels = in_use(hold(table.panels), table.used)
        cells, t, status = reshape_batch(blocked_map(_cells, panels, 0), (0, 0), (-1,))
        real = xp.arange(len(t)) < table.used * _CELLS
        tops = xp.where(real, xp.where(status == 0, cells.high, np.inf), 0.0)
        # At the target itself, the path's own figure is the exact one.
        highest = xp.maximum(xp.where(t < 1, tops, 0.0).max() ** 2, hold(path.ends.span))
        highest = xp.where(path.reach == 1, highest, np.inf)
        return cls(path, table, cells._replace(high=tops), status, highest)

    def first_crossings(self, goal: Array, wanted: Array) -> Point:
        """The points where s first equals each goal."""

        def invert(panel: Panel, given: tuple[_Reach, Array, Array]) -> Point:
            return _invert(self.path, panel, *given)

        index = xp.searchsorted(running_max(self.cells.high), hold(goal))
        index = xp.minimum(index, self.table.used * _CELLS - 1)
        panels, given = xp.arange(len(self.table.panels.left)), take(self.cells, index)
        found = self.table.map(invert, panels, index // _CELLS, (given, goal, wanted))
        return found._replace(status=first(self.status[index], found.status))


def _cells(panel: Panel) -> tuple[_Reach, Array, Array]:
    """The cells of one panel, the t of each one's highest point, and their statuses."""
    edges = xp.arange(_CELLS) * 1.0

    def place(x: Array) -> Array:
        return panel.left * (1 - x / _CELLS) + panel.right * (x / _CELLS)

    def height(x: Array) -> Array:
        return panel.interpolate(place(x))[..., 0]

    def ascend(_: int, x: Array) -> Array:
        slope, bend = taylor(height, x)[1:]
        return xp.clip(x + xp.where(bend < 0, -slope / bend, xp.sign(slope)), edges, edges + 1)

    top = fori_loop(0, 3, ascend, edges + 0.5)
    top = xp.where(height(top) > height(edges + 1), top, edges + 1)
    resolved, t = xp.isfinite(panel.truncation[0]), place(top)
    high = xp.where(resolved, height(top), panel.ends[1, 0])
    known = (resolved | (panel.right - panel.left < _NARROW)) & ~xp.isnan(high)
    status = first(panel.status_at(t), unless(known, Status.NOT_CONVERGED))
    return _Reach(edges / _CELLS, top / _CELLS, height(edges), high), t, status


def _tabulate(path: FamilyPath) -> Table:
    def sample(path: FamilyPath, t: Array) -> Sample:
        probe = path.probe(t, 1 - t)
        moved = probe.divergence > 0
        s = xp.where(moved, xp.sqrt(xp.where(moved, probe.divergence, 1.0)), probe.divergence)
        at_center = xp.sqrt(path.ends.curvature / 2)
        slope = hold(xp.where(moved, xp.abs(probe.slope) / (2 * s), at_center))
        noise = 1e-14 * hold(xp.maximum(s, 1.0)) + probe.error * slope * path.follows
        return Sample(
            s[None], path.precision * slope[None], noise[None], (probe.error, probe.status)
        )

    return table_of(sample, path, path, xp.arange(2) * path.reach)


def _invert(path: FamilyPath, panel: Panel, bracket: _Reach, goal: Array, wanted: Array) -> Point:
    """The one point in the bracket where s equals the goal."""
    fixed, aim = hold((panel, goal))
    (left, right, low, high), width = bracket, fixed.right - fixed.left
    resolved = xp.isfinite(fixed.truncation[..., 0]) & wanted & (high > low)

    def gap(panel: Panel, goal: Array, u: Array) -> Array:
        smooth = panel.interpolate(fixed.left + u * width)[..., 0]
        return xp.where(resolved, smooth - goal, u - left)

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        value, slope = value_and_slope(functools.partial(gap, fixed, aim), u)
        return xp.where(xp.abs(value) > 2 * ROUNDING * aim, value, 0.0), slope, None

    def rough_step(u: Array) -> Array:
        value, slope, _ = evaluate(u)
        return xp.clip(u - value / slope, left, right)

    start = left + xp.where(resolved, (right - left) * (aim - low) / (high - low), 0.0)
    if path.monotone:
        count = 2 if panel.coefficients.shape[-2] < 8 else HURRIED_STEPS
        start, last = hurry(rough_step, start, lambda a, b: xp.abs(b - a), count=count)
        tolerance = 1e-5
    else:  # Just below a crest the root is nearly a double one, and Newton is slow.
        last, tolerance = xp.ones_like(start), 1e-8
    below, above = left - 1e-9, right + 1e-9
    root = keep(newton(evaluate, start, tolerance=tolerance, last=last, low=below, high=above)[0])
    root_with_derivatives = implicit(functools.partial(gap, panel, goal), root)
    t = xp.clip(fixed.left + width * root_with_derivatives, -1e-300, 1.0)
    error = fixed.error + width * xp.where(
        resolved, fixed.truncation[..., 0] / evaluate(root)[1], 1.0
    )
    # No panel resolves the climb to an infinite r*.
    pinned = resolved | ((width < _NARROW) & xp.isinf(path.ends.span))
    reached = (aim <= high) | (fixed.right < path.reach) | (path.reach == 1)
    status = first(fixed.status_at(t), unless(pinned & reached, Status.NOT_CONVERGED))
    return Point(t, 1 - t, error, status)
