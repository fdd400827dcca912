"""The Laplace distribution: a normal one whose variance is exponential."""

import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.multivariate_normal import GaussianKernel, MultivariateNormal
from jaxpost.densities.normal import Normal
from jaxpost.densities.parametric import Parametric
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.numerics.quadrature import Product
from jaxpost.runtime.arrays import log_sum_exp, xp
from jaxpost.runtime.autodiff import hold

_MIXING_RULE = Product((385,), 4.0, 3.5, 0.5)


class Laplace(Parametric):
    """The Laplace distribution with the mean and the spread of `normal`.

    Every linear combination of its coordinates is a scalar Laplace variable.

    Args:
        normal: a `Normal` or `MultivariateNormal` with the same mean and covariance.

    Example:
        >>> print(jp.zellner.Laplace(jp.Normal(0, 1)).quantile(0.975).round(2))
        2.12
    """

    normal: Normal | MultivariateNormal

    @property
    def layout(self) -> Layout:
        return self.normal.layout

    @property
    def _freedom(self) -> int:
        return self.layout.size + 1

    def _is_valid(self) -> Array:
        return self.normal._is_valid()

    def _mean_and_sd(self) -> tuple[Array, Array]:
        return self.normal._mean_and_sd()

    def _cov(self) -> Array:
        return self.normal._cov()

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        mean = self._mean_and_sd()[0]
        return mean, xp.full_like(mean, np.nan)  # The peak is a cusp.

    def _cdf(self, x: Array) -> Array:
        mean, sd = self._mean_and_sd()
        z = math.sqrt(2) * (x - mean) / sd
        tail = xp.exp(xp.where(z < 0, z, -z)) / 2
        return xp.where(z < 0, tail, 1 - tail)

    def _quantile(self, q: Array) -> Array:
        mean, sd = self._mean_and_sd()
        side = xp.where(q < 0.5, 1.0, -1.0)
        return mean + sd / math.sqrt(2) * side * xp.log(2 * xp.where(q < 0.5, q, 1 - q))

    def _log_prob(self, x: Array) -> Array:
        if self.layout == SCALAR:
            mean, sd = self._mean_and_sd()
            return (-math.sqrt(2) * xp.abs(x - mean) / sd - xp.log(math.sqrt(2) * sd))[..., 0]
        kernel = self.normal._term()
        assert isinstance(kernel, GaussianKernel)
        return kernel.log_scale + log_mixture(kernel.squared_error(x), self.layout.size)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        normal_key, variance_key = jax.random.split(key)
        ratio = jax.random.exponential(variance_key, (*shape, *self.batch_shape, 1))
        return self._stretch(self.normal._sample(normal_key, shape), ratio)

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        points, log_density = self.normal._from_standard(z[:, 1:])
        log_ratio = xp.minimum(z[:, :1] * 1.5, 300.0)
        ratio = xp.exp(log_ratio)
        return self._stretch(points, ratio), log_density + (log_ratio - ratio)[:, 0]

    def _stretch(self, points: Array, ratio: Array) -> Array:
        mean = self._mean_and_sd()[0]
        return mean + (points - mean) * xp.sqrt(ratio)


def log_mixture(squared_error: ArrayLike, size: int) -> Array:
    """log E[v^(-size/2) exp(-squared_error / 2v)] for a standard exponential v.

    This is a Bessel function, which JAX lacks. In log v the integrand is log-concave.
    """
    at_peak, power = xp.equal(squared_error, 0), 1 - size / 2
    half = xp.where(at_peak, 1.0, squared_error)[..., None] / 2
    root = hold(xp.sqrt(power**2 + 4 * half))
    mode = (power + root) / 2 if power >= 0 else hold(2 * half / (root - power))
    width = (root + 1) ** -0.5
    z, weights = _MIXING_RULE.axis()
    v = mode * xp.exp(width * z)
    value = log_sum_exp(power * xp.log(v) - v - half / v + xp.log(width * weights))
    return xp.where(at_peak, math.lgamma(power) if power > 0 else np.inf, value)
