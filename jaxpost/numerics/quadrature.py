"""Quadrature rules on all of R^d, for integrands that are roughly standard normal."""

import abc
import functools
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.module import Module, static

PARTS = 8
"""A rule's nodes fall into so many parts, each a rule of its own."""
FINE_DOF = 12.0
# Student's t on 7 degrees of freedom lies within this 96.5% of the time.
_COVERAGE = 2.6


class Quadrature(Module, abc.ABC):
    @property
    @abc.abstractmethod
    def count(self) -> int: ...

    @abc.abstractmethod
    def nodes(self) -> tuple[Array, Array]:
        """Points of shape (count, dimension), and their log weights."""

    @abc.abstractmethod
    def rim(self) -> Array:
        """Which nodes lie so far out that mass on them means more mass beyond."""

    @abc.abstractmethod
    def contrasts(self) -> Array:
        """A row for each run of nodes. The norm of the runs' sums times this is the error."""

    def error(self, contributions: Array) -> Array:
        """The error of a sum whose terms have shape (..., count)."""
        contrasts = self.contrasts()
        runs = contributions.reshape(*contributions.shape[:-1], len(contrasts), -1).sum(-1)
        return xp.linalg.norm(runs @ contrasts, axis=-1)


class Product(Quadrature):
    """The trapezoid rule in v from -1 to 1, where each coordinate is `knee * sinh(a v + b v^7)`.

    It converges exponentially for smooth integrands, and b stretches it over power-law tails.
    Every other node makes a coarser rule, whose error bounds this one's.
    """

    counts: tuple[int, ...] = static()
    knee: float = static()
    a: float = static()
    b: float = static()

    @property
    def count(self) -> int:
        return int(np.prod(self.counts))

    def _argument(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        v = np.linspace(-1, 1, count)
        return self.a * v + self.b * v**7, (self.a + 7 * self.b * v**6) * 2 / (count - 1)

    def axis(self, index: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and weights of one axis."""
        argument, step = self._argument(self.counts[index])
        return self.knee * np.sinh(argument), self.knee * np.cosh(argument) * step

    def _mesh(self, axes: list[np.ndarray]) -> Array:
        # The barrier keeps XLA from folding the whole mesh into a constant, slowly.
        mesh = xp.meshgrid(
            *(axes if on_host() else jax.lax.optimization_barrier(axes)), indexing="ij"
        )
        return xp.stack(mesh, -1).reshape(-1, len(axes))

    def nodes(self) -> tuple[Array, Array]:
        points, weights = zip(*map(self.axis, range(len(self.counts))), strict=True)
        return self._mesh(list(points)), self._mesh([np.log(w) for w in weights]).sum(-1)

    def rim(self) -> Array:
        far = [np.abs(self._argument(n)[0]) > 0.85 * (self.a + self.b) for n in self.counts]
        return self._mesh(far).any(-1)

    def contrasts(self) -> Array:
        coarse = self._mesh([2.0 * (np.arange(n) % 2 == 0) for n in self.counts]).prod(-1)
        if len(self.counts) > 1:
            return coarse[:, None] - 1
        return xp.asarray(line_contrasts(np.arange(self.count)))


def line_contrasts(positions: np.ndarray) -> np.ndarray:
    """At a kink, two trapezoid rules can agree by luck. A slower wave sees it in some phase."""
    angles = np.pi * (positions % PARTS)
    return np.column_stack([np.cos(angles), np.cos(0.75 * angles), np.sin(0.75 * angles)])


def sobol_contrasts(standard_errors: float = _COVERAGE) -> np.ndarray:
    """For a bound from the spread of the parts."""
    return standard_errors * (PARTS / (PARTS - 1)) ** 0.5 * (np.eye(PARTS) - 1 / PARTS)


class Sobol(Quadrature):
    """Independently scrambled Sobol points, mapped to a heavy-tailed density."""

    points: Array
    log_weights: Any

    @property
    def count(self) -> int:
        return self.log_weights.shape[-1]

    def nodes(self) -> tuple[Array, Array]:
        return self.points, self.log_weights

    def rim(self) -> Array:
        return xp.zeros(self.count, bool)

    def contrasts(self) -> Array:
        return xp.asarray(sobol_contrasts())


def log_student(z: Array, dof: float) -> Array:
    """The unnormalized log density of a standard multivariate t."""
    return -(dof + z.shape[-1]) / 2 * xp.log1p((z**2).sum(-1) / dof)


def standard_error(contributions: Array, parts: int) -> Array:
    """Of a sum over the last axis, from the spread of its consecutive, independent parts."""
    *batch, count = contributions.shape
    if spare := -count % parts:
        centered = contributions - contributions.mean(-1, keepdims=True)
        contributions = xp.pad(centered, [(0, 0)] * len(batch) + [(0, spare)])
    return parts**0.5 * contributions.reshape(*batch, parts, -1).sum(-1).std(-1, ddof=1)


@functools.lru_cache(maxsize=16)
def sobol(dimension: int, count: int, dof: float | None = None) -> Sobol:
    """Points from a t with `dof` degrees of freedom or, by default, from stretched normals.

    Those are independent and come in opposite pairs, which makes errors about three times
    smaller.
    """
    from scipy import special
    from scipy.stats import qmc  # Slow to import, and small problems never need it.

    size = count // PARTS // (1 if dof else 2)
    uniform = np.concatenate(
        [qmc.Sobol(dimension + bool(dof), rng=seed).random(size) for seed in range(PARTS)]
    )
    uniform = uniform + 2.0**-31  # The centers of the cells, so that none is 0.
    normal = special.ndtri(uniform[:, -dimension:])
    if dof:
        points = normal * np.sqrt(dof / special.chdtri(dof, uniform[:, :1]))
        log_density = special.gammaln((dof + dimension) / 2) - special.gammaln(dof / 2)
        log_density = log_density - dimension / 2 * np.log(dof * np.pi)
        log_density = log_density - (dof + dimension) / 2 * np.log1p((points**2).sum(-1) / dof)
        return Sobol(points, -log_density - np.log(count))
    # What is wasted on wider margins compounds over the coordinates.
    width, knee = 1 + min(0.15, 4 / dimension**2), max(3.0, dimension**0.5 * (dimension > 6))
    normal = np.stack([normal, -normal], 1).reshape(count, dimension)
    log_slopes = np.log(width * np.cosh(normal / knee)) + (normal**2 + np.log(2 * np.pi)) / 2
    points = width * knee * np.sinh(normal / knee)
    parts = (np.split(x, PARTS) for x in (points, log_slopes.sum(-1)))
    log_weights = np.concatenate(list(map(_calibrate, *parts))) - np.log(count)
    return Sobol(points, log_weights)


def _calibrate(points: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Nudge weights until they give a standard normal's low even moments exactly.

    What error remains comes from how far an integrand is from normal.
    """
    count, size = points.shape
    axes = itertools.combinations_with_replacement
    monomials: list[tuple[int, ...]] = [(), *((k, k) for k in range(size))]
    for degree in (2, 4):
        if sum(math.comb(size + d - 1, d) for d in range(0, degree + 1, 2)) <= count / 12:
            monomials = [m for d in range(0, degree + 1, 2) for m in axes(range(size), d)]
    moments = [math.prod((1, 0, 1, 0, 3)[m.count(k)] for k in set(m)) for m in monomials]
    ratio = np.exp(log_weights - ((points**2).sum(-1) + size * np.log(2 * np.pi)) / 2)
    terms = np.stack([ratio * points[:, m].prod(-1) for m in monomials])
    nudge = np.linalg.solve(terms @ terms.T, count * (moments - terms.mean(1))) @ terms
    return log_weights + np.log1p(nudge) if np.abs(nudge).max() < 0.5 else log_weights


def fine_rule(dimension: int) -> Quadrature:
    """A generous rule, for expectations under a density that is known in closed form."""
    if dimension > 3:
        return sobol(dimension, 2**16, FINE_DOF)
    count, a, b = ((4097, 8.0, 40.0), (129, 4.5, 12.0), (41, 3.2, 4.0))[dimension - 1]
    return Product((count,) * dimension, 1.5, a, b)
