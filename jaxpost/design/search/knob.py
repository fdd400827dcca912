"""What a search can turn in a design: its threshold, or a setting that its rule can tune."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxpost.design.exact.trial import ExactTrial
from jaxpost.errors import JaxpostError
from jaxpost.rules.dial import Dial
from jaxpost.rules.rule import Rule
from jaxpost.tables.spelling import listing

_UNBOUNDED = np.concatenate([[0.0], np.geomspace(1e-6, 1e3, 28), [1e9]])
_BOUNDED = np.linspace(0, 1, 21) ** 2


class Knob(NamedTuple):
    """It is turned in a coordinate in which halving keeps the digits that matter."""

    tries: np.ndarray
    """Coordinates from the strictest on. Type I error need not rise steadily along them."""
    value: Callable[[float], float]
    change: Callable[[float], dict[str, object]]
    """From a value to the arguments of a design that has it."""
    is_relative: bool
    """Whether a coordinate is needed to six digits, and not to six decimals."""
    endless: float = np.inf
    """The value from which it sets no limit."""


def knob_of(trial: ExactTrial, setting: str) -> Knob:
    if setting == "threshold":
        tries = np.array([6.0, 3.5, 1.0, -6.0])
        return Knob(tries, ndtr, lambda value: {"threshold": value}, is_relative=False)
    if (dial := dials_of(trial).get(setting)) is None:
        raise JaxpostError(
            f"Cannot calibrate {setting!r} under {trial.rule!r:.60}. Choose from "
            f"{listing(['threshold', *dials_of(trial)])}."
        )
    low, high, unit, borrows_more = dial.scale
    span, grid = (unit, _UNBOUNDED) if np.isinf(high) else (high - low, _BOUNDED)
    return Knob(
        np.sqrt(grid if borrows_more else grid[::-1]),
        lambda root: low + span * root**2,
        lambda value: {"rule": dial.rule_at(value)},
        is_relative=True,
        endless=_UNBOUNDED[-1] / 2 if trial.rule and trial.rule.walk else np.inf,
    )


def dials_of(trial: ExactTrial) -> dict[str, Dial[Rule]]:
    return {} if trial.rule is None else trial.rule.dials()
