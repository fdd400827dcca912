"""Exact designs against enumerations and integrals that share no code with them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import jaxpost as jp
from jaxpost.design import OneArm, TwoArm
from jaxpost.estimands.conjugates import Conjugates
from jaxpost.estimands.two_arms import pairs
from jaxpost.models import Binomial, Estimate, Normal, Poisson
from jaxpost.rules import EmpiricalBayes, Fixed, Normalized, Radius, RobustMixture

HISTORY = {"events": 30, "n": 100}
CONTROL, TREATMENT = [0.2, 0.3, 0.4, 0.5, 0.3], [0.2, 0.3, 0.4, 0.5, 0.48]


def beats(treatment, control, margin):
    """P(treatment - control > margin) for frozen SciPy distributions."""
    cuts = np.unique([0, 1, *control.cdf(treatment.ppf([0, 1e-9, 0.5, 1 - 1e-9, 1]) - margin)])
    parts = integrate.tanhsinh(
        lambda u: treatment.sf(control.ppf(u) + margin), cuts[:-1], cuts[1:], atol=1e-13
    )
    return np.nansum(parts.integral)


def beta_above(c, d, a, b, margin):
    """The same for arrays of betas with whole or large shapes, where Gauss's rule is ample."""
    low, high = max(0, -margin), min(1, 1 - margin)
    u, w = special.roots_sh_legendre(400)
    x = low + (high - low) * u
    density = stats.beta.pdf(x, a[:, None], b[:, None]) * w * (high - low)
    above = stats.beta.sf(x + margin, c[:, None], d[:, None])
    return density @ above.T + stats.beta.cdf(low, a, b)[:, None]


@pytest.mark.parametrize(
    ("rule", "n", "expected"),
    [
        (
            Fixed(0.5),
            100,
            [0.002110962264, 0.017762938328, 0.063681014029, 0.161066971967, 0.839605433610],
        ),
        (
            Fixed(0.5),
            300,
            [0.005848041524, 0.021234562492, 0.050717715985, 0.100904377677, 0.997886210989],
        ),
        (
            Fixed(0.0),
            100,
            [0.024188515061, 0.024686848133, 0.025618920335, 0.027982872371, 0.748281088702],
        ),
        (
            RobustMixture(0.2, 0.5),
            300,
            [0.008833826758, 0.021245559883, 0.047328722838, 0.050586584073, 0.997749139689],
        ),
        (
            Normalized(),
            100,
            [0.004757444459, 0.017908867865, 0.055700561428, 0.078128189923, 0.831670108816],
        ),
    ],
)
def test_binary_designs_match_the_enumerations_that_checked_rbest_and_bayesppd(rule, n, expected):
    trial = TwoArm(Binomial(), HISTORY, rule, n_control=n, n_treatment=n)
    assert trial.power(control=CONTROL, treatment=TREATMENT) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            Fixed(0.5),
            [0.003906582687, 0.017630866994, 0.060493876116, 0.159639154566, 0.813277868127],
        ),
        (
            RobustMixture(0.2, 0.5),
            [0.006024991858, 0.017959358065, 0.055039050256, 0.084403031036, 0.806734735680],
        ),
    ],
)
def test_normal_designs_match_the_integrals_that_checked_rbest(rule, expected):
    trial = TwoArm(
        Normal(1.0), {"mean": 0, "n": 100}, rule, 100, 100, treatment_prior=jp.Normal(0, 100)
    )
    power = trial.power([-0.2, 0, 0.2, 0.4, 0], [-0.2, 0, 0.2, 0.4, 0.36])
    assert power == pytest.approx(expected, abs=1e-8)


shapes = st.floats(-1, 8).map(np.exp)


@given(shapes, shapes, shapes, shapes, st.sampled_from([0, 1e-6, -0.01, 0.2, -0.6]), st.booleans())
def test_the_probability_of_a_difference(a, b, c, d, margin, bounded):
    def one(first, second):
        return Conjugates(
            *np.reshape([1.0, first, second], (3, 1, 1)), jp.Beta if bounded else jp.Gamma
        )

    def frozen(first, second):
        return stats.beta(first, second) if bounded else stats.gamma(first, scale=1 / second)

    found = pairs(one(a, b), one(c, d), margin).at(slice(None), np.array([0]))
    assert found[0] == pytest.approx(beats(frozen(c, d), frozen(a, b), margin), abs=1e-9)


def test_an_arm_without_events():
    arms = TwoArm(Binomial(), {"events": 12, "n": 100}, Fixed(0.5), 20, 20).batch.members[0].arms
    control, treatment = arms[0].posteriors(np.array([3.0])), arms[1].posteriors(np.zeros(1))
    found = pairs(control.density, treatment.density, 0.0)
    assert 1 - found.at(slice(None), np.array([0]))[0] == pytest.approx(0.9359645768, abs=1e-10)
    with pytest.raises(jp.JaxpostError, match=r"treatment arm.*improper"):
        TwoArm(Binomial(jp.Beta(0, 0)), HISTORY, Fixed(0.5), 20, 20).power(0.2, 0.1)


def radius_weight(a, b, r):
    def excess(a0):
        c, d = a + 30 * a0, b + 70 * a0
        slope = special.digamma([c, d, c + d]) @ [30, 70, -100]
        return special.betaln(a, b) - special.betaln(c, d) + a0 * slope - r

    return 1.0 if excess(1) < 0 else optimize.brentq(excess, 0, 1, xtol=1e-15)


@pytest.mark.parametrize(
    ("margin", "direction"), [(0.0, "greater"), (-0.15, "greater"), (0.1, "less")]
)
def test_every_characteristic_of_a_radius_with_unequal_arms(margin, direction):
    y, z, control, treatment = np.arange(26), np.arange(41), 0.35, 0.3
    a0 = np.array([radius_weight(3 + k, 28 - k, 0.1) for k in y])
    a, b, c, d = 3 + y + 30 * a0, 28 - y + 70 * a0, 3 + z, 43 - z
    mass = np.outer(stats.binom.pmf(y, 25, control), stats.binom.pmf(z, 40, treatment))
    above = beta_above(c, d, a, b, margin)
    error = c / (c + d) - (a / (a + b))[:, None] - (treatment - control)
    covered = np.abs(2 * beta_above(c, d, a, b, treatment - control) - 1) <= 0.9
    claims = (above if direction == "greater" else 1 - above) > 0.9
    expected = [(mass * x).sum() for x in (claims, error, error**2, covered, 100 * a0[:, None])]
    options = {"direction": direction, "treatment_prior": jp.Beta(3, 3)}
    trial = TwoArm(Binomial(jp.Beta(3, 3)), HISTORY, Radius(0.1), 25, 40, 0.9, margin, **options)
    assert trial.characteristics(control, treatment, 0.9) == pytest.approx(expected, abs=1e-9)


def test_counts_with_two_studies_and_their_assurance():
    history = [{"events": 20, "exposure": 50}, {"events": 9, "exposure": 30}]
    trial = TwoArm(Poisson(), history, Fixed([0.5, 0.2]), 20, 30, direction="less", exposure=1.5)
    y = np.arange(200)
    # A ratio of gammas is a beta.
    claims = special.betainc(0.5 + y, 12.3 + y[:, None], 45 / (45 + 61)) > 0.975
    rates = np.array([0.0, 0.01, 0.4, 1.1])
    expected = [
        stats.poisson.pmf(y, 30 * x) @ claims @ stats.poisson.pmf(y, 22.5 * x) for x in rates
    ]
    assert trial.power(rates, rates / 2) == pytest.approx(expected, abs=1e-11)
    average = stats.nbinom.pmf(y, 20, 50 / 80) @ claims @ stats.poisson.pmf(y, 9)
    assert trial.assurance(jp.Gamma(20, 50), 0.2) == pytest.approx(average, abs=1e-11)
    assert trial.characteristics(0.4, 0.2).borrowed == pytest.approx(31)


def test_one_arm_under_empirical_bayes():
    y = np.arange(31)

    def weight(k):
        def loss(a0):
            a, b = 1 + 30 * a0, 1 + 70 * a0
            return special.betaln(a, b) - special.betaln(a + k, b + 30 - k)

        best = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10}).x
        return min([0, best, 1], key=loss)

    a0 = np.array([weight(k) for k in y])
    claims = stats.beta.sf(0.25, 1 + y + 30 * a0, 31 - y + 70 * a0) > 0.9
    trial = OneArm(Binomial(), HISTORY, EmpiricalBayes(), n=30, threshold=0.9, margin=0.25)
    values = np.array([0.0, 0.25, 0.4, 1.0])
    assert trial.power(values) == pytest.approx(
        stats.binom.pmf(y, 30, values[:, None]) @ claims, abs=1e-12
    )
    assert trial.assurance(jp.Beta(4, 6)) == pytest.approx(
        stats.betabinom.pmf(y, 30, 4, 6) @ claims, abs=1e-12
    )
    assert trial.assurance(values) == pytest.approx(trial.power(values).mean())


def normal_posterior(mean):
    """With a precision of 10 now, and of 50 around 1 in history, at r = 0.3."""

    def at(a0):
        return (10 * mean + 50 * a0) / (10 + 50 * a0), 1 / (10 + 50 * a0)

    def excess(a0):
        center, variance = at(a0)
        return (10 * variance - 1 - np.log(10 * variance) + 10 * (center - mean) ** 2) / 2 - 0.3

    return at(1.0 if excess(1) < 0 else optimize.brentq(excess, 0, 1, xtol=1e-15))


@pytest.mark.parametrize("n_treatment", [10, 4000])
def test_a_radius_between_two_means(n_treatment):
    se = 2 / np.sqrt(n_treatment)

    def integrand(mean):
        center, variance = normal_posterior(mean)
        needed = center + 0.1 + special.ndtri(0.975) * np.sqrt(variance + se**2)
        return stats.norm.pdf(mean, 1.3, 0.1**0.5) * special.ndtr((1.9 - needed) / se)

    expected = integrate.quad(integrand, -2, 4, points=[1, 1.3, 1.5], epsabs=1e-10, limit=200)[0]
    trial = TwoArm(Normal(2.0), {"mean": 1, "n": 200}, Radius(0.3), 40, n_treatment, margin=0.1)
    assert trial.power(1.3, 1.9) == pytest.approx(expected, abs=1e-7)


def test_one_mean_whose_claims_are_not_one_stretch():
    def excess(mean):
        center, variance = normal_posterior(mean)
        return center - special.ndtri(0.9999) * np.sqrt(variance) - 0.2

    grid = np.linspace(-1, 3, 801)
    changes = np.flatnonzero(np.diff([excess(x) > 0 for x in grid]))
    roots = np.array([optimize.brentq(excess, grid[k], grid[k + 1]) for k in changes])
    expected = stats.norm.sf(roots, 1.2, 0.1**0.5) @ (-1) ** np.arange(len(roots))
    trial = OneArm(Normal(2.0), {"mean": 1, "n": 200}, Radius(0.3), 40, 0.9999, 0.2)
    assert trial.power(1.2) == pytest.approx(expected, abs=1e-7)


def test_a_mean_without_history_is_a_z_test():
    trial = TwoArm(Normal(3.0), None, None, 50, 80, margin=-0.5, direction="less")
    se, z = 3 * np.hypot(50**-0.5, 80**-0.5), special.ndtri(0.975)
    expected = [special.ndtr(1.5 / se - z), 0, se**2, 0.95, 0]
    assert trial.characteristics(1e4, 1e4 - 2) == pytest.approx(expected, abs=1e-8)
    average = special.ndtr((1.5 - z * se) / np.sqrt(se**2 + 5))
    assert trial.assurance(jp.Normal(0, 2), jp.Normal(-2, 1)) == pytest.approx(average, abs=1e-8)
    assert trial.worst_type_one_error().error == pytest.approx(0.025, abs=1e-8)
    noisier = trial.replace(sigma=6.0).type_one_error(0.0)
    assert noisier == pytest.approx(special.ndtr(-z / 2), abs=1e-8)
    single = OneArm(Estimate(), None, None, n=36, sigma=3.0)
    assert single.power(1.0) == pytest.approx(special.ndtr(2 - z), abs=1e-8)


def test_settings_and_truths_broadcast():
    radii, sizes, control = (
        np.array([0.0, 0.2])[:, None, None],
        np.array([[20], [35]]),
        [0.2, 0.3, 0.4],
    )
    power = TwoArm(Binomial(), HISTORY, Radius(radii), sizes, 30).power(control, 0.6)
    assert power.shape == (2, 2, 3) and power.dtype == np.float64
    single = TwoArm(Binomial(), HISTORY, Radius(0.2), 20, 30).power(0.4, 0.6)
    assert np.ndim(single) == 0 and power[1, 0, 2] == pytest.approx(single, abs=1e-13)
    alone = TwoArm(Binomial(), None, None, 35, 30).power(control, 0.6)
    assert power[0, 1] == pytest.approx(alone, abs=1e-13)


def test_the_worst_error_is_the_top_of_the_curve():
    trial = TwoArm(Binomial(), HISTORY, Radius(0.1), 30, 60, margin=-0.1)
    worst, curve = trial.worst_type_one_error(), trial.type_one_error(np.linspace(0, 1, 5001))
    assert (worst.low, worst.high) == (0.1, 1.0) and np.isnan(curve[:500]).all()
    assert 0 <= worst.error - np.nanmax(curve) < 1e-7
    assert trial.type_one_error(worst.at) == pytest.approx(worst.error, abs=1e-12)
    assert trial.replace(rule=Fixed(0.5)).worst_type_one_error().error > 0.99
    table = trial.against_drift([-0.1, 0.6], effect=0.2)
    assert table["power"][0] == pytest.approx(trial.power(0.2, 0.4)) and np.isnan(table["power"][1])


def test_a_probability_that_equals_the_threshold_is_no_claim():
    # Equal counts give exactly a half.
    mass = stats.binom.pmf(np.arange(11), 10, 0.4)
    power = TwoArm(Binomial(), None, None, 10, 10, threshold=0.5).power(0.4, 0.4)
    assert power == pytest.approx((1 - mass @ mass) / 2, abs=1e-12)


@pytest.mark.parametrize(
    ("changes", "truth", "message"),
    [
        ({"n_control": 10.5}, 0.3, "whole number"),
        ({"n_treatment": 0}, 0.3, "n_treatment"),
        ({"threshold": 1.0}, 0.3, "threshold"),
        ({"margin": 1.5}, 0.3, "margin"),
        ({"direction": "up"}, 0.3, "'greater' or 'less'"),
        ({"rule": None}, 0.3, "rule must come"),
        ({"rule": Radius(-1.0)}, 0.3, "r must be"),
        ({"rule": Fixed(2.0)}, 0.3, "a0 must be"),
        ({"model": Normal()}, 0.3, "known σ"),
        ({"model": Binomial(jp.Normal(0.3, 1))}, 0.3, "conjugate"),
        ({"sigma": 2.0}, 0.3, "only for means"),
        ({}, 1.2, "true control"),
        ({}, np.nan, "NaN"),
        ({}, jp.Normal(0, 1), "proper Beta"),
        ({"n_control": [10, 20]}, [0.1, 0.2, 0.3], "broadcast"),
        ({"n_control": np.ones((400, 1)), "n_treatment": np.ones(400)}, 0.3, "limit is 100,000"),
        ({"n_control": np.ones((101, 1))}, np.zeros(10**5), "limit is 10,000,000"),
        ({"n_control": 10**9}, 0.3, "exact sums stop"),
    ],
)
def test_refusals(changes, truth, message):
    with pytest.raises(jp.JaxpostError, match=message):
        TwoArm(Binomial(), HISTORY, Fixed(0.5), 20, 20).replace(**changes).power(truth, 0.5)


def test_an_informative_prior_reaches_the_treated_only_on_request():
    model, k = Binomial(jp.Beta(11, 32)), np.arange(25)
    trial = TwoArm(model, None, None, 6, 24, 0.95, treatment_prior=jp.Beta(1, 1))
    p = (np.arange(4000) + 0.5) / 4000
    controls = stats.beta.pdf(p, 11 + k[:7, None], 38 - k[:7, None]) / len(p)
    claims = controls @ stats.beta.sf(p[:, None], 1 + k, 25 - k) > 0.95
    power = stats.binom.pmf(k[:7], 6, 0.25) @ claims @ stats.binom.pmf(k, 24, 0.6)
    assert [trial.power(0.25, 0.6), round(power, 3)] == pytest.approx([power, 0.941])
    for informative in (model, Poisson(jp.Gamma(20, 10)), Normal(88, prior=jp.Normal(-50, 20))):
        with pytest.raises(jp.JaxpostError, match="treatment_prior="):
            TwoArm(informative, None, None, 6, 24)
    for vague in (Poisson(jp.Gamma(0.5, 0.001)), Normal(88, prior=jp.Normal(0, 1000))):
        assert TwoArm(vague, None, None, 6, 24).treatment_prior is None


@pytest.mark.parametrize("model", [Normal(), Normal("plug-in")])
def test_an_unknown_sigma_is_refused_in_the_terms_of_the_call(model):
    with pytest.raises(jp.JaxpostError, match=r"known σ.*Normal\(sigma=1.0\)"):
        TwoArm(model, None, None, 20, 20)
