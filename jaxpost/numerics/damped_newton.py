"""Minimize a function of a vector by Newton's method, shortening each step that fails."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.runtime.arrays import on_host, select, while_loop, xp


class Iterate(NamedTuple):
    """What a caller finds at one point."""

    point: Array
    value: Array
    """Infinite if the point is unusable."""
    noise: Array
    """A rise in the value that is smaller than this is no failure."""
    step: Array
    length: Array
    """The share of the step to take."""
    least_gain: Array
    """How far a whole step must lower the value."""
    error: Array
    """The caller's own measure of inaccuracy, which the search only carries along."""

    @classmethod
    def blank(cls, point: Array) -> "Iterate":
        zero = xp.zeros(())
        return cls(point, zero + np.inf, zero, xp.zeros_like(point), zero, zero, zero)

    @property
    def move(self) -> Array:
        return self.length * self.step


class _Descent(NamedTuple):
    best: Iterate
    steps: Array


def descend(
    expand: Callable[[Array], Iterate],
    start: Array,
    *,
    unfinished: Callable[[Iterate], Array],
    shrink: float,
    max_steps: int,
) -> Iterate:
    """Step downhill from `start`, with one evaluation for each step. Not differentiable.

    Args:
        expand: evaluates a point, and proposes the step from there.
        start: the first point.
        unfinished: whether to go on from the best point so far.
        shrink: what a step that failed is multiplied by, before it is tried again.
        max_steps: the most evaluations.

    Returns:
        The best point, with the step that would have come next.
    """

    def proceed(state: _Descent) -> Array:
        return (state.steps == 0) | (unfinished(state.best) & (state.steps < max_steps))

    def advance(state: _Descent) -> _Descent:
        best = state.best
        new = expand(best.point + best.move)
        better = new.value < best.value - best.length * best.least_gain + new.noise
        shorter = best._replace(length=shrink * best.length)
        return _Descent(select(better | (state.steps == 0), new, shorter), state.steps + 1)

    return while_loop(proceed, advance, _Descent(Iterate.blank(start), xp.int32(0))).best


def implicit_optimum(
    objective: Callable[[Array], Array], point: Array, solve: Callable[[Array, Array], Array]
) -> Array:
    """Give a stationary point its derivatives. `solve(hessian, y)` solves a linear system."""
    if on_host():
        return point
    return jax.lax.custom_root(
        jax.grad(objective), point, lambda _, x: x, lambda along, y: solve(jax.jacfwd(along)(y), y)
    )
