"""The border between the caller and compiled code: float64 inside, NumPy out when eager."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import on_host
from jaxpost.runtime.devices import sharded_by_compiler
from jaxpost.runtime.program import Program, Signature, aligned_copy, read_only

Values: TypeAlias = Array | np.ndarray
"""A NumPy array while it is concrete, and a JAX array once it is traced."""

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")

# For each function. A program holds megabytes and hundreds of memory maps, which a process limits.
_PROGRAMS_KEPT = 48
_ON_HOST = (np.ndarray, np.generic)


def is_traced() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`, where float64 must already be on."""
    if on_host():
        return False
    # Switching it on here would be too late: the inputs have been rounded to float32.
    if not jax.enable_x64.value:
        raise JaxpostError(
            "Under jit, vmap or grad, jaxpost needs float64. Add this line at the top of your "
            'program: jax.config.update("jax_enable_x64", True)'
        )
    return True


def entry(
    fn: Callable[P, T],
    static_argnums: int | tuple[int, ...] = (),
    *,
    host: Callable[..., bool] | None = None,
) -> Callable[P, T]:
    """Compile `fn`. Called eagerly it runs in float64 and returns NumPy values.

    Args:
        fn: a function of pytrees.
        static_argnums: the arguments that are part of the program, as for `jax.jit`.
        host: says of the arguments of an eager call whether NumPy should run it, uncompiled.
    """
    nested = jax.jit(fn, static_argnums=static_argnums)
    statics = np.ravel(static_argnums).tolist()

    @functools.lru_cache(_PROGRAMS_KEPT)
    def program(*signature: Any) -> Program[T]:
        return Program(fn, Signature(*signature))

    @functools.wraps(fn)
    def call(*args: object) -> T:
        if is_traced():
            return sharded_by_compiler(nested, args)
        if host and host(*args):
            return run_on_host(fn, *args)
        variables = list(args)
        for position in statics:
            variables[position] = None
        leaves, tree = jax.tree_util.tree_flatten(variables)
        leaves = [leaf if hasattr(leaf, "shape") else np.asarray(leaf) for leaf in leaves]
        constants = tuple([(position, args[position]) for position in statics])
        kinds = tuple([(isinstance(x, _ON_HOST), x.shape, x.dtype) for x in leaves])
        return program(constants, tree, kinds)(leaves)

    return call  # type: ignore[return-value]


def run_on_host(fn: Callable[..., T], *args: object) -> T:
    # As in JAX, a NaN is a value like any other. A user's own JAX code still needs float64.
    with np.errstate(all="ignore"), jax.enable_x64(True):
        return jax.tree.map(lambda x: read_only(np.asarray(x))[()], fn(*args))


def host_entry(
    host: Callable[..., bool], static_argnums: int | tuple[int, ...] = ()
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`entry` as a decorator, for a function that is written against `jaxpost.runtime.arrays`."""
    return lambda fn: entry(fn, static_argnums, host=host)


def always(*_: object) -> bool:
    """The `host` of a function that NumPy runs whenever it is called eagerly."""
    return True


class lazy(Generic[T]):
    """A property that is computed when first asked for, and kept unless it holds tracers."""

    def __init__(self, compute: Callable[[Owner], T]) -> None:
        self.compute: Callable[..., T] = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self.compute(instance)
        if not is_traced():
            vars(instance)[self.name] = value
        return value


def computed(method: Callable[[Owner], T]) -> lazy[T]:
    """A lazy property whose body is compiled."""
    return lazy(entry(method))


def derived(method: Callable[[Owner], T]) -> lazy[T]:
    """Like `computed`, but on the host wherever its owner says that it `_suits_host`."""
    return lazy(entry(method, host=lambda owner: owner._suits_host()))


def has_tracers(tree: object) -> bool:
    if isinstance(tree, _ON_HOST):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def real(value: object, name: str) -> Array:
    """A float64 array. Concrete values are copied, so later changes to them go unseen."""
    if type(value) is float:  # The commonest input needs none of the checks.
        return aligned_copy(np.asarray(value))
    if is_traced() and has_tracers(value):
        return jnp.asarray(value, jnp.float64)
    if isinstance(value, np.ndarray):  # A broadcast view can be vast.
        limits.NUMBERS.check(value.size, name)
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value * 1.0, np.nan)
        return aligned_copy(np.asarray(value, np.float64))
    except (TypeError, ValueError):
        raise JaxpostError(
            f"{name} must be a number or an array of numbers, not {value!r:.60}."
        ) from None


def checked(value: object, name: str, low: float = -np.inf, high: float = np.inf) -> Array:
    """`real`, for a value that must lie in a range. If it is traced, it is NaN outside."""
    array = real(value, name)
    inside = (array >= low) & (array <= high)
    if has_tracers(array):
        return array * jnp.where(inside, 1.0, jnp.nan)
    if not inside.all():
        bad = array[~inside][0]
        allowed = f"at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
        problem = "is missing (NaN)" if math.isnan(bad) else f"must be {allowed}, not {bad:g}"
        raise JaxpostError(f"{name} {problem}.")
    return array


def namespace(*arrays: object) -> ModuleType:
    """NumPy for concrete arrays, which JAX could round to float32, and `jax.numpy` for tracers."""
    return jnp if has_tracers(arrays) else np


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that these broadcast to, or an error that names them."""
    if not any(shapes.values()):
        return ()
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise JaxpostError(
            f"Batch shapes do not broadcast: {listed}. Make them equal, or give each its own "
            "axis, as in r[:, None]."
        ) from None
    limits.MEMBERS.check(math.prod(shape), "The batch")
    return shape


def broadcast_reals(**values: object) -> dict[str, Array]:
    """The values as float64 arrays of one shape."""
    arrays = {name: real(value, name) for name, value in values.items()}
    shape = common_shape(**{name: array.shape for name, array in arrays.items()})
    return {
        name: array if array.shape == shape else namespace(array).broadcast_to(array, shape)
        for name, array in arrays.items()
    }
