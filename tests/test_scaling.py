"""Long sweeps take other routes to the same answers, and new data do not compile again."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost.engines import closed_form, lazy_sweep

X = np.linspace(-40, 40, 8001)


def exact(log_g, log_h, eta):
    """KL(f‖h) and the mean of f, by SciPy."""
    log_f = special.log_softmax(np.outer(1 - eta, log_g) + np.outer(eta, log_h), 1)
    return (np.exp(log_f) * (log_f - special.log_softmax(log_h))).sum(1), np.exp(log_f) @ X


@pytest.mark.parametrize("count", [1, 30_000])
@pytest.mark.parametrize(
    "log_g",
    [
        -((X - 0.01) ** 2) / 2,
        -((X - 20) ** 2) / 0.01,
        np.logaddexp(-((X + 9) ** 2), -((X - 3) ** 2) - 2),
        # Every eleventh node is high, which misleads a search that starts on a thinned grid.
        -((X - 1) ** 2) + 3 * X * (np.arange(len(X)) % 11 == 0),
    ],
)
def test_a_fine_grid_meets_the_constraint(log_g, count):
    log_h = -(X**2) / 2
    fraction = np.random.default_rng(0).random(count) ** 3
    solution = jp.solve(jp.Grid(X, log_g), jp.Grid(X, log_h), fraction=fraction)
    eta, r, mean = (y[:60] for y in (solution.eta, solution.r, solution.posterior.mean))
    assert np.all(exact(log_g, log_h, eta + 1e-8)[0] < r + 1e-13)
    assert np.all(exact(log_g, log_h, eta - 1e-8)[0] > r - 1e-13)
    np.testing.assert_allclose(mean, exact(log_g, log_h, eta)[1], rtol=0, atol=1e-7)


def test_a_long_multivariate_sweep_is_summarized_in_blocks(monkeypatch):
    monkeypatch.setattr(closed_form, "_MOST_HELD", 0)
    covs = np.array([[[1, 0.5], [0.5, 2]], [[3, -1], [-1, 1]]])
    g, h = jp.MultivariateNormal([1, 2], covs[0]), jp.MultivariateNormal([0, 0], covs[1])
    solution = jp.solve(g, h, np.linspace(0, 1, 13))
    f, eta = solution.posterior, solution.eta[:, None, None]
    own, other = (1 - eta) * np.linalg.inv(covs[0]), eta * np.linalg.inv(covs[1])
    cov = np.linalg.inv(own + other)
    mean, sd = cov @ own @ [1, 2], np.sqrt(np.einsum("kii->ki", cov))
    assert isinstance(f, lazy_sweep.LazySweep)
    np.testing.assert_allclose([f.mean, f.sd], [mean, sd], atol=1e-12)
    np.testing.assert_allclose(f.quantile(0.9), stats.norm.ppf(0.9, mean, sd), atol=1e-12)


def subjects(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count).round(seed % 3)
    return pd.DataFrame({"y": rng.poisson(np.exp(0.3 * x)), "x": x})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_other_data_and_sample_sizes_compile_nothing(family, compilations):
    model = jp.models.Regression("y ~ x", family)

    def fit(count):
        data = subjects(count + 1, count + 1), subjects(count, count)
        found = jp.borrow(model, *data, jp.rules.Fixed(1.0))
        f = found.posterior
        # The mode's search sees the padding, and the mean's sums stop short of it.
        assert np.all(np.abs(f.mean - f.mode) < f.sd / 10)
        return found

    fit(130)
    before = len(compilations)
    for count in range(131, 511, 47):
        found = fit(count)
    assert len(compilations) == before
    restored = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(restored.posterior.replace().mean, found.posterior.mean)


def test_a_long_sweep_takes_a_low_number_for_zero_density():
    x, r = np.linspace(0, 1, 401), np.linspace(0, 1, 30_000)
    h = jp.Grid(x, 3 * x, support=(0, 1))
    low, zero = (
        jp.solve(jp.Grid(x, np.where(x > 0.3, -2 * x, y), support=(0, 1)), h, r, throw=False)
        for y in (-1e30, -np.inf)
    )
    assert low.ok.tolist() == zero.ok.tolist() and low.ok.mean() > 0.8
    np.testing.assert_allclose(low.posterior.mean, zero.posterior.mean, atol=1e-12)


def test_results_cannot_be_changed_in_place_and_can_be_pickled(x64):
    g, rule = jp.Normal([1.0, 2.0], 1.0), jp.rules.Radius([0.1, 0.2])
    fit = jp.borrow(jp.models.Binomial(), {"events": 3, "n": 9}, {"events": 5, "n": 8}, rule)
    path = jp.path(g, jp.Normal(0, 1))
    solution = path.solve([0.1, 0.2])
    assert not any(x.flags.writeable for x in (g.mean, fit.r, fit.a0, solution.r))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).a0, fit.a0)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(path)).solve(solution.r).eta, solution.eta
    )


def test_a_kept_path_holds_on_to_no_tracers(x64):
    path = jp.path(jp.Normal(1, 1), jp.Normal(0, 1))
    assert path._paths is path._paths
    jax.eval_shape(lambda r: path.solve(r).eta, 0.1)
    assert path.solve(0.125).eta == pytest.approx(0.5)


@pytest.mark.parametrize("count", [20, 2000])
def test_radii_a_few_roundings_short_of_r_star_are_solved(count):
    data = subjects(200, 1), subjects(150, 2).eval("y = y + 1")
    model, fraction = jp.models.Regression("y ~ x"), 1 - 1.2e-16 * np.geomspace(1, 1e5, count)
    assert jp.borrow(model, *data, jp.rules.Radius(fraction=fraction)).eta.max() < 1e-9
