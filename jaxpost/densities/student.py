"""Normal coefficients with an unknown error sd, and the Student t that they come to."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jax import Array

from jaxpost.densities.gamma import Gamma, GammaKernel
from jaxpost.densities.kernel import Conjugate, Kernel, weighted_sum
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import GaussianForm, NormalKernel
from jaxpost.densities.parametric import Parametric
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.numerics.quadrature import FINE_DOF
from jaxpost.numerics.special import log_gamma
from jaxpost.numerics.tails import LogitBeta
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.module import static


class StudentT(Parametric):
    """The posterior of coefficients once σ is integrated out.

    Attributes:
        precision: the gamma posterior of 1/σ².
    """

    precision: Gamma
    normal: Parametric
    """The coefficients given that 1/σ² equals its mean: the t's location and scale."""
    event: Layout = static()

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.precision.batch_shape

    @property
    def _dof(self) -> Array:
        return 2 * self.precision.shape[..., None]

    @property
    def _line(self) -> LogitBeta:
        """A t variable is `sqrt(dof) sinh(z / 2)`, with z the logit of this symmetric beta."""
        return LogitBeta(self._dof / 2, self._dof / 2)

    def _inflation(self) -> Array:
        finite = self._dof > 2
        return xp.where(finite, self._dof / xp.where(finite, self._dof - 2, 1.0), np.inf)

    def _is_valid(self) -> Array:
        return self.precision._is_valid()

    def _mean_and_sd(self) -> tuple[Array, Array]:
        center, scale = self.normal._mean_and_sd()
        return xp.where(self._dof > 1, center, np.nan), scale * xp.sqrt(self._inflation())

    def _cov(self) -> Array:
        return self.normal._cov() * self._inflation()[..., None]

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        return self.normal._mean_and_sd()

    def _cdf(self, x: Array) -> Array:
        center, scale = self.normal._mean_and_sd()
        return self._line.cdf(2 * xp.arcsinh((x - center) / scale / xp.sqrt(self._dof)))

    def _quantile(self, q: Array) -> Array:
        center, scale = self.normal._mean_and_sd()
        return center + scale * xp.sqrt(self._dof) * xp.sinh(self._line.quantile(q) / 2)

    def _log_prob(self, x: Array) -> Array:
        half, size = self.precision.shape, self.layout.size
        peak = self.normal._log_prob(self.normal._mean_and_sd()[0])
        constant = log_gamma(half + size / 2) - log_gamma(half) - size / 2 * xp.log(half)
        drop = (half + size / 2) * xp.log1p((peak - self.normal._log_prob(x)) / half)
        return peak + constant - drop

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._sample_jointly(key, shape)[..., :-1]

    def _sample_jointly(self, key: Array, shape: tuple[int, ...]) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        center = self.normal._mean_and_sd()[0]
        sigma = xp.sqrt(1 / self.precision._sample(gamma_key, shape))
        deviation = self.normal._sample(normal_key, shape) - center
        deviation = deviation * (sigma * xp.sqrt(self.precision._mean_and_sd()[0]))
        return xp.concatenate([center + deviation, sigma], -1)

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        # Sobol points have the tails of a t with `FINE_DOF`; stretch them over this one's.
        size = z.shape[-1]
        power = (size > 3) * xp.maximum(FINE_DOF / xp.maximum(hold(self._dof) - 2, 0.5) - 1, 0) / 2
        far = (z**2).sum(-1) / (FINE_DOF + 4 * size)
        points = self.normal._from_standard(z * ((1 + far) ** power)[:, None])[0]
        log_slope = size * power * xp.log1p(far) + xp.log1p(2 * power * far / (1 + far))
        return points, self._log_prob(points) + log_slope


class NormalGammaKernel(Kernel):
    """`exp(log_scale) σ^-power gaussian(x)^(1/σ²)`, a function of x followed by σ."""

    gaussian: GaussianKernel
    power: Array
    event: Layout = static()
    """The layout of x."""

    if TYPE_CHECKING:  # Models make it from NumPy arrays.

        def __init__(
            self, log_scale: Values, gaussian: GaussianKernel, power: Values, event: Layout
        ): ...

    def log_value(self, x: Array) -> Array:
        exponent = self.gaussian.log_value(x[:-1]) / x[-1] ** 2
        return self.log_scale - self.power * xp.log(x[-1]) + exponent

    @property
    def layout(self) -> Layout:
        return Layout.array(self.event.size + 1)

    @property
    def box(self) -> Box:
        return Box(xp.append(xp.full(self.event.size, -np.inf), 0.0), np.inf)

    @property
    def starts(self) -> Array:
        center = self.gaussian.starts[0]
        variance = -2 * self.gaussian.log_value(center) / self.power
        return xp.append(center, xp.where(variance > 0, xp.sqrt(variance), 1.0))[None]

    @property
    def smooth(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return self.gaussian.cost

    @classmethod
    def conjugates(cls, kernels: Sequence["NormalGammaKernel"]) -> Sequence["_NormalGamma"]:
        gaussians = [kernel.gaussian for kernel in kernels]
        scalar = kernels[0].event == SCALAR
        # One mean needs no factorizations, which a batch would pay for one member at a time.
        quadratics = map(_parabola, gaussians) if scalar else GaussianKernel.conjugates(gaussians)
        return [
            _NormalGamma(kernel.log_scale, quadratic, kernel.power, kernel.event)
            for kernel, quadratic in zip(kernels, quadratics, strict=True)
        ]


class _NormalGamma(Conjugate):
    log_scale: Array
    quadratic: GaussianForm
    """The coefficients' kernel at σ = 1."""
    power: Array
    event: Layout = static()

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        return cls(
            weighted_sum(weights, [factor.log_scale for factor in factors]),
            factors[0].quadratic.product([factor.quadratic for factor in factors], weights),
            weighted_sum(weights, [factor.power for factor in factors]),
            factors[0].event,
        )

    @property
    def cost(self) -> int:
        return self.quadratic.cost

    def _precision(self) -> GammaKernel:
        """What is left, as a function of 1/σ², once x is integrated out."""
        log_scale = self.log_scale + self.quadratic.log_volume() - math.log(2)
        shape = (self.power - 1 - self.event.size) / 2
        return GammaKernel(log_scale, shape, -self.quadratic.log_peak())

    def divergence(self, other: Self, t: Array, eta: Array) -> Array:
        mixed = self.between(other, t, eta)._precision()
        spread, shift = self.quadratic.divergence_parts(other.quadratic, t, eta)
        precisions = self._precision().divergence(mixed, xp.ones(()), xp.zeros(()))
        return precisions + spread + shift * mixed.shape / mixed.rate

    def variance(self, other: Self, t: Array, eta: Array) -> Array:
        # The variance given σ, plus that of the mean given σ, which is linear in 1/σ² and its log.
        mixed = self.between(other, t, eta)
        precision = mixed._precision()
        spread, shift = self.quadratic.variance_parts(other.quadratic, t, eta)
        near, far = (end.quadratic.height_at(mixed.quadratic) for end in (self, other))
        between = precision.variance_of((other.power - self.power) / 2, far - near)
        return spread + shift * precision.shape / precision.rate + between

    def log_integral(self) -> Array:
        return self._precision().log_integral()

    def is_proper(self) -> Array:
        precision = self._precision()
        return (
            self.quadratic.is_proper()
            & (precision.shape > 1e-12)
            & (precision.rate > self.quadratic.peak_rounding())
        )

    def distribution(self) -> StudentT:
        precision = self._precision()
        normal = self.quadratic.scaled(precision.rate / precision.shape)
        return StudentT(precision.distribution(), normal, self.event)


def _parabola(kernel: GaussianKernel) -> NormalKernel:
    """A kernel of one coefficient, about its own mode."""
    rows, targets = list(kernel.rows[:, 0]), list(kernel.targets)
    precision = weighted_sum(rows, rows)
    mean = weighted_sum(rows, targets) / xp.where(precision > 0, precision, 1.0)
    residuals = list(kernel.targets - kernel.rows[:, 0] * mean)
    return NormalKernel(kernel.log_scale - weighted_sum(residuals, residuals) / 2, mean, precision)
