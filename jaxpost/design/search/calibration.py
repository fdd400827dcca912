"""The most generous setting that keeps the worst type I error under a cap."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jaxpost.design.arguments import probability, single
from jaxpost.design.exact.batch import Trial, Worst, one_design
from jaxpost.design.exact.single import ErrorCurve, Range
from jaxpost.errors import JaxpostError
from jaxpost.rules import Fixed, Radius

# From the least borrowing to the most. Type I error need not rise steadily along them.
_RADII = np.concatenate([[0.0], np.geomspace(1e-6, 1e3, 28), [1e9]])
_SHARES = np.linspace(0, 1, 21) ** 2
_THRESHOLDS = ndtr(np.array([6.0, 3.5, 1.0, -6.0]))
_HALVINGS_ON_TRUST = 5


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

    shared = ErrorCurve(design, ends) if setting == "threshold" else None

    def curve(value: float, span: Range = ends) -> ErrorCurve:
        if shared:
            return shared.at_threshold(value)
        return ErrorCurve(trial.replace(**change(value)).members[0], span)

    # A value is refuted far more cheaply at the places where others broke the cap than by a search.
    breaches: list[float] = []

    def plausible(value: float) -> bool:
        return curve(value, (min(breaches), max(breaches)))(np.array(breaches)).max() <= cap

    def keeps_cap(value: float) -> bool:
        error, place = curve(value).worst(give_up=cap)
        if error > cap and place not in breaches:
            breaches.append(place)
        return error <= cap

    last = next((k for k in reversed(range(len(tried))) if keeps_cap(tried[k])), None)
    if last is None:
        raise JaxpostError(
            f"No {setting} keeps the type I error under {cap:g}: even {tried[0]:.9g} gives "
            f"{curve(tried[0]).worst(cap)[0]:.4g} or more. Raise the cap"
            f"{'' if setting == 'threshold' else ' or the threshold'}, or narrow the range."
        )
    good, bad = tried[last], tried[min(last + 1, len(tried) - 1)]
    good = _bisect(plausible, keeps_cap, good, bad, setting)
    value = np.inf if setting == "radius" and good == _RADII[-1] else float(good)
    worst = Worst(*np.array([*curve(value).worst(), *ends]))
    return Calibration(setting, value, worst, trial.replace(**change(value)))


def _bisect(
    plausible: Callable[[float], bool],
    confirmed: Callable[[float], bool],
    good: float,
    bad: float,
    setting: str,
) -> float:
    """The last value that is confirmed. The quick test passes those, and perhaps some others."""
    # A threshold is halved on the probit scale, where one near 1 keeps its digits.
    forth, back = (ndtri, ndtr) if setting == "threshold" else (np.sqrt, np.square)

    def apart(good: float, bad: float) -> bool:
        scale = 1.0 if setting == "threshold" else max(forth(good), 1e-3)
        return bool(abs(forth(bad) - forth(good)) > 1e-6 * scale)

    hope, halvings = good, 0
    while apart(good, bad):
        middle = back((forth(hope) + forth(bad)) / 2)
        hope, bad = (middle, bad) if plausible(middle) else (hope, middle)
        halvings += 1
        if halvings % _HALVINGS_ON_TRUST == 0 or not apart(hope, bad):
            good, bad = (hope, bad) if hope == good or confirmed(hope) else (good, hope)
            hope = good
    return good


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
