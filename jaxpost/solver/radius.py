"""Find the points of one segment whose divergence from the center equals given radii.

The dual's gradient is `r - KL(f‖h)`, and its curvature is a multiple of K″, so these are Newton
steps on the dual, taken in coordinates where it is nearly linear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.engines.family import Segment
from jaxpost.engines.tables import is_worth_a_table, table_of
from jaxpost.numerics.autodiff import hold, value_and_slope
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.chebyshev import Sample, Table
from jaxpost.numerics.newton import implicit, newton
from jaxpost.status import Status, first, unless, worst

_EPSILON = 2e-16


class Point(NamedTuple):
    """t = 1 - η. Both are kept, since either can be too small to recover from the other."""

    t: Array
    eta: Array
    error: Array
    status: Array


def locate(segment: Segment, radii: Array) -> Point:
    """The points at a vector of radii. Those that fail hold harmless values."""
    ends = segment.ends
    excess = radii - ends.r_min
    status = first(
        unless(radii >= 0, Status.INVALID_RADIUS),
        ends.status,
        unless(excess >= -1e-12 * ends.r_min, Status.INFEASIBLE),
    )
    at_target = excess >= ends.span
    inside = (status == 0) & (excess > 0) & ~at_target
    goal = jnp.sqrt(jnp.where(inside, excess, 1.0))
    if is_worth_a_table(segment, len(radii)):
        found = _look_up(segment, goal, inside)
    else:
        found = blocked_map(lambda pair: _search(segment, *pair), (goal, inside), segment.cost)
    return Point(
        jnp.where(inside, found.t, at_target),
        jnp.where(inside, found.eta, ~at_target),
        jnp.where(inside, found.error, 0.0),
        first(status, jnp.where(inside, found.status, jnp.where(at_target, ends.far_status, 0))),
    )


def _split(log_odds: Array) -> tuple[Array, Array]:
    odds = jnp.exp(jnp.minimum(log_odds, 700.0))
    eta = 1 / (1 + odds)
    return odds * eta, eta


def _search(segment: Segment, goal: Array, wanted: Array) -> Point:
    """Newton on logit(s / s*) against logit(t) = -log λ, where s = √KL.

    That is a line of slope 1 near both ends, and all along it for normals that are far apart.
    """
    fixed, fixed_goal = hold((segment, goal))
    reach = jax.lax.rsqrt(fixed.ends.span)
    goal_odds = fixed_goal / (1 - fixed_goal * reach)

    def evaluate(log_odds: Array) -> tuple[Array, Array, tuple[Array, Array] | None]:
        t, eta = _split(log_odds)
        probe = fixed.probe(t, eta)
        s = jnp.sqrt(probe.divergence)
        room = 1 - s * reach
        value = jnp.where(room > 0, jnp.log(s / (room * goal_odds)), jnp.inf)
        value = jnp.where(wanted & (jnp.abs(s - fixed_goal) > 4 * _EPSILON * s), value, 0.0)
        slope = t**2 * eta * probe.variance / (2 * probe.divergence * room)
        value = jnp.where(jnp.isnan(s) & wanted, jnp.nan, value)
        return value, slope, (probe.error, probe.status) if segment.cost else None

    pace = jnp.clip(
        jnp.sqrt(fixed.ends.variance / 2),
        1e-4 / jnp.where(reach > 0, reach, 1.0),
        1e4 / jnp.where(reach > 0, reach, 1.0),
    )
    start = jnp.where(wanted, jnp.log(goal_odds / pace), 0.0)
    extra = (jnp.zeros(()), jnp.int32(Status.OK)) if segment.cost else None
    tolerance = segment.precision**0.5
    root, error, extra = newton(evaluate, start, tolerance=tolerance, extra=extra)
    probe_error, status = extra or (0.0, Status.OK)
    status = first(status, unless(error <= 1.001 * tolerance**2, Status.NOT_CONVERGED))

    def residual(log_odds: Array) -> Array:
        gap = segment.probe(*_split(log_odds)).divergence - goal**2
        return gap + jnp.where(wanted, 0.0, log_odds)

    t, eta = _split(implicit(residual, jnp.where(jnp.isnan(root), 0.0, root)))
    return Point(t, eta, hold(probe_error + error * t * eta + 4 * _EPSILON), status)


def _look_up(segment: Segment, goal: Array, wanted: Array) -> Point:
    """Tabulate s = √KL once, and invert the table for each radius."""

    def sample(segment: Segment, t: Array) -> Sample:
        probe = segment.probe(t, 1 - t)
        moved = probe.divergence > 0
        s = jnp.where(moved, jnp.sqrt(jnp.where(moved, probe.divergence, 1.0)), probe.divergence)
        slope = hold(jnp.where(moved, t * probe.variance / (2 * s), jnp.sqrt(probe.variance / 2)))
        noise = 1e-14 * hold(jnp.maximum(s, 1.0)) + probe.error * slope * segment.follows
        return Sample(
            s[None], segment.precision * slope[None], noise[None], (probe.error, probe.status)
        )

    table = table_of(sample, segment, segment)
    fixed, fixed_goal = hold((table, goal))
    degree = table.degree
    # The points, in order, bracket each goal and give a first guess.
    used = jnp.arange(len(fixed.left))[:, None] < fixed.count
    heights = jax.lax.cummax(
        jnp.where(used, jnp.nan_to_num(fixed.values[..., 0]), jnp.inf)[:, 1:].ravel()
    )
    cell = jnp.searchsorted(heights, fixed_goal, method="scan_unrolled")
    cell = jnp.minimum(cell, fixed.count * degree - 1)
    panel = cell // degree

    def sides(x: Array) -> tuple[Array, Array]:
        return x[:, :-1].ravel()[cell], x[:, 1:].ravel()[cell]

    (left, right), (low, high) = sides(fixed.points), sides(fixed.values[..., 0])
    width = right - left
    resolved = jnp.isfinite(fixed.error[:, 0])[panel] & wanted & (high > low)

    def gap(table: Table, goal: Array, u: Array) -> Array:
        return jnp.where(resolved, table.on_panel(panel, left + u * width)[:, 0] - goal, u)

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        value, slope = value_and_slope(lambda u: gap(fixed, fixed_goal, u), u)
        return jnp.where(jnp.abs(value) > 8 * _EPSILON * fixed_goal, value, 0.0), slope, None

    start = jnp.where(resolved, jnp.clip((fixed_goal - low) / (high - low), 0.0, 1.0), 0.0)
    root, _, _ = newton(evaluate, start, tolerance=1e-4, low=-0.01, high=1.01)
    t = jnp.clip(left + width * implicit(lambda u: gap(table, goal, u), root), -1e-300, 1.0)
    errors, statuses = (jnp.stack(sides(x)) for x in table.extra)
    error = errors.max(0) + width * jnp.where(resolved, fixed.error[panel, 0] / (high - low), 1.0)
    status = first(worst(statuses, 0), unless(resolved | (width < 1e-12), Status.NOT_CONVERGED))
    return Point(t, 1 - t, error, status)
