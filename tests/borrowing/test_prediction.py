"""Predictive draws use each row's trials, exposure and follow-up."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxpost as jp
from jaxpost import models, rules

KEY, DRAWS = jax.random.key(0), 4000


def assert_mean(draws, expected):
    assert draws.shape == (DRAWS, *np.shape(expected))
    assert np.all(np.abs(draws.mean(0) - expected) <= 4 * draws.std(0) / DRAWS**0.5)


def fit_counts(outcome):
    old = pd.DataFrame({"r": [20], "n": [100], "treat": [0]})
    new = pd.DataFrame({"r": [12, 25], "n": [50, 50], "treat": [0, 1]})
    old, new = (d.assign(**{"no event": d.n - d.r}) for d in (old, new))
    return jp.borrow(
        models.Regression(f"{outcome} ~ treat", "binomial"), old, new, rules.Fixed(0.5)
    )


@pytest.mark.parametrize(
    ("outcome", "like"),
    [
        ("cbind(r, n - r)", {"n": [200, 40]}),
        ("cbind(r, n - r)", {"n": [200, 40], "r": [np.nan, 99]}),
        ("cbind(n - `no event`, `no event`)", {"n": [200, 40]}),
        ("cbind(r, `no event`)", {"r": [0, 15], "no event": [200, 25]}),
    ],
)
def test_binomial_rows_have_their_own_trials(outcome, like):
    # Under a flat prior on the logits, the arms are Beta(22, 78) and Beta(25, 25).
    draws = fit_counts(outcome).sample_predictive(KEY, like | {"treat": [0, 1]}, DRAWS)
    assert_mean(draws, [44, 20])


def test_trials_that_are_absent_are_asked_for():
    with pytest.raises(jp.JaxpostError, match=r"number of trials.*Add 'n'"):
        fit_counts("cbind(r, n - r)").sample_predictive(KEY, {"treat": [0], "r": [3]})


def test_counts_have_their_own_exposure():
    model = models.Regression("y ~ offset(log(t))", "poisson")
    fit = jp.borrow(model, {"y": [20], "t": [10]}, {"y": [20], "t": [5]}, rules.Fixed(0.5))
    assert_mean(fit.sample_predictive(KEY, {"t": [1, 50]}, DRAWS), [3, 150])


@pytest.mark.parametrize("family", ["exponential", "piecewise_exponential"])
def test_times_end_with_each_rows_follow_up(family):
    study = {"days": 7.0 * np.arange(1, 21), "died": np.arange(20) % 2}
    model = models.Regression("Surv(days / 7, died) ~ 1", family, breaks=1)
    fit = jp.borrow(model, study, study, rules.Fixed(1.0))
    # The hazard is Gamma(20, 420), so a time is Lomax.
    ends = np.array([5, 30, np.inf])
    means = 420 / 19 * (1 - (1 + ends / 420) ** -19)
    draws = fit.sample_predictive(KEY, {"days": [35, 210, 7], "died": [0, 0, 1]}, DRAWS)
    assert_mean(draws, means)
    assert_allclose(draws.max(0)[:2], ends[:2])
    assert_mean(fit.sample_predictive(KEY, {"days": [35, 210, 1e9]}, DRAWS), means)
    assert_mean(fit.sample_predictive(KEY, {"id": [1, 2, 3]}, DRAWS), means[[2, 2, 2]])


@pytest.mark.parametrize(
    ("model", "study", "key", "each"),
    [
        (models.Binomial(), {"events": 9, "n": 38}, "n", 0.25),
        (models.Poisson(), {"events": 9.5, "exposure": 5}, "exposure", 2),
        (models.Exponential(), {"events": 11, "exposure": 30}, "events", 3),
        (models.Multinomial(), [9, 29], "n", [0.25, 0.75]),
    ],
)
def test_each_new_study_has_its_own_size(model, study, key, each):
    fit = jp.borrow(model, None, study, rules.Fixed(0.0))
    draws = fit.sample_predictive(KEY, pd.DataFrame({key: [200, 40]}), DRAWS)
    assert_mean(draws, np.multiply.outer([200, 40], each))


def test_new_means_have_their_own_errors():
    fit = jp.borrow(models.Normal(2.0), None, {"mean": 1, "n": 4}, rules.Fixed(0.0))
    draws = fit.sample_predictive(KEY, {"n": [1, 4]}, DRAWS)
    assert_allclose(np.cov(draws.T), [[5, 1], [1, 2]], rtol=0.15)
