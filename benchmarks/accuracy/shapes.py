"""Awkward densities of one coordinate. Their products make problems of any dimension."""

import enum
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from benchmarks.accuracy import truth


class Kind(enum.IntEnum):
    NORMAL = 0
    SKEWED = 1
    HEAVY_TAILED = 2
    KINKED = 3
    MIXTURE = 4


# The log density of each kind, in standard units z and with one parameter p.
_FORMULAS = (
    lambda xp, z, p: -(z**2) / 2,
    lambda xp, z, p: z * p - p**2 * xp.expm1(xp.minimum(z / p, 600)),  # The log of a gamma.
    lambda xp, z, p: -(p + 1) / 2 * xp.log1p(z**2 / p),
    lambda xp, z, p: -xp.maximum(p * z, -z / p),
    lambda xp, z, p: xp.logaddexp(-(z**2) / 2, -2 * (z - p) ** 2),
)


def spread(rng: Generator, low: float, high: float, size: Any = None) -> np.ndarray:
    """Log-uniform between two powers of ten."""
    return 10.0 ** rng.uniform(low, high, size)


class Shape(NamedTuple):
    """Independent coordinates of one kind, each with its own location, scale and parameter."""

    kind: Any
    location: np.ndarray
    scale: np.ndarray
    parameter: np.ndarray

    @classmethod
    def pair(cls, rng: Generator, kind: Kind, size: int) -> tuple["Shape", "Shape"]:
        """The more coordinates, the milder each is, so that the whole stays about as awkward."""
        low, high = {
            Kind.NORMAL: (0, 0),
            Kind.SKEWED: (0.15 * size**0.5 - 0.3, 1.5),
            Kind.HEAVY_TAILED: (0.4 + np.log10(size) / 1.5, 2),
            Kind.KINKED: (-0.4, 0.4),
            Kind.MIXTURE: (0, 1.2 / size**0.5),
        }[kind]
        distance = spread(rng, -1, 0.8) / size**0.5
        target, center = (
            cls(
                np.int32(kind),
                away * rng.normal(size=size),
                np.exp(min(away, 1) * rng.normal(size=size) / 2),
                spread(rng, low, high, size),
            )
            for away in (distance, 0.0)
        )
        return target, center

    def coordinate(self, index: int) -> "Shape":
        return Shape(self.kind, *(values[index] for values in self[1:]))

    def log_density(self, x: Any, xp: ModuleType = np) -> Any:
        """Of each coordinate. In JAX the kind is data, so that all kinds share one program."""
        z = (x - self.location) / self.scale
        if xp is np:
            return _FORMULAS[self.kind](np, z, self.parameter)
        branches = [jax.tree_util.Partial(lambda z, p, f=f: f(jnp, z, p)) for f in _FORMULAS]
        return jax.lax.switch(self.kind, branches, z, self.parameter)

    @property
    def landmarks(self) -> list[np.ndarray]:
        second = [self.location + self.scale * self.parameter] * int(self.kind == Kind.MIXTURE)
        return [self.location, *second]


def exact(g: Shape, h: Shape, t: np.ndarray) -> tuple[np.ndarray, ...]:
    """KL(f‖h) at each t, and there the mean and the variance of each coordinate."""
    divergences, means, variances = [], [], []
    for index in range(len(g.location)):
        ends = g.coordinate(index), h.coordinate(index)
        marks = [(mark, end.scale) for end in ends for mark in end.landmarks]
        x, log_weights = truth.panels(*np.transpose(marks))
        divergence, mass = truth.on_nodes(*(end.log_density(x) + log_weights for end in ends), t)
        divergences.append(divergence)
        means.append(mean := mass @ x)
        variances.append((mass * (x - mean[:, None]) ** 2).sum(-1))
    return np.sum(divergences, 0), np.transpose(means), np.transpose(variances)
