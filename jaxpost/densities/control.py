"""A density that resembles weighted nodes, and whose moments and marginals are known exactly.

The nodes then need integrate only the difference, which is small, and so is its error. It is a
product of log-gamma densities on turned axes: the exact shape of a log rate after a few events,
and a normal's after many.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.numerics.special import log_gamma_wave, stirling_curvature, stirling_slope
from jaxpost.runtime.arrays import cholesky, fori_loop, inverse, nearest_rotation, softmax, xp
from jaxpost.runtime.autodiff import hold

_TURNS, _LEAST_SKEW, _MOST_SKEW = 2, 0.003, 1.5
# With so much of the density unexplained, a control starts to do harm: it has mass beyond a cliff,
# where there are no nodes.
_POOR_FIT = 0.12


class Control(NamedTuple):
    """`mean + root @ u`, where each u is the standardized log of a gamma variable."""

    mean: Array
    root: Array
    shapes: Array
    spreads: Array
    """The sds of those logs."""
    share: Array
    """How much of the whole mass it stands for."""

    @classmethod
    def fit(
        cls, points: Array, log_volumes: Array, mass: Array, sample: Array
    ) -> tuple["Control", Array]:
        """A control that suits the mass, and its own mass at each node.

        The nodes are on the last axis. `sample` is the mass of the first few, which choose it.
        """
        mean, root, skews = _skewed_axes(points[:, : len(sample)], sample / sample.sum())
        sizes = xp.clip(xp.abs(skews), _LEAST_SKEW, _MOST_SKEW)
        shapes, root = sizes**-2 + 0.5 - 0.22 * sizes, xp.where(skews > 0, -root, root)
        spreads = xp.sqrt(1 / shapes + stirling_curvature(shapes))
        logs = (spreads[:, None] * inverse(root)) @ (points - mean[:, None])
        rates = shapes * xp.exp(stirling_slope(shapes))
        own = softmax(log_volumes + shapes @ logs - rates @ xp.exp(xp.minimum(logs, 50.0)))
        share = (mass @ own) / (own @ own)
        unexplained = 1 - share * (mass @ own) / (mass @ mass)
        share = xp.minimum(share, 1.0) * xp.clip(2 - unexplained / _POOR_FIT, 0.0, 1.0)
        return cls(mean, root, shapes, spreads, share), share * own

    @property
    def sd(self) -> Array:
        return xp.sqrt((self.root**2).sum(1))

    def waves(self, frequencies: np.ndarray) -> Array:
        """Shape (coordinate, frequency): the characteristic functions of the standardized ones."""
        t = (self.root / self.spreads / self.sd[:, None])[..., None] * frequencies
        return log_gamma_wave(self.shapes[:, None], t, 1)

    def missed(self, points: Array, own: Array) -> tuple[Array, Array]:
        """What the nodes miss of its share of the mean and of the covariance."""
        offsets = points - self.mean[:, None]
        return -(offsets @ own), self.share * self.root @ self.root.T - (offsets * own) @ offsets.T


def _skewed_axes(points: Array, mass: Array) -> tuple[Array, Array, Array]:
    """The mean, a root of the covariance whose axes are nearly independent, and their skews."""
    mean = points @ mass
    offsets, eye = points - mean[:, None], xp.eye(len(mean))
    root = cholesky((offsets * mass) @ offsets.T * (1 + 1e-12 * eye))
    white = inverse(root) @ offsets
    weighted = white * mass
    fixed, fixed_weighted = hold((white, weighted))

    def improve(_: int, axes: Array) -> Array:
        pulled = (axes @ fixed) ** 2 @ fixed_weighted.T
        return nearest_rotation(xp.where(xp.isfinite(pulled), pulled, 0.0) + 1e-4 * axes)

    axes = fori_loop(0, _TURNS, improve, eye)
    return mean, root @ axes.T, ((axes @ white) ** 2 @ weighted.T * axes).sum(1)
