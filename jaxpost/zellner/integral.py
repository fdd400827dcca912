"""The integral of a product of powers of terms, for every batch and on every engine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Term, box_of
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import check_terms, combine, cost_of, is_closed_form, suits_host
from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.engines.on_grid import OnGrid
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import pad_batch, sweep
from jaxpost.runtime.boundary import host_entry
from jaxpost.status import Status, first, unless, void
from jaxpost.zellner.inputs import VANISHING, Input, map_inputs

T = TypeVar("T")


class Integral(NamedTuple):
    inputs: tuple[Input, ...]
    weights: Array
    family: PowerFamily
    log_value: Array
    error: Array
    status: Array


def integrate(
    inputs: Sequence[Input],
    weights: Array,
    accuracy: Accuracy,
    finish: Callable[..., T],
    *others: Any,
) -> T:
    """`finish(integral, *others)` of log ∫ exp(Σ w T), all in one compiled call.

    The last axis of `weights` runs over the inputs; the others broadcast.
    """

    accuracy = accuracy.for_batch(*(given.shape for given in inputs))
    return _finished(tuple(inputs), weights, accuracy, finish, others)


def _suits_host(inputs: tuple[Input, ...], weights: Array, *_: Any) -> bool:
    problems = np.broadcast_shapes(*(given.shape for given in inputs))
    return suits_host([given.term for given in inputs], problems, weights.shape[:-1])


@host_entry(_suits_host, 3)
def _finished(
    inputs: tuple[Input, ...],
    weights: Array,
    accuracy: Accuracy,
    finish: Callable[..., T],
    others: tuple[Any, ...],
) -> T:
    return finish(_integrate(inputs, weights, accuracy), *others)


def family_of(terms: Sequence[Term], accuracy: Accuracy) -> PowerFamily:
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


def _integrate(inputs: tuple[Input, ...], weights: Array, accuracy: Accuracy) -> Integral:
    valid = xp.all((weights >= 0) & (weights < np.inf), -1)
    safe = xp.where(valid[..., None], weights, 1.0)
    if is_closed_form([given.term for given in inputs]):  # Its support is the family's.
        safe = safe - xp.where(safe == VANISHING, VANISHING, 0.0)
    # Look for modes where the last term counts least, and where it counts most.
    rows = safe.reshape(-1, len(inputs))
    share = rows[:, -1] / xp.maximum(rows.sum(-1), 1e-300)
    demand = Demand.of(rows[xp.argsort(share)]) if len(rows) else None

    def build(terms: Sequence[Term]) -> PowerFamily:
        family = family_of(terms, accuracy)
        return family if demand is None else family.cover(demand)

    family = map_inputs(build, inputs, cost=cost_of([given.term for given in inputs], accuracy))
    batch = family.batch_shape
    value, error, status = sweep(
        PowerFamily.measures, family, batch, safe, valid.shape, family.cost
    )
    status = first(
        unless(valid, Status.INVALID_QUALITY),
        status,
        unless(xp.isfinite(value), Status.INVALID_DENSITY),
    )
    value = void(value, status, weights.sum(-1))
    return Integral(inputs, weights, pad_batch(family, batch, status.ndim), value, error, status)
