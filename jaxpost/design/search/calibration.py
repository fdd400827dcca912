"""The most generous setting that keeps the worst type I error under a cap."""

import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from jaxpost.design.arguments import probability, single
from jaxpost.design.exact.single import ErrorCurve, Range
from jaxpost.design.exact.trial import ExactTrial, Worst, one_design
from jaxpost.design.search.knob import knob_of
from jaxpost.errors import JaxpostError

Trial = TypeVar("Trial", bound=ExactTrial)
_HALVINGS_ON_TRUST = 5


@dataclasses.dataclass(frozen=True)
class Calibration(Generic[Trial]):
    """The value of a setting that keeps a cap.

    Attributes:
        setting: its name.
        value: its value.
        worst: the exact worst type I error at that value.
        trial: the design with that value.
    """

    setting: str
    value: float
    worst: Worst
    trial: Trial = dataclasses.field(repr=False)


def calibrate(
    trial: Trial,
    setting: str = "threshold",
    cap: float = 0.025,
    *,
    drift: Range | None = None,
    between: Range | None = None,
) -> Calibration[Trial]:
    """The lowest threshold, or the setting that borrows most, that keeps a cap on type I error.

    Args:
        trial: a `OneArm` or a `TwoArm`.
        setting: `"threshold"`, or one that the rule can tune, such as `"radius"`, `"a0"` or
            `"weight"`. A radius whose target is `"current"` borrows less as it grows.
        cap: the most that the type I error may be, anywhere in the range.
        drift: the range, as distances from the historical estimate.
        between: the range, as true values. The default is that of `worst_type_one_error`.

    Returns:
        The value, its worst type I error, and the design that has it.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.5), 30, 60)
        >>> print(round(jp.design.calibrate(trial, cap=0.05, drift=(-0.1, 0.1)).value, 3))
        0.985
    """
    design, cap = one_design(trial, "calibrate"), single(probability(cap, "cap"), "cap")
    ends, knob = design.search_range(drift, between), knob_of(trial, setting)
    shared = ErrorCurve(design, ends) if setting == "threshold" else None

    def curve(value: float, span: Range = ends) -> ErrorCurve:
        if shared:
            return shared.at_threshold(value)
        return ErrorCurve(trial.replace(**knob.change(value)).batch.members[0], span)

    # A value is refuted far more cheaply at the places where others broke the cap than by a search.
    breaches: list[float] = []

    def plausible(turn: float) -> bool:
        span = min(breaches), max(breaches)
        return curve(knob.value(turn), span)(np.array(breaches)).max() <= cap

    def keeps_cap(turn: float) -> bool:
        error, place = curve(knob.value(turn)).worst(give_up=cap)
        if error > cap and place not in breaches:
            breaches.append(place)
        return error <= cap

    tries = knob.tries
    last = next((k for k in reversed(range(len(tries))) if keeps_cap(tries[k])), None)
    if last is None:
        strictest = knob.value(tries[0])
        raise JaxpostError(
            f"No {setting} keeps the type I error under {cap:g}: even {strictest:.9g} gives "
            f"{curve(strictest).worst(give_up=cap)[0]:.4g} or more. Raise the cap"
            f"{'' if setting == 'threshold' else ' or the threshold'}, or narrow the range."
        )
    good, bad = tries[last], tries[min(last + 1, len(tries) - 1)]
    value = float(knob.value(_bisect(plausible, keeps_cap, good, bad, relative=knob.is_relative)))
    value = np.inf if value >= knob.endless else value
    worst = Worst(*np.array([*curve(value).worst(), *ends]))
    return Calibration(setting, value, worst, trial.replace(**knob.change(value)))


def _bisect(
    plausible: Callable[[float], bool],
    confirmed: Callable[[float], bool],
    good: float,
    bad: float,
    *,
    relative: bool,
) -> float:
    """The last value that is confirmed. The quick test passes those, and perhaps some others."""

    def apart(good: float, bad: float) -> bool:
        return bool(abs(bad - good) > 1e-6 * (max(good, 1e-3) if relative else 1.0))

    hope, halvings = good, 0
    while apart(good, bad):
        middle = (hope + bad) / 2
        hope, bad = (middle, bad) if plausible(middle) else (hope, middle)
        halvings += 1
        if halvings % _HALVINGS_ON_TRUST == 0 or not apart(hope, bad):
            good, bad = (hope, bad) if hope == good or confirmed(hope) else (good, hope)
            hope = good
    return good
