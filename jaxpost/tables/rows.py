"""The arrays that a regression likelihood reads."""

from typing import Literal, NamedTuple

import numpy as np

Outcome = Literal["real", "binary", "count", "positive", "survival"]


class Rows(NamedTuple):
    """One study's rows, as float64 arrays."""

    x: np.ndarray  # (n, p) design matrix; the others are (n,)
    y: np.ndarray  # the outcome, the successes, or the time under observation
    trials: np.ndarray  # ones, unless y holds binomial counts
    event: np.ndarray  # ones, unless y holds times: then 0 where censored
    offset: np.ndarray
    weight: np.ndarray
