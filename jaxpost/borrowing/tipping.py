"""Where along a path a claim is gained or lost."""

from typing import Any, NamedTuple

import numpy as np

from jaxpost.borrowing.hypothesis import Hypothesis, require_probability
from jaxpost.borrowing.route import ETAS, Route
from jaxpost.errors import JaxpostError
from jaxpost.status import Status

# Rounding must not tip a probability that stays on the threshold all along.
_ROUNDING = 1e-12


class TippingPoint(NamedTuple):
    """A point at which the hypothesis has just the threshold's probability.

    Attributes:
        r: its radius. NaN if the current data alone have no posterior to measure it from.
        a0: history's exponent there; for a list of studies, each one's.
        borrowed: the historical subjects that this amounts to.
        gained: whether the claim holds beyond this point, on the way from center to target.
    """

    r: float
    a0: Any
    borrowed: float
    gained: bool


def tipping_points(route: Route, hypothesis: Hypothesis, threshold: float) -> list[TippingPoint]:
    """Every crossing of the sweep, found again in a sweep of the same size over just its step."""
    require_probability(threshold, "threshold")
    holds = _excess(route.sweep, hypothesis, threshold) > 0
    steps = np.flatnonzero(np.diff(holds))
    if not len(steps):
        return []
    etas = np.linspace(ETAS[steps], ETAS[steps + 1], len(ETAS) // len(steps), axis=1)
    close = route.at(np.resize(etas, len(ETAS)))
    excess = _excess(close, hypothesis, threshold)
    r = np.ravel(close.r) * (np.nan if route.lack else 1)
    table = np.column_stack([r, np.ravel(close.borrowed), close.choice.a0.reshape(len(r), -1)])
    points = []
    for rows, step in zip(np.arange(etas.size).reshape(etas.shape), steps, strict=True):
        gained = bool(holds[step + 1])
        rising = np.maximum.accumulate(excess[rows] if gained else -excess[rows])
        r, borrowed, *a0 = (float(np.interp(0, rising, column)) for column in table[rows].T)
        points.append(TippingPoint(r, a0 if close.studies.listed else a0[0], borrowed, gained))
    return points


def _excess(fits: Any, hypothesis: Hypothesis, threshold: float) -> np.ndarray:
    probability = np.ravel(hypothesis.probability(fits.posterior))
    if np.isnan(probability).any():
        cause = Status(np.max(fits.status) or Status.INACCURATE)
        raise JaxpostError(f"Part of the path cannot be searched for tipping. {cause.message}")
    return probability - threshold - _ROUNDING
