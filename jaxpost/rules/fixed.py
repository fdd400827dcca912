"""The power prior with given weights."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.family import ALONG, TABLE_FROM, Demand, PowerFamily, WeightLine
from jaxpost.engines.tabulation import along, is_worth_a_table
from jaxpost.numerics.chebyshev import Sample
from jaxpost.rules.choice import Choice, PowerPrior
from jaxpost.rules.dial import DiscountDial, proportions
from jaxpost.rules.rule import Need, Rule
from jaxpost.rules.settings import setting
from jaxpost.rules.studies import Studies, family_of
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import broadcast_batch, sweep
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.status import Status, first, unless, void


class Fixed(Rule):
    """Raise each historical likelihood to the power `a0`.

    Args:
        a0: from 0 to 1. With a list of studies, its last axis indexes them. Other axes are a sweep.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> print(jp.borrow(jp.models.Binomial(), old, new, jp.rules.Fixed([0.2, 1])).borrowed)
        [14. 70.]
    """

    a0: Array = setting(
        "the weight of history", low=0, high=1, per_study=True, borrows="more", swept=True
    )

    runs_on_host = batched = elementwise = continuous = True

    def __init__(self, a0: ArrayLike) -> None:
        self._settle(a0=a0)

    def describe(self) -> None:
        return None

    def fixed_weights(self, studies: Studies) -> Array:
        return studies.weights(studies.per_study(self.a0, "a0"))

    def dial(self, studies: Studies, choice: Choice) -> DiscountDial["Fixed"]:
        """Unequal weights keep their proportions, unless a sweep holds several."""
        weights, chosen = proportions(studies.per_study(self.a0, "a0"), len(studies.historical))
        unequal = np.ptp(weights) > 0
        return DiscountDial(
            name="a0",
            label="largest a0" if unequal else "a0",
            chosen=chosen,
            rule_at=lambda value: Fixed(value * weights if unequal else value),
            note="The studies' weights keep their proportions." if unequal else None,
            weights=weights,
        )

    def needs(self, studies: Studies) -> list[Need]:
        return [Need(f"The posterior at a0 = {self.a0}", studies.present(self.a0))]

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        given = studies.per_study(self.a0, "a0")
        valid = xp.all((given >= 0) & (given <= 1), -1)
        a0 = xp.where(valid[..., None], given, 1.0)
        family = family_of(studies.terms, accuracy, _demand(studies, hold(a0)))
        weights, line = studies.weights(a0), None
        if a0.shape[-1] == 1:
            line = WeightLine(studies.weights(xp.zeros(1)), studies.weights(xp.ones(1)))

        def check(family: PowerFamily, weights: Array) -> tuple[Array, Array]:
            if family.batch_shape:
                return family.measure(weights)[1:]
            if line is None or not is_worth_a_table(family, len(weights)):
                return family.measures(weights)[1:]
            return along(_sample, (family, line), family, weights[:, -1], 1 - weights[:, -1])[1:]

        # Blocks store a large batch's statuses, which XLA would work out anew for each result.
        cost = family.cost or ELEMENT_COST
        error, status = sweep(
            check,
            hold(family),
            family.batch_shape,
            hold(weights),
            valid.shape,
            cost,
            elementwise=family.elementwise,
        )
        status = first(unless(valid, Status.INVALID_WEIGHT), status)
        weights = void(weights, status[..., None], given.sum(-1, keepdims=True))
        t = weights[..., -1]
        padded = (1,) * (t.ndim - len(family.batch_shape)) + family.batch_shape
        posterior = family.posterior(weights, line and (broadcast_batch(line, (), padded), t))
        return PowerPrior(posterior, status, error, studies.terms, weights)


def _demand(studies: Studies, a0: Array) -> Demand | None:
    rows = a0.reshape(-1, a0.shape[-1])
    if a0.shape[-1] > 1 or len(rows) <= TABLE_FROM:
        return Demand.of(studies.weights(rows)) if len(rows) else None
    low, high = rows.min(), rows.max()
    return Demand.of(studies.weights(low + (high - low) * ALONG[:, None]), whole=True)


def _sample(given: tuple[PowerFamily, WeightLine], t: Array, eta: Array) -> Sample:
    """The table only has to show where along the line the engine is accurate."""
    family, line = given
    value, error, status = family.measure(xp.where(t == 0, line.start, line.at(t, eta)))
    return Sample(value[None], xp.full(1, 0.01), error[None], (error, status))
