"""Safeguarded Newton for increasing functions, with implicit derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpost.numerics.autodiff import hold, value_and_slope

_MAX_STEPS = 120
FIRST_REACH = 8.0


def newton(
    evaluate: Callable[[Array], tuple[Array, Array, Any]],
    start: Array,
    *,
    tolerance: float,
    low: ArrayLike = -jnp.inf,
    high: ArrayLike = jnp.inf,
    last: ArrayLike = FIRST_REACH,
    extra: Any = None,
) -> tuple[Array, Array, Any]:
    """Find, elementwise, where an increasing function is zero. Not differentiable.

    Args:
        evaluate: gives the function, its slope, and something like `extra`.
        start: the first guess, in units where 1 is a moderate step.
        tolerance: stop after a Newton step this short, which leaves about its square as the
            error. Bisection goes on until that square.
        last: the length of the step that led to `start`, if there was one.

    Returns:
        The root, an estimate of its error, and the `extra` of the last evaluation.
    """

    def unfinished(state: tuple[Any, ...]) -> Array:
        count, _, _, _, last, _ = state
        return (count < _MAX_STEPS) & jnp.any(last > tolerance)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, x, low, high, last, _ = state
        value, slope, extra = evaluate(x)
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        bracketed = jnp.isfinite(high - low)
        step = jnp.where(value == 0, 0.0, -value / slope)
        # Inside a bracket, steps must shrink, or Newton could cycle. Outside, they may double.
        reach = jnp.where(bracketed, 0.9 * last, jnp.maximum(2 * last, FIRST_REACH))
        trusted = (low <= x + step) & (x + step <= high) & (jnp.abs(step) <= reach)
        fallback = jnp.where(bracketed, (low + high) / 2 - x, jnp.where(value < 0, reach, -reach))
        step = jnp.where(trusted, step, fallback)
        # A bisection, or a step on a cliff, leaves its own length as the error, not its square.
        size = jnp.abs(step)
        final = trusted & (jnp.abs(value) < 0.1)
        size = jnp.where(final | (size < tolerance**2), size, jnp.maximum(size, 2 * tolerance))
        size = jnp.where(jnp.isnan(value), jnp.nan, size)
        moving = last > tolerance
        x, last = jnp.where(moving, x + step, x), jnp.where(moving, size, last)
        return count + 1, x, low, high, last, extra

    filled = (jnp.full_like(start, value) for value in (low, high, last))
    state: tuple[Any, ...] = (0, start, *filled, extra)
    _, root, _, _, step, extra = jax.lax.while_loop(unfinished, advance, state)
    return root, step**2, extra


def implicit(residual: Callable[[Array], Array], root: Array) -> Array:
    """Give an elementwise root of `residual` its derivatives, of every order and in both modes."""
    return jax.lax.custom_root(
        residual, hold(root), lambda _, x: x, lambda linear, y: y / linear(jnp.ones_like(y))
    )


def invert(
    fn: Callable[[Any, Array], Array], parameters: Any, start: Array, **bounds: Any
) -> Array:
    """The differentiable root in x of `fn(parameters, x)`, which increases elementwise."""
    fixed = hold(parameters)

    def evaluate(x: Array) -> tuple[Array, Array, None]:
        return *value_and_slope(lambda x: fn(fixed, x), x), None

    root, error, _ = newton(evaluate, hold(start), tolerance=1e-7, **hold(bounds))
    return implicit(lambda x: fn(parameters, x), jnp.where(error < 1e-12, root, jnp.nan))
