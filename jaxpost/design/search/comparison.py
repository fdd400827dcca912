"""Rules side by side on one design."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.design.exact.batch import Trial, one_design
from jaxpost.design.exact.single import ErrorCurve, Range
from jaxpost.design.search.calibration import calibrate
from jaxpost.errors import JaxpostError
from jaxpost.rules import Fixed, Rule

if TYPE_CHECKING:
    import pandas as pd

ALONE = "no borrowing"


def compare(
    trial: Trial,
    rules: Mapping[str, Rule] | Sequence[Rule] | None = None,
    *,
    drift: Range | None = None,
    between: Range | None = None,
    **truth: Any,
) -> "pd.DataFrame":
    """A row for no borrowing and for each rule, at one set of true values.

    `matched_power` is the fair yardstick for `power`. It belongs to a trial that does not borrow,
    whose threshold is moved to `matched_threshold` so that it may have the same worst type I error.

    Args:
        rules: by name, or in a list. The default is the design's own.
        drift: the range of the worst type I error, as for `worst_type_one_error`; or `between`.
        truth: `control` and `treatment`, or `value`.
    """
    import pandas as pd

    ends = one_design(trial, "compare").search_range(drift, between)
    values = trial.point(truth)
    if not isinstance(rules, Mapping):
        listed = rules if isinstance(rules, Sequence) else [rules or trial.rule or Fixed(0.0)]
        rules = {repr(rule): rule for rule in listed}
    if ALONE in rules:
        raise JaxpostError(f"The table always has a row {ALONE!r}. Name that rule otherwise.")
    alone, rows = trial.without_borrowing(), {}
    for name, rule in {ALONE: Fixed(0.0), **rules}.items():
        variant = trial.replace(rule=rule)
        design = variant.only("compare")
        worst, at = ErrorCurve(design, ends).worst()
        matched = alone
        if name != ALONE:
            matched = calibrate(alone, cap=np.clip(worst, 1e-8, 1 - 1e-8), between=ends).trial
        null = values[0] if len(values) == 2 else design.margin
        found = variant.characteristics(*values)._asdict()  # type: ignore[attr-defined]
        rows[name] = {
            "type_one_error": design.type_one_error(np.array([null]))[0],
            "worst_type_one_error": worst,
            "worst_at": at,
            "power": found.pop("power"),
            "matched_power": matched.power(*values),  # type: ignore[attr-defined]
            "matched_threshold": float(matched.threshold),
        } | found
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rule")
