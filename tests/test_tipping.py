"""Each rule tips in its own setting, against SciPy's quadrature and roots."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, special, stats

import jaxpost as jp
from jaxpost import models, rules

OLD, NEW = {"estimate": -0.694, "se": 0.13}, {"estimate": -0.395, "se": 0.703}
VAGUE = jp.Normal(0, 3.05)


def update(mean, sd, new):
    """The evidence of a normal prior, and its posterior's P(effect < 0)."""
    precision = sd**-2.0 + new["se"] ** -2
    center = (mean / sd**2 + new["estimate"] / new["se"] ** 2) / precision
    evidence = stats.norm.pdf(new["estimate"], mean, np.hypot(sd, new["se"]))
    return evidence, special.ndtr(-center * precision**0.5)


def mixture(weight, a0=1.0, old=OLD, new=NEW):
    parts = update(old["estimate"], old["se"] / a0**0.5, new), update(0, 3.05, new)
    evidence, chances = np.transpose(parts)
    return np.average(chances, weights=evidence * [1 - weight, weight])


def normalized(a, b, old, new):
    """Over the prior's quantiles, where the integrand is tame for any shapes."""

    def integrand(q):
        a0 = special.betaincinv(a, b, q)
        evidence, chance = update(old["estimate"], old["se"] / a0**0.5, new)
        return np.array([evidence * chance, evidence])

    return np.divide(*integrate.quad_vec(integrand, 0, 1, epsrel=1e-9)[0])


@pytest.mark.parametrize(
    ("weight", "a0"), [(0.5, 1.0), (0.0, 0.5), ([0.1, 0.9], 1.0), (0.5, [0.5, 1.0])]
)
def test_a_robust_mixture_tips_in_its_vague_weight(weight, a0, compilations):
    fit = jp.borrow(models.Estimate(), OLD, NEW, rules.RobustMixture(weight, a0, VAGUE))
    (point,) = fit.tipping_points("effect < 0", 0.95)
    truth = optimize.brentq(lambda w: mixture(w, np.ravel(a0)[0]) - 0.95, 0, 1)
    assert (point.setting, point.value, point.gained) == ("weight", pytest.approx(truth), True)
    there = fit.refit(point.rule)
    assert (there.probability("effect < 0"), there.a0) == pytest.approx((0.95, point.a0))
    assert not compilations


def test_a_vague_weight_far_below_any_grid():
    old, new = {"estimate": -3.0, "se": 0.1}, {"estimate": 0.5, "se": 0.3}
    fit = jp.borrow(models.Estimate(), old, new, rules.RobustMixture(vague=VAGUE))
    truth = optimize.brentq(lambda u: mixture(np.exp(u), 1, old, new) - 0.95, -200, 0)
    (point,) = fit.tipping_points("effect < 0", 0.95)
    assert np.log(point.value) == pytest.approx(truth) and truth < -50


@pytest.mark.parametrize(
    ("old", "new", "shapes", "threshold", "gained"),
    [
        (OLD, NEW, (1, 1), 0.95, [True]),
        (OLD, NEW, (2, 3), 0.9999, [True]),
        ({"estimate": -0.11, "se": 0.05}, {"estimate": -0.44, "se": 0.2}, (1, 1), 0.98, [0, 1]),
        (OLD, NEW, (1, 1), 0.6, []),
    ],
)
def test_the_normalized_prior_tips_in_its_prior_mean(old, new, shapes, threshold, gained):
    fit = jp.borrow(models.Estimate(), old, new, rules.Normalized(jp.Beta(*shapes)))
    points = fit.tipping_points("effect < 0", threshold)
    assert [point.gained for point in points] == gained
    for point in points:
        a, b = float(point.rule.prior.a), float(point.rule.prior.b)
        assert min(a - shapes[0], b - shapes[1]) == 0
        assert (point.setting, point.value) == ("prior_mean", pytest.approx(a / (a + b)))
        assert normalized(a, b, old, new) == pytest.approx(threshold, abs=1e-7)


@pytest.mark.parametrize("rule", [rules.Fixed([0.5, 0.1]), rules.EmpiricalBayes()], ids=repr)
def test_unequal_weights_tip_in_their_own_proportions(rule):
    other = {"estimate": 1.5, "se": 0.1}
    fit = jp.borrow(models.Estimate(), [OLD, other], NEW, rule)
    ray = fit.a0 / fit.a0.max()

    def excess(scale):
        precisions = scale * ray / np.array([OLD["se"], other["se"]]) ** 2
        mean = np.average([OLD["estimate"], other["estimate"]], weights=precisions)
        return update(mean, precisions.sum() ** -0.5, NEW)[1] - 0.75

    (point,) = fit.tipping_points("effect < 0", 0.75)
    truth = optimize.brentq(excess, 1e-9, 1)
    assert (point.value, *point.a0) == pytest.approx((truth, *truth * ray)) and ray[1] < 0.3


def test_a_fraction_tips_as_a_fraction():
    fit = jp.borrow(models.Estimate(), OLD, NEW, rules.Radius(fraction=0.5))
    (point,) = fit.tipping_points("effect < 0", 0.95)
    assert (point.setting, point.value) == ("fraction", pytest.approx(point.r / fit.r_star))
    a0 = fit.refit(point.rule).a0
    assert update(OLD["estimate"], OLD["se"] / a0**0.5, NEW)[1] == pytest.approx(0.95)


def test_a_new_rule_declares_its_own_setting():
    class Squared(rules.Rule):
        root: np.ndarray = rules.setting("the root of a0", low=0, high=1, borrows="more")
        runs_on_host = True

        def choose(self, studies, accuracy):
            return rules.Fixed(self.root**2).choose(studies, accuracy)

    fit = jp.borrow(models.Estimate(), OLD, NEW, Squared(0.5))
    (point,) = fit.tipping_points("effect < 0", 0.95)
    assert update(OLD["estimate"], OLD["se"] / point.value, NEW)[1] == pytest.approx(0.95)
    assert "where the root is 0" in str(fit.report("effect < 0"))


def test_a_regression_by_quadrature_tips_where_a_refit_does():
    old = pd.DataFrame({"treat": [0, 1], "r": [30, 15], "n": [100, 100]})
    new = pd.DataFrame({"treat": [0, 1], "r": [8, 6], "n": [25, 25]})
    model = models.Regression("cbind(r, n - r) ~ treat", "binomial")
    fit = jp.borrow(model, old, new, rules.RobustMixture())
    (point,) = fit.tipping_points("treat < 0")
    assert fit.refit(point.rule).probability("treat < 0") == pytest.approx(0.975, abs=1e-6)


def test_a_report_tips_each_of_its_rules():
    fit = jp.borrow(models.Estimate(), OLD, NEW, rules.RobustMixture(0.5, vague=VAGUE))
    report = fit.report("effect < 0", threshold=0.95, compare=[rules.Fixed(0.5)])
    record = json.loads(json.dumps(report.to_dict()))
    (own,), (other,) = record["tipping_points"], record["compared_tipping_points"]
    assert (own["value"], other["value"]) == pytest.approx((0.455, 0.088), abs=5e-4)
    assert (own["borrowing"], other["borrowing"]) == ("robust mixture", "fixed")
    for shown in (str(report), report._repr_html_()):
        assert "0.455" in shown and "fails where the vague weight is 1" in shown


@pytest.mark.parametrize(
    ("rule", "label"),
    [
        (rules.RobustMixture(0.5, vague=VAGUE), "vague weight"),
        (rules.Normalized(), "prior mean of a0"),
        (rules.Fixed(0.5), "history's weight a0"),
    ],
)
def test_plots_follow_the_rules_own_setting(rule, label):
    fit, (ax, other) = jp.borrow(models.Estimate(), OLD, NEW, rule), Figure().subplots(2)
    jp.plots.probability(fit, "effect < 0", threshold=0.95, ax=ax)
    curve, _, mark, chosen = ax.lines
    x, y = curve.get_xydata()[np.argsort(curve.get_xdata())].T
    assert ax.get_xlabel() == label
    assert np.interp(mark.get_xdata()[0], x, y) == pytest.approx(0.95, abs=1e-4)
    assert chosen.get_xydata()[0] == pytest.approx([0.5, fit.probability("effect < 0")], abs=1e-4)
    areas = [np.trapezoid(*x.get_data()[::-1]) for x in jp.plots.densities(fit, ax=other).lines]
    assert areas == pytest.approx([0.999] * 5, abs=1e-3)
