"""The values of a rule's setting at which a claim is gained or lost."""

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.failures import general
from jaxpost.borrowing.sweep import Sweep, read
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision, require_probability
from jaxpost.estimands.estimand import Parameter
from jaxpost.estimands.hypothesis import parse
from jaxpost.numerics.newton import newton
from jaxpost.rules.rule import Rule
from jaxpost.runtime.boundary import run_on_host
from jaxpost.status import Status


class TippingPoint(NamedTuple):
    """A value of the rule's own setting at which the hypothesis has the threshold's probability.

    Attributes:
        r: its radius. NaN for a mixture, or if there is no posterior to measure it from.
        a0: history's exponent there, as in `Fit.a0`.
        borrowed: the historical subjects that this amounts to.
        gained: whether the claim holds beyond this point: toward a radius's target, and otherwise
            toward more borrowing.
        setting: the name of the setting, such as `"r"`, `"a0"` or `"weight"`.
        value: the setting's value.
        rule: the rule with that value, for `Fit.refit`.
    """

    r: float
    a0: float | list[float]
    borrowed: float
    gained: bool
    setting: str
    value: float
    rule: Rule


def decision_on(names: Sequence[str], hypothesis: str, threshold: float) -> Decision[Parameter]:
    """Its tie is so narrow that it does not move a tipping point."""
    require_probability(threshold, "threshold")
    return Decision(parse(hypothesis, names), threshold, tie=1e-12)


def tipping_points(sweep: Sweep, decision: Decision[Parameter]) -> list[TippingPoint]:
    excess = functools.partial(_excess, decision)
    if not sweep.may_cross(lambda fit: excess([fit]) > 0):
        return []
    found, dial, points = excess(sweep.fits), sweep.dial, []
    for step in np.flatnonzero(np.diff(found > 0)):
        gap = slice(step, step + 2)
        position = _crossing(sweep, excess, sweep.positions[gap], found[gap])
        fits = sweep.fits_at(position)
        r, value = sweep.radii(fits).item(), sweep.values_at(position, fits).item()
        a0, borrowed = (read(fits, attrgetter(key))[0].tolist() for key in ("a0", "borrowed"))
        gained = bool(found[step + 1] > 0)
        points.append(TippingPoint(r, a0, borrowed, gained, dial.name, value, dial.rule_at(value)))
    return points


def _crossing(
    sweep: Sweep, excess: Callable[[list[BaseFit]], np.ndarray], gap: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Newton's method with the secant's slope, in units where the gap and the rise are 1."""
    rise = ends[1] - ends[0]
    seen: list[tuple[Array | float, Array]] = [(0.0, ends[0] / rise)]

    def position(u: Array) -> np.ndarray:
        return gap[:1] + u * (gap[1] - gap[0])

    def evaluate(u: Array) -> tuple[Array, Array, None]:
        fits = sweep.fits_at(position(u))
        miss = excess(fits)[0]
        # To go far below the quadrature's own error would only chase its noise.
        value = 0.0 * miss if abs(miss) < 0.01 * np.max(fits[0].error) else miss / rise
        seen.append((u, value))
        return value, (value - seen[-2][1]) / (u - seen[-2][0]), None

    start = -ends[0] / rise
    return position(run_on_host(lambda: newton(evaluate, start, tolerance=1e-6, low=0, high=1)[0]))


def _excess(decision: Decision[Parameter], fits: list[BaseFit]) -> np.ndarray:
    probability = read(fits, lambda fit: decision.hypothesis.probability(fit.posterior))
    if np.isnan(probability).any():
        failed = max(fits, key=lambda fit: np.max(fit.status))
        why = general(failed, Status(np.max(failed.status) or Status.INACCURATE))
        raise JaxpostError(f"The search for tipping points met a fit that failed. {why}")
    return decision.excess(probability)
