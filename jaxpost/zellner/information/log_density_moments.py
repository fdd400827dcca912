"""The log height of a density, as a random variable under that density."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.runtime.autodiff import derivative, hold, value_and_slope
from jaxpost.runtime.boundary import computed, entry
from jaxpost.runtime.module import Module
from jaxpost.zellner.information.expectations import (
    as_distribution,
    cumulant_function,
    expect_heights,
    member_cost,
)
from jaxpost.zellner.information.lognormal import LogNormal
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.output import Output


class LogHeights(Module):
    """Moments of ln g, ln π and ln l under g. Those of π and l need a rule's output.

    They obey `variance = w₁² prior_variance + w₂² likelihood_variance + 2 w₁ w₂ covariance`.

    Attributes:
        moments: E ln g, E (ln g)², E (ln g)³ and E (ln g)⁴, on the last axis.
        skewness: of ln g; NaN if g is flat.
    """

    moments: Array
    skewness: Array
    _means: Array
    _covariances: Array

    @property
    def mean(self) -> Array:
        """E ln g: the information in g, which is minus its entropy."""
        return self._means[..., 0][()]

    @property
    def variance(self) -> Array:
        return self._covariances[..., 0, 0][()]

    @property
    def prior_mean(self) -> Array:
        return self._of_inputs(self._means, 1)

    @property
    def likelihood_mean(self) -> Array:
        return self._of_inputs(self._means, 2)

    @property
    def prior_variance(self) -> Array:
        return self._of_inputs(self._covariances, 1, 1)

    @property
    def likelihood_variance(self) -> Array:
        return self._of_inputs(self._covariances, 2, 2)

    @property
    def covariance(self) -> Array:
        """Of ln π and ln l."""
        return self._of_inputs(self._covariances, 1, 2)

    @computed
    def correlation(self) -> Array:
        """Of ln π and ln l; negative if they pull apart. For a flat prior it is 0/0, so NaN."""
        return self.covariance / jnp.sqrt(self.prior_variance * self.likelihood_variance)

    @computed
    def lognormal_approximation(self) -> LogNormal:
        """The maximum-entropy stand-in for the law of the height g, from the first two moments.

        It is not that law: a height is bounded above, and its log is skewed.
        """
        return LogNormal(self.mean, jnp.sqrt(self.variance))

    def _of_inputs(self, values: Array, *index: int) -> Array:
        if self._means.shape[-1] == 1:
            raise JaxpostError(
                "A density alone has no prior or likelihood. Give log_heights a rule's output."
            )
        return values[(..., *index)][()]


def log_heights(density: object) -> LogHeights:
    """The moments of the log density, taken as a random variable under that density.

    Args:
        density: any density, or the result of `update`, `maxent` or `sequential`.

    Returns:
        The `LogHeights`. For a rule's result, they include those of its prior and likelihood.

    Example:
        >>> heights = jp.zellner.log_heights(jp.Normal(0, 1))
        >>> print(heights.mean.round(3), heights.variance.round(3))
        -1.419 0.5
    """
    own = as_distribution(density, "The density")
    if not isinstance(density, Output):
        return _log_heights(own, (), None)
    constants, status = density._constants
    density._check(status)
    return _log_heights(own, density._inputs, constants)


class _CentralMoments(NamedTuple):
    """Of ln g and then of each term, under g."""

    means: Array
    covariances: Array
    third: Array
    """Of ln g alone, as is the fourth."""
    fourth: Array
    strays: Array
    """Which terms vanish where g has mass."""


@entry
def _log_heights(
    density: Distribution, inputs: Sequence[Input], constants: Array | None
) -> LogHeights:
    def one(terms: Sequence[Term], density: Distribution, constants: Array) -> LogHeights:
        cumulants = cumulant_function(density, terms)
        means, covariances, third, fourth, strays = (
            _by_derivatives(cumulants, 1 + len(terms))
            if cumulants
            else _by_quadrature(density, terms)
        )
        # A constant height has only rounding error for its variance.
        varies = hold(~(jnp.diag(covariances) <= (1e-14 * (1 + jnp.abs(means))) ** 2))
        scale = jnp.where(strays, jnp.nan, varies)
        covariances *= jnp.outer(scale, scale)
        means = jnp.where(strays, -jnp.inf, means + jnp.append(0.0, constants))
        mean, second, third = means[0], covariances[0, 0], third * varies[0]
        raw = [
            mean,
            mean**2 + second,
            mean**3 + 3 * mean * second + third,
            mean**4 + 6 * mean**2 * second + 4 * mean * third + fourth,
        ]
        return LogHeights(jnp.stack(raw), third / second**1.5, means, covariances)

    constants = jnp.zeros(0) if constants is None else constants
    others = (density, density.batch_shape), (constants, constants.shape[:-1])
    return map_inputs(one, inputs, *others, cost=member_cost(density, inputs))


def _by_derivatives(cumulants: Callable[[Array], Array], count: int) -> _CentralMoments:
    origin, slope = jnp.zeros(count), jax.jacfwd(cumulants)
    means, covariances = slope(origin), jax.jacfwd(slope)(origin)
    third_at = derivative(derivative(derivative(lambda w: cumulants(w * jnp.eye(count)[0]))))
    third, fourth = value_and_slope(third_at, origin[0])
    fourth = fourth + 3 * covariances[0, 0] ** 2
    return _CentralMoments(means, covariances, third, fourth, jnp.zeros(count, bool))


def _by_quadrature(density: Distribution, terms: Sequence[Term]) -> _CentralMoments:
    def others(x: Array) -> Array:
        return jnp.array([term.log_value(x) for term in terms])

    means, strays = expect_heights(lambda values: values, density, others, terms)

    def central(values: Array) -> Array:
        offsets = values - means
        higher = jnp.stack([offsets[0] ** 3, offsets[0] ** 4])
        return jnp.append(jnp.outer(offsets, offsets), higher)

    found = expect_heights(central, density, others, terms)[0]
    return _CentralMoments(means, found[:-2].reshape(len(means), -1), found[-2], found[-1], strays)
