"""The plots that go into a fit's page."""

import numpy as np

from jaxpost.models.model import StudyData
from jaxpost.report import plots
from jaxpost.report.results import effects
from jaxpost.report.section import Draw, Section
from jaxpost.report.side_by_side import SideBySide

_MOST_PARAMETERS = 3


def section(report: SideBySide, data: StudyData = None) -> Section:
    """For the hypothesis's parameter, or else for the first few."""
    fit, decision = report.fit, report.request.decision
    names = [decision.hypothesis.estimand.name] if decision else effects(fit)
    draws: dict[str, Draw] = {}
    for name in names[:_MOST_PARAMETERS]:
        draws |= _of_parameter(report, name)
    if data is not None and fit.description.coding is not None:
        covariates = fit.description.coding.covariates(data)
        varied = [k for k, x in covariates.items() if isinstance(x, np.ndarray) and len(set(x)) > 2]
        # A column that enters only an offset has no coefficient, and so no curve.
        fitted = [k for k in varied if any(k in name for name in fit.names)]
        if column := next((k for k in (*names, *fitted) if k in fitted), None):
            caption = f"The fit against {column}, with other columns at typical values."
            draws[caption] = lambda ax: plots.curves(report, data, column, ax=ax)
    more = len(names) > _MOST_PARAMETERS
    notes = ["To plot another parameter, give a hypothesis about it."] if more else []
    return Section("Plots", notes=notes, plots=draws)


def band(report: SideBySide, name: str | None = None) -> Draw:
    fit, (decision, level) = report.fit, report.request
    if decision is None:
        return lambda ax: plots.sensitivity(fit, name, level=level, ax=ax)
    claim, threshold = decision.hypothesis.text, decision.threshold
    return lambda ax: plots.sensitivity(
        fit, name, hypothesis=claim, threshold=threshold, level=level, ax=ax
    )


def _of_parameter(report: SideBySide, name: str) -> dict[str, Draw]:
    fit = report.fit
    along = "along the whole path" if fit.solution else f"by {fit._sweep.dial.label}"
    draws = {f"{name} {along}.": band(report, name)}
    if decision := report.request.decision:
        claim, threshold = decision.hypothesis.text, decision.threshold
        draws[f"The probability that {claim}, {along}."] = lambda ax: plots.probability(
            fit, claim, threshold=threshold, ax=ax
        )
    return draws | {
        f"{name} under no, the chosen and full borrowing.": lambda ax: plots.forest(
            report, name, ax=ax
        ),
        f"The density of {name} as borrowing changes.": lambda ax: plots.densities(
            fit, name, ax=ax
        ),
    }
