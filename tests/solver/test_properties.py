"""What must hold of every solution, on every engine. All calls share one shape of radii."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxpost as jp
from benchmarks.accuracy import truth

FRACTIONS = np.array([0.001, 0.05, 0.3, 0.6, 0.9])
SEEDS = range(6)
NODES = np.linspace(-25, 6, 1501)


class Disguise(NamedTuple):
    """A change of units and origin, and a constant for the log density."""

    scale: float = 1.0
    shift: float = 0.0
    constant: float = 0.0


PLAIN = Disguise()


def normal(p, disguise):
    return jp.Normal(disguise.shift + disguise.scale * p[0], disguise.scale * p[1])


def beta(p, disguise):
    return jp.Beta(*(p[::-1] if disguise.shift else p))


def gamma(p, disguise):
    return jp.Gamma(p[0], p[1] / disguise.scale)


def mean_and_cov(p):
    return p[0] * np.array([1.0, 0.5]), np.eye(2) + p[1] * np.array([[1.0, 0.6], [0.6, 0.4]])


def multivariate_normal(p, disguise):
    (mean, cov), matrix = mean_and_cov(p), np.array([[disguise.scale, 0], [disguise.shift, 1]])
    return jp.MultivariateNormal(matrix @ mean + disguise.shift, matrix @ cov @ matrix.T)


# The numerical engines see a gamma variable through its log, and so must agree with `gamma`.
def log_gamma(x, p, disguise):
    z = (x - disguise.shift) / disguise.scale
    return p[0] * z - p[1] * jnp.exp(z) + disguise.constant


def grid(p, disguise):
    values = p[0] * NODES - p[1] * np.exp(NODES) + disguise.constant
    return jp.Grid(disguise.shift + disguise.scale * NODES, values)


def adaptive(p, disguise):
    return jp.Density(log_gamma, disguise.shift, args=(p, disguise))


def draws(p, disguise):
    z = np.log(np.random.default_rng(int(1e6 * p[0])).gamma(p[0], 1 / p[1], 4000))
    return jp.Draws(disguise.shift + disguise.scale * z, log_gamma, (p, disguise))


def exact_multivariate(g, h, t):
    return truth.of_multivariate_normals(mean_and_cov(g), mean_and_cov(h), t)


class Engine(NamedTuple):
    density: Callable
    exact: Callable
    """KL(f‖h) at t."""
    tolerance: float
    """Of η, as docs/solver.md promises. For draws, it leaves out their sampling error."""


ENGINES = [
    Engine(normal, truth.of_normals, 1e-9),
    Engine(beta, truth.of_betas, 1e-9),
    Engine(gamma, truth.of_gammas, 1e-9),
    Engine(multivariate_normal, exact_multivariate, 1e-9),
    Engine(grid, truth.of_gammas, 1e-8),
    Engine(adaptive, truth.of_gammas, 1e-6),
    Engine(draws, truth.of_gammas, 1e-6),
]


def on(engines):
    return pytest.mark.parametrize("engine", engines, ids=lambda engine: engine.density.__name__)


class Problem(NamedTuple):
    engine: Engine
    g: np.ndarray
    h: np.ndarray
    r: np.ndarray

    def densities(self, disguise=PLAIN):
        return [self.engine.density(p, disguise) for p in (self.g, self.h)]

    def solve(self, disguise=PLAIN):
        return jp.solve(*self.densities(disguise), self.r)


def problems(engine):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        h = rng.uniform([3, 0.5], [20, 3])
        g = h * np.exp(rng.normal(0, 0.3, 2))
        yield Problem(engine, g, h, FRACTIONS * engine.exact(g, h, 1.0))


@on(ENGINES)
def test_the_constraint_holds_with_equality(engine):
    for problem in problems(engine):
        solution = problem.solve()
        margin = solution.error if engine.density is draws else engine.tolerance
        inner, outer = (
            [engine.exact(problem.g, problem.h, t) for t in 1 - solution.eta + sign * margin]
            for sign in (-1, 1)
        )
        assert np.all((inner < problem.r) & (problem.r < outer))


@on(ENGINES)
def test_the_duality_gap_is_zero(engine):
    for problem in problems(engine):
        solution = problem.solve()
        below, best, above = (
            lam * problem.r + (1 + lam) * jp.log_normalizer(*problem.densities(), lam / (1 + lam))
            for lam in np.outer([0.9, 1, 1.1], solution.lam)
        )
        assert_allclose(solution.divergence, -best, atol=engine.tolerance)
        assert np.all(best < np.minimum(below, above))


@on(ENGINES)
def test_eta_falls_and_the_objective_is_convex_with_slope_minus_lambda(engine):
    for problem in problems(engine):
        solution = problem.solve()
        chords = -np.diff(solution.divergence) / np.diff(problem.r)
        assert np.all(np.diff(solution.eta) < 0)
        assert np.all((solution.lam[:-1] > chords) & (chords > solution.lam[1:]))


@on(ENGINES)
def test_units_origins_and_constants_do_not_matter(engine):
    rng = np.random.default_rng(0)
    for problem in problems(engine):
        scale = 10 ** rng.uniform(-2, 4)
        disguise = Disguise(scale, rng.normal(0, 10) * min(scale, 1), rng.normal(0, 1e3))
        plain, disguised = problem.solve(), problem.solve(disguise)
        assert_allclose(disguised.eta, plain.eta, atol=engine.tolerance, rtol=0)
        assert_allclose(disguised.divergence, plain.divergence, atol=engine.tolerance)


@on(ENGINES[-3:])
def test_numerical_engines_agree_with_the_closed_form_in_other_coordinates(engine):
    for problem in problems(engine):
        solution, exact = problem.solve(), problem._replace(engine=ENGINES[2]).solve()
        shape, rate = exact.posterior.shape, exact.posterior.rate
        sd = special.polygamma(1, shape) ** 0.5
        gap = (solution.posterior.mean - special.digamma(shape) + np.log(rate)) / sd
        sampled = engine.density is draws
        assert np.all(np.abs(solution.eta - exact.eta) <= solution.error + 1e-10)
        assert np.abs(gap).max() < (0.1 if sampled else 1e-6)
        assert_allclose(solution.r_star, exact.r_star, rtol=0.2 if sampled else engine.tolerance)


# test_closed_form.py checks the gamma's against another solver.
@on(ENGINES[:2] + ENGINES[3:])
@pytest.mark.usefixtures("x64")
def test_gradients_match_finite_differences(engine):
    problem, step = next(problems(engine)), 1e-4
    # Draws cannot follow their density's parameters, so here only the center has them.
    target = adaptive if engine.density is draws else engine.density

    @jax.jit
    @jax.value_and_grad
    def total(p):
        g, h = target(p[:2], PLAIN), engine.density(problem.h, PLAIN)
        return jp.solve(g, h, p[2] * problem.r).eta.sum()

    p = np.append(problem.g, 1.0)
    rises = [total(p + move)[0] - total(p - move)[0] for move in step * np.eye(3)]
    assert np.isfinite(rises).all()
    assert_allclose(total(p)[1], np.divide(rises, 2 * step), rtol=1e-5)
