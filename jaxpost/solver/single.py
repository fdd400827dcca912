"""One term as a distribution."""

from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import combine, cost_of, suits_host
from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import host_entry, is_traced
from jaxpost.status import raise_on_failure, void


def normalize(term: Term, accuracy: Accuracy) -> Distribution:
    density, status = _normalize(term, accuracy.for_batch(term.batch_shape))
    if not is_traced():
        raise_on_failure(status)
    return density


@host_entry(lambda term, _: suits_host([term]))
def _normalize(term: Term, accuracy: Accuracy) -> tuple[Distribution, Array]:
    def one(term: Term) -> tuple[PowerFamily, Array]:
        family = combine([term], accuracy).cover(Demand.of(xp.ones((1, 1))))
        return family, family.measure(xp.ones(1)).status

    family, status = map_batch(one, [term], [term.batch_shape], cost_of([term], accuracy))
    return family.posterior(void(xp.ones(1), status[..., None])), status
