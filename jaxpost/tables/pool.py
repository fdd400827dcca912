"""Several studies' tables, stacked so that each row remembers where it came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, listing, show, sort_key, suggest

# pandas.read_sas gives a zero in a transport file as this, the least number of that format.
_SAS_ZERO = 16.0**-65


class Study:
    """A table whose columns are found whatever their letter case and stray spaces."""

    def __init__(self, label: str, table: Any) -> None:
        if not isinstance(table, Mapping | pd.DataFrame) and not hasattr(table, "get_column"):
            raise JaxpostError(
                f"{label}: expected a data frame or a mapping from column names to arrays, "
                f"not a {type(table).__name__}."
            )
        self.label = label
        self.table = table
        self.names = list(table if isinstance(table, Mapping) else table.columns)
        self.index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(self._size())

    def _size(self) -> int:
        if not isinstance(self.table, Mapping):
            return len(self.table)
        sizes = {name: len(v) if np.ndim(v) == 1 else None for name, v in self.table.items()}
        if None in sizes.values() or len(set(sizes.values())) > 1:
            shapes = ", ".join(f"{show(name)} {np.shape(v)}" for name, v in self.table.items())
            raise JaxpostError(f"{self.label}: columns must be flat and of one length: {shapes}.")
        return next(iter(sizes.values()), 0) or 0

    def get(self, column: str) -> pd.Series | None:
        found = [name for name in self.names if fold(name) == fold(column)]
        if len(found) > 1:
            raise JaxpostError(
                f"{self.label}: the column {show(column)} appears {len(found)} times "
                f"({listing(found)}). Rename or remove all but one."
            )
        if not found:
            return None if len(self.index) else pd.Series([], dtype=float)
        values = self.table[found[0]]
        if type(getattr(values, "dtype", None)).__name__ == "Enum":  # polars' declared levels
            return pd.Series(pd.Categorical(values.to_list(), list(values.dtype.categories)))
        if not isinstance(values, pd.Series):
            native = isinstance(values, pd.Categorical | np.ndarray | list | tuple)
            values = pd.Series(values if native else np.asarray(values))
        if values.dtype.name.lower() == "float32":
            return pd.Series(_as_typed(values.to_numpy(np.float32, na_value=np.nan)), values.index)
        if values.dtype == np.float64 and (zero := values.to_numpy() == _SAS_ZERO).any():
            return values.mask(zero, 0.0)
        return values

    def lacks(self, column: str, advice: str = "") -> JaxpostError:
        hint = suggest(column, self.names)
        return JaxpostError(f"{self.label}: there is no column {show(column)}. {hint}{advice}")

    def require(self, column: str) -> pd.Series:
        if (values := self.get(column)) is None:
            raise self.lacks(column)
        return values


def declared_order(part: pd.Series) -> list[Any]:
    """The levels of a categorical type, if someone chose their order."""
    if not isinstance(part.dtype, pd.CategoricalDtype):
        return []
    levels = part.dtype.categories.tolist()
    # A file's text is categorical too, and merely sorted. `read_table` names its index "row".
    by_default = part.index.name == "row" and not part.dtype.ordered
    return [] if by_default and levels == sorted(levels, key=sort_key) else levels


def _as_typed(narrow: np.ndarray) -> np.ndarray:
    """The short decimals that these stand for, so that 7.1 is not less than 7.1."""
    wide = narrow.astype(float)
    with np.errstate(all="ignore"):
        unit = 10.0 ** (6 - np.floor(np.log10(np.abs(wide))))
        short = np.round(wide * unit) / unit
        return np.where((short.astype(np.float32) == narrow) & (unit > 1), short, wide)


class Pool:
    """The rows of all studies, the current study's first."""

    def __init__(self, studies: Sequence[Study]) -> None:
        self.studies = studies
        sizes = [len(study.index) for study in studies]
        limits.ROWS.check(sum(sizes), "The pool of all studies")
        self.study = np.repeat(np.arange(len(sizes)), sizes)
        self.position = np.concatenate([np.arange(size) for size in sizes])

    def keep(self, kept: np.ndarray) -> None:
        self.study, self.position = self.study[kept], self.position[kept]

    def refuse(self, bad: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise for the first bad row, if there is one, saying where the user finds it."""
        if not bad.any():
            return
        first, count = int(bad.argmax()), int(bad.sum())
        study = self.studies[int(self.study[first])]
        others = f" (and {count - 1} more)" if count > 1 else ""
        row = study.index[int(self.position[first])]
        raise JaxpostError(f"{study.label}, row {row}{others}: {problem(first)}")
