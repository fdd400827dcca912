"""The gamma distribution."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.kernel import Conjugate, Kernel
from jaxpost.densities.parametric import Parametric, spread_over
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.gamma_draws import log_gamma_draws
from jaxpost.numerics.special import log_gamma, log_gap, stirling_curvature, stirling_gap
from jaxpost.numerics.tails import LogGamma
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.boundary import broadcast_reals

POSITIVE = Box(0.0, np.inf)


class Gamma(Parametric):
    """A gamma distribution. As a prior, either parameter may be 0.

    Args:
        shape: like a count of events.
        rate: one over the scale, like a time at risk. Arrays broadcast to a batch.

    Example:
        >>> rate = jp.Gamma(9, 2)
        >>> print(rate.mean, rate.sd)
        4.5 1.5
    """

    shape: Array
    rate: Array

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self._set(**broadcast_reals(shape=shape, rate=rate))

    @property
    def _line(self) -> LogGamma:
        return LogGamma(self.shape[..., None])

    def _is_valid(self) -> Array:
        return (self.shape > 0) & (self.rate > 0)

    def _box(self) -> Box:
        return POSITIVE

    def _mean_and_sd(self) -> tuple[Array, Array]:
        return (self.shape / self.rate)[..., None], (xp.sqrt(self.shape) / self.rate)[..., None]

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        power, rate = self.shape[..., None] - 1, self.rate[..., None]
        return xp.maximum(power, 0.0) / rate, xp.where(power > 0, xp.sqrt(power), np.nan) / rate

    def _bulk(self) -> tuple[Array, Array]:
        mean, sd = self._line.mean_and_sd()
        return mean - xp.log(self.rate[..., None]), sd

    def _cdf(self, x: Array) -> Array:
        return self._line.cdf(POSITIVE.release(x) + xp.log(self.rate[..., None]))

    def _quantile(self, q: Array) -> Array:
        return xp.exp(self._line.quantile(q)) / self.rate[..., None]

    def _log_prob(self, x: Array) -> Array:
        return self._term().log_value(xp.moveaxis(x, -1, 0))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        draws = xp.exp(log_gamma_draws(key, self.shape, shape + self.batch_shape))
        return (draws / self.rate)[..., None]

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        points, log_density = spread_over(self._line, z)
        return xp.exp(xp.minimum(points, 700.0)) / self.rate, log_density

    def _term(self) -> "GammaKernel":
        kernel = GammaKernel(xp.zeros_like(self.shape), self.shape, self.rate)
        proper = self._is_valid()
        stand_in = kernel.replace(
            shape=xp.where(proper, self.shape, 1.0), rate=xp.where(proper, self.rate, 1.0)
        )
        return kernel.replace(log_scale=xp.where(proper, -stand_in.log_integral(), 0.0))


class GammaKernel(Kernel, Conjugate):
    """`exp(log_scale) x^(shape - 1) exp(-rate x)`."""

    shape: Array
    rate: Array
    elementwise = True

    def log_value(self, x: Array) -> Array:
        value = self.log_scale + special.xlogy(self.shape - 1, x[0]) - self.rate * x[0]
        return xp.where(x[0] < 0, -np.inf, value)

    @property
    def box(self) -> Box:
        return POSITIVE

    @property
    def starts(self) -> Array:
        return xp.where(self.is_proper(), self.shape / self.rate, 1.0)[None, None]

    def is_valid(self) -> Array:
        return (self.shape >= 0) & (self.rate >= 0) & xp.isfinite(self.shape + self.rate)

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        powers = super().product([f.replace(shape=f.shape - 1) for f in factors], weights)
        return powers.replace(shape=powers.shape + 1)

    def between(self, other: Self, t: Array, eta: Array) -> Self:
        return super().product([self, other], [eta, t])

    def divergence(self, other: Self, t: Array, eta: Array) -> Array:
        f, step = self.between(other, t, eta), other.shape - self.shape
        scale = 1 / (self.shape * f.rate)
        excess = t * (step * self.rate - self.shape * (other.rate - self.rate)) * scale
        means = self.shape * log_gap(excess, f.shape * self.rate * scale)
        return means + stirling_gap(f.shape, self.shape, -t * step)

    def variance(self, other: Self, t: Array, eta: Array) -> Array:
        step, rate_step = other.shape - self.shape, other.rate - self.rate
        return self.between(other, t, eta).variance_of(step, -rate_step)

    def variance_of(self, of_log: Array, of_x: Array) -> Array:
        """The variance of `of_log * log x + of_x * x`."""
        spread = (of_log + of_x * self.shape / self.rate) ** 2 / self.shape
        return spread + of_log**2 * stirling_curvature(self.shape)

    def log_integral(self) -> Array:
        return self.log_scale + log_gamma(self.shape) - self.shape * xp.log(self.rate)

    def is_proper(self) -> Array:
        return (self.shape > 0) & (self.rate > 0)

    def distribution(self) -> Gamma:
        return Gamma(self.shape, self.rate)
