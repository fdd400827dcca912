"""What every rule returns."""

import abc
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Sampled
from jaxpost.densities.distribution import Distribution, draw_shape
from jaxpost.engines import predictive
from jaxpost.engines.accuracy import Accuracy
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import always, common_shape, host_entry, is_traced, lazy
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status, first, raise_on_failure, unless, void
from jaxpost.zellner.inputs import Input, read_likelihood
from jaxpost.zellner.normalizers import log_predictive, log_total

Data = TypeVar("Data")


class Output(Module, abc.ABC):
    """The density g ∝ π^w₁ l^w₂ that a rule puts out. Every array has the batch's shape.

    For maximum entropy, l is the exponential of the moment functions, and both weights are 1.

    Attributes:
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        error: an estimate of the quadrature's relative error.

    Example:
        >>> out = jp.zellner.update(jp.Normal(0, 1), jp.Normal(2, 1))
        >>> print(out.log_predictive(jp.Normal(3, 1)).round(3))
        -2.455
        >>> def simulate(key, theta):
        ...     return theta + jax.random.normal(key)
        >>> out.sample_predictive(jax.random.key(0), simulate, 5).shape
        (5,)
    """

    status: Array
    error: Array
    _log_integral: Array
    """Of the product of the terms as they stand, without `_constants`."""
    _accuracy: Accuracy = static()
    _throw: bool = static()

    @property
    def ok(self) -> Array:
        """Whether each member has an answer."""
        return self.status == 0

    @property
    @abc.abstractmethod
    def posterior(self) -> Distribution:
        """The output density."""

    @lazy
    def log_evidence(self) -> Array:
        """log ∫ π^w₁ l^w₂, where a proper prior is normalized and an improper one is as given."""
        constants, status = self._constants
        value, status = _evidence(
            self._log_integral, self._weights, constants, (self.status, status)
        )
        self._check(status)
        return value

    def log_predictive(
        self, log_likelihood: object, args: object = (), *, each: object = None
    ) -> Array:
        """The log predictive density of new data: log ∫ g(θ) p(y | θ) dθ.

        Args:
            log_likelihood: `log_likelihood(θ, *args)` of all the new data, or a density of θ that
                equals it.
            args: data or parameters of the function.
            each: many possible data along a first axis. The function is then
                `log_likelihood(θ, y, *args)`, and the result has a last axis for y.

        Returns:
            The log density for each member, which is -inf for data that no θ can produce.
        """
        inputs, weights = self._inputs, self._weights
        total, status = self._log_integral, self.status
        new = read_likelihood(log_likelihood, inputs[0].term.layout, args=args, each=each)
        if each is not None:
            inputs = tuple(given.with_axis() for given in inputs)
            weights, total, status = weights[..., None, :], total[..., None], status[..., None]
        common_shape(**{"the output": np.shape(status), "the new likelihood": new.shape})
        value, status = log_predictive((*inputs, new), weights, self._accuracy, total, status)
        self._check(status)
        return value

    def sample_predictive(
        self, key: Array, simulate: Callable[[Array, Any], Data], shape: int | tuple[int, ...] = ()
    ) -> Data:
        """Draw new data from the predictive distribution.

        Args:
            key: a JAX random key.
            simulate: `simulate(key, θ)`, written in JAX, which draws the data for one θ.
            shape: how many draws.

        Returns:
            What `simulate` returns, with axes `shape + batch + data`.
        """
        shape, ok = draw_shape(key, shape), self.ok
        lead = shape + np.shape(ok)
        data = predictive.sample(key, lambda k: self.posterior.sample(k, shape), simulate, lead)
        mask = xp.broadcast_to(xp.where(ok, 1.0, np.nan), lead)
        return jax.tree.map(lambda y: (y.T * mask.T).T, data)

    @property
    @abc.abstractmethod
    def _inputs(self) -> tuple[Input, ...]:
        """π and l."""

    @property
    @abc.abstractmethod
    def _weights(self) -> Array: ...

    @lazy
    def _constants(self) -> tuple[Array, Array]:
        """What the two terms need added to be ln π and ln l, and whether that is known."""
        return self._normalizers()

    def _normalizers(self, *, given: ArrayLike = True) -> tuple[Array, Array]:
        """`given` marks the priors that are the user's own, and may be improper."""
        prior, likelihood = (isinstance(one.term, Sampled) for one in self._inputs)
        # Draws give every integral up to one factor, which cancels only if the prior's weight is 1.
        known = not likelihood and (self._weights[..., 0] == 1 if prior else True)
        return _normalize(*self._prior_total(xp.ones(1)), given, known)

    def _prior_total(self, power: Array) -> tuple[Array, Array]:
        """log ∫ π^power and its status."""
        prior = self._inputs[0]
        if prior.absent:
            return np.float64(np.nan), np.int32(Status.IMPROPER)  # type: ignore[return-value]
        total = log_total([prior], power, self._accuracy)
        return total.log_normalizer, total.status

    def _check(self, status: Array, arguments: Collection[str] = ()) -> None:
        if self._throw and not is_traced():
            raise_on_failure(status, arguments=arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(posterior={self.posterior!r}, ok={self.ok})"


def is_endless(status: ArrayLike) -> Array:
    """Whether a prior's status says that it has no normalizer, or none that its grid can show."""
    return xp.logical_or(status == Status.IMPROPER, status == Status.CUT_OFF)


@host_entry(always)
def _normalize(
    total: Array, status: Array, given: ArrayLike, known: ArrayLike
) -> tuple[Array, Array]:
    endless = is_endless(status) & given
    constant = xp.where(endless, 0.0, -total)
    status = first(xp.where(endless, 0, status), unless(known, Status.ARBITRARY_CONSTANT))
    return xp.stack([constant, xp.zeros_like(constant)], -1), status


@host_entry(always)
def _evidence(
    log_integral: Array, weights: Array, constants: Array, statuses: tuple[Array, Array]
) -> tuple[Array, Array]:
    status = first(*statuses)
    return void(log_integral + (weights * constants).sum(-1), status), status
