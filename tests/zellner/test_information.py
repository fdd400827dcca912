"""The information balance, log heights and odds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxpost as jp
from jaxpost import zellner

PRIOR, OBSERVATION = jp.Normal(0, 2), jp.Normal(2, 0.2**0.5)
# The likelihood of 7 in 10 is this density over 11.
SEVEN_IN_TEN, LOG_11 = jp.Beta(8, 4), np.log(11)


def normal_kl(mean, sd, other_mean, other_sd):
    return np.log(other_sd / sd) + (sd**2 + (mean - other_mean) ** 2) / (2 * other_sd**2) - 0.5


def test_bayes_rule_is_efficient():
    found = zellner.balance(zellner.update(PRIOR, OBSERVATION))
    assert_allclose(found.input, -2.089409976803 - 0.6130857901396, rtol=1e-11)
    assert_allclose(found.output, -0.5898244949029 - 2.11267127204, rtol=1e-11)
    assert abs(found.delta) < 1e-12


def test_delta_of_another_density_is_its_divergence():
    out = zellner.update(PRIOR, OBSERVATION, (0.5, 0.8))
    means = np.array([-3.0, 1.0, 2.0])
    expected = normal_kl(means, 0.7, 1.939393939394, 0.2424242424242**0.5)
    assert_allclose(zellner.balance(out, jp.Normal(means, 0.7)).delta, expected, rtol=1e-10)


def test_mass_off_the_support_costs_infinitely_much():
    out = zellner.update(jp.Beta(2, 3), SEVEN_IN_TEN)
    assert zellner.balance(out, jp.Normal(0.6, 0.12)).delta == np.inf


def test_the_radius_solution_is_efficient():
    solution = jp.solve(jp.Normal(20, 20**-0.5), jp.Normal(10, 10**-0.5), np.array([5.0, 100.0]))
    f = solution.posterior
    shift = np.array([[0.0], [0.1]])
    found = zellner.balance(solution, jp.Normal(f.mean + shift, f.sd))
    assert_allclose(found.delta, shift**2 / (2 * f.sd**2), atol=1e-10)
    entropy = stats.norm(0, f.sd).entropy()
    inputs = -entropy - (1 - solution.eta) * solution.divergence - solution.eta * solution.r
    assert_allclose(found.input[0], inputs, rtol=1e-11)


def test_a_radius_solution_with_unequal_supports():
    g, h, candidate = np.array([[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0.9, 0.1, 0]])
    with np.errstate(divide="ignore"):
        grids = [jp.Grid(np.arange(3.0), np.log(p), weights=1) for p in (g, h, candidate)]
    solution = jp.solve(*grids[:2], 0.7)
    product = (g ** (1 - solution.eta) * h**solution.eta)[:2]
    found = zellner.balance(solution, grids[2])
    assert_allclose(found.input, candidate[:2] @ np.log(product), rtol=1e-12)
    assert_allclose(found.delta, stats.entropy(candidate[:2], product), rtol=1e-12)


def test_maximum_entropy_is_efficient():
    out = zellner.maxent([1.5, 6.25])
    found = zellner.balance(out, jp.Normal([1.5, 0.0], 2.0))
    assert_allclose(found.delta, [0, 1.5**2 / 8], atol=1e-11)
    assert_allclose(found.input[0], 0.375 * 1.5 - 0.125 * 6.25, rtol=1e-11)


def test_a_grid_candidate_on_a_discrete_rule():
    points, prior, likelihood = np.arange(3.0), np.array([0.2, 0.3, 0.5]), np.array([0.1, 0.4, 0.2])
    out = zellner.update(*(jp.Grid(points, np.log(p), weights=1) for p in (prior, likelihood)))
    candidate = np.array([0.5, 0.25, 0.25])
    found = zellner.balance(out, jp.Grid(points, np.log(7 * candidate), weights=1))
    assert_allclose(found.delta, stats.entropy(candidate, prior * likelihood), rtol=1e-12)
    assert_allclose(found.input, candidate @ np.log(prior * likelihood), rtol=1e-12)


def test_the_balance_is_a_variational_objective(x64):
    def delta(mean):
        return zellner.balance(zellner.update(PRIOR, OBSERVATION), jp.Normal(mean, 1.0)).delta

    assert_allclose(jax.jit(jax.grad(delta))(jnp.array(1.0)), 5.25 - 10, rtol=1e-10)


def test_log_heights_of_a_density():
    heights = zellner.log_heights(jp.Gamma(1, 0.4))
    moments = [-1.916290731874, 4.672170169067, -14.78581785647, 59.84818061998]
    assert_allclose(heights.moments, moments, rtol=1e-11)
    assert_allclose([heights.variance, heights.skewness], [1, -2], rtol=1e-11)
    stand_in, expected = heights.lognormal_approximation, stats.lognorm(1, scale=0.4 / np.e)
    assert_allclose([stand_in.mean, stand_in.sd], [expected.mean(), expected.std()])
    assert_allclose(stand_in.log_prob([-1, 0.3]), expected.logpdf([-1, 0.3]))
    with pytest.raises(jp.JaxpostError, match="no prior or likelihood"):
        _ = heights.correlation


def test_log_heights_by_quadrature():
    # In two dimensions, the drop from the peak is a standard exponential.
    heights = zellner.log_heights(jp.MultivariateNormal([1, 2], [[2, 1], [1, 1]]))
    expected = [-1 - np.log(2 * np.pi), 1, -2]
    assert_allclose([heights.mean, heights.variance, heights.skewness], expected, rtol=1e-10)


def test_log_heights_of_a_rule():
    priors, (w1, w2) = jp.Beta([2, 1, 2], [3, 1, 3]), np.array([[1, 1, 0.5], [1, 1, 0.8]])
    h = zellner.log_heights(zellner.update(priors, SEVEN_IN_TEN, (w1, w2)))
    assert_allclose(h.mean[:2], [0.6883401014249, 0.636613566807], rtol=1e-11)
    assert_allclose(h.prior_mean[:2], [0.01474347962483, 0], atol=1e-12)
    assert_allclose(h.likelihood_mean[:2] - LOG_11, [-1.853131522841, -1.761281705991], rtol=1e-11)
    assert_allclose(h.variance[:2], [0.4032823275873, 0.3879330344647], rtol=1e-11)
    assert_allclose(h.covariance[:2], [-0.1576249981496, 0], rtol=1e-11)
    assert_allclose(h.correlation[:2], [-0.4745485039427, np.nan], rtol=1e-11)
    parts = w1**2 * h.prior_variance + w2**2 * h.likelihood_variance + 2 * w1 * w2 * h.covariance
    assert_allclose(h.variance, parts, rtol=1e-11)


@pytest.fixture
def hypotheses():
    return [zellner.update(prior, SEVEN_IN_TEN) for prior in (jp.Beta(2, 3), jp.Beta(8, 2))]


def test_exhaustive_odds(hypotheses):
    odds = zellner.posterior_odds(hypotheses, [0.3, 0.7])
    assert_allclose(np.exp(odds.log_odds[0, 1]), 0.2304838019124, rtol=1e-11)
    assert_allclose(odds.probabilities, [0.1873115286476, 0.8126884713524], rtol=1e-11)
    assert_allclose(odds.log_evidence - LOG_11, -2.055718829317, rtol=1e-11)
    assert_allclose(np.exp(zellner.log_bayes_factor(*hypotheses)), 0.5377955377955, rtol=1e-11)


def test_hypotheses_that_are_not_exhaustive_have_only_odds(hypotheses):
    odds = zellner.posterior_odds(hypotheses, [0.2, 0.5], exhaustive=False)
    assert_allclose(np.exp(odds.log_odds[0, 1]), 0.2151182151182, rtol=1e-11)
    with pytest.raises(jp.JaxpostError, match="not exhaustive"):
        _ = odds.probabilities
    for probabilities in ([0.2, 0.5], [1.2, -0.2]):
        with pytest.raises(jp.JaxpostError, match="sum to 1"):
            zellner.posterior_odds(hypotheses, probabilities)


def test_odds_stay_in_log_space():
    odds = zellner.posterior_odds([-1e5, -1e5 - 2000, -np.inf])
    assert_allclose(odds.log_probabilities, [0, -2000, -np.inf], atol=1e-10)


def test_an_arbitrary_constant_is_refused_until_new_data_come(hypotheses):
    haldane, half = jp.Beta(0, 0), (1, 0.5)
    others = [(haldane, (1, 1)), (None, (1, 1)), (jp.Beta(2, 3), half)]
    for prior, weights in others:
        other = zellner.update(prior, SEVEN_IN_TEN, weights)
        with pytest.raises(jp.JaxpostError, match="arbitrary constant"):
            zellner.log_bayes_factor(hypotheses[0], other)
        assert np.isnan(zellner.log_bayes_factor(hypotheses[0], other, throw=False))
    one_success = jp.Beta(2, 1)
    found = zellner.log_bayes_factor(
        hypotheses[0], zellner.update(haldane, SEVEN_IN_TEN), one_success
    )
    assert_allclose(found, np.log(0.6 / 0.7), rtol=1e-12)


def test_a_prior_of_weight_zero_is_improper_on_the_line():
    outputs = [zellner.update(PRIOR, OBSERVATION, (w1, 1)) for w1 in (1, 0.25, 0)]
    expected = np.subtract(*stats.norm.logpdf(2, 0, np.sqrt([4.2, 16.2])))
    assert_allclose(zellner.log_bayes_factor(*outputs[:2]), expected, rtol=1e-12)
    with pytest.raises(jp.JaxpostError, match="arbitrary constant"):
        zellner.log_bayes_factor(outputs[0], outputs[2])
