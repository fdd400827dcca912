"""How well a power prior predicts the current data: the marginal likelihood of a0."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.term import Conjugate, Term
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family, Measure
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import broadcast_batch
from jaxpost.numerics.module import Module
from jaxpost.rules.rule import Studies, family_of
from jaxpost.status import Status, first

_UNROLLED_TERMS = 8


class Evidence(Module):
    """The ratio of two normalizers at the same weights: the posterior's and the prior's."""

    posterior: Family
    prior: Family
    empty: Array

    @classmethod
    def of(cls, studies: Studies, effort: Effort | None, *extra: Term) -> "Evidence":
        families = [
            family_of((*terms, *extra), effort) for terms in (studies.terms, studies.prior_terms)
        ]
        empty = studies.extent.sum(-1) == 0
        shape = jnp.broadcast_shapes(empty.shape, *(family.batch_shape for family in families))
        posterior, prior = (broadcast_batch(f, f.batch_shape, shape) for f in families)
        return cls(posterior, prior, jnp.broadcast_to(empty, shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.empty)

    @property
    def cost(self) -> int:
        return self.posterior.cost + self.prior.cost

    def cover(self, anchors: Array) -> "Evidence":
        return self.replace(
            posterior=self.posterior.cover(anchors), prior=self.prior.cover(anchors)
        )

    def measure(self, weights: Array, *, moments: bool = False) -> Measure:
        above, below = (
            _measure(self.posterior, weights, moments=moments),
            _measure(self.prior, weights, moments=False),
        )
        below = jax.tree.map(lambda x: jnp.where(self.empty, 0, x), below)
        log_ratio = above.log_normalizer - below.log_normalizer
        return Measure(
            log_ratio, jnp.hypot(above.error, below.error), first(above.status, below.status)
        )

    def estimate(self, weights: Array) -> Array:
        if isinstance(self.prior, ClosedForm):
            value, _, status = self.measure(weights)
            return jnp.where(status == Status.IMPROPER, jnp.nan, value)
        below = jnp.where(self.empty, 0.0, self.prior.estimate(weights))
        return self.posterior.estimate(weights) - below

    def lowest(self, studies: Studies) -> Array:
        """The a0, common to all studies, at and below which the prior has no finite integral.

        It is above 0 only for an improper prior in closed form, such as that of an unknown σ.
        """
        if not isinstance(prior := hold(self.prior), ClosedForm):
            return jnp.zeros(())

        def halve(_: int, bracket: Array) -> Array:
            middle = bracket.mean()
            proper = prior.member(studies.weights(middle[None])).is_proper()
            return bracket.at[proper.astype(int)].set(middle)

        low = jax.lax.fori_loop(0, 44, halve, jnp.array([0.0, 1.0]))[0]
        return jnp.where(self.empty | (low < 1e-9), 0.0, low)


def _measure(family: Family, weights: Array, *, moments: bool) -> Measure:
    """Many studies are pooled in a loop. Unrolled, their derivatives take minutes to compile."""
    if not isinstance(family, ClosedForm) or len(weights) <= _UNROLLED_TERMS:
        return family.measure(weights, moments=moments)

    def include(pooled: Conjugate, given: tuple[Conjugate, Array]) -> tuple[Conjugate, None]:
        return pooled.product([pooled, given[0]], [jnp.ones(()), given[1]]), None

    start = family.factors[0].product(family.factors[:1], [weights[0]])
    rest = jax.tree.map(lambda *leaves: jnp.stack(leaves), *family.factors[1:])
    pooled = jax.lax.scan(include, start, (rest, weights[1:]))[0]
    return family.replace(factors=(pooled,)).measure(jnp.ones(1))
