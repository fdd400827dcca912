"""The search for the weights of greatest evidence."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.engines.family import Demand, Measure
from jaxpost.engines.numerical import examine_total
from jaxpost.numerics.laplace import or_lowest
from jaxpost.numerics.newton import implicit, newton
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.runtime.arrays import fold, on_host, select, while_loop, xp
from jaxpost.runtime.autodiff import derivative, hold, taylor
from jaxpost.status import Status, first, unless

# The last is as good as a0 = 0.
_LOG_TRIES = np.array([0.0, -1.5, -3.5, -6.0, -10.0, -40.0])
_FIRST_TRIES = np.arcsin(np.sqrt([0.9, 0.6, 0.35, 0.15, 0.04, 0.01, 0.002]))
_MAX_STEPS, _MAX_PLACEMENTS = 100, 30


def best_weight(evidence: Evidence, studies: Studies) -> tuple[Array, Array, Array]:
    """For one study in closed form: the root of the slope in log a0, beside the best try."""
    fixed = hold(evidence)

    def measure(evidence: Evidence, u: Array) -> Measure:
        return evidence.measure(studies.weights(xp.exp(u)[None]))

    def height(evidence: Evidence, u: Array) -> Array:
        value, _, status = measure(evidence, u)
        return value * xp.where(status == 0, 1.0, np.nan)

    def attempt(best: tuple[Array, Array], index: Array) -> tuple[Array, Array]:
        value = height(fixed, tries[index])
        return select(value > best[1], (index, value), best)

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        _, rise, bend = taylor(functools.partial(height, fixed), u)
        # The prior is improper only below some a0. One quotient is computed once, where XLA would
        # repeat a value and a slope in each of their uses.
        rise = xp.where(xp.isnan(rise), np.inf, rise)
        rise = xp.where(xp.where(rise > 0, u >= 0, u <= _LOG_TRIES[-1]), 0.0, rise)
        return rise / xp.where(bend < 0, bend, -1e-300), xp.ones(()), None

    tries, nothing = xp.asarray(_LOG_TRIES), (xp.array(0), xp.array(-np.inf))
    best = fold(attempt, nothing, xp.arange(len(tries)))[0]
    high, start, low = (tries[xp.clip(best + k, 0, len(tries) - 1)] for k in (-1, 0, 1))
    root, error, _ = newton(evaluate, start, tolerance=1e-6, low=low, high=high)
    slope = derivative(lambda u: measure(evidence, u).log_normalizer)
    at_end = (root == 0) | (root == _LOG_TRIES[-1])
    u = implicit(lambda u: xp.where(at_end, u, slope(u)), root)
    status = first(measure(fixed, root).status, unless(error < 1e-11, Status.NOT_CONVERGED))
    return xp.exp(u)[None], status, xp.zeros(())


def best_weights(evidence: Evidence, studies: Studies) -> tuple[Evidence, Array, Array, Array]:
    """The search is over angles u with a0 = sin²(u), in which 0 and 1 are ordinary points."""

    def weights(angles: Array) -> Array:
        return studies.weights(xp.sin(angles) ** 2)

    def search(start: Array, evidence: Evidence) -> _Best:
        def expand(angles: Array) -> tuple[Measure, Array, Array]:
            measure, slope, curvature = evidence.expand(weights(angles))
            slope, pace = slope[HISTORY], xp.sin(2 * angles)
            curvature = curvature[HISTORY, HISTORY] * xp.outer(pace, pace)
            return measure, slope * pace, curvature + xp.diag(2 * xp.cos(2 * angles) * slope)

        return _maximize(expand, start, family.precision, max(10 * family.tolerance, 1e-3))

    def on_new_nodes(state: tuple[_Best, Array]) -> tuple[_Best, Array]:
        """One set of nodes gives a smooth function, which is accurate near where they were put."""
        start, placements = state[0].angles, state[1]
        demand = Demand.of(weights(start)[None], examine=examine_total)
        best = search(start, hold(ready).cover(demand))
        moved = xp.abs(best.angles - start).max()
        strayed = (moved > 0.3) | ((best.error > 2 * family.tolerance) & (moved > family.precision))
        return best, xp.where(strayed, placements + 1, _MAX_PLACEMENTS)

    family, count = evidence.posterior, len(studies.historical)
    ready = evidence.cover(Demand.of(studies.weights(xp.array([[0.01], [1.0]])), keeps_nodes=False))
    ready = ready.near(studies.weights(xp.full(1, 0.3)))
    tries = xp.asarray(_FIRST_TRIES[:, None] * np.ones(count))
    start = tries[xp.argmax(or_lowest(hold(ready).estimates(weights(tries))))]
    if family.follows:
        state = _Best.at(start), xp.array(0)
        best = while_loop(lambda state: state[1] < _MAX_PLACEMENTS, on_new_nodes, state)[0]
    else:
        best = search(start, hold(ready))
    angles, evidence = best.angles, ready.cover(Demand.of(weights(best.angles)[None]))
    _, error, status = hold(evidence).measure(weights(angles), moments=True)
    if not on_host():
        angles = jax.lax.custom_root(
            jax.grad(lambda u: evidence.measure(weights(u)).log_normalizer),
            angles,
            lambda _, u: u,
            lambda linear, y: xp.linalg.pinv(jax.jacfwd(linear)(y), rtol=1e-10) @ y,
        )
    return (
        evidence,
        xp.sin(angles) ** 2,
        first(status, unless(best.done, Status.NOT_CONVERGED)),
        error,
    )


class _Best(NamedTuple):
    angles: Array
    value: Array
    error: Array
    step: Array
    done: Array

    @classmethod
    def at(cls, angles: Array) -> "_Best":
        return cls(angles, xp.array(-np.inf), xp.zeros(()), 0 * angles, xp.array(False))


def _maximize(
    expand: Callable[[Array], tuple[Measure, Array, Array]],
    start: Array,
    precision: float,
    largest_error: float,
) -> _Best:
    """Newton's method, with shorter steps where one gains nothing or is not accurate."""

    def advance(state: tuple[_Best, Array]) -> tuple[_Best, Array]:
        best, index = state
        angles = best.angles + best.step
        (value, error, status), slope, hessian = expand(angles)
        bends, axes = xp.linalg.eigh(xp.where(xp.isfinite(hessian), -hessian, 0.0))
        floor = 1e-9 * xp.abs(bends).max() + 1e-10
        step = slope @ axes / xp.maximum(xp.abs(bends), floor)
        # At a0 = 0 or 1 the slope in the angle is 0, even where the evidence rises inward.
        escape = xp.where(bends < -xp.maximum(floor, 10 * precision), 0.1, 0.0)
        step = axes @ (step + xp.where(step < 0, -escape, escape))
        step = step / xp.maximum(xp.abs(step).max() / 0.5, 1.0)
        noise = 1e-14 * (100 + xp.abs(value)) + xp.minimum(error, precision)
        sound = (status == 0) | ((status == Status.INACCURATE) & (error < largest_error))
        usable = xp.isfinite(step).all() & sound
        better = (usable & (value > best.value - noise)) | (index == 0)
        new = _Best(angles, xp.where(usable, value, -np.inf), error, step, best.done)
        best = select(better, new, best._replace(step=0.4 * best.step))
        return best._replace(done=~(xp.abs(best.step).max() > precision**0.75)), index + 1

    state = _Best.at(start), xp.array(0)
    best, _ = while_loop(lambda s: ~s[0].done & (s[1] < _MAX_STEPS), advance, state)
    return best._replace(angles=best.angles + best.step)
