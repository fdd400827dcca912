"""Regressions, against the paper's corrected examples, statsmodels, SciPy and NUTS."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

import jaxpost as jp
from jaxpost import rules
from jaxpost.borrowing.reading import read
from jaxpost.engines.adaptive.landscape import Landscape
from jaxpost.models import Likelihood, NumPyro, Regression
from jaxpost.tables.rows import Rows

SHARE = "share ~ price + discount + promotion"


def test_market_share():
    model = Regression(SHARE, sigma=(0.03155**0.5, 0.01645**0.5))
    fit = jp.borrow(model, *jp.datasets.market_share(), rules.Radius([2, 4], target="historical"))
    assert fit.names == ("Intercept", "price", "discount", "promotion")
    assert_allclose(
        [*fit.eta, fit.r_star[0]], [0.3224996760408, 0.1679030982392, 23.75645814481], rtol=1e-10
    )
    assert_allclose(
        fit.posterior.mean[0],
        [3.199493200625, -0.3579055610891, 0.3969035562786, 0.119258586068],
        rtol=1e-9,
    )
    fit = jp.borrow(Regression(SHARE, sigma="plug-in"), *jp.datasets.market_share(), fit.rule)
    assert_allclose(fit.eta, [0.3224908212634, 0.1679083464039], rtol=1e-10)


def test_an_unknown_sigma_matches_statsmodels_whatever_the_units():
    old, new = jp.datasets.market_share()
    fit = jp.borrow(Regression(SHARE), old, new, rules.Radius(fraction=[0, 0.4, 1]))
    for member, data in ((0, new), (2, pd.concat([old, new]))):
        assert_allclose(
            np.array(fit.posterior.interval())[:, member].T,
            smf.ols(SHARE, data).fit().conf_int(),
            rtol=1e-8,
        )
    for prior in ("flat", "weak"):
        plain, moved = (
            jp.borrow(
                Regression(SHARE, prior=prior),
                *(d.assign(price=unit * (d.price + origin)) for d in (old, new)),
                fit.rule,
            )
            for unit, origin in ((1, 0), (1e-7, 1e5))
        )
        assert_allclose(moved.eta, plain.eta, atol=1e-8)
        assert_allclose(moved.posterior.mean[:, 1] * 1e-7, plain.posterior.mean[:, 1], rtol=1e-7)


def test_train_accidents():
    model, rule = (
        Regression("accident ~ distance", "binomial"),
        rules.Radius([0.3, 0.5], target="historical"),
    )
    fit = jp.borrow(model, *jp.datasets.train_accidents(), rule)
    f, sd = fit.posterior, np.array([14.95271591453, 3.025948565914])
    assert_allclose(
        [*fit.eta, fit.r_star[0]], [0.830776724791, 0.736580748045, 6.761750749478], atol=1e-7
    )
    assert_allclose((f.mean[0] - [22.94593495414, -4.496762007901]) / sd, 0, atol=1e-7)
    assert_allclose(f.sd[0], sd, rtol=1e-7)
    assert_allclose(np.array(f.interval())[:, 0, 1], [-11.65373507713, 0.221954225005], atol=3e-5)
    wald = fit.wald_summary().iloc[1]
    assert_allclose([wald["mode"], wald.wald_sd], [-3.02930168132, 2.246900557894], rtol=1e-7)
    moved = [d.assign(distance=1e6 * (d.distance + 2000)) for d in jp.datasets.train_accidents()]
    assert_allclose(jp.borrow(model, *moved, rule).eta, fit.eta, atol=1e-7)


def test_separation():
    new, old = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, {"x": [1], "y": [0]}
    flat = Regression("y ~ 0 + x", "binomial")
    assert_allclose(jp.borrow(flat, old, new, rules.Fixed(0.5)).posterior.mean, 3.036434, atol=1e-6)
    with pytest.raises(jp.JaxpostError, match=r"separation.*weak"):
        jp.borrow(flat, old, new, rules.Fixed(0.0))
    with pytest.raises(jp.JaxpostError, match="separation"):
        jp.borrow(flat, old, new, rules.Radius(0.1))
    f = jp.borrow(
        Regression("y ~ 0 + x", "binomial", prior=jp.Normal(0, 2.5)), None, new, rules.Fixed(0.0)
    ).posterior
    assert_allclose([f.mean[0], f.sd[0]], [2.645895, 1.492732], atol=1e-6)


def test_a_level_in_one_study_only():
    new, old = (
        {"site": list("AABB"), "y": [1, 3, 4, 6]},
        {"site": list("BBCC"), "y": [7, 9, 10, 12]},
    )
    fit = jp.borrow(Regression("y ~ site", sigma=1), old, new, rules.Fixed(0.5))
    assert_allclose([fit.posterior.mean, fit.posterior.sd**2], [[2, 4, 9], [1 / 2, 5 / 6, 3 / 2]])
    assert any("C" in note and "histor" in note for note in fit.assumptions)
    with pytest.raises(jp.JaxpostError, match=r"site\[T.C\]"):
        fit.refit(rules.Fixed(0.0))
    with pytest.raises(jp.JaxpostError, match="twice"):
        jp.borrow(
            Regression("y ~ x + twice", sigma=1),
            None,
            {"y": [1, 2, 4, 3], "x": [1, 2, 3, 5], "twice": [2, 4, 6, 10]},
            rules.Fixed(0.5),
        )


ROWS = pd.DataFrame(
    {
        "x": [0.3, -1, 2, 0.3],
        "y": [1, 0, 3, 1],
        "others": [2, 1, 0, 2],
        "t": [0.5, 2, 1.2, 0.5],
        "d": [1, 0, 1, 1],
        "w": [1, 0.5, 2, 1],
    }
)
ETA = 0.2 - 0.7 * ROWS.x.to_numpy()


def censored(frozen):
    return np.where(ROWS.d, frozen.logpdf(ROWS.t), frozen.logsf(ROWS.t))


@pytest.mark.parametrize(
    ("family", "formula", "theta", "expected"),
    [
        (
            "binomial",
            "cbind(y, others) ~ x",
            [0.2, -0.7],
            stats.binom.logpmf(ROWS.y, ROWS.y + ROWS.others, special.expit(ETA)),
        ),
        ("probit", "d ~ x", [0.2, -0.7], stats.bernoulli.logpmf(ROWS.d, special.ndtr(ETA))),
        ("cloglog", "d ~ x", [0.2, -0.7], stats.bernoulli.logpmf(ROWS.d, stats.gumbel_l.cdf(ETA))),
        (
            "log-normal",
            "Surv(t, d) ~ x",
            [0.2, -0.7, 3],
            censored(stats.lognorm(3, 0, np.exp(ETA))),
        ),
        (
            "poisson",
            "y ~ x + offset(log(t))",
            [0.2, -0.7],
            stats.poisson.logpmf(ROWS.y, ROWS.t * np.exp(ETA)),
        ),
        (
            "negative_binomial",
            "y ~ x",
            [0.2, -0.7, 1 / 3],
            stats.nbinom.logpmf(ROWS.y, 3, 3 / (3 + np.exp(ETA))),
        ),
        ("gamma", "t ~ x", [0.2, -0.7, 3], stats.gamma.logpdf(ROWS.t, 3, scale=np.exp(ETA) / 3)),
        ("exponential", "Surv(t, d) ~ x", [0.2, -0.7], censored(stats.expon(scale=np.exp(-ETA)))),
        (
            "weibull",
            "Surv(t, d) ~ x",
            [0.2, -0.7, 3],
            censored(stats.weibull_min(3, scale=np.exp(-ETA / 3))),
        ),
        (
            "piecewise_exponential",
            "Surv(t, d) ~ x",
            [0.2, 0.2 + np.log(4), -0.7],
            ROWS.d * (ETA + np.log(4) * (ROWS.t > 1))
            - np.exp(ETA) * (ROWS.t + 3 * np.maximum(ROWS.t - 1, 0)),
        ),
    ],
)
@pytest.mark.usefixtures("x64")
def test_likelihoods_match_scipy(family, formula, theta, expected):
    term = read(Regression(formula, family, weights="w", breaks=[1]), None, ROWS)[0].current
    assert_allclose(
        jax.jit(type(term).log_value)(term.replace(normalized=True), np.array(theta)),
        ROWS.w @ np.asarray(expected),
        rtol=1e-12,
    )


@pytest.mark.parametrize(
    ("family", "y", "event", "exact"),
    [
        ("cloglog", 1, 1, lambda eta: mpmath.log(-mpmath.expm1(-mpmath.exp(min(eta, 50))))),
        ("lognormal", 1, 0, lambda eta: mpmath.log(mpmath.ncdf(eta))),
    ],
)
@pytest.mark.usefixtures("x64")
def test_likelihoods_and_their_slopes_hold_in_far_tails(family, y, event, exact):
    etas = np.array([-800, -40, -21, -3.1, -2.9, 0, 2, 6.5, 40, 800])
    rows = Rows(None, y, 1, event, None, None)
    own = jax.value_and_grad(lambda eta: jp.families.named(family).log_likelihood(rows, eta, 1.0))
    with mpmath.workdps(40):
        expected = [[float(mpmath.diff(exact, eta, order)) for eta in etas] for order in (0, 1)]
    assert_allclose(jax.jit(jax.vmap(own))(etas), expected, rtol=1e-8, atol=1e-15)


def test_cloglog_matches_statsmodels(trial):
    formula, link = "y ~ treat + u", sm.families.links.CLogLog()
    fit = jp.borrow(Regression(formula, jp.families.Cloglog()), *trial, rules.Fixed(1.0))
    pooled = smf.glm(formula, pd.concat(trial).fillna(0), family=sm.families.Binomial(link))
    expected, wald = pooled.fit(method="newton", tol=1e-12), fit.wald_summary()
    assert_allclose([wald["mode"], wald.wald_sd], [expected.params, expected.bse], rtol=1e-7)


@pytest.fixture(scope="module")
def trial():
    """History holds controls only, and has no treatment column."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "treat": np.append(np.zeros(150), np.arange(100) % 2),
            "u": rng.normal(size=250),
            "v": rng.normal(size=250),
        }
    )
    frame["y"] = 1.0 * (rng.random(250) < special.expit(-1 + 0.8 * frame.treat + 0.5 * frame.u))
    return frame[:150].drop(columns="treat"), frame[150:]


def log_likelihoods(trial):
    def of(frame):
        x = np.column_stack(
            [np.ones(len(frame)), frame.get("treat", np.zeros(len(frame))), frame.u, frame.v]
        )
        return lambda beta: beta @ (frame.y.to_numpy() @ x) - jnp.logaddexp(0, beta @ x.T).sum(-1)

    return map(of, trial)


def test_a_logistic_sweep_matches_nuts(trial):
    a0 = np.linspace(0, 1, 41)
    fit = jp.borrow(Regression("y ~ treat + u + v", "binomial"), *trial, rules.Fixed(a0))
    old, new = log_likelihoods(trial)
    with jax.enable_x64(True):
        mcmc = MCMC(
            NUTS(potential_fn=lambda b: -new(b) - a0[13] * old(b), dense_mass=True),
            num_warmup=500,
            num_samples=20_000,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0), init_params=jnp.zeros(4))
    draws, f = np.asarray(mcmc.get_samples()), fit.posterior
    # The tolerances are four Monte Carlo errors of the sampler.
    assert_allclose((f.mean[13] - draws.mean(0)) / f.sd[13], 0, atol=0.03)
    assert_allclose(f.sd[13], draws.std(0), rtol=0.03)
    assert_allclose((f.quantile(0.025)[13] - np.quantile(draws, 0.025, 0)) / f.sd[13], 0, atol=0.09)


def test_the_normalized_prior_integrates_only_what_history_informs(trial):
    fit = jp.borrow(Regression("y ~ treat", "binomial"), *trial, rules.Normalized())
    old, new = trial
    control = {"events": new.y[new.treat == 0].sum(), "n": 50}
    # A flat prior on the logit is Beta(0, 0), and the treated arm factors out.
    exact = jp.borrow(jp.models.Binomial(jp.Beta(0, 0)), old.y, control, rules.Normalized())
    assert_allclose(fit.a0, exact.a0, atol=1e-6)
    assert_allclose(
        fit.posterior.mean[0], exact.posterior.expect(lambda p: jnp.log(p / (1 - p))), atol=1e-6
    )


def test_very_many_rows(monkeypatch):
    counts, term = [], Landscape.term

    def counted(self, index, x):
        counts.append(len(x) * (index == 1))
        return term(self, index, x)

    monkeypatch.setattr(Landscape, "term", counted)
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(60_000, 3)), columns=list("uvw"))
    frame["y"] = rng.poisson(np.exp(0.3 * frame.u))
    fit = jp.borrow(
        Regression("y ~ u + v + w", "poisson"), frame[:30_000], frame[30_000:], rules.Fixed(1.0)
    )
    # Polynomials stand in for the data at nearly all of the nodes.
    assert 0 < sum(counts) < fit.posterior.family.pool.each_has / 4
    # With this many rows the posterior's mean is within 0.01 sd of its mode.
    mode = smf.poisson("y ~ u + v + w", frame).fit(disp=False)
    assert_allclose((fit.posterior.mean - mode.params) / mode.bse, 0, atol=0.015)
    assert_allclose(fit.posterior.sd, mode.bse, rtol=0.004)


def test_the_users_own_models_match_the_built_in_one():
    old, new = np.repeat([1.0, 0.0], [30, 20]), np.repeat([1.0, 0.0], [6, 14])

    def coin(y):
        numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(2.0, 3.0))), obs=y)

    rule = rules.Radius(0.3)
    fit = jp.borrow(NumPyro(coin), {"y": old}, {"y": new}, rule)
    assert fit.names == ("p",)
    assert_allclose(
        fit.eta, jp.borrow(jp.models.Binomial(jp.Beta(2, 3)), old, new, rule).eta, atol=1e-7
    )
    own = Likelihood(
        lambda p, d: jnp.log(jnp.where(d["y"] > 0, p, 1 - p)), 0.5, support=(0, 1), weights="w"
    )
    fit = jp.borrow(own, {"y": old, "w": np.full(50, 0.5)}, {"y": new}, rules.Fixed(0.4))
    assert_allclose(fit.posterior.mean, (7 + 6) / (22 + 10), atol=1e-7)


def test_expectations_under_heavy_student_tails():
    old, new = jp.datasets.market_share()
    f = jp.borrow(Regression(SHARE), old, new[:8], rules.Fixed(0.0)).posterior
    assert_allclose(f.expect(lambda beta: (beta - f.mean) ** 2), f.sd**2, rtol=0.01)
    two_degrees = jp.borrow(jp.models.Normal(), None, [1.0, 2.0, 4.0], rules.Fixed(0.0)).posterior
    assert np.isnan(two_degrees.expect(lambda mean: mean**2))
