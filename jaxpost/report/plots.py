"""Plots of a fit. Each draws on the given Matplotlib axes, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.sweep import read
from jaxpost.errors import JaxpostError
from jaxpost.estimands.estimand import Parameter
from jaxpost.estimands.hypothesis import parse
from jaxpost.models import Regression
from jaxpost.report.axes import BLUE, GREY, RED, SettingAxis, legend, literal, prepared, shades
from jaxpost.report.fit import Report
from jaxpost.report.results import effects, ratio_kind, ratio_names
from jaxpost.report.section import number
from jaxpost.report.tables import describe, share

__all__ = ["curves", "densities", "forest", "probability", "sensitivity"]


def sensitivity(
    fit: DiagnosedFit,
    parameter: str | None = None,
    *,
    hypothesis: str | None = None,
    threshold: float = 0.975,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """A parameter's mean and interval along the rule's setting, with any tipping points."""
    claim = None if hypothesis is None else parse(hypothesis, fit.names)
    k = claim.estimand.index if claim and parameter is None else _position(fit, parameter)
    points = [] if claim is None else fit.tipping_points(claim.text, threshold)
    ax, axis = prepared(ax), SettingAxis(fit, points)

    def band(fit: DiagnosedFit) -> np.ndarray:
        f = fit.posterior
        return np.stack([f.layout.ravel(x)[..., k] for x in (f.mean, *f.interval(level))], -1)

    mean, lower, upper = read(axis.fits, band).T
    ax.fill_between(
        axis.x, lower, upper, color=BLUE, alpha=0.18, lw=0, label=f"{100 * level:g}% interval"
    )
    ax.plot(axis.x, mean, color=BLUE, label="posterior mean")
    if claim is not None:
        for bound in filter(
            np.isfinite, (claim.low, claim.high) if claim.estimand.index == k else ()
        ):
            ax.axhline(bound, color=GREY, lw=0.8)
    ax.set_ylabel(literal(fit.names[k]))
    return axis.finish(ax, mean)


def probability(
    fit: DiagnosedFit, hypothesis: str, *, threshold: float = 0.975, ax: Any = None
) -> Any:
    """The probability of a hypothesis along the rule's setting, with its tipping points."""
    claim = parse(hypothesis, fit.names)
    ax, axis = prepared(ax), SettingAxis(fit, fit.tipping_points(hypothesis, threshold))
    chances = read(axis.fits, lambda fit: claim.probability(fit.posterior))
    ax.plot(axis.x, chances, color=BLUE)
    ax.axhline(threshold, color=GREY, lw=0.8, label=f"threshold {threshold:g}")
    ax.set_ylabel(literal(f"P({claim.text})"))
    return axis.finish(ax, chances)


def densities(fit: DiagnosedFit, parameter: str | None = None, *, ax: Any = None) -> Any:
    """A parameter's marginal density at five points from one end of the setting to the other."""
    k, ax, sweep = _position(fit, parameter), prepared(ax), fit._sweep
    positions = SettingAxis(fit).spaced(5)
    fits = sweep.fits_at(positions)

    def outline(fit: DiagnosedFit) -> np.ndarray:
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
        lead = "" if np.isnan(radii[j]) else f"r = {number(radii[j], 2)}, "
        lead = lead if sweep.path else f"{sweep.dial.label} = {share(own[j])}, "
        ax.plot(*curve, color=color, label=f"{lead}a0 = {number(a0[j], 2)}")
    ax.set(xlabel=literal(fit.names[k]), ylabel="posterior density", ylim=(0, None))
    return legend(ax)


def forest(
    fit: DiagnosedFit | Report, parameters: Sequence[str] | str | None = None, *, ax: Any = None
) -> Any:
    """Means and intervals under no, the chosen and full borrowing; as ratios, where they are.

    A `Report` brings its own level, and the rules that it compares.
    """
    report = fit if isinstance(fit, Report) else fit.report()
    fit, ax = report.fit, prepared(ax)
    given = [parameters] if isinstance(parameters, str) else parameters or effects(fit)
    names = [fit.names[Parameter.named(name, fit.names).index] for name in given]
    ratios = set(names) <= set(ratio_names(fit))
    keys = ("ratio", "ratio_lower", "ratio_upper") if ratios else ("mean", "lower", "upper")
    ticks = {}
    for group, name in enumerate(names):
        for index, record in enumerate(report.shown):
            y = group * (len(report.shown) + 1) + index
            point, *interval = (record.parameters[name][key] for key in keys)
            color = GREY if record.borrowing in ("none", "full") else BLUE
            ax.hlines(y, *interval, color=color)
            ax.plot(point, y, "o", color=color, ms=5)
            ticks[y] = f"{name}: " * (len(names) > 1) + describe(record)
    ax.set_yticks(list(ticks), list(map(literal, ticks.values())))
    ax.set(xscale="log" if ratios else "linear", ylim=(max(ticks) + 0.7, -0.7))
    if ratios or ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(1 if ratios else 0, color=GREY, lw=0.8, ls=":")
    if ratios:
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(_minor_ratio(*ax.get_xlim()))
    what = ratio_kind(fit) if ratios else "posterior mean"
    lead = f"{names[0]}: " if len(names) == 1 else ""
    ax.set_xlabel(literal(f"{lead}{what} and {100 * report.level:g}% interval"))
    return ax


def curves(fit: DiagnosedFit | Report, data: Any, column: str, *, ax: Any = None) -> Any:
    """A regression at its posterior mean coefficients, against one numeric column of `data`.

    The other columns stay at their median or commonest value, and any offset at 0. The points
    are the rows of `data`, except for survival, where the curve is a hazard ratio.
    """
    report = fit if isinstance(fit, Report) else fit.report()
    model, coding = report.fit.model, report.fit.description.coding
    if not isinstance(model, Regression):
        raise JaxpostError("Fitted curves need a Regression. For other models, use densities.")
    covariates = coding.covariates(data)
    numeric = [name for name, x in covariates.items() if isinstance(x, np.ndarray) and len(x)]
    name = numeric[Parameter.named(column, numeric).index]
    typical = {
        key: np.quantile(x, 0.5, method="lower") if key in numeric else pd.Series(x).mode()[0]
        for key, x in covariates.items()
    }
    grid = np.linspace(covariates[name].min(), covariates[name].max(), 200)
    x = coding.matrix(pd.DataFrame(typical | {name: np.append(grid, typical[name])}))[0]
    ax, survival = prepared(ax), model.outcome == "survival"
    links = {
        "real": np.positive,
        "binary": special.ndtr if model.family == "probit" else special.expit,
    }
    for record, color in zip(report.shown, shades(len(report.shown)), strict=True):
        # A piecewise hazard has no intercept, which cancels from a hazard ratio anyway.
        eta = x @ [record.parameters.get(key, {"mean": 0})["mean"] for key in coding.names]
        fitted = links.get(model.outcome, np.exp)(eta[:-1] - survival * eta[-1])
        ax.plot(grid, fitted, color=color, label=literal(describe(record)))
    if not survival:
        rows = coding.rows(data)
        scale = np.exp(rows.offset) if model.outcome in ("count", "positive") else rows.trials
        y = (
            rows.y - rows.offset
            if model.outcome == "real"
            else rows.y / np.where(scale, scale, np.nan)
        )
        ax.plot(covariates[name], y, ".", color=RED, alpha=0.5, rasterized=True, label="data")
    against = f"hazard ratio against {name} = {number(typical[name])}"
    ax.set(xlabel=literal(name), ylabel=literal(against if survival else coding.response))
    return legend(ax)


def _position(fit: DiagnosedFit, parameter: str | None) -> int:
    return Parameter.named(effects(fit)[0] if parameter is None else parameter, fit.names).index


def _minor_ratio(low: float, high: float) -> Any:
    """Within a decade or two, powers of ten are too few to read an axis by."""
    digits = "23456" if high < 5 * low else "25" if high < 300 * low else ""
    return lambda x, _: f"{x:g}" if f"{x:e}"[0] in digits else ""
