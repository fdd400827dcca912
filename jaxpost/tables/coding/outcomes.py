"""The left side of a formula, checked against the family's range."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.coding.variables import Variables
from jaxpost.tables.columns.labels import positions, truth
from jaxpost.tables.columns.reading import Column, Kind
from jaxpost.tables.language.expressions import Call, Variable
from jaxpost.tables.language.syntax import Syntax
from jaxpost.tables.language.values import Basis, Factor, Logical, numbers
from jaxpost.tables.pooled import PooledRows
from jaxpost.tables.rows import Outcome
from jaxpost.tables.spelling import closest, fold, listing, quoted, show, suggest

# In CDISC ADaM, CNSR is 0 for an event. In many other files, `censor` is 1 for an event.
_CENSORING = re.compile(r"cnsr|(?<!li)cens(?!us)|alive|survived|(event|disease).?free")
# The ECOG melanoma trials' own names, as the R packages for borrowing ship them, with 1 an event.
_CUSTOMARY = {"failcens", "survcens", "rfscens", "scens"}


class CodedOutcome(NamedTuple):
    y: np.ndarray
    trials: np.ndarray
    observed: np.ndarray  # 0 where a time is censored
    event: object  # the value that marks an event, or None for 1
    notes: list[str]


def flag_kind(syntax: Syntax, outcome: Outcome, event: object) -> Kind:
    """How to read the left side's last part, once the side is known to suit the family."""
    response = syntax.response
    if outcome == "survival" and syntax.wrapper != "Surv":
        raise JaxpostError(f"A survival family needs Surv(time, event) ~ ..., not {response}.")
    if syntax.wrapper == "Surv" and outcome != "survival":
        raise JaxpostError(f"{response} needs a survival family, such as exponential or weibull.")
    if syntax.wrapper == "cbind" and outcome != "binary":
        raise JaxpostError(f"{response} needs the binomial family.")
    if (outcome, len(syntax.arguments)) in (("binary", 1), ("survival", 2)):
        return "flag"
    if event is not None:
        raise JaxpostError(f"event= (--event) picks one of two labels, and {response} has none.")
    return "number"


def read_outcome(data: Variables, syntax: Syntax, outcome: Outcome, event: object) -> CodedOutcome:
    """The left side on the pooled rows, if it is within the family's range."""
    pool = data.pool
    names, parts = zip(*data.evaluate(syntax.arguments), strict=True)
    flag = len(parts) - 1 if flag_kind(syntax, outcome, event) == "flag" else None
    for k, part in enumerate(parts):
        if isinstance(part, Basis) or (isinstance(part, Factor) and k != flag):
            raise JaxpostError(f"The outcome {names[k]} must be one column of numbers.")
    values = [part.labels if isinstance(part, Factor) else numbers(part) for part in parts]
    ones = np.ones(len(pool.study))
    condition = isinstance(parts[-1], Logical) and isinstance(syntax.arguments[-1][1], Call)

    def sentence(event: object) -> str:
        if condition and event is None:
            return f"The event is that {names[-1]} holds."
        return f"The event is {names[-1]} = {'1 (yes, true)' if event is None else event}."

    if outcome == "binary" and syntax.wrapper is None:
        y = _events(pool, names[0], values[0], event)
        return CodedOutcome(y, ones, ones, event, [sentence(event)])

    def require(part: int, valid: np.ndarray, rule: str) -> None:
        pool.refuse(
            ~valid,
            lambda i: (
                f"{show(names[part])} is {show(values[part][i])}, but {rule}. "
                "Correct the value, or choose a family that allows it."
            ),
        )

    y = np.asarray(values[0], float)
    if outcome in ("binary", "count"):
        for k, counts in enumerate(map(np.asarray, values)):
            require(k, (counts >= 0) & (counts % 1 == 0), "a count is a whole number, 0 or more")
    elif outcome == "positive":
        require(0, y > 0, "this family needs positive outcomes")
    elif outcome == "survival":
        require(0, y >= 0, "a time cannot be negative")
        if len(values) == 1:
            return CodedOutcome(y, ones, ones, event, ["No time is censored."])
        status, event = _status(pool, syntax, values[1], event)
        observed = _events(pool, names[1], status, event)
        note = f"{sentence(event)} Other times are censored."
        return CodedOutcome(y, ones, observed, event, [note])
    return CodedOutcome(y, y + np.asarray(values[1]) if syntax.wrapper else ones, ones, event, [])


def _status(
    pool: PooledRows, syntax: Syntax, column: Column, event: object
) -> tuple[Column, object]:
    """A survival status, and which of its values is the event if that is not 1."""
    (time, _), (_, part) = syntax.arguments
    while isinstance(part, Call) and part.function in ("I", "as.numeric", "C", "factor"):
        part = part.inputs[0]
    name = part.column if isinstance(part, Variable) else ""
    if _CENSORING.search(fold(name)) and fold(name) not in _CUSTOMARY:
        if event is None:
            raise _either_way(time, name, column)
        if truth(event) == 0 and isinstance(column, np.ndarray):
            # ADaM gives each reason for censoring a positive number of its own.
            return np.where((column > 0) & (column % 1 == 0), 1.0, column), event
    if event is not None or not isinstance(column, np.ndarray) or column.max(initial=0) != 2:
        return column, event
    if not np.isin(column, (1, 2)).all():
        return column, event
    sizes, twos = (np.bincount(pool.study, w) for w in (None, column == 2))
    for study in np.flatnonzero((sizes > 2) & (twos == 0)).tolist():
        raise JaxpostError(
            f"{pool.studies[study].label}: the status is 1 in every row, and another study codes "
            "it as 1 and 2. If all of these times are censored, give event=2 (--event 2). If they "
            "are events, code the studies alike."
        )
    return column, 2  # as in R


def _either_way(time: str, name: str, column: Column) -> JaxpostError:
    values = sorted(pd.unique(pd.Series(column)).tolist(), key=lambda cell: str(truth(cell)))
    low, high = values[:2] if len(values) > 1 else (0, 1)
    readings = [
        f"If {show(value)} is the event{aside}, write "
        f"Surv({time}, {quoted(name)} == {show(value)}) "
        f"or give event={show(value)} (--event {show(value)})."
        for value, aside in ((low, ", as in CDISC ADaM" * (low == 0)), (high, ""))
    ]
    return JaxpostError(
        f"The status {show(name)} is named as a censoring flag, and such flags are coded both "
        f"ways. {' '.join(readings)}"
    )


def _events(pool: PooledRows, name: str, column: Column, event: object) -> np.ndarray:
    """Ones where the event happened and zeros elsewhere."""
    codes, distinct = pd.factorize(pd.Series(column))
    levels = distinct.tolist()
    keys = [truth(level) for level in levels]
    if event is None:
        pool.refuse(
            np.array([k not in (0, 1) for k in keys], bool)[codes],
            lambda i: (
                f"{show(name)} is {show(column[i])}, but must be 0/1, true/false or yes/no. "
                "Correct the value or, if the column has two labels, name the event with "
                "event= (--event). For counts of successes write cbind(successes, failures)."
            ),
        )
    happened = np.array([k == 1 for k in keys], bool)
    if event is not None:
        happened = np.arange(len(levels)) == positions([event], levels)[0]
        misspelt = isinstance(truth(event), str) and closest(event, levels) is not None
        if not happened.any() and (len(levels) > 1 or misspelt):
            hint = suggest(event, levels)
            raise JaxpostError(f"The event {show(event)} is not a value of {show(name)}. {hint}")
        others = np.where(happened, 0, np.bincount(codes, minlength=len(levels)))
        pool.refuse(
            ~happened[codes] & (codes != (others.argmax() if levels else 0)),
            lambda i: (
                f"{show(column[i])} is a third value of {show(name)}, which holds "
                f"{listing(levels)}. Code the studies alike, or compare in the formula, as in "
                f"I({name} == {show(event)})."
            ),
        )
    return happened[codes].astype(float)
