"""Tail areas and quantiles of the beta and gamma families, differentiable in their shapes.

JAX's incomplete beta and gamma functions lack those derivatives and fail at large shapes. On the
logit and log scales both densities are log-concave, and the same few steps serve every shape.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.numerics.beta_tail import REACH, BetaTail, normal_cdf
from jaxpost.numerics.newton import implicit, newton
from jaxpost.numerics.special import stirling, stirling_curvature, stirling_slope
from jaxpost.runtime.arrays import when_traced, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.elementwise import by_partials, elementwise
from jaxpost.runtime.module import Module


class LogConcave(Module, abc.ABC):
    """An elementwise batch of log-concave densities on the real line."""

    @abc.abstractmethod
    def mean_and_sd(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _log_peak(self) -> Array: ...

    @abc.abstractmethod
    def _drop(self, z: Array) -> Array:
        """The log density, less that at the mode."""

    @abc.abstractmethod
    def _tail(self, z: Array) -> tuple[Array, Array, BetaTail]:
        """Whether the lower tail is the easier at z, the curvature there, and that tail."""

    @abc.abstractmethod
    def _guess(self, score: Array) -> tuple[Array, Array]:
        """Roughly the quantile at a normal score, and roughly the sd."""

    def log_prob(self, z: Array) -> Array:
        return self._drop(z) + self._log_peak()

    def cdf(self, z: Array) -> Array:
        infinite = xp.isinf(z)
        return xp.where(infinite, z > 0, elementwise(_cdf, self, xp.where(infinite, 0.0, z)))

    def quantile(self, q: Array) -> Array:
        inside = (q > 0) & (q < 1)
        z = elementwise(_quantile, self, xp.where(inside, q, 0.5))
        return xp.where(inside, z, (hold(q) - 0.5) * np.inf)

    def follow(self, draws: Array) -> Array:
        """Draws with the derivatives of the quantiles that they are."""
        return elementwise(lambda line, z: implicit(lambda z: _cdf(line, z), z), self, draws)


class LogitBeta(LogConcave):
    """The logit of a Beta(a, b) variable."""

    a: Array
    b: Array

    def mean_and_sd(self) -> tuple[Array, Array]:
        (mean_a, sd_a), (mean_b, sd_b) = (LogGamma(s).mean_and_sd() for s in (self.a, self.b))
        return mean_a - mean_b, xp.hypot(sd_a, sd_b)

    def _log_peak(self) -> Array:
        return stirling(self.a + self.b) - stirling(self.a) - stirling(self.b)

    def _drop(self, z: Array) -> Array:
        total, flip = self.a + self.b, self.a > self.b
        smaller = xp.where(flip, self.b, self.a)
        # Measured from the mode, toward the larger shape's side, nothing large cancels.
        s = xp.where(flip, -1.0, 1.0) * (z - xp.log(self.a / self.b))
        capped = xp.minimum(s, 600.0)
        return smaller * s - total * (xp.log1p(smaller / total * xp.expm1(capped)) + (s - capped))

    def _tail(self, z: Array) -> tuple[Array, Array, BetaTail]:
        lower = z < xp.log((self.a + REACH) / (self.b + REACH))
        a, b = xp.where(lower, self.a, self.b), xp.where(lower, self.b, self.a)
        odds = xp.exp(xp.where(lower, z, -z))
        y = 1 / (1 + odds)
        x, share = odds * y, 1 / (a + b)
        tail = BetaTail(a, b * x, x, a * y - b * x, a * share * b, (b - a) * share)
        return lower, (a + b) * x * y, tail

    def _guess(self, score: Array) -> tuple[Array, Array]:
        # This is the difference of two log gammas, which share the score as they do the variance.
        first, second = LogGamma(self.a), LogGamma(self.b)
        share = first._rough_variance() / (first._rough_variance() + second._rough_variance())
        above, sd_a = first._guess(score * xp.sqrt(share))
        below, sd_b = second._guess(-score * xp.sqrt(1 - share))
        return above - below, xp.sqrt(sd_a**2 + sd_b**2)


class LogGamma(LogConcave):
    """The log of a Gamma(shape, 1) variable."""

    shape: Array

    def mean_and_sd(self) -> tuple[Array, Array]:
        variance = stirling_curvature(self.shape) + 1 / self.shape
        return stirling_slope(self.shape) + xp.log(self.shape), xp.sqrt(variance)

    def _log_peak(self) -> Array:
        return -stirling(self.shape)

    def _drop(self, z: Array) -> Array:
        s = xp.minimum(z - xp.log(self.shape), 600.0)
        return self.shape * (s - xp.expm1(s))

    def _tail(self, z: Array) -> tuple[Array, Array, BetaTail]:
        x = xp.exp(xp.minimum(z, 700.0))
        lower = x < self.shape + REACH
        sign = xp.where(lower, 1.0, -1.0)
        # Each tail is that of a beta with one infinite shape.
        beta = xp.where(lower, self.shape, 1e100), xp.where(lower, x, self.shape), (1 - sign) / 2
        return lower, x, BetaTail(*beta, sign * (self.shape - x), self.shape, sign)

    def _rough_variance(self) -> Array:
        return (self.shape + 0.5) / self.shape**2

    def _guess(self, score: Array) -> tuple[Array, Array]:
        # The cube root is nearly normal. Toward 0 the cdf is a power, which bounds it everywhere.
        inverse, log_shape = 1 / self.shape, xp.log(self.shape)
        root = xp.maximum(1 - inverse / 9 + score * xp.sqrt(inverse) / 3, 0.0)
        power = (xp.log(normal_cdf(score)) + log_shape - self._log_peak()) * inverse - 1
        return log_shape + xp.maximum(3 * xp.log(root), power), xp.sqrt(self._rough_variance())


def rough_score(q: Array) -> Array:
    """Hastings's normal quantile, good to 0.003, which compiles far faster than `ndtri`."""
    t = xp.sqrt(-2 * xp.log(xp.minimum(q, 1 - q)))
    distance = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    return xp.where(q < 0.5, -distance, distance)


class LogCdf(NamedTuple):
    """A distribution at one point, as the search for a quantile sees it."""

    below: Array
    """The log of the area below the point."""
    above: Array
    density: Array
    """The log density."""
    slope: Array
    curvature: Array
    """Minus the log density's second derivative. A rough one costs an order of convergence."""


def search(
    describe: Callable[[Array], LogCdf],
    q: Array,
    start: Array,
    unit: Array,
    *,
    finest: Any = 1.0,
) -> Array:
    """The quantile, by Householder's fourth-order method on the log odds. Not differentiable.

    Args:
        unit: a moderate step.
        finest: the shortest distance, in those units, over which the density changes much.
    """
    goal = xp.log(q / (1 - q))

    def evaluate(x: Array) -> tuple[Array, Array, None]:
        at = describe(start + unit * x)
        excess = at.below - at.above - goal
        rise, fall = xp.exp(at.density - at.below), xp.exp(at.density - at.above)
        step = excess / (rise + fall)
        # The second and the third derivative of the log odds, over the first.
        second = at.slope - rise + fall
        third = second**2 - at.curvature + rise * (rise - at.slope) + fall * (fall + at.slope)
        gain = (1 - step * (second - step * third / 6)) / (1 - step * second / 2)
        gain = xp.where(xp.abs(step * second) < 1, xp.clip(gain, 0.5, 2.0), 1.0)
        return excess, unit * (rise + fall) * gain, None

    return start + unit * newton(evaluate, xp.zeros_like(start), tolerance=1e-3 * finest)[0]


def _area_below(line: LogConcave, z: Array, *, unrolled: bool = True) -> Array:
    lower, _, tail = line._tail(z)
    log_area = tail.log_area(line._drop(z), line._log_peak(), unrolled=unrolled)
    return xp.where(lower, xp.exp(log_area), -xp.expm1(log_area))


def _differentiable(area: Callable[..., Array]) -> Callable[..., Array]:
    rolled = functools.partial(area, unrolled=False)
    return jax.jit(by_partials(area, rolled, lambda line, z: xp.exp(line.log_prob(z))))


_cdf = when_traced(_differentiable, _area_below)


def _quantile(line: LogConcave, q: Array) -> Array:
    fixed, level = hold((line, q))
    (start, sd), log_peak = fixed._guess(rough_score(level)), fixed._log_peak()

    def describe(z: Array) -> LogCdf:
        (lower, curvature, tail), drop = fixed._tail(z), fixed._drop(z)
        near = tail.log_area(drop, log_peak)
        far = xp.log(-xp.expm1(near))
        below, above = xp.where(lower, near, far), xp.where(lower, far, near)
        slope = xp.where(lower, tail.slope, -tail.slope)
        return LogCdf(below, above, drop + log_peak, slope, curvature)

    # Steps are in units of the sd, unless a small shape makes the density turn faster.
    root = search(describe, level, start, xp.minimum(sd, 1.0))
    return implicit(lambda z: _cdf(line, z) - q, root)
