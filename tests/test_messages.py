"""An error speaks of the call that was made, and what it advises works."""

import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxpost as jp
from jaxpost import models, rules
from jaxpost.borrowing import failures
from jaxpost.status import Status

OF_A_DENSITY = re.compile(r"\binit\b|support=|starts=|level=")
OF_MOMENTS = [status for status in Status if status.name.endswith("MOMENTS")]
NEVER_OF_A_FIT = [*OF_MOMENTS, Status.CUT_OFF]  # The last is of a Grid, and names it.
RADIUS = rules.Radius(0.1)


def study(seed, n=40):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, n))
    return pd.DataFrame({"treat": np.arange(n) % 2, "x": x, "y": y, "sick": 1 * (y > 0), "w": 1.0})


OLD, NEW = study(0), study(1)
CONTROLS, TREATED = OLD[OLD.treat == 0], NEW[NEW.treat == 1]
LINEAR, LOGISTIC = models.Regression("y ~ treat"), models.Regression("sick ~ treat", "binomial")


def message(call, *args, **options):
    with pytest.raises(jp.JaxpostError) as caught:
        call(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize("model", [LINEAR, LOGISTIC], ids=repr)
def test_no_radius_exists_without_current_controls(model):
    said = message(jp.borrow, model, CONTROLS, TREATED, RADIUS)
    assert "No radius exists without current controls" in said and "'treat'" in said
    assert "weak" not in said
    named = re.findall(r"\b(Fixed|RobustMixture|Normalized|EmpiricalBayes)\(", said)
    assert named == ["Fixed", "RobustMixture"]
    for rule in (rules.Fixed(0.5), rules.RobustMixture()):
        fit = jp.borrow(model, CONTROLS, TREATED, rule)
        assert fit.posterior.sd[1] < 2 and np.isnan(fit.precision_gain).all()
    assert "weak" not in str(fit.refit(rules.Fixed(0.5)).report("treat < 0"))


@pytest.mark.parametrize(
    ("formula", "old", "new", "rule", "expected"),
    [
        ("y ~ z", CONTROLS.assign(z=0), NEW.assign(z=1), RADIUS, "No radius.*'z'.*Fixed"),
        ("y ~ treat", OLD, TREATED, rules.Radius(0.1, "pooled", "current"), "No radius.*target"),
        ("y ~ treat", CONTROLS, TREATED, rules.Fixed(0), "a0 = 0.*weight above 0"),
        ("y ~ treat", CONTROLS, NEW[NEW.treat == 0], RADIUS, "same 'treat'.*other arm"),
        ("y ~ treat", CONTROLS, NEW, rules.Radius(0.1, target="historical"), "only controls"),
        ("y ~ x + I(2 * x)", OLD, NEW, RADIUS, "collinear.*Remove one"),
        ("y ~ x", OLD, NEW, rules.RobustMixture(1.5), "weight must be from 0 to 1, not 1.5"),
        ("y ~ x", OLD, NEW, rules.RobustMixture(a0=-1), "a0 must be from 0 to 1, not -1"),
        ("y ~ x", OLD, NEW, rules.Normalized(jp.Beta(0, 1)), "prior of a0.*positive"),
        (
            "y ~ x",
            OLD,
            NEW,
            rules.Fixed([0.5, 2]),
            r"a0 must be from 0 to 1, not 2.*Member \[1\].*throw=False",
        ),
    ],
)
def test_a_prior_is_not_offered_in_place_of_data(formula, old, new, rule, expected):
    said = message(jp.borrow, models.Regression(formula), old, new, rule)
    assert re.search(expected, said) and "weak" not in said and not OF_A_DENSITY.search(said)


def test_separation_in_a_history_of_controls_is_named():
    said = message(jp.borrow, LOGISTIC, CONTROLS.assign(sick=0), NEW, rules.EmpiricalBayes())
    assert re.search("historical data alone.*no events.*Radius", said)
    assert jp.borrow(LOGISTIC, CONTROLS.assign(sick=0), NEW, RADIUS).ok


@pytest.mark.parametrize(
    ("formula", "change", "expected"),
    [
        ("y ~ x", {"w": 1e15}, "weights 'w'"),
        ("y ~ x", {"w": 1e-3}, "weights 'w'"),
        ("y ~ x", {"x": NEW.x.where(NEW.index > 0, 999999)}, "'x' has the value 999999"),
        ("y ~ x + I(x + treat / 1e8)", {}, "'x', 'I.*nearly collinear"),
        ("y ~ x", {}, "'Intercept', 'x'.*tol"),
    ],
)
def test_a_regression_that_fails_names_its_own_parts(formula, change, expected):
    model = models.Regression(formula, weights="w")
    fit = jp.borrow(model, OLD, NEW.assign(**change), rules.Fixed(0.5), throw=False)
    for cause in (Status.INACCURATE, Status.INVALID_DENSITY, Status.NOT_CONVERGED):
        assert re.search(expected, failures.explain(fit, cause, ()))


@pytest.mark.parametrize(
    "rule",
    [RADIUS, rules.Fixed(0.5), rules.EmpiricalBayes(), rules.Normalized(), rules.RobustMixture()],
    ids=lambda rule: type(rule).__name__,
)
def test_no_status_of_a_built_in_model_speaks_of_a_density(rule):
    counts = {"events": 3, "n": 10}
    fits = jp.borrow(LINEAR, OLD, NEW, rule), jp.borrow(models.Binomial(), counts, counts, rule)
    for cause in set(Status) - {Status.OK, *NEVER_OF_A_FIT}:
        for fit in fits:
            assert not OF_A_DENSITY.search(failures.explain(fit, cause, ())), cause


def test_a_density_is_told_of_its_own_arguments_and_a_closed_form_is_not():
    invalid, unit = jp.Normal(0, -1), jp.Normal(0, 1)
    for said in (
        message(jp.solve, invalid, unit, 0.1),
        message(jp.path(invalid, unit).solve, 0.1),
        message(jp.kl, jp.Gamma(1, 0), jp.Gamma(1, 1)),
        message(jp.zellner.update, invalid, unit),
        message(jp.zellner.sequential, invalid, jp.Normal([0, 1], 1)),
    ):
        assert not OF_A_DENSITY.search(said)

    def nowhere(x, *_):
        return jnp.nan * x

    ones = np.ones(2)
    assert "`init`" in message(jp.solve, jp.Density(nowhere, 0.0), unit, 0.1)
    assert "`init`" in message(jp.zellner.update, unit, nowhere)
    assert "`init`" in message(jp.borrow, models.Likelihood(nowhere, 0.0), ones, ones, RADIUS)


def test_only_a_call_that_takes_throw_is_told_of_it():
    fit, rule = jp.borrow(LINEAR, OLD, NEW, RADIUS), rules.Fixed([0.5, 2])
    assert "throw" in message(fit.refit, rule)
    assert "throw" not in message(fit.report, compare=[rule])
    assert "throw" not in message(fit.refit, rules.Fixed([2, 3]))  # There are no others to keep.


def test_bmom_is_not_offered_a_prior():
    said = message(jp.zellner.bmom, "y ~ x + treat", NEW[:2])
    assert "too few rows" in said and "prior" not in said
