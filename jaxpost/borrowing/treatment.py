"""Which arms each side of a regression holds, and so whether their contrast is borrowed."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from jaxpost.models.model import Description
from jaxpost.tables.identification import null_space
from jaxpost.tables.rows import Rows
from jaxpost.tables.spelling import listing, show


class Treatment(NamedTuple):
    """A treatment column, and how many of its values each side holds."""

    column: str
    current: int
    historical: int
    together: int


def treatments(description: Description) -> Iterator[Treatment]:
    if description.coding is None:
        return
    current, *historical = description.rows
    for column in description.coding.treatments:
        own = np.array([is_main_effect(name, column) for name in description.coding.names])
        if own.any():
            sides = [current], historical, description.rows
            yield Treatment(column, *(len(np.unique(design(x)[:, own], axis=0)) for x in sides))


def is_main_effect(coefficient: str, column: str) -> bool:
    term = re.sub(r"\[.*?\]|'.*?'|\".*?\"", "", coefficient)  # Labels may hold anything.
    return ":" not in term and bool(re.search(rf"(?<![\w.]){re.escape(column)}(?![\w.])", term))


def design(studies: Sequence[Rows]) -> np.ndarray:
    """The rows that count."""
    return np.vstack([rows.x[(rows.weight > 0) & (rows.trials > 0)] for rows in studies])


def notes(description: Description) -> Iterator[str]:
    """For the assumptions. Those who borrow controls seldom mean to borrow the effect too."""
    if description.coding is None or not len(history := design(description.rows[1:])):
        return
    known = list(treatments(description))
    for column, current, historical, together in known:
        if historical > 1:
            yield (
                f"History holds {'both arms' if together == 2 else 'several arms'} of "
                f"{show(column)}, so the treatment effect itself is borrowed. To borrow only "
                "controls, leave the treated rows out of history."
            )
        if current == 1 < together:
            yield (
                f"The current study has one arm of {show(column)}, so its comparison with any "
                "other rests on history, and is not randomized."
            )
    names = np.array(description.coding.names)
    if known or not (slopes := names != "Intercept").any():
        return
    # No column is known to be the treatment, so the reader must be told of them all.
    if not (free := null_space(history).any(1) & slopes).any():
        yield (
            "History informs every coefficient. If one is a treatment's, the treatment effect "
            "itself is borrowed."
        )
    elif (informed := slopes & ~free).any():
        yield (
            f"History informs {listing(compress(names, informed))} directly, and not "
            f"{listing(compress(names, free))}."
        )
