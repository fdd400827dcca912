"""What the adaptive engine promises besides accuracy: few programs, and one answer everywhere."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special

import jaxpost as jp
from benchmarks.trials import rare_studies
from jaxpost import rules
from jaxpost.models import Likelihood, Regression
from jaxpost.runtime import boundary

MODEL = Regression("y ~ x0 + x1 + x2 + x3", "binomial")


def test_a_fit_and_its_report_compile_one_program(compilations):
    # No other test has a Poisson regression of this size.
    model = Regression("y ~ x0 + x1 + x2 + x3 + x0:x1 + x1:x3 + x0:x3", "poisson")
    jp.borrow(model, *rare_studies(), rules.Radius(0.1)).report("x0 < 0").to_html()
    assert len(compilations) == 1


def test_summaries_compile_nothing(compilations):
    studies = {"events": 36, "n": 404}, {"events": 7, "n": 94}
    for rule in (
        rules.Radius(0.1),
        rules.EmpiricalBayes(),
        rules.Normalized(),
        rules.RobustMixture(),
    ):
        fit = jp.borrow(jp.models.Binomial(), *studies, rule)
        assert fit.posterior.interval()[0] < 0.1 and fit.probability("probability < 0.1") > 0.5
    assert not compilations


def test_other_radii_rows_and_studies_compile_nothing(compilations):
    old, new = rare_studies()
    jp.borrow(MODEL, old, new, rules.Radius(0.1))
    compilations.clear()
    for historical, current, rule in [
        (old, new, rules.Radius(np.linspace(0, 0.2, 37))),
        (old[:333], new[:170], rules.Radius([0.1, 0.2])),
        ([old[:150], old[150:300], old[300:]], new, rules.Fixed(0.4)),
    ]:
        assert np.isfinite(jp.borrow(MODEL, historical, current, rule).posterior.interval()).all()
    assert not compilations


def test_a_users_likelihood_sees_its_own_rows_and_compiles_only_its_kernels(compilations):
    lengths = set()

    def log_likelihood(theta, y):
        lengths.add(len(y))
        return -((y - theta) ** 2).sum() / 2

    def mean(count):
        data = np.linspace(0, 1, 21), np.linspace(1, 2, count)
        return jp.borrow(Likelihood(log_likelihood, 0.0), *data, rules.Fixed(1.0)).posterior.mean

    mean(13)
    compilations.clear()
    assert_allclose(mean(17), (21 * 0.5 + 17 * 1.5) / 38, atol=1e-7)
    assert lengths == {21, 13, 17} and len(compilations) <= 3


def test_programs_for_old_shapes_are_let_go():
    def programs():
        return sum(type(x) is boundary.Program for x in gc.get_objects())

    total, before = boundary.entry(jnp.sum), programs()
    assert [total(np.ones(count)) for count in range(60)] == list(range(60))
    assert programs() - before < 50


def test_a_traced_call_refines_itself_as_an_eager_one_does(x64):
    studies = rare_studies()

    def answer(a0):
        fit = jp.borrow(MODEL, *studies, rules.Fixed(a0), tol=4e-4)
        return fit.posterior.mean, fit.probability("x0 < 0"), fit.posterior.family.pool.each_has

    eager, traced = answer(0.1), jax.jit(answer)(0.1)
    assert eager[-1] > 2**14
    for ours, theirs in zip(eager, traced, strict=True):
        assert_allclose(ours, theirs, atol=1e-7)  # Exponentials at the nodes are in float32.


def test_marginal_densities_have_one_peak_and_no_ripples():
    model = Regression("Surv(time, event) ~ x0 + x1 + x2 + x3", "weibull")
    f = jp.borrow(model, *rare_studies(), rules.Radius(0.1)).posterior
    low, high = f.interval(0.99)
    for density in np.diff(f.cdf(np.linspace(low, high, 200)), axis=0).T:
        assert len(signal.find_peaks(density)[0]) == 1
        assert np.abs(np.diff(density, 2)).max() < 0.004 * density.max()


def test_empirical_bayes_leaves_a_weight_of_one_that_is_no_maximum():
    tables = np.array(
        [(352, 1000, 220, 1000), (8, 20, 5, 20), (26, 100, 18, 100), (6, 20, 7, 20), (8, 30, 9, 30)]
    )
    *old, new = (
        {"y": np.append(np.arange(n) < a, np.arange(m) < b), "t": np.repeat([0, 1], [n, m])}
        for a, n, b, m in tables
    )
    fit = jp.borrow(Regression("y ~ t", "binomial"), old, new, rules.EmpiricalBayes())

    def loss(a0):
        prior = a0 @ tables[:-1]
        below, above = (
            special.betaln(x[::2], x[1::2] - x[::2]) for x in (prior, prior + tables[-1])
        )
        return (below - above).sum()

    best = optimize.minimize(loss, np.full(4, 0.5), bounds=[(0, 1)] * 4, tol=1e-14).x
    assert_allclose(fit.a0, best, atol=2e-3)


@pytest.mark.parametrize("events", [14, 24])
def test_empirical_bayes_finds_the_maximum_of_the_exact_evidence(events):
    # A flat prior on each arm's logit is Beta(0, 0), and history informs the controls alone.
    old = {"y": np.arange(200) < 30, "treat": np.zeros(200)}
    new = {
        "y": np.append(np.arange(60) < events, np.arange(60) < 9),
        "treat": np.repeat([0, 1], 60),
    }
    fit = jp.borrow(Regression("y ~ treat", "binomial"), old, new, rules.EmpiricalBayes())

    def loss(a0):
        return special.betaln(30 * a0, 170 * a0) - special.betaln(
            30 * a0 + events, 170 * a0 + 60 - events
        )

    best = optimize.minimize_scalar(loss, bounds=(1e-6, 1), options={"xatol": 1e-9}).x
    assert_allclose(fit.a0, best, atol=1e-5)


@pytest.mark.parametrize("outlier", [-180.0, -999.0])
def test_a_censored_outlier_does_not_overflow_the_sums(outlier):
    old, new = rare_studies()
    model = Regression("Surv(time, event) ~ x0 + x1", "piecewise_exponential", breaks=[1.0])
    marked = new.assign(x1=new.x1.mask(new.index == new.event.argmin(), outlier))
    # So small a tolerance keeps every sum in float64.
    rough, exact = (
        jp.borrow(model, old, marked, rules.Fixed(0.5), tol=tol).posterior for tol in (None, 9e-5)
    )
    assert_allclose((rough.mean - exact.mean) / exact.sd, 0, atol=0.002)


@pytest.mark.parametrize("weight", [1.0, 1e7])
@pytest.mark.parametrize("family", ["binomial", "piecewise_exponential"])
def test_sums_in_float32_survive_collinear_columns_and_large_weights(family, weight):
    old, new = (frame.assign(year=2000 + 3 * frame.x1, w=weight) for frame in rare_studies())
    outcome = "y" if family == "binomial" else "Surv(time, event)"

    def effect(columns, **options):
        model = Regression(f"{outcome} ~ x0 + {columns}", family, weights="w", breaks=[1.0])
        fit = jp.borrow(model, old, new, rules.Fixed(0.5), **options)
        k = fit.names.index("x0")
        return fit.posterior.mean[k], fit.posterior.sd[k]

    # So small a tolerance keeps every sum in float64.
    mean, sd = effect("x1 + I(x1^2)", tol=9e-5)
    assert_allclose(effect("year + I(year^2)"), (mean, sd), atol=0.002 * sd, rtol=0)
