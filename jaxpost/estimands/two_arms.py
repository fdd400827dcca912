"""P(treatment − control > margin), for every pair of two arms' conjugate posteriors."""

from typing import NamedTuple, Protocol

import numpy as np
from jax import Array

from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import Normal
from jaxpost.estimands.conjugates import Conjugates
from jaxpost.estimands.overlap import overlap
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.batching import in_blocks
from jaxpost.runtime.boundary import Values, entry

# Every compiled call takes this many rows, so one program serves every sample size.
ROWS_AT_ONCE = 256


class Pairs(Protocol):
    def at(self, rows: np.ndarray | slice, columns: np.ndarray) -> np.ndarray:
        """The probability for each control in `rows` with the treated arm in `columns`."""


def pairs(control: Conjugates, treatment: Conjugates, margin: float) -> Pairs:
    if control.family is Normal:
        return _NormalPairs(control, treatment, margin)
    return overlap(control, treatment, margin)


def first_above(found: Pairs, level: float, shape: tuple[int, int]) -> np.ndarray:
    """For each control, the first treated arm with a probability above `level`.

    More events on treatment raise that arm's posterior whatever the prior, so bisection works.
    """
    passed, count = np.zeros(shape[0], int), shape[1]
    for step in (2**k for k in reversed(range(count.bit_length()))):
        ahead = np.minimum(passed + step, count)
        passed = np.where(found.at(slice(None), ahead - 1) > level, passed, ahead)
    return passed


def normal_score(
    control: tuple[Values, Values], treatment: tuple[Values, Values], margin: Values | float
) -> Array:
    """The z whose normal cdf is the probability, from each arm's mean and sd."""
    return (treatment[0] - control[0] - margin) / xp.hypot(treatment[1], control[1])


class _NormalPairs(NamedTuple):
    control: Conjugates
    treatment: Conjugates
    margin: float

    def at(self, rows: np.ndarray | slice, columns: np.ndarray) -> np.ndarray:
        control, treatment = (
            [np.expand_dims(x[index], axis) for x in (arm.weights, arm.first, arm.second)]
            for arm, index, axis in ((self.control, rows, 2), (self.treatment, columns, 1))
        )
        z = normal_score((control[1], control[2]), (treatment[1], treatment[2]), self.margin)
        return np.sum(control[0] * treatment[0] * special.ndtr(z), (1, 2))


def mean_needed(control: Conjugates, sd: float, margin: float, level: float) -> np.ndarray:
    """The inverse for normals: the mean at which a treated arm of this sd reaches the level."""
    parts = control.weights, control.first, np.hypot(control.second, sd)
    if control.weights.shape[1] == 1:
        return (parts[1] + parts[2] * special.ndtri(level))[:, 0] + margin
    quantiles = in_blocks(lambda x: _quantile(*x, level), parts, size=ROWS_AT_ONCE, pad=True)
    return np.add(quantiles, margin)


@entry
def _quantile(weights: Values, means: Values, sds: Values, level: float) -> Array:
    return Mixture(xp.asarray(weights), Normal(means, sds))._quantile(xp.full(1, level))[:, 0]
