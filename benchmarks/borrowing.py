"""Each rule on summary data, from the data to a0 and the posterior's mean, sd and interval"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

import jaxpost as jp
from benchmarks import conjugate
from benchmarks.conjugate import Problem
from benchmarks.harness import Job, Peer
from jaxpost import models, rules

Study = dict[str, Any]
SIGMA, CATEGORIES, STUDIES = 2.0, 3, 4
# These give the data here to 1e-10, and jaxpost's to 1e-13. For 1e-6, 20 nodes would do.
A0_NODES = special.roots_sh_legendre(32)


class Case(NamedTuple):
    """A model, how to draw its data, and how its peer sees them."""

    model: Any
    draw: Callable[[np.random.Generator, np.ndarray, np.ndarray], Any]
    """From the studies' sizes and their true effects, which are about standard normal."""
    family: conjugate.Family
    prior: list[float]
    natural: Callable[[Any], list[Any]]
    vague: Callable[[np.ndarray, Any], np.ndarray]
    """From history's natural parameters, and its data."""

    def row(self, study: Any) -> np.ndarray:
        return np.array(self.natural(study)).T

    def problem(self, old: Any, new: Any) -> Problem:
        history = sum(map(self.row, old)) if isinstance(old, list) else self.row(old)
        vague = self.vague(history, old)
        return Problem(self.family, np.array(self.prior), self.row(new), history, vague)


def _sample_mean(rng: np.random.Generator, n: np.ndarray, effect: np.ndarray) -> Study:
    sd = SIGMA * np.sqrt(rng.chisquare(n - 1) / (n - 1))
    return {"n": n, "mean": rng.normal(effect, SIGMA / np.sqrt(n)), "sd": sd}


def _estimate(rng: np.random.Generator, n: np.ndarray, effect: np.ndarray) -> Study:
    study = _sample_mean(rng, n, effect)
    return {"estimate": study["mean"], "se": study["sd"] / np.sqrt(n), "n": n}


def _counts(rng: np.random.Generator, n: np.ndarray, effect: np.ndarray) -> np.ndarray:
    chances = special.softmax(effect[..., None] * np.linspace(-0.5, 0.5, CATEGORIES), -1)
    return rng.multinomial(n.astype(int), chances) * 1.0


def _squares(s: Study) -> list[Any]:
    n, mean = s["n"], s["mean"]
    return [n, n * mean, (n - 1) * s["sd"] ** 2 + n * mean**2, n]


def _one_event(history: np.ndarray, _: Any) -> np.ndarray:
    exposure = history[..., 1] / (history[..., 0] + 0.5)
    return np.stack([np.ones_like(exposure), exposure], -1)


def _one_subject(history: np.ndarray, study: Study) -> np.ndarray:
    return history / study["n"][..., None]


CASES = {
    "binomial": Case(
        models.Binomial(),
        lambda rng, n, effect: {
            "events": rng.binomial(n.astype(int), special.expit(effect)) * 1.0,
            "n": n,
        },
        conjugate.Proportions(1),
        [1, 1],
        lambda s: [s["events"], s["n"] - s["events"]],
        lambda *_: np.ones(2),
    ),
    "Poisson": Case(
        models.Poisson(),
        lambda rng, n, effect: {"events": rng.poisson(n * np.exp(effect / 2)) * 1.0, "exposure": n},
        conjugate.Rate(),
        [0.5, 0],
        lambda s: [s["events"], s["exposure"]],
        _one_event,
    ),
    "exponential": Case(
        models.Exponential(),
        lambda rng, n, effect: {"events": n, "exposure": rng.gamma(n, np.exp(effect / 2))},
        conjugate.Rate(),
        [0, 0],
        lambda s: [s["events"], s["exposure"]],
        _one_event,
    ),
    "multinomial": Case(
        models.Multinomial(),
        _counts,
        conjugate.Proportions(CATEGORIES),
        [1] * CATEGORIES,
        lambda counts: counts.T,
        lambda *_: np.ones(CATEGORIES),
    ),
    "normal, known σ": Case(
        models.Normal(SIGMA),
        _sample_mean,
        conjugate.Mean(),
        [0, 0],
        lambda s: [s["n"] / SIGMA**2, s["n"] * s["mean"] / SIGMA**2],
        _one_subject,
    ),
    "normal, unknown σ": Case(
        models.Normal(),
        _sample_mean,
        conjugate.MeanAndSigma(),
        [0, 0, 0, 1],
        _squares,
        lambda history, study: _one_subject(history, study) + np.array([0, 0, 0, 2]),
    ),
    "estimate": Case(
        models.Estimate(),
        _estimate,
        conjugate.Mean(),
        [0, 0],
        lambda s: [s["se"] ** -2, s["estimate"] / s["se"] ** 2],
        _one_subject,
    ),
}

# Each with its peer, and the number of data sets in a large batch.
RULES: dict[str, tuple[Any, Callable[[Problem], Any], int]] = {
    "fixed": (rules.Fixed(0.5), lambda p: conjugate.fixed(p, 0.5), 50_000),
    "radius": (rules.Radius(0.1), lambda p: conjugate.radius(p, 0.1), 50_000),
    "empirical Bayes": (rules.EmpiricalBayes(), conjugate.empirical_bayes, 20_000),
    "normalized": (rules.Normalized(), lambda p: conjugate.normalized(p, *A0_NODES), 1_000),
    "robust mixture": (rules.RobustMixture(), lambda p: conjugate.robust_mixture(p, 0.2), 20_000),
}

TRACED = {
    "binomial": "radius",
    "Poisson": "empirical Bayes",
    "exponential": "fixed",
    "multinomial": "fixed",
    "normal, known σ": "normalized",
    "normal, unknown σ": "fixed",
    "estimate": "robust mixture",
}


def draw(case: Case, shape: tuple[int, ...], count: int) -> list[Any]:
    """Studies of 20 to 500 subjects, whose true effects differ by about a standard error."""
    rng = np.random.default_rng(count)
    effect = rng.normal(size=shape)
    sizes = np.round(20 * 25 ** rng.random((count, *shape)))
    return [case.draw(rng, n, effect + rng.normal(0, 0.2, shape)) for n in sizes]


def summaries(model: Any, rule: Any, old: Any, new: Any) -> tuple[Any, ...]:
    fit = jp.borrow(model, old, new, rule)
    return fit.a0, fit.posterior.mean, fit.posterior.sd, *fit.posterior.interval(0.95)


def peer_of(solve: Callable[[Problem], Any], case: Case, old: Any, new: Any) -> list[Peer]:
    def difference(ours: Any, theirs: Any) -> list[float]:
        return [np.abs(np.ravel(x) - np.ravel(y)).max() for x, y in zip(ours, theirs, strict=True)]

    return [Peer("NumPy and SciPy", lambda: solve(case.problem(old, new)), difference=difference)]


def several_studies() -> Iterator[Job]:
    case = CASES["binomial"]
    (new, *old), (more_new, *more_old) = (draw(case, (), 1 + k * STUDIES) for k in (1, 10))
    points = qmc.Sobol(STUDIES, rng=0).random(1024)

    def rows() -> np.ndarray:
        return np.array([case.row(study) for study in old])

    own = {
        "empirical Bayes": lambda p: conjugate.empirical_bayes_of_several(p, rows()),
        "normalized": lambda p: conjugate.normalized_of_several(p, rows(), points),
    }
    for name, (rule, solve, _) in RULES.items():
        yield Job(
            f"{name}, binomial, {STUDIES} studies",
            functools.partial(summaries, case.model, rule),
            (old, new),
            peer_of(own.get(name, solve), case, old, new),
            interfaces=("eager",),
            tenfold=(more_old, more_new),
        )


def interfaces(model: str, rule: str) -> tuple[str, ...]:
    """Each further interface compiles again, so every rule and every model is traced once."""
    return ("eager", "jit", "grad") if TRACED[model] == rule else ("eager",)


def jobs() -> Iterator[Job]:
    for rule_name, (rule, solve, size) in RULES.items():
        for name, case in CASES.items():
            run = functools.partial(summaries, case.model, rule)
            one, many = (tuple(draw(case, shape, 2)) for shape in ((), (size,)))
            title = f"{rule_name}, {name}"
            if name == "binomial":
                yield Job(f"{title}, one", run, one, peer_of(solve, case, *one), ("eager",))
            peers = peer_of(solve, case, *many)
            yield Job(f"{title}, {size:,} data sets", run, many, peers, interfaces(name, rule_name))
    yield from several_studies()
