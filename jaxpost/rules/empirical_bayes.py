"""The weights under which the current data are most probable."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family, Measure
from jaxpost.numerics.autodiff import hold, value_and_slope
from jaxpost.numerics.batching import map_batch
from jaxpost.numerics.elementwise import ELEMENT_COST
from jaxpost.numerics.newton import implicit, newton
from jaxpost.rules.choice import Choice
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.rule import Rule, Studies
from jaxpost.status import Status, first, unless, void

# The last is as good as a0 = 0.
_LOG_TRIES = np.array([0.0, -1.5, -3.5, -6.0, -10.0, -40.0])
_FIRST_TRIES = np.arcsin(np.sqrt([0.9, 0.3, 0.04, 0.002]))
_MAX_STEPS = 100


class EmpiricalBayes(Rule):
    """Choose each study's a0 to maximize the marginal likelihood of the current data."""

    lets_engine_share = False
    max_studies = 100

    def choose(self, studies: Studies, effort: Effort | None) -> Choice:
        evidence, count = Evidence.of(studies, effort), len(studies.historical)
        lone = count == 1 and isinstance(evidence.posterior, ClosedForm)

        def choose_one(evidence: Evidence, extents: Array) -> tuple[Family, Array, Array, Array]:
            evidence = evidence.cover(studies.weights(jnp.array([[0.01], [1.0]])))
            a0, status, error = (_best_weight if lone else _best_weights)(evidence, studies)
            a0 = jnp.where(extents > 0, a0, 0.0)
            a0 = jnp.where((a0 < 1e-15) | (a0 > 1 - 1e-15), jnp.round(a0), a0)
            return evidence.posterior, void(studies.weights(a0), status), status, error

        family, weights, status, error = map_batch(
            choose_one,
            [evidence, studies.extent],
            [evidence.batch_shape, studies.extent.shape[:-1]],
            evidence.cost or ELEMENT_COST * count**2,
        )
        return Choice.single(family.posterior(weights), studies, weights, status, error)


def _best_weight(evidence: Evidence, studies: Studies) -> tuple[Array, Array, Array]:
    """For one study in closed form: the root of the slope in log a0, beside the best try."""
    fixed = hold(evidence)

    def measure(evidence: Evidence, u: Array) -> Measure:
        return evidence.measure(studies.weights(jnp.exp(u)[None]))

    def slope(evidence: Evidence, u: Array) -> tuple[Array, Array]:
        found, change = value_and_slope(lambda u: measure(evidence, u), u)
        return change.log_normalizer, found.status

    def attempt(best: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        value, _, status = measure(fixed, tries[index])
        better = (status == 0) & (value > best[1])
        return (jnp.where(better, index, best[0]), jnp.where(better, value, best[1])), None

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        (rise, status), (bend, _) = value_and_slope(functools.partial(slope, fixed), u)
        # The prior is improper only below some a0. One quotient is computed once, where XLA would
        # repeat a value and a slope in each of their uses.
        rise = jnp.where(status == 0, rise, jnp.inf)
        rise = jnp.where(jnp.where(rise > 0, u >= 0, u <= _LOG_TRIES[-1]), 0.0, rise)
        return rise / jnp.where(bend < 0, bend, -1e-300), jnp.ones(()), None

    tries, nothing = jnp.asarray(_LOG_TRIES), (jnp.array(0), jnp.array(-jnp.inf))
    best = jax.lax.scan(attempt, nothing, jnp.arange(len(tries)))[0][0]
    high, start, low = (tries[jnp.clip(best + k, 0, len(tries) - 1)] for k in (-1, 0, 1))
    root, error, _ = newton(evaluate, start, tolerance=1e-6, low=low, high=high)
    at_end = (root == 0) | (root == _LOG_TRIES[-1])
    u = implicit(lambda u: jnp.where(at_end, u, slope(evidence, u)[0]), root)
    status = first(measure(fixed, root).status, unless(error < 1e-11, Status.NOT_CONVERGED))
    return jnp.exp(u)[None], status, jnp.zeros(())


def _best_weights(evidence: Evidence, studies: Studies) -> tuple[Array, Array, Array]:
    """The search is over angles u with a0 = sin²(u), in which 0 and 1 are ordinary points."""

    def height(evidence: Evidence, angles: Array) -> tuple[Array, tuple[Array, Array]]:
        value, error, status = evidence.measure(studies.weights(jnp.sin(angles) ** 2), moments=True)
        return value, (error, status)

    count, precision = len(studies.historical), evidence.posterior.precision
    best = _maximize(functools.partial(height, hold(evidence)), count, precision)
    angles = jax.lax.custom_root(
        lambda u: jax.grad(height, 1, has_aux=True)(evidence, u)[0],
        best.angles,
        lambda _, u: u,
        lambda linear, y: jnp.linalg.pinv(jax.jacfwd(linear)(y), rtol=1e-10) @ y,
    )
    status = first(best.status, unless(best.done, Status.NOT_CONVERGED))
    return jnp.sin(angles) ** 2, status, best.error


class _Best(NamedTuple):
    angles: Array
    value: Array
    step: Array
    error: Array
    status: Array
    done: Array


def _maximize(height: Callable[[Array], Any], count: int, precision: float) -> _Best:
    """Newton's method with step halving, after a few tries along the diagonal.

    Each pass of the loop evaluates `height` once, because that may place two sets of nodes.
    """

    def slope_of(angles: Array) -> tuple[Array, Any]:
        (value, extra), slope = jax.value_and_grad(height, has_aux=True)(angles)
        return slope, (value, slope, extra)

    def advance(state: tuple[_Best, Array]) -> tuple[_Best, Array]:
        best, index = state
        trying = index < len(_FIRST_TRIES)
        angles = jnp.where(trying, jnp.asarray(_FIRST_TRIES)[index], best.angles + best.step)
        hessian, (value, slope, (error, status)) = jax.jacfwd(slope_of, has_aux=True)(angles)
        bends, axes = jnp.linalg.eigh(-hessian)
        floor = 1e-9 * jnp.abs(bends).max() + 1e-10
        step = axes @ (slope @ axes / jnp.maximum(jnp.abs(bends), floor))
        step /= jnp.maximum(jnp.abs(step).max() / 0.5, 1.0)
        noise = jnp.where(
            trying, 0.0, 1e-14 * (100 + jnp.abs(value)) + jnp.minimum(error, precision)
        )
        usable = jnp.isfinite(step).all() & ((status == 0) | (status == Status.INACCURATE))
        better = (usable & (value > best.value - noise)) | (index == 0)
        new = _Best(angles, jnp.where(usable, value, -jnp.inf), step, error, status, best.done)
        best = jax.tree.map(
            lambda x, y: jnp.where(better, x, y),
            new,
            best._replace(step=jnp.where(trying, 1, 0.4) * best.step),
        )
        small = ~(jnp.abs(best.step).max() > precision**0.75) & (index >= len(_FIRST_TRIES) - 1)
        return best._replace(done=small), index + 1

    zeros = jnp.zeros(count)
    start = _Best(zeros, jnp.array(-jnp.inf), zeros, jnp.zeros(()), jnp.int32(0), jnp.array(False))
    best, _ = jax.lax.while_loop(
        lambda s: ~s[0].done & (s[1] < _MAX_STEPS), advance, (start, jnp.array(0))
    )
    return best._replace(angles=best.angles + best.step)
