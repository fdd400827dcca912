"""Grids and draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxpost as jp

X = np.linspace(-15, 15, 1501)


def normal_grid(mean, sd, constant=0.0):
    return jp.Grid(X, constant - ((X - mean) / sd) ** 2 / 2)


def discrete(p):
    with np.errstate(divide="ignore"):
        return jp.Grid(np.arange(len(p)), np.log(p), weights=np.ones(len(p)))


@given(mean=st.floats(-8, 8), sd=st.floats(0.05, 1), constant=st.floats(-1e4, 1e4))
def test_the_table_of_a_grid_agrees_with_the_closed_form(mean, sd, constant):
    exact = jp.solve(
        jp.Normal(mean, sd), jp.Normal(0, 1.5), fraction=np.linspace(0, 1.0, 500) ** 3 * 0.999
    )
    solution = jp.solve(normal_grid(mean, sd, constant), normal_grid(0, 1.5), exact.r)
    assert_allclose(solution.eta, exact.eta, atol=1e-8)
    assert np.all(np.abs(solution.eta - exact.eta) <= solution.error + 1e-10)
    assert_allclose(solution.posterior.mean, exact.posterior.mean, atol=2e-7)
    assert_allclose(solution.divergence, exact.divergence, rtol=1e-6, atol=1e-8)


@given(seed=st.integers(0, 1000), spread=st.floats(0.01, 30), t=st.floats(0.001, 0.999))
def test_random_discrete_pairs_meet_the_constraint(seed, spread, t):
    g, h = special.softmax(spread * np.random.default_rng(seed).normal(size=(2, 3)), -1)
    r = max(stats.entropy(g**t * h ** (1 - t), h), 0.0)  # SciPy's sum can round below 0.
    eta = jp.solve(discrete(g), discrete(h), r).eta
    assert_allclose(stats.entropy(g ** (1 - eta) * h**eta, h), r, rtol=1e-7, atol=1e-13)


def test_partly_shared_supports():
    g, h = discrete([0.5, 0.5, 0]), discrete([0.2, 0.3, 0.5])
    solution = jp.solve(g, h, 0.7)
    assert_allclose([solution.r_star, solution.eta], [0.7135581778, 0.4178715815], atol=1e-10)
    assert_allclose(
        np.exp(solution.posterior.log_prob([0, 1, 2, 0.5])),
        [0.45774296, 0.54225704, 0, 0],
        atol=1e-8,
    )
    assert solution.posterior.quantile([0.4, 0.5]).tolist() == [0, 1]
    with pytest.raises(jp.JaxpostError, match="infeasible"):
        jp.solve(g, h, 0.5)
    assert jp.solve(h, g, 5.0).r_star == np.inf
    with pytest.raises(jp.JaxpostError, match="disjoint"):
        jp.solve(discrete([1, 0, 0]), discrete([0, 0.5, 0.5]), 1.0)


def test_the_posterior_of_a_grid():
    f = jp.solve(normal_grid(1, 0.5), normal_grid(0, 1.5), [0.1, 0.2, 0.3, 0.4]).posterior
    exact = jp.solve(jp.Normal(1, 0.5), jp.Normal(0, 1.5), [0.1, 0.2, 0.3, 0.4]).posterior
    assert_allclose([f.sd, f.mode, f.wald_sd], [exact.sd, exact.mean, exact.sd], rtol=1e-7)
    assert_allclose(f.cdf(0.333), exact.cdf(0.333), atol=3e-5)
    assert_allclose(f.quantile(0.025), exact.quantile(0.025), atol=2e-4)
    draws = f.sample(jax.random.key(0), 3000)[:, 0]
    assert stats.kstest(draws, stats.norm(exact.mean[0], exact.sd[0]).cdf).pvalue > 0.01


def test_two_axes_with_a_closed_form_center():
    axes = np.linspace(-9, 9, 91), np.linspace(-8, 8, 81)
    g, h = (
        jp.MultivariateNormal([1, 0.5], [[0.5, 0.2], [0.2, 0.8]]),
        jp.MultivariateNormal([0, 0], np.eye(2)),
    )
    values = stats.multivariate_normal(g.mean, g.cov).logpdf(
        np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    )
    solution, exact = jp.solve(jp.Grid(axes, values), h, 0.3), jp.solve(g, h, 0.3)
    assert_allclose(solution.eta, exact.eta, atol=1e-8)
    assert_allclose(solution.posterior.cov, exact.posterior.cov, atol=1e-8)


def test_a_grid_must_hold_the_mass_or_declare_its_bounds():
    with pytest.raises(jp.JaxpostError, match="cuts off mass"):
        jp.solve(normal_grid(13, 1), normal_grid(0, 1), [1, 2, 3, 4])
    x = np.linspace(0, 1, 1501)
    with pytest.raises(jp.JaxpostError, match="cuts off mass"):
        jp.kl(jp.Grid(x, -x), jp.Grid(x, 0 * x))
    bounded = jp.kl(jp.Grid(x, -x, support=(0, 1)), jp.Grid(x, 0 * x, support=(0, 1)))
    assert_allclose(bounded, -stats.truncexpon(1).entropy(), atol=1e-7)
    with pytest.raises(jp.JaxpostError, match="too coarse"):
        jp.kl(normal_grid(0.005, 0.002), normal_grid(0, 1))
    with pytest.raises(jp.JaxpostError, match="outside its support"):
        jp.Grid(X, -(X**2), support=(0, None))
    with pytest.raises(jp.JaxpostError, match="same grid"):
        jp.kl(normal_grid(0, 1), jp.Grid(X + 1, -(X**2)))
    with pytest.raises(jp.JaxpostError, match="NaN"):
        jp.kl(normal_grid(np.nan, 1), normal_grid(0, 1))
    with pytest.raises(jp.JaxpostError, match="has shape"):
        jp.Grid(X, X[1:])


@pytest.mark.usefixtures("x64")
def test_gradients_pass_through_the_table():
    def total(density, p):
        return jp.solve(
            density(p[0], 0.5), density(0.0, 1.0), p[1] * np.linspace(0.01, 0.7, 50)
        ).eta.sum()

    p = jnp.array([1.0, 1.0])
    ours, exact = (
        jax.jit(jax.grad(total, 1), static_argnums=0)(d, p) for d in (normal_grid, jp.Normal)
    )
    assert_allclose(ours, exact, rtol=1e-7)


def draws(mean, sd, seed):
    samples = np.random.default_rng(seed).normal(mean, sd, 20_000)
    return jp.Draws(samples, lambda x, m, s: -(((x - m) / s) ** 2) / 2, args=(mean, sd))


def test_draws_answer_what_they_can_support_and_refuse_the_rest():
    r = np.array([0.05, 0.5, 9.0])
    exact = jp.solve(jp.Normal(5, 1), jp.Normal(0, 1), r)
    one = jp.solve(jp.Normal(5, 1), draws(0.0, 1.0, 0), r, throw=False)
    assert one.status.tolist() == [0, 0, jp.Status.FEW_DRAWS]
    assert np.isnan(one.r_star).all()
    assert np.all(np.abs(one.eta - exact.eta)[:2] <= one.error[:2])
    both = jp.solve(draws(5.0, 1.0, 1), draws(0.0, 1.0, 0), r)
    assert np.all(np.abs(both.eta - exact.eta) <= np.minimum(both.error, 0.01))
    assert_allclose(both.posterior.log_prob(1.0), exact.posterior.log_prob(1.0), rtol=0.02)
    assert_allclose(both.posterior.quantile(0.9), exact.posterior.quantile(0.9), atol=0.05)


def test_a_radius_just_past_an_estimated_r_star_has_an_error():
    g, h = jp.Normal(0.5, 1), draws(0.0, 1.0, 0)
    r = jp.solve(g, h, [0.0, 0.0, 0.0]).r_star * [0.9999, 1.0001, 2]
    solution = jp.solve(g, h, r)
    assert solution.eta[1:].tolist() == [0, 0]
    assert_allclose(solution.error, [solution.error[0], solution.error[0], 0], rtol=0.02)
    assert solution.error[0] > 1e-3


@pytest.mark.parametrize("floor", [-1e15, -1e20, -1e300, np.finfo(float).min])
def test_a_floor_is_a_density_of_zero(floor):
    x, radii = np.linspace(-8, 8, 2001), np.array([0.8, 0.9])
    floored = jp.Grid(x, np.where(x > 0, -((x - 1) ** 2) / 2, floor), support=(0, None))
    solution = jp.solve(floored, jp.Normal(0, 1), radii)
    # On the positive nodes, the path's members are normals with a mean of 1 - η.
    positive = x[x > 0]
    mass = np.exp(-((positive - 1 + solution.eta[:, None]) ** 2) / 2)
    mass /= mass.sum(1, keepdims=True)
    log_center = -(positive**2) / 2 + np.log(0.008 / np.sqrt(2 * np.pi))
    assert_allclose((mass * (np.log(mass) - log_center)).sum(1), radii, atol=1e-7)
    assert_allclose(solution.eta[0], 0.3364, atol=5e-5)
    assert_allclose(solution.posterior.mean, mass @ positive, atol=1e-7)
    as_center = jp.solve(jp.Normal(0, 1), floored, radii)
    assert_allclose(as_center.posterior.mean, np.average(positive, 0, np.exp(log_center)))


def test_a_steep_tail_is_no_floor():
    x = np.linspace(-35, 35, 2001)
    gumbel = jp.Grid(x, x - np.exp(x))
    assert_allclose(jp.kl(jp.Normal(0, 1), gumbel), np.exp(0.5) - np.log(2 * np.pi * np.e) / 2)
