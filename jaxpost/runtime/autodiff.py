"""Small tools for derivatives. Nothing on the host is differentiated, so there they do little."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
from jax import Array

from jaxpost.runtime.arrays import on_host, when_traced, xp

T = TypeVar("T")
Elementwise: TypeAlias = Callable[[Array], Array]

_STEP = 2.0**-7


def value_and_slope(fn: Elementwise, x: Array) -> tuple[Array, Array]:
    """An elementwise function and its derivative, in forward mode. See `taylor` for the host."""
    return taylor(fn, x)[:2] if on_host() else _forward(fn, x)


def _forward(fn: Callable[[Array], T], x: Array) -> tuple[T, T]:
    return jax.jvp(fn, (x,), (xp.ones_like(x),))


def derivative(fn: Elementwise) -> Elementwise:
    return lambda x: value_and_slope(fn, x)[1]


def taylor(fn: Elementwise, x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function and two derivatives, in units of x where 1 is a moderate step.

    On the host they are differences of the fourth order, good to about nine digits.
    """
    if not on_host():
        (value, slope), (_, bend) = _forward(lambda x: _forward(fn, x), x)
        return value, slope, bend
    a, b, value, c, d = (fn(x + k * _STEP) for k in range(-2, 3))
    slope = (8 * (c - b) - (d - a)) / (12 * _STEP)
    return value, slope, (16 * (c + b) - (d + a) - 30 * value) / (12 * _STEP**2)


def with_slope(slope: Elementwise) -> Callable[[Elementwise], Elementwise]:
    """Give an elementwise function a formula for its derivative."""

    def differentiable(fn: Elementwise) -> Elementwise:
        custom = jax.custom_jvp(fn)
        custom.defjvps(lambda tangent, _, x: tangent * slope(x))
        return custom

    return lambda fn: when_traced(differentiable, fn)


def graft(value: T, twin: Callable[[], T]) -> T:
    """`value`, with the derivatives of `twin()`, which equals it.

    When nothing is differentiated, XLA drops the computation of the twin.
    """
    return value if on_host() else _graft(value, twin())


@jax.custom_jvp
def _graft(value: T, twin: T) -> T:
    return value


@_graft.defjvp
def _graft_jvp(primals: tuple[T, T], tangents: tuple[T, T]) -> tuple[T, T]:
    return _graft(*primals), tangents[1]


def hold(tree: T) -> T:
    """The tree as a constant."""
    return tree if on_host() else jax.lax.stop_gradient(tree)
