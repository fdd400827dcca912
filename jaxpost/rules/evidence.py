"""How well a power prior predicts the current data: the marginal likelihood of a0."""

from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.kernel import Conjugate
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.family import Demand, Measure, PowerFamily
from jaxpost.engines.numerical import examine_total
from jaxpost.rules.studies import Studies, family_of
from jaxpost.runtime.arrays import cond, fori_loop, on_host, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import broadcast_batch
from jaxpost.runtime.module import Module
from jaxpost.status import first

T = TypeVar("T")
_UNROLLED_TERMS = 8


class Evidence(Module):
    """The ratio of two normalizers at the same weights: the posterior's and the prior's."""

    posterior: PowerFamily
    prior: PowerFamily
    empty: Array

    @classmethod
    def of(cls, studies: Studies, accuracy: Accuracy, *extra: Term) -> "Evidence":
        families = [
            family_of((*terms, *extra), accuracy) for terms in (studies.terms, studies.prior_terms)
        ]
        empty = studies.extent.sum(-1) == 0
        shape = xp.broadcast_shapes(empty.shape, *(family.batch_shape for family in families))
        posterior, prior = (broadcast_batch(f, f.batch_shape, shape) for f in families)
        return cls(posterior, prior, xp.broadcast_to(empty, shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.empty)

    @property
    def cost(self) -> int:
        return self.posterior.cost + self.prior.cost

    @property
    def wide(self) -> bool:
        return self.posterior.wide and self.prior.wide

    def cover(self, demand: Demand) -> "Evidence":
        """Of the prior, only the normalizers will be asked for."""
        prior = self.prior.cover(demand.replace(mixed=False, examine=examine_total))
        return self.replace(posterior=self.posterior.cover(demand), prior=prior)

    def near(self, weights: Array) -> "Evidence":
        return self.replace(posterior=self.posterior.near(weights), prior=self.prior.near(weights))

    def measure(self, weights: Array, *, moments: bool = False) -> Measure:
        return self.ratio(*self.normalizers(weights, moments=moments))

    def normalizers(self, weights: Array, *, moments: bool = False) -> tuple[Measure, Measure]:
        above = _measure(self.posterior, weights, moments=moments)
        return above, _measure(self.prior, weights, moments=False)

    def ratio(self, above: Measure, below: Measure) -> Measure:
        below = self._unless_empty(below)
        log_ratio = above.log_normalizer - below.log_normalizer
        return Measure(
            log_ratio, xp.hypot(above.error, below.error), first(above.status, below.status)
        )

    def _unless_empty(self, of_prior: T) -> T:
        return jax.tree.map(lambda x: xp.where(self.empty, 0, x), of_prior)

    def expand(self, weights: Array) -> tuple[Measure, Array, Array]:
        """The log evidence, with its gradient and Hessian in the weights."""
        above, *mine = self.posterior.moments_of_terms(weights)
        below, *theirs = self.prior.moments_of_terms(weights)
        slope, curvature = map(xp.subtract, mine, self._unless_empty(theirs))
        return self.ratio(above, below), slope, curvature

    def estimates(self, rows: Array) -> Array:
        """The log evidence up to a constant, roughly. NaN if a normalizer is infinite."""
        above, below = (family.estimates(rows) for family in (self.posterior, self.prior))
        return above - self._unless_empty(below)

    def lowest(self, studies: Studies) -> Array:
        """The a0, common to all studies, at and below which the prior has no finite integral.

        It is above 0 only for an improper prior in closed form, such as that of an unknown σ.
        """
        if not isinstance(prior := hold(self.prior), ClosedForm):
            return xp.zeros(())

        def is_proper(a0: Array) -> Array:
            return prior.member(studies.weights(a0[None])).is_proper()

        def halve(_: int, bracket: Array) -> Array:
            middle = bracket.mean()
            return xp.where(np.array([False, True]) == is_proper(middle), middle, bracket)

        def search() -> Array:
            return fori_loop(0, 44, halve, xp.array([0.0, 1.0]))[0]

        return cond(self.empty | is_proper(xp.array(1e-9)), lambda: xp.zeros(()), search)


def _measure(family: PowerFamily, weights: Array, *, moments: bool) -> Measure:
    """Many studies are pooled in a loop. Unrolled, their derivatives take minutes to compile."""
    if on_host() or not isinstance(family, ClosedForm) or len(weights) <= _UNROLLED_TERMS:
        return family.measure(weights, moments=moments)

    def include(pooled: Conjugate, given: tuple[Conjugate, Array]) -> tuple[Conjugate, None]:
        return pooled.product([pooled, given[0]], [xp.ones(()), given[1]]), None

    start = family.factors[0].product(family.factors[:1], [weights[0]])
    rest = jax.tree.map(lambda *leaves: xp.stack(leaves), *family.factors[1:])
    pooled = jax.lax.scan(include, start, (rest, weights[1:]))[0]
    return family.replace(factors=(pooled,)).measure(xp.ones(1))
