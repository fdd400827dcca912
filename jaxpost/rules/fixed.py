"""The power prior with given weights."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family, Line
from jaxpost.engines.tables import along
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map, broadcast_batch, sweep
from jaxpost.numerics.boundary import real
from jaxpost.numerics.chebyshev import Sample
from jaxpost.numerics.elementwise import ELEMENT_COST
from jaxpost.rules.choice import Choice
from jaxpost.rules.rule import Rule, Studies, family_of
from jaxpost.status import Status, first, unless, void


class Fixed(Rule):
    """Raise each historical likelihood to the power `a0`, from 0 to 1.

    With a list of studies, the last axis of `a0` indexes them. Other axes are a sweep.
    """

    a0: Array

    def __init__(self, a0: ArrayLike) -> None:
        self._set(a0=real(a0, "a0"))

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        return {"a0": studies.per_study(self.a0, "a0").shape[:-1]}

    def choose(self, studies: Studies, effort: Effort | None) -> Choice:
        given = studies.per_study(self.a0, "a0")
        valid = jnp.all((given >= 0) & (given <= 1), -1)
        a0 = jnp.where(valid[..., None], given, 1.0)
        rows = hold(a0).reshape(-1, a0.shape[-1])
        span = Line(
            studies.weights(rows.min(0, initial=1.0)), studies.weights(rows.max(0, initial=0.0))
        )
        family = family_of(
            studies.terms, effort, lambda f: f.anchors(span) if len(rows) > 1 else span.end[None]
        )
        weights, line = studies.weights(a0), None
        if a0.shape[-1] == 1:
            line = Line(studies.weights(jnp.zeros(1)), studies.weights(jnp.ones(1)))

        def check(family: Family, weights: Array) -> tuple[Array, Array]:
            if line is None or not family.cost:
                return blocked_map(family.measure, weights, family.cost)[1:]
            return along(_sample, (family, line), family, weights[:, -1], 1 - weights[:, -1])[1:]

        # Blocks store a large batch's statuses, which XLA would work out anew for each result.
        cost = family.cost or ELEMENT_COST
        error, status = sweep(
            check, hold(family), family.batch_shape, hold(weights), valid.shape, cost
        )
        status = first(unless(valid, Status.INVALID_WEIGHT), status)
        weights = void(weights, status[..., None], given.sum(-1, keepdims=True))
        t = weights[..., -1]
        padded = (1,) * (t.ndim - len(family.batch_shape)) + family.batch_shape
        posterior = family.posterior(weights, line and (broadcast_batch(line, (), padded), t))
        return Choice.single(posterior, studies, weights, status, error)


def _sample(given: tuple[Family, Line], t: Array, eta: Array) -> Sample:
    """The table only has to show where along the line the engine is accurate."""
    family, line = given
    value, error, status = family.measure(jnp.where(t == 0, line.start, line.at(t, eta)))
    return Sample(value[None], jnp.full(1, 0.01), error[None], (error, status))
