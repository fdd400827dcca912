"""Read one column of all studies as numbers or as categories."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables import gaps
from jaxpost.tables.cells import Cells
from jaxpost.tables.grammar import quoted
from jaxpost.tables.labels import YES_NO, categorical, positions
from jaxpost.tables.pool import Pool, declared_order
from jaxpost.tables.spelling import Key, fold, key, listing, show

# A flag is a two-valued outcome, and "compared" stands beside ==. "either" is a term by itself.
Kind = Literal["number", "category", "flag", "compared", "either"]
Column = np.ndarray | pd.Categorical

_DRESSED_NUMBER = re.compile(
    r"[-−+(']?[$€£¥]? ?[-−]?[\d.,'’ ]*\d(e[-+]?\d+)?( ?[%$€£¥)-]| [^\W\d]{1,3})?"
    r"|\d+[-/]\d+[-/]\d+([ t][\d:.+z-]+)?|(-?\d+ days?,? \+?)?\d+:\d\d(:[\d.]+)?"
)


class Reading(NamedTuple):
    """What is known of a column before it is read, and then what was found."""

    kind: Kind
    reference: object = None
    named: tuple[object, ...] = ()  # labels for certain, even if they look like gaps
    blank_is_no: bool | None = None  # None leaves it to the cells
    levels: tuple[object, ...] | None = None  # if no others are allowed
    logical: bool = False
    markers: tuple[object, ...] = ()  # labels that were taken as missing
    notes: tuple[str, ...] = ()


def read_column(pool: Pool, name: str, parts: Sequence[pd.Series], kind: Kind) -> Column:
    """Floats, with NaN where missing, or a Categorical whose first level is the reference."""
    return read(pool, name, parts, Reading(kind))[0]


def read(pool: Pool, name: str, parts: Sequence[pd.Series], how: Reading) -> tuple[Column, Reading]:
    """`read_column`, from one part for each study, along with what was decided."""
    types = {part.dtype.kind for part in parts if len(part)}
    declared = {k for k, part in enumerate(parts) if len(part) and part.dtype.name == "category"}
    kind, named = how.kind, {key(label) for label in how.named}
    worded = how.reference is not None and isinstance(key(how.reference), str)
    as_labels = kind == "category" or (kind == "either" and bool(declared or worded))
    if types <= set("biuf") and not (as_labels or how.blank_is_no):
        floats = (part.to_numpy(float, na_value=np.nan) for part in parts if len(part))
        return np.concatenate([[], *floats]), how._replace(logical=how.logical or types == {"b"})

    cells = Cells.of(name, parts)
    meanings, notes = [key(cell) for cell in cells.values], []
    blanks = [] if "" in named else gaps.blanks_that_say_no(pool, cells, meanings, how.blank_is_no)
    if blanks:
        how = how._replace(blank_is_no=True)
        notes.append(f"{name} is a flag that is yes or blank, so a blank is read as 'N'.")
    for i in blanks:
        cells.values[i], meanings[i] = "N", "n"
    compared = kind in ("compared", "flag")
    lost = gaps.missing(cells, meanings, declared, as_labels or kind == "compared", compared)
    keys = [None if gap and k not in named else k for k, gap in zip(meanings, lost, strict=True)]

    words = {k for k in keys if isinstance(k, str)}
    found = {k for k in keys if isinstance(k, float)}
    if words <= YES_NO.keys() and found <= {0, 1}:
        keys = [k if k is None else YES_NO.get(k, k) for k in keys]
    if kind == "compared":
        as_labels = bool(declared) or any(isinstance(k, str) for k in named)
    if kind == "either" and _codes_against_words(cells, keys, declared):
        as_labels = False
    if not (as_labels or _holds_labels(cells, keys, kind, words, found)):
        if words and found and kind != "flag":
            notes.append(f"In {name}, yes is read as 1 and no as 0.")
        spelt = {fold(cell) for cell, k in zip(cells.values, keys, strict=True) if k is not None}
        logical = how.logical or bool(spelt and spelt <= {"true", "false"})
        return _numbers(pool, cells, keys, kind), how._replace(logical=logical, notes=tuple(notes))

    if kind == "either" and found and not (words or as_labels):
        notes.append(
            f"{name} holds text, so its numbers are categories. For one slope, write "
            f"as.numeric({quoted(name)})."
        )
    first = [how.reference] * (how.reference is not None) + ["N"] * bool(how.blank_is_no)
    first += [level for part in parts if len(part) for level in declared_order(part)]
    column, merged = categorical(cells, keys, first, how.named)
    notes += [
        f"{show(level)} is a category of {name}, not a missing value."
        for level in column.categories
        if isinstance(level, str) and fold(level) in gaps.GAPS
    ]
    unread = zip(cells.values, meanings, keys, strict=True)
    markers = tuple(dict.fromkeys(cell for cell, m, k in unread if k is None and m in gaps.GAPS))
    if markers:
        notes.append(f"In {name}, {listing(markers)} is taken as missing.")
    return column, how._replace(markers=markers, notes=(*notes, *merged))


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, pd.Categorical) else ~np.isfinite(column)


def recode(pool: Pool, name: str, column: pd.Categorical, levels: Sequence[Any]) -> pd.Categorical:
    """The column under an earlier coding, which must know all of its labels."""
    codes = positions(column.categories, levels)[column.codes]
    pool.refuse(
        codes < 0,
        lambda i: (
            f"the level {show(column[i])} of {show(name)} is in none of the studies. "
            f"Use one of {', '.join(map(show, levels))}."
        ),
    )
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


def _holds_labels(
    cells: Cells, keys: Sequence[Key | None], kind: Kind, words: set[str], found: set[float]
) -> bool:
    if kind == "number":
        return False
    if kind == "flag":
        return any(isinstance(k, str) for k in keys)
    if words:
        numeric = any(np.isfinite(k) for k in found) or any(map(_DRESSED_NUMBER.fullmatch, words))
        return not numeric
    return _holds_codes(cells, keys, kind)


def _codes_against_words(cells: Cells, keys: Sequence[Key | None], declared: set[int]) -> bool:
    """Whether one study declares words, such as F and M, where another has numbers."""
    types = {(study in declared, type(k)) for study, k in zip(cells.study, keys, strict=True)}
    return {(True, str), (False, float)} <= types and (True, float) not in types


def _holds_codes(cells: Cells, keys: Sequence[Key | None], kind: Kind) -> bool:
    """Whether a study has numbers as text, with no NA or the like to explain why they are text."""

    def is_text(i: int) -> bool:
        cell = cells.values[i]
        spelt = isinstance(cell, str | bytes) and fold(cell) not in ("true", "false")
        return spelt and (keys[i] is not None or not fold(cell))

    studies = cells.by_study().values()
    if not any(all(map(is_text, s)) and any(keys[i] is not None for i in s) for s in studies):
        return False
    fractions = [
        c for c, k in zip(cells.values, keys, strict=True) if isinstance(k, float) and k % 1
    ]
    if fractions and kind == "either":
        name = quoted(cells.name)
        raise JaxpostError(
            f"The column {show(cells.name)} is text that spells numbers, such as "
            f"{show(fractions[0])}. Write as.numeric({name}) for a slope, or C({name}) for "
            "categories."
        )
    return True


def _numbers(pool: Pool, cells: Cells, keys: Sequence[Key | None], kind: Kind) -> np.ndarray:
    name, codes = cells.name, cells.codes
    advice = "Correct the cell"
    if kind == "either":
        advice += f", or write C({quoted(name)}) if the column holds categories"
    elif not any(isinstance(k, float) for k in keys):
        advice = "Arithmetic cannot be computed on labels, so use a column of numbers"
    pool.refuse(
        np.array([isinstance(k, str) for k in keys], bool)[codes],
        lambda i: (
            f"{show(cells.values[codes[i]])} in column {show(name)} is not a plain number. "
            f"{advice}."
        ),
    )
    return np.array(keys, dtype=float)[codes]
