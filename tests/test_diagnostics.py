"""Diagnostics, against SciPy, statsmodels, RBesT and hand calculation."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import jaxpost as jp
from jaxpost import models, rules
from jaxpost.borrowing.conflict import conflict
from jaxpost.borrowing.guarantee import least_probability
from jaxpost.borrowing.reading import read
from jaxpost.estimands.hypothesis import parse

ADULTS, CHILDREN = {"estimate": 0.11, "se": 0.05, "n": 1600}, {"estimate": 0.44, "se": 0.2}
OLD, NEW = {"events": 30, "n": 50}, {"events": 6, "n": 20}


def normal_power_prior(a0, old, new):
    precision = new["se"] ** -2 + a0 * old["se"] ** -2
    mean = (new["estimate"] / new["se"] ** 2 + a0 * old["estimate"] / old["se"] ** 2) / precision
    return mean, precision**-0.5


def normal_kl(f, g):
    return np.log(g[1] / f[1]) + (f[1] ** 2 + (f[0] - g[0]) ** 2) / (2 * g[1] ** 2) - 0.5


@pytest.mark.parametrize("rule", [rules.Radius(0.1), rules.Fixed(0.5)], ids=repr)
def test_both_tipping_points_are_found(rule):
    lost, gained = jp.borrow(models.Estimate(), ADULTS, CHILDREN, rule).tipping_points("effect>0")
    assert (lost.gained, gained.gained) == (False, True)
    assert [lost.a0, gained.a0] == pytest.approx([0.0537372113, 0.2399526276], abs=1e-9)
    for point in (lost, gained):
        there, alone = (normal_power_prior(a0, ADULTS, CHILDREN) for a0 in (point.a0, 0))
        assert point.r == pytest.approx(normal_kl(there, alone), rel=1e-8)
        assert point.borrowed == pytest.approx(1600 * point.a0)


@pytest.mark.parametrize(
    ("old", "threshold"),
    [
        ({"estimate": 0.0005, "se": 1e-4}, 0.975),  # History is four million times as large.
        (ADULTS, 0.97163),  # The dip only just reaches the threshold.
        (ADULTS, 0.9716),  # It only just fails to.
        ({"estimate": -30.0, "se": 0.1}, 0.975),
    ],
)
def test_tipping_points_that_a_coarse_grid_would_miss(old, threshold):
    def excess(a0):
        mean, sd = normal_power_prior(a0, old, CHILDREN)
        return stats.norm.cdf(mean / sd) - threshold

    grid = np.append(0, np.geomspace(1e-12, 1, 200_000))
    steps = np.flatnonzero(np.diff(excess(grid) > 0))
    truth = [optimize.brentq(excess, *grid[k : k + 2], xtol=1e-20) for k in steps]
    fit = jp.borrow(models.Estimate(), old, CHILDREN, rules.Radius(0.1))
    found = fit.tipping_points("effect > 0", threshold)
    assert [point.a0 for point in found] == pytest.approx(truth, rel=1e-6)


def test_a_probability_that_stays_on_the_threshold_never_tips():
    old, new = {"estimate": 0.0, "se": 0.1}, {"estimate": 0.0, "se": 0.3}
    fit = jp.borrow(models.Estimate(), old, new, rules.Radius(0.1))
    assert fit.tipping_points("effect > 0", 0.5) == []


def test_the_guarantee_is_the_two_point_bound():
    assert least_probability(0.975, 0.1) == pytest.approx(0.839, abs=5e-4)
    p, r = np.meshgrid([0.01, 0.5, 0.975, 1.0], [1e-6, 0.1, 0.2])
    q = least_probability(p, r)
    assert special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q) == pytest.approx(r, rel=1e-6)
    assert (q < p).all()
    edges = least_probability([0.7, 0.7, 0.0, 0.7, np.nan], [0, np.inf, 1, np.nan, 1])
    assert edges == pytest.approx([0.7, 0, 0, np.nan, np.nan], nan_ok=True, abs=1e-7)


def test_the_guarantee_uses_the_distance_from_the_current_data_not_the_radius():
    fit = jp.borrow(models.Estimate(), ADULTS, CHILDREN, rules.Radius(0.1, "pooled", "current"))
    there, alone = (normal_power_prior(a0, ADULTS, CHILDREN) for a0 in (fit.a0, 0))
    expected = least_probability(stats.norm.sf(0, *there), normal_kl(there, alone))
    assert fit.guarantee("effect > 0") == pytest.approx(expected)
    assert expected < least_probability(fit.probability("effect > 0"), 0.1) - 0.3


def test_probabilities_and_borrowed_subjects():
    fit = jp.borrow(models.Binomial(), OLD, NEW, rules.Fixed([0, 0.5]))
    assert fit.probability("probability > 0.4") == pytest.approx([0.2002459923, 0.8248974675])
    inside = np.diff(stats.beta(22, 25).cdf([0.3, 0.5]))[0]
    assert fit.probability("0.3 < Probability <= .5")[1] == pytest.approx(inside)
    # RBesT's ess(Beta(16, 36)) is 52, of which Beta(1, 1) holds 2.
    half = jp.borrow(models.Binomial(), {"events": 30, "n": 100}, NEW, fit.rule)
    assert half.borrowed == pytest.approx([0, 52 - 2])


def test_a_robust_mixture_can_cost_precision():
    old, new = {"events": 127, "n": 513}, {"events": 4, "n": 6}
    fit = jp.borrow(models.Binomial(), old, new, rules.RobustMixture())
    priors, posteriors = np.array([[128, 387], [1, 1]]), stats.beta([132, 5], [389, 3])
    shares = np.array([0.8, 0.2]) * stats.betabinom.pmf(4, 6, *priors.T)
    first, second = (np.average(posteriors.moment(k), weights=shares) for k in (1, 2))
    gain = posteriors.var()[1] / (second - first**2) - 1
    assert fit.precision_gain == pytest.approx(gain) and fit.borrowed > 200
    report = fit.report()
    assert report.to_dict()["results"][0]["precision_gain"] == pytest.approx({"probability": gain})
    assert "cost 46% in precision. The sd of probability is 0.220, against 0.161" in str(report)
    assert all("-46%" in text for text in (str(fit), fit._repr_html_(), report._repr_html_()))


@pytest.mark.parametrize(
    "rule",
    [rules.Radius([0.1, 0.2]), rules.Radius(0.1, "pooled", "current"), rules.EmpiricalBayes()],
    ids=repr,
)
def test_the_precision_gained_by_a_power_prior(rule):
    fit = jp.borrow(models.Estimate(), ADULTS, CHILDREN, rule)
    assert fit.precision_gain == pytest.approx(16 * fit.a0)
    frame = fit.report().to_frame()
    assert frame.precision_gain.values == pytest.approx(16 * frame.a0.values)


@pytest.mark.parametrize(
    ("formula", "control", "old", "new", "expected"),
    [
        ("treat + x", None, [0, 1], [0, 1], "both arms of 'treat', so the treatment effect itself"),
        ("treat * x", None, [0, 0], [0, 1], None),
        ("0 + arm", None, ["placebo", "drug"], ["placebo", "drug"], "both arms of 'arm'"),
        ("0 + arm", None, ["placebo"], ["placebo", "drug"], None),
        ("C(dose)", {"dose": 0}, [0, 10], [0, 10, 20], "several arms of 'dose'"),
        ("treat", None, [0], [1], "one arm of 'treat'.*not randomized"),
        ("azt + x", None, [0, 1], [0, 1], "every coefficient.*treatment effect itself is borrowed"),
        ("azt + x", None, [0], [0, 1], "informs 'x' directly, and not 'azt'"),
    ],
)
def test_the_assumptions_say_whether_the_effect_is_borrowed(formula, control, old, new, expected):
    def study(arms):
        columns = dict.fromkeys(("treat", "arm", "dose", "azt"), arms * (12 // len(arms)))
        return columns | {"x": np.arange(12.0), "y": np.sin(np.arange(12))}

    model = models.Regression(f"y ~ {formula}", control=control)
    fit = jp.borrow(model, study(old), study(new), rules.Fixed(0.5))
    said = " ".join(fit.report().to_dict()["assumptions"])
    assert re.search(expected, said) if expected else "borrowed" not in said


def test_a_probability_is_differentiable(x64):
    def above(a0):
        return jp.borrow(models.Binomial(), OLD, NEW, rules.Fixed(a0)).probability("probability>.4")

    assert jax.grad(above)(0.5) == pytest.approx(0.6351686220)


NAMES = ("Intercept", "arm[T.drug]", "site[T.B]", "site[T.C]", "I(x > 3)", "exp(z)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arm<0", (1, -np.inf, 0)),
        ("  SITE[T.c] >= −1e-1", (3, -0.1, np.inf)),
        ("I(x > 3) > 2", (4, 2, np.inf)),
        ("0.5 < exp(arm) < 2", (1, -np.log(2), np.log(2))),
        ("exp(z) < 1", (5, -np.inf, 1)),
    ],
)
def test_hypotheses_are_read(text, expected):
    claim = parse(text, NAMES)
    floor = -np.inf if claim.floor is None else claim.floor
    bounds = (claim.margin, np.inf) if claim.sign > 0 else (floor, claim.margin)
    assert (claim.estimand.index, *bounds) == pytest.approx(expected)
    assert repr(parse(claim.text, NAMES)) == repr(claim)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site < 0", "no parameter 'site'"),
        ("Intercpt < 0", "Did you mean 'Intercept'"),
        ("arm = 0", "cannot be read"),
        ("arm < site", "cannot be read"),
        ("arm < 0,5", "cannot be read"),
        ("2 < arm < 1", "cannot be read"),
        ("exp(arm) < 0", "positive bound"),
    ],
)
def test_unclear_hypotheses_are_refused(text, message):
    with pytest.raises(jp.JaxpostError, match=message):
        parse(text, NAMES)


def conflict_of(model, historical, current, start):
    return conflict(read(model, historical, current)[0].terms[1:], np.array(start, float))


def g_test(table):
    test = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    return pytest.approx((test.statistic, test.dof, test.pvalue))


def test_conflict_between_summaries():
    several = [OLD, {"events": 0, "n": 9}, {"events": 0, "n": 0}]
    fit = jp.borrow(models.Binomial(), several, NEW, rules.Fixed(0.5))
    assert fit.conflict == g_test([[30, 29], [6, 14]])
    assert fit.history_conflict == g_test([[30, 20], [0, 9]])
    counts = [[3, 5, 1], [1, 4, 7]]
    assert conflict_of(models.Multinomial(), *counts, [0.3, 0.3, 0.4]) == g_test(counts)
    rates = {"events": 12, "exposure": 30}, {"events": 0, "exposure": 10}
    test = stats.power_divergence([12, 0], [9, 3], lambda_="log-likelihood")
    assert conflict_of(models.Poisson(), *rates, [1]) == pytest.approx((test[0], 1, test[1]))
    z = 0.33 / np.hypot(0.05, 0.2)
    fit = jp.borrow(models.Estimate(), ADULTS, CHILDREN, rules.Radius(0.1))
    assert fit.conflict == pytest.approx((z**2, 1, 2 * stats.norm.sf(z)))
    old, new = [1.0, 2.5, 3.0, 4.0], [3.0, 5.5, 4.0]
    t_test = stats.ttest_ind(old, new)
    assert conflict_of(models.Normal(), old, new, [0]).p_value == pytest.approx(t_test.pvalue)
    assert conflict_of(models.Binomial(), None, NEW, [0.5]).df == 0


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    new, year = np.arange(60) >= 30, 2e6 + random.normal(size=60)
    treat = new * random.integers(0, 2, 60)
    y = year - 2e6 + new + random.logistic(size=60)
    return pd.DataFrame({"new": new, "year": year, "treat": treat, "y": y, "sick": 1 * (y > 0)})


def test_conflict_between_regressions_with_controls_only_history(table):
    old, new = table[~table.new].drop(columns="treat"), table[table.new]
    centered = table.assign(year=table.year - 2e6)
    joint, apart = (smf.ols(f"y ~ {x} + treat", centered).fit() for x in ("year", "year * new"))
    f, p, df = apart.compare_f_test(joint)
    found = conflict_of(models.Regression("y ~ year + treat"), old, new, [0, 0, 0])
    assert found == pytest.approx((f * df, df, p))

    joint, apart = (
        smf.glm(f"sick ~ {x} + treat", centered, family=sm.families.Binomial()).fit().deviance
        for x in ("year", "year * new")
    )
    found = conflict_of(models.Regression("sick ~ year + treat", "binomial"), old, new, [0, 0, 0])
    assert found[:2] == pytest.approx((joint - apart, 2))


def test_history_that_varies_is_not_a_conflict_with_the_current_study():
    old, new = [[0.0, 1.0, 0.5], [9.0, 8.0, 9.5, 10.0], [4.0, 6.0]], [5.0, 6.5, 4.0]
    fit = jp.borrow(models.Normal(), old, new, rules.Fixed(0.5))
    assert fit.conflict.p_value == pytest.approx(stats.ttest_ind(np.hstack(old), new).pvalue)
    assert fit.history_conflict.p_value == pytest.approx(stats.f_oneway(*old).pvalue)
    assert fit.report().to_dict()["history_conflict"] == fit.history_conflict._asdict()
    first, second = (line for line in str(fit.report()).splitlines() if " agree with " in line)
    assert "current study" in first and "no conflict" in first and "more than chance" in second


def test_conflict_with_several_historical_regressions(table):
    table = table.assign(year=table.year - 2e6, part=np.minimum(np.arange(60) // 15, 2))
    *old, new = (part for _, part in table.groupby("part"))
    fit = jp.borrow(models.Regression("sick ~ year", "binomial"), old, new, rules.Fixed(1.0))

    def gain(data, group):
        joint, apart = (
            smf.glm(f"sick ~ {x}", data, family=sm.families.Binomial()).fit().deviance
            for x in ("year", f"year * {group}")
        )
        return pytest.approx((joint - apart, 2))

    assert fit.conflict[:2] == gain(table, "new")
    assert fit.history_conflict[:2] == gain(table[~table.new], "part")


def test_a_likelihood_without_a_maximum_has_no_test():
    def normal(theta, y):
        return jax.scipy.stats.norm.logpdf(y, theta[0], jnp.exp(theta[1]))

    model = models.Likelihood(normal, np.zeros(2))
    found = conflict_of(model, np.array([1.0, 2.0, 4.0]), np.array([3.0, 3.0, 3.0]), [2, 0])
    assert np.isnan(found.p_value)


def test_conflict_under_separation_and_for_a_custom_likelihood():
    old, new = {"x": [1], "y": [0]}, {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    joint = sm.GLM([0, 0, 0, 1, 1], [1, -2, -1, 1, 2], sm.families.Binomial()).fit().deviance
    found = conflict_of(models.Regression("y ~ 0 + x", "binomial"), old, new, [3])
    assert found[:2] == pytest.approx((joint, 1))

    model = models.Likelihood(lambda p, y: jnp.log(jnp.where(y, p, 1 - p)), 0.5, support=(0, 1))
    found = conflict_of(model, np.arange(20) < 15, np.arange(20) < 6, [0.5])
    assert found == g_test([[15, 5], [6, 14]])


def test_new_rows_are_coded_like_the_current_study():
    def study(y, site, **more):
        return {"y": y, "site": site, "x": np.arange(len(y)) * 2.0, **more}

    model = models.Regression("y ~ site + center(x)", "binomial", event="dead", weights="w")
    now = study(["dead", "alive", "dead"], ["A", "B", "C"], w=[1, 1, 2])
    coding = model.encode({"current data": now})[0]
    rows = coding.rows(study(["ALIVE", "dead"], ["c", "a "], w=[0.5, 3]))
    assert rows.x.tolist() == [[1, 0, 1, -2], [1, 0, 0, 0]]
    assert (rows.y.tolist(), rows.weight.tolist()) == ([0, 1], [0.5, 3])
    assert coding.rows(study(["alive"], ["B"])).weight.tolist() == [1]
    with pytest.raises(jp.JaxpostError, match="'D' of 'site' is in none"):
        coding.rows(study(["alive"], ["D"]))


def test_new_rows_keep_the_outcomes_transform_and_levels_that_look_like_gaps():
    now = {"y": [1.0, 2.0, 6.0], "dose": ["none", "low", "low"]}
    coding = models.Regression("center(y) ~ dose").encode({"current data": now})[0]
    rows = coding.rows({"y": [4.0], "dose": ["none"]})
    assert (rows.y.tolist(), rows.x.tolist()) == ([1], [[1, 1]])


def test_borrowing_from_summaries_loads_no_edge_library():
    program = (
        "import sys, jaxpost as jp; jp.borrow, jp.models.Binomial; "
        "print(*{'pandas', 'formulaic', 'typer', 'rich', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_the_distance_of_a_mixture_on_nodes_matches_quadrature():
    # A flat prior on the logit is Beta(0, 0).
    old, new = {"y": np.arange(200) < 30}, {"y": np.arange(60) < 14}
    fit = jp.borrow(jp.models.Regression("y ~ 1", "binomial"), old, new, jp.rules.Normalized())
    a0, p = (np.arange(2000)[:, None] + 0.5) / 2000, (np.arange(2000) + 0.5) / 2000
    a, b = 30 * a0 + 14, 170 * a0 + 46
    shares = special.softmax(special.betaln(a, b) - special.betaln(30 * a0, 170 * a0))
    f = (shares * stats.beta.pdf(p, a, b)).sum(0)
    expected = special.rel_entr(f, stats.beta.pdf(p, 14, 46)).mean()
    assert fit.distance == pytest.approx(expected, abs=1e-5)


def test_the_distance_of_a_mixture_with_a_spike_matches_quadrature():
    old, new = {"estimate": 0, "se": 0.01}, {"estimate": 2.5, "se": 1.0}
    fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.RobustMixture(vague=jp.Normal(0, 10)))
    x = np.linspace(-8, 12, 400_001)
    prior, alone = (
        0.8 * stats.norm.pdf(x, 0, 0.01) + 0.2 * stats.norm.pdf(x, 0, 10),
        stats.norm.pdf(x, 2.5),
    )
    assert fit.distance == pytest.approx(stats.entropy(prior * alone, alone), abs=1e-7)


def test_empirical_bayes_has_nothing_to_go_on_without_current_controls():
    old = {"y": np.arange(100) < 30, "treat": np.zeros(100)}
    new = {"y": np.arange(40) < 20, "treat": np.ones(40)}
    model = jp.models.Regression("y ~ treat", "binomial")
    with pytest.raises(jp.JaxpostError, match="no current controls"):
        jp.borrow(model, old, new, jp.rules.EmpiricalBayes())
