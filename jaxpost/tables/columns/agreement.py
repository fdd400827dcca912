"""Refuse a column that two studies code differently, where the model would hide it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.controls import is_control
from jaxpost.tables.columns.labels import truth
from jaxpost.tables.columns.reading import Column
from jaxpost.tables.pooled import PooledRows
from jaxpost.tables.spelling import Key, listing, show

_Values = dict[Key, object]


def check_comparison(
    pool: PooledRows, name: str, column: Column, named: Sequence[object], *, is_decisive: bool
) -> None:
    """A study in which nothing matches may spell the labels otherwise.

    Sites may really differ between studies. A decisive column, an outcome or a treatment, may not.
    """
    wanted, studies = set(map(truth, named)), _by_study(pool, column)
    matching = [own for own in studies.values() if wanted & own.keys()]
    known = {k: cell for own in matching for k, cell in own.items()}
    for label, own in studies.items() if matching else ():
        if wanted & own.keys() or len(own) < 2 or own.keys() <= known.keys():
            continue
        is_scale = _are_numbers(own) and _are_numbers(known) and max(len(own), len(known)) > 2
        if _are_numbers(own) != _are_numbers(known) or (is_decisive and not is_scale):
            raise _differ(label, name, own, known, f"none of its rows would match {listing(named)}")


def check_levels(
    pool: PooledRows, name: str, column: Column, *, is_treatment: bool, control: object
) -> None:
    """A study that shares no level with the current one lends it nothing through this column."""
    history = _by_study(pool, column)
    current = history.pop(pool.studies[0].label)
    has_controls = any(is_control(k) or k == truth(control) for k in current)
    for label, own in history.items() if len(current) > 1 else ():
        if not own or own.keys() & current.keys():
            continue
        if (is_treatment and has_controls) or _abbreviate(own, current):
            raise _differ(label, name, own, current, "its rows would be levels of their own")


def _by_study(pool: PooledRows, column: Column) -> dict[str, _Values]:
    """The distinct values of each study, by its label."""
    codes, cells = pd.factorize(pd.Series(column))
    found = {}
    for k, study in enumerate(pool.studies):
        own = cells[np.unique(codes[(pool.study == k) & (codes >= 0)])].tolist()
        found[study.label] = {truth(cell): cell for cell in own}
    return found


def _are_numbers(values: _Values) -> bool:
    return all(isinstance(k, float) for k in values)


def _abbreviate(first: _Values, second: _Values) -> bool:
    """Whether one set of labels is short for the other, as M and F are for Male and Female."""
    if len(first) != len(second) or not all(isinstance(k, str) for k in (*first, *second)):
        return False
    pairs = zip(sorted(map(str, first)), sorted(map(str, second)), strict=True)
    return all((a.startswith(b) or b.startswith(a)) and (a + b).isalpha() for a, b in pairs)


def _differ(label: str, name: str, own: _Values, others: _Values, harm: str) -> JaxpostError:
    return JaxpostError(
        f"{label}: {show(name)} holds {listing(own.values(), 5)}, where another study has "
        f"{listing(others.values(), 5)}, so {harm}. Code the studies alike. If they really differ, "
        "give each a 0/1 column for it."
    )
