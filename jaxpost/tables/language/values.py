"""The kinds of value that a part of a formula takes on the pooled rows."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError

T = TypeVar("T")
Option: TypeAlias = float | bool | str | tuple[float | bool | str, ...]  # a constant argument
# What a function learns from the studies, such as a mean or knots, and reuses for new data.
Memory: TypeAlias = dict[str, T]


class Logical(NamedTuple):
    """True or false: 1 or 0 in arithmetic, and two levels as a term, as in R."""

    values: np.ndarray  # floats, so that NaN can say "unknown"

    @classmethod
    def of(cls, true: np.ndarray, *sources: "Value") -> "Logical":
        """A condition, which is unknown wherever one of its sources is."""
        values = np.array(true, float)
        for x in sources:
            values[x.labels.codes < 0 if isinstance(x, Factor) else np.isnan(numbers(x))] = np.nan
        return cls(values)


class Contrast(NamedTuple):
    """How levels become columns, such as "Treatment", with its options."""

    name: str = "Treatment"
    options: Mapping[str, Option] = {}


class Factor(NamedTuple):
    labels: pd.Categorical
    column: str | None = None  # where the labels are from, unless they were computed
    control: object = None  # the user's control value, if there is one
    contrast: Contrast = Contrast()


class Basis(NamedTuple):
    """Several columns that enter a model together."""

    columns: np.ndarray
    first: int = 1  # the number in the first column's name
    constant: np.ndarray | None = None  # the combination of the columns that is 1, if any is


Value: TypeAlias = np.ndarray | Logical | Factor | Basis


def numbers(value: Value) -> np.ndarray:
    if isinstance(value, Factor | Basis):
        what = "categories" if isinstance(value, Factor) else "several columns"
        raise JaxpostError(f"one column of numbers is needed, not {what}.")
    return value.values if isinstance(value, Logical) else value
