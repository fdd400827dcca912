"""The terms as functions of released coordinates z, in which the support is all of R^d.

On the host, values and curvatures are all that the adaptive engine compiles. Each program sees one
piece of one term at a fixed number of points, so other weights, studies and data compile nothing.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.evaluation import combine_values, held_values, in_fixed_lengths
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Surface, slope_and_curvature
from jaxpost.runtime.arrays import fori_loop, on_host, put, xp
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import entry
from jaxpost.runtime.module import Module
from jaxpost.runtime.program import resident


class Coordinates(Module):
    """The parameter is `box.constrain(z)`, less `shear` times its last coordinate."""

    box: Box | None
    shear: Array | None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.box, self.shear))

    @property
    def coarseness(self) -> float:
        """How many of a lattice's steps one step may become along `unsheared`."""
        return 1.0 if self.shear is None else 2.0

    @property
    def fills_space(self) -> bool:
        """Whether `unsheared` reaches every point, and keeps volumes."""
        return True

    def parameter(self, z: Array) -> Array:
        x = z if self.box is None else self.box.constrain(z)
        return x if self.shear is None else x - self.shear * x[..., -1:]

    def release(self, x: Array) -> Array:
        x = x if self.shear is None else x + self.shear * x[..., -1:]
        return x if self.box is None else self.box.release(x)

    def unsheared(self, z: Array) -> Array:
        """Each coordinate of the parameter, released on its own. Only free ones are sheared."""
        return z if self.shear is None else xp.where(self.shear == 0, z, self.parameter(z))

    def log_slope(self, z: Array) -> Array:
        return xp.zeros(z.shape[:-1]) if self.box is None else self.box.log_slope(z).sum(-1)

    def log_widths(self, z: Array) -> Array:
        """`log_slope` up to what the bounds do not move, which for a box is all that z does."""
        return self.log_slope(xp.zeros(z.shape[-1]))

    def slopes(self, z: Array) -> Array:
        """The Jacobian at one point."""
        slopes = xp.eye(len(z)) if self.box is None else xp.diag(xp.exp(self.box.log_slope(z)))
        return slopes if self.shear is None else slopes - xp.outer(self.shear, slopes[-1])

    def crowded(self, x: Array, margin: float) -> Array:
        """Whether x is so near a bound that floats run out. See `Box.crowds`."""
        return xp.array(False) if self.box is None else self.box.crowds(x, margin).any(-1)


class Landscape:
    """Terms, with the coordinates in which they are searched and integrated."""

    def __init__(self, terms: Sequence[Term], coordinates: Coordinates) -> None:
        self.terms, self.coordinates = terms, coordinates

    @functools.cached_property
    def _pieces(self) -> list[Sequence[Term]]:
        return [resident(term.pieces()) if on_host() else [term] for term in self.terms]

    def roughened(self, near: Array) -> "Landscape":
        """See `Term.roughened`."""
        return Landscape([term.roughened(near) for term in self.terms], self.coordinates)

    def term(self, index: int, x: Array) -> Array:
        """One term at points of shape (count, size). It has no derivatives."""
        term = self.terms[index]
        parts = [term] if on_host() and term.runs_on_host else self._pieces[index]
        return sum((held_values(part, x) for part in parts), xp.zeros(len(x)))

    def values(self, x: Array) -> Array:
        return xp.stack([self.term(index, x) for index in range(len(self.terms))])

    def surface(self, weights: Array, *, jacobian: bool = True) -> Surface:
        """The log density of z; without the Jacobian, that of the parameter as a function of z.

        `weights` is one vector, or a row for each search.
        """

        def heights(z: Array) -> Array:
            x = self.coordinates.parameter(z)
            values = self.values(x.reshape(-1, x.shape[-1])).reshape(-1, *x.shape[:-1])
            own = weights.T.reshape(len(values), -1, *[1] * (z.ndim - 2))
            total = combine_values(own, values) + jacobian * self.coordinates.log_slope(z)
            return xp.where(self.coordinates.crowded(x, 0.0), -np.inf, total)

        def expand(centers: Array, scales: Array) -> tuple[Array, Array]:
            rows = xp.broadcast_to(weights, (len(centers), len(self.terms)))
            parts: list[tuple[Term | None, Array]]
            parts = [(piece, rows[:, k]) for k, own in enumerate(self._pieces) for piece in own]
            if jacobian and self.coordinates.box is not None:
                parts.append((None, xp.ones(len(centers))))
            slope, curvature = xp.zeros(centers.shape), xp.zeros(scales.shape)
            for piece, weight in parts:
                if on_host() and not weight.any():
                    continue
                own_slope, own_curvature = _expand(piece, self.coordinates, centers, scales)
                slope = slope + _times(weight[:, None], own_slope)
                curvature = curvature + _times(weight[:, None, None], own_curvature)
            return slope, curvature

        return Surface(heights, expand)


def _times(weight: Array, values: Array) -> Array:
    return xp.where(weight == 0, 0.0, weight * values)


def _expand(
    term: Term | None, coordinates: Coordinates, centers: Array, scales: Array
) -> tuple[Array, Array]:
    """The slopes and curvatures of a term, or else of the log Jacobian."""
    if not on_host():
        return _expansions(term, coordinates, (centers, scales), None)
    kernel = functools.partial(_expansions, term, coordinates)
    return in_fixed_lengths(kernel, (centers, scales), max(1, min(16, 512 // centers.shape[1])))


@entry
def _expansions(
    term: Term | None, coordinates: Coordinates, frames: tuple[Array, Array], count: Array | None
) -> tuple[Array, Array]:
    def log_value(z: Array) -> Array:
        return (
            coordinates.log_slope(z) if term is None else term.log_value(coordinates.parameter(z))
        )

    def fill(row: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        return put(found, row, slope_and_curvature(log_value, *take(frames, row)))

    return fori_loop(0, len(frames[0]) if count is None else count, fill, frames)
