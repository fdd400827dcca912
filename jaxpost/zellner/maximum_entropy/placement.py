"""Where the nodes of a maximum-entropy problem go.

The answer may have several modes or none, so nodes go by its mean and covariance: its frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.on_rule import OnRule
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.numerical import Numerical
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Peak, climb
from jaxpost.numerics.quadrature import Quadrature
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.status import Status
from jaxpost.zellner.normalizers import product_family


class MomentFrame(NamedTuple):
    """A center and a triangular scale, in released coordinates."""

    center: Array
    scale: Array

    @classmethod
    def around(cls, point: Array, sd: Array, box: Box | None) -> "MomentFrame":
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

    def refit(self, released: Array, mass: Array, neighbours: int) -> tuple["MomentFrame", Array]:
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
        new = MomentFrame(self.center + self.scale @ mean, self.scale @ scale)
        return new, moved & jnp.isfinite(new.scale).all()

    def of_moments(self, released: Array, mass: Array) -> "MomentFrame":
        """The frame of this mass's own mean and covariance."""
        z = self._whiten(released - self.center)
        mean = mass @ z
        scale = jnp.linalg.cholesky((z - mean).T * mass @ (z - mean))
        return MomentFrame(self.center + self.scale @ mean, self.scale @ scale)

    def _whiten(self, offsets: Array) -> Array:
        if len(self.center) == 1:
            return offsets / self.scale[0]
        return jax.scipy.linalg.solve_triangular(self.scale, offsets.T, lower=True).T


class Framed(OnRule):
    """The adaptive engine, told where its nodes go."""

    frame: MomentFrame | None = None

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


def place(terms: Sequence[Term], frame: MomentFrame, rule: Quadrature) -> Numerical:
    """The family of a prior and a tilt: on the prior's own nodes, or else in the frame."""
    if has_own_nodes(terms[0]):
        return product_family(terms, Accuracy())  # type: ignore[return-value]
    return Framed.of(terms, Accuracy(np.inf)).replace(rule=rule, frame=frame)


def released(nodes: Nodes) -> Array:
    """The nodes in the coordinates of a frame."""
    return getattr(nodes, "released", nodes.points)
