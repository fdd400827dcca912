"""The released coordinates of a support that is no box."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.warp import Warp
from jaxpost.engines.adaptive.landscape import Coordinates
from jaxpost.engines.evaluation import in_fixed_lengths
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.boundary import entry
from jaxpost.runtime.staging import Staged

T = TypeVar("T")

_POINTS = 1024


class Warped(Coordinates):
    """They have no shear. The box holds the support, and releases the marginals."""

    box: Box
    warp: Warp

    # A warp stretches a lattice unevenly, so that its finer waves would be aliased.
    coarseness, fills_space = 3.0, False

    def parameter(self, z: Array) -> Array:
        return _at_each(self.warp.constrain, z)[0]

    def release(self, x: Array) -> Array:
        return _at_each(self.warp.release, x)

    def unsheared(self, z: Array) -> Array:
        released = xp.clip(self.box.release(self.parameter(z)), -1e100, 1e100)
        return xp.where(self.warp.moved, released, z)

    def log_slope(self, z: Array) -> Array:
        return _at_each(self.warp.constrain, z)[1]

    def log_widths(self, z: Array) -> Array:
        return xp.maximum(self.log_slope(z), -np.finfo(float).max)

    def slopes(self, z: Array) -> Array:
        return _jacobian(self.warp.constrain, z)


def _at_each(fn: Callable[[Array], T], points: Array) -> T:
    rows = points.reshape(-1, points.shape[-1])
    if on_host():
        found = in_fixed_lengths(lambda x, _: _at_rows(fn, x), rows, _POINTS)
    else:
        found = _at_rows(fn, rows)
    return jax.tree.map(lambda y: y.reshape(points.shape[:-1] + y.shape[1:]), found)


@entry
def _at_rows(fn: Callable[[Array], T], rows: Array) -> T:
    return jax.vmap(fn)(rows)


@entry
def _jacobian(constrain: Staged, z: Array) -> Array:
    return jax.jacfwd(lambda z: constrain(z)[0])(z)
