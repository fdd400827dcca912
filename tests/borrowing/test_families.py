"""Awkward but ordinary regressions of every family, against references without jaxpost code."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxpost as jp
from benchmarks.accuracy.reference import Posterior, summarize
from benchmarks.accuracy.regressions import CASES, LEVELS, Case, model, reference, worst_errors
from jaxpost.borrowing.reading import read

TAIL = 0.0003


def targets(name):
    """For a mean, in sds, and for any marginal probability."""
    size = len(reference(name)["names"])
    return 0.002 if size <= 6 else 0.02, 0.001 if size <= 12 else 0.003


@pytest.mark.parametrize("name", CASES)
def test_a_posterior_matches_its_reference(name):
    errors, (mean, probability) = worst_errors(name, forgiven=3), targets(name)
    assert errors.mean <= mean, errors
    assert errors.probability <= probability, errors
    assert errors.tail <= TAIL, errors


@pytest.mark.parametrize("name", CASES)
def test_a_reference_is_far_finer_than_the_targets(name):
    truth, (mean, probability) = reference(name), targets(name)
    assert truth["mean_se"].max() <= mean / 5
    assert truth["cdf_se"].max() <= probability / 5
    assert truth["cdf_se"][[0, -1]].max() <= TAIL / 5


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("x64")
def test_a_reference_is_of_the_same_density(name):
    case, posterior = CASES[name], Posterior(CASES[name])
    studies, description = read(model(case), case.historical, case.current)
    assert list(description.names) == posterior.names

    @jax.jit
    def log_density(studies, x):
        terms = studies.prior, studies.current, *studies.historical
        prior, current, historical = (jax.vmap(term.log_value)(x) for term in terms)
        return prior + current + case.a0 * historical

    points = np.random.default_rng(0).normal(0, 0.05, (8, len(posterior.names)))
    log_jacobian = points[:, posterior.width :].sum(1)
    found = np.asarray(log_density(studies, posterior.parameters(points))) + log_jacobian
    expected = posterior.log_density(points)
    assert_allclose(np.diff(found), np.diff(expected), atol=1e-12 * np.abs(expected).max())


def weibull_trial(unit=1.0):
    """Times are months, times `unit`. The last subject of each arm is censored."""
    event = np.arange(8) < 7
    old = np.array([15, 20, 23, 26, 29, 32, 35, 38])
    new = np.array([14, 19, 22, 25, 27, 30, 33, 36, 20, 26, 30, 34, 37, 41, 45, 48])
    historical = {"treat": np.zeros(8, int), "time": unit * old, "event": 1 * event}
    current = {"treat": np.repeat([0, 1], 8), "time": unit * new, "event": np.tile(1 * event, 2)}
    return Case("weibull", "flat", 0.5, historical, current)


def weibull_quadrature():
    """The means of treat and shape, and treat's cdf. Given the shape, each arm's rate is gamma."""
    case, log_shape = weibull_trial(), np.linspace(-3, 4, 701)
    data = {key: np.append(case.current[key], case.historical[key]) for key in case.current}
    arms = np.repeat([1, case.a0], [16, 8])[:, None] * np.eye(2)[data["treat"]]
    shape, events = np.exp(log_shape), data["event"] @ arms
    exposures = data["time"] ** shape[:, None] @ arms
    mass = special.softmax(
        events.sum() * log_shape
        + shape * (data["event"] * np.log(data["time"]) @ arms).sum()
        - np.log(exposures) @ events
        - (log_shape / 2.5) ** 2 / 2
    )
    log_ratio = np.log(exposures[:, 1] / exposures[:, 0])

    def cdf(x):
        return mass @ special.betainc(*events[::-1], special.expit(x + log_ratio[:, None]))

    return np.diff(special.digamma(events))[0] - mass @ log_ratio, mass @ shape, cdf


def test_the_references_method_matches_quadrature():
    treat, shape, cdf = weibull_quadrature()
    assert_allclose([treat, shape, *cdf(0)], [-1.096414, 3.777998, 0.980225], rtol=0, atol=1e-6)
    found = summarize(weibull_trial(), np.random.default_rng(0), 2**12)
    found = {key: np.array(value) for key, value in found.items()}
    gaps = (found["mean"][1:] - [treat, shape]) / found["sd"][1:]
    assert np.all(np.abs(gaps) <= 4 * found["mean_se"][1:])
    assert np.all(np.abs(cdf(found["quantiles"][:, 1]) - LEVELS) <= 4 * found["cdf_se"][:, 1])


@pytest.mark.parametrize(
    "unit",
    [1 / 12, 1.0, 30.4375, 730.5, 43830.0],
    ids=["years", "months", "days", "hours", "minutes"],
)
def test_a_weibull_ignores_the_unit_of_time(unit):
    case, (treat, shape, cdf) = weibull_trial(unit), weibull_quadrature()
    fit = jp.borrow(model(case), case.historical, case.current, jp.rules.Fixed(case.a0))
    assert fit.names == ("Intercept", "treat", "shape")
    mean, sd = np.asarray(fit.posterior.mean)[1:], np.asarray(fit.posterior.sd)[1:]
    assert_allclose((mean - [treat, shape]) / sd, 0, atol=0.002)
    assert_allclose(fit.probability("treat < 0"), cdf(0)[0], rtol=0, atol=0.001)


@pytest.mark.parametrize("unit", [1 / 12, 30.4375], ids=["years", "days"])
def test_a_weibull_with_few_events_has_an_exact_intercept(unit):
    time, event = unit * np.array([2, 7, 11, 12, 12, 12]), np.array([1, 1, 1, 0, 0, 0])
    table, model = {"t": time, "e": event}, jp.models.Regression("Surv(t, e) ~ 1", "weibull")
    quantiles = jp.borrow(model, table, table, jp.rules.Fixed(0.25)).posterior.quantile
    # Given the shape, the rate is gamma.
    log_shape, events = np.linspace(-7, 5, 6001), 1.25 * event.sum()
    powers = np.exp(log_shape)[:, None] * np.log(time)
    exposure = special.logsumexp(powers, 1, b=1.25)
    heights = events * (log_shape - exposure) + 1.25 * powers @ event - (log_shape / 2.5) ** 2 / 2
    for q in (0.025, 0.3, 0.7, 0.975):
        below = special.gammainc(events, np.exp(np.minimum(quantiles(q)[0] + exposure, 700)))
        assert_allclose(special.softmax(heights) @ below, q, atol=3e-6)


def test_a_robust_mixture_allows_each_normalizer_its_error():
    rng = np.random.default_rng(2)

    def study(count, treated):
        treat, age, t = (
            np.arange(count) % 2 * treated,
            rng.normal(60, 9, count),
            rng.uniform(0.5, 2, count),
        )
        k = rng.negative_binomial(2, 2 / (2 + 2 * t * np.exp(-treat / 2)))
        rng.gamma(2, np.exp(0.3 * treat))  # Keeps the stream on a trial that lies near the limit.
        return {"treat": treat, "age": age, "t": t, "k": k}

    model = jp.models.Regression(
        "k ~ treat + age + offset(log(t))", "negative_binomial", None, "weak"
    )
    fit = jp.borrow(model, study(60, 0), study(80, 1), jp.rules.RobustMixture())
    assert_allclose(fit.a0, 0.993, atol=0.002)
