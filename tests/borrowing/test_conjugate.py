"""Every rule on the models that have closed forms."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import jaxpost as jp
from jaxpost import models, rules

OLD, NEW = {"events": 30, "n": 50}, {"events": 6, "n": 20}
SECOND = {"events": 12, "n": 45}


def log_evidence(a0, studies=(OLD,)):
    a = 1 + sum(w * s["events"] for w, s in zip(a0, studies, strict=True))
    b = 1 + sum(w * (s["n"] - s["events"]) for w, s in zip(a0, studies, strict=True))
    return special.betaln(a + 6, b + 14) - special.betaln(a, b)


@pytest.mark.parametrize(
    ("center", "target", "eta", "a0", "mean"),
    [
        ("current", "historical", 0.7120201886066, 0.2879798113934, 14.47180629457),
        ("historical", "current", 0.5195316858591, 0.5195316858591, 16.83805004784),
        ("pooled", "current", 0.3454478399741, 0.3454478399741, 14.08597459998),
    ],
)
def test_the_three_remarks_of_the_paper(center, target, eta, a0, mean):
    old, new = {"n": 20, "mean": 20}, {"n": 10, "mean": 10}
    fit = jp.borrow(models.Normal(sigma=1), old, new, rules.Radius(100, center, target))
    assert_allclose([fit.eta, fit.a0, fit.posterior.mean], [eta, a0, mean], rtol=1e-10)


def test_the_default_radius_is_a_power_prior_that_moves_the_posterior_by_r():
    fit = jp.borrow(models.Binomial(), OLD, NEW, rules.Radius(0.1))
    assert_allclose(fit.a0, 1 - fit.eta, atol=1e-15)
    f, alone = stats.beta(7 + 30 * fit.a0, 15 + 20 * fit.a0), stats.beta(7, 15)
    assert_allclose(f.expect(lambda x: f.logpdf(x) - alone.logpdf(x)), 0.1, rtol=1e-8)
    assert_allclose(fit.refit(rules.Fixed(fit.a0)).r, 0.1, rtol=1e-9)
    summary = fit.summary().loc["probability"]
    assert_allclose(
        summary[["mean", "sd", "lower", "upper"]], [f.mean(), f.std(), *f.interval(0.95)], rtol=1e-9
    )


def test_exponential_times_of_the_paper():
    rule = rules.Radius(0.5, target="historical")
    fit = jp.borrow(models.Exponential(), np.full(30, 2.0), [1.25] * 12, rule)
    assert_allclose(
        [fit.eta, fit.r_star, fit.posterior.mean],
        [0.6600743761359, 1.300687600484, 0.5980416775862],
        rtol=1e-10,
    )


def test_poisson_with_a_weight_for_each_study():
    table = pd.DataFrame({"events": [20, 9], "exposure": [10, 3]})
    fit = jp.borrow(models.Poisson(), table, [1, 0, 4], rules.Fixed([[0.5, 0.2], [0, 1]]))
    assert_allclose(fit.posterior.mean, [(5.5 + 10 + 1.8) / (3 + 5 + 0.6), 14.5 / 6])
    expected = stats.nbinom(14.5, 6 / 8).logpmf(3)
    assert_allclose(fit.log_predictive({"events": 3, "exposure": 2})[1], expected, rtol=1e-10)


def test_an_unknown_sigma_gives_students_t_and_a_joint_radius():
    rng = np.random.default_rng(0)
    old, new = rng.normal(1, 2, 30), rng.normal(0, 1, 8)
    fit = jp.borrow(models.Normal(), old, new, rules.Radius(fraction=[0, 0.3, 1]))
    for member, data in ((0, new), (2, np.append(old, new))):
        expected = stats.t(len(data) - 1, data.mean(), stats.sem(data))
        assert_allclose(
            np.array(fit.posterior.interval())[:, member], expected.interval(0.95), rtol=1e-9
        )
    mean, log_sigma = np.meshgrid(np.linspace(-9, 9, 601), np.linspace(-3, 4, 301))
    new_fit, old_fit = (
        stats.norm.logpdf(x[:, None, None], mean, np.exp(log_sigma)).sum(0) for x in (new, old)
    )
    f, h = (special.log_softmax(new_fit + a0 * old_fit) for a0 in (fit.a0[1], 0))
    assert_allclose((np.exp(f) * (f - h)).sum(), fit.r[1], rtol=1e-6)
    draws = fit.sample_predictive(jax.random.key(0), shape=3000)[:, 0]
    assert (
        stats.kstest(draws, stats.t(7, new.mean(), new.std(ddof=1) * (9 / 8) ** 0.5).cdf).pvalue
        > 0.01
    )


def test_estimates_and_multinomial_counts():
    old, new = {"estimate": 0.11, "se": 0.05}, {"estimate": 0.44, "se": 0.2}
    fit = jp.borrow(models.Estimate(), old, new, rules.Fixed([0, 0.125, 1]))
    assert_allclose(1 - fit.posterior.cdf(0), [0.986097, 0.971627, 0.996184], atol=1e-6)
    fit = jp.borrow(models.Multinomial(), {"a": 10, "c": 4}, {"a": 1, "b": 2}, rules.Fixed(0.5))
    assert fit.names == ("a", "b", "c")
    assert_allclose(fit.posterior.mean, np.array([7, 3, 3]) / 13)


def test_empirical_bayes_maximizes_the_evidence():
    events = np.array([30, 15, 50])
    fit = jp.borrow(models.Binomial(), {"events": events, "n": 50}, NEW, rules.EmpiricalBayes())
    best = optimize.minimize_scalar(
        lambda a: -log_evidence([a]), bounds=(0, 1), options={"xatol": 1e-10}
    )
    assert_allclose(fit.a0[0], best.x, atol=1e-7)
    assert fit.a0[1:].tolist() == [1, 0]


@pytest.mark.usefixtures("x64")
def test_empirical_bayes_has_implicit_gradients():
    def a0(gap):
        old, new = {"estimate": 0.0, "se": 0.1}, {"estimate": gap, "se": 0.2}
        return jp.borrow(models.Estimate(), old, new, rules.EmpiricalBayes()).a0

    value, slope = jax.jit(jax.vmap(jax.value_and_grad(a0)))(np.array([0.1, 0.5, 300.0]))
    assert_allclose(value, [1, 0.01 / 0.21, 0.01 / (9e4 - 0.04)], rtol=1e-7)
    assert_allclose(slope[:2], [0, -0.01 / 0.21**2], atol=1e-8)


def test_the_normalized_power_prior_ignores_how_history_is_given():
    for history in (OLD, [1] * 30 + [0] * 20):
        fit = jp.borrow(models.Binomial(), history, NEW, rules.Normalized())
        assert_allclose([fit.a0, fit.posterior.mean], [0.3705566666, 0.4281129076], atol=1e-9)

    def mixed(fn, upper=1):
        return integrate.quad(lambda a: np.exp(log_evidence([a])) * fn(a), 0, upper, epsabs=0)[0]

    x, total = fit.posterior.quantile(0.025), mixed(lambda a: 1)
    assert_allclose(
        mixed(lambda a: stats.beta(7 + 30 * a, 15 + 20 * a).cdf(x)) / total, 0.025, rtol=1e-7
    )
    assert_allclose(fit.a0_posterior.cdf(0.3), mixed(lambda a: 1, 0.3) / total, atol=1e-6)


def test_the_normalized_power_prior_of_two_studies():
    fit = jp.borrow(models.Binomial(), [OLD, SECOND], NEW, rules.Normalized(jp.Beta([1, 2], 1)))
    x, w = special.roots_sh_legendre(80)
    a, b = np.meshgrid(x, x, indexing="ij")
    mass = np.outer(w, w) * b * np.exp(log_evidence([a, b], (OLD, SECOND)))
    assert_allclose(fit.a0, [np.average(a, weights=mass), np.average(b, weights=mass)], atol=1e-6)


def test_an_improper_prior_is_normalized_only_where_it_can_be():
    old = {"n": 62, "mean": 7.0548387, "sd": (13.593548 / 61) ** 0.5}
    new = {"n": 16, "mean": 6.906875, "sd": (12.178544 / 15) ** 0.5}
    assert_allclose(
        jp.borrow(models.Normal(), old, new, rules.Normalized()).a0_range, (1 / 62, 1), atol=1e-10
    )
    # The pH example of the R package NPP, by quadrature.
    fit = jp.borrow(models.Normal(precision_prior=jp.Gamma(0.5, 0)), old, new, rules.Normalized())
    assert_allclose([fit.a0, fit.posterior.mean], [0.20589718, 6.9621963], atol=1e-6)


def test_the_robust_mixture_matches_rbest():
    data = {"events": 30, "n": 100}
    fit = jp.borrow(models.Binomial(), data, data, rules.RobustMixture(0.2, a0=0.5))
    f = fit.posterior
    assert_allclose(
        [*f.probabilities, f.mean, f.sd],
        [0.95332527, 0.046674733, 0.30269179, 0.037562499],
        atol=1e-8,
    )
    assert_allclose(
        f.probabilities @ stats.beta([46, 31], [106, 71]).cdf(f.quantile(0.975)), 0.975, rtol=1e-10
    )


def test_no_history_changes_nothing():
    for history in (None, [], {"events": 0, "n": 0}):
        for rule in (rules.Radius(0.1), rules.Normalized(), rules.RobustMixture(0.2, a0=0.5)):
            assert_allclose(jp.borrow(models.Binomial(), history, NEW, rule).posterior.mean, 7 / 22)


def test_calibrations():
    assert_allclose(rules.fraction_by_size(20, 10, 0.5), 1 / 6)
    assert_allclose(rules.fraction_by_size([0, 0, 5], [0, 5, 0]), [0.5, 1, 0])
    assert_allclose(rules.fraction_by_variance([3.0, np.inf], 1.0), [0.75, 1])
    bias = rules.mcculloch_bias(0.1)
    assert_allclose(
        [stats.entropy([0.5, 0.5], [bias, 1 - bias]), rules.mcculloch_radius(bias)], 0.1
    )


@pytest.mark.parametrize(
    ("model", "history", "current", "rule", "message"),
    [
        (
            models.Binomial(jp.Beta(0, 0)),
            None,
            {"events": 0, "n": 20},
            rules.Fixed(0.5),
            "improper",
        ),
        (models.Binomial(), {"events": 9, "n": 5}, NEW, rules.Fixed(0.5), "more events than n"),
        (models.Binomial(), [0, 1, 2], NEW, rules.Fixed(0.5), "0 or 1"),
        (models.Binomial(), {"r": 1, "n": 5}, NEW, rules.Fixed(0.5), "needs"),
        (models.Binomial(), OLD, NEW, rules.Fixed(1.5), "a0 must be from 0 to 1, not 1.5"),
        (models.Binomial(), OLD, NEW, rules.Radius(-1), "r must be at least 0, not -1"),
        (
            models.Binomial(),
            [OLD, SECOND],
            NEW,
            rules.Fixed([0.1, 0.2, 0.3]),
            "each of the 2 studies",
        ),
        (models.Binomial(), OLD, NEW, 0.5, "rule must come from"),
        (models.Normal(), [1.0, np.nan], [1.0, 2.0], rules.Fixed(0.5), "missing"),
        (
            models.Normal(),
            np.ma.array([1.0, 9.0], mask=[0, 1]),
            [1.0, 2.0],
            rules.Fixed(0.5),
            "missing",
        ),
        (models.Normal(), [1.0, 2.0], [3.0], rules.Fixed(0), "improper"),
    ],
)
def test_bad_input(model, history, current, rule, message):
    with pytest.raises(jp.JaxpostError, match=message):
        jp.borrow(model, history, current, rule)


def test_the_core_loads_no_edge_library_and_changes_no_setting():
    program = """
import sys, jax, jaxpost as jp
jp.borrow(jp.models.Binomial(), [0, 1], [1, 1], jp.rules.Fixed(0.5)).posterior.mean
edges = {"pandas", "formulaic", "typer", "rich", "matplotlib"}
print(edges & set(sys.modules), jax.enable_x64.value)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() False\n"


def test_exposure_without_events_is_still_history():
    old, new = {"events": 0, "exposure": 100}, {"events": 10, "exposure": 50}
    fit = jp.borrow(models.Exponential(jp.Gamma(2, 10)), old, new, rules.Normalized())
    x, w = special.roots_sh_legendre(60)
    evidence = (10 + 100 * x) ** 2 / (60 + 100 * x) ** 12
    assert_allclose(fit.a0, np.average(x, weights=w * evidence), atol=1e-9)


def test_a_prior_for_a0_that_piles_up_at_its_ends():
    fit = jp.borrow(models.Binomial(), OLD, NEW, rules.Normalized(jp.Beta(0.1, 0.1)))
    x, w = special.roots_sh_jacobi(200, -0.8, 0.1)
    assert_allclose(fit.a0, np.average(x, weights=w * np.exp(log_evidence([x]))), atol=1e-6)


def test_pandas_labels_are_kept():
    old, new = (pd.Series(list(letters)).value_counts() for letters in ("aaab", "bbbc"))
    fit = jp.borrow(models.Multinomial(), old, new, rules.Fixed(1.0))
    assert dict(zip(fit.names, 11 * fit.posterior.mean, strict=True)) == pytest.approx(
        {"a": 4, "b": 5, "c": 2}
    )
    fit = jp.borrow(models.Binomial(), pd.Series(OLD), pd.Series(NEW), rules.Fixed(0.5))
    assert_allclose(fit.posterior.mean, 22 / 47)


def test_a_robust_mixture_of_estimates_needs_no_sizes():
    old, new = {"estimate": 0, "se": 0.1}, {"estimate": 0.8, "se": 0.2}
    for history, vague_sd in ((old, 10 * 0.2), (old | {"n": 25}, 5 * 0.1)):
        fit = jp.borrow(models.Estimate(), history, new, rules.RobustMixture())
        mass = [0.8, 0.2] * stats.norm.pdf(0.8, 0, np.hypot(0.2, [0.1, vague_sd]))
        assert_allclose(fit.a0, mass[0] / mass.sum(), rtol=1e-10)


def test_empirical_bayes_of_many_studies():
    rng = np.random.default_rng(0)
    studies = [{"events": k, "n": 30} for k in rng.integers(12, 25, 8)]
    fit = jp.borrow(models.Binomial(), studies, NEW, rules.EmpiricalBayes())
    best = optimize.minimize(
        lambda a0: -log_evidence(a0, studies), np.full(8, 0.5), bounds=[(0, 1)] * 8, tol=1e-14
    )
    assert_allclose(fit.a0, best.x, atol=1e-5)
    with pytest.raises(jp.JaxpostError, match="104 historical studies, and the limit is 100"):
        jp.borrow(models.Binomial(), studies * 13, NEW, rules.EmpiricalBayes())


RNG = np.random.default_rng(0)
# Each from a setting and a sample size, to a model and raw observations where it takes them.
MODELS = {
    "binomial": (lambda k: models.Binomial(jp.Beta(k, 1)), lambda n: RNG.integers(0, 2, n)),
    "poisson": (lambda k: models.Poisson(jp.Gamma(k, 1)), lambda n: list(RNG.poisson(3, n))),
    "exponential": (lambda k: models.Exponential(jp.Gamma(k, 0)), lambda n: RNG.exponential(2, n)),
    "multinomial": (
        lambda k: models.Multinomial(jp.Dirichlet([k, 1])),
        lambda n: RNG.multinomial(n, [0.3, 0.7]),
    ),
    "known": (lambda k: models.Normal(k, prior=jp.Normal(0, k)), lambda n: RNG.normal(size=n)),
    "unknown": (
        lambda k: models.Normal(precision_prior=jp.Gamma(k, 1)),
        lambda n: RNG.normal(size=n),
    ),
    "estimate": (lambda k: models.Estimate(), lambda n: {"estimate": RNG.normal(), "se": 9 / n}),
}
RULES = {
    "fixed": lambda k: rules.Fixed(1 / k),
    "radius": lambda k: rules.Radius(k),
    "empirical": lambda k: rules.EmpiricalBayes(),
    "normalized": lambda k: rules.Normalized(jp.Beta(k, 1)),
    "robust": lambda k: rules.RobustMixture(0.5 / k, a0=1 / k),
}
# A rule compiles once for each family, so every model meets one rule and every rule one model.
PAIRS = [(model, "fixed") for model in MODELS] + [("binomial", rule) for rule in list(RULES)[1:]]


@pytest.mark.parametrize(("model", "rule"), PAIRS)
def test_new_data_sizes_priors_and_settings(model, rule, compilations):
    build, draw = MODELS[model]

    def mean(k, n):
        return jp.borrow(build(k), draw(3 * n), draw(n), RULES[rule](k)).posterior.mean

    first = mean(1, 10)
    compilations.clear()
    later = [mean(k, n) for k, n in ((2, 11), (2.5, 40), (np.float32(3), 300))]
    assert not compilations
    assert all(np.any(value != first) for value in later)
