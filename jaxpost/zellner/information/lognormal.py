"""The log-normal distribution."""

import numpy as np
from jax import Array

from jaxpost.densities.gamma import POSITIVE
from jaxpost.densities.normal import Normal
from jaxpost.densities.parametric import Parametric
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import xp


class LogNormal(Parametric):
    """The law of a variable whose log is normal with this mean and sd."""

    log_mean: Array
    log_sd: Array

    @property
    def _log(self) -> Normal:
        return Normal(self.log_mean, self.log_sd)

    def _is_valid(self) -> Array:
        return self._log._is_valid()

    def _box(self) -> Box:
        return POSITIVE

    def _mean_and_sd(self) -> tuple[Array, Array]:
        center, sd = self._log._mean_and_sd()
        mean = xp.exp(center + sd**2 / 2)
        return mean, mean * xp.sqrt(xp.expm1(sd**2))

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        center, sd = self._log._mean_and_sd()
        mode = xp.exp(center - sd**2)
        return mode, mode * sd

    def _cdf(self, x: Array) -> Array:
        return self._log._cdf(POSITIVE.release(x))

    def _quantile(self, q: Array) -> Array:
        return xp.exp(self._log._quantile(q))

    def _log_prob(self, x: Array) -> Array:
        z = POSITIVE.release(x)
        return xp.where(x[..., 0] <= 0, -np.inf, self._log._log_prob(z) - z[..., 0])

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return xp.exp(self._log._sample(key, shape))

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        points, log_density = self._log._from_standard(z)
        return POSITIVE.constrain(points), log_density
