"""The plots that go into a fit's page."""

from typing import Any

import numpy as np

from jaxpost.report import plots
from jaxpost.report.fit import Report
from jaxpost.report.page import Draw
from jaxpost.report.results import effects
from jaxpost.report.section import Section

_MOST_PARAMETERS = 3


def section(report: Report, data: Any = None) -> Section:
    """For the hypothesis's parameter, or else for the first few."""
    fit, claim = report.fit, report.hypothesis
    names = effects(fit) if claim is None else [fit.names[claim.estimand.index]]
    draws: dict[str, Draw] = {}
    for name in names[:_MOST_PARAMETERS]:
        draws |= _of_parameter(report, name)
    if data is not None:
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


def band(report: Report, name: str | None = None) -> Draw:
    claim = report.hypothesis and report.hypothesis.text
    return lambda ax: plots.sensitivity(
        report.fit, name, hypothesis=claim, threshold=report.threshold, level=report.level, ax=ax
    )


def _of_parameter(report: Report, name: str) -> dict[str, Draw]:
    fit = report.fit
    along = "along the whole path" if fit.solution else f"by {fit._sweep.dial.label}"
    draws = {f"{name} {along}.": band(report, name)}
    if claim := report.hypothesis:
        draws[f"The probability that {claim.text}, {along}."] = lambda ax: plots.probability(
            fit, claim.text, threshold=report.threshold, ax=ax
        )
    return draws | {
        f"{name} under no, the chosen and full borrowing.": lambda ax: plots.forest(
            report, name, ax=ax
        ),
        f"The density of {name} as borrowing changes.": lambda ax: plots.densities(
            fit, name, ax=ax
        ),
    }
