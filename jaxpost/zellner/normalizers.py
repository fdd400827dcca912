"""The integral of a product of powers of terms, for every batch and on every engine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Term, box_of
from jaxpost.engines import predictive
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import check_terms, combine, cost_of, is_closed_form, suits_host
from jaxpost.engines.family import Demand, Measure, PowerFamily
from jaxpost.engines.on_grid import OnGrid
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import pad_batch, sweep
from jaxpost.runtime.boundary import host_entry
from jaxpost.status import Status, first, unless, void
from jaxpost.zellner.inputs import VANISHING, Input, map_inputs


class Integral(NamedTuple):
    """Its parts all have the same number of batch axes."""

    inputs: tuple[Input, ...]
    weights: Array
    family: PowerFamily
    measure: Measure


def _suits_host(inputs: Sequence[Input], weights: Array, *_: object) -> bool:
    problems = np.broadcast_shapes(*(given.shape for given in inputs))
    return suits_host([given.term for given in inputs], problems, weights.shape[:-1])


@host_entry(_suits_host)
def integrate(
    inputs: Sequence[Input], weights: Array, accuracy: Accuracy, earlier: ArrayLike
) -> Integral:
    """log ∫ exp(Σ w T), with all that went into it.

    The last axis of `weights` runs over the inputs; the others broadcast. `earlier` is the status
    of whatever produced the inputs.
    """
    family, measure = _measure(inputs, weights, accuracy, earlier)
    shape = measure.status.shape
    return Integral(
        tuple(given.padded(len(shape)) for given in inputs),
        xp.broadcast_to(weights, (*shape, len(inputs))),
        pad_batch(family, family.batch_shape, len(shape)),
        measure,
    )


@host_entry(_suits_host)
def log_total(inputs: Sequence[Input], weights: Array, accuracy: Accuracy) -> Measure:
    """The integral alone."""
    return _measure(inputs, weights, accuracy, 0)[1]


@host_entry(_suits_host)
def log_predictive(
    inputs: Sequence[Input], weights: Array, accuracy: Accuracy, normalizers: Array, earlier: Array
) -> tuple[Array, Array]:
    """The last input's log mean under the others, whose `weights` and `normalizers` these are."""
    family, safe = _families(inputs, accuracy), _safe(inputs, weights, _is_valid(weights))
    value, status = predictive.log_density(family, safe, normalizers=normalizers)
    return value, first(earlier, status)


def product_family(terms: Sequence[Term], accuracy: Accuracy) -> PowerFamily:
    check_terms(terms)
    if not any(isinstance(term, Tabulated) for term in terms):
        return combine(terms, accuracy)
    # In a product, a bound of any factor is a true bound of the grid.
    box = common_box(terms)
    terms = [term.replace(support=box) if isinstance(term, Tabulated) else term for term in terms]
    # Only a path needs each term's mass off the grid, which is slow to compile.
    return OnGrid.of(terms, [xp.array(np.nan)] * len(terms))


def common_box(terms: Sequence[Term]) -> Box:
    lows, highs = (xp.stack(side) for side in zip(*map(box_of, terms), strict=True))
    return Box(lows.max(0), highs.min(0))


def _measure(
    inputs: Sequence[Input], weights: Array, accuracy: Accuracy, earlier: ArrayLike
) -> tuple[PowerFamily, Measure]:
    valid = _is_valid(weights)
    safe = _safe(inputs, weights, valid)
    # Look for modes where the last term counts least, and where it counts most.
    rows = safe.reshape(-1, len(inputs))
    share = rows[:, -1] / xp.maximum(rows.sum(-1), 1e-300)
    family = _families(inputs, accuracy, Demand.of(rows[xp.argsort(share)]) if len(rows) else None)
    value, error, status = sweep(
        PowerFamily.measures, family, family.batch_shape, safe, valid.shape, family.cost
    )
    status = first(
        earlier,
        unless(valid, Status.INVALID_QUALITY),
        status,
        unless(xp.isfinite(value), Status.INVALID_DENSITY),
    )
    return family, Measure(void(value, status, weights.sum(-1)), error, status)


def _families(
    inputs: Sequence[Input], accuracy: Accuracy, demand: Demand | None = None
) -> PowerFamily:
    accuracy = accuracy.for_batch(*(given.shape for given in inputs))

    def build(terms: Sequence[Term]) -> PowerFamily:
        family = product_family(terms, accuracy)
        return family if demand is None else family.cover(demand)

    return map_inputs(build, inputs, cost=cost_of([given.term for given in inputs], accuracy))


def _is_valid(weights: Array) -> Array:
    return xp.all((weights >= 0) & (weights < np.inf), -1)


def _safe(inputs: Sequence[Input], weights: Array, valid: Array) -> Array:
    """Weights that any engine can take."""
    safe = xp.where(valid[..., None], weights, 1.0)
    if is_closed_form([given.term for given in inputs]):  # It keeps its support at a weight of 0.
        return safe - xp.where(safe == VANISHING, VANISHING, 0.0)
    return safe
