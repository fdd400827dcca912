"""Small tools for derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def value_and_slope(fn: Callable[[Array], Any], x: Array) -> tuple[Any, Any]:
    """An elementwise function and its derivative, in forward mode."""
    return jax.jvp(fn, (x,), (jnp.ones_like(x),))


def derivative(fn: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: value_and_slope(fn, x)[1]


@jax.custom_jvp
def graft(value: Any, twin: Any) -> Any:
    """`value`, with the derivatives of `twin`, which equals it.

    When nothing is differentiated, XLA drops the computation of `twin`.
    """
    return value


@graft.defjvp
def _graft_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    return graft(*primals), tangents[1]


def hold(tree: Any) -> Any:
    """The tree as a constant."""
    return jax.lax.stop_gradient(tree)
