"""Row 6, against recursions written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxpost as jp
from jaxpost import zellner

Y = np.random.default_rng(1).normal(1, 1, 6)


def normal(theta, y):
    return -((y - theta) ** 2) / 2 - np.log(2 * np.pi) / 2


def filtered(ys, discount, mean=0.0, variance=4.0):
    """Each period's mean, sd and one-step log predictive density."""
    rows = []
    for y in ys:
        variance /= discount
        evidence = stats.norm.logpdf(y, mean, (variance + 1) ** 0.5)
        mean, variance = (mean + variance * y) / (variance + 1), variance / (variance + 1)
        rows.append((mean, variance**0.5, evidence))
    return np.array(rows).T


def summary(out):
    return np.stack([out.posterior.mean, out.posterior.sd, out.log_evidence], -2)


def test_closed_form_over_many_periods_and_discounts():
    ys, discounts = np.random.default_rng(2).normal(300, 1, 3000), [1.0, 0.7]
    out = zellner.sequential(jp.Normal(0, 2), jp.Normal(ys, 1), discount=discounts)
    assert_allclose(summary(out), [filtered(ys, d) for d in discounts], rtol=1e-9)


def test_a_likelihood_function_on_a_grid():
    x = np.linspace(-20, 20, 801)
    out = zellner.sequential(jp.Grid(x, -(x**2) / 8), normal, Y, discount=0.8)
    assert_allclose(summary(out), filtered(Y, 0.8), rtol=1e-8)


def test_a_likelihood_function_without_a_grid():
    out = zellner.sequential(jp.Normal(0, 2), normal, Y, discount=0.8)
    assert_allclose(out.log_evidence, filtered(Y, 0.8)[2], rtol=1e-8)


def test_new_data_compile_nothing(compilations):
    x = np.linspace(-20, 20, 801)

    def learn(y):
        summary(zellner.sequential(jp.Grid(x, -((x - y[0]) ** 2) / 8), normal, y, discount=0.8))
        zellner.update(jp.Normal(0, 2), jp.Normal(y[0], 1), (y[1] ** 2, 1))
        zellner.maxent([0, 1, y[0] / 10, 2.6])
        zellner.bmom(np.vander(x[:6], 2), y).log_predictive((np.ones((1, 2)), y[:1]))

    learn(Y)
    compilations.clear()
    learn(Y[::-1] + 0.5)
    assert not compilations


def test_a_discounted_prior_that_spills_off_the_grid_has_no_evidence():
    x = np.linspace(-20, 20, 801)
    out = zellner.sequential(jp.Grid(x, -(x**2) / 8), normal, Y, discount=0.01)
    assert_allclose(out.posterior.mean, filtered(Y, 0.01)[0], rtol=1e-8)
    with pytest.raises(jp.JaxpostError, match="cuts off"):
        _ = out.log_evidence


def test_vectors_without_a_prior():
    means, cov = Y.reshape(3, 2), np.array([[2.0, 1.0], [1.0, 3.0]])
    out = zellner.sequential(None, jp.MultivariateNormal(means, cov), discount=0.5)
    weights = np.array([0.25, 0.5, 1])
    assert_allclose(out.posterior.mean[-1], weights @ means / 1.75, rtol=1e-12)
    assert_allclose(out.posterior.cov[-1], cov / 1.75, rtol=1e-12)
    assert_allclose(
        out.log_evidence[1], stats.multivariate_normal.logpdf(means[1], means[0], 3 * cov)
    )


def test_the_gradient_in_the_discount(x64):
    def score(discount):
        out = zellner.sequential(jp.Normal(0, 2), jp.Normal(Y, 1), discount=discount)
        return out.log_evidence.sum()

    slope = (filtered(Y, 0.8 + 1e-6)[2].sum() - filtered(Y, 0.8 - 1e-6)[2].sum()) / 2e-6
    slopes = jax.jit(jax.vmap(jax.grad(score)))(jnp.array([0.8, 1.5]))
    assert_allclose(slopes[0], slope, rtol=1e-7)
    assert np.isnan(slopes[1])


def test_a_bad_period_spoils_only_the_future():
    likelihoods = jp.Normal(Y, [1, 1, -1, 1, 1, 1])
    out = zellner.sequential(jp.Normal(0, 2), likelihoods, throw=False)
    assert out.ok.tolist() == [True, True, False, False, False, False]
    assert_allclose(out.posterior.mean[:2], filtered(Y[:2], 1)[0])


@pytest.mark.parametrize(
    ("likelihood", "options", "message"),
    [
        (jp.Normal(Y, 1), {"discount": 1.1}, "discount"),
        (jp.Normal(0, 1), {}, "no periods"),
        (normal, {}, "no periods"),
        (normal, {"data": np.zeros(10_000)}, "the limit is 100,000,000. Give the prior as a Grid"),
        (jp.Normal(np.zeros(10**4), 1), {"discount": np.ones(10**4)}, "fewer at a time"),
        (normal, {"data": [[1.0], [1.0, 2.0]]}, "first axis"),
        (normal, {"data": (Y, Y[:2])}, "first axis"),
    ],
)
def test_bad_input(likelihood, options, message):
    with pytest.raises(jp.JaxpostError, match=message):
        zellner.sequential(jp.Normal(0, 2), likelihood, **options)
