"""Predictions from a fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, draw_shape
from jaxpost.densities.term import Term
from jaxpost.engines.combine import Accuracy, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map, reshape_batch, sweep
from jaxpost.numerics.boundary import Values, entry, is_traced
from jaxpost.rules.choice import Choice
from jaxpost.rules.rule import family_of
from jaxpost.status import Status, raise_on_failure, void, worst


def log_density(choice: Choice, new: Term, accuracy: Accuracy) -> Array:
    """A predictive density is a ratio of normalizers, with and without the new data."""
    terms = (*choice.terms, new)

    def run(effort: Effort | None) -> tuple[tuple[Array, Array], Array, Array]:
        value, status, error = _log_density(terms, choice.weights, choice.probabilities, effort)
        return (value, status), status, error

    value, status = refine(run, terms, accuracy._replace(share=False))
    if not is_traced():
        raise_on_failure(np.where(choice.status == 0, status, 0))
    return value


@entry
def _log_density(
    terms: tuple[Term, ...], weights: Array, probabilities: Array, effort: Effort | None
) -> tuple[Array, Array, Array]:
    family = family_of(terms, effort, lambda _: jnp.ones((1, len(terms))))

    def ratios(family: Family, weights: Array) -> tuple[Array, Array, Array]:
        pairs = jnp.concatenate(
            [jnp.pad(weights, [(0, 0), (0, 1)], constant_values=w) for w in (0, 1)]
        )
        value, error, status = (
            x.reshape(2, -1) for x in blocked_map(family.measure, pairs, family.cost)
        )
        return value[1] - value[0], error.max(0), worst(status, 0)

    padded = (*family.batch_shape, 1)
    value, error, status = sweep(
        ratios,
        reshape_batch(family, padded[:-1], padded),
        padded,
        weights,
        weights.shape[:-1],
        family.cost,
    )
    matters = hold(probabilities) > 1e-9
    status = worst(jnp.where(matters, status, Status.OK), -1)
    total = jax.nn.logsumexp(jnp.where(probabilities == 0, -jnp.inf, value), -1, b=probabilities)
    return void(total, status), status, jnp.where(matters, error, 0.0).max(-1)


def sample(
    posterior: Distribution, simulate: Callable[[Array, Array], Array], key: Array, shape: Any
) -> Values:
    traced, shape = is_traced(), draw_shape(key, shape)
    with jax.enable_x64(True):
        parameter_key, outcome_key = jax.random.split(key)
        parameters = _draw(posterior, parameter_key, shape)
        outcomes = simulate(outcome_key, jnp.asarray(parameters))
        return outcomes if traced else np.asarray(outcomes)


_draw = entry(lambda posterior, key, shape: posterior._sample_jointly(key, shape), static_argnums=2)
