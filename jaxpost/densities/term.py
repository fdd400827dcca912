"""Terms: the log densities and log-likelihoods that engines weight, add and integrate."""

import abc
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import blocked_map
from jaxpost.runtime.module import Module, static
from jaxpost.runtime.staging import Staged


class Warp(Module):
    """A smooth map from all of R^d onto a support in which one parameter bounds another."""

    constrain: Staged
    """Gives the point, and the log of the Jacobian's determinant."""
    release: Staged
    moved: Array
    """The coordinates whose bounds vary. Each of the others is `Box.constrain` of its own z."""


class Term(Module, abc.ABC):
    """The log of a non-negative function of the parameter, which need not be integrable.

    Every leaf starts with `batch_shape`. Methods see one member, and the parameter as a vector.
    """

    @abc.abstractmethod
    def log_value(self, x: Array) -> Array: ...

    def held_values(self, points: Array) -> Array:
        """`log_value` at each row, where no derivative is needed, which may allow a shortcut."""
        return blocked_map(self.log_value, points, self.cost)

    def roughened(self, near: Array) -> "Term":
        """A much quicker term whose `held_values` near this point may be off by 1e-5."""
        return self

    @property
    def runs_on_host(self) -> bool:
        """Whether `held_values` is about as quick in NumPy as it would be compiled."""
        return False

    def pieces(self) -> Sequence["Term"]:
        """Terms that add up to this one, in shapes that its amount of data does not change."""
        return [self]

    @property
    def layout(self) -> Layout:
        return SCALAR

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def box(self) -> Box | None:
        """The support, if it is not everywhere."""
        return None

    @property
    def bounded(self) -> bool:
        """Whether there is a box. Unlike `box`, this may be asked of a batch."""
        return self.box is not None

    @property
    def starts(self) -> Array | None:
        """Points near the modes, of shape (count, size), if any are known."""
        return None

    @property
    def shear(self) -> Array | None:
        """How far the other coordinates fall as the last one rises by 1, if they form a ridge.

        It stays straight when the last one is released from its bounds. See `Coordinates`.
        """
        return None

    @property
    def warp(self) -> Warp | None:
        """The map onto the support, if that is only a part of the box."""
        return None

    def is_valid(self) -> Array:
        """Whether it is a function at all, integrable or not."""
        return xp.array(True)

    @property
    def smooth(self) -> bool:
        """Whether products of such terms are sure to be smooth and to have one mode."""
        return False

    @property
    def cost(self) -> int:
        """About how many numbers one evaluation makes."""
        return self.layout.size

    def _term(self) -> "Term":
        return self


class Flat(Term):
    """The constant 1."""

    shape: Layout = static(default=SCALAR)

    def log_value(self, x: Array) -> Array:
        return xp.zeros(())

    def held_values(self, points: Array) -> Array:
        return xp.zeros(len(points))

    @property
    def runs_on_host(self) -> bool:
        return True

    def pieces(self) -> Sequence[Term]:
        return []

    @property
    def layout(self) -> Layout:
        return self.shape

    @property
    def smooth(self) -> bool:
        return True


class Independent(Term):
    """A product of terms, each on its own stretch of one parameter vector."""

    parts: tuple[Term, ...]

    def log_value(self, x: Array) -> Array:
        total, first = xp.zeros(()), 0
        for part in self.parts:
            total = total + part.log_value(x[first : first + part.layout.size])
            first = first + part.layout.size
        return total

    @property
    def layout(self) -> Layout:
        return Layout.array(sum(part.layout.size for part in self.parts))

    @property
    def box(self) -> Box | None:
        if all(part.box is None for part in self.parts):
            return None
        return jax.tree.map(lambda *xs: xp.concatenate(xs), *map(box_of, self.parts))

    @property
    def starts(self) -> Array:
        firsts = [xp.zeros(p.layout.size) if p.starts is None else p.starts[0] for p in self.parts]
        return xp.concatenate(firsts)[None]

    def is_valid(self) -> Array:
        return xp.all(xp.stack([part.is_valid() for part in self.parts]))

    @property
    def smooth(self) -> bool:
        return all(part.smooth for part in self.parts)


def box_of(term: Term) -> Box:
    """The support, with one pair of bounds for each coordinate."""
    box = Box(-np.inf, np.inf) if term.box is None else term.box
    return Box(*(xp.broadcast_to(xp.asarray(x, float), (term.layout.size,)) for x in box))


def shear_of(terms: Sequence[Term]) -> Array | None:
    return next((term.shear for term in terms if term.shear is not None), None)


def warp_of(terms: Sequence[Term]) -> Warp | None:
    return next((term.warp for term in terms if term.warp is not None), None)
