"""The search for the weights of greatest evidence."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.engines.family import Demand, Measure
from jaxpost.engines.numerical import examine_total
from jaxpost.numerics.damped_newton import Iterate, descend, implicit_optimum
from jaxpost.numerics.laplace import or_lowest
from jaxpost.numerics.newton import implicit, newton
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.runtime.arrays import fold, select, while_loop, xp
from jaxpost.runtime.autodiff import derivative, hold, taylor
from jaxpost.status import Status, first, unless

# The last is as good as a0 = 0.
_LOG_TRIES = np.array([0.0, -1.5, -3.5, -6.0, -10.0, -40.0])
_FIRST_TRIES = np.arcsin(np.sqrt([0.9, 0.6, 0.35, 0.15, 0.04, 0.01, 0.002]))
_MAX_STEPS, _MAX_PLACEMENTS = 100, 30


class _BestTry(NamedTuple):
    position: Array
    height: Array


def best_weight(evidence: Evidence, studies: Studies) -> tuple[Array, Array, Array]:
    """For one study in closed form: the root of the slope in log a0, beside the best try."""
    fixed = hold(evidence)

    def measure(evidence: Evidence, u: Array) -> Measure:
        return evidence.measure(studies.weights(xp.exp(u)[None]))

    def height(evidence: Evidence, u: Array) -> Array:
        value, _, status = measure(evidence, u)
        return value * xp.where(status == 0, 1.0, np.nan)

    def attempt(best: _BestTry, position: Array) -> _BestTry:
        new = _BestTry(position, height(fixed, tries[position]))
        return select(new.height > best.height, new, best)

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        _, rise, bend = taylor(functools.partial(height, fixed), u)
        # The prior is improper only below some a0, so a NaN means that the root is higher.
        rise = xp.where(xp.isnan(rise), np.inf, rise)
        rise = xp.where(xp.where(rise > 0, u >= 0, u <= _LOG_TRIES[-1]), 0.0, rise)
        # Newton gets the quotient: XLA would compute a value and a slope again at each use.
        return rise / xp.where(bend < 0, bend, -1e-300), xp.ones(()), None

    tries, nothing = xp.asarray(_LOG_TRIES), _BestTry(xp.array(0), xp.array(-np.inf))
    best = fold(attempt, nothing, xp.arange(len(tries))).position
    high, start, low = (tries[xp.clip(best + k, 0, len(tries) - 1)] for k in (-1, 0, 1))
    root = newton(evaluate, start, tolerance=1e-6, low=low, high=high)
    slope = derivative(lambda u: measure(evidence, u).log_normalizer)
    at_end = (root.x == 0) | (root.x == _LOG_TRIES[-1])
    u = implicit(lambda u: xp.where(at_end, u, slope(u)), root.x)
    status = first(measure(fixed, root.x).status, unless(root.error < 1e-11, Status.NOT_CONVERGED))
    return xp.exp(u)[None], status, xp.zeros(())


class _Placement(NamedTuple):
    """The outcome of a search on one set of nodes."""

    angles: Array
    converged: Array
    left: Array
    """How many more sets of nodes may be placed."""


def best_weights(evidence: Evidence, studies: Studies) -> tuple[Evidence, Array, Array, Array]:
    """The search is over angles u with a0 = sin²(u), in which 0 and 1 are ordinary points."""
    family, count = evidence.posterior, len(studies.historical)

    def weights(angles: Array) -> Array:
        return _weights(studies, angles)

    def unfinished(best: Iterate) -> Array:
        return xp.abs(best.move).max() > family.precision**0.75

    def search(state: _Placement, evidence: Evidence) -> _Placement:
        expand = functools.partial(_expand, evidence, studies)
        best = descend(
            expand, state.angles, unfinished=unfinished, shrink=0.4, max_steps=_MAX_STEPS
        )
        angles = best.point + best.move
        moved = xp.abs(angles - state.angles).max()
        strayed = (moved > 0.3) | ((best.error > 2 * family.tolerance) & (moved > family.precision))
        return _Placement(angles, ~unfinished(best), xp.where(strayed, state.left - 1, 0))

    def on_new_nodes(state: _Placement) -> _Placement:
        """One set of nodes gives a smooth function, which is accurate near where they were put."""
        demand = Demand.of(weights(state.angles)[None], examine=examine_total)
        return search(state, hold(ready).cover(demand))

    ready = evidence.cover(Demand.of(studies.weights(xp.array([[0.01], [1.0]])), keeps_nodes=False))
    ready = ready.near(studies.weights(xp.full(1, 0.3)))
    tries = xp.asarray(_FIRST_TRIES[:, None] * np.ones(count))
    start = tries[xp.argmax(or_lowest(hold(ready).estimates(weights(tries))))]
    found = _Placement(start, xp.array(False), xp.array(_MAX_PLACEMENTS))
    if family.follows:
        found = while_loop(lambda state: state.left > 0, on_new_nodes, found)
    else:
        found = search(found, hold(ready))
    evidence = ready.cover(Demand.of(weights(found.angles)[None]))
    measure = hold(evidence).measure(weights(found.angles), moments=True)
    angles = implicit_optimum(
        lambda u: evidence.measure(weights(u)).log_normalizer,
        found.angles,
        lambda hessian, y: xp.linalg.pinv(hessian, rtol=1e-10) @ y,
    )
    status = first(measure.status, unless(found.converged, Status.NOT_CONVERGED))
    return evidence, xp.sin(angles) ** 2, status, measure.error


def _weights(studies: Studies, angles: Array) -> Array:
    return studies.weights(xp.sin(angles) ** 2)


def _expand(evidence: Evidence, studies: Studies, angles: Array) -> Iterate:
    """Minus the log evidence, and a step that goes uphill even where it is not concave."""
    precision, tolerance = evidence.posterior.precision, evidence.posterior.tolerance
    (value, error, status), slope, hessian = evidence.expand(_weights(studies, angles))
    slope, pace = slope[HISTORY], xp.sin(2 * angles)
    hessian = hessian[HISTORY, HISTORY] * xp.outer(pace, pace)
    hessian = hessian + xp.diag(2 * xp.cos(2 * angles) * slope)
    bends, axes = xp.linalg.eigh(xp.where(xp.isfinite(hessian), -hessian, 0.0))
    floor = 1e-9 * xp.abs(bends).max() + 1e-10
    step = (slope * pace) @ axes / xp.maximum(xp.abs(bends), floor)
    # At a0 = 0 or 1 the slope in the angle is 0, even where the evidence rises inward.
    escape = xp.where(bends < -xp.maximum(floor, 10 * precision), 0.1, 0.0)
    step = axes @ (step + xp.where(step < 0, -escape, escape))
    nearly = (status == Status.INACCURATE) & (error < max(10 * tolerance, 1e-3))
    usable = xp.isfinite(step).all() & ((status == 0) | nearly)
    return Iterate(
        point=angles,
        value=xp.where(usable, -value, np.inf),
        noise=1e-14 * (100 + xp.abs(value)) + xp.minimum(error, precision),
        step=step,
        length=1 / xp.maximum(xp.abs(step).max() / 0.5, 1.0),
        least_gain=xp.zeros(()),
        error=error,
    )
