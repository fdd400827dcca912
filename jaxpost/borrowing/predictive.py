"""Predictions from a fit."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, draw_shape
from jaxpost.densities.inputs import as_term
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import suits_host
from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.engines.numerical import examine_total
from jaxpost.rules.choice import Choice, Powers
from jaxpost.rules.studies import family_of
from jaxpost.runtime.arrays import log_sum_exp, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import reshape_batch, sweep
from jaxpost.runtime.boundary import Values, entry, host_entry, is_traced
from jaxpost.status import Status, raise_on_failure, void, worst


def log_density(choice: Choice, new: Term, accuracy: Accuracy) -> Array:
    """A predictive density is a ratio of normalizers, with and without the new data."""
    powers = choice.powers or Powers.single(
        [as_term(choice.posterior, "The posterior")], np.ones((*np.shape(choice.status), 1))
    )
    terms = (*powers.terms, new)
    value, status = _log_density(terms, powers.weights, powers.probabilities, accuracy)
    if not is_traced():
        raise_on_failure(np.where(choice.status == 0, status, 0))
    return value


def _suits_host(terms: tuple[Term, ...], weights: Array, *_: Any) -> bool:
    problems = np.broadcast_shapes(*(term.batch_shape for term in terms))
    return suits_host(terms, (*problems, 1), weights.shape[:-1])


@host_entry(_suits_host)
def _log_density(
    terms: tuple[Term, ...], weights: Array, probabilities: Array, accuracy: Accuracy
) -> tuple[Array, Array]:
    family = family_of(terms, accuracy.for_batch(*(term.batch_shape for term in terms)))

    def ratios(family: PowerFamily, weights: Array) -> tuple[Array, Array]:
        pairs = xp.concatenate(
            [xp.pad(weights, [(0, 0), (0, 1)], constant_values=w) for w in (0, 1)]
        )
        family = family.cover(Demand.of(xp.nan_to_num(pairs, nan=1.0), examine=examine_total))
        value, _, status = (x.reshape(2, -1) for x in family.measures(pairs, moments=False))
        return value[1] - value[0], worst(status, 0)

    padded = (*family.batch_shape, 1)
    value, status = sweep(
        ratios,
        reshape_batch(family, padded[:-1], padded),
        padded,
        weights,
        weights.shape[:-1],
        family.cost,
    )
    matters = hold(probabilities) > 1e-9
    status = worst(xp.where(matters, status, Status.OK), -1)
    present = probabilities > 0
    log_shares = xp.log(xp.where(present, probabilities, 1.0))
    total = log_sum_exp(
        xp.where(probabilities == 0, -np.inf, value + log_shares + 0 * probabilities)
    )
    return void(total, status), status


def sample(
    posterior: Distribution, simulate: Callable[[Array, Array], Array], key: Array, shape: Any
) -> Values:
    traced, shape = is_traced(), draw_shape(key, shape)
    with jax.enable_x64(True):
        parameter_key, outcome_key = jax.random.split(key)
        parameters = _draw(posterior, parameter_key, shape)
        # One draw at a time, so that the new study's sizes broadcast against the batch alone.
        count, own = math.prod(shape), parameters.shape[len(shape) :]
        keys, rows = jax.random.split(outcome_key, count), jnp.reshape(parameters, (count, *own))
        outcomes = jax.vmap(simulate)(keys, rows)
        outcomes = outcomes.reshape(shape + outcomes.shape[1:])
        return outcomes if traced else np.asarray(outcomes)


_draw = entry(
    lambda posterior, key, shape: posterior._sample_jointly(key, shape),
    static_argnums=2,
    host=lambda posterior, *_: posterior._always_on_host(),
)
