"""One term as a distribution."""

import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.engines.combine import Accuracy, combine, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family, Measure
from jaxpost.numerics.batching import map_batch
from jaxpost.numerics.boundary import entry, is_traced
from jaxpost.status import raise_on_failure, void


def normalize(term: Term, accuracy: Accuracy) -> Distribution:
    def run(effort: Effort | None) -> tuple[tuple[Distribution, Array], Array, Array]:
        density, measure = _normalize(term, effort)
        return (density, measure.status), measure.status, measure.error

    density, status = refine(run, [term], accuracy._replace(share=False))
    if not is_traced():
        raise_on_failure(status)
    return density


@entry
def _normalize(term: Term, effort: Effort | None) -> tuple[Distribution, Measure]:
    def one(term: Term) -> tuple[Family, Measure]:
        family = combine([term], effort).cover(jnp.ones((1, 1)))
        return family, family.measure(jnp.ones(1))

    family, measure = map_batch(one, [term], [term.batch_shape], effort.cost if effort else 0)
    return family.posterior(void(jnp.ones(1), measure.status[..., None])), measure
