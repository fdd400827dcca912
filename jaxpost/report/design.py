"""A design study's tables as sections, and its type I error and power against drift as a plot."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.report.section import Section, measured, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_WEIGHTS = ("a0", "eta", "borrowed")
_HEADINGS = {
    "type_one_error": "type I error",
    "worst_type_one_error": "worst type I error",
    "power_if_failures_claimed": "power if failures claimed",
    "n_control": "controls",
    "n_treatment": "treated",
    "control": "true control",
    "treatment": "true treatment",
    "value": "true value",
    "mse": "MSE",
    "eta": "η",
}


def against_drift(
    table: pd.DataFrame, *, cap: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the table from a design's `against_drift` on the given axes, or on new ones.

    The scale is a square root, so that a small type I error and a large power can both be read.

    Args:
        table: with the columns `drift`, `type_one_error` and `power`.
        cap: a type I error to mark, such as 0.025.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> from jaxpost.report.design import against_drift
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.5), 10, 20)
        >>> len(against_drift(trial.against_drift([-0.1, 0, 0.1], effect=0.3)).lines)
        2
    """
    from jaxpost.report.axes import BLUE, GREY, RED, ROOT, legend, prepared

    if not {"drift", "type_one_error", "power"} <= set(getattr(table, "columns", ())):
        raise JaxpostError("Give the table that a design's `against_drift` returns.")
    ax, table = prepared(ax), table.sort_values("drift")
    ax.plot(table["drift"], table["power"], color=BLUE, label="power")
    ax.plot(table["drift"], table["type_one_error"], color=RED, ls="--", label="type I error")
    if cap is not None:
        ax.axhline(cap, color=GREY, lw=0.8, ls=":", label=f"cap {cap:g}")
    ax.set_yscale("function", functions=ROOT)
    ticks = [0, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_ylim(0, 1.02)
    ax.grid(axis="y", color=GREY, alpha=0.15)
    ax.set_xlabel("drift: the true value less the historical estimate")
    ax.set_ylabel("chance of a claim (root scale)")
    return legend(ax)


def sections(tables: Mapping[str, pd.DataFrame]) -> list[Section]:
    return [make(_trimmed(tables[name])) for name, make in _SECTIONS.items() if name in tables]


def long_form(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Every table's cells, one to a row."""
    cells = [
        (name, row, quantity, value)
        for name, table in tables.items()
        for row, record in enumerate(_trimmed(table).to_dict("records"))
        for quantity, value in record.items()
    ]
    return pd.DataFrame(cells, columns=["table", "row", "quantity", "value"], dtype=object)


def _trimmed(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns of weights, if no rule in the table has any."""
    empty = [name for name in _OF_WEIGHTS if name in table and table[name].isna().all()]
    return table.drop(columns=[*empty, *(f"{name}_se" for name in empty)], errors="ignore")


def _columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    return {_heading(str(name)): column for name, column in table.items()}


def _design(table: pd.DataFrame) -> Section:
    row = {str(name): value for name, value in table.to_dict("records")[0].items()}
    effect = "treatment − control" if "control" in row else "the value"
    relation = ">" if row.pop("direction") == "greater" else "<"
    notes = [
        f"The trial claims that {effect} {relation} {row.pop('margin'):g} if the posterior "
        f"probability of that is above {row.pop('threshold'):.10g}.",
        f"The rule is {row.pop('rule')}.",
        f"The worst type I error is over true values from {number(row.pop('searched_from'))} to "
        f"{number(row.pop('searched_to'))}, and lies at {number(row.pop('worst_at'))}. Outside "
        "that range it may be larger.",
        "These figures are exact sums or integrals, with no Monte Carlo error.",
    ]
    return Section(
        "The design", {"quantity": list(map(_heading, row)), "value": list(row.values())}, notes
    )


def _sample_size(table: pd.DataFrame) -> Section:
    notes = [
        "Sizes count the treatment arm. Power first reaches the target at 'first', and stays there "
        "from 'stable', which the rest of this study uses.",
        "'saved' is the total that no borrowing needs, less this one, at the same ratio of arms. "
        "Under a cap, that trial has its own threshold for the same cap and range, and a negative "
        "number is what borrowing costs. With no cap it has the same threshold, and a higher "
        "worst type I error is what pays for any saving.",
    ]
    return Section("Sample size", _columns(table.fillna(np.nan)), notes)


def _drift(table: pd.DataFrame) -> Section:
    plots = {"Type I error and power against drift": lambda ax: against_drift(table, ax=ax)}
    note = "Drift is the true value less the historical estimate."
    note += " 'borrowed' counts subjects." * ("borrowed" in table)
    return Section("If history is wrong", _columns(table), [note], plots)


def _compare(table: pd.DataFrame) -> Section:
    note = (
        "'matched power' is that of no borrowing, at the threshold that allows it the same worst "
        "type I error. No rule gains power while type I error is strictly controlled."
    )
    short = {"type_one_error": "type I", "worst_type_one_error": "worst type I"}
    shown = table.drop(columns=["worst_at", "matched_threshold"]).rename(columns=short)
    return Section("Rules compared", _columns(shown), [note])


def _simulation(table: pd.DataFrame) -> Section:
    constant = ["trials", "seed", *(["power_if_failures_claimed"] * (not table["failed"].any()))]
    columns = {
        _heading(name): list(map(_with_error, table[name], table[f"{name}_se"]))
        if f"{name}_se" in table
        else table[name]
        for name in map(str, table)
        if name not in constant and not (name.endswith("_se") and name[:-3] in table)
    }
    notes = [
        f"{table['trials'][0]:,} trials of each scenario, from seed {table['seed'][0]}. "
        "Monte Carlo standard errors are in brackets.",
        "A trial that fails counts as no claim. Estimates other than power leave it out.",
    ]
    return Section("Simulation", columns, notes)


def _with_error(value: float, se: float) -> str:
    if not se > 1e-12 * abs(value):
        return number(value)
    return f"{measured(value, 10 * se)} ({measured(se, 10 * se)})"


def _heading(name: str) -> str:
    return _HEADINGS.get(name, name.replace("_", " "))


_SECTIONS: dict[str, Callable[[pd.DataFrame], Section]] = {
    "sample_size": _sample_size,
    "design": _design,
    "drift": _drift,
    "compare": _compare,
    "simulation": _simulation,
}
