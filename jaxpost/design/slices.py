"""A quadrature rule for one coefficient's tail areas, with far fewer nodes than a general one needs.

The nodes lie in slices across that coefficient's axis, and every slice has the same pattern in the
other directions. Their errors are then alike, and cancel from the marginal density.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxpost.numerics.module import static
from jaxpost.numerics.quadrature import REPLICATES, Sobol

# For each level: the slices, their spacing, and the spheres and turns of each in a slice's pattern.
LEVELS = [(15, 0.7, 2, 1), (21, 0.55, 3, 1), (35, 0.4, 4, 4)]
_KNEE = 3.0


class Slices(Sobol):
    """The slices are evenly spaced in v, where the first coordinate is `3 sinh(v / 3)`."""

    slices: int = static()
    spacing: float = static()

    def below(self, z: Array) -> Array:
        """The share of each node's mass that lies below each z, by sinc interpolation."""
        reach = np.linspace(-self.slices, self.slices, 128 * self.slices + 1)
        centers = np.arange(self.slices) - self.slices // 2
        v = _KNEE * jnp.arcsinh(z[:, None] / _KNEE) / self.spacing
        shares = jnp.interp(v - centers, reach, 0.5 + special.sici(np.pi * reach)[0] / np.pi)
        shares = jnp.where(jnp.abs(v) > centers[-1] + 1, v > 0, shares)
        return jnp.tile(shares, self.count // self.slices)

    def axis_error(self, mass: Array) -> Array:
        """From mass beyond the last slices, and from detail finer than their spacing."""
        each = mass.reshape(-1, self.slices).sum(0)
        return each[0] + each[-1] + jnp.abs(each @ (-1.0) ** np.arange(self.slices)) / 2


@functools.cache
def slices(size: int, level: int) -> Slices:
    count, spacing, spheres, turns = LEVELS[level]
    v = (np.arange(count) - count // 2) * spacing / _KNEE
    # Few directions leave the replicates little to differ in, so the spheres must be ample.
    pattern, log_weights = _pattern(
        size - 1, spheres * max(6 - size, 2) // 2 * (1 + (size < 3)), turns
    )
    points = np.column_stack([np.tile(_KNEE * np.sinh(v), len(pattern)), pattern.repeat(count, 0)])
    return Slices(
        points, np.add.outer(log_weights, np.log(np.cosh(v))).ravel(), np.inf, count, spacing
    )


def _pattern(size: int, spheres: int, turns: int) -> tuple[np.ndarray, np.ndarray]:
    """Randomly turned axes on the spheres of a Gauss rule, which suit a nearly normal density."""
    if size == 0:
        return np.zeros((REPLICATES, 0)), np.zeros(REPLICATES)
    halves, weights = special.roots_genlaguerre(spheres, size / 2 - 1)
    noise = np.random.default_rng(0).normal(size=(REPLICATES * turns, spheres, size, size))
    axes = np.linalg.qr(noise)[0] * np.sqrt(2 * halves)[:, None, None]
    points = np.concatenate([axes, -axes], -2)
    log_weights = np.broadcast_to((np.log(weights) + halves)[:, None], points.shape[:-1])
    return points.reshape(-1, size), log_weights.ravel()
