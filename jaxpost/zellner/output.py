"""What every rule returns."""

import abc
import math
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost.densities.custom import Sampled
from jaxpost.densities.distribution import Distribution
from jaxpost.engines.accuracy import Accuracy
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import (
    always,
    common_shape,
    host_entry,
    is_traced,
    lazy,
    namespace,
)
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status, first, raise_on_failure, unless, void
from jaxpost.zellner.inputs import Input, read_likelihood
from jaxpost.zellner.integral import Integral, integrate


class Output(Module, abc.ABC):
    """The density g ∝ π^w₁ l^w₂ that a rule puts out. Every array has the batch's shape.

    For maximum entropy, l is the exponential of the moment functions, and both weights are 1.

    Attributes:
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        error: an estimate of the quadrature's relative error.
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

    def log_predictive(self, log_likelihood: Any, args: Any = (), *, each: Any = None) -> Array:
        """The log predictive density of new data: log ∫ g(θ) p(y | θ) dθ.

        Args:
            log_likelihood: `log_likelihood(θ, *args)` of all the new data, or a density of θ that
                equals it.
            each: many possible data along a first axis. The function is then
                `log_likelihood(θ, y, *args)`, and the result has a last axis for y.
        """
        inputs, weights, old = self._inputs, self._weights, (self._log_integral, self.status)
        new = read_likelihood(log_likelihood, inputs[0].term.layout, args, each)
        if each is not None:
            inputs = tuple(given.with_axis() for given in inputs)
            weights, old = weights[..., None, :], (old[0][..., None], old[1][..., None])
        common_shape(**{"the output": np.shape(old[1]), "the new likelihood": new.shape})
        xp = namespace(weights)
        weights = xp.concatenate([weights, xp.ones_like(weights[..., :1])], -1)
        value, status = integrate([*inputs, new], weights, self._accuracy, _log_ratio, *old)
        self._check(status)
        return value

    def sample_predictive(
        self, key: Array, simulate: Callable[[Array, Any], Any], shape: int | tuple[int, ...] = ()
    ) -> Any:
        """Draws of `simulate(key, θ)` at draws of θ, with axes `shape + batch + data`."""
        parameter_key, data_key = jax.random.split(key)
        parameters = self.posterior.sample(parameter_key, shape)
        lead = ((shape,) if isinstance(shape, int) else tuple(shape)) + np.shape(self.status)

        # Compiling would cost more than it saves, since each new `simulate` is a new program.
        with jax.enable_x64(True):
            flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(lead) :]), parameters)
            data = jax.vmap(simulate)(jax.random.split(data_key, math.prod(lead)), flat)
            mask = xp.broadcast_to(xp.where(self.ok, 1.0, np.nan), lead).ravel()
            data = jax.tree.map(lambda y: (y.T * mask).T.reshape(lead + y.shape[1:]), data)
        return data if is_traced() else jax.tree.map(lambda y: np.asarray(y)[()], data)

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

    def _normalizers(self, given: Any = True) -> tuple[Array, Array]:
        """`given` marks the priors that are the user's own, and may be improper."""
        prior, likelihood = (isinstance(one.term, Sampled) for one in self._inputs)
        # Draws give every integral up to one factor, which cancels only if the prior's weight is 1.
        known = not likelihood and (self._weights[..., 0] == 1 if prior else True)
        return _normalize(*self._prior_total(np.ones(1)), given, known)

    def _prior_total(self, power: Any) -> tuple[Array, Array]:
        """log ∫ π^power and its status."""
        prior = self._inputs[0]
        if prior.absent:
            return np.float64(np.nan), np.int32(Status.IMPROPER)  # type: ignore[return-value]
        return integrate([prior], power, self._accuracy, _total)

    def _check(self, status: Array, arguments: Collection[str] = ()) -> None:
        if self._throw and not is_traced():
            raise_on_failure(status, arguments=arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(posterior={self.posterior!r}, ok={self.ok})"


def is_endless(status: Array) -> Array:
    """Whether a prior's status says that it has no normalizer, or none that its grid can show."""
    return (status == Status.IMPROPER) | (status == Status.CUT_OFF)


@host_entry(always)
def _normalize(total: Array, status: Array, given: Any, known: Any) -> tuple[Array, Array]:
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


def _log_ratio(top: Integral, bottom: Array, status: Array) -> tuple[Array, Array]:
    # Data that no parameter can produce have predictive density 0, which is an answer.
    impossible = top.status == Status.DISJOINT
    status = first(status, xp.where(impossible, 0, top.status))
    return void(xp.where(impossible, -np.inf, top.log_value) - bottom, status), status


def _total(integral: Integral) -> tuple[Array, Array]:
    return integral.log_value, integral.status
