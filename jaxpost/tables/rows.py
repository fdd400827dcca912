"""The arrays that a regression likelihood reads."""

from typing import Any, Literal, NamedTuple, TypeAlias

# A float64 NumPy array, or a traced one in a simulated trial.
Column: TypeAlias = Any
Outcome = Literal["real", "binary", "count", "positive", "survival"]


class Rows(NamedTuple):
    """One study's rows, as float64 arrays."""

    x: Column  # (n, p) design matrix; the others are (n,)
    y: Column  # the outcome, the successes, or the time under observation
    trials: Column  # ones, unless y holds binomial counts
    event: Column  # ones, unless y holds times: then 0 where censored
    offset: Column
    weight: Column
