"""What a rule gives back: posteriors, and the weights behind them."""

import abc
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.engines.family import WeightLine
from jaxpost.runtime.batching import pad_batch
from jaxpost.runtime.boundary import Values, lazy, namespace
from jaxpost.runtime.module import Module
from jaxpost.runtime.program import read_only
from jaxpost.solver.solution import Solution

if TYPE_CHECKING:
    from jaxpost.rules.studies import Studies

# Weights are the prior's, the current study's, and then history's.
HISTORY = slice(2, None)


class Choice(Module, abc.ABC):
    """A batch of posteriors, each a mixture over weights. Most rules choose just one set."""

    posterior: Distribution
    status: Array
    error: Array
    terms: tuple[Term, ...]
    detail: Any
    """Whatever else the rule found."""

    @staticmethod
    def single(
        posterior: Distribution, studies: "Studies", weights: Array, status: Array, error: Array
    ) -> "Choice":
        """One set of weights, of shape (*batch, term), for each member."""
        return _Single(posterior, status, error, studies.terms, None, weights)

    @property
    @abc.abstractmethod
    def weights(self) -> Values:
        """Shape (*batch, component, term)."""

    @property
    def probabilities(self) -> Values:
        """Of the components."""
        return np.ones((*np.shape(self.status), 1))

    @property
    def a0(self) -> Values:
        """Shape (*batch, study): the posterior mean of each study's weight."""
        return self.weights[..., 0, HISTORY]


class _Single(Choice):
    chosen: Array

    @property
    def weights(self) -> Values:
        return self.chosen[..., None, :]


class Mixed(Choice):
    components: Array
    shares: Array
    mean_a0: Array

    @property
    def weights(self) -> Values:
        return self.components

    @property
    def probabilities(self) -> Values:
        return self.shares

    @property
    def a0(self) -> Values:
        return self.mean_a0


class OnLine(Choice):
    """The points of a path. A sweep may be very long, so their weights wait until asked for."""

    line: WeightLine

    @classmethod
    def of(cls, solution: Solution, terms: tuple[Term, ...], line: WeightLine) -> "OnLine":
        posterior = solution._path.posterior(solution._t, solution.eta)
        ends = (pad_batch(end, end.shape[:-1], solution.status.ndim) for end in line)
        return cls(posterior, solution.status, solution.error, terms, solution, WeightLine(*ends))

    def _weights_of(self, terms: slice) -> Values:
        start, end = (side[..., terms] for side in self.line)
        t, eta = self.detail._t[..., None], self.detail.eta[..., None]
        return namespace(t, start, end).where(start == end, start + 0 * t, eta * start + t * end)

    @property
    def weights(self) -> Values:
        return self._weights_of(slice(None))[..., None, :]

    @lazy
    def a0(self) -> Values:  # type: ignore[override]
        return read_only(self._weights_of(HISTORY))
