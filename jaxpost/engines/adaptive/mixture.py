"""A mixture of many members of an adaptive family, integrated as the one density that it is."""

import numpy as np
from jax import Array

from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.pool import VERY_LOW
from jaxpost.engines.numerical import OfFamily
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import log_sum_exp, xp
from jaxpost.runtime.batching import blocked_map


def blend(
    family: Adaptive, weights: Array, probabilities: Array, log_normalizers: Array
) -> Adaptive:
    """A family whose member at weight 1 is the mixture. It keeps the nodes of its components."""
    present = probabilities > 0
    log_shares = xp.log(xp.where(present, probabilities, 1.0)) - log_normalizers
    term = _MixtureOfMembers(family.afresh(), weights, xp.where(present, log_shares, -np.inf))
    pool = family.pool and family.pool.of_one_term(term.of_values, len(weights))
    return family.replace(terms=(term,), pool=pool)


class _MixtureOfMembers(OfFamily):
    """The log of a weighted sum of a family's members, one for each row of `weights`."""

    weights: Array
    log_shares: Array

    runs_on_host = True

    def log_value(self, x: Array) -> Array:
        return self.of_values(xp.stack([term.log_value(x) for term in self.family.terms]))

    def held_values(self, points: Array) -> Array:
        values = Landscape(self.family.terms, Coordinates(None, None)).values(points)
        return blocked_map(self.of_values, values.T, len(self.weights), wide=True)

    def of_values(self, values: Array) -> Array:
        """From the values of the components' terms, on the last axis."""
        total = log_sum_exp(xp.maximum(values, VERY_LOW) @ self.weights.T + self.log_shares)
        return total if self.smooth else xp.where(xp.isfinite(values).all(-1), total, -np.inf)

    @property
    def box(self) -> Box | None:
        return self.family.box(xp.ones(len(self.family.terms)))

    @property
    def cost(self) -> int:
        return self.log_shares.shape[-1] + super().cost
