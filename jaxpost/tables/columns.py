"""Read one column of all studies as numbers or as categories."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxpost.tables.pool import Pool
from jaxpost.tables.spelling import Key, key, show, tidy

# A flag is a two-valued outcome. "either" leaves the choice to the cells.
Kind = Literal["number", "category", "flag", "either"]
Column = np.ndarray | pd.Categorical

YES_NO: dict[Key, float] = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}
# These mean "missing" among numbers. Among labels they can be labels: NA is North America.
GAPS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "-", "–", "—", "?"})
_DRESSED_NUMBER = re.compile(
    r"[-−+(']?[$€£¥]? ?[-−]?[\d.,'’ ]*\d(e[-+]?\d+)?( ?[%$€£¥)-]| [^\W\d]{1,3})?"
    r"|\d+[-/]\d+[-/]\d+([ t][\d:.+z-]+)?|\d+:\d\d(:\d\d)?"
)


def read_column(
    pool: Pool, name: str, parts: Sequence[pd.Series], kind: Kind, reference: object = None
) -> Column:
    """Floats, with NaN where missing, or a Categorical whose first level is the reference."""
    parts = [part for part in parts if len(part)]
    numeric = all(part.dtype.kind in "biuf" for part in parts)
    declared = [part.cat.categories for part in parts if part.dtype == "category"]
    if kind == "either" and (declared or isinstance(_key_or_none(reference), str)):
        kind = "category"
    if numeric and kind != "category":
        return np.concatenate([[], *(part.to_numpy(float, na_value=np.nan) for part in parts)])

    codes, cells = _distinct(parts)
    keys = [_key_or_none(cell) for cell in cells]
    words = {k for k in keys if isinstance(k, str)} - GAPS
    has_numbers = any(isinstance(k, float) for k in keys)
    yes_no = words <= YES_NO.keys()
    wants_numbers = has_numbers or kind in ("number", "flag")
    if wants_numbers or yes_no:
        keys = [None if k in GAPS else k for k in keys]
    if wants_numbers and yes_no and {k for k in keys if isinstance(k, float)} <= {0, 1}:
        keys, words = [k if k is None else YES_NO.get(k, k) for k in keys], set()

    dressed = any(_DRESSED_NUMBER.fullmatch(word) for word in words)
    if kind == "category" or (words and (kind == "flag" or not (wants_numbers or dressed))):
        return _categorical(codes, cells, keys, declared, reference)
    advice = f", or write C({name}) if the column holds categories" if kind == "either" else ""
    pool.refuse(
        np.array([isinstance(k, str) for k in keys])[codes],
        lambda i: (
            f"{show(cells[codes[i]])} in column {show(name)} is not a plain number. "
            f"Correct the cell{advice}."
        ),
    )
    return np.array(keys, dtype=float)[codes]


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, pd.Categorical) else ~np.isfinite(column)


def recode(pool: Pool, name: str, column: pd.Categorical, levels: Sequence[Any]) -> pd.Categorical:
    """The column under an earlier coding, which must know all of its labels."""
    known = {truth(level): code for code, level in enumerate(levels)}
    codes = np.array([known.get(truth(c), -1) for c in column.categories], int)[column.codes]
    pool.refuse(
        codes < 0,
        lambda i: (
            f"the level {show(column[i])} of {show(name)} is in none of the studies. "
            f"Use one of {', '.join(map(show, levels))}."
        ),
    )
    return pd.Categorical.from_codes(codes, pd.Index(levels))


def truth(cell: object) -> Key:
    """The cell's key, with yes and no as 1 and 0."""
    return YES_NO.get(key(cell), key(cell))


def _key_or_none(cell: Any) -> Key | None:
    meaning = "" if cell is None or cell is pd.NA or cell is pd.NaT else key(cell)
    missing = meaning == "" if isinstance(meaning, str) else not math.isfinite(meaning)
    return None if missing else meaning


def _distinct(parts: Sequence[pd.Series]) -> tuple[np.ndarray, list[Any]]:
    """Each row's position in a list of cells, so that a repeated cell is read once."""
    codes, cells = [np.zeros(0, int)], [None]
    for part in parts:
        local, distinct = pd.factorize(part)
        codes.append(np.where(local < 0, 0, local + len(cells)))
        cells += distinct.tolist()
    return np.concatenate(codes), cells


def _categorical(
    codes: np.ndarray,
    cells: Sequence[Any],
    keys: Sequence[Key | None],
    declared: Sequence[pd.Index],
    reference: object,
) -> pd.Categorical:
    spellings: dict[Key, Counter[Any]] = {}
    for cell, k, count in zip(cells, keys, np.bincount(codes, minlength=len(cells)), strict=True):
        if k is not None:
            spellings.setdefault(k, Counter())[_level(cell, k)] += int(count)
    first = [_key_or_none(reference), *(key(level) for levels in declared for level in levels)]
    rest = sorted(spellings, key=lambda k: (isinstance(k, str), k))
    order = [k for k in dict.fromkeys(first + rest) if k is not None and k in spellings]
    position: dict[Key | None, int] = {k: i for i, k in enumerate(order)}
    return pd.Categorical.from_codes(
        np.array([position.get(k, -1) for k in keys])[codes],
        pd.Index([spellings[k].most_common(1)[0][0] for k in order], dtype=object),
    )


def _level(cell: object, meaning: Key) -> object:
    """How a level appears in a coefficient's name: 2 rather than 2.0, and text as written."""
    if isinstance(meaning, str):
        return tidy(cell)
    return cell if isinstance(cell, bool) else int(meaning) if meaning.is_integer() else meaning
