"""A quadrature rule for one coefficient's tail areas, with far fewer nodes than a general one.

The nodes lie in slices across that coefficient's axis, and every slice has the same pattern in the
other directions. Their errors are then alike, and cancel from the marginal density.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxpost.numerics.quadrature import PARTS, Sobol
from jaxpost.runtime.module import static

# For each level: the slices, their spacing, and the spheres in a slice's pattern.
LEVELS = [(15, 0.7, 2), (17, 0.62, 3), (31, 0.42, 5)]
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
    count, spacing, spheres = LEVELS[level]
    v = (np.arange(count) - count // 2) * spacing / _KNEE
    # Few directions leave the replicates little to differ in, so the spheres must be ample.
    spheres *= {2: 4, 3: 2}.get(size, 1)
    pattern, log_weights = _pattern(size - 1, spheres, dense=level > 0)
    points = np.column_stack([np.tile(_KNEE * np.sinh(v), len(pattern)), pattern.repeat(count, 0)])
    log_weights = np.add.outer(log_weights, np.log(np.cosh(v))).ravel()
    return Slices(points, log_weights, count, spacing)  # type: ignore[arg-type]


def _pattern(size: int, spheres: int, *, dense: bool) -> tuple[np.ndarray, np.ndarray]:
    """Randomly turned stars on the spheres of a Gauss rule, which suit a nearly normal density.

    A star of axes has exact moments up to the third. A dense one is near in the fifth too.
    """
    if size == 0:
        return np.zeros((PARTS, 0)), np.zeros(PARTS)
    star = np.eye(size)
    if dense and size > 1:
        i, j = np.triu_indices(size, 1)
        # In many dimensions, each axis is paired only with a few others.
        i, j = (k[np.minimum(j - i, size - j + i) <= 3] for k in (i, j))
        star = np.vstack([star[i] + star[j], star[i] - star[j]]) / np.sqrt(2)
    halves, weights = special.roots_genlaguerre(spheres, size / 2 - 1)
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(PARTS, spheres, size, size)))[0]
    points = np.vstack([star, -star]) @ turns * np.sqrt(2 * halves)[:, None, None]
    log_weights = np.broadcast_to((np.log(weights) + halves)[:, None], points.shape[:-1])
    return points.reshape(-1, size), log_weights.ravel()
