"""Quadrature rules that extend: more accuracy means more blocks of nodes, and none is discarded.

Each is a digital sequence in the unit cube, mapped over all of R^d for an integrand that is
roughly standard normal. Any power of two of its first points makes a rule, and the eight
consecutive parts of that rule show its error.
"""

import abc
import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.numerics.quadrature import PARTS, line_contrasts, sobol_contrasts
from jaxpost.runtime.arrays import on_host, special, xp

_BITS = 30
RUN = 64
"""So many consecutive nodes always lie in one part."""


class Stretch(NamedTuple):
    """The map `knee * sinh(s)` of v from -1 to 1, where s is `bend * sinh(pace * v / bend)`.

    It is nearly linear in the middle, and reaches over power-law tails.
    """

    knee: float
    pace: float
    bend: float

    def __call__(self, v: Array) -> Array:
        return self.knee * xp.sinh(self.bend * xp.sinh(self.pace / self.bend * v))

    def inverse(self, z: Array) -> Array:
        return self.bend / self.pace * xp.arcsinh(xp.arcsinh(z / self.knee) / self.bend)

    def slope(self, v: Array) -> Array:
        inner = self.pace / self.bend * v
        return self.knee * self.pace * xp.cosh(inner) * xp.cosh(self.bend * xp.sinh(inner))


_LATTICE_STRETCHES = {
    1: Stretch(1.0, 6.0, 1.28),
    2: Stretch(2.0, 3.2, 0.85),
    3: Stretch(2.5, 2.2, 0.75),
}


class Block(NamedTuple):
    """Consecutive nodes, along the last axis."""

    points: Array
    log_weights: Array
    """Those of a rule with one node: divide by the number that are used."""
    rim: Array | None
    """Which lie so far out that mass on them means more mass beyond, if the rule can tell."""


@dataclasses.dataclass(frozen=True)
class Extensible(abc.ABC):
    """A rule in `size` dimensions that is made a block at a time."""

    size: int

    @property
    @abc.abstractmethod
    def block_length(self) -> int: ...

    @property
    @abc.abstractmethod
    def growth(self) -> int:
        """The least factor by which the number of nodes can grow."""

    @property
    @abc.abstractmethod
    def contrasts(self) -> np.ndarray:
        """A row for each part. The norm of the parts' sums times this bounds the error."""

    @abc.abstractmethod
    def _block(self, index: Array) -> Block: ...

    def block(self, index: Array | int) -> Block:
        return _remembered(self, int(index)) if on_host() else self._block(xp.asarray(index))

    def variant(self, block: Block, index: Array) -> Block:
        """The block of another rule that is as good, and whose errors are its own."""
        return block


@functools.lru_cache(128)
def _remembered(rule: Extensible, index: int) -> Block:
    return rule._block(xp.asarray(index))


def _digits(generators: np.ndarray, index: Array, length: int) -> Array:
    """Shape (size, length): each point is the XOR of the generators that its index's bits name."""
    low = length.bit_length() - 1
    within = np.zeros((generators.shape[1], 1), np.int32)
    for generator in generators[:low]:
        within = np.hstack([within, within ^ generator[:, None]])
    bits = (index >> np.arange(len(generators) - low)) & 1
    shift = xp.bitwise_xor.reduce(bits[:, None] * generators[low:], axis=0)
    return shift[:, None] ^ within


@dataclasses.dataclass(frozen=True)
class Lattice(Extensible):
    """The trapezoid rule with ever shorter steps, which converges exponentially."""

    @property
    def stretch(self) -> Stretch:
        return _LATTICE_STRETCHES[self.size]

    @property
    def block_length(self) -> int:
        return 512 if self.size == 1 else 4096

    @property
    def growth(self) -> int:
        return max(4, 2**self.size)

    @property
    def contrasts(self) -> np.ndarray:
        # The parts are shifted copies of a coarser lattice, so these are its aliased waves.
        bits = (np.arange(PARTS)[:, None] >> np.array([2, 1, 0])) & 1
        if self.size > 1:
            return (-1.0) ** (bits @ bits[PARTS >> self.size :: PARTS >> self.size].T)
        return line_contrasts(bits @ [1, 2, 4])

    def _block(self, index: Array) -> Block:
        bits = np.arange(24)[:, None]
        generators = (bits % self.size == np.arange(self.size)) << (_BITS - 1 - bits // self.size)
        v = _digits(generators.astype(np.int32), index, self.block_length) * 2.0 ** (1 - _BITS) - 1
        points, reach = self.stretch(v), math.sinh(self.stretch.pace / self.stretch.bend)
        rim = xp.abs(points) > self.stretch.knee * math.sinh(0.85 * self.stretch.bend * reach)
        return Block(points, xp.log(2 * self.stretch.slope(v)).sum(0), rim.any(0))


@dataclasses.dataclass(frozen=True)
class Scatter(Extensible):
    """Scrambled Sobol points, from a normal with slightly heavy tails."""

    @property
    def block_length(self) -> int:
        return 2048

    @property
    def growth(self) -> int:
        return 2

    @property
    def contrasts(self) -> np.ndarray:
        # The parts of one sequence cancel one another's errors, and so overstate that of the whole.
        return sobol_contrasts(2.0)

    def variant(self, block: Block, index: Array) -> Block:
        order = (np.arange(self.size) + index) % self.size
        return block._replace(points=block.points[order] * (1 - 2 * (index // self.size % 2)))

    def _block(self, index: Array) -> Block:
        shift, generators = _sobol_generators(self.size)
        digits = _digits(generators, index, self.block_length) ^ shift[:, None]
        normal = special.ndtri((digits + 0.5) * 2.0**-_BITS)
        # What is wasted on wider margins compounds over the coordinates.
        width, knee = 1 + min(0.15, 2.2 / self.size**2), max(1.75 * self.size**0.5 - 1.75, 2.2)
        points = width * knee * xp.sinh(normal / knee)
        log_slopes = xp.log(width * math.sqrt(2 * math.pi) * xp.cosh(normal / knee)) + normal**2 / 2
        return Block(points, log_slopes.sum(0), None)


@functools.cache
def _sobol_generators(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first point, and the scrambled direction numbers for two million more."""
    from scipy.stats import qmc  # Slow to import, and small problems never need it.

    sobol = qmc.Sobol(size, bits=_BITS, rng=0)
    points = [sobol.random(1)[0]]
    for bit in range(21):  # In Gray's order, each point differs from the first in one generator.
        sobol.fast_forward(2 ** (bit + 1) - 1 - sobol.num_generated)
        points.append(sobol.random(1)[0])
    first, *others = (np.array(points) * 2**_BITS).astype(np.int32)
    return first, np.array(others) ^ first
