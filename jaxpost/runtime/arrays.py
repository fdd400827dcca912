"""One array namespace and one set of loops: JAX's under a trace, and NumPy's and Python's outside.

Compiling takes seconds, and a small eager call takes milliseconds in NumPy. Code that is written
against this module serves both. It must never change an array in place, as `x += y` would.
"""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import find_top_trace
from jax.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T")
Row = TypeVar("Row")

Count: TypeAlias = int | Array
"""An integer, which may be traced."""
Index: TypeAlias = (
    int
    | np.integer
    | Array
    | np.ndarray
    | slice
    | tuple[int | slice | EllipsisType | Array | np.ndarray | None, ...]
    | list[int]
    | None
)
"""What may stand between the brackets of an array."""

with jax.core.eval_context():
    _NO_TRACE = find_top_trace(())


# Until it has freed a block this large, glibc returns each large temporary to the system, and
# NumPy spends most of its time in page faults.
np.empty(2**25 - 2**16, np.uint8)


def on_host() -> bool:
    """Whether code is being run, and not traced."""
    return find_top_trace(()) is _NO_TRACE


class _Either:
    def __init__(self, host: str, traced: str) -> None:
        self._load = functools.cache(lambda eager: importlib.import_module((traced, host)[eager]))

    def __getattribute__(self, name: str) -> object:
        # `__getattr__` would first pay for a failed lookup, and every step of a sum comes here.
        return getattr(object.__getattribute__(self, "_load")(on_host()), name)


if TYPE_CHECKING:
    from jax import numpy as xp
    from jax.scipy import special as special
else:
    xp, special = _Either("numpy", "jax.numpy"), _Either("scipy.special", "jax.scipy.special")

__all__ = ["special", "xp"]


def when_traced(
    wrap: Callable[..., Callable[..., T]], fn: Callable[P, T], **options: object
) -> Callable[P, T]:
    """`wrap(fn)` under a trace, as for `jax.jit`, and `fn` itself on the host."""
    wrapped = wrap(fn, **options)
    return functools.wraps(fn)(lambda *a, **k: (fn if on_host() else wrapped)(*a, **k))


def traced_once(fn: Callable[P, T]) -> Callable[P, T]:
    """Trace `fn` once, however many callers it has in one program."""
    return when_traced(jax.jit, fn)


def while_loop(proceed: Callable[[T], ArrayLike], step: Callable[[T], T], state: T) -> T:
    if not on_host():
        return jax.lax.while_loop(proceed, step, state)
    while proceed(state):
        state = step(state)
    return state


def fori_loop(start: Count, stop: Count, step: Callable[..., T], state: T) -> T:
    if not on_host():
        return jax.lax.fori_loop(start, stop, step, state)
    for index in range(start, stop):
        state = step(index, state)
    return state


def fold(step: Callable[[T, Row], T], state: T, xs: Row, *, unroll: bool = False) -> T:
    """`state = step(state, x)` for each row x of a tree."""
    if not on_host():
        return jax.lax.scan(lambda state, x: (step(state, x), None), state, xs, unroll=unroll)[0]
    return functools.reduce(step, _rows(xs), state)


def each(fn: Callable[[Row], T], xs: Row) -> T:
    """`fn` of each row of a tree, one after another."""
    if not on_host():
        return jax.lax.map(fn, xs)
    return jax.tree.map(lambda *ys: np.array(ys), *map(fn, _rows(xs)))


def _rows(tree: Row) -> Iterator[Row]:
    leaves, structure = jax.tree.flatten(tree)
    return (jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True))


def cond(condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """A condition that is already known traces only its own branch."""
    if isinstance(condition, jax.core.Tracer):
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def switch(index: Count, branches: Sequence[Callable[[], T]]) -> T:
    return branches[int(index)]() if on_host() else jax.lax.switch(index, branches)


def select(condition: ArrayLike, first: T, second: T) -> T:
    """`where` for trees, with the condition on their leading axes."""

    def pick(x: Array, y: Array) -> Array:
        spare = max(xp.ndim(x), xp.ndim(y)) - xp.ndim(condition)
        return xp.where(xp.reshape(condition, xp.shape(condition) + (1,) * spare), x, y)

    return jax.tree.map(pick, first, second)


def put(tree: T, index: Index, new: object) -> T:
    """A copy of the tree with one row of each leaf replaced."""

    def replace(old: Array, row: Array) -> ArrayLike:
        if not on_host():
            return jnp.asarray(old).at[index].set(row, mode="drop")
        copy = np.array(old)
        copy[index] = row
        return copy

    return jax.tree.map(replace, tree, new)


def blank(fn: Callable[..., T], *args: object) -> T:
    """Zeros like what `fn` gives, to start a traced loop with. A loop on the host needs none."""
    if on_host():
        return None  # type: ignore[return-value]
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(fn, *args))


def running_max(x: Array) -> Array:
    """The greatest value so far, along the last axis."""
    return np.maximum.accumulate(x, -1) if on_host() else jax.lax.cummax(x, x.ndim - 1)  # type: ignore[return-value]


def extremes(x: Array, axis: int) -> tuple[Array, Array]:
    """The least and the greatest value that is not NaN."""
    if on_host():  # Unlike `nanmin`, these do not warn if all are NaN.
        return np.fmin.reduce(x, axis), np.fmax.reduce(x, axis)  # type: ignore[return-value]
    return jnp.nanmin(x, axis), jnp.nanmax(x, axis)


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    top = _top(x, axis)
    return xp.log(xp.exp(x - top).sum(axis)) + top.squeeze(axis)


def softmax(x: Array, axis: int = -1) -> Array:
    shares = xp.exp(x - _top(x, axis))
    return shares * (1 / shares.sum(axis, keepdims=True))


def _top(x: Array, axis: int) -> Array:
    top = xp.maximum(x.max(axis, keepdims=True), -1e300)
    return top if on_host() else jax.lax.stop_gradient(top)


def cholesky(matrix: Array) -> Array:
    """NaN if the matrix is not positive definite."""
    return _or_nan(xp.linalg.cholesky, matrix)


def inverse(matrix: Array) -> Array:
    """Not finite if the matrix is singular."""
    return _or_nan(xp.linalg.inv, matrix)


def nearest_rotation(matrix: Array) -> Array:
    left, _, right = xp.linalg.svd(matrix)
    return left @ right


def _or_nan(factorize: Callable[[Array], Array], matrix: Array) -> Array:
    try:
        return factorize(matrix)
    except np.linalg.LinAlgError:  # NumPy gives up on the whole batch.
        if matrix.ndim == 2:
            return matrix * np.nan
        return xp.stack([_or_nan(factorize, one) for one in matrix])


def tally(index: Array, weights: Array, length: int) -> Array:
    """The sum of the weights at each index."""
    if on_host():
        return np.bincount(index, weights, length)  # type: ignore[return-value]
    return (
        jnp.zeros(length)
        .at[index]
        .add(weights, mode="promise_in_bounds", wrap_negative_indices=False)
    )


def in_use(tree: T, count: Count) -> T:
    """The first rows of each leaf. Under a trace shapes are fixed, and so the rest stay too."""
    return jax.tree.map(lambda x: x[:count], tree) if on_host() else tree


def anywhere(flags: Array) -> Array:
    """Whether any flag is set, over a `vmap` too, so that a branch on it is not run both ways."""
    return largest_in_batch(1 * flags.any()) > 0


def largest_in_batch(count: Array) -> Array:
    """Under `vmap`, one count for all members, so that a loop or a branch on it stays one."""
    return count if on_host() else _largest(count)


@jax.custom_batching.custom_vmap
def _largest(count: Array) -> Array:
    return count


@_largest.def_vmap
def _largest_of_members(_: int, __: object, counts: Array) -> tuple[Array, bool]:
    return _largest(counts.max(initial=0)), False


def each_in_use(fn: Callable[[Array], T], room: int, count: Count) -> T:
    """`fn` of each index below `count`, in rows. Under a trace, there is `room` for more."""
    if on_host() or room == 1:
        return each(fn, xp.arange(room))
    rows = jax.tree.map(lambda x: jnp.stack([x] * room), blank(fn, jnp.array(0)))
    return fori_loop(0, count, lambda index, rows: put(rows, index, fn(index)), rows)
