"""The normal distribution of a scalar."""

import abc
import math
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.kernel import Conjugate, Kernel, weighted_sum
from jaxpost.densities.parametric import Parametric
from jaxpost.numerics.beta_tail import normal_cdf
from jaxpost.numerics.special import log_gap
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.boundary import broadcast_reals

LOG_2PI = math.log(2 * math.pi)


class Normal(Parametric):
    """A normal distribution.

    Args:
        mean: its center.
        sd: its standard deviation. Arrays broadcast to a batch.

    Example:
        >>> print(jp.Normal(0, [1, 2]).quantile(0.975).round(2))
        [1.96 3.92]
    """

    mean: Array
    sd: Array

    def __init__(self, mean: ArrayLike, sd: ArrayLike) -> None:
        self._set(**broadcast_reals(mean=mean, sd=sd))

    def _is_valid(self) -> Array:
        return xp.isfinite(self.mean) & (self.sd > 0) & (self.sd < np.inf)

    def _mean_and_sd(self) -> tuple[Array, Array]:
        return self.mean[..., None], self.sd[..., None]

    _mode_and_wald_sd = _mean_and_sd

    def _cdf(self, x: Array) -> Array:
        return normal_cdf((x - self.mean[..., None]) / self.sd[..., None])

    def _quantile(self, q: Array) -> Array:
        return self._from_standard(special.ndtri(q))[0]

    def _log_prob(self, x: Array) -> Array:
        return self._term().log_value(xp.moveaxis(x, -1, 0))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._from_standard(jax.random.normal(key, (*shape, *self.batch_shape, 1)))[0]

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        return self.mean[..., None] + self.sd[..., None] * z, -(z[..., 0] ** 2) / 2

    def _term(self) -> "NormalKernel":
        precision = xp.where(self.sd > 0, 1 / self.sd**2, np.nan)
        return NormalKernel(-xp.log(self.sd) - LOG_2PI / 2, self.mean, precision)


class GaussianForm(Conjugate):
    """A Gaussian kernel, in the pieces that are needed once its scale is unknown too."""

    @abc.abstractmethod
    def divergence_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        """The shares of `divergence` that come from the covariances and from the means."""

    @abc.abstractmethod
    def variance_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        """The same shares of `variance`."""

    @abc.abstractmethod
    def log_peak(self) -> Array:
        """The log value at the mode."""

    @abc.abstractmethod
    def peak_rounding(self) -> Array:
        """How far from 0 rounding alone can leave `log_peak` of a perfect fit."""

    @abc.abstractmethod
    def height_at(self, member: Self) -> Array:
        """The log value at the mode of another kernel."""

    @abc.abstractmethod
    def log_volume(self) -> Array:
        """The log of the integral, divided by the height at the mode."""

    @abc.abstractmethod
    def scaled(self, variance: Array) -> Parametric:
        """The normal distribution, with its covariance multiplied by `variance`."""

    def divergence(self, other: Self, t: Array, eta: Array) -> Array:
        return xp.add(*self.divergence_parts(other, t, eta))

    def variance(self, other: Self, t: Array, eta: Array) -> Array:
        return xp.add(*self.variance_parts(other, t, eta))

    def log_integral(self) -> Array:
        return self.log_peak() + self.log_volume()


class NormalKernel(Kernel, GaussianForm):
    """`exp(log_scale - precision (x - mean)² / 2)`."""

    mean: Array
    precision: Array
    elementwise = True

    def log_value(self, x: Array) -> Array:
        return self.log_scale - self.precision * (x[0] - self.mean) ** 2 / 2

    @property
    def starts(self) -> Array:
        return self.mean[None, None]

    @property
    def smooth(self) -> bool:
        return True

    def is_valid(self) -> Array:
        return xp.isfinite(self.mean + self.precision)

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        precisions = [w * f.precision for w, f in zip(weights, factors, strict=True)]
        precision = sum(precisions[1:], precisions[0])
        shares = [p / xp.where(precision > 0, precision, 1.0) for p in precisions]
        mean = weighted_sum(shares, [f.mean for f in factors])
        return cls(
            weighted_sum(weights, [f.log_value(mean[None]) for f in factors]), mean, precision
        )

    def divergence_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        variance = 1 / (eta * self.precision + t * other.precision)
        excess = t * (self.precision - other.precision) * variance
        shift = t * other.precision * variance * (other.mean - self.mean)
        return log_gap(excess, self.precision * variance) / 2, self.precision * shift**2 / 2

    def variance_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        variance = 1 / (eta * self.precision + t * other.precision)
        pace = self.precision * other.precision * variance * (other.mean - self.mean)
        return ((other.precision - self.precision) * variance) ** 2 / 2, variance * pace**2

    def log_peak(self) -> Array:
        return self.log_scale

    def peak_rounding(self) -> Array:
        return 1e-29 * self.precision * self.mean**2

    def height_at(self, member: Self) -> Array:
        return self.log_value(member.mean[None])

    def log_volume(self) -> Array:
        return (LOG_2PI - xp.log(self.precision)) / 2

    def scaled(self, variance: Array) -> Normal:
        return Normal(self.mean, xp.sqrt(variance / self.precision))

    def is_proper(self) -> Array:
        return self.precision > 0

    def distribution(self) -> Normal:
        return Normal(self.mean, xp.sqrt(1 / self.precision))
