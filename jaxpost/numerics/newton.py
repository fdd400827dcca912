"""Safeguarded Newton for increasing functions, with implicit derivatives."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.runtime.arrays import on_host, while_loop, xp
from jaxpost.runtime.autodiff import hold, value_and_slope

T = TypeVar("T")

_MAX_STEPS = 120
FIRST_REACH = 8.0


class ScalarRoot(NamedTuple, Generic[T]):
    x: Array
    error: Array
    extra: T | None
    """That of the last evaluation."""


class _Bracket(NamedTuple, Generic[T]):
    steps: int
    x: Array
    low: Array
    high: Array
    last: Array
    """The length of the last step."""
    extra: T | None


def newton(
    evaluate: Callable[[Array], tuple[Array, Array, T]],
    start: Array,
    *,
    tolerance: float,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
    last: ArrayLike = FIRST_REACH,
    extra: T | None = None,
) -> ScalarRoot[T]:
    """Find, elementwise, where an increasing function is zero. Not differentiable.

    Args:
        evaluate: gives the function, its slope, and something like `extra`.
        start: the first guess, in units where 1 is a moderate step.
        tolerance: stop after a Newton step this short, which leaves about its square as the
            error. Bisection goes on until that square.
        low: a lower bound on the root.
        high: an upper bound.
        last: the length of the step that led to `start`, if there was one.
        extra: a tree with the shapes of what else `evaluate` gives.

    Returns:
        The root, an estimate of its error, and the `extra` of the last evaluation.
    """

    def unfinished(state: _Bracket[T]) -> Array:
        return (state.steps < _MAX_STEPS) & xp.any(state.last > tolerance)

    def advance(state: _Bracket[T]) -> _Bracket[T]:
        x, last = state.x, state.last
        value, slope, extra = evaluate(x)
        low, high = xp.where(value < 0, x, state.low), xp.where(value < 0, state.high, x)
        bracketed = xp.isfinite(high - low)
        step = xp.where(value == 0, 0.0, -value / slope)
        # Inside a bracket, steps must shrink, or Newton could cycle. Outside, they may double.
        reach = xp.where(bracketed, 0.9 * last, xp.maximum(2 * last, FIRST_REACH))
        trusted = (low <= x + step) & (x + step <= high) & (xp.abs(step) <= reach)
        fallback = xp.where(bracketed, (low + high) / 2 - x, xp.where(value < 0, reach, -reach))
        step = xp.where(trusted, step, fallback)
        # A bisection, or a step on a cliff, leaves its own length as the error, not its square.
        size = xp.abs(step)
        final = trusted & (xp.abs(value) < 0.1)
        size = xp.where(final | (size < tolerance**2), size, xp.maximum(size, 2 * tolerance))
        size = xp.where(xp.isnan(value), np.nan, size)
        moving = last > tolerance
        x, last = xp.where(moving, x + step, x), xp.where(moving, size, last)
        return _Bracket(state.steps + 1, x, low, high, last, extra)

    low, high, last = (xp.full_like(start, value) for value in (low, high, last))
    found = while_loop(unfinished, advance, _Bracket(0, start, low, high, last, extra))
    return ScalarRoot(found.x, found.last**2, found.extra)


def implicit(residual: Callable[[Array], Array], root: Array) -> Array:
    """Give an elementwise root of `residual` its derivatives, of every order and in both modes."""
    if on_host():
        return root
    return jax.lax.custom_root(
        residual, hold(root), lambda _, x: x, lambda linear, y: y / linear(xp.ones_like(y))
    )


def invert(
    fn: Callable[[T, Array], Array],
    parameters: T,
    start: Array,
    *,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
) -> Array:
    """The differentiable root in x of `fn(parameters, x)`, which increases elementwise."""
    fixed = hold(parameters)

    def evaluate(x: Array) -> tuple[Array, Array, None]:
        return *value_and_slope(lambda x: fn(fixed, x), x), None

    root = newton(evaluate, hold(start), tolerance=1e-7, low=hold(low), high=hold(high))
    return implicit(lambda x: fn(parameters, x), xp.where(root.error < 1e-12, root.x, np.nan))
