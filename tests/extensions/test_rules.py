"""Rules from outside the package give the right numbers through every interface."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import jaxpost as jp
from jaxpost import design, models, rules
from tests.extensions.inflated import Inflated
from tests.extensions.shrunk import Shrunk

OLD, NEW = {"estimate": -0.6, "se": 0.1, "n": 100}, {"estimate": -0.3, "se": 0.2}
COUNTS, MOST = [{"events": 30, "n": 100}, {"events": 8, "n": 40}], np.array([10.0, 30.0])
LENT = MOST @ [0.3, 0.2], MOST @ [0.7, 0.8]


def inflated(tau, estimate=NEW["estimate"], se=NEW["se"]):
    precisions = 1 / (OLD["se"] ** 2 + np.square(tau)), se**-2
    total = precisions[0] + precisions[1]
    return (precisions[0] * OLD["estimate"] + precisions[1] * estimate) / total, total**-0.5


def distance(mean, sd):
    ratio = (sd / NEW["se"]) ** 2
    return (ratio - 1 - np.log(ratio) + ((mean - NEW["estimate"]) / NEW["se"]) ** 2) / 2


def inflated_power(tau, value, n=25, margin=0.0):
    """Of one arm with σ = 1 that claims `value < margin`."""

    def excess(estimate):
        return stats.norm.cdf(margin, *inflated(tau, estimate, n**-0.5)) - 0.975

    return stats.norm.cdf(optimize.brentq(excess, -50, 50, xtol=1e-13), value, n**-0.5)


class WiderThenFixed(rules.Fixed):
    """It inherits from a rule with fast paths, and hands that one changed studies."""

    def choose(self, studies, accuracy):
        wider = studies.historical[0].replace(precision=np.array(1 / (0.1**2 + 0.5**2)))
        return super().choose(studies.replace(historical=(wider,)), accuracy)


class Bare(Inflated):
    def choose(self, studies, accuracy):
        return rules.Choice.of(super().choose(studies, accuracy).posterior)


class Swapped(Inflated):
    def choose(self, studies, accuracy):
        pooled = rules.Fixed(1.0).choose(studies, accuracy)
        return pooled.replace(posterior=super().choose(studies, accuracy).posterior)


@pytest.mark.parametrize(
    "rule", [Inflated(0.5), WiderThenFixed(1.0), Bare(0.5), Swapped(0.5)], ids=repr
)
def test_a_posterior_without_weights(rule):
    fit, (mean, sd) = jp.borrow(models.Estimate(), OLD, NEW, rule), inflated(0.5)
    assert_allclose([fit.posterior.mean, fit.posterior.sd], [mean, sd], rtol=1e-12)
    assert fit.distance == pytest.approx(distance(mean, sd), rel=1e-9)
    assert np.isnan([fit.a0, fit.eta, fit.borrowed]).all()
    expected = stats.norm.logpdf(0.1, mean, np.hypot(sd, 0.3))
    assert fit.log_predictive({"estimate": 0.1, "se": 0.3}) == pytest.approx(expected)
    trial = design.OneArm(models.Estimate(), OLD, rule, 25, direction="less", sigma=1.0)
    assert trial.power(-0.3) == pytest.approx(inflated_power(0.5, -0.3), abs=1e-6)


def test_settings_broadcast_against_data_and_fail_one_by_one():
    tau, estimates = np.array([0.0, 0.3, -1.0, np.inf]), np.array([[-0.3], [0.4]])
    new = NEW | {"estimate": estimates}
    fit = jp.borrow(models.Estimate(), OLD, new, Inflated(tau), throw=False)
    assert_allclose(fit.posterior.mean, np.where(tau < 0, np.nan, inflated(tau, estimates)[0]))
    assert (fit.ok == (tau >= 0)).all()
    with pytest.raises(jp.JaxpostError, match=r"tau must be at least 0, not -1.*Member \[0, 2\]"):
        jp.borrow(models.Estimate(), OLD, new, Inflated(tau))
    with pytest.raises(jp.JaxpostError, match="tau must be at least 0"):
        design.OneArm(models.Estimate(), OLD, Inflated(-1), 25, sigma=1.0)


def test_under_jit_and_grad(x64):
    def moved(tau):
        return jp.borrow(models.Estimate(), OLD, NEW, Inflated(tau)).distance

    value, slope = jax.jit(jax.value_and_grad(moved))(0.5)
    near = distance(*inflated(0.5 + np.array([-1e-6, 0, 1e-6])))
    assert_allclose([value, slope], [near[1], (near[2] - near[0]) / 2e-6], rtol=1e-7)


def test_its_own_setting_tips_and_is_reported():
    fit = jp.borrow(models.Estimate(), OLD, NEW, Inflated(0.5))
    (point,) = fit.tipping_points("effect < 0")
    tau = optimize.brentq(lambda x: stats.norm.cdf(0, *inflated(x)) - 0.975, 0, 10, xtol=1e-12)
    assert (point.setting, point.gained, point.value) == ("tau", True, pytest.approx(tau))
    assert fit.refit(point.rule).probability("effect < 0") == pytest.approx(0.975)
    report = fit.report("effect < 0")
    assert "The inflated rule has tau = 0.5. It adds τ²" in " ".join(str(report).split())
    (result,) = report.to_dict()["results"]
    assert result["borrowed"] is None and result["r"] == pytest.approx(distance(*inflated(0.5)))


def test_its_own_setting_is_calibrated():
    trial = design.OneArm(models.Estimate(), OLD, Inflated(0.5), 25, direction="less", sigma=1.0)
    found = design.calibrate(trial, "tau", cap=0.05)
    expected = optimize.brentq(lambda tau: inflated_power(tau, 0.0) - 0.05, 0.01, 10)
    assert found.value == pytest.approx(expected, rel=1e-4) and found.worst.error <= 0.05
    assert np.isnan(trial.characteristics(-0.3).borrowed)


def test_simulated_trials_without_weights():
    trial = design.OneArm(models.Estimate(), OLD, Inflated(0.5), 25, direction="less", sigma=1.0)
    power = design.simulate(trial, 8000, value=-0.3).power
    assert abs(power.value - inflated_power(0.5, -0.3)) < 4 * power.se
    both = design.TwoStudies(models.Estimate(), 100, 25, Inflated(0.5), sigma=1.0)
    found = design.simulate(both, 4000, historical=-0.6, current=-0.3)
    assert abs(found.bias.value - (inflated(0.5)[0] + 0.3)) < 4 * found.bias.se
    assert found.failed == 0 and np.isnan(found.borrowed.value)


def shrunk_power(n, control=0.3, treatment=0.6, lent=LENT):
    x, events = np.linspace(0, 1, 2001), np.arange(n + 1)[:, None]
    below = stats.beta.cdf(x, 1 + lent[0] + events, 1 + lent[1] + n - events)
    treated = stats.beta.pdf(x, 1 + np.arange(26)[:, None], 26 - np.arange(26)[:, None])
    claims = integrate.simpson(below[:, None] * treated, x=x) > 0.975
    chances = stats.binom.pmf(events[:, 0], n, control), stats.binom.pmf(range(26), 25, treatment)
    return chances[0] @ claims @ chances[1]


def test_a_setting_for_each_study():
    new = {"events": 9, "n": 20}
    fit = jp.borrow(models.Binomial(), COUNTS, new, Shrunk([MOST, 2 * MOST]))
    assert_allclose(fit.a0, [[0.1, 0.75], [0.2, 1.0]])
    assert_allclose(fit.borrowed, [40, 60])
    posterior, alone = jp.Beta(10 + LENT[0], 12 + LENT[1]), stats.beta(10, 12)
    assert fit.posterior.mean[0] == pytest.approx(posterior.mean)
    own = stats.beta(posterior.a, posterior.b)
    assert fit.distance[0] == pytest.approx(-own.entropy() - own.expect(alone.logpdf))
    with pytest.raises(jp.JaxpostError, match="each of the 2 studies"):
        fit.refit(Shrunk([1, 2, 3]))


def test_a_setting_for_each_study_tips_in_proportion():
    fit = jp.borrow(models.Binomial(), COUNTS, {"events": 9, "n": 20}, Shrunk(MOST))
    (point,) = fit.tipping_points("probability < 0.45")
    share = point.value / MOST[1]
    assert_allclose(point.rule.most, share * MOST)
    assert stats.beta.cdf(0.45, *np.add([10, 12], share * np.array(LENT))) == pytest.approx(0.975)


def test_a_setting_for_each_study_is_not_a_batch_of_designs():
    trial = design.TwoArm(models.Binomial(), COUNTS, Shrunk(MOST), [20, 30], 25)
    expected = [shrunk_power(20), shrunk_power(30)]
    assert_allclose(trial.power(0.3, 0.6), expected, atol=1e-9)
    power = design.simulate(trial, 8000, control=0.3, treatment=0.6).power
    assert (np.abs(power.value - expected) < 4 * power.se).all()
    found = design.calibrate(trial.replace(n_control=20), "most", cap=0.05, between=(0.4, 0.4))
    lent = found.value * np.array([0.5, 1.5])
    assert shrunk_power(20, 0.4, 0.4, lent) <= 0.05 < shrunk_power(20, 0.4, 0.4, 1.001 * lent)


def test_a_simulated_regression_matches_the_weights_that_the_rule_comes_to():
    rng = np.random.default_rng(0)
    history = [{"y": rng.normal(size=n)} for n in (100, 40)]

    def errors(rule):
        trial = design.RegressionTrial(models.Regression("y ~ treat"), history, rule, [20, 30], 25)
        truth = {"Intercept": 0.3, "treat": 0.5, "sigma": 1.0}
        return design.simulate(trial, 50, coefficients=truth)["error"]

    assert_allclose(errors(Shrunk(MOST)), errors(rules.Fixed([0.1, 0.75])), atol=1e-10)


def test_an_undeclared_sweep_is_refused():
    class Undeclared(rules.Rule):
        a0: np.ndarray = dataclasses.field()
        runs_on_host = True

        def choose(self, studies, accuracy):
            return rules.Fixed(self.a0[:, None]).choose(studies, accuracy)

    with pytest.raises(jp.JaxpostError, match="declare the field"):
        jp.borrow(models.Estimate(), OLD, NEW, Undeclared(np.array([0.1, 0.2])))


def test_a_model_with_another_likelihood_loses_its_parents_sampling():
    class Doubled(models.Binomial):
        def likelihood(self, summary, study):
            return super().likelihood({key: 2 * x for key, x in summary.items()}, study)

    with pytest.raises(jp.JaxpostError, match="An exact design needs"):
        design.OneArm(Doubled(), None, None, 20, margin=0.2)


def test_a_rule_without_settings_or_weights_tips_in_fixed_weights():
    class Pooled(rules.Rule):
        runs_on_host = True

        def choose(self, studies, accuracy):
            return rules.Choice.of_terms(studies.terms, accuracy)

    report = jp.borrow(models.Estimate(), OLD, NEW, Pooled()).report("effect < 0")
    assert "fixed weights stand in for it." in " ".join(str(report).split())


def test_a_built_in_rule_keeps_its_name():
    with pytest.raises(jp.JaxpostError, match="named 'fixed' already"):

        class Fixed(rules.Fixed):
            pass


class PoolIfAlike(rules.Rule):
    r: float = rules.setting("the largest gap", low=0, borrows="more")

    def choose(self, studies, accuracy):
        gap = abs(studies.current.mean - studies.historical[0].mean)
        return rules.Fixed(1.0 * (gap < self.r)).choose(studies, accuracy)


@pytest.mark.parametrize("gap", [0.02, 1e-3])
def test_an_exact_design_finds_a_narrow_window_of_borrowing(gap):
    old = OLD | {"estimate": -0.226}
    trial = design.OneArm(models.Estimate(), old, PoolIfAlike(gap), 25, direction="less", sigma=1.0)
    window = np.diff(stats.norm.cdf(-0.226 + np.array([-gap, gap]), 0, 0.2)).item()
    assert trial.power(0.0) == pytest.approx(0.025 + window, abs=1e-6)


@pytest.mark.parametrize("tau", [0.0, np.inf, [0.0, 0.5]])
def test_a_setting_at_an_end_of_its_range_tips(tau):
    (point,) = jp.borrow(models.Estimate(), OLD, NEW, Inflated(tau)).tipping_points("effect < 0")
    assert stats.norm.cdf(0, *inflated(point.value)) == pytest.approx(0.975)


def test_a_setting_named_as_a_result_is_shown_beside_it():
    class Half(rules.Rule):
        a0: float = rules.setting("twice the weight", low=0, high=1, borrows="more")
        runs_on_host = True

        def choose(self, studies, accuracy):
            return rules.Fixed(self.a0 / 2).choose(studies, accuracy)

    report = jp.borrow(models.Estimate(), OLD, NEW, Half(0.5)).report("effect < 0")
    (table,) = (x.table for x in report.sections() if x.title == "Tipping points")
    assert float(table["half a0"][0]) == pytest.approx(2 * float(table["a0"][0]), rel=1e-2)


def test_a_store_is_refused_once_the_rules_code_has_changed(tmp_path):
    def run(a0):
        class Edited(rules.Rule):
            def choose(self, studies, accuracy):
                return rules.Fixed(a0).choose(studies, accuracy)

        trial = design.OneArm(models.Binomial(), COUNTS, Edited(), 20, margin=0.2)
        return design.simulate(trial, 100, value=0.3, store=tmp_path)

    assert run(0.1).borrowed.value == run(0.1).borrowed.value == pytest.approx(14)
    with pytest.raises(jp.JaxpostError, match="your own rule"):
        run(1.0)


def test_mistakes_in_a_rule_are_named():
    class Scalar(rules.Rule):
        def choose(self, studies, accuracy):
            return rules.Choice.of(jp.Normal(1.0 if studies.sizes[0] > 9 else 0.0, 1.0))

    model, data = models.Regression("y ~ x"), {"x": [0, 1, 2, 3], "y": [0, 2, 1, 4]}
    with pytest.raises(jp.JaxpostError, match="in place of `if`"):
        jp.borrow(model, data, data, Scalar())
    Scalar.runs_on_host = True
    with pytest.raises(jp.JaxpostError, match="of 1 parameters, but the model has 2"):
        jp.borrow(model, data, data, Scalar())
    with pytest.raises(jp.JaxpostError, match="its own threshold"):

        class Gate(Scalar):
            threshold: float = rules.setting("a p-value", low=0, high=1, borrows="less")
