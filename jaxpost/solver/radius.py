"""Find the points of one path whose divergence from the center equals given radii.

The dual's gradient is `r - KL(f‖h)`, and its curvature is a multiple of K″, so these are Newton
steps on the dual, taken in coordinates where it is nearly linear.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.engines.family import Ends, FamilyPath, Probe
from jaxpost.engines.tabulation import is_worth_a_table, table_of
from jaxpost.numerics.chebyshev import Panel, Sample
from jaxpost.numerics.newton import FIRST_REACH, implicit, newton
from jaxpost.runtime.arrays import fori_loop, running_max, xp
from jaxpost.runtime.autodiff import hold, value_and_slope
from jaxpost.runtime.batching import blocked_map, keep
from jaxpost.status import Status, first, unless

_ROUNDING = 1e-15
_HURRIED_STEPS = 4
# The temporaries of one closed-form search. In blocks they are reused, and not paged in afresh.
CLOSED_FORM_COST = 30


class Point(NamedTuple):
    """t = 1 - η. Both are kept, since either can be too small to recover from the other."""

    t: Array
    eta: Array
    error: Array
    status: Array


def locate(path: FamilyPath, radii: Array) -> Point:
    """The points at a vector of radii. Those that fail hold harmless values."""
    ends = path.ends
    excess = radii - ends.r_min
    status = first(
        unless(radii >= 0, Status.INVALID_RADIUS),
        ends.status,
        unless(excess >= -1e-12 * ends.r_min, Status.INFEASIBLE),
    )
    at_target = excess >= ends.span * (1 - _ROUNDING)
    inside = (status == 0) & (excess > 0) & ~at_target
    goal = xp.sqrt(xp.where(inside, excess, 1.0))
    if is_worth_a_table(path, len(radii)):
        found = _look_up(path, goal, inside)
    else:
        found = blocked_map(
            lambda pair: _search(path, *pair),
            (goal, inside),
            path.cost or CLOSED_FORM_COST,
            wide=path.wide,
        )
    # A failed member stays tied to the densities, so that its NaN reaches their gradients.
    free = inside | (status != 0)
    return Point(
        xp.where(free, found.t, at_target),
        xp.where(free, found.eta, ~at_target),
        xp.where(
            inside,
            xp.minimum(found.error, 1.0),
            xp.where(at_target, _doubt(*hold((ends, excess))), 0.0),
        ),
        first(status, xp.where(inside, found.status, xp.where(at_target, ends.far_status, 0))),
    )


def _doubt(ends: Ends, excess: Array) -> Array:
    """How far η may be above 0 at a radius past the end of the path, which is itself estimated."""
    doubt = ends.doubt - (excess - ends.span * (1 + 4 * _ROUNDING)) / ends.far_variance
    return xp.where(doubt > 0, xp.minimum(doubt, 1.0), 0.0)


def _split(odds: Array) -> tuple[Array, Array]:
    eta = 1 / (1 + odds)
    return odds * eta, eta


def _search(path: FamilyPath, goal: Array, wanted: Array) -> Point:
    """Newton on logit(s / s*) against logit(t) = -log λ, where s = √KL.

    That is a line of slope 1 near both ends, and all along it for normals that are far apart.
    """
    fixed, aim = hold((path, goal))
    sketch = fixed.sketch()
    # Dividing by a square root would become XLA's rsqrt, which keeps a loop from vectorizing.
    top = xp.sqrt(xp.minimum(fixed.ends.span, 1e100))

    def compare(on: FamilyPath, t: Array, eta: Array) -> tuple[Array, Array, Array, Array, Probe]:
        """The odds of s / s* over those of the goal, and that slope, each as two factors."""
        probe = on.probe(t, eta)
        s = xp.sqrt(probe.divergence)
        rise, run = t**2 * eta * probe.variance * top, 2 * probe.divergence * (top - s)
        return s * (top - aim), aim * (top - s), rise, run, probe

    def evaluate(shift: Array) -> tuple[Array, Array, tuple[Array, Array] | None]:
        t, eta = _split(odds * xp.exp(shift))
        above, below, rise, run, probe = compare(fixed, t, eta)
        value = xp.where(below <= 0, np.inf, xp.log(above / below))
        # Rounding may leave the very end of the path a little short of r*.
        slack = xp.where(eta < _ROUNDING, 1e-11, _ROUNDING) * aim * top
        value = xp.where(~wanted | (xp.abs(above - below) < slack), 0.0, value)
        return value, rise / run, (probe.error, probe.status) if path.cost else None

    def hurry(odds: Array) -> Array:
        """The same step with no safeguard, and with its log and exp as rational functions."""
        above, below, rise, run, _ = compare(sketch or fixed, *_split(odds))
        scale, step = rise * (above + below), run * (above - below)
        return odds * (scale - step) / (scale + step)

    odds, last = _first_guess(fixed.ends, aim, top), xp.array(FIRST_REACH)
    if sketch:
        better = fori_loop(0, _HURRIED_STEPS + 1, lambda _, x: hurry(x), odds)
        odds = xp.where((better > 0) & (better < np.inf), better, odds)
    elif not path.cost:
        odds, last = _hurry(hurry, odds, lambda before, after: xp.abs(after - before) / after)
    extra = (xp.zeros(()), xp.int32(Status.OK)) if path.cost else None
    tolerance = max(path.precision, 1e-9) ** 0.5
    odds, last = xp.where(wanted, odds, 1.0), xp.where(wanted, last, 0.0)
    root, error, extra = newton(
        evaluate, xp.zeros_like(odds), tolerance=tolerance, last=last, extra=extra
    )
    probe_error, status = extra or (0.0, Status.OK)
    status = first(status, unless(error <= 1.001 * tolerance**2, Status.NOT_CONVERGED))

    odds, root = keep(odds), keep(xp.where(xp.isnan(root), 0.0, root))

    def residual(shift: Array) -> Array:
        gap = path.probe(*_split(odds * xp.exp(shift))).divergence - goal**2
        return gap + xp.where(wanted, 0.0, shift)

    t, eta = _split(odds * xp.exp(implicit(residual, root)))
    # A bend in the path multiplies Newton's error. Where it is flat, r's last digit moves η.
    error = 4 * error + 2 * _ROUNDING * top / xp.maximum(top - aim, _ROUNDING * top)
    return Point(t, eta, hold(probe_error + error * t * eta + _ROUNDING), status)


def _hurry(
    step: Callable[[Array], Array],
    start: Array,
    length: Callable[[Array, Array], Array],
    count: int = _HURRIED_STEPS,
) -> tuple[Array, Array]:
    """A few steps without safeguards, and the length of the last; or `start` if they stray.

    Each is one pass over a batch, where a safeguarded step is several, and few members need more.
    """
    before = fori_loop(0, count - 1, lambda _, x: step(x), start)
    after = step(before)
    last = length(before, after)
    sound = (last >= 0) & (last < 1)
    return xp.where(sound, after, start), xp.where(sound, last, FIRST_REACH)


def _first_guess(ends: Ends, goal: Array, top: Array) -> Array:
    """The odds of t. They are exact toward both ends, where K″ gives the line's intercept."""
    share, reach = goal / top, xp.where(xp.isinf(ends.span), 1.0, top)
    near = xp.log(xp.clip(2 * reach**2 / ends.variance, 1e-12, 1e12)) / 2
    far = xp.log(xp.clip(ends.far_variance / (2 * top**2), 1e-12, 1e12))
    return goal / (reach * (1 - share)) * xp.exp(near + share * (far - near))


def _look_up(path: FamilyPath, goal: Array, wanted: Array) -> Point:
    """Tabulate s = √KL once, and invert the table for each radius."""

    def sample(path: FamilyPath, t: Array) -> Sample:
        probe = path.probe(t, 1 - t)
        moved = probe.divergence > 0
        s = xp.where(moved, xp.sqrt(xp.where(moved, probe.divergence, 1.0)), probe.divergence)
        slope = hold(xp.where(moved, t * probe.variance / (2 * s), xp.sqrt(probe.variance / 2)))
        noise = 1e-14 * hold(xp.maximum(s, 1.0)) + probe.error * slope * path.follows
        return Sample(
            s[None], path.precision * slope[None], noise[None], (probe.error, probe.status)
        )

    def invert(panel: Panel, given: tuple[Array, Array]) -> Point:
        goal, wanted = given
        fixed, aim = hold((panel, goal))
        (low, high), width = xp.moveaxis(fixed.ends[..., 0], -1, 0), fixed.right - fixed.left
        resolved = xp.isfinite(fixed.truncation[..., 0]) & wanted & (high > low)

        def gap(panel: Panel, goal: Array, u: Array) -> Array:
            return xp.where(resolved, panel.interpolate(fixed.left + u * width)[..., 0] - goal, u)

        def evaluate(u: Array) -> tuple[Array, Array, None]:
            value, slope = value_and_slope(lambda u: gap(fixed, aim, u), u)
            return xp.where(xp.abs(value) > 2 * _ROUNDING * aim, value, 0.0), slope, None

        def hurry(u: Array) -> Array:
            value, slope, _ = evaluate(u)
            return xp.clip(u - value / slope, 0.0, 1.0)

        start = xp.where(resolved, (aim - low) / (high - low), 0.0)
        steps = 2 if panel.coefficients.shape[-2] < 8 else _HURRIED_STEPS
        start, last = _hurry(hurry, start, lambda before, after: xp.abs(after - before), steps)
        root = newton(evaluate, start, tolerance=1e-5, low=-1e-9, high=1 + 1e-9, last=last)[0]
        root = keep(root)
        t = xp.clip(
            fixed.left + width * implicit(lambda u: gap(panel, goal, u), root), -1e-300, 1.0
        )
        error = fixed.error + width * xp.where(
            resolved, fixed.truncation[..., 0] / evaluate(root)[1], 1.0
        )
        # No panel resolves the climb to an infinite r*, but a narrow one pins η down.
        pinned = resolved | ((width < 1e-12) & xp.isinf(path.ends.span))
        reached = (aim <= high) | (fixed.right < path.reach) | (path.reach == 1)
        status = first(fixed.status_at(t), unless(pinned & reached, Status.NOT_CONVERGED))
        return Point(t, 1 - t, error, status)

    table = table_of(sample, path, path, xp.arange(2) * path.reach).for_lookups(len(goal))
    # A search for the first edge that reaches a radius needs them in order, gaps and all.
    edges = running_max(xp.nan_to_num(hold(table.panels.ends[:, 1, 0])))
    return table.map(invert, edges, goal, (goal, wanted))
