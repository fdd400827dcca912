"""The density of new data under a member of a family, and draws of such data."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.engines.numerical import examine_total
from jaxpost.runtime.arrays import log_sum_exp, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import Shape, reshape_batch, sweep
from jaxpost.runtime.boundary import is_traced
from jaxpost.status import Status, first, unless, void, worst

Parameter = TypeVar("Parameter")
Data = TypeVar("Data")

# The failure of a component this improbable is not the mixture's.
_NEGLIGIBLE = 1e-9


def log_density(
    family: PowerFamily,
    weights: Array,
    *,
    probabilities: Array | None = None,
    normalizers: Array | None = None,
) -> tuple[Array, Array]:
    """A predictive density is the ratio of the normalizers with and without the new data.

    Args:
        family: a batch of families, whose last term is the likelihood of the new data.
        weights: those of the other terms, after batch axes that broadcast against the families'.
        probabilities: for a mixture, those of its components, which then lie along the last batch
            axis of `weights`.
        normalizers: the log-normalizers at `weights`, if they are known already.

    Returns:
        The log density and its status. Data that no parameter can produce have -inf.
    """
    if probabilities is None:
        value, status = _log_ratios(family, weights, normalizers)
        return void(value, status), status
    family = reshape_batch(family, family.batch_shape, (*family.batch_shape, 1))
    value, status = _log_ratios(family, weights, normalizers)
    status = worst(xp.where(hold(probabilities) > _NEGLIGIBLE, status, Status.OK), -1)
    # The product with 0 passes on the NaN of a probability that is unknown.
    value = value + xp.log(xp.where(probabilities > 0, probabilities, 1.0)) + 0 * probabilities
    return void(log_sum_exp(xp.where(probabilities == 0, -np.inf, value)), status), status


def _log_ratios(
    family: PowerFamily, weights: Array, normalizers: Array | None
) -> tuple[Array, Array]:
    powers = (0.0, 1.0) if normalizers is None else (1.0,)

    def measure(family: PowerFamily, weights: Array) -> tuple[Array, Array]:
        """A column for each power of the new term. On shared nodes, their errors cancel."""
        rows = xp.concatenate(
            [xp.column_stack([weights, xp.full(len(weights), w)]) for w in powers]
        )
        if len(rows):
            # Modes are sought at the first and last rows, where the new term counts least and most.
            asked = rows if normalizers is None else rows[xp.argsort(-rows.sum(-1))]
            asked = xp.where(xp.isnan(asked), 1.0, asked)
            family = family.cover(Demand.of(asked, examine=examine_total))
        found, shape = family.measures(rows, moments=False), (len(powers), len(weights))
        return found.log_normalizer.reshape(shape).T, found.status.reshape(shape).T

    values, statuses = sweep(
        measure, family, family.batch_shape, weights, weights.shape[:-1], family.cost
    )
    value, status = values[..., -1], statuses[..., -1]
    impossible = status == Status.DISJOINT
    status = first(status, unless(xp.isfinite(value), Status.INVALID_DENSITY))
    value, status = xp.where(impossible, -np.inf, value), xp.where(impossible, 0, status)
    if normalizers is None:
        return value - values[..., 0], first(statuses[..., 0], status)
    return value - normalizers, status


def sample(
    key: Array,
    draw: Callable[[Array], Parameter],
    simulate: Callable[[Array, Parameter], Data],
    shape: Shape,
) -> Data:
    """Simulate data at draws of the parameter.

    Args:
        key: a JAX random key.
        draw: from a key to parameters, whose leading axes have this `shape`.
        simulate: from a key and one entry along those axes to data.
        shape: the leading axes of the parameters and of the result.
    """
    traced, count = is_traced(), math.prod(shape)
    # Compiling would cost more than it saves, since each new `simulate` is a new program.
    with jax.enable_x64(True):
        parameter_key, data_key = jax.random.split(key)
        parameters = reshape_batch(draw(parameter_key), shape, (count,))
        data = jax.vmap(simulate)(jax.random.split(data_key, count), parameters)
        return reshape_batch(data if traced else jax.tree.map(np.asarray, data), (count,), shape)
