"""Closed-form pairs, against mpmath and the corrected numbers of Bhattacharya (2009)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import betaln

import jaxpost as jp
from benchmarks.accuracy import truth

EXACT = {jp.Normal: truth.of_normals, jp.Beta: truth.of_betas, jp.Gamma: truth.of_gammas}


def magnitudes(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


@pytest.mark.parametrize("family", EXACT)
@given(
    h=st.tuples(magnitudes(-2, 7), magnitudes(-2, 7)),
    change=st.tuples(st.floats(-3, 3), st.floats(0.1, 3)),
    nearness=magnitudes(-5, 0),
    t=st.floats(1e-6, 1 - 1e-6),
)
def test_eta_and_divergences_match_mpmath(family, h, change, nearness, t):
    g = tuple(p * 10 ** (c * nearness) for p, c in zip(h, change, strict=True))
    r = EXACT[family](g, h, t)
    solution = jp.solve(family(*g), family(*h), r)
    assert abs(solution.eta - (1 - t)) < 1e-9
    assert_allclose(solution.r_star, EXACT[family](g, h, 1.0), rtol=1e-8)
    objective = EXACT[family](h, g, float(solution.eta))
    assert_allclose(solution.divergence, objective, rtol=1e-8)


def test_a_beta_with_one_tiny_shape_keeps_its_digits():
    g = np.array([1.5652e-3, 1203.4])
    for step in np.linspace(0.011, 0.05, 20):
        h = g * [0.9999, 1 - step]
        eta = jp.solve(jp.Beta(*g), jp.Beta(*h), truth.of_betas(g, h, 0.9)).eta
        assert abs(eta - 0.1) < 1e-10


def test_the_error_counts_the_rounding_of_a_radius_where_the_path_is_flat():
    g, h = (116.41, 1.0138e-6), (1.8661, 0.0049)
    for t in np.linspace(0.6, 0.99, 20):
        solution = jp.solve(jp.Normal(*g), jp.Normal(*h), truth.of_normals(g, h, t))
        assert abs(solution.eta - (1 - t)) < solution.error < 1e-7


def test_table_1():
    g, h = jp.Normal(20, 20**-0.5), jp.Normal(10, 10**-0.5)
    solution = jp.solve(g, h, [0, 100, 300, 500])
    assert_allclose(solution.r_star, 500.0965735903, rtol=1e-11)
    assert_allclose(
        solution.eta, [1, 0.7120201886066, 0.3679724841536, 1.930895872662e-4], atol=1e-10
    )
    assert_allclose(
        solution.lam, [np.inf, 2.472465639732, 0.582209595196, 1.931268780554e-4], rtol=1e-9
    )
    assert_allclose(
        solution.posterior.mean, [10, 14.47180629457, 17.74530465583, 19.99903445885], rtol=1e-10
    )
    assert_allclose(
        solution.divergence,
        [1000.15342641, 305.6656300191, 50.84758368546, 9.325027730805e-6],
        rtol=1e-8,
    )


def test_the_ends_of_the_radius():
    path = jp.path(jp.Beta(7, 15), jp.Beta(37, 35))
    assert_allclose(path.r_star, 6.945153852141, rtol=1e-12)
    solution = path.solve([0, 1e-12, 0.5, path.r_star, 10, np.inf])
    assert solution.eta[0] == 1
    assert_allclose(1 - solution.eta[1], 1.247604e-6, rtol=1e-6)
    assert_allclose(solution.eta[2], 0.4464031104, atol=1e-10)
    assert solution.eta[3:].tolist() == [0, 0, 0]
    assert solution.slack.tolist() == [False] * 4 + [True] * 2
    assert (solution.posterior.a[[0, -1]] == [37, 7]).all()


def test_equal_densities_give_the_target():
    assert jp.solve(jp.Beta(7, 15), jp.Beta(7, 15), [0, 0.1, 1, 2, 3, 4]).eta.tolist() == [0] * 6


def test_nearly_equal_betas_with_huge_shapes():
    assert_allclose(jp.kl(jp.Beta(1e8, 3e8), jp.Beta(1e8 + 1, 3e8)), 3.750000008e-9, rtol=1e-9)


def test_log_normalizer():
    eta = np.array([0, 0.3, 1])
    expected = (
        betaln(7 + 30 * eta, 15 + 20 * eta) - (1 - eta) * betaln(7, 15) - eta * betaln(37, 35)
    )
    assert_allclose(jp.log_normalizer(jp.Beta(7, 15), jp.Beta(37, 35), eta), expected, atol=1e-12)


def test_batches_broadcast_and_come_back_as_float64_numpy():
    means, r = np.array([1.0, 2.0, 3.0]), np.array([[0.1], [0.4]])
    solution = jp.solve(jp.Normal(means, 1), jp.Normal(0, 1), r)
    assert type(solution.eta) is np.ndarray
    assert solution.eta.dtype == np.float64
    assert_allclose(solution.eta, 1 - np.sqrt(2 * r) / means, atol=1e-12)
    assert solution.posterior.quantile(0.1).shape == (2, 3)
    assert not jax.enable_x64.value


def test_a_long_sweep_of_multivariate_normals():
    rng = np.random.default_rng(0)
    (m1, c1), (m0, c0) = ((rng.normal(size=3), np.cov(rng.normal(size=(3, 6)))) for _ in "gh")
    solution = jp.solve(
        jp.MultivariateNormal(m1, c1),
        jp.MultivariateNormal(m0, c0),
        fraction=np.linspace(0.01, 0.99, 1000),
    )
    t = 1 - solution.eta[:, None, None]
    p0, p1 = np.linalg.inv(c0), np.linalg.inv(c1)
    cov = np.linalg.inv(t * p1 + (1 - t) * p0)
    gap = (t * cov @ p1) @ (m1 - m0)
    kl = (
        np.trace(cov @ p0, axis1=1, axis2=2)
        - 3
        - np.linalg.slogdet(cov @ p0)[1]
        + ((gap @ p0) * gap).sum(1)
    ) / 2
    assert_allclose(kl, solution.r, rtol=2e-9)
    assert_allclose(solution.posterior.mean, m0 + gap, atol=1e-10)
    assert_allclose(solution.posterior.cov, cov, atol=1e-10)


@pytest.mark.usefixtures("x64")
class TestDerivatives:
    def test_failed_members_are_nan_and_leave_their_neighbours_alone(self):
        def solve(r):
            solution = jp.solve(jp.Beta(7, 15), jp.Beta(37, 35), r)
            return solution.eta, solution.status

        both = jax.jit(jax.vmap(jax.value_and_grad(solve, has_aux=True)))
        (eta, status), slope = both(jnp.array([0.5, 10, -0.1, np.nan]))
        assert_allclose(eta, [0.4464031104, 0, np.nan, np.nan], atol=1e-10)
        assert_allclose(slope, [-0.3436354681, 0, np.nan, np.nan], atol=1e-10)
        assert status.tolist() == [0, 0] + [jp.Status.INVALID_RADIUS] * 2

    def test_against_jaxopt_on_the_dual(self):
        with pytest.warns(DeprecationWarning):
            import jaxopt

        def dual_slope(lam, p):
            def log_normalizer(eta):
                shape, rate = (1 - eta) * p[:2] + eta * jnp.array([12.0, 15.0])
                return jax.lax.lgamma(shape) - shape * jnp.log(rate)

            def dual(lam):
                eta = lam / (1 + lam)
                log_m = (
                    log_normalizer(eta)
                    - (1 - eta) * log_normalizer(0.0)
                    - eta * log_normalizer(1.0)
                )
                return lam * p[2] + (1 + lam) * log_m

            return jax.grad(dual)(lam)

        def theirs(p):
            solver = jaxopt.Bisection(dual_slope, 1e-3, 1e3, maxiter=70, tol=0, check_bracket=False)
            return solver.run(None, p).params

        def ours(p):
            return jp.solve(jp.Gamma(p[0], p[1]), jp.Gamma(12, 15), p[2]).lam

        p = jnp.array([30.0, 60.0, 0.5])
        assert_allclose(jax.jit(jax.grad(ours))(p), jax.jit(jax.grad(theirs))(p), rtol=1e-8)

    def test_second_order_and_the_envelope(self):
        def objective(r):
            return jp.solve(jp.Normal(2, 1), jp.Normal(0, 1), r).divergence

        # For equal sds, I(r) = (2 - √(2r))² / 2.
        assert_allclose(jax.jit(jax.jacfwd(objective))(0.5), -1.0, rtol=1e-9)
        assert_allclose(jax.jit(jax.hessian(objective))(0.5), 2.0, rtol=1e-9)


def test_tracing_without_float64_gives_the_line_to_add():
    with pytest.raises(jp.JaxpostError, match="jax_enable_x64"):
        jax.jit(lambda r: jp.solve(jp.Normal(1, 1), jp.Normal(0, 1), r).eta)(0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.solve(jp.Normal(1, 1), jp.Normal(0, 1), -0.1), "r = -0.1"),
        (lambda: jp.solve(jp.Normal(1, 1), jp.Normal(0, 1), np.nan), "r = nan"),
        (lambda: jp.solve(jp.Normal(1, 1), jp.Normal(0, 1)), "either a radius"),
        (lambda: jp.solve(jp.Normal(1, -1), jp.Normal(0, 1), 1), "must be positive"),
        (lambda: jp.solve(jp.Normal(np.nan, 1), jp.Normal(0, 1), 1), "missing"),
        (lambda: jp.solve(jp.Beta(0, 0), jp.Beta(1, 1), 1), "improper"),
        (lambda: jp.solve(jp.Normal([1, 2], 1), jp.Normal(0, 1), [1, 2, 3]), "do not broadcast"),
        (
            lambda: jp.kl(jp.MultivariateNormal([0, 0], np.eye(2)), jp.Normal(0, 1)),
            "different shapes",
        ),
        (lambda: jp.MultivariateNormal([0, 0], np.eye(3)), "does not match"),
        (lambda: jp.kl(jnp.sin, jp.Normal(0, 1)), "Wrap a function"),
        (lambda: jp.Normal("a", 1), "must be a number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jp.JaxpostError, match=message):
        call()
