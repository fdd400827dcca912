"""The beta and Dirichlet distributions."""

import abc
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.kernel import Conjugate, Kernel
from jaxpost.densities.parametric import Parametric, spread_over
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.gamma_draws import log_gamma_draws
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.numerics.special import log_gamma, log_gap, stirling_curvature, stirling_gap
from jaxpost.numerics.tails import LogitBeta
from jaxpost.runtime.arrays import softmax, special, xp
from jaxpost.runtime.boundary import Values, broadcast_reals, real
from jaxpost.runtime.module import static

UNIT = Box(0.0, 1.0)


class _Proportions(Parametric):
    """Proportions whose marginals are beta distributions."""

    @property
    @abc.abstractmethod
    def _shapes(self) -> tuple[Array, ...]: ...

    @property
    def _line(self) -> LogitBeta:
        # The total less one shape would cancel, so add those before it to those after it.
        shapes, size = self._shapes, self.layout.size
        zero = xp.zeros_like(shapes[0])
        before = itertools.accumulate(shapes[:-1], initial=zero)
        after = list(itertools.accumulate(shapes[:0:-1], initial=zero))[::-1]
        others = [x + y for x, y in zip(before, after, strict=True)]
        return LogitBeta(xp.stack(shapes[:size], -1), xp.stack(others[:size], -1))

    def _is_valid(self) -> Array:
        return _total([shape > 0 for shape in self._shapes], xp.logical_and)

    def _box(self) -> Box:
        return UNIT

    def _mean_and_sd(self) -> tuple[Array, Array]:
        a, b = self._line.a, self._line.b
        return a / (a + b), xp.sqrt(a * b / (a + b + 1)) / (a + b)

    def _cov(self) -> Array:
        mean, sd = self._mean_and_sd()
        total = _total(self._shapes)[..., None, None]
        crossed = -mean[..., None] * mean[..., None, :] / (total + 1)
        return xp.where(xp.eye(self.layout.size, dtype=bool), sd[..., None] ** 2, crossed)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        powers = xp.maximum(xp.stack(self._shapes, -1) - 1, 0.0)
        total = powers.sum(-1, keepdims=True)
        mode = powers[..., : self.layout.size] / total
        interior = xp.all(powers > 0, -1, keepdims=True)
        return mode, xp.where(interior, xp.sqrt(mode * (1 - mode) / total), np.nan)

    def _bulk(self) -> tuple[Array, Array]:
        return self._line.mean_and_sd()

    def _cdf(self, x: Array) -> Array:
        return self._line.cdf(UNIT.release(x))

    def _quantile(self, q: Array) -> Array:
        return special.expit(self._line.quantile(q))

    def _log_prob(self, x: Array) -> Array:
        return self._term().log_value(xp.moveaxis(x, -1, 0))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        size = shape + self.batch_shape
        shapes = xp.stack([xp.broadcast_to(each, size) for each in self._shapes])
        logs = log_gamma_draws(key, shapes, shapes.shape)
        return xp.moveaxis(softmax(logs, 0)[: self.layout.size], 0, -1)

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        # Break a stick: each proportion is an independent beta share of what is left.
        shapes, pieces = self._shapes, []
        left, log_density = xp.ones((len(z), 1)), xp.zeros(len(z))
        for k, shape in enumerate(shapes[:-1]):
            logit, piece = spread_over(LogitBeta(shape, _total(shapes[k + 1 :])), z[:, k : k + 1])
            pieces.append(left * special.expit(logit))
            left, log_density = left * special.expit(-logit), log_density + piece
        return xp.hstack([*pieces, left])[:, : self.layout.size], log_density

    @property
    def _freedom(self) -> int:
        return len(self._shapes) - 1

    def _term(self) -> "BetaKernel":
        proper = self._is_valid()
        stand_in = tuple(xp.where(proper, shape, 1.0) for shape in self._shapes)
        log_integral = BetaKernel(xp.zeros(()), stand_in, self.layout).log_integral()
        return BetaKernel(xp.where(proper, -log_integral, 0.0), self._shapes, self.layout)


class Beta(_Proportions):
    """A beta distribution. As a prior, either shape may be 0.

    Args:
        a: the first shape, like a count of events.
        b: the second shape, like a count of non-events. Arrays broadcast to a batch.

    Example:
        >>> print(jp.Beta([1, 3], 7).mean.round(3))
        [0.125 0.3  ]
    """

    a: Array
    b: Array

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._set(**broadcast_reals(a=a, b=b))

    @property
    def _shapes(self) -> tuple[Array, ...]:
        return self.a, self.b


class Dirichlet(_Proportions):
    """A Dirichlet distribution of proportions that sum to 1.

    Args:
        concentration: one for each category, on the last axis. Any other axes make a batch.

    Example:
        >>> print(jp.Dirichlet([2, 3, 5]).mean.round(3))
        [0.2 0.3 0.5]
    """

    concentration: Array

    def __init__(self, concentration: ArrayLike) -> None:
        self._set(concentration=real(concentration, "concentration"))
        if self.concentration.ndim == 0 or self.concentration.shape[-1] < 2:
            raise JaxpostError(
                "A Dirichlet needs a concentration for each of 2 or more categories."
            )

    @property
    def layout(self) -> Layout:
        return Layout.array(self.concentration.shape[-1])

    @property
    def _shapes(self) -> tuple[Array, ...]:
        return tuple(self.concentration[..., k] for k in range(self.layout.size))


class BetaKernel(Kernel, Conjugate):
    """`exp(log_scale)` times each proportion to the power of its shape less 1."""

    shapes: tuple[Array, ...]
    event: Layout = static(default=SCALAR)
    elementwise = True

    if TYPE_CHECKING:  # Models make it from NumPy arrays.

        def __init__(
            self, log_scale: Values, shapes: tuple[Values, ...], event: Layout = SCALAR
        ): ...

    def log_value(self, x: Array) -> Array:
        proportions = [x[0], 1 - x[0]] if self.event == SCALAR else list(x)
        powers = [
            special.xlogy(shape - 1, p) for shape, p in zip(self.shapes, proportions, strict=True)
        ]
        outside = (x < 0).any(0) | (x > 1).any(0) | (xp.abs(_total(proportions) - 1) > 1e-6)
        return xp.where(outside, -np.inf, self.log_scale + _total(powers))

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def box(self) -> Box:
        if self.event != SCALAR:
            raise JaxpostError("A Dirichlet combines only with Dirichlets and multinomial data.")
        return UNIT

    @property
    def starts(self) -> Array:
        return ((self.shapes[0] + 0.5) / (_total(self.shapes) + 1))[None, None]

    def is_valid(self) -> Array:
        return _total([(shape >= 0) & (shape < np.inf) for shape in self.shapes], xp.logical_and)

    def _shifted(self, by: float) -> Self:
        return self.replace(shapes=tuple(shape + by for shape in self.shapes))

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        return super().product([factor._shifted(-1) for factor in factors], weights)._shifted(1)

    def between(self, other: Self, t: Array, eta: Array) -> Self:
        return super().product([self, other], [eta, t])

    def divergence(self, other: Self, t: Array, eta: Array) -> Array:
        mixed = self.between(other, t, eta).shapes
        steps = [b - a for a, b in zip(self.shapes, other.shapes, strict=True)]
        total, mixed_total, total_step = _total(self.shapes), _total(mixed), _total(steps)
        divergence = -stirling_gap(mixed_total, total, -t * total_step)
        for shape, new, step in zip(self.shapes, mixed, steps, strict=True):
            scale = 1 / (shape * mixed_total)
            excess = t * (step * total - shape * total_step) * scale
            divergence = divergence + shape * log_gap(excess, new * total * scale)
            divergence = divergence + stirling_gap(new, shape, -t * step)
        return divergence

    def variance(self, other: Self, t: Array, eta: Array) -> Array:
        mixed = self.between(other, t, eta).shapes
        steps = [b - a for a, b in zip(self.shapes, other.shapes, strict=True)]
        total, total_step = _total(mixed), _total(steps)
        variance = -(total_step**2) * stirling_curvature(total)
        for shape, step in zip(mixed, steps, strict=True):
            spread = (step - shape * total_step / total) ** 2 / shape
            variance = variance + spread + step**2 * stirling_curvature(shape)
        return variance

    def log_integral(self) -> Array:
        log_beta = _total([log_gamma(s) for s in self.shapes]) - log_gamma(_total(self.shapes))
        return self.log_scale + log_beta

    def is_proper(self) -> Array:
        return _total([shape > 0 for shape in self.shapes], xp.logical_and)

    def distribution(self) -> Beta | Dirichlet:
        return Beta(*self.shapes) if self.event == SCALAR else Dirichlet(xp.stack(self.shapes, -1))


def _total(
    values: Sequence[Array], combine: Callable[[Array, Array], Array] = operator.add
) -> Array:
    return functools.reduce(combine, values)
