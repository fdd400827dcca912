"""Newton's method for the point of a monotone path at one radius.

For KL(f‖h) these are Newton steps on the dual, whose gradient is the radius less the divergence.
They are taken in coordinates where the divergence is nearly linear.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.engines.family import Ends, FamilyPath, Probe
from jaxpost.numerics.newton import FIRST_REACH, ScalarRoot, implicit, newton
from jaxpost.runtime.arrays import fori_loop, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import keep
from jaxpost.status import Status, first, unless

ROUNDING = 1e-15
HURRIED_STEPS = 4


class Point(NamedTuple):
    """t = 1 - η. Both are kept, since either can be too small to recover from the other."""

    t: Array
    eta: Array
    error: Array
    status: Array


class _Comparison(NamedTuple):
    """The odds of s / s* over those of the goal, and the slope of their log, as two fractions."""

    above: Array
    below: Array
    rise: Array
    run: Array
    probe: Probe


def _split(odds: Array) -> tuple[Array, Array]:
    """t and η, from t / η."""
    eta = 1 / (1 + odds)
    return odds * eta, eta


def search(path: FamilyPath, goal: Array, wanted: Array) -> Point:
    """Newton on logit(s / s*) against logit(t) = -log λ, where s is the divergence's root.

    That is a line of slope 1 near both ends, and all along it for normals that are far apart.
    """
    fixed, aim = hold((path, goal))
    sketch = fixed.sketch()
    # Dividing by a square root would become XLA's rsqrt, which keeps a loop from vectorizing.
    top = xp.sqrt(xp.minimum(fixed.ends.span, 1e100))

    def compare(on: FamilyPath, t: Array, eta: Array) -> _Comparison:
        probe = on.probe(t, eta)
        s = xp.sqrt(probe.divergence)
        rise, run = t * eta * probe.slope * top, 2 * probe.divergence * (top - s)
        return _Comparison(s * (top - aim), aim * (top - s), rise, run, probe)

    def evaluate(shift: Array) -> tuple[Array, Array, tuple[Array, Array] | None]:
        t, eta = _split(odds * xp.exp(shift))
        above, below, rise, run, probe = compare(fixed, t, eta)
        value = xp.where(below <= 0, np.inf, xp.log(above / below))
        # Rounding may leave the very end of the path a little short of r*.
        slack = xp.where(eta < ROUNDING, 1e-11, ROUNDING) * aim * top
        value = xp.where(~wanted | (xp.abs(above - below) < slack), 0.0, value)
        return value, rise / run, (probe.error, probe.status) if path.cost else None

    def rough_step(odds: Array) -> Array:
        """The same step with no safeguard, and with its log and exp as rational functions."""
        here = compare(sketch or fixed, *_split(odds))
        scale, step = here.rise * (here.above + here.below), here.run * (here.above - here.below)
        return odds * (scale - step) / (scale + step)

    odds, last = _first_guess(fixed.ends, aim, top), xp.array(FIRST_REACH)
    if sketch:
        better = fori_loop(0, HURRIED_STEPS + 1, lambda _, x: rough_step(x), odds)
        odds = xp.where((better > 0) & (better < np.inf), better, odds)
    elif not path.cost:
        odds, last = hurry(rough_step, odds, lambda before, after: xp.abs(after - before) / after)
    extra: tuple[Array, Array] | None = (xp.zeros(()), xp.int32(Status.OK)) if path.cost else None
    tolerance = max(path.precision, 1e-9) ** 0.5
    odds, last = xp.where(wanted, odds, 1.0), xp.where(wanted, last, 0.0)
    found: ScalarRoot[tuple[Array, Array] | None] = newton(
        evaluate, xp.zeros_like(odds), tolerance=tolerance, last=last, extra=extra
    )
    root, error, extra = found
    probe_error, status = extra or (0.0, Status.OK)
    status = first(status, unless(error <= 1.001 * tolerance**2, Status.NOT_CONVERGED))

    odds, root = keep(odds), keep(xp.where(xp.isnan(root), 0.0, root))

    def residual(shift: Array) -> Array:
        gap = path.probe(*_split(odds * xp.exp(shift))).divergence - goal**2
        return gap + xp.where(wanted, 0.0, shift)

    t, eta = _split(odds * xp.exp(implicit(residual, root)))
    # A bend in the path multiplies Newton's error. Where it is flat, r's last digit moves η.
    error = 4 * error + 2 * ROUNDING * top / xp.maximum(top - aim, ROUNDING * top)
    return Point(t, eta, hold(probe_error + error * t * eta + ROUNDING), status)


def hurry(
    step: Callable[[Array], Array],
    start: Array,
    length: Callable[[Array, Array], Array],
    *,
    count: int = HURRIED_STEPS,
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
    """The odds of t. They are exact toward both ends, where the line's intercepts are known."""
    share, reach = goal / top, xp.where(xp.isinf(ends.span), 1.0, top)
    near = xp.log(xp.clip(2 * reach**2 / ends.curvature, 1e-12, 1e12)) / 2
    far = xp.log(xp.clip(ends.far_slope / (2 * top**2), 1e-12, 1e12))
    return goal / (reach * (1 - share)) * xp.exp(near + share * (far - near))
