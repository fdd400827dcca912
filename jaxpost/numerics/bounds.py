"""Boxes, and the smooth map from the real line onto each of their sides."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Box(NamedTuple):
    """Elementwise bounds, infinite where there is none."""

    low: Any
    high: Any

    def _finite(self) -> tuple[Array, Array, Array, Array]:
        """Which bounds exist, and stand-ins for the others that keep gradients finite."""
        below, above = jnp.isfinite(self.low), jnp.isfinite(self.high)
        return below, above, jnp.where(below, self.low, 0.0), jnp.where(above, self.high, 0.0)

    def _choose(self, both: Any, lower: Any, upper: Any, neither: Any) -> Array:
        below, above, _, _ = self._finite()
        return jnp.where(below, jnp.where(above, both, lower), jnp.where(above, upper, neither))

    def constrain(self, z: Array) -> Array:
        """An increasing map from the line: logistic, exponential or the identity."""
        _, _, low, high = self._finite()
        width = high - low
        between = jnp.where(
            z < 0, low + width * jax.nn.sigmoid(z), high - width * jax.nn.sigmoid(-z)
        )
        grown = jnp.exp(jnp.minimum(self._choose(0.0, z, -z, 0.0), 700.0))
        return self._choose(between, low + grown, high - grown, z)

    def log_slope(self, z: Array) -> Array:
        below, above, low, high = self._finite()
        width = jnp.where(below & above, high - low, 1.0)
        return self._choose(
            jnp.log(width) + jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z), z, -z, 0.0
        )

    def release(self, x: Array) -> Array:
        """The inverse of `constrain`; infinite on and beyond the bounds."""
        below, above, low, high = self._finite()
        under, over = x <= self.low, x >= self.high
        inside = ~under & ~over
        up = jnp.log(jnp.where(below & inside, x - low, 1.0))
        down = jnp.log(jnp.where(above & inside, high - x, 1.0))
        z = jnp.where(below | above, up - down, x)
        return jnp.where(under, -jnp.inf, jnp.where(over, jnp.inf, z))

    def contains(self, x: Array) -> Array:
        return (self.low <= x) & (x <= self.high)

    def crowds(self, x: Array, margin: float) -> Array:
        """Whether x is so near a bound, or so far from one, that floats are about to run out.

        `margin` is 0 where they have run out and 1 for the last stretch before that.
        """
        below, above, low, high = self._finite()
        tiny, relative = 10.0 ** (100 * margin - 300), 1e-14 * margin
        return (
            (below & (x - low <= tiny + relative * jnp.abs(low)))
            | (above & (high - x <= tiny + relative * jnp.abs(high)))
            | ((below | above) & (jnp.abs(x) > 10.0 ** (300 - 200 * margin)))
        )
