"""Say which studies and columns are behind a failed fit."""

import numpy as np

from jaxpost.models.model import Description
from jaxpost.numerics.boundary import Values
from jaxpost.rules import Fixed, Radius, RobustMixture
from jaxpost.rules.rule import Rule, Studies
from jaxpost.solver.path import blame
from jaxpost.status import Status

# An improper posterior can also show up as a search or a quadrature that does not settle.
_SYMPTOMS = (Status.IMPROPER, Status.INACCURATE, Status.NOT_CONVERGED)


def explain(
    rule: Rule,
    studies: Studies,
    description: Description,
    batch: tuple[int, ...],
    cause: Status,
    member: tuple[int, ...],
) -> str | None:
    count = len(studies.historical)

    def own(a0: Values) -> np.ndarray:
        return np.broadcast_to(studies.per_study(a0, "a0"), (*batch, count))[member]

    if isinstance(rule, Radius):
        needed = [
            (f"The rule's {role} is improper", np.append(name != "historical", own(a0) > 0))
            for role, name, a0 in zip(
                ("center", "target"), rule.names, rule.a0_at_ends, strict=True
            )
        ]
        general = blame(rule.given_as, np.broadcast_to(rule.value, batch), cause, member)
    elif isinstance(rule, Fixed):
        a0 = own(rule.a0)
        shown = a0 if studies.listed else a0[0]
        needed = [(f"The posterior at a0 = {shown} is improper", np.append(True, a0 > 0))]
        general = f"a0 = {shown}: {cause.message}"
    else:
        needed = [
            ("The posterior is improper", np.ones(1 + count, bool)),
            (
                "This rule needs a proper prior from history, and it is improper",
                np.arange(1 + count) > 0,
            ),
        ][: 1 if studies.pinned else 2]
        general = None
        if isinstance(rule, RobustMixture) and rule.vague is not None and cause == Status.IMPROPER:
            return (
                "A part of the robust mixture is improper. `vague` must be a proper density, and "
                "an unknown σ then needs a proper `precision_prior`; history must make its own "
                "part proper."
            )
    # Only a regression's explanation looks at the data, and so can confirm a mere symptom.
    if cause == Status.IMPROPER or (cause in _SYMPTOMS and description.coding):
        for lead, present in needed:
            if why := description.explain(present):
                return f"{lead}{_source(present)}. {why}" if description.coding else why
    return general


def _source(present: np.ndarray) -> str:
    if present[0] and present[1:].any():
        return ""
    return f" (it rests on the {'current' if present[0] else 'historical'} data alone)"
