"""Functions of scalars that take many steps: over large arrays, and in reverse mode."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxpost.runtime.arrays import each, on_host, xp
from jaxpost.runtime.batching import map_batch

T = TypeVar("T")

# A block's temporaries stay in the cache, and one slow element holds up only its own block.
ELEMENT_COST = 256


def elementwise(fn: Callable[..., T], *trees: object) -> T:
    """`fn` at each element. The leaves of a tree share a shape, and the trees broadcast."""
    if on_host():
        return fn(*trees)
    return map_batch(
        fn, trees, [xp.shape(jax.tree.leaves(tree)[0]) for tree in trees], ELEMENT_COST
    )


def by_partials(
    fn: Callable[..., Array],
    twin: Callable[..., Array],
    last_partial: Callable[..., Array] | None = None,
) -> Callable[..., Array]:
    """A function of scalars whose derivatives, of every order, are all taken in forward mode.

    Reverse mode then keeps nothing but those derivatives, however long the function's loops.

    Args:
        twin: the same function, in a form whose derivative compiles sooner.
        last_partial: the derivative in the last argument, if there is a formula for it.
    """
    wrapped = jax.custom_jvp(fn)

    def partial(moved: list[int], *args: object) -> Array:
        """The last argument says in which of the `moved` leaves of the others."""
        leaves, structure = jax.tree.flatten(args[:-1])

        def along(*values: Array) -> Array:
            given = dict(enumerate(leaves)) | dict(zip(moved, values, strict=True))
            return twin(*jax.tree.unflatten(structure, given.values()))

        steps = [1.0 * (args[-1] == index) for index in moved]
        return jax.jvp(along, [leaves[index] for index in moved], steps)[1]

    def jvp(args: tuple[object, ...], tangents: tuple[object, ...]) -> tuple[Array, Array]:
        steps = jax.tree.leaves(tangents)
        moved = [index for index, step in enumerate(steps) if not isinstance(step, SymbolicZero)]
        total = xp.zeros(())
        if last_partial and len(steps) - 1 in moved:
            total = total + steps[moved.pop()] * last_partial(*args)
        if moved:  # A loop compiles one derivative for all the leaves.
            plain = functools.partial(partial, moved)
            slope = by_partials(plain, plain)
            slopes = each(lambda index: slope(*args, index), xp.array(moved))
            total = total + sum(steps[index] * slopes[k] for k, index in enumerate(moved))
        return wrapped(*args), total

    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped
