"""Between a parameter as the user sees it (a scalar, an array, a pytree) and a flat vector."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import common_shape, namespace, real


def as_arrays(tree: object, name: str) -> Any:
    """Float64 leaves, where a list or tuple of plain numbers is one array."""

    def is_array(node: object) -> bool:
        if type(node) is list or type(node) is tuple:  # A named tuple is a pytree.
            return all(np.isscalar(x) or is_array(x) for x in node)
        return False

    return jax.tree.map(lambda leaf: real(leaf, name), tree, is_leaf=is_array)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The pytree structure of one parameter, and the shape of each leaf."""

    structure: PyTreeDef
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, example: object) -> "Layout":
        leaves, structure = jax.tree.flatten(example)
        return cls(structure, tuple(np.shape(leaf) for leaf in leaves))

    @classmethod
    def array(cls, *shape: int) -> "Layout":
        return cls(jax.tree.structure(0), (shape,))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def ravel(self, tree: object, name: str = "x") -> Array:
        """Shape (*batch, size). One number stands for all the coordinates below it."""
        if np.isscalar(tree) or getattr(tree, "shape", None) == ():
            tree = self.structure.unflatten([tree] * len(self.shapes))
        try:
            leaves = [real(leaf, name) for leaf in self.structure.flatten_up_to(tree)]
        except ValueError as error:
            raise JaxpostError(f"{name} does not match the parameter, {self}: {error}") from None
        xp = namespace(leaves)
        pieces = []
        for leaf, shape in zip(leaves, self.shapes, strict=True):
            full = common_shape(**{name: leaf.shape, "the parameter": shape})
            batch = full[: len(full) - len(shape)]
            pieces.append(xp.broadcast_to(leaf, full).reshape(*batch, math.prod(shape)))
        batch = np.broadcast_shapes(*(piece.shape[:-1] for piece in pieces))
        return xp.concatenate([xp.broadcast_to(p, batch + p.shape[-1:]) for p in pieces], -1)

    def unravel(self, flat: Array) -> Any:
        """The parameter, with the leading axes of `flat` at the front of each leaf."""
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        pieces = xp.split(flat, ends[:-1], axis=-1) if len(ends) > 1 else [flat]
        return self.structure.unflatten(
            piece.reshape(flat.shape[:-1] + shape)
            for piece, shape in zip(pieces, self.shapes, strict=True)
        )

    def __str__(self) -> str:
        return f"of shape {self.structure.unflatten(self.shapes)}"


SCALAR = Layout.array()
