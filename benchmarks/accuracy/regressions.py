"""Fit awkward but ordinary regressions, and compare them with reference posteriors.

Each number is the worst over the parameters. `benchmarks.accuracy.reference` makes the references.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

import jaxpost as jp

Table = dict[str, np.ndarray]

REFERENCES = Path(__file__).with_suffix(".json")
LEVELS = np.array([0.001, 0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975, 0.999])


class Case(NamedTuple):
    """Every column is a predictor, apart from `y`, `time`, `event` and `exposure`."""

    family: str
    prior: str | float
    """Flat, weak, or the sd of a normal around 0 for each coefficient."""
    a0: float
    historical: Table
    current: Table

    @property
    def predictors(self) -> list[str]:
        return [name for name in self.current if name not in ("y", "time", "event", "exposure")]

    @property
    def formula(self) -> str:
        outcome = "Surv(time, event)" if "time" in self.current else "y"
        offset = ["offset(log(exposure))"] * ("exposure" in self.current)
        return f"{outcome} ~ {' + '.join(self.predictors + offset)}"

    @property
    def checksum(self) -> float:
        """Shows whether the data are still those of the reference."""
        columns = [*self.historical.values(), *self.current.values()]
        codes = [
            np.unique(x, return_inverse=True)[1] if x.dtype.kind == "U" else x for x in columns
        ]
        return self.a0 + sum(float(x @ np.linspace(1, 2, len(x))) for x in codes)


def _subjects(rng: Generator, n: int, treated: bool, extra: int = 0) -> tuple[Table, np.ndarray]:
    """Predictors in their own units, and their effect. The extra ones are correlated."""
    table = {"treat": np.arange(n) % 2 * treated, "age": rng.normal(60, 10, n).round()}
    effect = -0.6 * table["treat"] + 0.04 * (table["age"] - 60)
    common = rng.normal(size=n)
    for k in range(extra):
        z = 0.6 * common + 0.8 * rng.normal(size=n)
        table[f"x{k + 1}"] = x = (z.round(2), 1 * (z > 0.8), np.exp(0.6 * z).round(2))[k % 3]
        effect = effect + 0.4 * (-1) ** k * x
    return table, effect


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return 1 * (np.argsort(np.argsort(-values)) < count)


def _add_rare_level(rng: Generator, table: Table, events: int) -> None:
    """Twelve rows are in region c, and have that many events among them."""
    table["region"] = rng.choice(["a", "b"], len(table["y"]))
    table["region"][:12], table["y"][:12] = "c", np.arange(12) < events


def _binary(
    rng: Generator, n: int, treated: bool, share: float, extra: int = 0, rare: int | None = None
) -> Table:
    table, effect = _subjects(rng, n, treated, extra)
    table["y"] = _largest(effect + rng.logistic(size=n), round(share * n))
    if rare is not None:
        _add_rare_level(rng, table, rare * treated)
    return table


def _sites(rng: Generator, n: int, treated: bool) -> Table:
    """Thirty sites of uneven size. One subject in six has an event, and some sites have none."""
    site, treat = (
        np.append(np.arange(30), rng.integers(30, size=n - 30)),
        np.arange(n) % 2 * treated,
    )
    latent = 0.7 * np.sin(site) - 0.6 * treat + rng.logistic(size=n)
    labels = np.array([f"s{k + 1:02}" for k in site])
    return {"treat": treat, "site": labels, "y": _largest(latent, n // 6)}


def _rare_counts(rng: Generator, n: int, treated: bool) -> Table:
    table, effect = _subjects(rng, n, treated)
    table["exposure"] = rng.uniform(0.5, 3, n).round(1)
    table["y"] = rng.poisson(0.1 * table["exposure"] * np.exp(effect))
    _add_rare_level(rng, table, treated)
    return table


def _overdispersed(rng: Generator, n: int, treated: bool) -> Table:
    """So mildly that the dispersion's posterior reaches down to 0."""
    table, effect = _subjects(rng, n, treated)
    return table | {"y": rng.poisson(2 * np.exp(effect) * rng.gamma(4, 1 / 4, n))}


def _costs(rng: Generator, n: int, treated: bool) -> Table:
    table, effect = _subjects(rng, n, treated)
    return table | {"y": np.ceil(3000 * np.exp(effect) * rng.gamma(1.5, 1 / 1.5, n))}


def _days(rng: Generator, n: int, treated: bool, share: float, shape: float = 1.0) -> Table:
    """Follow-up is one to two years, and that share of the subjects have an event in it."""
    table, effect = _subjects(rng, n, treated)
    follow_up = rng.uniform(365, 730, n)
    ratio = (rng.exponential(size=n) * np.exp(-effect)) ** (1 / shape) / follow_up
    ratio /= np.quantile(ratio, share)
    return table | {"time": np.ceil(follow_up * np.minimum(ratio, 1)), "event": 1 * (ratio < 1)}


def _measurements(rng: Generator, n: int, treated: bool) -> Table:
    table, effect = _subjects(rng, n, treated)
    return table | {"y": (3 + 2 * effect + rng.normal(size=n)).round(2)}


def _case(seed, family, prior, a0, make, sizes, **options) -> Case:
    """History has controls only."""
    rng = default_rng(seed)
    historical, current = (make(rng, n, k == 1, **options) for k, n in enumerate(sizes))
    return Case(family, prior, a0, historical, current)


CASES = {
    "logistic-rare-events": _case(1, "binomial", "flat", 0.5, _binary, (100, 200), share=0.05),
    "logistic-one-event-level": _case(
        2, "binomial", "flat", 0.5, _binary, (100, 150), share=0.2, rare=1
    ),
    "logistic-no-event-level": _case(
        3, "binomial", "weak", 0.3, _binary, (100, 150), share=0.2, rare=0
    ),
    "logistic-7": _case(4, "binomial", "flat", 0.5, _binary, (80, 150), share=0.15, extra=4),
    "logistic-12": _case(5, "binomial", "weak", 0.5, _binary, (100, 200), share=0.15, extra=9),
    "logistic-30-sites-a": _case(6, "binomial", "weak", 0.5, _sites, (60, 300)),
    "logistic-30-sites-b": _case(7, "binomial", "weak", 0.2, _sites, (60, 300)),
    "probit-rare-events": _case(8, "probit", "weak", 0.5, _binary, (100, 200), share=0.05),
    "poisson-one-event-level": _case(9, "poisson", "flat", 0.7, _rare_counts, (60, 100)),
    "negative-binomial": _case(10, "negative_binomial", "weak", 0.5, _overdispersed, (40, 60)),
    "gamma-small": _case(11, "gamma", "weak", 0.4, _costs, (15, 20)),
    "exponential-censored": _case(12, "exponential", "flat", 0.5, _days, (60, 100), share=0.1),
    "weibull-days": _case(13, "weibull", "flat", 0.5, _days, (40, 60), share=0.7, shape=2.5),
    "weibull-days-censored": _case(
        14, "weibull", "flat", 0.5, _days, (80, 120), share=0.1, shape=1.5
    ),
    "piecewise-censored": _case(
        15, "piecewise_exponential", "weak", 0.5, _days, (80, 150), share=0.1
    ),
    "gaussian-unknown-sigma": _case(16, "gaussian", 2.0, 0.5, _measurements, (10, 12)),
}


class Errors(NamedTuple):
    mean: float
    """In sds."""
    sd: float
    """Relative."""
    probability: float
    """Of the cdf at the reference's quantiles."""
    tail: float
    """Of the mass beyond either end of the 99.8% interval."""


def reference(name: str) -> dict:
    found = json.loads(REFERENCES.read_text("utf-8"))[name]
    if not np.isclose(found["checksum"], CASES[name].checksum, rtol=1e-10, atol=0):
        raise ValueError(f"The data of {name} changed. Run python -m benchmarks.accuracy.reference")
    return {key: np.array(value) for key, value in found.items()}


def model(case: Case) -> "jp.models.Regression":
    prior = case.prior if isinstance(case.prior, str) else jp.Normal(0.0, case.prior)
    return jp.models.Regression(case.formula, case.family, prior=prior)


def worst_errors(name: str, forgiven: float = 0.0) -> Errors:
    """Fit a case. Each error first loses `forgiven` of the reference's standard errors."""
    case, truth = CASES[name], reference(name)
    fit = jp.borrow(model(case), case.historical, case.current, jp.rules.Fixed(case.a0))
    if list(fit.names) != truth["names"].tolist():
        raise ValueError(f"The parameters of {name} are {fit.names}, not {truth['names']}.")
    gaps = {
        "mean": (np.asarray(fit.posterior.mean) - truth["mean"]) / truth["sd"],
        "sd": np.asarray(fit.posterior.sd) / truth["sd"] - 1,
        "cdf": np.asarray(fit.posterior.cdf(truth["quantiles"])) - LEVELS[:, None],
    }
    mean, sd, cdf = (np.abs(gap) - forgiven * truth[f"{key}_se"] for key, gap in gaps.items())
    return Errors(*(float(np.max(x, initial=0)) for x in (mean, sd, cdf, cdf[[0, -1]])))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy.regressions", description=__doc__
    )
    parser.add_argument("-k", default="", metavar="PATTERN", help="only cases that match")
    options = parser.parse_args()
    print("| case | parameters | mean, in sds | sd, relative | probability | tail mass | seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in filter(re.compile(options.k).search, CASES):
        start = time.perf_counter()
        try:
            cells = [f"{error:.1e}" for error in worst_errors(name)]
        except jp.JaxpostError:
            cells = ["refused", "", "", ""]
        row = name, str(len(reference(name)["names"])), *cells, f"{time.perf_counter() - start:.1f}"
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
