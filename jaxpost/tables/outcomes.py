"""The left side of a formula, checked against the family's range."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import Column, Kind, truth
from jaxpost.tables.pool import Pool
from jaxpost.tables.rows import Outcome
from jaxpost.tables.spelling import listing, show, suggest
from jaxpost.tables.syntax import Syntax


def argument_kinds(syntax: Syntax, outcome: Outcome, event: object) -> list[Kind]:
    """How to read each part of the left side, once it is known to suit the family."""
    response = syntax.spell(syntax.response)
    if outcome == "survival" and syntax.wrapper != "Surv":
        raise JaxpostError(f"A survival family needs Surv(time, event) ~ ..., not {response}.")
    if syntax.wrapper == "Surv" and outcome != "survival":
        raise JaxpostError(f"{response} needs a survival family, such as exponential or weibull.")
    if syntax.wrapper == "cbind" and outcome != "binary":
        raise JaxpostError(f"{response} needs the binomial family.")
    kinds: list[Kind] = ["number"] * len(syntax.arguments)
    if (outcome, len(kinds)) in (("binary", 1), ("survival", 2)):
        kinds[-1] = "flag"
    elif event is not None:
        raise JaxpostError(f"event= (--event) picks one of two labels, and {response} has none.")
    return kinds


def read_outcome(
    pool: Pool, syntax: Syntax, values: Sequence[Column], outcome: Outcome, event: object
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """y, trials and event for the pooled rows, and what was assumed."""
    names = [syntax.spell(argument) for argument in syntax.arguments]
    ones = np.ones(len(pool.study))
    if outcome == "binary" and syntax.wrapper is None:
        y, note = _events(pool, names[0], values[0], event)
        return y, ones, ones, [note]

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
        for part, counts in enumerate(map(np.asarray, values)):
            require(part, (counts >= 0) & (counts % 1 == 0), "a count is a whole number, 0 or more")
    elif outcome == "positive":
        require(0, y > 0, "this family needs positive outcomes")
    elif outcome == "survival":
        require(0, y >= 0, "a time cannot be negative")
        if len(values) == 1:
            return y, ones, ones, ["No time is censored."]
        observed, note = _events(pool, names[1], values[1], event)
        return y, ones, observed, [f"{note} Other times are censored."]
    return y, y + np.asarray(values[1]) if syntax.wrapper else ones, ones, []


def _events(pool: Pool, name: str, column: Column, event: object) -> tuple[np.ndarray, str]:
    """Ones where the event happened and zeros elsewhere, with a sentence that says which."""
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
    elif truth(event) not in keys and (len(keys) > 1 or suggest(event, levels).startswith("Did")):
        hint = suggest(event, levels)
        raise JaxpostError(f"The event {show(event)} is not a value of {show(name)}. {hint}")
    target = 1.0 if event is None else truth(event)
    happened = np.array([k == target for k in keys], bool)
    counts = np.bincount(codes, minlength=len(keys))
    others = [keys[i] for i in np.argsort(-counts, kind="stable") if not happened[i]]
    pool.refuse(
        np.array([k not in (target, *others[:1]) for k in keys], bool)[codes],
        lambda i: (
            f"{show(column[i])} is a third value of {show(name)}, which holds {listing(levels)}. "
            f"Correct it, or compare in the formula, as in I({name} == {show(event)})."
        ),
    )
    said = "1 (yes, true)" if event is None else event
    return happened[codes].astype(float), f"The event is {name} = {said}."
