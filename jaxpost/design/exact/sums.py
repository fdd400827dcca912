"""Operating characteristics of counts, as sums over every likely outcome."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxpost.design.exact.arms import Arm
from jaxpost.estimands.two_arms import first_above, pairs
from jaxpost.models.count_sampling import CountSampling
from jaxpost.models.sampling import Truth
from jaxpost.runtime.batching import in_blocks
from jaxpost.runtime.boundary import Values

T = TypeVar("T")

# Few enough numbers to stay in the cache.
_BLOCK = 2**15

Exceeds = Callable[[Sequence[Truth], Sequence[float]], np.ndarray]
"""The chance that P(effect > margin | data) is above each level, with shape (level, truth)."""


def tabulate(arms: Sequence[Arm[CountSampling]], span: Sequence[Truth], margin: float) -> Exceeds:
    """Analyse each outcome once, for all levels and for all truths within the range of `span`."""
    outcomes = [arm.sampling.outcomes(x, arm.name) for arm, x in zip(arms, span, strict=True)]
    densities = [arm.posteriors(x).density for arm, x in zip(arms, outcomes, strict=True)]
    if len(arms) == 1:
        return functools.partial(
            _one_arm, arms[0].sampling, outcomes[0], densities[0].above(margin)
        )
    shape = len(outcomes[0]), len(outcomes[1])
    found = pairs(densities[0], densities[1], margin)
    boundary = functools.cache(lambda level: first_above(found, level, shape))

    def total(levels: Sequence[float], truths: Sequence[Truth]) -> np.ndarray:
        control, treatment = (arms[k].sampling.pmf(truths[k], outcomes[k]) for k in range(2))
        at_least = np.zeros((len(treatment), treatment.shape[1] + 1))
        np.cumsum(treatment[:, ::-1], 1, out=at_least[:, -2::-1])
        return np.array([np.vecdot(control, at_least.take(boundary(x), 1)) for x in levels])

    return lambda truths, levels: over_truths(
        functools.partial(total, levels), list(truths), cost=max(shape)
    )


def _one_arm(
    sampling: CountSampling,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    truths: Sequence[Truth],
    levels: Sequence[float],
) -> np.ndarray:
    # A rule that depends on the data need not give a single boundary.
    above = 1.0 * (probabilities > np.array(levels)[:, None, None])
    return over_truths(
        lambda x: np.vecdot(above, sampling.pmf(x, outcomes)), truths[0], cost=len(outcomes)
    )


def moments(arm: Arm[CountSampling], values: np.ndarray) -> np.ndarray:
    """The bias and mean squared error of the posterior mean, and the mean borrowed subjects."""
    events = arm.sampling.outcomes(values, arm.name)
    found = arm.posteriors(events)

    def of_block(values: np.ndarray) -> np.ndarray:
        return average(arm.sampling.pmf(values, events), found.mean, found.borrowed, values)

    return over_truths(of_block, values, cost=len(events))


def average(mass: np.ndarray, mean: Values, borrowed: Values, values: np.ndarray) -> np.ndarray:
    error = mean - values[:, None]
    return np.array([np.vecdot(mass, x) for x in (error, error**2, borrowed)])


def over_truths(fn: Callable[[T], np.ndarray], truths: T, *, cost: int) -> np.ndarray:
    """Bound the memory of `fn`, which makes `cost` numbers for each truth. Truths go last."""
    count, size = len(jax.tree.leaves(truths)[0]), max(_BLOCK // cost, 16)
    return fn(truths) if count <= size else in_blocks(fn, truths, size=size, axis=-1)
