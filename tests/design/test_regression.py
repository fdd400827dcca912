"""Simulated regressions, trial by trial against NumPy, and the paper's study."""

import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxpost as jp
from jaxpost.design import RegressionTrial, TwoStudies, eta_by_size, simulate
from jaxpost.models import Binomial, Exponential, Normal, Regression
from jaxpost.rules import Fixed, Radius

rng = np.random.default_rng(0)
AGE = rng.normal(60, 8, 120)
HISTORY = {"age": AGE, "y": 1.0 * (rng.random(120) < special.expit(-3.5 + 0.05 * AGE))}
PAST = np.column_stack([np.ones(120), np.zeros(120), AGE])
LOGISTIC = Regression("y ~ treat + age", "binomial")
TRUTH = {"Intercept": -3.3, "treat": 0.6, "age": 0.05}
POOLED = Radius(0.5, "pooled", "current")


def rows_of(trial, truth, count):
    """The data that the first trials of seed 0 were given."""
    job = trial._jobs({"coefficients": truth})[()]
    ends = np.cumsum([job.numbers["n_control"], job.numbers["n_treatment"]])

    def draw(job, index):
        key = jax.random.split(jax.random.fold_in(jax.random.key(0), index))[1]
        return job.population.draw(key, job.population.vector(job.truth), ends, job.size)[0]

    with jax.enable_x64(True):
        rows = jax.jit(jax.vmap(draw, (None, 0)))(job, np.arange(count))
    return jax.tree.map(lambda x: np.asarray(x)[:, : int(ends[1])], rows)


def laplace(x, y, a0):
    weight, beta = np.repeat([1, a0], [len(y), 120]), np.zeros(3)
    x, y = np.vstack([x, PAST]), np.append(y, HISTORY["y"])
    for _ in range(12):
        p = special.expit(x @ beta)
        covariance = np.linalg.inv(x.T * (weight * p * (1 - p)) @ x)
        beta = beta + covariance @ (weight * (y - p) @ x)
    return beta, covariance


def test_mode_plus_wald_with_separated_trials():
    trial = RegressionTrial(
        LOGISTIC, HISTORY, Fixed(0.5), 20, 12, direction="less", decision="wald"
    )
    truth = TRUTH | {"treat": -1.5}
    result, rows = simulate(trial, 100, coefficients=truth), rows_of(trial, truth, 100)
    separated = rows.y[:, 20:].sum(1) == 0
    assert 0 < separated.sum() == result.failed and not result["claim"][separated].any()
    for k in np.flatnonzero(~separated):
        mode, covariance = laplace(rows.x[k], rows.y[k], 0.5)
        expected = special.ndtr(-mode[1] / covariance[1, 1] ** 0.5)
        assert result["probability"][k] == pytest.approx(expected, abs=3e-5)
    np.testing.assert_equal(result.values, simulate(trial, 100, block=9, coefficients=truth).values)


@pytest.mark.parametrize("r", [0.1, 1.0])
def test_the_real_posterior_under_a_radius(r):
    trial = RegressionTrial(LOGISTIC, HISTORY, Radius(r), 48, 48)
    result, rows = simulate(trial, 4, coefficients=TRUTH), rows_of(trial, TRUTH, 4)
    nodes, weights = special.roots_legendre(24)
    others = np.stack(np.meshgrid(*[np.linspace(-6, 6, 25)] * 2), -1).reshape(-1, 2)
    # With no events on treatment there is no posterior. That takes no new compilation.
    assert simulate(trial, 8, coefficients=TRUTH | {"treat": -30.0}).failed == 8
    for k, (x, y) in enumerate(zip(rows.x, rows.y, strict=True)):
        mode, covariance = laplace(x, y, 0.0)
        root = np.linalg.cholesky(covariance[[1, 0, 2]][:, [1, 0, 2]])[[1, 0, 2]]
        # Gauss's rule on each side of a zero effect, and the trapezoid rule across.
        sides = [(-7, -mode[1] / root[1, 0]), (-mode[1] / root[1, 0], 7)]
        axis = np.concatenate([a + (b - a) * (nodes + 1) / 2 for a, b in sides])
        log_weight = np.log(np.concatenate([weights * (b - a) for a, b in sides])).repeat(625)
        beta = mode + np.column_stack([axis.repeat(625), np.tile(others, (48, 1))]) @ root.T
        now, past = (
            beta @ a.T @ b - np.logaddexp(0, beta @ a.T).sum(1)
            for a, b in ((x, y), (PAST, HISTORY["y"]))
        )

        def mass(a0, alone=now + log_weight, past=past):
            return special.softmax(alone + a0 * past)

        def excess(a0, mass=mass):
            return stats.entropy(mass(a0), mass(0) + 1e-300) - r

        a0 = 1 if excess(1) < 0 else optimize.brentq(excess, 0, 1)
        assert result["probability"][k] == pytest.approx(mass(a0) @ (beta[:, 1] > 0), abs=0.003)
        assert result["eta"][k] == pytest.approx(1 - a0, abs=0.02)


def test_other_sizes_and_data_compile_nothing(compilations):
    def run(n):
        history = HISTORY | {"y": np.roll(HISTORY["y"], n)}
        trial = RegressionTrial(LOGISTIC, history, Fixed(0.5), n, n, decision="wald")
        simulate(trial, 3, seed=n, coefficients=TRUTH)
        simulate(TwoStudies(Normal(2.0), n, 2 * n), n, historical=1.5, current=n / 50)
        eta_by_size(Binomial(), {"events": 3, "n": n}, {"events": 3, "n": 10}, n, 20, POOLED)

    run(30)
    compilations.clear()
    for n in (41, 52, 63):
        run(n)
    assert not compilations


SHARED = """
import pickle, sys, jaxpost as jp
from jaxpost.runtime import batching
spread, shared = batching.spread, []
batching.spread = lambda fn, xs: shared.append(len(xs)) or spread(fn, xs)
trial, truth = pickle.load(sys.stdin.buffer)
pickle.dump((jp.design.simulate(trial, 300, coefficients=truth).values, shared), sys.stdout.buffer)
"""


def test_four_devices_give_the_trials_of_one():
    trial = RegressionTrial(LOGISTIC, HISTORY, Fixed(0.5), 60, 60, decision="wald")
    child = subprocess.run(
        [sys.executable, "-c", SHARED],
        input=pickle.dumps((trial, TRUTH)),
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        stdout=subprocess.PIPE,
        check=True,
    )
    values, shared = pickle.loads(child.stdout)
    # Before 0.12, a program that calls LAPACK stays on one CPU device.
    assert set(shared) == ({4} if jax.__version_info__ >= (0, 12) else set())
    np.testing.assert_equal(values, simulate(trial, 300, coefficients=TRUTH).values)


def test_a_linear_model_without_history_is_a_t_test():
    model = Regression("y ~ arm")
    trial = RegressionTrial(model, None, None, [4, 8], [4, 8], treatment="arm", arms=("old", "new"))
    truth = {"Intercept": 5.0, trial.coefficient: 3.0, "sigma": 2.0}
    result, n = simulate(trial, 5000, coefficients=truth), np.array([4, 8])
    expected = stats.nct.sf(stats.t.ppf(0.975, 2 * n - 2), 2 * n - 2, 1.5 * np.sqrt(n / 2))
    for (value, se), exact in [
        (result.power, expected),
        (result.coverage, 0.95),
        (result.mse, 8 / n),
    ]:
        assert np.all(np.abs(value - exact) < 4 * se)


def test_survival_with_censoring():
    model = Regression("Surv(time, event) ~ treat", "exponential")
    history = {"time": np.full(30, 2.0), "event": np.arange(30) % 2}
    trial = RegressionTrial(model, history, Fixed(0.4), 80, 80, follow_up=(1, 3), dropout=0.1)
    truth = {"Intercept": np.log(0.4), "treat": -0.3}
    result, rows = simulate(trial, 60, coefficients=truth), rows_of(trial, truth, 60)
    assert rows.event[:, :80].mean() == pytest.approx(
        0.8 * (1 - np.exp(-0.5) + np.exp(-1.5)), abs=0.02
    )
    # The two hazards have gamma posteriors, and their ratio is a beta.
    events, times = (x.reshape(60, 2, 80).sum(-1) for x in (rows.event, rows.y))
    expected = special.betainc(
        events[:, 0] + 6, events[:, 1], (times[:, 0] + 24) / (times.sum(1) + 24)
    )
    assert result["probability"] == pytest.approx(expected, abs=0.003)


def test_eta_at_fixed_summaries_matches_the_paper():
    historical, current = {"n": 20, "mean": 20.0}, {"n": 10, "mean": 10.0}
    eta = eta_by_size(
        Normal(1.0), historical, current, [30, 10, 10, 100, 100], [30, 100, 155, 10, 155]
    )
    assert eta[:3] == pytest.approx([1 - 0.5**0.5, 0.004859, 0.002045], abs=1e-6)
    assert eta[3:] == pytest.approx([0.9586, 0.1542], abs=1e-4)


def test_scaled_summaries_are_larger_studies():
    eta = eta_by_size(Binomial(), {"events": 3, "n": 5}, {"events": 3, "n": 10}, 50, 20, POOLED)
    assert eta == pytest.approx(0.4464031104, abs=1e-9)


def test_two_simulated_means_of_equal_size():
    result = simulate(TwoStudies(Normal(2.0), 25, 25), 6000, historical=1.5, current=1.0)
    eta = 1 - 0.5**0.5
    assert result["eta"] == pytest.approx(eta, abs=1e-9)
    bias, sd = 0.5 * (1 - eta), 0.4 * np.hypot(eta, 1 - eta)
    coverage = np.diff(stats.norm.cdf(0.4 * special.ndtri([0.025, 0.975]), bias, sd))
    for (value, se), exact in [
        (result.bias, bias),
        (result.mse, bias**2 + sd**2),
        (result.coverage, coverage),
    ]:
        assert abs(value - exact) < 4 * se


def test_two_simulated_hazards_pooled():
    result = simulate(
        TwoStudies(Exponential(), 6, 4, Fixed(1.0)), 6000, historical=2.0, current=2.0
    )
    for (value, se), exact in [(result.bias, 2 / 9), (result.coverage, 0.95)]:
        assert abs(value - exact) < 4 * se


@pytest.mark.parametrize(
    ("changes", "truth", "message"),
    [
        ({"treatment": "traet"}, TRUTH, "Did you mean 'treat'"),
        ({"decision": "mode"}, TRUTH, "'wald'"),
        ({"follow_up": 2.0}, TRUTH, "survival"),
        ({"historical": None}, TRUTH, "Give covariates"),
        ({"n_control": 10**6}, TRUTH, "stops at"),
        ({"rule": Radius(-1.0)}, TRUTH, "r must be"),
        ({}, {"treat": 1.0}, "Intercept, treat, age"),
    ],
)
def test_refusals(changes, truth, message):
    given = {"historical": HISTORY, "rule": Fixed(0.5), "n_control": 20, "n_treatment": 20}
    with pytest.raises(jp.JaxpostError, match=message):
        simulate(RegressionTrial(LOGISTIC, **given | changes), coefficients=truth)
