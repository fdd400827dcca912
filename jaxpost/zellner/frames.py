"""Where the nodes of a maximum-entropy problem go, and how many there are.

The answer may have several modes or none, so nodes go by its mean and covariance: its frame.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.normal import LOG_2PI
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.on_rule import OnRule
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.numerical import Numerical
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Peak, climb
from jaxpost.numerics.quadrature import Product, Quadrature, Sobol, sobol
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status
from jaxpost.zellner.integral import family_of

# For each dimension and level: nodes on an axis, and the knee, a and b of the sinh map.
_PRODUCT_RULES = {
    1: [(65, 3.0, 1.7, 0.9), (257, 2.0, 2.8, 1.6), (16385, 1.0, 8.0, 22.0),
        (2**19 + 1, 1.0, 8.0, 22.0)],
    2: [(49, 3.0, 1.9, 1.1), (97, 2.0, 2.8, 1.6), (257, 1.5, 4.0, 3.0), (641, 1.0, 7.0, 20.0)],
    3: [(29, 6.0, 1.1, 0.3), (37, 3.0, 1.8, 1.0), (65, 2.0, 2.8, 1.6), (101, 2.0, 2.8, 1.6)],
}  # fmt: skip
_SOBOL_COUNTS = [2**13, 2**15, 2**17, 2**18]
# Newton sees no node where the moment functions are this many sds out: rounding would rule there.
_LIMITS = [1e5, 1e7, 1e11, 1e11]
LEVELS, MAX_PRODUCT = len(_LIMITS), max(_PRODUCT_RULES)


class Plan(Module):
    """The nodes on which Newton runs, and finer, wider ones that check it and serve the answer."""

    coarse: Quadrature
    fine: Quadrature
    limit: float = static()
    tolerance: float = static()

    @classmethod
    @functools.lru_cache(maxsize=32)
    def at(cls, level: int, size: int, tolerance: float) -> "Plan":
        if size not in _PRODUCT_RULES:
            coarse, fine = (_whitened(sobol(size, k * _SOBOL_COUNTS[level])) for k in (1, 2))
            return cls(coarse, fine, _LIMITS[level], tolerance)
        count, knee, a, b = _PRODUCT_RULES[size][level]
        # The same map, followed farther, in shorter steps.
        farther = (1 + (20, 10, 3)[size - 1] / b) ** (1 / 7)
        fine_count = int(count * farther * (1.3, 1.2, 1.1)[size - 1]) | 1
        return cls(
            Product((count,) * size, knee, a, b),
            Product((fine_count,) * size, knee, a * farther, b * farther**7),
            _LIMITS[level],
            tolerance,
        )


def _whitened(rule: Sobol) -> Sobol:
    """The rule, stretched a little so that it gives a standard normal's covariance exactly."""
    points = np.asarray(rule.points)
    mass = special.softmax(rule.log_weights - (points**2).sum(1) / 2)
    points = points @ np.linalg.inv(np.linalg.cholesky(points.T * mass @ points)).T
    return rule.replace(points=points, log_weights=np.log(mass) + (points**2 + LOG_2PI).sum(1) / 2)


class Frame(NamedTuple):
    """A center and a triangular scale, in released coordinates."""

    center: Array
    scale: Array

    @classmethod
    def around(cls, point: Array, sd: Array, box: Box | None) -> "Frame":
        if box is None:
            return cls(point, jnp.diag(sd))
        center = box.release(point)
        center = jnp.where(jnp.isfinite(center), center, 0.0)
        scale = sd * jnp.exp(-box.log_slope(center))
        # Near a bound the map is logarithmic, and so is the spread.
        free = jnp.isinf(box.low) & jnp.isinf(box.high)
        return cls(center, jnp.diag(jnp.where(free, scale, jnp.arcsinh(scale))))

    def log_guide(self, points: Array, box: Box | None) -> Array:
        """The log density of the normal that the frame suggests for the parameter itself."""
        offsets = points - self.center
        if box is not None:
            offsets = (points - box.constrain(self.center)) * jnp.exp(-box.log_slope(self.center))
        return -(self._whiten(offsets) ** 2).sum(-1) / 2

    def refit(self, released: Array, mass: Array, neighbours: int) -> tuple["Frame", Array]:
        """The frame of this mass, no narrower than the nodes can show, and whether it is new."""
        z = self._whiten(released - self.center)
        # Far mass counts for less, so that heavy tails have a frame too.
        mass = mass / (1 + (z**2).sum(-1) / 25)
        mass /= mass.sum()
        mean = mass @ z
        offsets = z - mean
        squares = -jax.lax.top_k(-(offsets**2).sum(-1), min(neighbours, len(z)))[0]
        covariance = offsets.T * mass @ offsets
        floor = squares[-1] / 4 + 1e-12 * jnp.trace(covariance)
        scale = jnp.linalg.cholesky(covariance + floor * jnp.eye(len(mean)))
        moved = (mean @ mean > 0.25) | jnp.any(jnp.abs(scale - jnp.eye(len(mean))) > 0.3)
        new = Frame(self.center + self.scale @ mean, self.scale @ scale)
        return new, moved & jnp.isfinite(new.scale).all()

    def of_moments(self, released: Array, mass: Array) -> "Frame":
        """The frame of this mass's own mean and covariance."""
        z = self._whiten(released - self.center)
        mean = mass @ z
        scale = jnp.linalg.cholesky((z - mean).T * mass @ (z - mean))
        return Frame(self.center + self.scale @ mean, self.scale @ scale)

    def _whiten(self, offsets: Array) -> Array:
        if len(self.center) == 1:
            return offsets / self.scale[0]
        return jax.scipy.linalg.solve_triangular(self.scale, offsets.T, lower=True).T


class Framed(OnRule):
    """The adaptive engine, told where its nodes go."""

    frame: Frame | None = None

    def peak(self, weights: Array) -> tuple[Peak, Array]:
        assert self.frame is not None
        peak = Peak(self.frame.center, self.frame.scale, jnp.zeros(()), jnp.array(True))
        return hold(peak), jnp.int32(Status.OK)

    def laplace(self, weights: Array) -> Peak:
        family, weights = hold((self, weights))
        nodes = family.nodes(weights)
        top = nodes.released[jnp.argmax(nodes.log_mass(weights) - nodes.log_weights)]
        surface = family.landscape(weights).surface(weights)
        return take(climb(surface, top[None], nodes.peaks.scale, smooth=False), 0)


def has_own_nodes(prior: Term) -> bool:
    return isinstance(prior, Tabulated | Sampled)


def place(terms: Sequence[Term], frame: Frame, rule: Quadrature) -> Numerical:
    """The family of a prior and a tilt: on the prior's own nodes, or else in the frame."""
    if has_own_nodes(terms[0]):
        return family_of(terms, Accuracy())  # type: ignore[return-value]
    return Framed.of(terms, Accuracy(np.inf)).replace(rule=rule, frame=frame)


def released(nodes: Nodes) -> Array:
    return getattr(nodes, "released", nodes.points)
