"""A claim is made if the posterior probability of its hypothesis is above a threshold."""

from typing import Generic

import numpy as np
from jax.typing import ArrayLike

from jaxpost.errors import JaxpostError
from jaxpost.estimands.estimand import Number
from jaxpost.estimands.hypothesis import E, Hypothesis
from jaxpost.runtime.module import Module, static


class Decision(Module, Generic[E]):
    hypothesis: Hypothesis[E]
    threshold: float
    tie: float = static(default=1e-10)
    """A probability this near the threshold equals it, so that rounding never makes a claim."""

    def excess(self, probability: Number) -> Number:
        """Positive where the claim is made."""
        return probability - self.threshold - self.tie

    def claims(self, probability: Number) -> Number:
        return self.excess(probability) > 0

    @property
    def level(self) -> float:
        """The probability above the margin at which a one-sided claim is gained or lost."""
        needed = self.threshold + self.tie
        return needed if self.hypothesis.sign > 0 else 1 - needed


def require_probability(value: ArrayLike, name: str) -> None:
    """Refuse a threshold, a level or the like unless all of it lies strictly between 0 and 1."""
    for x in np.ravel(value):
        if not 0 < x < 1:
            raise JaxpostError(
                f"{name} is a probability such as 0.95, above 0 and below 1, not {x:g}."
            )
