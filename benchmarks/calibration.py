"""Simulation-based calibration of the regression and survival posteriors.

If parameters are drawn from the prior and data from the model, then each true value's rank in its
posterior, `posterior.cdf(truth)`, is uniform. That holds at a0 = 0 and a0 = 1, which are Bayes's
rule. It also holds among the data sets that are answered, because refusals depend on data alone.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator
from scipy import special, stats

import jaxpost as jp

Columns = dict[str, np.ndarray]

A0 = (0.0, 1.0)
COEFFICIENT_SD = 1.0
LOG_SHAPE_SD = 2.5
PRECISION_SHAPE, PRECISION_RATE = 2.0, 2.0
BREAKS = (0.3, 1.0)
SLOPES = ("treat", "x", "z")
_POSITIVE = ("size", "time")


def _censored(rng: Generator, times: np.ndarray) -> Columns:
    follow_up = rng.uniform(0.5, 3.0, len(times))
    return {"time": np.minimum(times, follow_up), "event": 1.0 * (times <= follow_up)}


def _piecewise_times(rng: Generator, log_hazards: np.ndarray) -> np.ndarray:
    """Start a fresh exponential clock in each interval, and take the first that rings in it."""
    rings = np.append(0, BREAKS) + rng.exponential(np.exp(-log_hazards))
    return np.where(rings <= np.append(BREAKS, np.inf), rings, np.inf).min(1)


def _log_normal(rng: Generator) -> list[float]:
    return [rng.lognormal(0, LOG_SHAPE_SD)]


def _sigma(rng: Generator) -> list[float]:
    return [rng.gamma(PRECISION_SHAPE, 1 / PRECISION_RATE) ** -0.5]


class Case(NamedTuple):
    """A family, with a simulator that shares no code with jaxpost."""

    family: str
    response: str
    outcomes: Callable[..., Columns]
    """From a generator, the linear predictors, and the further parameter if there is one."""
    further: Callable[[Generator], list[float]] = lambda rng: []
    intercepts: int = 1
    options: tuple[tuple[str, Any], ...] = ()

    def model(self) -> jp.models.Regression:
        formula, prior = f"{self.response} ~ {' + '.join(SLOPES)}", jp.Normal(0, COEFFICIENT_SD)
        return jp.models.Regression(formula, self.family, prior=prior, **dict(self.options))

    def truth(self, rng: Generator) -> np.ndarray:
        coefficients = rng.normal(0, COEFFICIENT_SD, self.intercepts + len(SLOPES))
        return np.append(coefficients, self.further(rng))

    def study(self, rng: Generator, truth: np.ndarray, size: int) -> Columns:
        intercepts, slopes, further = np.split(truth, np.cumsum([self.intercepts, len(SLOPES)]))
        columns = np.arange(size) % 2.0, rng.normal(size=size), rng.exponential(size=size) - 1
        eta = (slopes @ columns)[:, None] + intercepts
        return dict(zip(SLOPES, columns, strict=True)) | self.outcomes(rng, eta.squeeze(), *further)


_SURVIVAL = "Surv(time, event)"
CASES = {
    "gaussian, known σ": Case(
        "gaussian", "y", lambda rng, eta: {"y": rng.normal(eta, 0.7)}, options=(("sigma", 0.7),)
    ),
    "gaussian": Case(
        "gaussian",
        "y",
        lambda rng, eta, sigma: {"y": rng.normal(eta, sigma)},
        _sigma,
        options=(("precision_prior", jp.Gamma(PRECISION_SHAPE, PRECISION_RATE)),),
    ),
    "binomial": Case("binomial", "y", lambda rng, eta: {"y": rng.binomial(1, special.expit(eta))}),
    "probit": Case("probit", "y", lambda rng, eta: {"y": 1 * (rng.normal(eta) > 0)}),
    "poisson": Case("poisson", "y", lambda rng, eta: {"y": rng.poisson(np.exp(eta))}),
    "negative_binomial": Case(
        "negative_binomial",
        "y",
        lambda rng, eta, alpha: {"y": rng.poisson(rng.gamma(1 / alpha, alpha * np.exp(eta)))},
        _log_normal,
    ),
    "gamma": Case(
        "gamma",
        "size",
        lambda rng, eta, shape: {"size": rng.gamma(shape, np.exp(eta) / shape)},
        _log_normal,
    ),
    "exponential": Case(
        "exponential", _SURVIVAL, lambda rng, eta: _censored(rng, rng.exponential(np.exp(-eta)))
    ),
    "weibull": Case(
        "weibull",
        _SURVIVAL,
        lambda rng, eta, shape: _censored(rng, rng.exponential(np.exp(-eta)) ** (1 / shape)),
        _log_normal,
    ),
    "piecewise_exponential": Case(
        "piecewise_exponential",
        _SURVIVAL,
        lambda rng, eta: _censored(rng, _piecewise_times(rng, eta)),
        intercepts=len(BREAKS) + 1,
        options=(("breaks", BREAKS),),
    ),
}


def simulate(case: Case, rng: Generator, size: int) -> tuple[np.ndarray, Columns, Columns]:
    """The truth and two studies, drawn again if a tiny shape makes a positive outcome underflow."""
    while True:
        truth = case.truth(rng)
        with np.errstate(over="ignore"):
            old, new = (case.study(rng, truth, size) for _ in range(2))
        if all(np.min(study.get(key, 1)) > 1e-300 for study in (old, new) for key in _POSITIVE):
            return truth, old, new


def ranks(case: Case, rng: Generator, size: int, count: int, tol: float | None) -> np.ndarray:
    """Of shape (count, a0, parameter), and NaN where a fit is refused."""
    model, rule, found = case.model(), jp.rules.Fixed(A0), []
    for _ in range(count):
        truth, old, new = simulate(case, rng, size)
        found.append(jp.borrow(model, old, new, rule, tol=tol, throw=False).posterior.cdf(truth))
    return np.array(found)


def uniformity(found: np.ndarray) -> float:
    """The least p-value of two tests on each a0 and parameter, times the number of tests.

    Kolmogorov and Smirnov's sees a shift. The squares of the normal scores see a wrong width.
    """
    shift = stats.kstest(found, stats.uniform.cdf, axis=0, nan_policy="omit").pvalue
    squares = special.ndtri(found.clip(1e-6, 1 - 1e-6)) ** 2
    below = stats.chi2.cdf(np.nansum(squares, 0), np.isfinite(found).sum(0))
    p_values = np.stack([shift, 2 * np.minimum(below, 1 - below)])
    return min(p_values.min() * p_values.size, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default, all")
    parser.add_argument("--count", type=int, default=200, help="data sets of each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 30], help="rows in a study")
    parser.add_argument("--tol", type=float, help="by default, that of `borrow`")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    print("| family | rows in a study | posteriors | refused | in the 95% interval | p |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.cases or CASES:
        for size in options.sizes:
            rng = np.random.default_rng([options.seed, size, list(CASES).index(name)])
            found = ranks(CASES[name], rng, size, options.count, options.tol)
            refused = np.isnan(found).any(-1)
            inside = np.mean(np.abs(found[~refused] - 0.5) < 0.475)
            row = f"{refused.size:,} | {refused.sum()} | {inside:.1%} | {uniformity(found):.2f}"
            print(f"| {name} | {size} | {row} |", flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main()
