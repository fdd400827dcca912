"""Fit a model to current data, with as much of the historical data as a rule allows."""

from typing import Any

from jaxpost.borrowing.fit import Fit, apply_rule
from jaxpost.engines.accuracy import Accuracy
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model
from jaxpost.rules.radius import Radius
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import Studies


def borrow(
    model: Model,
    historical: Any,
    current: Any,
    rule: Rule | None = None,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Fit:
    """The posterior prior × L_current × L_historical^a0, with a0 chosen by the rule.

    Args:
        model: from `jaxpost.models`.
        historical: one study's data, a list of several, or `None`.
        current: the current study's data.
        rule: from `jaxpost.rules`. There is no default radius: without a rule, the fit holds
            eleven points along the whole path from no borrowing to pooling.
        tol: see `jaxpost.path`, as for `level` and `throw`.
    """
    studies, description = read(model, historical, current)
    rule = Radius() if rule is None else rule
    fit = apply_rule(model, studies, description, rule, Accuracy.of(tol, level))
    return fit._checked(throw)


def read(model: Model, historical: Any, current: Any) -> tuple[Studies, Description]:
    """The model's terms for these data."""
    if not isinstance(model, Model):
        raise JaxpostError(
            f"model must come from jaxpost.models, as Binomial() does, not {model!r:.60}."
        )
    several = model.split(historical)
    if several:
        labelled = {f"historical study {k}": study for k, study in enumerate(several, 1)}
    else:
        labelled = {"historical data": historical if several is None else None}
    studies, description = model.read({"current data": current} | labelled)
    return studies.replace(listed=bool(several)), description
