"""The posterior of a0 under the normalized power prior."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.beta import Beta
from jaxpost.densities.term import Term
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import or_lowest
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.quadrature import Product, sobol
from jaxpost.numerics.special import softplus
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.studies import power_weights
from jaxpost.runtime.arrays import select, softmax, special, while_loop, xp
from jaxpost.runtime.module import static
from jaxpost.status import Status

_MOST_ROUNDS = 4


class WeightDensity(Term):
    """The unnormalized posterior of a0."""

    evidence: Evidence
    prior: Beta
    low: Array
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        value, _, status = self.evidence.measure(power_weights(x, len(x)))
        value = value + self.prior._log_prob(x[:, None]).sum()
        return xp.where(status == Status.IMPROPER, -np.inf, value)

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.low)

    @property
    def box(self) -> Box:
        return Box(self.low, 1.0)

    @property
    def smooth(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return max(self.evidence.cost, 1)

    def _a0(self, logits: Array) -> Array:
        return self.low + (1 - self.low) * special.expit(logits)

    def weights(self, logits: Array) -> Array:
        return power_weights(self._a0(logits), self.layout.size)

    def log_prior(self, logits: Array) -> Array:
        """The log prior density of the logits, without forming 1 - a0."""
        log_share = -softplus(-logits)
        floored = xp.log(xp.where(self.low > 0, self._a0(logits), 1.0))
        log_a0 = xp.where(self.low > 0, floored, log_share)
        powers = (self.prior.a - 1) * log_a0 + self.prior.b * (log_share - logits)
        return (powers + log_share).sum(-1)

    def locate(self, *, rough: bool) -> tuple[Array, Array]:
        """The mean and sd of the logits, by matching moments from the prior's onward."""
        size = self.layout.size
        rule = (
            Product((25,), 2.0, 2.5, 0.5) if size == 1 else sobol(size, 128 if rough else 2048, 3.0)
        )
        z, log_weights = rule.nodes()

        def match(state: _Located) -> _Located:
            logits = state.center + state.spread * z
            value = self.evidence.estimates(self.weights(logits))
            mass = softmax(or_lowest(value + self.log_prior(logits) + log_weights))
            mean = mass @ logits
            # If few nodes hold the mass, their spread is too small to believe.
            spread = xp.sqrt(mass @ (logits - mean) ** 2 + (mass @ mass) * (state.spread / 2) ** 2)
            near = rough & xp.all(xp.abs(mean - state.center) < 2 * state.spread)
            rounds = xp.where(near & (mass @ mass < 0.25 / size**2), _MOST_ROUNDS, state.rounds + 1)
            return select(xp.isnan(mean).any(), state, _Located(mean, spread, rounds))._replace(
                rounds=rounds
            )

        mean, sd = self.prior._line.mean_and_sd()
        start = _Located(mean[:, 0], sd[:, 0], xp.array(0))
        found = while_loop(lambda state: state.rounds < _MOST_ROUNDS, match, start)
        return found.center, found.spread


class _Located(NamedTuple):
    center: Array
    spread: Array
    rounds: Array
