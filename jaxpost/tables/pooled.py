"""Several studies' tables, stacked so that each row remembers where it came from."""

from collections.abc import Callable, Mapping, Sequence, Sized

import numpy as np
import pandas as pd

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, listing, show, sort_key, suggest

# pandas.read_sas gives a zero in a transport file as this, the least number of that format.
_SAS_ZERO = 16.0**-65


class StudyTable:
    """A table whose columns are found whatever their letter case and stray spaces."""

    def __init__(self, label: str, table: object) -> None:
        self.label = label
        self._column: Callable[[str], object]
        if isinstance(table, pd.DataFrame):
            self.names, self._column = list(table.columns), table.__getitem__
            self.index = table.index
        elif isinstance(table, Mapping):
            self.names, self._column = list(table), table.__getitem__
            self.index = pd.RangeIndex(_common_length(label, table))
        elif (
            isinstance(table, Sized) and hasattr(table, "columns") and hasattr(table, "get_column")
        ):
            self.names, self._column = table.columns, table.get_column  # polars
            self.index = pd.RangeIndex(len(table))
        else:
            raise JaxpostError(
                f"{label}: expected a data frame or a mapping from column names to arrays, "
                f"not a {type(table).__name__}."
            )

    def get(self, column: str) -> pd.Series | None:
        """The column, or None if it is absent. A table with no rows has every column."""
        found = [name for name in self.names if fold(name) == fold(column)]
        if len(found) > 1:
            raise JaxpostError(
                f"{self.label}: the column {show(column)} appears {len(found)} times "
                f"({listing(found)}). Rename or remove all but one."
            )
        if not found:
            return None if len(self.index) else pd.Series([], dtype=float)
        return _as_series(self._column(found[0]))

    def lacks(self, column: str, advice: str = "") -> JaxpostError:
        hint = suggest(column, self.names)
        return JaxpostError(f"{self.label}: there is no column {show(column)}. {hint}{advice}")

    def require(self, column: str) -> pd.Series:
        if (values := self.get(column)) is None:
            raise self.lacks(column)
        return values


def declared_order(part: pd.Series) -> list[object]:
    """The levels of a categorical type, if someone chose their order."""
    if not isinstance(part.dtype, pd.CategoricalDtype):
        return []
    levels = part.dtype.categories.tolist()
    # A file's text is categorical too, and merely sorted. `read_table` names its index "row".
    by_default = part.index.name == "row" and not part.dtype.ordered
    return [] if by_default and levels == sorted(levels, key=sort_key) else levels


def _common_length(label: str, table: Mapping[str, np.ndarray]) -> int:
    sizes = {len(v) if np.ndim(v) == 1 else None for v in table.values()}
    if None in sizes or len(sizes) > 1:
        shapes = ", ".join(f"{show(name)} {np.shape(v)}" for name, v in table.items())
        raise JaxpostError(f"{label}: columns must be flat and of one length: {shapes}.")
    return next(iter(sizes), 0) or 0


def _as_series(values: object) -> pd.Series:
    dtype = getattr(values, "dtype", None)
    if dtype is not None and type(dtype).__name__ == "Enum":  # polars' declared levels
        return pd.Series(pd.Categorical(np.asarray(values).tolist(), list(dtype.categories)))
    if not isinstance(values, pd.Series | pd.Categorical | list | tuple):
        values = np.asanyarray(values)
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if series.dtype.name.lower() == "float32":
        return pd.Series(_as_typed(series.to_numpy(np.float32, na_value=np.nan)), series.index)
    if series.dtype == np.float64 and (zero := series.to_numpy() == _SAS_ZERO).any():
        return series.mask(zero, 0.0)
    return series


def _as_typed(narrow: np.ndarray) -> np.ndarray:
    """The short decimals that float32 values stand for, so that x >= 7.1 holds for their 7.1."""
    wide = narrow.astype(float)
    with np.errstate(all="ignore"):
        unit = 10.0 ** (6 - np.floor(np.log10(np.abs(wide))))
        short = np.round(wide * unit) / unit
        return np.where((short.astype(np.float32) == narrow) & (unit > 1), short, wide)


class PooledRows:
    """The rows of all studies, the current study's first, each with its study and position."""

    def __init__(self, studies: Sequence[StudyTable]) -> None:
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
