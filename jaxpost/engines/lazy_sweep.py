"""A long sweep of multivariate closed forms, whose covariances would not all fit in memory."""

import operator
from collections.abc import Callable
from typing import Protocol, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.boundary import computed
from jaxpost.runtime.module import static
from jaxpost.runtime.staging import Staged

T = TypeVar("T")


class _MappablePath(Protocol):
    def map(self, fn: Callable[[Distribution], T], t: Array, eta: Array) -> T: ...


class LazySweep(Distribution):
    """The densities at t. Means and sds are found block by block; the rest needs the whole."""

    path: _MappablePath
    t: Array
    eta: Array
    event: Layout = static()

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.t.shape

    def __repr__(self) -> str:
        return f"Posterior(batch_shape={self.batch_shape}, parameter {self.layout})"

    @computed
    def precision(self) -> Distribution:
        """The posterior of 1/σ², if the members are `StudentT`."""
        return self.path.map(operator.attrgetter("precision"), self.t, self.eta)

    def _whole(self) -> Distribution:
        return self.path.map(lambda member: member, self.t, self.eta)

    def _is_valid(self) -> Array:
        return ~jnp.isnan(self.t)

    def _mean_and_sd(self) -> tuple[Array, Array]:
        return self.path.map(lambda member: member._mean_and_sd(), self.t, self.eta)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        return self.path.map(lambda member: member._mode_and_wald_sd(), self.t, self.eta)

    def _cov(self) -> Array:
        return self._whole()._cov()

    def _cdf(self, x: Array) -> Array:
        return self._whole()._cdf(x)

    def _quantile(self, q: Array) -> Array:
        return self._whole()._quantile(q)

    def _log_prob(self, x: Array) -> Array:
        return self._whole()._log_prob(x)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._whole()._sample(key, shape)

    def _sample_jointly(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._whole()._sample_jointly(key, shape)

    def _expect(self, fn: Staged) -> object:
        return self._whole()._expect(fn)

    def _term(self) -> Term:
        return self._whole()._term()
