"""Say why a fit failed, in the terms of the model and the rule that the user gave."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.suspects import suspects
from jaxpost.borrowing.treatment import design, treatments
from jaxpost.models.model import Description
from jaxpost.models.regression import Regression
from jaxpost.rules.rule import Need
from jaxpost.solver.path import makers
from jaxpost.status import Status, arguments_of
from jaxpost.tables import identification
from jaxpost.tables.spelling import listing, show

# An improper posterior can also show up as a search or a quadrature that does not settle.
_SYMPTOMS = (Status.IMPROPER, Status.INACCURATE, Status.NOT_CONVERGED, Status.UNRESOLVED_A0)
_NUMERICAL = (*_SYMPTOMS[:3], Status.INVALID_DENSITY, Status.MULTIMODAL)
_OTHER_RULES = (
    "Fixed(a0) (--a0), with a weight agreed beforehand, or RobustMixture() (--rule robust-mixture)"
)
_OF_A_FIT = {
    Status.DISJOINT: (
        "The prior and the studies' likelihoods are nowhere all positive. Check that the prior "
        "allows values that the model does."
    ),
    Status.FEW_DRAWS: (
        "The prior's draws cannot stand for this posterior: too few of them lie where the data "
        "put it. Give more draws, or give the prior as a distribution or a Density."
    ),
}


def explain(fit: BaseFit, cause: Status, member: tuple[int, ...]) -> str:
    rule = fit.rule.member(fit.studies, np.shape(fit.status), member)
    description, needs = fit.description, rule.needs(fit.studies)
    blamed = rule.blame(cause)
    # Only a regression's explanation looks at the data, and so can confirm a mere symptom.
    if isinstance(fit.model, Regression) and cause in _SYMPTOMS:
        return _of_design(fit, fit.model, needs) or blamed or general(fit, cause)
    if cause == Status.IMPROPER and not (blamed or description.obstacle):
        blamed = description.explain(needs[0].present)
        if blamed and needs[0].is_end:
            return f"{blamed} A radius needs a proper posterior at both its center and its target."
    return blamed or general(fit, cause)


def general(fit: BaseFit, cause: Status) -> str:
    """The message of a failure that neither the rule nor a flaw of the design explains."""
    if fit.description.obstacle and cause in (*_NUMERICAL, Status.UNRESOLVED_A0):
        return fit.description.obstacle
    if isinstance(fit.model, Regression) and cause in _NUMERICAL:
        return f"The posterior could not be computed. {_of_regression(fit.model, fit.description)}"
    calls = () if fit.description.rows else makers(getattr(fit.model, "prior", None))
    return _OF_A_FIT.get(cause) or cause.advice({"tol", *arguments_of(type(fit.model), *calls)})


def why_not_alone(fit: BaseFit, cause: Status) -> str:
    """Why the current data alone have no posterior, for a report whose own fit has one."""
    description = fit.description
    why = description.explain(fit.studies.present(np.zeros(())))
    if why and description.rows:
        lack = _lack(description)
        return f"Without borrowing, the posterior is improper. {lack.cause if lack else why}"
    why = why if why and cause == Status.IMPROPER else general(fit, cause)
    return f"The current data alone give no result. {why}"


def _of_design(fit: BaseFit, model: Regression, needs: list[Need]) -> str | None:
    """What all the studies together lack comes first, since no other rule would then help."""
    description = fit.description
    if why := description.explain(fit.studies.present(np.ones(()))):
        if column := next((x.column for x in treatments(description) if x.together == 1), None):
            return (
                f"Every row of every study has the same {show(column)}, so there is no comparison "
                "to estimate. Add a study that holds the other arm, or remove the term."
            )
        return f"The posterior is improper. {why}"
    for need in needs:
        if not (why := description.explain(need.present)):
            continue
        if not need.present[1:].any():
            return _of_current(description, need, why)
        if need.present[0]:
            return f"{need.name} is improper. {why}"
        if why := _of_history(model, description, need, why):
            return why
    return None


def _of_current(description: Description, need: Need, why: str) -> str:
    if (lack := _lack(description)) is None:
        other = f" Or borrow without a radius, by {_OTHER_RULES}." if need.is_end else ""
        return f"{need.name} is improper (it rests on the current data alone). {why}{other}"
    if not need.is_end:
        return f"{need.name} is improper. {lack.cause} Give history a weight above 0."
    return (
        f"No radius exists {lack.condition}. {lack.cause} {need.name} is the posterior without "
        f"history, and there is none. Use {_OTHER_RULES}."
    )


def _of_history(
    model: Regression, description: Description, need: Need, why: str | None
) -> str | None:
    lead = f"{need.name} is improper (it rests on the historical data alone)."
    studies, names = list(compress(description.rows, need.present)), _columns(description)
    x = design(studies)
    free = identification.null_space(x).any(1)
    if free.any() and need.is_end:
        return (
            f"{lead} History cannot tell {listing(compress(names, free))}, as when it holds only "
            'controls. Use the default path, from "current" to "pooled".'
        )
    if free.any():  # A prior is normalized only over what history informs.
        kept = np.ones(len(names), bool)
        while (free := identification.null_space(x[:, kept]).any(1)).any():
            kept[np.flatnonzero(kept)[free][-1]] = False
        studies = [rows._replace(x=rows.x[:, kept]) for rows in studies]
        informed = list(compress(names, kept))
        why = model.glm.explain(studies, informed) if informed else None
    return why and f"{lead} {why} Or use Radius(r) (--r) or Fixed(a0) (--a0), which do without it."


def _of_regression(model: Regression, description: Description) -> str:
    if suspect := next(suspects(model, description), None):
        return suspect
    alone = np.arange(len(description.rows)) == 0
    if description.explain(alone) and (lack := _lack(description)):
        return (
            f"{lack.cause} So a weight near 0 leaves it almost unbounded. Use a rule that keeps "
            f"clear of that: {_OTHER_RULES}."
        )
    weak = ', or use prior="weak" (--prior weak)' if model.prior_kind == "flat" else ""
    return (
        f"The data say so little of {listing(description.names)} that the tails may be too heavy "
        f"to integrate. Remove terms or merge rare levels{weak}. If a rougher answer will do, "
        "loosen `tol` (--tol)."
    )


def _columns(description: Description) -> tuple[str, ...]:
    return description.coding.names if description.coding else ()


class _Lack(NamedTuple):
    condition: str
    cause: str


def _lack(description: Description) -> _Lack | None:
    """What the current study's design cannot tell. A weak prior would then be the whole answer."""
    free = identification.null_space(design(description.rows[:1])).any(1)
    if not free.any():
        return None
    for column, current, _, together in treatments(description):
        if current == 1 < together:
            return _Lack(
                "without current controls to compare with current treated subjects",
                f"The current study has one arm of {show(column)}, so its effect cannot be "
                "estimated without history.",
            )
    return _Lack(
        "for this current study",
        f"The current study cannot tell {listing(compress(_columns(description), free))} "
        "without history, as when there are no current controls or a level is absent.",
    )
