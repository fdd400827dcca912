"""The arrays that a regression likelihood reads."""

from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    import jax
    import numpy as np

Outcome = Literal["real", "binary", "count", "positive", "survival"]
A_co = TypeVar("A_co", bound="np.ndarray | jax.Array", covariant=True)


class Rows(NamedTuple, Generic[A_co]):
    """One study's rows in float64: NumPy arrays from a table, JAX arrays in a simulated trial."""

    x: A_co  # (n, p) design matrix; the others are (n,)
    y: A_co  # the outcome, the successes, or the time under observation
    trials: A_co  # ones, unless y holds binomial counts
    event: A_co  # ones, unless y holds times: then 0 where censored
    offset: A_co
    weight: A_co
