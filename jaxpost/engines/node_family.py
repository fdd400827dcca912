"""A family that is integrated on nodes, as its paths and its posteriors see it."""

import abc
import functools
from collections.abc import Callable
from typing import Self, TypeVar

from jax import Array

from jaxpost.densities.marginals import Marginals
from jaxpost.densities.spectral import SmoothMarginals
from jaxpost.densities.term import Term
from jaxpost.engines.adaptive.nodes import Examiner, examine_total
from jaxpost.engines.evaluation import combine_values
from jaxpost.engines.family import Measure, PowerFamily, WeightLine
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.tabulation import Pace
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map
from jaxpost.status import Status, first

T = TypeVar("T")


class NodeFamily(PowerFamily):
    terms: tuple[Term, ...]

    @abc.abstractmethod
    def on_nodes(
        self, weights: Array, fn: Callable[[Nodes], T], examine: Examiner | None = None
    ) -> T:
        """`fn` of nodes on which the member at these weights can be integrated.

        An engine that places them now refines them until `examine` is satisfied.
        """

    @property
    @abc.abstractmethod
    def roughness(self) -> float:
        """How unevenly quantiles move with the weights, in units of their spread."""

    @property
    def layout(self) -> Layout:
        return self.terms[0].layout

    def log_kernel(self, weights: Array, x: Array) -> Array:
        return combine_values(weights, xp.stack([term.log_value(x) for term in self.terms]))

    def log_kernels(self, weights: Array, x: Array) -> Array:
        """`log_kernel` of each row."""
        cost = sum(term.cost for term in self.terms)
        return blocked_map(lambda one: self.log_kernel(*one), (weights, x), cost)

    def reported(self, error: Array) -> Array:
        """A bound on η's error, from an estimate that may have been chosen for being small."""
        return error

    def afresh(self) -> Self:
        """The family without any nodes that were placed for particular members."""
        return self

    def afresh_if(self, condition: Array) -> Self:
        """`afresh`, on a condition that may be traced."""
        return self

    def box(self, weights: Array) -> Box | None:
        return None

    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        measure = functools.partial(self._measure, weights, moments)
        return self.on_nodes(weights, measure, None if moments else examine_total)

    def _measure(self, weights: Array, moments: bool, nodes: Nodes) -> Measure:
        level, mass = nodes.normalize(weights)
        fixed, shares = hold((nodes, mass))
        error = fixed.moment_error(shares) if moments else fixed.error(shares) / 2
        status = first(self.status, nodes.judge(level, mass, error))
        return Measure(level + weights @ nodes.offset, error, status)

    def moments_of_terms(self, weights: Array) -> tuple[Measure, Array, Array]:
        def moments(nodes: Nodes) -> tuple[Measure, Array, Array]:
            mass = nodes.normalize(weights)[1]
            terms = xp.where((mass > 0) & (nodes.terms > -1e100), nodes.terms, 0.0)
            means = terms @ mass
            deviations = terms - means[:, None]
            covariance = (deviations * mass) @ deviations.T
            return self._measure(weights, False, nodes), means + nodes.offset, covariance

        return self.on_nodes(weights, moments, examine_total)

    def log_integral(self, weights: Array) -> Array:
        """The log-normalizer, which `measure` may know only up to a constant."""
        return self.measure(weights).log_normalizer

    @property
    def last_served(self) -> Array | None:
        """The last row of a `Demand` that the nodes serve, if its radius may cut them short."""
        return None

    @property
    def has_zeros(self) -> bool:
        """Whether the terms' supports could differ."""
        return True

    def pace(self, line: WeightLine, t: Array) -> Pace | None:
        """A good variable for a table over these points of a line, if one is cheap to find."""
        return None

    def sketch(self) -> Self | None:
        """The family on far fewer nodes, for a first guess."""
        return None

    def supports_are_alike(self) -> Array | None:
        """Whether the terms have one support, if that is known without integrating."""
        return None

    def whole(self, weights: Array, log_normalizer: Array) -> tuple[Array, Array]:
        """The log-normalizer with any mass that lies beyond the nodes, and a status."""
        return log_normalizer, xp.int32(Status.OK)

    def escapes(self, weights: Array, within: Array) -> Array:
        """Whether the member at `weights` has mass, however little, where `within` has none."""
        return self.on_nodes(
            weights,
            lambda nodes: xp.any(nodes.excluded(within) & (nodes.normalize(weights)[1] > 0)),
        )

    @abc.abstractmethod
    def marginals(self, weights: Array) -> Marginals | SmoothMarginals: ...

    @abc.abstractmethod
    def mode(self, weights: Array) -> tuple[Array, Array]:
        """The mode, and the inverse of the negative Hessian there."""

    @abc.abstractmethod
    def sample(self, weights: Array, key: Array, count: int) -> Array: ...

    @abc.abstractmethod
    def term(self, weights: Array) -> Term:
        """A member as the input of another engine."""
