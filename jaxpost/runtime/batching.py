"""Map code that is written for one problem over batches that broadcast.

A batched tree has its batch shape at the front of every leaf.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxpost.runtime.arrays import Index, each, on_host, xp
from jaxpost.runtime.devices import block_elements, spread, spread_count

Shape = tuple[int, ...]
T = TypeVar("T")
X = TypeVar("X")
Y = TypeVar("Y")

_KEPT = "kept"
# NumPy makes every temporary, and they should stay in the cache.
_HOST_BLOCK = 2**19
_SMALL_BATCH = 2**14


def blocked_map(
    fn: Callable[[X], Y], xs: X, cost: int, *, wide: bool = False, as_written: bool = False
) -> Y:
    """`vmap` in blocks of bounded memory, where one call of `fn` makes `cost` numbers.

    In a compiled eager call, more than one block is shared among the devices. The host takes one
    row at a time, unless `fn` is `wide`: written to take a leading axis as well. With
    `as_written`, traced code uses that form too, for its layout.
    """
    if on_host():
        size = max(1, _HOST_BLOCK // max(cost, 16))
        return in_blocks(fn, xs, size=size) if wide else each(fn, xs)
    count = len(jax.tree.leaves(xs)[0])
    if count == 1:
        return jax.tree.map(lambda y: y[None], fn(jax.tree.map(lambda x: x[0], xs)))
    blocks, size = _blocks(count, cost)
    of_block = fn if as_written else jax.vmap(fn)
    if size == count:
        return of_block(xs)
    if 1 < (shares := spread_count()) <= count:
        padded = _pad(xs, -(-count // shares) * shares)
        of_share = functools.partial(blocked_map, fn, cost=cost, as_written=as_written)
        return take(spread(of_share, padded), slice(count))
    if size == 1:
        return each(_checkpoint(fn), xs)
    # Padding, unlike the remainder of `lax.map`, does not compile `fn` a second time.
    folded = reshape_batch(_pad(xs, blocks * size), (0,), (blocks, size))
    ys = each(_checkpoint(of_block), folded)
    return take(reshape_batch(ys, (0, 0), (blocks * size,)), slice(count))


def in_blocks(fn: Callable[[X], Y], xs: X, *, size: int, pad: bool = False, axis: int = 0) -> Y:
    """On the host, `fn` of the rows of a tree, `size` at a time, with results joined along `axis`.

    With `pad`, the last row is repeated to fill the last block, so a compiled `fn` sees one shape.
    A scalar result stands for every row of its block.
    """
    leaves, structure = jax.tree.flatten(xs)
    count = len(leaves[0])

    def block(start: int) -> X:
        stop = start + size
        rows = np.arange(start, stop).clip(max=count - 1) if pad else slice(start, stop)
        return jax.tree.unflatten(structure, [x[rows] for x in leaves])

    def join(*ys: np.ndarray) -> np.ndarray:
        if np.ndim(ys[0]) == 0:
            return np.repeat(ys, size)[:count]
        joined = np.concatenate(ys, axis) if ys[1:] else ys[0]
        return joined.swapaxes(0, axis)[:count].swapaxes(0, axis) if pad else joined

    return jax.tree.map(join, *(fn(block(start)) for start in range(0, max(count, 1), size)))


def _pad(xs: X, count: int) -> X:
    return jax.tree.map(
        lambda x: xp.pad(x, [(0, count - len(x))] + [(0, 0)] * (x.ndim - 1), mode="edge"), xs
    )


def keep(x: Array) -> Array:
    """Mark the small result of a long search, so that reverse mode does not search again."""
    return x if on_host() else checkpoint_name(x, _KEPT)


def _checkpoint(fn: Callable[[X], Y]) -> Callable[[X], Y]:
    return jax.checkpoint(fn, policy=jax.checkpoint_policies.save_only_these_names(_KEPT))


def _blocks(count: int, cost: int) -> tuple[int, int]:
    """How many blocks, and their size."""
    if count == 0:
        return 1, 0
    fewest = -(-count // max(1, block_elements() // max(cost, 1)))
    # XLA vectorizes a loop that it shares between cores only if the shares are equal.
    multiple = 16 if count // fewest >= 4096 else 1
    for blocks in range(fewest, 2 * fewest):
        if count % (blocks * multiple) == 0:
            return blocks, count // blocks
    return fewest, -(-count // (fewest * multiple)) * multiple


def is_small(*shapes: Shape) -> bool:
    """Whether NumPy finishes formulas on this batch long before XLA would have compiled them."""
    return 0 < math.prod(np.broadcast_shapes(*shapes)) <= _SMALL_BATCH


def take(tree: T, index: Index) -> T:
    return jax.tree.map(lambda x: x[index], tree)


def reshape_batch(tree: T, old: Shape, new: Shape) -> T:
    if old == new and on_host():
        return tree
    return jax.tree.map(lambda x: xp.reshape(x, new + xp.shape(x)[len(old) :]), tree)


def pad_batch(tree: T, shape: Shape, ndim: int) -> T:
    """Prepend axes of size 1, so that the batch stays aligned when the caller's `vmap` adds one."""
    return reshape_batch(tree, shape, (1,) * (ndim - len(shape)) + shape)


def broadcast_batch(tree: T, old: Shape, new: Shape) -> T:
    if old == new and on_host():
        return tree
    return jax.tree.map(lambda x: xp.broadcast_to(x, new + xp.shape(x)[len(old) :]), tree)


def map_batch(
    fn: Callable[..., Y],
    trees: Sequence[object],
    shapes: Sequence[Shape],
    cost: int = 0,
    *,
    wide: bool = False,
) -> Y:
    """Apply `fn` to each member of the broadcast batch. Unbatched trees are shared, not copied."""
    batch = np.broadcast_shapes(*shapes)
    mapped = {
        i: reshape_batch(broadcast_batch(tree, shape, batch), batch, (math.prod(batch),))
        for i, (tree, shape) in enumerate(zip(trees, shapes, strict=True))
        if math.prod(shape) != 1
    }

    def call(member: dict[int, object]) -> Y:
        return fn(
            *(
                member[i] if i in member else reshape_batch(tree, shape, ())
                for i, (tree, shape) in enumerate(zip(trees, shapes, strict=True))
            )
        )

    if not mapped:
        return reshape_batch(call({}), (), batch)
    return reshape_batch(blocked_map(call, mapped, cost, wide=wide), (0,), batch)


class Nest:
    """Sort broadcast axes into an outer and an inner loop.

    The outer loop runs over the axes on which `outer` varies, so that work which depends on it
    alone, such as a table of the path, is done once for a whole inner loop.
    """

    def __init__(self, outer: Shape, inner: Shape) -> None:
        self.shape = np.broadcast_shapes(outer, inner)
        self.outer = (1,) * (len(self.shape) - len(outer)) + outer
        self.order = sorted(range(len(self.shape)), key=lambda axis: self.outer[axis] == 1)
        self.sizes = (
            math.prod(outer),
            math.prod(n for n, m in zip(self.shape, self.outer, strict=True) if m == 1),
        )

    def split(self, x: Array, event_ndim: int = 0) -> Array:
        """Reshape to (outer, inner, *event)."""
        event = xp.shape(x)[xp.ndim(x) - event_ndim :]
        x = xp.broadcast_to(x, self.shape + event)
        return xp.moveaxis(x, self.order, range(len(self.order))).reshape(self.sizes + event)

    def join(self, y: Array) -> Array:
        """Undo `split`."""
        y = y.reshape(tuple(self.shape[axis] for axis in self.order) + y.shape[2:])
        return xp.moveaxis(y, range(len(self.order)), self.order)


def sweep(
    fn: Callable[[T, X], Y],
    tree: T,
    tree_shape: Shape,
    values: X,
    values_shape: Shape,
    cost: int = 0,
    *,
    elementwise: bool = False,
) -> Y:
    """Call `fn(member, its values)` for each member of `tree`, with the values along one axis.

    If `fn` is `elementwise`, the host may give it as many members as values, in pairs.
    """
    nest = Nest(tree_shape, values_shape)
    split = jax.tree.map(lambda x: nest.split(x, xp.ndim(x) - len(values_shape)), values)
    if nest.sizes[0] == 1:
        results = fn(reshape_batch(tree, tree_shape, ()), take(split, 0))
        return jax.tree.map(lambda y: nest.join(y[None]), results)
    members = reshape_batch(tree, tree_shape, nest.sizes[:1])
    if elementwise and on_host() and nest.sizes[1] == 1 and is_small(tree_shape):
        results = fn(members, take(split, np.s_[:, 0]))
        return jax.tree.map(lambda y: nest.join(y[:, None]), results)
    results = blocked_map(lambda pair: fn(*pair), (members, split), cost * nest.sizes[1])
    return jax.tree.map(nest.join, results)
