"""Tail areas, quantiles and draws of the beta and gamma families, at extreme shapes too."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxpost as jp
from jaxpost.densities.mixture import Mixture

RNG = np.random.default_rng(0)
A, B = 10 ** RNG.uniform(-1, 4, (2, 3000))
Q = np.concatenate([RNG.random(2000), 10 ** -RNG.uniform(1, 25, 1000)])


def test_beta_tails_agree_with_scipy():
    x = jp.Beta(A, B).quantile(Q)
    expected = special.betaincinv(A, B, Q)
    known = ~np.isnan(expected)  # SciPy gives up on a few.
    assert_allclose(x[known], expected[known], rtol=1e-10)
    assert_allclose(jp.Beta(A, B).cdf(x), special.betainc(A, B, x), rtol=1e-10)


def test_gamma_tails_agree_with_scipy():
    x = jp.Gamma(A, B).quantile(Q)
    assert_allclose(x * B, special.gammaincinv(A, Q), rtol=1e-10)
    assert_allclose(jp.Gamma(A, B).cdf(x), special.gammainc(A, x * B), rtol=1e-10)


def test_huge_shapes_where_scipy_fails():
    shape, score = np.meshgrid([1e8, 1e12], [-30, -5, -3.7, 0, 2])
    x = shape + score * shape**0.5

    def area(a, x):
        with mpmath.workdps(40):
            a, peak = mpmath.mpf(a), mpmath.loggamma(a)
            ends = [x - k * mpmath.sqrt(a) for k in (16, 8, 4, 2, 1, 0.5, 0.2, 0.05, 0)]
            height = (a - 1) * mpmath.log(x) - x
            part = mpmath.quad(lambda t: mpmath.exp((a - 1) * mpmath.log(t) - t - height), ends)
            return float(part * mpmath.exp(height - peak))

    # Padded to the batch above, whose programs are compiled.
    shapes, points = (np.resize(y, A.shape) for y in (shape, x))
    found = jp.Gamma(shapes, 1).cdf(points)[: x.size]
    # One rounding of log x is 3e-9 sd at the larger shape, and 30 times that in the far tail.
    assert_allclose(found, np.vectorize(area)(shape, x).ravel(), rtol=2e-7)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_in_a_shape():
    # The series about the normal, that at the very mode, and the fraction on either side.
    shapes, x = np.array([40.0, 40.0, 3.0, 0.5]), np.array([35.0, 40.0, 2.0, 6.0])
    found = jax.jit(jax.vmap(jax.grad(jax.grad(lambda a, x: jp.Gamma(a, 1).cdf(x)))))(shapes, x)
    expected = [
        float(mpmath.diff(lambda a, x=x: mpmath.gammainc(a, 0, x, regularized=True), a, 2))
        for a, x in zip(shapes, x, strict=True)
    ]
    assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.usefixtures("x64")
def test_draws_follow_their_quantiles_as_the_shape_moves():
    shapes = np.array([0.02, 1.0, 7.0, 1e12, -1.0])

    def draw(shapes):
        return jp.Gamma(shapes, 1).sample(jax.random.key(0), 20_001)

    draws, slopes = jax.jit(lambda a: jax.jvp(draw, (a,), (jnp.ones(5),)))(shapes)
    for shape, column in zip(shapes[:3], draws.T, strict=False):
        assert stats.kstest(column, stats.gamma(shape).cdf).pvalue > 0.01
    assert stats.kstest((draws[:, 3] - 1e12) / 1e6, stats.norm.cdf).pvalue > 0.01
    assert np.isnan(draws[:, 4]).all()
    levels = special.gammainc(7, draws[:, 2])
    low, high = (special.gammaincinv(7 + step, levels) for step in (-1e-4, 1e-4))
    assert_allclose(slopes[:, 2], (high - low) / 2e-4, rtol=1e-6)


def test_quantiles_of_mixtures_whose_parts_are_far_apart_or_unlike_in_width():
    rng = np.random.default_rng(1)
    (a, b), share, q = 10 ** rng.uniform(0, 6, (2, 2000, 2)), rng.random(2000), rng.random(2000)
    q[:2] = 0, 1
    shares = np.stack([share, 1 - share], -1)
    x = Mixture(shares, jp.Beta(a, b)).quantile(q)
    assert_allclose((shares * special.betainc(a, b, x[:, None])).sum(-1), q, atol=1e-9)


def test_a_large_batch_of_expectations_refines_its_rule_when_it_must():
    def bump(x):
        return 1 / (1 + x**2)

    for sd in np.linspace(0.01, 0.1, 64), np.linspace(0.01, 30, 64):
        expected = np.sqrt(np.pi / 2) / sd * special.erfcx(0.5**0.5 / sd)
        assert_allclose(jp.Normal(0, sd).expect(bump), expected, rtol=1e-10)
