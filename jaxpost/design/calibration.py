"""The most generous setting that keeps the worst type I error under a cap."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jaxpost.design.settings import probability, single
from jaxpost.design.trial import Design, Range, Trial, Worst, one_design
from jaxpost.errors import JaxpostError
from jaxpost.rules import Fixed, Radius

# From the least borrowing to the most. Type I error need not rise steadily along them.
_RADII = np.concatenate([[0.0], np.geomspace(1e-6, 1e3, 28), [1e9]])
_SHARES = np.linspace(0, 1, 21) ** 2
_THRESHOLDS = ndtr(np.array([6.0, 3.5, 1.0, -6.0]))


@dataclasses.dataclass(frozen=True)
class Calibration:
    setting: str
    value: float
    worst: Worst
    """Exact, at `value`."""
    trial: Any = dataclasses.field(repr=False)
    """The design with that value."""


def calibrate(
    trial: Trial,
    setting: str = "threshold",
    cap: float = 0.025,
    *,
    drift: Range | None = None,
    between: Range | None = None,
) -> Calibration:
    """The lowest `"threshold"`, or the largest `"radius"` or `"a0"`, that keeps the cap.

    A radius whose target is `"current"` borrows less as it grows, so then it is the smallest.

    Args:
        cap: the most that the type I error may be, anywhere in the range.
        drift: the range, as for `worst_type_one_error`; likewise `between`.
    """
    design, cap = one_design(trial, "calibrate"), single(probability(cap, "cap"), "cap")
    ends = design.search_range(drift, between)
    tried, change = candidates(trial, setting)

    def error(value: float) -> float:
        changed: Design = trial.replace(**change(value)).members[0]
        return changed.worst(*ends, give_up=cap)[0]

    last = next((k for k in reversed(range(len(tried))) if error(tried[k]) <= cap), None)
    if last is None:
        raise JaxpostError(
            f"No {setting} keeps the type I error under {cap:g}: even {tried[0]:.9g} gives "
            f"{error(tried[0]):.4g} or more. Raise the cap"
            f"{'' if setting == 'threshold' else ' or the threshold'}, or narrow the range."
        )
    good, bad = tried[last], tried[min(last + 1, len(tried) - 1)]
    # A threshold is halved on the probit scale, where one near 1 keeps its digits.
    forth, back = (ndtri, ndtr) if setting == "threshold" else (np.sqrt, np.square)
    while abs(forth(bad) - forth(good)) > 1e-6 * (
        1 if setting == "threshold" else max(forth(good), 1e-3)
    ):
        middle = back((forth(good) + forth(bad)) / 2)
        good, bad = (middle, bad) if error(middle) <= cap else (good, middle)
    value = np.inf if setting == "radius" and good == _RADII[-1] else float(good)
    result = trial.replace(**change(value))
    return Calibration(setting, value, result.worst_type_one_error(between=ends), result)


def candidates(trial: Trial, setting: str) -> tuple[np.ndarray, Callable[[float], dict[str, Any]]]:
    """Values from the strictest on, and the arguments of a design that has one of them."""
    rule = trial.rule
    if setting == "threshold":
        return _THRESHOLDS, lambda value: {"threshold": value}
    if setting == "a0" and isinstance(rule, Fixed):
        return _SHARES, lambda value: {"rule": Fixed(value)}
    if setting == "radius" and isinstance(rule, Radius):
        values = _RADII if rule.given_as == "r" else _SHARES
        order = -1 if rule.names[1] == "current" else 1
        return values[::order], lambda value: {"rule": rule.replace(value=np.array(value))}
    raise JaxpostError(
        f"Cannot calibrate {setting!r} under {rule!r:.60}. Choose 'threshold', 'radius' for a "
        "Radius rule, or 'a0' for a Fixed one."
    )
