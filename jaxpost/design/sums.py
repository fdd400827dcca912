"""Operating characteristics of counts, as sums over every likely outcome."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpost.design.arms import Discrete, Proportion, Truth
from jaxpost.design.difference import overlap
from jaxpost.numerics.batching import take
from jaxpost.numerics.devices import block_elements


def exceeds(
    arms: Sequence[Discrete], truths: Sequence[Truth], margin: float, levels: Sequence[float]
) -> np.ndarray:
    """The chance that P(effect > margin | data) is above each level, with shape (level, truth)."""
    outcomes = [arm.outcomes(truth) for arm, truth in zip(arms, truths, strict=True)]
    posteriors = [arm.posteriors(events) for arm, events in zip(arms, outcomes, strict=True)]
    if len(arms) == 1:
        # A rule that depends on the data need not give a single boundary.
        above = 1.0 * (arms[0].above(posteriors[0], margin) > np.array(levels)[:, None, None])
        return in_blocks(
            lambda truth: np.vecdot(above, arms[0].pmf(truth, outcomes[0])),
            truths[0],
            len(outcomes[0]),
        )
    table = overlap(posteriors[0], posteriors[1], margin, isinstance(arms[0], Proportion))
    boundaries = [table.boundary(level) for level in levels]

    def total(truths: Sequence[Truth]) -> np.ndarray:
        control, treatment = map(Discrete.pmf, arms, truths, outcomes)
        at_least = np.zeros((len(treatment), treatment.shape[1] + 1))
        np.cumsum(treatment[:, ::-1], 1, out=at_least[:, -2::-1])
        return np.array([np.vecdot(control, at_least[:, first]) for first in boundaries])

    return in_blocks(total, list(truths), max(map(len, outcomes)))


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
    count, size = len(jax.tree.leaves(truths)[0]), max(block_elements() // cost, 1)
    blocks = [fn(take(truths, slice(start, start + size))) for start in range(0, count, size)]
    return np.concatenate(blocks, -1)
