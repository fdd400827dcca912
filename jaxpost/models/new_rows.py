"""The rows that a regression predicts for: covariates, and each one's trials or follow-up."""

from collections.abc import Sequence

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.models.model import StudyData
from jaxpost.tables.formula import Coding, columns_of, encode
from jaxpost.tables.language.syntax import parse
from jaxpost.tables.pooled import StudyTable
from jaxpost.tables.rows import Rows
from jaxpost.tables.spelling import listing

_LABEL = "new data"


def new_rows(formula: str, coding: Coding, table: StudyData) -> Rows:
    """A row that is followed for a limited time has that time as `y`, and an `event` of 0."""
    x, offset = coding.matrix(table)
    rows, study = Rows(x, *np.ones((5, len(x)))), StudyTable(_LABEL, table)
    rows = rows._replace(offset=offset)
    if counts := parse(formula).written("cbind"):
        return rows._replace(trials=_trials(counts, study, len(x)))
    times = parse(formula).written("Surv")
    if len(times) < 2 or _lacking(times[0], study):
        return rows
    follow_up = _evaluate(times[0], table)
    if np.any(follow_up < 0):
        raise JaxpostError(f"{_LABEL}: the follow-up {times[0]} cannot be negative.")
    # The time of a row's own event does not say how long the row would have been followed.
    events = np.zeros(len(x)) if _lacking(times[1], study) else coding.rows(table).event
    if len(events) < len(x):
        raise JaxpostError(f"{_LABEL}: {times[1]} is missing in some rows. Fill it in, or omit it.")
    return rows._replace(y=follow_up, event=events)


def _trials(counts: Sequence[str], study: StudyTable, size: int) -> np.ndarray:
    total = " + ".join(f"({count})" for count in counts)
    names = _columns(total)
    # In cbind(r, n - r), r cancels. Row k moves the kth column alone, to see which do.
    tried = 2.0 + np.arange(len(names)) + np.eye(len(names) + 1, len(names))
    try:
        *moved, still = _evaluate(total, dict(zip(names, tried.T, strict=True)))
        needed = [name for name, value in zip(names, moved, strict=True) if value != still]
    except JaxpostError:  # They hold labels.
        needed = list(names)
    if absent := [name for name in needed if study.get(name) is None]:
        raise JaxpostError(
            f"To predict cbind({', '.join(counts)}), the {_LABEL} needs each row's number of "
            f"trials, which is the sum of those two. Add {listing(absent)}."
        )
    columns = {name: study.require(name) if name in needed else np.zeros(size) for name in names}
    trials = _evaluate(total, columns)
    if np.any((trials < 0) | (np.abs(trials - trials.round()) > 1e-9)):
        raise JaxpostError(f"{_LABEL}: the trials, from {listing(needed)}, must be whole numbers.")
    return trials.round()


def _columns(expression: str) -> tuple[str, ...]:
    return columns_of(f"I({expression}) ~ 1")


def _lacking(expression: str, study: StudyTable) -> bool:
    return any(study.get(name) is None for name in _columns(expression))


def _evaluate(expression: str, table: StudyData) -> np.ndarray:
    return encode(f"I({expression}) ~ 1", {_LABEL: table}, outcome="real")[1][0].y
