"""Predictions from a fit."""

from collections.abc import Callable

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, draw_shape
from jaxpost.densities.inputs import as_term
from jaxpost.densities.term import Term
from jaxpost.engines import predictive
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import batch_of, suits_host
from jaxpost.rules.choice import Choice, Factors
from jaxpost.rules.studies import family_of
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.boundary import entry, host_entry, is_traced
from jaxpost.status import raise_on_failure


def log_density(choice: Choice, new: Term, accuracy: Accuracy) -> Array:
    factors = choice.factors or Factors.single(
        [as_term(choice.posterior, "The posterior")], xp.ones((*np.shape(choice.status), 1))
    )
    value, status = _log_density(factors._replace(terms=(*factors.terms, new)), accuracy)
    if not is_traced():
        raise_on_failure(np.where(choice.status == 0, status, 0))
    return value


@host_entry(lambda x, _: suits_host(x.terms, (*batch_of(x.terms), 1), x.weights.shape[:-1]))
def _log_density(factors: Factors, accuracy: Accuracy) -> tuple[Array, Array]:
    family = family_of(factors.terms, accuracy.for_batch(batch_of(factors.terms)))
    return predictive.log_density(family, factors.weights, probabilities=factors.probabilities)


def sample(
    posterior: Distribution,
    simulate: Callable[[Array, Array], Array],
    key: Array,
    shape: int | Shape,
) -> Array:
    shape = draw_shape(key, shape)
    return predictive.sample(key, lambda key: _draw(posterior, key, shape), simulate, shape)


_draw = entry(
    lambda posterior, key, shape: posterior._sample_jointly(key, shape),
    static_argnums=2,
    host=lambda posterior, *_: posterior._always_on_host(),
)
