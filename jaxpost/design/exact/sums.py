"""Operating characteristics of counts, as sums over every likely outcome."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpost.design.exact.arms import Discrete, Proportion, Truth
from jaxpost.estimands.difference import overlap
from jaxpost.runtime.batching import take

# Few enough numbers to stay in the cache.
_BLOCK = 2**15

Exceeds = Callable[[Sequence[Truth], Sequence[float]], np.ndarray]
"""The chance that P(effect > margin | data) is above each level, with shape (level, truth)."""


def tabulate(arms: Sequence[Discrete], span: Sequence[Truth], margin: float) -> Exceeds:
    """Analyse each outcome once, for all levels and for all truths within the range of `span`."""
    outcomes = list(map(Discrete.outcomes, arms, span))
    posteriors = list(map(Discrete.posteriors, arms, outcomes))
    if len(arms) == 1:
        above = arms[0].above(posteriors[0], margin)
        return functools.partial(_one_arm, arms[0], outcomes[0], above)
    table = overlap(posteriors[0], posteriors[1], margin, isinstance(arms[0], Proportion))
    boundary = functools.cache(table.boundary)

    def total(levels: Sequence[float], truths: Sequence[Truth]) -> np.ndarray:
        control, treatment = map(Discrete.pmf, arms, truths, outcomes)
        at_least = np.zeros((len(treatment), treatment.shape[1] + 1))
        np.cumsum(treatment[:, ::-1], 1, out=at_least[:, -2::-1])
        return np.array([np.vecdot(control, at_least.take(boundary(x), 1)) for x in levels])

    cost = max(map(len, outcomes))
    return lambda truths, levels: in_blocks(functools.partial(total, levels), list(truths), cost)


def _one_arm(
    arm: Discrete,
    outcomes: np.ndarray,
    probabilities: np.ndarray,
    truths: Sequence[Truth],
    levels: Sequence[float],
) -> np.ndarray:
    # A rule that depends on the data need not give a single boundary.
    above = 1.0 * (probabilities > np.array(levels)[:, None, None])
    return in_blocks(lambda x: np.vecdot(above, arm.pmf(x, outcomes)), truths[0], len(outcomes))


def moments(arm: Discrete, values: np.ndarray) -> np.ndarray:
    """The bias and mean squared error of the posterior mean, and the mean borrowed subjects."""
    events = arm.outcomes(values)
    found = arm.posteriors(events)
    return in_blocks(
        lambda x: average(arm.pmf(x, events), found.mean, found.borrowed, x), values, len(events)
    )


def average(
    mass: np.ndarray, mean: np.ndarray, borrowed: np.ndarray, values: np.ndarray
) -> np.ndarray:
    error = mean - values[:, None]
    return np.array([np.vecdot(mass, x) for x in (error, error**2, borrowed)])


def in_blocks(fn: Callable[[Any], np.ndarray], truths: Any, cost: int) -> np.ndarray:
    """Bound the memory of `fn`, which makes `cost` numbers for each truth. Truths go last."""
    count, size = len(jax.tree.leaves(truths)[0]), max(_BLOCK // cost, 16)
    if count <= size:
        return fn(truths)
    blocks = [fn(take(truths, slice(start, start + size))) for start in range(0, count, size)]
    return np.concatenate(blocks, -1)
