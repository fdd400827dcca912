"""Read one column of all studies as numbers or as categories."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import gaps
from jaxpost.tables.columns.cells import Cells
from jaxpost.tables.columns.labels import YES_NO, categorical, positions
from jaxpost.tables.pooled import PooledRows, declared_order
from jaxpost.tables.spelling import fold, key, listing, quoted, show

# A flag is a two-valued outcome, and "compared" stands beside ==. "either" is a term by itself.
Kind = Literal["number", "category", "flag", "compared", "either"]
Column = np.ndarray | pd.Categorical

# An amount with a unit or a currency, a date, or a time: never meant as a label.
_DRESSED_NUMBER = re.compile(
    r"[-−+(']?[$€£¥]? ?[-−]?[\d.,'’ ]*\d(e[-+]?\d+)?( ?[%$€£¥)-]| [^\W\d]{1,3})?"
    r"|\d+[-/]\d+[-/]\d+([ t][\d:.+z-]+)?|(-?\d+ days?,? \+?)?\d+:\d\d(:[\d.]+)?"
)


class Reading(NamedTuple):
    """What is known of a column before it is read, and then what was found."""

    kind: Kind
    reference: object = None  # the level to put first
    named: tuple[object, ...] = ()  # labels for certain, even if they look like gaps
    blank_is_no: bool | None = None  # None leaves it to the cells
    levels: tuple[object, ...] | None = None  # if no others are allowed
    logical: bool = False
    markers: tuple[object, ...] = ()  # labels that were taken as missing
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Reading":
        return self._replace(notes=self.notes + notes)


def read_column(pool: PooledRows, name: str, parts: Sequence[pd.Series], kind: Kind) -> Column:
    """Floats, with NaN where missing, or a Categorical whose first level is the reference."""
    return read(pool, name, parts, Reading(kind))[0]


def read(
    pool: PooledRows, name: str, parts: Sequence[pd.Series], how: Reading
) -> tuple[Column, Reading]:
    """`read_column`, from one part for each study, along with what was decided."""
    present = [part for part in parts if len(part)]
    types = {part.dtype.kind for part in present}
    kind, named = how.kind, {key(label) for label in how.named}
    worded = how.reference is not None and isinstance(key(how.reference), str)
    as_labels = kind == "category" or (kind == "either" and worded)
    if types <= set("biuf") and not (as_labels or how.blank_is_no):
        floats = (part.to_numpy(float, na_value=np.nan) for part in present)
        return np.concatenate([[], *floats]), how._replace(logical=how.logical or types == {"b"})

    cells = Cells.of(name, parts)
    as_labels |= kind == "either" and bool(cells.declared)
    if "" not in named and (blanks := gaps.blanks_that_say_no(pool, cells, known=how.blank_is_no)):
        how = how.noting(f"{name} is a flag that is yes or blank, so a blank is read as 'N'.")
        how = how._replace(blank_is_no=True)
        for i in blanks:
            cells.values[i], cells.keys[i] = "N", "n"
    cells = gaps.mark_missing(
        cells,
        named,
        as_labels=as_labels or kind == "compared",
        compared=kind in ("compared", "flag"),
    )
    words, numbers = cells.words, cells.numbers  # as they were written
    if words <= YES_NO.keys() and numbers <= {0, 1}:
        cells = cells._replace(keys=[k if k is None else YES_NO.get(k, k) for k in cells.keys])
    if kind == "compared":
        as_labels = bool(cells.declared) or any(isinstance(k, str) for k in named)
    if kind == "either" and _codes_against_words(cells):
        as_labels = False

    if not (as_labels or _holds_labels(cells, kind, words, numbers)):
        if words and numbers and kind != "flag":
            how = how.noting(f"In {name}, yes is read as 1 and no as 0.")
        return _as_numbers(pool, cells, how)
    if kind == "either" and numbers and not (words or as_labels):
        how = how.noting(
            f"{name} holds text, so its numbers are categories. For one slope, write "
            f"as.numeric({quoted(name)})."
        )
    return _as_categories(cells, [level for x in present for level in declared_order(x)], how)


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, pd.Categorical) else ~np.isfinite(column)


def recode(
    pool: PooledRows, name: str, column: pd.Categorical, levels: Sequence[object]
) -> pd.Categorical:
    """The column under an earlier coding, which must know all of its labels."""
    codes = positions(column.categories, levels)[column.codes]
    pool.refuse(
        codes < 0,
        lambda i: (
            f"the level {show(column[i])} of {show(name)} is in none of the studies. "
            f"Use one of {', '.join(map(show, levels))}."
        ),
    )
    return pd.Categorical.from_codes(codes, pd.Index(np.array(levels, object), dtype=object))


def _holds_labels(cells: Cells, kind: Kind, words: set[str], numbers: set[float]) -> bool:
    if kind == "number":
        return False
    if kind == "flag":
        return bool(cells.words)
    if words:
        return not (any(map(np.isfinite, numbers)) or any(map(_DRESSED_NUMBER.fullmatch, words)))
    return _holds_codes(cells, kind)


def _codes_against_words(cells: Cells) -> bool:
    """Whether one study declares words, such as F and M, where another has numbers."""
    types = {(s in cells.declared, type(k)) for s, k in zip(cells.study, cells.keys, strict=True)}
    return {(True, str), (False, float)} <= types and (True, float) not in types


def _holds_codes(cells: Cells, kind: Kind) -> bool:
    """Whether a study has numbers as text, with no NA or the like to explain why they are text."""
    values, keys = cells.values, cells.keys

    def is_text(i: int) -> bool:
        spelt = isinstance(values[i], str | bytes) and fold(values[i]) not in ("true", "false")
        return spelt and (keys[i] is not None or not fold(values[i]))

    studies = cells.by_study().values()
    if not any(all(map(is_text, s)) and any(keys[i] is not None for i in s) for s in studies):
        return False
    fractions = [c for c, k in zip(values, keys, strict=True) if isinstance(k, float) and k % 1]
    if fractions and kind == "either":
        name = quoted(cells.name)
        raise JaxpostError(
            f"The column {show(cells.name)} is text that spells numbers, such as "
            f"{show(fractions[0])}. Write as.numeric({name}) for a slope, or C({name}) for "
            "categories."
        )
    return True


def _as_numbers(pool: PooledRows, cells: Cells, how: Reading) -> tuple[np.ndarray, Reading]:
    def problem(row: int) -> str:
        cell, advice = cells.values[cells.codes[row]], "Correct the cell"
        if isinstance(cell, timedelta):
            advice = "Give durations as numbers: in pandas, divide them by pd.Timedelta(days=1)"
        elif how.kind == "either":
            advice += f", or write C({quoted(cells.name)}) if the column holds categories"
        elif not cells.numbers:
            advice = "Arithmetic cannot be computed on labels, so use a column of numbers"
        return f"{show(cell)} in column {show(cells.name)} is not a plain number. {advice}."

    pool.refuse(np.array([isinstance(k, str) for k in cells.keys], bool)[cells.codes], problem)
    spelt = {fold(cell) for cell, k in zip(cells.values, cells.keys, strict=True) if k is not None}
    logical = how.logical or bool(spelt and spelt <= {"true", "false"})
    return np.array(cells.keys, dtype=float)[cells.codes], how._replace(logical=logical)


def _as_categories(
    cells: Cells, order: Sequence[object], how: Reading
) -> tuple[pd.Categorical, Reading]:
    first = [how.reference] * (how.reference is not None) + ["N"] * bool(how.blank_is_no)
    column, merged = categorical(cells, first=[*first, *order], named=how.named)
    notes = [
        f"{show(level)} is a category of {cells.name}, not a missing value."
        for level in column.categories
        if isinstance(level, str) and fold(level) in gaps.GAPS
    ]
    unread = (cell for cell, k in zip(cells.values, cells.keys, strict=True) if k is None)
    if markers := tuple(dict.fromkeys(cell for cell in unread if key(cell) in gaps.GAPS)):
        notes.append(f"In {cells.name}, {listing(markers)} is taken as missing.")
    return column, how._replace(markers=markers).noting(*notes, *merged)
