"""What a closed-form posterior offers, against SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxpost as jp

A, B = np.array([0.02, 0.5, 1, 3, 40, 2e4, 1e8]), np.array([21, 0.5, 21, 0.7, 7, 3, 3e8])
CASES = {
    "normal": (jp.Normal(A, B), stats.norm(A, B)),
    "beta": (jp.Beta(A, B), stats.beta(A, B)),
    "gamma": (jp.Gamma(A, B), stats.gamma(A, scale=1 / B)),
}


@pytest.mark.parametrize("name", CASES)
def test_summaries(name):
    ours, theirs = CASES[name]
    q = np.array([[1e-4], [0.025], [0.5], [0.999]])
    x = theirs.ppf(q)
    assert_allclose(
        [ours.mean, ours.sd, ours.cov], [theirs.mean(), theirs.std(), theirs.var()], rtol=1e-12
    )
    assert_allclose(ours.quantile(q), x, rtol=1e-8)
    assert_allclose(ours.cdf(x), np.broadcast_to(q, x.shape), rtol=1e-8)
    assert_allclose(ours.log_prob(x)[:, :-1], theirs.logpdf(x)[:, :-1], rtol=1e-9, atol=1e-9)
    assert_allclose(ours.expect(lambda x: x**2), theirs.var() + theirs.mean() ** 2, rtol=1e-8)


def test_draws_have_the_distribution():
    draws = jp.Beta([2, 30], 5).sample(jax.random.key(0), 4000)
    assert stats.kstest(draws[:, 1], stats.beta(30, 5).cdf).pvalue > 0.01


def test_outside_the_support():
    assert jp.Beta(2, 3).cdf([-1, 0, 1, 2]).tolist() == [0, 0, 1, 1]
    assert jp.Gamma(2, 3).quantile([0, 1]).tolist() == [0, np.inf]
    assert jp.Gamma(2, 3).log_prob(-1) == -np.inf


def test_mode_and_wald_sd():
    assert_allclose([jp.Beta(3, 9).mode, jp.Beta(3, 9).wald_sd], [0.2, (0.2 * 0.8 / 10) ** 0.5])
    assert_allclose([jp.Gamma(5, 2).mode, jp.Gamma(5, 2).wald_sd], [2, 1])


def test_dirichlet():
    ours, theirs = jp.Dirichlet([2, 3, 5]), stats.dirichlet([2, 3, 5])
    assert_allclose(ours.cov, theirs.cov(), rtol=1e-12)
    assert_allclose(ours.log_prob([0.2, 0.3, 0.5]), theirs.logpdf([0.2, 0.3, 0.5]), rtol=1e-12)
    assert_allclose(ours.expect(lambda p: p[0] * p[2]), 2 * 5 / (10 * 11), rtol=1e-8)


@pytest.mark.usefixtures("x64")
def test_tail_areas_and_quantiles_are_differentiable_in_the_shapes():
    def summaries(a0):
        f = jp.Beta(7 + 30 * a0, 15 + 20 * a0)
        return 1 - f.cdf(0.4), f.quantile(0.1)

    slopes = jax.jit(jax.vmap(jax.jacrev(summaries)))(np.array([0.5, 0.0]))
    assert_allclose(slopes[0], [0.6351686220, 1.5750255654], rtol=1e-9)
    low, high = (stats.beta(22 + 30 * d, 25 + 20 * d).ppf(0.1) for d in (-1e-5, 1e-5))
    assert_allclose(slopes[1][0], (high - low) / 2e-5, rtol=1e-7)
