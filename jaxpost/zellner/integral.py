"""The integral of a product of powers of terms, for every batch and on every engine."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Term, box_of
from jaxpost.engines.combine import Accuracy, combine, is_closed_form, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family, Measure
from jaxpost.engines.on_grid import OnGrid
from jaxpost.numerics.batching import blocked_map, pad_batch, sweep
from jaxpost.numerics.boundary import entry, is_traced
from jaxpost.numerics.bounds import Box
from jaxpost.status import Status, first, unless, void
from jaxpost.zellner.inputs import VANISHING, Input, map_inputs

T = TypeVar("T")

_SPREAD = 30.0


class Integral(NamedTuple):
    inputs: tuple[Input, ...]
    weights: Array
    family: Family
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

    def run(effort: Effort | None) -> tuple[T, Any, Any]:
        return _finished(tuple(inputs), weights, effort, finish, others)

    terms = [given.term for given in inputs]
    share = not (is_traced() or is_closed_form(terms)) and _are_alike(weights, terms[0].layout.size)
    return refine(run, terms, accuracy._replace(share=share))


def _are_alike(weights: Any, size: int) -> bool:
    """Whether a sweep's densities are near enough in spread for two sets of nodes to serve all."""
    rows = np.reshape(weights, (-1, weights.shape[-1]))
    return len(rows) > 2 and bool(np.all(rows.max(0) <= _SPREAD ** (1 / size) * rows.min(0)))


@functools.partial(entry, static_argnums=3)
def _finished(
    inputs: tuple[Input, ...],
    weights: Array,
    effort: Effort | None,
    finish: Callable[..., T],
    others: tuple[Any, ...],
) -> tuple[T, Any, Any]:
    found = _integrate(inputs, weights, effort)
    return finish(found, *others), effort and found.status, effort and found.error


def family_of(terms: Sequence[Term], effort: Effort | None) -> Family:
    if not any(isinstance(term, Tabulated) for term in terms):
        return combine(terms, effort)
    # In a product, a bound of any factor is a true bound of the grid.
    box = common_box(terms)
    terms = [term.replace(support=box) if isinstance(term, Tabulated) else term for term in terms]
    # Only a path needs each term's mass off the grid, which is slow to compile.
    return OnGrid.of(terms, [jnp.array(jnp.nan)] * len(terms))


def common_box(terms: Sequence[Term]) -> Box:
    lows, highs = (jnp.stack(side) for side in zip(*map(box_of, terms), strict=True))
    return Box(lows.max(0), highs.min(0))


def _integrate(inputs: tuple[Input, ...], weights: Array, effort: Effort | None) -> Integral:
    valid = jnp.all((weights >= 0) & (weights < jnp.inf), -1)
    safe = jnp.where(valid[..., None], weights, 1.0)
    if is_closed_form([given.term for given in inputs]):  # Its support is the family's.
        safe -= jnp.where(safe == VANISHING, VANISHING, 0.0)
    # Look for modes where the last term counts least, and where it counts most.
    rows = safe.reshape(-1, len(inputs))
    share = rows[:, -1] / jnp.maximum(rows.sum(-1), 1e-300)
    anchors = rows[jnp.stack([share.argmin(), share.argmax()])[: len(rows)]]
    cost = 0 if effort is None else effort.cost
    family = map_inputs(lambda terms: family_of(terms, effort).cover(anchors), inputs, cost=cost)

    def measures(member: Family, weights: Array) -> Measure:
        return blocked_map(member.measure, weights, member.cost)

    batch = family.batch_shape
    value, error, status = sweep(measures, family, batch, safe, valid.shape, family.cost)
    status = first(
        unless(valid, Status.INVALID_QUALITY),
        status,
        unless(jnp.isfinite(value), Status.INVALID_DENSITY),
    )
    value = void(value, status, weights.sum(-1))
    return Integral(inputs, weights, pad_batch(family, batch, status.ndim), value, error, status)
