"""A mixture of many members of an adaptive family, integrated as the one density that it is."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.adaptive import Adaptive
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Measure
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout


def blend(
    effort: Effort, family: Adaptive, weights: Array, probabilities: Array
) -> tuple[Adaptive, Measure]:
    """A family whose member at weight 1 is the mixture, and that member's measure."""
    log_normalizers = blocked_map(family.measure, weights, family.cost).log_normalizer
    present = probabilities > 0
    log_shares = jnp.log(jnp.where(present, probabilities, 1.0)) - log_normalizers
    term = _Blend(family.replace(shared=None), weights, jnp.where(present, log_shares, -jnp.inf))
    blended = Adaptive(family.status, (term,), effort.replace(shared=True), hold(family.starts))
    blended = blended.cover(jnp.ones((1, 1)))
    return blended, blended.measure(jnp.ones(1))


class _Blend(Term):
    family: Adaptive
    weights: Array
    log_shares: Array

    def log_value(self, x: Array) -> Array:
        values = jnp.stack([term.log_value(x) for term in self.family.terms])
        return jax.nn.logsumexp(self.weights @ values + self.log_shares)

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def bounded(self) -> bool:
        return self.family.bounded

    @property
    def box(self) -> Box | None:
        return self.family.box(jnp.ones(len(self.family.terms)))

    @property
    def smooth(self) -> bool:
        return self.family.smooth

    @property
    def cost(self) -> int:
        return self.log_shares.shape[-1] + sum(term.cost for term in self.family.terms)
