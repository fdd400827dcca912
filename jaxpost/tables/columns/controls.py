"""The controls: the reference level, and all of a history that has no treatment column."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.gaps import GAPS
from jaxpost.tables.columns.labels import positions, truth
from jaxpost.tables.pooled import StudyTable, declared_order
from jaxpost.tables.spelling import closest, fold, key, listing, quoted, show, suggest, tidy

_TREATMENT = re.compile(
    r"((study|trial|is|on|randomi[sz]ed|assigned)[ _.]?)?"
    r"(treat(ed|ment)?|trt(\d\d)?[pa]?n?|tx|rx|(act)?arm(cd)?|group|grp|drug|therapy|intervention)"
    r"([ _.]?(arm|group|grp))?"
)
_CONTROLS = {"control", "controls", "ctrl", "ctl", "placebo", "pbo", "sham", "vehicle", "untreated"}
_CONTROLS |= {"standard", "standard care", "standard of care", "soc", "usual care"}


def is_treatment(column: str, control: Iterable[str]) -> bool:
    """Whether the user gave the column a control value, or its name says what it is."""
    return fold(column) in map(fold, control) or _means_treatment(column)


def is_control(label: object) -> bool:
    return key(label) in _CONTROLS


def fill_controls(
    studies: Sequence[StudyTable], column: str, given: object
) -> tuple[list[pd.Series], object, list[str]]:
    """Each study's cells, the reference level if it is known, and a note for each filled study."""
    parts = [studies[0].require(column), *(study.get(column) for study in studies[1:])]
    present = [part for part in parts if part is not None and len(part)]
    lacking = [study for study, part in zip(studies, parts, strict=True) if part is None]
    value = given
    if given is not None:
        seen = [cell for part in present for cell in part.dropna().unique()]
        value = _spelt_as_in(seen, column, given, fills=bool(lacking))
    elif lacking:
        value = _plain_control(column, present[0].dropna().unique().tolist() if present else [])
    for study in lacking:
        other = _arms_under_another_name(study, studies[0], column)
        if other and (given is None or truth(given) in map(truth, study.require(other).unique())):
            raise JaxpostError(
                f"{study.label}: there is no column {show(column)}, but {show(other)} varies. If "
                f"that holds the arms, rename it to {show(column)}. If all of the rows are "
                f"controls, add a column {show(column)} that says so"
                + f", or give control= (--control {column}=VALUE)" * (given is None)
                + "."
            )
        if value is None:
            raise study.lacks(
                column,
                " If all of its rows are controls, give their value with "
                f"control={{{column!r}: VALUE}} (--control {column}=VALUE).",
            )
    filled = [
        pd.Series([value] * len(study.index)) if part is None else part
        for study, part in zip(studies, parts, strict=True)
    ]
    notes = [
        f"There is no column {show(column)} in {study.label}, so all of its rows are taken as "
        f"controls ({column} = {show(value) if isinstance(value, float) else tidy(value)})."
        for study in lacking
    ]
    return filled, _default_reference(column, filled) if given is None else value, notes


def codes_arms(column: str, values: np.ndarray, control: object) -> bool:
    """Whether numbers must be categories, for the control value to be their reference."""
    distinct = np.unique(values[np.isfinite(values)])
    if truth(control) == 0:  # A slope starts at 0 already, but arms 0, 1 and 2 are not amounts.
        counted = len(distinct) > 2 and np.array_equal(distinct, np.arange(len(distinct)))
        return counted and _means_treatment(column)
    if len(distinct) > 2 and not _means_treatment(column):
        name = quoted(column)
        raise JaxpostError(
            f"{show(column)} holds the numbers {listing(distinct.tolist(), 5)}, which may be arms "
            f"or amounts. Write C({name}) to compare each with the control value, or "
            f"I({name} - {show(truth(control))}) for one slope that starts there."
        )
    return True


def _means_treatment(column: str) -> bool:
    return bool(_TREATMENT.fullmatch(fold(column)))


def _stated(cells: Iterable[object]) -> list[object]:
    return [cell for cell in cells if fold(cell) and fold(cell) not in GAPS]


def _default_reference(column: str, parts: Sequence[pd.Series]) -> object:
    """A plain control label, whether or not history spells it out, unless an order is declared."""
    if not _means_treatment(column) or any(map(declared_order, parts)):
        return None
    # The current study's label comes first. Sorting already puts 0, false and no first.
    found = (_plain_control(column, part.dropna().unique().tolist()) for part in parts)
    return next((cell for cell in found if cell is not None and is_control(cell)), None)


def _spelt_as_in(cells: Sequence[object], column: str, value: object, *, fills: bool) -> object:
    """The control value as the data spell it. In a single-arm trial they may not hold it."""
    if alike := [cell for cell in cells if truth(cell) == truth(value)]:
        return alike[max(positions([value], alike)[0], 0)]
    labels = {key(cell): cell for cell in _stated(cells)}
    worded = any(isinstance(k, str) for k in (*labels, key(value)))
    misspelt = worded and closest(value, labels.values()) is not None
    # History's controls may have had a dose that no current subject has.
    if misspelt or (len(labels) > 1 and (worded or not (fills or key(value) == 0))):
        hint = suggest(value, labels.values())
        raise JaxpostError(f"The control value {show(value)} is not in {show(column)}. {hint}")
    return value if worded or not isinstance(value, str) else key(value)


def _arms_under_another_name(study: StudyTable, current: StudyTable, column: str) -> str | None:
    """A column that the study seems to have in place of this one, with more than one arm."""
    own = set(map(fold, study.names)) - set(map(fold, current.names))
    similar = {
        *filter(_TREATMENT.fullmatch, own),
        *get_close_matches(fold(column), own, cutoff=0.8),
    }
    return next((name for name in sorted(similar) if study.require(name).nunique() > 1), None)


def _plain_control(column: str, cells: Sequence[object]) -> object:
    """The control value, where the column's name and values leave no doubt about it."""
    if not _means_treatment(column):
        return None
    values = {truth(cell): cell for cell in _stated(cells)}
    if values.keys() <= {0.0, 1.0}:
        return values.get(0.0, "no" if isinstance(key(values.get(1.0, 1)), str) else 0)
    controls = [cell for label, cell in values.items() if label in _CONTROLS]
    return controls[0] if len(controls) == 1 else None
