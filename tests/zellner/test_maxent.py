"""Rows 3 and 4. Cases are grouped by the program that they compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxpost as jp
from jaxpost import Status
from jaxpost.zellner import maxent

HALF, DIE = (0, np.inf), range(1, 7)


def moments_of(multipliers, low, high):
    """By SciPy's adaptive quadrature."""

    def powers(x):
        exponent = polynomial.polyval(x, [0, *multipliers])
        return x ** np.arange(len(multipliers) + 1) * np.exp(-exponent)

    totals = integrate.quad_vec(powers, low, high, epsrel=1e-13, points=[(low + high) / 2])[0]
    return totals[1:] / totals[0]


@pytest.mark.parametrize(
    ("moments", "multipliers"),
    [
        ([0, 0.3379891200336, 0, 0.25], [0, 0, 0, 1]),
        ([0, 1, 0.3, 2.6], [0.2659380903027, 0.2835049138003, -0.109075177491, 0.05107286847513]),
        ([0, 1, 0, 1.8], [0, -0.7291695153712, 0, 0.341435976492]),
        ([0, 1, 0, 3], [0, 0.5, 0, 0]),
    ],
)
def test_four_moments_match_the_reference(moments, multipliers):
    assert_allclose(maxent(moments).multipliers, multipliers, atol=1e-10)


def test_a_density_with_two_modes():
    out = maxent([0, 1, 0, 1.8])
    assert_allclose([out.log_evidence, out.entropy], [1.421176873671, 1.306592115985], rtol=1e-11)
    assert_allclose(out.posterior.expect(lambda x: x**4), 1.8, rtol=1e-11)
    mass = integrate.quad(lambda x: np.exp(0.7291695153712 * x**2 - 0.341435976492 * x**4), -9, 1)
    assert_allclose(out.posterior.cdf(1.0), mass[0] * np.exp(-1.421176873671), rtol=1e-7)


@given(st.floats(-1.2, 1.2), st.floats(0.3, 1.7))
def test_four_moments_are_matched(skewness, room):
    moments = [0, 1, skewness, 1 + skewness**2 + room]
    assert_allclose(moments_of(maxent(moments).multipliers, -25, 25), moments, atol=1e-9)


def test_moments_far_from_zero():
    raw = [stats.norm(300.1, 2).moment(k) for k in range(1, 5)]
    assert_allclose(maxent(raw).multipliers, [-300.1 / 4, 1 / 8, 0, 0], rtol=1e-9)
    with pytest.raises(jp.JaxpostError, match="about="):
        maxent([1e5, 1e10 + 4, 1e15 + 12e5, 1e20 + 24e10])
    assert_allclose(maxent([0, 4, 0, 48], about=1e5).multipliers, [0, 1 / 8, 0, 0], rtol=1e-9)


@given(st.floats(-8, 8), st.floats(-150, 150))
def test_two_moments_give_the_normal_at_any_scale(log_sd, z):
    sd = 10**log_sd
    out = maxent([z * sd, (z**2 + 1) * sd**2])
    assert_allclose(out.multipliers * [sd, sd**2], [-z, 0.5], rtol=1e-9, atol=1e-9)


def test_a_negative_variance_is_infeasible():
    with pytest.raises(jp.JaxpostError, match="negative variance"):
        maxent([1, 0.5])


def test_eight_moments_on_an_interval():
    moments = [stats.beta(2, 5).moment(k) for k in range(1, 9)]
    assert_allclose(moments_of(maxent(moments, (0, 1)).multipliers, 0, 1), moments, rtol=1e-9)


def test_possible_unattained_and_impossible_on_the_half_line():
    def solve(moments, support=HALF):
        return maxent(moments, support, level=2).multipliers

    assert_allclose(solve([2.5, 12.5]), [0.4, 0], atol=1e-12)
    assert_allclose(solve([300, 90004]), [-75, 0.125], rtol=1e-10)
    assert_allclose(moments_of(solve([1, 1.99]), 0, 80), [1, 1.99], rtol=1e-10)
    for moments in ([1, 3], [1, 2.01]):
        with pytest.raises(jp.JaxpostError, match="No maximum-entropy density"):
            solve(moments)
    for moments, support in [
        ([-1, 2], HALF),
        ([1, 0.5], (None, 9)),
        ([1, 1], HALF),
        ([0.5, 0.5], (0, 1)),
    ]:
        with pytest.raises(jp.JaxpostError, match="infeasible"):
            solve(moments, support)


def test_moments_on_the_edge_of_those_that_are_attained():
    moments = special.factorial(np.arange(1, 9)) * 2.5 ** np.arange(1, 9)
    assert_allclose(maxent(moments, HALF, level=2).multipliers, [0.4] + [0] * 7, atol=1e-12)
    with pytest.raises(jp.JaxpostError, match="No maximum-entropy density"):
        maxent([*moments[:7], 1.1 * moments[7]], HALF, level=2)


def test_a_batch_keeps_its_good_members_and_repeats_its_hard_ones():
    moments = [[0, 1, 0, 1.8], [0, 1, 0, 4], [0, 1, 0, 0.9], [np.nan, 1, 0, 2], [0, 1, 0.1, 4]]
    out = maxent(moments, throw=False)
    failures = [Status.UNATTAINED_MOMENTS, Status.INFEASIBLE_MOMENTS, Status.INVALID_MOMENTS]
    assert out.status.tolist() == [Status.OK, *failures, Status.OK]
    assert np.isnan(out.multipliers[1:4]).all() and np.isnan(out.entropy[1:4]).all()
    # The last has a second mode, with a ten-millionth of the mass, 70 sds out.
    assert_allclose(moments_of(out.multipliers[4], -20, 160), moments[4], atol=1e-8)


def test_a_mode_too_far_out_is_not_said_not_to_exist():
    # With any skewness at all, four moments on the line are attained.
    out = maxent([[0, 1, 1e-4, 4], [0, 1, 0, 4], *[[0, 1, 0, 2]] * 3], throw=False)
    assert out.status.tolist() == [Status.INACCURATE, Status.UNATTAINED_MOMENTS, 0, 0, 0]


def test_a_die():
    out = maxent([5.9], DIE)
    assert_allclose(out.multipliers, [-2.3978644782], rtol=1e-10)
    assert_allclose(np.exp(out.posterior.log_prob(6)), 0.9090886228, rtol=1e-9)
    assert_allclose(maxent([3.5], DIE).entropy, np.log(6), rtol=1e-12)
    for mean in (6.5, 6, 1):
        with pytest.raises(jp.JaxpostError, match="infeasible"):
            maxent([mean], DIE)


def test_the_end_of_a_grid_never_decides():
    def counts(mean):
        prior = jp.Grid(np.arange(200), np.zeros(200), weights=1, support=HALF)
        return maxent([mean], prior=prior)

    assert_allclose(counts(4.0).multipliers, [np.log(5 / 4)], rtol=1e-11)
    for mean in (40.0, 400.0):
        with pytest.raises(jp.JaxpostError, match="cuts off"):
            counts(mean)


def test_priors():
    out = maxent([[1.0], [1000.0]], prior=jp.Gamma(3, 2))
    assert_allclose(out.multipliers[:, 0], [1, 3 / 1000 - 2], rtol=1e-10)
    assert_allclose(out.log_evidence[0], -1.216395324324, rtol=1e-11)
    assert_allclose(out.entropy[0], -0.2163953243245, rtol=1e-11)


def test_moment_functions():
    def solve(*means):
        return maxent(means, HALF, functions=[lambda x: x, jnp.log]).multipliers

    for shape, rate in [(3, 2), (22500, 75), (0.2, 1e-5), (2, 1e8)]:
        found = solve(shape / rate, special.digamma(shape) - np.log(rate))
        assert_allclose(found, [rate, 1 - shape], rtol=1e-8)
    with pytest.raises(jp.JaxpostError, match="infeasible"):
        solve(1, 0.1)  # Against Jensen's inequality.


@pytest.mark.parametrize(
    ("mean", "cov"),
    [([300.0, -1.0], [[4.0, 1.8], [1.8, 1.0]]), (np.arange(5.0), 2 * np.eye(5) + 0.7)],
)
def test_a_vector_parameter(mean, cov):
    upper = np.triu_indices(len(mean))
    out = maxent(
        [*mean, *(cov + np.outer(mean, mean))[upper]],
        functions=lambda x: (x, jnp.outer(x, x)[upper]),
        init=np.zeros(len(mean)),
    )
    assert_allclose(out.posterior.cov, cov, rtol=1e-9)
    assert_allclose(out.entropy, stats.multivariate_normal(mean, cov).entropy(), rtol=1e-10)


def test_powers_of_many_coordinates():
    moments = [[0, 1, 0, 1.8], [0, 1, 0.3, 2.6], [0, 4, 0, 48], [1, 2, 4, 10], [0, 1, 0, 2.2]]
    out = maxent(moments, init=np.zeros(5))
    for multipliers, expected in zip(out.multipliers, moments, strict=True):
        assert_allclose(moments_of(multipliers, -25, 25), expected, atol=1e-9)
    assert_allclose(out.posterior.sd, [1, 1, 2, 1, 1], rtol=1e-10)


def test_implicit_derivatives_under_jit_and_vmap(x64):
    def solve(moments):
        out = maxent(moments)
        return (out.entropy, out.multipliers), out

    derivatives = jax.jit(jax.vmap(jax.jacrev(solve, has_aux=True)))
    (slopes, jacobians), out = derivatives(jnp.array([[1.5, 6.25], [1.0, 0.5]]))
    assert_allclose(out.posterior.sd, [2, np.nan], rtol=1e-10)
    assert_allclose(slopes[0], [-0.375, 0.125], rtol=1e-10)
    assert_allclose(jacobians[0], -np.linalg.inv([[4, 12], [12, 68]]), rtol=1e-9)
    assert np.isnan(slopes[1]).all() and np.isnan(jacobians[1]).all()


@pytest.mark.parametrize(
    ("moments", "options", "message"),
    [
        ([], {}, "empty"),
        ("mean", {}, "must be a number"),
        ([1.0], {"support": (1, 0)}, "low < high"),
        ([1.0], {"support": 3}, "support must be"),
        ([1.0], {"support": DIE, "prior": jp.Normal(0, 1)}, "Grid"),
        ([1.0, 2.0], {"functions": jnp.sin}, "one for each function"),
        ([1.0], {"functions": lambda x: x[1]}, "init="),
        ([1.0], {"functions": 3}, "function"),
        ([1.0, 2.0, 3.0], {"init": [0, 0]}, "each coordinate"),
        (np.ones(10_000), {}, "the limit is 32"),
        (np.ones(300), {"functions": lambda x: jnp.sin(x * np.arange(300))}, "the limit is 256"),
        (np.ones((201, 2)), {"init": np.zeros(201)}, "the limit is 200"),
        ([1.0], {"tol": 0}, "tol"),
    ],
)
def test_bad_input(moments, options, message):
    with pytest.raises(jp.JaxpostError, match=message):
        maxent(moments, **options)
