"""What a rule gives back: a posterior, and the weights behind it if it has any."""

import abc
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.family import Demand, WeightLine
from jaxpost.errors import JaxpostError
from jaxpost.rules.studies import HISTORY, Studies, family_of
from jaxpost.rules.walk import Walk
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import map_batch, pad_batch
from jaxpost.runtime.boundary import lazy, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.runtime.program import read_only
from jaxpost.solver.solution import Solution
from jaxpost.status import Status, unless, void


class Factors(NamedTuple):
    """A posterior as a mixture of normalized products of powers of terms."""

    terms: tuple[Term, ...]
    weights: Array
    """Shape (*batch, component, term)."""
    probabilities: Array
    """Of the components."""

    @classmethod
    def single(cls, terms: Sequence[Term], weights: Array) -> Self:
        return cls(tuple(terms), weights[..., None, :], xp.ones((*weights.shape[:-1], 1)))


class Choice(Module):
    """What a rule's `choose` returns. See `docs/extending.md`.

    Attributes:
        posterior: a `Distribution` of the model's parameter.
        status: a `Status` code.
        error: an estimate of the numerical error, in posterior sds.
    """

    posterior: Distribution
    status: Array
    error: Array

    @staticmethod
    def of(posterior: Distribution) -> "Choice":
        """A posterior that is known exactly."""
        status = unless(posterior._is_valid(), Status.INVALID_DENSITY)
        status = xp.broadcast_to(status, posterior.batch_shape)
        return Choice(posterior, status, xp.zeros(status.shape))

    @staticmethod
    def of_terms(terms: Sequence[Term], accuracy: Accuracy) -> "Choice":
        """The posterior that is proportional to the product of a prior and some likelihoods."""
        ones = xp.ones(len(terms))
        family = family_of(terms, accuracy, Demand.of(ones[None]))
        _, error, status = map_batch(lambda x: x.measure(ones), [family], [family.batch_shape])
        weights = void(ones, status[..., None])
        return _Unweighted(family.posterior(weights), status, error, Factors.single(terms, weights))

    def replace(self, **changes: object) -> "Choice":  # type: ignore[override]
        """A copy with some fields changed. Another posterior keeps no weights or factors."""
        own = Choice(self.posterior, self.status, self.error) if "posterior" in changes else self
        return Module.replace(own, **changes)

    @property
    def factors(self) -> Factors | None:
        """The terms that the posterior is made of, if they are known."""
        return None

    @property
    def a0(self) -> Array | None:
        """Shape (*batch, study): the posterior mean of each study's weight, if it has one."""
        return None

    @property
    def solution(self) -> Solution | None:
        """The point on a path, if it is one."""
        return None

    @property
    def is_power_prior(self) -> bool:
        """Whether it is prior × current × historical^a0, for one set of weights."""
        return False

    def each_a0(self, studies: Studies) -> Array:
        """`a0`, or NaN for each study."""
        a0 = self.a0
        return (
            self.status[..., None] * np.full(len(studies.historical), np.nan) if a0 is None else a0
        )

    def borrowed(self, studies: Studies) -> Array:
        """Each study's size times its weight, summed."""
        a0 = self.each_a0(studies)
        return functools.reduce(operator.add, (a0[..., k] * n for k, n in enumerate(studies.sizes)))

    def a0_posterior(self) -> Distribution:
        raise _no_posterior_of_a0()

    def a0_range(self) -> tuple[Array, float]:
        raise _no_posterior_of_a0()

    def vetted(self, studies: Studies, *, walks: bool) -> "Choice":
        """Without any weights or path that do not refer to these studies and to the rule's walk.

        A rule may hand changed studies to another. That one's weights then say nothing of these.
        """
        return self


def _no_posterior_of_a0() -> JaxpostError:
    return JaxpostError("Only under rules.Normalized is a0 a parameter with a posterior.")


class _Unweighted(Choice):
    parts: Factors

    @property
    def factors(self) -> Factors:
        return self.parts


class Weighted(Choice, abc.ABC):
    """Its weights are those of the studies' own terms, which any others follow."""

    terms: tuple[Term, ...]

    @property
    @abc.abstractmethod
    def factors(self) -> Factors: ...

    def vetted(self, studies: Studies, *, walks: bool) -> Choice:
        own = self.terms[: len(studies.terms)]
        if len(own) == len(studies.terms) == self.count and all(
            map(operator.is_, own, studies.terms)
        ):
            return self
        return _Unweighted(self.posterior, self.status, self.error, self.factors)

    @property
    def count(self) -> int:
        """How many of the terms are the studies'."""
        return len(self.terms)


class PowerPrior(Weighted):
    weights: Array
    """Shape (*batch, term)."""
    has_current: bool = static(default=True)
    """Whether the current study is sure to have a weight of 1."""

    @property
    def factors(self) -> Factors:
        return Factors.single(self.terms, self.weights)

    @property
    def a0(self) -> Array:
        return self.weights[..., HISTORY]

    @property
    def is_power_prior(self) -> bool:
        return self.has_current


class Mixed(Weighted):
    weights: Array
    probabilities: Array
    mean_a0: Array

    @property
    def factors(self) -> Factors:
        return Factors(self.terms, self.weights, self.probabilities)

    @property
    def a0(self) -> Array:
        return self.mean_a0

    @property
    def count(self) -> int:
        return HISTORY.start + self.mean_a0.shape[-1]


class OnPath(Weighted):
    """The points of a path. A sweep may be very long, so their weights wait until asked for."""

    point: Solution
    line: WeightLine
    has_current: bool = static()

    @classmethod
    def at(cls, point: Solution, studies: Studies, walk: Walk) -> Self:
        posterior = point._path.posterior(point._t, point.eta)
        ends = (pad_batch(end, end.shape[:-1], point.status.ndim) for end in walk.line(studies))
        has_current = walk.center.has_current and walk.target.has_current
        line = WeightLine(*ends)
        return cls(posterior, point.status, point.error, studies.terms, point, line, has_current)

    def _weights_of(self, terms: slice) -> Array:
        start, end = (side[..., terms] for side in self.line)
        t, eta = self.point._t[..., None], self.point.eta[..., None]
        return namespace(t, start, end).where(start == end, start + 0 * t, eta * start + t * end)

    @property
    def factors(self) -> Factors:
        return Factors.single(self.terms, self._weights_of(slice(None)))

    @lazy
    def a0(self) -> Array:  # type: ignore[override]
        return read_only(self._weights_of(HISTORY))

    @property
    def solution(self) -> Solution:
        return self.point

    @property
    def is_power_prior(self) -> bool:
        return self.has_current

    def vetted(self, studies: Studies, *, walks: bool) -> Choice:
        if walks:
            return super().vetted(studies, walks=walks)
        found = self.posterior, self.status, self.error, self.terms
        plain = PowerPrior(*found, self._weights_of(slice(None)), has_current=self.has_current)
        return plain.vetted(studies, walks=walks)
