"""Adaptive quadrature, against SciPy's `quad` and closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxpost as jp
from benchmarks.accuracy import shapes

LINE, HALF_LINE = (-np.inf, np.inf), (0, np.inf)


def shape(x, center=0.0, scale=1.0, dof=1e200, skew=0.0, twin=0.0, flat=0.0, xp=jnp):
    """One formula for many shapes, so that the tests share a compiled program."""
    z = (x - center) / scale
    main = -(dof + 1) / 2 * xp.log1p(z**2 / dof) * (1 - flat) - xp.logaddexp(0, -skew * z)
    return xp.logaddexp(main, xp.where(twin == 0, -xp.inf, -2 * (z - twin) ** 2))


def density(support=LINE, init=0.5, **options):
    full = {
        "center": 0.0,
        "scale": 1.0,
        "dof": 1e200,
        "skew": 0.0,
        "twin": 0.0,
        "flat": 0.0,
    } | options
    return jp.Density(lambda x, p: shape(x, **p), init, support, (jax.tree.map(np.float64, full),))


def integral(fn):
    edges = [-np.inf, -1e3, -60, -40, -5, 0, 5, 40, 60, 1e3, np.inf]
    pieces = itertools.pairwise(edges)
    return sum(integrate.quad(fn, a, b, epsabs=0, epsrel=1e-10, limit=200)[0] for a, b in pieces)


def exact_point(g, h, t):
    """The radius, mean and sd at t."""

    def log_h(x):
        return shape(x, xp=np, **h)

    def log_f(x):
        return t * shape(x, xp=np, **g) + (1 - t) * log_h(x)

    def mean_of(fn):
        return integral(lambda x: fn(x) * np.exp(log_f(x))) / total

    total = integral(lambda x: np.exp(log_f(x)))
    r = mean_of(lambda x: log_f(x) - log_h(x)) - np.log(
        total / integral(lambda x: np.exp(log_h(x)))
    )
    mean = mean_of(lambda x: x)
    return r, mean, mean_of(lambda x: (x - mean) ** 2) ** 0.5


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    ("g", "h"),
    [
        pytest.param({"center": 2, "skew": 6}, {"scale": 2}, id="skewed"),
        pytest.param({"dof": 1}, {}, id="heavy target"),
        pytest.param({"center": 1}, {"dof": 1}, id="heavy center"),
        pytest.param({"center": 50, "dof": 4}, {"center": -50, "dof": 4}, id="two modes between"),
        pytest.param({"twin": 45}, {"scale": 15}, id="a second mode"),
    ],
)
def test_awkward_shapes(g, h):
    r, mean, sd = np.transpose([exact_point(g, h, t) for t in (0.05, 0.6)])
    solution = jp.solve(density(**g), density(**h), r)
    assert_allclose(solution.eta, [0.95, 0.4], atol=1e-6)
    assert_allclose((solution.posterior.mean - mean) / sd, 0, atol=1e-6)
    assert_allclose(solution.posterior.sd, sd, rtol=1e-6)


@given(
    gap=st.floats(-1e3, 1e3),
    sds=st.tuples(st.floats(-4, 4), st.floats(-4, 4)),
    fraction=st.floats(1e-6, 0.99),
)
def test_narrow_wide_and_far_apart_normals(gap, sds, fraction):
    wide, narrow = 10.0 ** np.array(sds)
    exact = jp.solve(
        jp.Normal(gap, wide), jp.Normal(0.3 * narrow, narrow), fraction=[fraction, 0.5]
    )
    solution = jp.solve(
        density(center=gap, scale=wide), density(center=0.3 * narrow, scale=narrow), exact.r
    )
    assert_allclose(solution.eta, exact.eta, atol=1e-6)
    assert_allclose(solution.r_star, exact.r_star, rtol=1e-6)


def test_heavy_tails_make_r_star_and_moments_infinite():
    assert jp.solve(density(dof=1), density(), [1, 2]).r_star[0] == np.inf
    f = jp.solve(density(), density(dof=1), [0, 0.1]).posterior
    assert np.isnan(f.mean[0])
    assert f.sd[0] == np.inf
    assert_allclose(f.quantile(0.99)[0], stats.cauchy.ppf(0.99), rtol=1e-5)


def test_nested_supports():
    half = density(HALF_LINE, scale=2)
    inner = jp.solve(density(), half, [0.1, 9])
    exact = jp.solve(jp.Normal(0, 1), jp.Normal(0, 2), [0.1, 9])
    assert_allclose(inner.eta, exact.eta, atol=1e-8)
    assert_allclose(inner.divergence, exact.divergence + np.log(2), atol=1e-8)
    assert inner.r_star[0] == np.inf
    assert inner.slack.tolist() == [False, True]
    assert_allclose(inner.posterior.mean[1], (2 / np.pi) ** 0.5, rtol=1e-8)
    outer = jp.solve(half, density(), [0.5, 0.8], throw=False)
    assert outer.status.tolist() == [jp.Status.INFEASIBLE, 0]


@pytest.mark.parametrize(
    ("g", "h", "message"),
    [
        (density((0, 1)), density((2, 3), 2.5), "disjoint"),
        (density(flat=1), density(), "improper"),
        (density(HALF_LINE, dof=1e-9), density(), "improper"),
        (density(center=np.nan), density(), "NaN"),
    ],
)
def test_refusals(g, h, message):
    with pytest.raises(jp.JaxpostError, match=message):
        jp.solve(g, h, [1, 2])


def test_a_closure_is_never_stale_and_new_values_do_not_recompile(compilations):
    captured = {"mean": 1.0, "data": np.array([0.0, 0.0])}
    g = jp.Density(lambda x: -((x - captured["mean"] - captured["data"]) ** 2).sum() / 4, 0.0)
    assert_allclose(jp.kl(g, jp.Normal(0, 1)), 0.5, rtol=1e-8)
    before = len(compilations)
    captured["mean"] = 2.0
    captured["data"] += 1
    assert_allclose(jp.kl(g, jp.Normal(0, 1)), 4.5, rtol=1e-8)
    assert len(compilations) == before


def test_a_bounded_pytree_parameter_in_two_dimensions():
    def product(mean, a, b):
        def log_prob(p):
            return -((p["x"] - mean) ** 2) / 2 + (a - 1) * jnp.log(p["y"]) - b * p["y"]

        return jp.Density(log_prob, {"x": 0.0, "y": 1.0}, ({"x": None, "y": 0}, None))

    t = np.linspace(0.01, 0.99, 40)
    y = jp.Gamma(3 + 6 * t, 1 + t)
    r = (2 * t) ** 2 / 2 + jp.kl(y, jp.Gamma(3, 1))
    solution = jp.solve(product(2.0, 9.0, 2.0), product(0.0, 3.0, 1.0), r)
    assert_allclose(solution.eta, 1 - t, atol=1e-6)
    f = solution.posterior
    assert_allclose([f.mean["x"], f.mean["y"]], [2 * t, y.mean], atol=1e-6)
    assert_allclose(
        f.cdf({"x": 0, "y": 4})["y"], stats.gamma(3 + 6 * t, scale=1 / (1 + t)).cdf(4), atol=1e-6
    )


def test_twelve_dimensions():
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.uniform(-3, 3, 12)
    g = jp.MultivariateNormal(
        rng.normal(size=12) * scales, np.cov(rng.normal(size=(12, 60))) * np.outer(scales, scales)
    )
    exact = jp.solve(g, jp.MultivariateNormal(np.zeros(12), np.diag(scales**2)), [0.2, 2])
    solution = jp.solve(
        g, jp.Density(lambda x: -((x / scales) ** 2).sum() / 2, np.ones(12)), exact.r
    )
    assert np.all(np.abs(solution.eta - exact.eta) <= np.minimum(solution.error, 0.01))
    gap = (
        solution.posterior.quantile(0.025) - exact.posterior.quantile(0.025)
    ) / exact.posterior.sd
    assert np.abs(gap).max() < 0.1


def test_scipy_and_numpyro_distributions():
    assert_allclose(
        jp.kl(stats.gamma(30, scale=1 / 60), dist.Gamma(12.0, 15.0)), 1.300687600484, rtol=1e-11
    )
    g, h = stats.lognorm(0.4), stats.t(4, 1, 2)
    expected = integrate.quad(lambda x: g.pdf(x) * (g.logpdf(x) - h.logpdf(x)), 0, np.inf)[0]
    assert_allclose(jp.kl(g, dist.StudentT(4.0, 1.0, 2.0)), expected, rtol=1e-7)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_in_what_a_density_closes_over():
    def mean(make, p):
        return jp.solve(make(p[0]), jp.Normal(0, 1), p[1]).posterior.mean

    def closure(center):
        return jp.Density(lambda x: -2 * (x - center) ** 2, 0.0)

    hessian, p = jax.jit(jax.hessian(mean, 1), static_argnums=0), jnp.array([1.0, 0.3])
    assert_allclose(hessian(closure, p), hessian(lambda m: jp.Normal(m, 0.5), p), rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_a_traced_call_copes_with_a_kink_and_knows_its_error():
    @jax.jit
    def solve(kink, r):
        solution = jp.solve(jp.Density(lambda x: -jnp.abs(x - kink), 0.0), jp.Normal(0, 1), r)
        return solution.eta, solution.error

    t, one = np.array([0.2, 0.5]), np.ones(1)
    center = shapes.Shape(shapes.Kind.NORMAL, 0 * one, one, one)
    for kink in np.linspace(0.3, 2, 30):
        target = shapes.Shape(shapes.Kind.KINKED, kink * one, one, one)
        eta, error = solve(kink, shapes.exact(target, center, t)[0])
        assert np.all(np.abs(eta - (1 - t)) < error)
        assert np.all(error < 2e-6)
