"""An eager call of a compiled function, in which all small arrays travel as one vector.

Each array that crosses to or from a device costs about as much as a whole closed-form solve.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from jaxpost.runtime.devices import one_at_a_time, spreading

T = TypeVar("T")

_SMALL, _WORTH_KEEPING = 256, 2**14
_EXACT_IN_FLOAT64 = (np.float64, np.int32, np.uint32, np.bool_)


class Signature(NamedTuple):
    """All that a call's compiled code depends on, besides the function."""

    constants: tuple[tuple[int, object], ...]
    """The static arguments, with their positions."""
    tree: PyTreeDef
    leaves: tuple[tuple[bool, tuple[int, ...], np.dtype], ...]
    """Whether each is on the host, and its shape and dtype."""


class Packing:
    """Where each leaf is in a list of buffers, of which the first holds the small ones."""

    def __init__(self, leaves: Sequence[tuple[int, tuple[int, ...], np.dtype | None]]) -> None:
        """Each leaf that travels is given by its index, its shape and, to be packed, its dtype."""
        self.small: list[tuple[int, int | slice, tuple[int, ...], type | None]] = []
        self.large: list[int] = []
        start = 0
        for index, shape, dtype in leaves:
            size = math.prod(shape)
            if size <= _SMALL and dtype is not None and dtype in _EXACT_IN_FLOAT64:
                where = slice(start, start + size) if shape else start
                self.small.append(
                    (index, where, shape, None if dtype == np.float64 else dtype.type)
                )
                start += size
            else:
                self.large.append(index)

    def pack(self, leaves: Sequence[T], join: Callable[[list[T]], T]) -> list[T | None]:
        small = [leaves[slot[0]] for slot in self.small]
        return [join(small) if small else None, *[leaves[index] for index in self.large]]

    def unpack(self, buffers: Sequence[Any], leaves: list[Any]) -> list[Any]:
        """Fill in the leaves."""
        vector = buffers[0]
        for index, where, shape, kind in self.small:
            leaf = vector[where].reshape(shape) if shape else vector[where]
            leaves[index] = leaf if kind is None else leaf.astype(kind)
        for index, buffer in zip(self.large, buffers[1:], strict=True):
            leaves[index] = buffer
        return leaves


class Outputs(NamedTuple):
    tree: PyTreeDef
    packing: Packing
    repeats: list[tuple[int, int]]
    """Leaves that need not travel, each with the earlier one that it is. Inputs count first."""


class Program(Generic[T]):
    """`fn` for one signature."""

    outputs: Outputs
    """Known once `run` has been traced."""

    def __init__(self, fn: Callable[..., T], signature: Signature) -> None:
        self.inputs = Packing(
            [
                (index, shape, dtype if on_host else None)
                for index, (on_host, shape, dtype) in enumerate(signature.leaves)
            ]
        )

        # A cycle would keep the executable until the garbage collector's next full pass.
        own = weakref.proxy(self)

        def run(*buffers: jax.Array) -> list[jax.Array | None]:
            leaves = own.inputs.unpack(buffers, [None] * len(signature.leaves))
            args = signature.tree.unflatten(leaves)
            for position, constant in signature.constants:
                args[position] = constant
            return spreading(lambda: own._pack_result(fn(*args), leaves))

        run.__name__ = getattr(fn, "__name__", "run")
        self.run = jax.jit(run)

    def _pack_result(self, result: T, inputs: list[jax.Array]) -> list[jax.Array | None]:
        outputs, tree = jax.tree.flatten(result)
        leaves = [*inputs, *map(jnp.asarray, outputs)]
        firsts: dict[int, int] = {}
        origins = [firsts.setdefault(id(leaf), index) for index, leaf in enumerate(leaves)]
        new = range(len(inputs), len(leaves))
        packing = Packing([(i, leaves[i].shape, leaves[i].dtype) for i in new if origins[i] == i])
        self.outputs = Outputs(tree, packing, [(i, origins[i]) for i in new if origins[i] != i])
        return packing.pack(
            leaves, lambda xs: jnp.concatenate([x.ravel() for x in xs], dtype=float)
        )

    def __call__(self, inputs: list[Any]) -> T:
        """The result, as NumPy values."""
        with jax.enable_x64(True), one_at_a_time:
            buffers = self.inputs.pack(inputs, _join)
            buffers = [np.asarray(x)[()] for x in self.run(*buffers)]
        tree, packing, repeats = self.outputs
        leaves = packing.unpack(buffers, inputs + [None] * tree.num_leaves)
        for index, origin in repeats:
            leaf = np.asarray(leaves[origin])
            leaves[index] = read_only(leaf) if leaf.ndim else leaf[()]
        return tree.unflatten(leaves[len(inputs) :])


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, axis=None, dtype=np.float64)


def aligned_copy(array: np.ndarray) -> Any:
    """A fixed copy that XLA on a CPU can read where it is, at an address divisible by 64."""
    if array.size <= _SMALL:
        copy = array.copy()
        copy.setflags(write=False)
        return copy
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % 64)
    copy[...] = array
    return read_only(copy)


def resident(tree: T) -> T:
    """The tree with its large arrays on the device, for arguments that many calls share."""
    with jax.enable_x64(True):
        return jax.tree.map(lambda x: jax.device_put(x) if np.size(x) > _WORTH_KEEPING else x, tree)


def read_only(array: T) -> T:
    """Inputs and results share their memory, so none of them may be changed in place."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.setflags(write=False)
    return array
