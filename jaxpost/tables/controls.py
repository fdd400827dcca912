"""The controls: the reference level, and all of a history that has no treatment column."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import GAPS, truth
from jaxpost.tables.pool import Study
from jaxpost.tables.spelling import fold, key, show, suggest

_TREATMENT = re.compile(
    r"((study|trial|is|on|randomi[sz]ed|assigned)[ _.]?)?"
    r"(treat(ed|ment)?|trt(\d\d)?[pa]?n?|tx|rx|(act)?arm(cd)?|group|grp|drug|therapy|intervention)"
    r"([ _.]?(arm|group|grp))?"
)
_CONTROLS = {"control", "controls", "ctrl", "ctl", "placebo", "pbo", "sham", "vehicle", "untreated"}
_CONTROLS |= {"standard", "standard care", "standard of care", "soc", "usual care"}


def fill_controls(
    studies: Sequence[Study], column: str, given: object
) -> tuple[list[pd.Series], object, list[str]]:
    """Each study's cells, the reference level if it is known, and a note for each filled study."""
    current = studies[0].require(column)
    parts = [current, *(study.get(column) for study in studies[1:])]
    cells = current if len(current) else next((p for p in parts if p is not None and len(p)), None)
    lacking = [study for study, part in zip(studies, parts, strict=True) if part is None]
    value = given
    if given is not None:
        seen = [cell for part in parts if part is not None for cell in part.dropna().unique()]
        value = _spelt_as_in(seen, column, given)
    elif lacking:
        value = _plain_control(column, [] if cells is None else cells.dropna().unique().tolist())
    for study in lacking:
        if given is None and (value is None or _may_hold_arms(study, studies[0], column)):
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
        f"controls ({column} = {show(value) if isinstance(value, float) else value})."
        for study in lacking
    ]
    return filled, _default_reference(column, filled) if given is None else value, notes


def _default_reference(column: str, parts: Sequence[pd.Series]) -> object:
    """A plain control label, whether or not history spells it out, unless an order is declared."""
    if not _TREATMENT.fullmatch(fold(column)) or any(part.dtype == "category" for part in parts):
        return None
    # The current study's label comes first. Sorting already puts 0, false and no first.
    found = (_plain_control(column, part.dropna().unique().tolist()) for part in parts)
    return next((cell for cell in found if cell is not None and key(cell) in _CONTROLS), None)


def _spelt_as_in(cells: Sequence[object], column: str, value: object) -> object:
    """The control value as the data spell it. In a single-arm trial they may not hold it."""
    for cell in cells:
        if truth(cell) == truth(value):
            return cell
    labels = {key(cell): cell for cell in cells}
    if any(isinstance(k, str) for k in (*labels, key(value))):
        hint = suggest(value, labels.values())
        if len(labels) > 1 or hint.startswith("Did"):
            raise JaxpostError(f"The control value {show(value)} is not in {show(column)}. {hint}")
    return value


def _may_hold_arms(study: Study, current: Study, column: str) -> bool:
    """Whether the study seems to have the column under another name, with more than one arm."""
    own = set(map(fold, study.names)) - set(map(fold, current.names))
    similar = {
        *filter(_TREATMENT.fullmatch, own),
        *get_close_matches(fold(column), own, cutoff=0.8),
    }
    return any(study.require(name).nunique() > 1 for name in similar)


def _plain_control(column: str, cells: Sequence[object]) -> object:
    """The control value, where the column's name and values leave no doubt about it."""
    if not _TREATMENT.fullmatch(fold(column)):
        return None
    values = {truth(cell): cell for cell in cells if fold(cell) and fold(cell) not in GAPS}
    if values.keys() <= {0.0, 1.0}:
        return values.get(0.0, "no" if isinstance(key(values.get(1.0, 1)), str) else 0)
    controls = [cell for label, cell in values.items() if label in _CONTROLS]
    return controls[0] if len(controls) == 1 else None
