"""No answer depends on the unit of time, of the outcome or of a covariate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxpost as jp
from jaxpost import rules
from jaxpost.borrowing.reading import read
from jaxpost.models import Regression

OUTCOMES = {
    "gaussian": "y ~",
    "binomial": "event ~",
    "probit": "event ~",
    "poisson": "count ~ offset(log(time)) +",
    "negative_binomial": "count ~ offset(log(time)) +",
    "gamma": "time ~",
    "exponential": "Surv(time, event) ~",
    "weibull": "Surv(time, event) ~",
    "piecewise_exponential": "Surv(time, event) ~",
    "cloglog": "event ~ offset(log(time)) +",
    "lognormal": "Surv(time, event) ~",
}


def studies(rng):
    """History holds controls only."""
    x, treat = rng.normal(size=90), np.append(np.zeros(40), np.arange(50) % 2)
    time = rng.weibull(1.5, 90) * np.exp(0.4 * treat - 0.2 * x)
    columns = {
        "y": np.log(time),
        "count": rng.poisson(rng.gamma(2, 2 * time)),
        "event": 1 * (rng.random(90) < 0.6),
    }
    frame = pd.DataFrame({"x": x, "treat": treat, "time": time, **columns})
    return frame[:40], frame[40:]


def other_units(rng, frames):
    """The studies in random units and from random origins, and the new unit of the outcome."""
    time, x, y = 10 ** (rng.choice([-1, 1], 3) * rng.uniform(2, 9, 3))
    origins = rng.uniform(-1000, 1000, 2)
    return [
        d.assign(time=time * d.time, x=x * (d.x + origins[0]), y=y * (d.y + origins[1]))
        for d in frames
    ], y


@pytest.mark.parametrize("prior", ["flat", "weak"])
@pytest.mark.parametrize("family", OUTCOMES)
def test_a_treatment_effect_ignores_units(family, prior):
    model = Regression(f"{OUTCOMES[family]} treat + x", family, prior=prior, breaks=2)
    rng = np.random.default_rng(list(OUTCOMES).index(family))
    frames = studies(rng)
    moved, unit = other_units(rng, frames)
    plain, other = (jp.borrow(model, *d, rules.Radius(0.1)) for d in (frames, moved))
    k, unit = plain.names.index("treat"), unit if family == "gaussian" else 1.0
    f, g = plain.posterior, other.posterior
    assert_allclose(other.a0, plain.a0, atol=0.001)
    assert_allclose([g.mean[k] / unit, g.sd[k] / unit], [f.mean[k], f.sd[k]], atol=0.002 * f.sd[k])


@pytest.mark.parametrize(
    "terms",
    [
        "0 + C(treat) + x",
        "treat * x",
        "0 + C(treat) + C(treat):x",
        "treat + x + I(x^2)",
        "C(treat) + x + treat:x + I(x^2 / 100)",
    ],
)
@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "gamma", "weibull", "cloglog", "lognormal"]
)
@pytest.mark.parametrize("current", [50, 0])
def test_the_weak_prior_of_each_linear_predictor_ignores_units(family, terms, current):
    model = Regression(f"{OUTCOMES[family]} {terms}", family, prior="weak")
    model = model if family != "gaussian" else Regression(model.formula, "gaussian", 1.0, "weak")
    rng = np.random.default_rng(len(terms))
    new = studies(rng)[1]
    frames = new, new[:current]

    def predictors(frames):
        """The prior's mean and covariance, for the part of the model that has no unit."""
        (prior, *_), rows = read(model, *frames)[0].terms, model.encode({"all": frames[0]})[1][0]
        normal = prior.parts[0] if hasattr(prior, "parts") else prior
        root = np.linalg.solve(normal.rows.T, rows.x.T).T
        mean = root @ normal.targets + rows.offset
        if family == "gaussian":
            return (mean - rows.y) / rows.y.std(), root @ root.T / rows.y.var()
        if family == "weibull":  # The log cumulative hazard at the row's time, for a shape of 3.
            mean += 3 * (np.log(rows.y) - rows.x @ prior.shift[:-1])
        return mean - (np.log(rows.y) if family in ("gamma", "lognormal") else 0), root @ root.T

    for plain, other in zip(*map(predictors, (frames, other_units(rng, frames)[0])), strict=True):
        assert_allclose(other, plain, atol=1e-5)


@pytest.mark.parametrize("unit", [1 / 12, 1.0, 30.4375], ids=["years", "months", "days"])
def test_a_weak_weibull_matches_quadrature(unit):
    times = np.array([14, 19, 22, 25, 27, 30, 33, 36, 20, 26, 30, 34, 37, 41, 45, 48])
    times = np.append(times, [15, 20, 23, 26, 29, 32, 35, 38])
    event, treat = 1 * (np.arange(24) % 8 < 7), np.repeat([0, 1, 0], 8)
    frame = pd.DataFrame({"time": unit * times, "event": event, "treat": treat})
    model = Regression("Surv(time, event) ~ treat", "weibull", prior="weak")
    f = jp.borrow(model, frame[16:], frame[:16], rules.Fixed(0.5)).posterior

    log_time, weight = np.log(times) - np.log(times[:16]).mean(), np.repeat([1, 0.5], [16, 8])
    level, effect, log_shape = np.meshgrid(
        *(np.linspace(*ends, 61) for ends in [(-3, 1.5), (-5, 2.5), (-0.2, 2.4)]), sparse=True
    )
    typical = np.log(14.5 / np.exp(log_time[:16]).sum())
    log_density = -((level - typical) ** 2 + (effect / 2) ** 2 + log_shape**2) / 2 / 2.5**2
    for w, d, arm, t in zip(weight, event, treat, log_time, strict=True):
        log_cumulative = level + effect * (arm - 0.5) + np.exp(log_shape) * t
        log_density = log_density + w * (d * (log_cumulative + log_shape) - np.exp(log_cumulative))
    mass = special.softmax(log_density)
    expected = [(mass * effect).sum(), (mass * np.exp(log_shape)).sum()]
    assert_allclose((f.mean[1:] - expected) / f.sd[1:], 0, atol=0.002)


@pytest.mark.parametrize("prior", ["flat", "weak"])
def test_a_lognormal_matches_quadrature(prior):
    frames = studies(np.random.default_rng(0))
    model = Regression("Surv(time, event) ~ treat + x", "lognormal", prior=prior)
    f = jp.borrow(model, *(d.assign(time=730 * d.time) for d in frames), rules.Fixed(0.5)).posterior

    # The trapezoid rule, on axes of its own: the level at the current means, the slopes, log σ.
    new, axis = frames[1], np.linspace(-1, 1, 25)
    level, effect, slope, log_sigma = np.meshgrid(0.2 + axis, 2 * axis, axis, axis, sparse=True)
    log_density = -((log_sigma / 2.5) ** 2) / 2
    if prior == "weak":
        gaps = level - np.log(new.time).mean(), effect / 2, slope * new.x.std(ddof=0)
        log_density = log_density - sum(gap**2 for gap in gaps) / 2 / 2.5**2
    for weight, frame in zip((0.5, 1), frames, strict=True):
        for row in frame.itertuples():
            eta = level + effect * (row.treat - 0.5) + slope * (row.x - new.x.mean())
            z = (np.log(row.time) - eta) / np.exp(log_sigma)
            own = -(z**2) / 2 - log_sigma if row.event else special.log_ndtr(-z)
            log_density = log_density + weight * own
    mass = special.softmax(log_density)
    expected = [(mass * value).sum() for value in (effect, slope, np.exp(log_sigma))]
    assert_allclose((f.mean[1:] - expected) / f.sd[1:], 0, atol=0.002)


@pytest.mark.parametrize("days", [[30, 365, 730, 90], [7, 14, 28, 21], [9.5, 60.1, 33.3, 2.2]])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_an_exposure_without_its_log_is_refused(family, days):
    table = {"count": [1, 5, 9, 2], "days": days}
    with pytest.raises(jp.JaxpostError, match=r"offset\(days\).*offset\(log\(days\)\)"):
        jp.borrow(Regression("count ~ offset(days)", family), table, table, rules.Fixed(0.5))
    logs = table | {"days": np.log(days)}
    assert read(Regression("count ~ offset(days)", family), logs, logs)[1].names[0] == "Intercept"
