"""Marginal distributions as piecewise cubic cdfs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.grid import cell_edges
from jaxpost.numerics.newton import invert
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.module import Module

_BINS, _KNEE = 384, 4.0


class Curve(Module):
    """The cdf and density of one coordinate at increasing knots, which may repeat."""

    knots: Array
    cumulative: Array
    density: Array
    discrete: Array

    @classmethod
    def of_cells(cls, knots: Array, mass: Array, discrete: Array | bool = False) -> "Curve":
        """From the mass of the cell around each knot."""
        edges = cell_edges(knots)
        width = jnp.diff(edges)
        density = mass / jnp.where(width > 0, width, jnp.inf)
        beyond = jnp.where(discrete, 0.0, density * (edges[1:] - knots))
        return cls(knots, jnp.cumsum(mass) - beyond, density, jnp.asarray(discrete))

    @classmethod
    def of_scatter(cls, values: Array, mass: Array) -> "Curve":
        """From weighted points, binned finely enough to move a quantile by about 0.001 sd."""
        center = hold(mass @ values)
        spread = hold(mass @ jnp.abs(values - center))
        # Bins are equal in u = z / (|z| + knee), which is from -1 to 1.
        gaps = hold(values - center)
        position = (gaps / (jnp.abs(gaps) + _KNEE * spread) + 1) * (_BINS / 2 - 1e-9)
        cell, share = position.astype(int), position % 1
        binned = (
            jnp.zeros(_BINS + 1).at[cell].add(mass * (1 - share)).at[cell + 1].add(mass * share)
        )
        u = np.linspace(-1, 1, _BINS + 1)
        knots = center + spread * _KNEE * u / np.maximum(1 - np.abs(u), 1 / _BINS)
        return cls.of_cells(jnp.clip(knots, *hold((values.min(), values.max()))), binned)

    def _cell(self, edges: Array, value: Array, side: str) -> Array:
        return jnp.clip(jnp.searchsorted(edges, value, side) - 1, 0, len(edges) - 2)

    def _cubic(self, cell: Array, u: Array) -> Array:
        width = self.knots[cell + 1] - self.knots[cell]
        rise = self.cumulative[cell + 1] - self.cumulative[cell]
        # Slopes above three times the mean slope would make the cubic overshoot.
        first, last = (jnp.minimum(width * self.density[cell + k], 3 * rise) for k in (0, 1))
        bend = (1 - u) * ((1 - u) * (first - rise) - u * (last - rise))
        return self.cumulative[cell] + u * (rise + bend)

    def cdf(self, x: Array) -> Array:
        cell = self._cell(self.knots, x, "right")
        left, width = self.knots[cell], jnp.diff(self.knots)[cell]
        below, above = x < self.knots[0], x >= self.knots[-1]
        offset = jnp.where(below | above | self.discrete, 0.0, x - left)
        u = offset / jnp.where(width > 0, width, 1.0)
        return jnp.where(below, 0.0, jnp.where(above, self.cumulative[-1], self._cubic(cell, u)))

    def quantile(self, q: Array) -> Array:
        q = q * self.cumulative[-1]
        rising = jax.lax.cummax(hold(self.cumulative))
        cell = self._cell(rising, q, "left")
        stepped = self.discrete | (q <= rising[cell]) | (q >= rising[cell + 1])

        def excess(given: tuple[Curve, Array], u: Array) -> Array:
            curve, q = given
            return jnp.where(stepped, u - 0.5, curve._cubic(cell, u) - q)

        u = invert(excess, (self, q), jnp.full_like(q, 0.5), low=0.0, high=1.0)
        u = jnp.where(stepped, q > rising[cell] + 1e-12 * self.discrete, u)
        return self.knots[cell] * (1 - u) + self.knots[cell + 1] * u


class Marginals(Module):
    """A curve for each coordinate."""

    curves: Curve

    def stackable(self) -> "Marginals":
        return self

    def cdf(self, x: Array) -> Array:
        return jnp.clip(jax.vmap(Curve.cdf, (0, -1), -1)(self.curves, x), 0.0, 1.0 + 1e-15)

    def quantile(self, q: Array) -> Array:
        q = jnp.broadcast_to(q, (*q.shape[:-1], len(self.curves.knots)))
        return jax.vmap(Curve.quantile, (0, -1), -1)(self.curves, q)
