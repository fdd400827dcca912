"""Plots of a fit. Each draws on the given Matplotlib axes, or on new ones, and returns them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.sweep import read
from jaxpost.errors import JaxpostError
from jaxpost.estimands.estimand import Parameter
from jaxpost.estimands.hypothesis import parse
from jaxpost.models import Regression
from jaxpost.models.model import StudyData
from jaxpost.report.axes import BLUE, GREY, RED, SettingAxis, legend, literal, prepared, shades
from jaxpost.report.results import Request, effects, ratio_names
from jaxpost.report.section import number
from jaxpost.report.side_by_side import SideBySide
from jaxpost.report.tables import describe, share
from jaxpost.runtime.boundary import run_on_host
from jaxpost.tables.rows import Outcome, Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["curves", "densities", "forest", "probability", "sensitivity"]


def sensitivity(
    fit: DiagnosedFit,
    parameter: str | None = None,
    *,
    hypothesis: str | None = None,
    threshold: float = 0.975,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """A parameter's mean and interval along the rule's setting, with any tipping points.

    Args:
        fit: of one data set.
        parameter: its name. The default is the hypothesis's, or else the first slope.
        hypothesis: a claim, whose bounds and tipping points are marked.
        threshold: the probability above which the claim is made.
        level: the probability in the interval.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15}, {"estimate": -0.3, "se": 0.2}
        >>> fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Radius(0.1))
        >>> jp.plots.sensitivity(fit).get_xlabel()
        'radius r'
    """
    claim = None if hypothesis is None else parse(hypothesis, fit.names)
    k = claim.estimand.index if claim and parameter is None else _position(fit, parameter)
    points = [] if claim is None else fit.tipping_points(claim.text, threshold)
    ax, axis = prepared(ax), SettingAxis(fit, points)

    def band(fit: BaseFit) -> np.ndarray:
        f = fit.posterior
        return np.stack([f.layout.ravel(x)[..., k] for x in (f.mean, *f.interval(level))], -1)

    mean, lower, upper = read(axis.fits, band).T
    ax.fill_between(
        axis.x, lower, upper, color=BLUE, alpha=0.18, lw=0, label=f"{100 * level:g}% interval"
    )
    ax.plot(axis.x, mean, color=BLUE, label="posterior mean")
    if claim is not None and claim.estimand.index == k:
        for bound in (claim.floor, claim.margin):
            if bound is not None:
                ax.axhline(bound, color=GREY, lw=0.8)
    ax.set_ylabel(literal(fit.names[k]))
    return axis.finish(ax, mean)


def probability(
    fit: DiagnosedFit, hypothesis: str, *, threshold: float = 0.975, ax: "Axes | None" = None
) -> "Axes":
    """The probability of a hypothesis along the rule's setting, with its tipping points.

    Args:
        fit: of one data set.
        hypothesis: such as `"treat < 0"`.
        threshold: the probability above which the claim is made.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15}, {"estimate": -0.3, "se": 0.2}
        >>> fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Radius(0.1))
        >>> jp.plots.probability(fit, "effect < 0").get_ylabel()
        'P(effect < 0)'
    """
    claim = parse(hypothesis, fit.names)
    ax, axis = prepared(ax), SettingAxis(fit, fit.tipping_points(hypothesis, threshold))
    chances = read(axis.fits, lambda fit: claim.probability(fit.posterior))
    ax.plot(axis.x, chances, color=BLUE)
    ax.axhline(threshold, color=GREY, lw=0.8, label=f"threshold {threshold:g}")
    ax.set_ylabel(literal(f"P({claim.text})"))
    return axis.finish(ax, chances)


def densities(
    fit: DiagnosedFit, parameter: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """A parameter's marginal density at five points from one end of the setting to the other.

    Args:
        fit: of one data set.
        parameter: its name. The default is the first slope, or else the first parameter.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15}, {"estimate": -0.3, "se": 0.2}
        >>> fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Radius(0.1))
        >>> len(jp.plots.densities(fit).lines)
        5
    """
    k, ax, sweep = _position(fit, parameter), prepared(ax), fit._sweep
    positions = SettingAxis(fit).spaced(5)
    fits = sweep.fits_at(positions)

    def outline(fit: BaseFit) -> np.ndarray:
        """Each density gets a grid of its own, as they can differ greatly in width."""
        f = fit.posterior
        lower, upper = map(f.layout.ravel, f.interval(0.999))
        edges = np.linspace(lower, upper, 162)
        with jax.enable_x64(True):  # In halves, a mixture over a0 is small enough for the host.
            halves = [f.cdf(f.layout.unravel(x)) for x in np.split(edges, 2)]  # type: ignore[arg-type]
        below, edges = np.concatenate([f.layout.ravel(x)[..., k] for x in halves]), edges[..., k]
        curve = (edges[1:] + edges[:-1]) / 2, np.diff(below, axis=0) / np.diff(edges, axis=0)
        return np.moveaxis(np.array(curve), (0, 1), (-2, -1))

    own, radii = sweep.values_at(positions, fits), sweep.radii(fits)
    a0 = read(fits, lambda fit: fit._each_a0).mean(1)
    for j, (curve, color) in enumerate(zip(read(fits, outline), shades(len(a0)), strict=True)):
        known = {"r": radii[j], "a0": a0[j]}
        parts = [] if sweep.path else [f"{sweep.dial.label} = {share(own[j])}"]
        parts += [f"{key} = {number(x, 2)}" for key, x in known.items() if not np.isnan(x)]
        ax.plot(*curve, color=color, label=literal(", ".join(parts)))
    ax.set(xlabel=literal(fit.names[k]), ylabel="posterior density", ylim=(0, None))
    return legend(ax)


def forest(
    fit: DiagnosedFit | SideBySide,
    parameters: Sequence[str] | str | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Means and intervals under no, the chosen and full borrowing; as ratios, where they are.

    Args:
        fit: of one data set, or a report, which brings its own level and the rules it compares.
        parameters: one name or several. The default is a regression's slopes, or else all.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15}, {"estimate": -0.3, "se": 0.2}
        >>> fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Radius(0.1))
        >>> [label.get_text() for label in jp.plots.forest(fit).get_yticklabels()]
        ['none', 'r = 0.1', 'full']
    """
    report = _compared(fit)
    fit, ax = report.fit, prepared(ax)
    given = [parameters] if isinstance(parameters, str) else parameters or effects(fit)
    names = [fit.names[Parameter.named(name, fit.names).index] for name in given]
    ratios = set(names) <= set(ratio_names(fit))
    keys = ("ratio", "ratio_lower", "ratio_upper") if ratios else ("mean", "lower", "upper")
    ticks = {}
    for group, name in enumerate(names):
        for index, record in enumerate(report.shown):
            y = group * (len(report.shown) + 1) + index
            point, lower, upper = (record.parameters[name][key] for key in keys)
            color = GREY if record.member.is_extreme else BLUE
            ax.hlines(y, lower, upper, color=color)
            ax.plot(point, y, "o", color=color, ms=5)
            ticks[y] = f"{name}: " * (len(names) > 1) + describe(record)
    ax.set_yticks(list(ticks), list(map(literal, ticks.values())))
    ax.set(xscale="log" if ratios else "linear", ylim=(max(ticks) + 0.7, -0.7))
    if ratios or ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(1 if ratios else 0, color=GREY, lw=0.8, ls=":")
    if ratios:
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(_minor_ratio(*ax.get_xlim()))
    what = fit.model.ratio if ratios else "posterior mean"
    lead = f"{names[0]}: " if len(names) == 1 else ""
    ax.set_xlabel(literal(f"{lead}{what} and {100 * report.request.level:g}% interval"))
    return ax


def curves(
    fit: DiagnosedFit | SideBySide, data: StudyData, column: str, *, ax: "Axes | None" = None
) -> "Axes":
    """A regression at its posterior mean coefficients, against one numeric column of `data`.

    The other columns stay at their median or commonest value, and any offset at 0. The points
    are the rows of `data`. A family whose mean is not set by the coefficients alone, as in
    survival, has no points, and its curve is a ratio such as that of hazards.

    Args:
        fit: of a `Regression`, or a report, which brings the rules that it compares.
        data: a table like the current study's.
        column: the one along the horizontal axis.
        ax: the Matplotlib axes to draw on. The default is new ones.

    Returns:
        The axes.

    Example:
        >>> old, new = {"x": [0, 1], "y": [1, 2]}, {"x": [0, 1], "y": [1, 5]}
        >>> fit = jp.borrow(jp.models.Regression("y ~ x", sigma=1), old, new, jp.rules.Fixed(0.5))
        >>> print(jp.plots.curves(fit, new, "x").lines[1].get_ydata()[[0, -1]].round(3))
        [1. 4.]
    """
    report = _compared(fit)
    model, coding = report.fit.model, report.fit.description.coding
    if coding is None or not isinstance(model, Regression):
        raise JaxpostError("Fitted curves need a Regression. For other models, use densities.")
    covariates = coding.covariates(data)
    numeric = [name for name, x in covariates.items() if isinstance(x, np.ndarray) and len(x)]
    name = numeric[Parameter.named(column, numeric).index]
    typical = {
        key: np.quantile(x, 0.5, method="lower") if key in numeric else pd.Series(x).mode()[0]
        for key, x in covariates.items()
    }
    values = np.asarray(covariates[name])
    grid = np.linspace(values.min(), values.max(), 200)
    x = coding.matrix(pd.DataFrame(typical | {name: np.append(grid, typical[name])}))[0]
    # A piecewise hazard has no intercept, which cancels from a hazard ratio anyway.
    means = [
        [record.parameters.get(key, {"mean": 0})["mean"] for key in coding.names]
        for record in report.shown
    ]
    eta = np.array(means) @ x.T
    with jax.enable_x64(True):
        fitted = None if model.outcome == "survival" else run_on_host(model.glm.mean, eta[:, :-1])
    change = eta[:, :-1] - eta[:, -1:]
    heights = fitted if fitted is not None else np.exp(change) if model.ratio else change
    ax = prepared(ax)
    for record, curve, color in zip(report.shown, heights, shades(len(eta)), strict=True):
        ax.plot(grid, curve, color=color, label=literal(describe(record)))
    label = f"{model.ratio or 'linear predictor'} against {name} = {number(typical[name])}"
    if fitted is not None:
        y, label = _per_unit(coding.rows(data), model.outcome), coding.response
        ax.plot(values, y, ".", color=RED, alpha=0.5, rasterized=True, label="data")
    ax.set(xlabel=literal(name), ylabel=literal(label))
    return legend(ax)


def _per_unit(rows: Rows[np.ndarray], outcome: Outcome) -> np.ndarray:
    """Each row's outcome for one trial, at an offset of 0."""
    if outcome == "real":
        return rows.y - rows.offset
    scale = rows.trials if outcome == "binary" else np.exp(rows.offset)
    return rows.y / np.where(scale, scale, np.nan)


def _compared(fit: DiagnosedFit | SideBySide) -> SideBySide:
    return fit if isinstance(fit, SideBySide) else SideBySide([fit], Request())


def _position(fit: DiagnosedFit, parameter: str | None) -> int:
    return Parameter.named(effects(fit)[0] if parameter is None else parameter, fit.names).index


def _minor_ratio(low: float, high: float) -> Callable[[float, float], str]:
    """Within a decade or two, powers of ten are too few to read an axis by."""
    digits = "23456" if high < 5 * low else "25" if high < 300 * low else ""
    return lambda x, _: f"{x:g}" if f"{x:e}"[0] in digits else ""
