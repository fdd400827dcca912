"""Boxes, and the smooth map from the real line onto each of their sides."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.numerics.special import softplus
from jaxpost.runtime.arrays import special, xp


class Box(NamedTuple):
    """Elementwise bounds, infinite where there is none. Each is a number or an array."""

    low: Any
    high: Any

    def _finite(self) -> tuple[Array, Array, Array, Array]:
        """Which bounds exist, and stand-ins for the others that keep gradients finite."""
        below, above = xp.isfinite(self.low), xp.isfinite(self.high)
        return below, above, xp.where(below, self.low, 0.0), xp.where(above, self.high, 0.0)

    def _choose(self, both: ArrayLike, lower: Array, upper: Array, neither: ArrayLike) -> Array:
        """The value that suits the bounds that each coordinate has."""
        below, above = xp.isfinite(self.low), xp.isfinite(self.high)
        return xp.where(below, xp.where(above, both, lower), xp.where(above, upper, neither))

    def constrain(self, z: Array) -> Array:
        """An increasing map from the line: logistic, exponential or the identity."""
        low, high = self._finite()[2:]
        width = high - low
        between = xp.where(z < 0, low + width * special.expit(z), high - width * special.expit(-z))
        grown = xp.exp(xp.minimum(self._choose(0.0, z, -z, 0.0), 700.0))
        return self._choose(between, low + grown, high - grown, z)

    def log_slope(self, z: Array) -> Array:
        below, above, low, high = self._finite()
        width = xp.where(below & above, high - low, 1.0)
        return self._choose(xp.log(width) + z - 2 * softplus(z), z, -z, 0.0)

    def release(self, x: Array) -> Array:
        """The inverse of `constrain`; infinite on and beyond the bounds."""
        below, above, low, high = self._finite()
        under, over = x <= self.low, x >= self.high
        inside = ~under & ~over
        up = xp.log(xp.where(below & inside, x - low, 1.0))
        down = xp.log(xp.where(above & inside, high - x, 1.0))
        z = xp.where(below | above, up - down, x)
        return xp.where(under, -np.inf, xp.where(over, np.inf, z))

    def contains(self, x: Array) -> Array:
        return (self.low <= x) & (x <= self.high)

    def crowds(self, x: Array, margin: float) -> Array:
        """Whether x is so near a bound, or so far from one, that floats are about to run out.

        `margin` is 0 where they have run out and 1 for the last stretch before that.
        """
        below, above, low, high = self._finite()
        tiny, relative = 10.0 ** (100 * margin - 300), 1e-14 * margin
        return (
            (below & (x - low <= tiny + relative * xp.abs(low)))
            | (above & (high - x <= tiny + relative * xp.abs(high)))
            | ((below | above) & (xp.abs(x) > 10.0 ** (300 - 200 * margin)))
        )


def with_extreme_quantiles(x: Array, q: Array, box: Box | None) -> Array:
    """The quantiles x where 0 < q < 1, the bounds where q is 0 or 1, and NaN where q is NaN."""
    low, high = box or (-np.inf, np.inf)
    return xp.where((q > 0) & (q < 1), x, xp.where(q > 0, high, xp.where(q == 0, low, np.nan)))
