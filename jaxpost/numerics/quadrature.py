"""Quadrature rules on all of R^d, for integrands that are roughly standard normal."""

import abc
import functools
import itertools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.numerics.module import Module, static

REPLICATES = 8
FINE_DOF = 12.0
# Student's t on 7 degrees of freedom lies within this 96.5% of the time.
_COVERAGE = 2.6


class Rule(Module, abc.ABC):
    aligned: ClassVar[bool]
    """Whether the nodes lie in planes across the first axis, so that they give its marginal."""

    dof: ClassVar[float]
    """Of the t density that describes how the nodes thin out."""

    @property
    def reaches_far(self) -> bool:
        return False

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
    def error(self, contributions: Array) -> Array:
        """The error of a sum whose terms have shape (..., count)."""

    def thinned(self, factor: int) -> "Rule":
        """A cheaper rule, if there is one, for a job that needs less accuracy."""
        return self

    def variant(self, points: Array, index: int) -> Array:
        """The points of the copy at one of several peaks."""
        return points


class Product(Rule):
    """The trapezoid rule in v from -1 to 1, where each coordinate is `knee * sinh(a v + b v^7)`.

    It converges exponentially for smooth integrands, and b stretches it over power-law tails.
    Every other node makes a coarser rule, whose error bounds this one's.
    """

    counts: tuple[int, ...] = static()
    knee: float = static()
    a: float = static()
    b: float = static()
    aligned = True
    dof = 8.0

    @property
    def reaches_far(self) -> bool:
        return self.a + self.b > 10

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
        mesh = jnp.meshgrid(*jax.lax.optimization_barrier(axes), indexing="ij")
        return jnp.stack(mesh, -1).reshape(-1, len(axes))

    def nodes(self) -> tuple[Array, Array]:
        points, weights = zip(*map(self.axis, range(len(self.counts))), strict=True)
        return self._mesh(list(points)), self._mesh([np.log(w) for w in weights]).sum(-1)

    def rim(self) -> Array:
        far = [np.abs(self._argument(n)[0]) > 0.85 * (self.a + self.b) for n in self.counts]
        return self._mesh(far).any(-1)

    def error(self, contributions: Array) -> Array:
        coarse = self._mesh([2.0 * (np.arange(n) % 2 == 0) for n in self.counts]).prod(-1)
        error = jnp.abs(contributions @ (coarse - 1))
        if len(self.counts) > 1:
            return error
        # At a kink the two rules can agree by luck. A slower wave sees it in one phase or another.
        angles = 0.75 * np.pi * (np.arange(self.count) % 8)
        waves = contributions @ np.stack([np.cos(angles), np.sin(angles)], -1)
        return jnp.maximum(error, jnp.linalg.norm(waves, axis=-1))


class Sobol(Rule):
    """Independently scrambled Sobol points, mapped to a heavy-tailed density."""

    points: Array
    log_weights: Any
    freedom: float = static()
    recipe: tuple[Any, ...] = static(default=(), kw_only=True)
    aligned = False

    @property
    def count(self) -> int:
        return self.log_weights.shape[-1]

    def nodes(self) -> tuple[Array, Array]:
        return self.points, self.log_weights

    def rim(self) -> Array:
        return jnp.zeros(self.count, bool)

    def error(self, contributions: Array) -> Array:
        return _COVERAGE * standard_error(contributions, REPLICATES)

    def variant(self, points: Array, index: int) -> Array:
        # Copies at overlapping peaks would otherwise repeat one another's errors.
        return jnp.roll(points, index, -1)

    def thinned(self, factor: int) -> "Sobol":
        return sobol(self.points.shape[-1], self.count // factor, *self.recipe)

    @property
    def dof(self) -> float:  # type: ignore[override]
        return self.freedom


def log_student(z: Array, dof: float) -> Array:
    """The unnormalized log density of a standard multivariate t."""
    return -(dof + z.shape[-1]) / 2 * jnp.log1p((z**2).sum(-1) / dof)


def standard_error(contributions: Array, parts: int) -> Array:
    """Of a sum over the last axis, from the spread of its consecutive, independent parts."""
    *batch, count = contributions.shape
    if spare := -count % parts:
        centered = contributions - contributions.mean(-1, keepdims=True)
        contributions = jnp.pad(centered, [(0, 0)] * len(batch) + [(0, spare)])
    return parts**0.5 * contributions.reshape(*batch, parts, -1).sum(-1).std(-1, ddof=1)


@functools.lru_cache(maxsize=16)
def sobol(dimension: int, count: int, dof: float | None = None, knee: float = 3.0) -> Sobol:
    """Points from a t with `dof` degrees of freedom or, by default, from stretched normals.

    Those are independent and come in opposite pairs, which makes errors about three times
    smaller. A lower `knee` stretches them further, but never over power-law tails.
    """
    from scipy import special
    from scipy.stats import qmc  # Slow to import, and small problems never need it.

    size = count // REPLICATES // (1 if dof else 2)
    uniform = np.concatenate(
        [qmc.Sobol(dimension + bool(dof), rng=seed).random(size) for seed in range(REPLICATES)]
    )
    uniform += 2.0**-31  # The centers of the cells, so that none is 0.
    normal = special.ndtri(uniform[:, -dimension:])
    if dof:
        points = normal * np.sqrt(dof / special.chdtri(dof, uniform[:, :1]))
        log_density = special.gammaln((dof + dimension) / 2) - special.gammaln(dof / 2)
        log_density -= dimension / 2 * np.log(dof * np.pi)
        log_density -= (dof + dimension) / 2 * np.log1p((points**2).sum(-1) / dof)
        return Sobol(points, -log_density - np.log(count), dof, recipe=(dof,))
    # What is wasted on wider margins compounds over the coordinates.
    width, knee = 1 + min(0.15, 4 / dimension**2), max(knee, dimension**0.5 * (dimension > 6))
    normal = np.stack([normal, -normal], 1).reshape(count, dimension)
    log_slopes = np.log(width * np.cosh(normal / knee)) + (normal**2 + np.log(2 * np.pi)) / 2
    points = width * knee * np.sinh(normal / knee)
    parts = (np.split(x, REPLICATES) for x in (points, log_slopes.sum(-1)))
    log_weights = np.concatenate(list(map(_calibrate, *parts))) - np.log(count)
    return Sobol(points, log_weights, 8.0 + dimension, recipe=(None, knee))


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


def fine_rule(dimension: int) -> Rule:
    """A generous rule, for expectations under a density that is known in closed form."""
    if dimension > 3:
        return sobol(dimension, 2**16, FINE_DOF)
    count, a, b = ((4097, 8.0, 40.0), (129, 4.5, 12.0), (41, 3.2, 4.0))[dimension - 1]
    return Product((count,) * dimension, 1.5, a, b)
