"""BMOM regression, against least squares and the mixture that defines it."""

import jax
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxpost as jp
from jaxpost import zellner
from jaxpost.zellner.method_of_moments.laplace import log_mixture

FORMULA = "share ~ price + discount + promotion"
OLD, NEW = jp.datasets.market_share()
OLS = smf.ols(FORMULA, OLD).fit()


@pytest.fixture(scope="module")
def fit():
    return zellner.bmom(FORMULA, OLD)


def bessel_mixture(squared_error, size):
    order, root = 1 - size / 2, np.sqrt(2 * squared_error)
    return np.log(2 * special.kve(order, root)) - root + order / 2 * np.log(squared_error / 2)


def test_coefficients_are_laplace_around_least_squares(fit):
    table = fit.summary(0.9)
    assert list(table.index) == list(OLS.params.index)
    assert_allclose([table["mean"], table["sd"]], [OLS.params, OLS.bse], rtol=1e-10)
    laplace = stats.laplace(OLS.params, OLS.bse / 2**0.5)
    assert_allclose([table["lower"], table["upper"]], laplace.interval(0.9), rtol=1e-10)
    assert_allclose(table[["bayes_lower", "bayes_upper"]], OLS.conf_int(0.1), rtol=1e-8)
    assert_allclose(fit.variance.mean, OLS.scale)


def test_forecasts(fit):
    prediction = OLS.get_prediction(NEW)
    expected = stats.laplace(prediction.predicted_mean, prediction.se_obs / 2**0.5)
    forecast, y = fit.forecast(NEW.drop(columns="share")), NEW["share"].to_numpy()
    assert_allclose(forecast.cdf(y), expected.cdf(y), rtol=1e-10)
    assert_allclose(forecast.log_prob(y), expected.logpdf(y), rtol=1e-10)
    assert_allclose(fit.log_predictive(NEW[:1]), expected.logpdf(y)[0], rtol=1e-10)


def test_predictive_odds_against_the_bayesian_fit(fit):
    x = np.column_stack([np.ones(len(NEW)), NEW[["price", "discount", "promotion"]]])
    cov = OLS.scale * np.eye(len(x)) + x @ OLS.cov_params().to_numpy() @ x.T
    errors = (NEW["share"] - OLS.predict(NEW)).to_numpy()
    peak = stats.multivariate_normal.logpdf(0 * errors, cov=cov)
    own = peak + bessel_mixture(errors @ np.linalg.solve(cov, errors), len(x))
    student = stats.multivariate_t.logpdf(errors, shape=cov, df=OLS.df_resid)
    assert_allclose(fit.log_predictive(NEW), own, rtol=1e-10)
    assert_allclose(fit.log_predictive_odds(NEW), own - student, rtol=1e-9)


def test_a_design_matrix_may_be_traced(fit, x64):
    x, y = OLS.model.exog, OLS.model.endog
    new = np.insert(NEW[["price", "discount", "promotion"]], 0, 1, axis=1), NEW["share"].to_numpy()

    def answers(y, x):
        traced = zellner.bmom(x, y)
        return traced.posterior.mean, traced.log_predictive_odds(new)

    slopes, odds = jax.jit(jax.jacfwd(answers, has_aux=True))(y, x)
    assert_allclose(slopes, np.linalg.pinv(x), rtol=1e-7)
    assert_allclose([odds, answers(y, x)[1]], fit.log_predictive_odds(NEW), rtol=1e-10)
    assert np.isnan(jax.jit(zellner.bmom)(x[:, [0, 1, 1]], y).posterior.mean).all()
    with pytest.raises(jp.JaxpostError, match="The response has shape"):
        zellner.bmom(x, y[1:])


@pytest.mark.parametrize("size", [1, 2, 3, 40])
def test_the_mixture_is_a_bessel_function(size, x64):
    squared_errors = np.geomspace(1e-12, 1e8, 21)
    found = jax.jit(log_mixture, static_argnums=1)(squared_errors, size)
    assert_allclose(found, bessel_mixture(squared_errors, size), rtol=1e-10, atol=1e-10)


def test_every_combination_is_laplace():
    cov, c = np.array([[2.0, -1.0], [-1.0, 3.0]]), np.array([1.0, 2.0])
    law = zellner.Laplace(jp.MultivariateNormal([1.0, 0.0], cov))
    expected = stats.laplace(1, (c @ cov @ c / 2) ** 0.5)
    assert stats.kstest(law.sample(jax.random.key(0), 4000) @ c, expected.cdf).pvalue > 0.01
    assert_allclose(law.expect(lambda x: (x @ c) ** 4), expected.moment(4), rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("share ~ price", 2, "too few"),
        ("share ~ price + I(2 * price)", 16, "collinear"),
        ("share ~ cost", 16, "cost"),
    ],
)
def test_bad_input(formula, rows, message):
    with pytest.raises(jp.JaxpostError, match=message) as error:
        zellner.bmom(formula, OLD[:rows])
    assert "prior" not in str(error.value)
