"""Rules side by side on one design."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxpost.design.exact.single import ErrorCurve, Range
from jaxpost.design.exact.trial import Characteristics, ExactTrial, one_design
from jaxpost.design.search.calibration import calibrate
from jaxpost.errors import JaxpostError
from jaxpost.rules import Fixed, Rule

if TYPE_CHECKING:
    import pandas as pd

ALONE = "no borrowing"


def compare(
    trial: ExactTrial,
    rules: Mapping[str, Rule] | Sequence[Rule] | None = None,
    *,
    drift: Range | None = None,
    between: Range | None = None,
    **truth: float,
) -> "pd.DataFrame":
    """A row for no borrowing and for each rule, at one set of true values.

    `matched_power` is the fair yardstick for `power`. It belongs to a trial that does not borrow,
    whose threshold is moved to `matched_threshold` so that it may have the same worst type I error.

    Args:
        trial: a `OneArm` or a `TwoArm`.
        rules: by name, or in a list. The default is the design's own.
        drift: the range of the worst type I error, as distances from the historical estimate.
        between: that range, as true values. The default is that of `worst_type_one_error`.
        truth: `control` and `treatment`, or `value`.

    Returns:
        A table of type I errors, powers and the other `Characteristics`.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.5), 30, 60)
        >>> table = jp.design.compare(trial, drift=(-0.1, 0.1), control=0.3, treatment=0.55)
        >>> print(table.power.round(2).tolist())
        [0.6, 0.89]
    """
    import pandas as pd

    ends = one_design(trial, "compare").search_range(drift, between)
    values = trial.batch.point(truth)
    points = [np.array([value]) for value in values]
    if not isinstance(rules, Mapping):
        listed = rules if isinstance(rules, Sequence) else [rules or trial.rule or Fixed(0.0)]
        rules = {repr(rule): rule for rule in listed}
    if ALONE in rules:
        raise JaxpostError(f"The table always has a row {ALONE!r}. Name that rule otherwise.")
    alone, rows = trial.without_borrowing(), {}
    for name, rule in {ALONE: Fixed(0.0), **rules}.items():
        design = trial.replace(rule=rule).batch.only("compare")
        worst, at = ErrorCurve(design, ends).worst()
        matched = alone
        if name != ALONE:
            matched = calibrate(alone, cap=np.clip(worst, 1e-8, 1 - 1e-8), between=ends).trial
        yardstick = matched.batch.members[0]
        null = values[0] if len(values) == 2 else design.margin
        found = Characteristics(*design.characteristics(0.95, *points)[:, 0])._asdict()
        rows[name] = {
            "type_one_error": design.type_one_error(np.array([null]))[0],
            "worst_type_one_error": worst,
            "worst_at": at,
            "power": found.pop("power"),
            "matched_power": yardstick.power(*points)[0],
            "matched_threshold": yardstick.decision.threshold,
        } | found
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rule")
