"""Rows 1, 2 and 5 of Zellner's table, and the predictions that follow from them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxpost as jp
from jaxpost import zellner

UNIT = np.linspace(0, 1, 2001)


def binomial(theta, events, n):
    log_choose = jax.scipy.special.gammaln(jnp.array([n, events, n - events]) + 1.0)
    return (
        log_choose @ jnp.array([1, -1, -1])
        + jax.scipy.special.xlogy(events, theta)
        + jax.scipy.special.xlog1py(n - events, -theta)
    )


def normal(theta, y, sd):
    return jax.scipy.stats.norm.logpdf(y, theta, sd)


def test_bayes_likelihood_only_and_quality_match_the_reference():
    weights = [1, 0, 0.5, 0.3], [1, 1, 0.8, 0.4]
    out = zellner.update(jp.Beta(2, 3), binomial, weights, args=(7.0, 10.0))
    evidence = [-2.526728144641, -2.397895272798, -2.136156786638, -1.296795777604]
    assert_allclose(out.log_evidence, evidence, rtol=1e-9)
    assert_allclose(out.posterior.mean, [0.6, 2 / 3, 7.1 / 11.5, 4.1 / 6.9], rtol=1e-9)
    assert isinstance(out.log_evidence, np.ndarray) and out.log_evidence.dtype == np.float64


def test_a_closed_form_sweep_over_both_weights():
    w1, w2 = np.array([[0.0], [0.5], [2.0]]), np.array([0.8, 1.0])
    out = zellner.update(jp.Normal(0, 2), jp.Normal(2, 0.2**0.5), (w1, w2))
    precision = w1 / 4 + w2 * 5
    assert isinstance(out.posterior, jp.Normal)
    assert_allclose(out.posterior.mean, w2 * 10 / precision, rtol=1e-13)
    assert_allclose(out.posterior.sd, precision**-0.5, rtol=1e-13)
    assert_allclose(out.log_evidence[1, 0], -0.9294372375853, rtol=1e-12)


def test_no_prior_is_the_likelihood_alone():
    out = zellner.update(None, jp.Gamma(3, 2), (1, 0.5))
    assert_allclose([out.posterior.shape, out.posterior.rate], [2, 1])
    assert_allclose(out.log_evidence, np.log(4**0.5), rtol=1e-13)


def test_a_likelihood_alone_must_be_integrable():
    def sigmoid(theta, slope):
        return jax.nn.log_sigmoid(slope * theta) + jax.nn.log_sigmoid(theta)

    assert_allclose(zellner.update(None, sigmoid, args=-1.0).log_evidence, 0, atol=1e-9)
    with pytest.raises(jp.JaxpostError, match="improper"):
        zellner.update(None, sigmoid, args=1.0)


def test_an_unnormalized_prior_is_normalized_and_predicts():
    prior = jp.Grid(UNIT, special.xlogy(2, UNIT) + special.xlog1py(3, -UNIT) + 50, support=(0, 1))
    out = zellner.update(prior, binomial, args=(7.0, 10.0))
    assert_allclose(out.log_evidence, stats.betabinom.logpmf(7, 10, 3, 4), rtol=1e-9)
    each = out.log_predictive(binomial, 5.0, each=np.arange(6.0))
    assert_allclose(each, stats.betabinom.logpmf(np.arange(6), 5, 10, 7), rtol=1e-9)


def test_draws_give_the_evidence_only_at_full_prior_weight():
    draws = jp.Draws(np.random.default_rng(0).normal(size=8000), lambda x: 9 - x**2 / 2)
    out = zellner.update(draws, normal, ([1, 1.2], 1), args=(0.5, 2.0), throw=False)
    assert out.ok.all()
    assert_allclose(out.log_evidence[0], stats.norm.logpdf(0.5, 0, 5**0.5), atol=0.01)
    assert np.isnan(out.log_evidence[1])
    with pytest.raises(jp.JaxpostError, match="up to a factor"):
        zellner.balance(out, jp.Normal(0, 1))


def test_predictive_draws_have_the_predictive_law():
    out = zellner.update(jp.Normal(0, 1), jp.Normal(2, 1), (1, [1, np.nan]), throw=False)
    draws = out.sample_predictive(
        jax.random.key(0), lambda key, theta: theta + jax.random.normal(key), 4000
    )
    assert stats.kstest(draws[:, 0], stats.norm(1, 1.5**0.5).cdf).pvalue > 0.01
    assert np.isnan(draws[:, 1]).all()
    assert_allclose(out.log_predictive(jp.Normal(3, 1))[0], stats.norm.logpdf(3, 1, 1.5**0.5))


def test_data_that_no_parameter_can_produce_have_no_predictive_density():
    out = zellner.update(jp.Beta(2, 3), binomial, args=(7.0, 10.0))
    elsewhere = jp.Density(lambda theta: -theta, 3.0, support=(2, 4))
    assert out.log_predictive(elsewhere) == -np.inf


def test_traced_gradients_and_failures(x64):
    def evidence(w2):
        return zellner.update(jp.Normal(0, 2), jp.Normal(2, 0.2**0.5), (1, w2)).log_evidence

    slopes = jax.jit(jax.vmap(jax.grad(evidence)))(jnp.array([1.0, -1.0]))
    assert_allclose(slopes[0], -0.6130857901396, rtol=1e-11)  # It is E ln l.
    assert np.isnan(slopes[1])
    mapped = jax.vmap(lambda m: zellner.update(jp.Normal(m, 1), jp.Normal(0, 1)))(jnp.arange(3.0))
    assert_allclose(mapped.log_evidence, stats.norm.logpdf(np.arange(3), 0, 2**0.5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((jp.Normal(0, 1), jp.Normal(0, 1), (1, -0.1)), "negative"),
        ((jp.Normal(0, 1), jp.Normal(0, 1), (0, 0)), "improper"),
        ((jp.Normal(0, 1), jp.Normal(0, 1), 0.5), "pair"),
        ((jp.Normal(0, -1), jp.Normal(0, 1)), "invalid"),
        ((jp.Gamma(0.1, 1), jp.Gamma(0.5, 1)), "improper"),
        ((jp.Normal([0, 1], 1), jp.Normal([0, 1, 2], 1)), "broadcast"),
        ((jp.Normal(0, 1), jp.Normal(0, 1), (1, 1), (3,)), "function"),
        ((jp.Normal(0, 1), 3.0), "density"),
        ((None, lambda theta: theta[1]), "init="),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(jp.JaxpostError, match=message):
        zellner.update(*arguments)


def test_pandas_waits_for_bmom():
    code = (
        "import sys; from jaxpost.zellner import balance, log_heights, maxent, posterior_odds, "
        "sequential; assert not {'pandas', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
