"""Tail areas and quantiles of the beta and gamma families, differentiable in their shapes.

JAX's incomplete beta and gamma functions lack those derivatives and fail at large shapes. On the
logit and log scales both densities are log-concave, so one short quadrature serves every shape.
"""

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.module import Module
from jaxpost.numerics.newton import implicit, newton
from jaxpost.numerics.special import stirling, stirling_curvature, stirling_slope

_NODES = 56
_FIRST = -3.4


class LogConcave(Module, abc.ABC):
    """An elementwise batch of log-concave densities on the real line."""

    @abc.abstractmethod
    def log_prob(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def mean_and_sd(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _outward(self, z: Array) -> tuple[Array, Array, Array]:
        """Whether the lower tail is the easy one at z, and its first and last rates of decay."""

    def _log_tail(self, z: Array) -> tuple[Array, Array]:
        """Which tail is the easy one, and its log area, by a double-exponential rule."""
        lower, first_rate, last_rate = hold(self._outward(z))
        step = (jnp.log(45 * jnp.maximum(first_rate / last_rate, 1.0)) - _FIRST) / (_NODES - 1)
        height = self.log_prob(z)

        def add(total: Array, index: Array) -> tuple[Array, None]:
            u = _FIRST + index * step
            decay = jnp.exp(-u)
            distance = jnp.exp(u - decay) / first_rate
            ratio = jnp.exp(self.log_prob(z + jnp.where(lower, -distance, distance)) - height)
            return total + ratio * distance * (1 + decay), None

        area, _ = jax.lax.scan(jax.checkpoint(add), jnp.zeros_like(height), np.arange(_NODES * 1.0))
        return lower, height + jnp.log(area * step)

    def cdf(self, z: Array) -> Array:
        infinite = jnp.isinf(z)
        lower, log_area = self._log_tail(jnp.where(infinite, 0.0, z))
        area = jnp.where(lower, jnp.exp(log_area), -jnp.expm1(log_area))
        return jnp.where(infinite, z > 0, area)

    def quantile(self, q: Array) -> Array:
        inside = (q > 0) & (q < 1)
        safe = jnp.where(inside, q, 0.5)
        mean, sd = hold(self.mean_and_sd())
        # Steps are in units of the sd, unless a small shape makes the density turn faster.
        unit = jnp.minimum(sd, 1.0)

        def log_odds(density: LogConcave, x: Array) -> tuple[Array, Array]:
            z = mean + unit * x
            lower, log_area = density._log_tail(z)
            rest = jnp.log(-jnp.expm1(log_area))
            slope = unit * jnp.exp(density.log_prob(z) - log_area - rest)
            return jnp.where(lower, log_area - rest, rest - log_area), slope

        goal = jnp.log(safe / (1 - safe))

        def evaluate(x: Array) -> tuple[Array, Array, None]:
            value, slope = log_odds(hold(self), x)
            return value - hold(goal), slope, None

        start = hold(jnp.minimum(ndtri(safe) * sd, 3 * unit) / unit)
        root = newton(evaluate, start, tolerance=1e-6)[0]
        z = mean + unit * implicit(lambda x: log_odds(self, x)[0] - goal, root)
        return jnp.where(inside, z, ndtri(hold(q)))


class LogitBeta(LogConcave):
    """The logit of a Beta(a, b) variable."""

    a: Array
    b: Array

    def log_prob(self, z: Array) -> Array:
        total, flip = self.a + self.b, self.a > self.b
        smaller = jnp.where(flip, self.b, self.a)
        # Measured from the mode, toward the larger shape's side, nothing large cancels.
        s = jnp.where(flip, -1.0, 1.0) * (z - jnp.log(self.a / self.b))
        capped = jnp.minimum(s, 600.0)
        drop = smaller * s - total * (jnp.log1p(smaller / total * jnp.expm1(capped)) + (s - capped))
        return drop + (stirling(total) - stirling(self.a) - stirling(self.b))

    def mean_and_sd(self) -> tuple[Array, Array]:
        (mean_a, sd_a), (mean_b, sd_b) = (LogGamma(s).mean_and_sd() for s in (self.a, self.b))
        return mean_a - mean_b, jnp.hypot(sd_a, sd_b)

    def _outward(self, z: Array) -> tuple[Array, Array, Array]:
        x, y, total = jax.nn.sigmoid(z), jax.nn.sigmoid(-z), self.a + self.b
        lower = x < (self.a + 1) / (total + 2)
        first = jnp.abs(self.a * y - self.b * x) + jnp.sqrt(total * x * y)
        return lower, first, jnp.where(lower, self.a, self.b)


class LogGamma(LogConcave):
    """The log of a Gamma(shape, 1) variable."""

    shape: Array

    def log_prob(self, z: Array) -> Array:
        s = jnp.minimum(z - jnp.log(self.shape), 600.0)
        return self.shape * (s - jnp.expm1(s)) - stirling(self.shape)

    def mean_and_sd(self) -> tuple[Array, Array]:
        variance = stirling_curvature(self.shape) + 1 / self.shape
        return stirling_slope(self.shape) + jnp.log(self.shape), jnp.sqrt(variance)

    def _outward(self, z: Array) -> tuple[Array, Array, Array]:
        x = jnp.exp(z)
        lower = x < self.shape + 1
        first = jnp.abs(self.shape - x) + jnp.sqrt(x)
        return lower, first, jnp.where(lower, self.shape, first)
