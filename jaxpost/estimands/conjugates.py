"""Many posteriors of one scalar, each a mixture of betas, of gammas or of normals."""

from typing import Self, cast

import jax
import numpy as np

from jaxpost.densities.beta import Beta
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.gamma import Gamma
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import Normal
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import special
from jaxpost.runtime.boundary import namespace
from jaxpost.runtime.module import Module, static

BOUNDS: dict[type[Distribution], tuple[float, float]] = {
    Beta: (0.0, 1.0),
    Gamma: (0.0, np.inf),
    Normal: (-np.inf, np.inf),
}


class Conjugates(Module):
    """A row for each posterior, and a column for each of its components."""

    weights: np.ndarray
    first: np.ndarray
    """With `second`, the parameters of the family."""
    second: np.ndarray
    family: type[Distribution] = static()

    @classmethod
    def of(cls, posteriors: Distribution, family: type[Distribution], count: int) -> Self:
        """From a batch of `count`. Components without weight get harmless parameters."""
        parts, weights = posteriors, np.ones((count, 1))
        if isinstance(posteriors, Mixture):
            parts, weights = posteriors.components, cast(np.ndarray, posteriors.probabilities)
        if not isinstance(parts, family):
            raise JaxpostError(
                f"An exact design needs a posterior that is a {family.__name__} or a mixture of "
                f"them, but this rule gives a {type(parts).__name__}. Simulate a Custom trial."
            )
        parameters = [x.reshape(count, -1) for x in jax.tree.leaves(parts)]
        first, second = (namespace(posteriors).where(weights > 0, x, 1.0) for x in parameters)
        return cls(weights, first, second, family)

    def __len__(self) -> int:
        return len(self.weights)

    def above(self, x: float) -> np.ndarray:
        """Each posterior's probability above x."""
        x = np.clip(x, *BOUNDS[self.family])
        if self.family is Beta:
            below = special.betainc(self.first, self.second, x)
        elif self.family is Gamma:
            below = special.gammainc(self.first, self.second * x)
        else:
            below = special.ndtr((x - self.first) / self.second)
        return 1 - np.vecdot(self.weights, below)
