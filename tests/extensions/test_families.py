"""Families that are defined outside the package give the right numbers through every interface.

With a flat prior on `~ treat`, each arm's linear predictor has a posterior of its own. The
references sum those on a grid, with SciPy's densities.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxpost as jp
from jaxpost import families
from jaxpost.models import Regression
from jaxpost.rules import Fixed
from jaxpost.tables.rows import Rows
from tests.extensions.cloglog import Gompit
from tests.extensions.lognormal import Galton

A0, STEP = 0.5, 0.002
ETA = np.arange(-6, 3, STEP)[:, None]


def gompit(table, eta):
    return stats.bernoulli.logpmf(table.y, stats.gumbel_l.cdf(eta))


def galton(table, eta):
    times = stats.lognorm(0.8, scale=np.exp(eta))
    return np.where(table.event, times.logpdf(table.y), times.logsf(table.y))


class Case(NamedTuple):
    model: Regression
    log_density: Callable
    old: pd.DataFrame
    new: pd.DataFrame
    design: dict

    def heights(self, new):
        """The log posterior of the linear predictor in each arm."""
        control, treated = (self.log_density(new[new.treat == k], ETA).sum(1) for k in (0, 1))
        return control + A0 * self.log_density(self.old, ETA).sum(1), treated

    def masses(self, new):
        return special.softmax(self.heights(new), 1)

    def posterior(self, new):
        """The probability that the effect is positive."""
        control, treated = self.masses(new)
        return treated @ (np.cumsum(control) - control / 2)

    def wald(self, new):
        modes, variances = [], []
        for heights in self.heights(new):
            k = heights.argmax()
            top = np.polynomial.Polynomial.fit(ETA[k - 2 : k + 3, 0], heights[k - 2 : k + 3], 4)
            modes.append(ETA[k, 0] - top.deriv()(ETA[k, 0]) / top.deriv(2)(ETA[k, 0]))
            variances.append(-1 / top.deriv(2)(modes[-1]))
        return special.ndtr((modes[1] - modes[0]) / sum(variances) ** 0.5)


def studies(y, event=1):
    frame = pd.DataFrame({"treat": np.repeat([0, 0, 1], 30), "y": y, "event": 1 * event})
    return frame[:30], frame[30:]


rng = np.random.default_rng(0)
TIMES = rng.lognormal(np.repeat([-0.6, -0.5, -0.1], 30), 0.8)
CASES = {
    "gompit": Case(Regression("y ~ treat", Gompit()), gompit, *studies(1 * (TIMES > 0.7)), {}),
    "galton": Case(
        Regression("Surv(y, event) ~ treat", "galton"),
        galton,
        *studies(np.minimum(TIMES, 1.2), TIMES < 1.2),
        {"follow_up": 1.2},
    ),
}
TRUTH = {"Intercept": -0.5, "treat": 0.3}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def fit(case):
    return jp.borrow(case.model, case.old, case.new, Fixed(A0))


def test_the_posterior(case, fit):
    masses = case.masses(case.new)
    means = masses @ ETA[:, 0]
    variances = masses @ ETA[:, 0] ** 2 - means**2
    assert_allclose(fit.posterior.mean, [means[0], means[1] - means[0]], atol=1e-6)
    assert_allclose(fit.posterior.sd**2, [variances[0], variances.sum()], rtol=1e-5)
    assert_allclose(fit.probability("treat > 0"), case.posterior(case.new), atol=1e-5)


def test_prediction(case, fit):
    treated, future = case.masses(case.new)[1], case.new[-6:]
    expected = special.logsumexp(case.log_density(future, ETA).sum(1), b=treated)
    assert_allclose(fit.log_predictive(future), expected, atol=1e-6)
    draws = fit.sample_predictive(jax.random.key(0), {"treat": [1]}, 4000)
    if case.model.outcome == "binary":
        values, mean = draws, treated @ stats.gumbel_l.cdf(ETA[:, 0])
    else:
        values, mean = np.log(draws), treated @ ETA[:, 0]
    assert abs(values.mean() - mean) < 4 * values.std() / 4000**0.5


@pytest.mark.parametrize("case", ["gompit"], indirect=True)
def test_a_report(case, fit):
    text = " ".join(str(fit.report()).split())
    control, treated = case.masses(case.new) @ ETA[:, 0]
    assert f"({case.model.family})" in text and case.model.ratio in text
    assert f"{np.exp(treated - control):.3g} (" in text, text


@pytest.mark.parametrize(
    ("name", "decision", "tolerance"),
    [("gompit", "wald", 3e-5), ("gompit", "posterior", 0.003), ("galton", "wald", 3e-5)],
)
def test_simulated_trials(name, decision, tolerance):
    case = CASES[name]
    trial = jp.design.RegressionTrial(
        case.model, case.old, Fixed(A0), 60, 60, decision=decision, **case.design
    )
    found = jp.design.simulate(trial, 4, coefficients=TRUTH)["probability"]
    tables = subjects(trial, 4)
    assert_allclose(found, list(map(getattr(case, decision), tables)), atol=tolerance, rtol=0)


def subjects(trial, count):
    """The data of the first trials of seed 0."""
    job = trial._jobs({"coefficients": TRUTH})[()]
    with jax.enable_x64(True):
        keys = [jax.random.split(jax.random.fold_in(jax.random.key(0), k))[1] for k in range(count)]
        drawn = [draw(job.population, key) for key in keys]
        return [pd.DataFrame({"treat": r.x[:, 1], "y": r.y, "event": r.event}) for r in drawn]


@jax.jit
def draw(population, key):
    return population.draw(key, jnp.array([*TRUTH.values()]), jnp.array([60, 120]), 120)[0]


def test_simulated_events_follow_the_new_link():
    case = CASES["gompit"]
    trial = jp.design.RegressionTrial(case.model, case.old, Fixed(A0), 60, 60)
    shares = pd.concat(subjects(trial, 100)).groupby("treat").y.mean()
    assert_allclose(shares, stats.gumbel_l.cdf([-0.5, -0.2]), atol=4 * 0.5 / 6000**0.5)


@pytest.mark.usefixtures("x64")
def test_either_half_of_a_link_gives_the_other():
    class ByChance(families.Logit):
        def probability(self, eta):
            return -jnp.expm1(-jnp.exp(eta))

    class WithItsConstant(families.Probit):
        def log_likelihood(self, rows, eta, shape):
            return jax.scipy.stats.binom.logpmf(rows.y, rows.trials, -jnp.expm1(-jnp.exp(eta)))

    ones, chance = np.ones(3), stats.gumbel_l.cdf(0.4)
    rows = Rows(ones[:, None], np.array([0.0, 2, 5]), 5 * ones, ones, 0 * ones, ones)
    expected = stats.binom.logpmf(rows.y, 5, chance).sum()

    @jax.jit
    def answers(family):
        total = family.totals(rows, jnp.array([[0.4]]))[0] + family.constant(rows).sum()
        return total, family.probability(0.4)

    for family in (Gompit(), ByChance(), WithItsConstant()):
        assert_allclose(answers(family), [expected, chance], rtol=1e-12)
    assert ByChance.ratio is None


def test_a_new_likelihood_inherits_nothing_that_rests_on_the_old():
    class Stretched(families.WeibullHazard):
        def log_likelihood(self, rows, eta, shape):
            return super().log_likelihood(rows, 2 * eta, shape)

    class Renamed(families.WeibullHazard):
        name = "fisher-tippett"

    family, case = Stretched(), CASES["galton"]
    assert not (family.ratio or family.is_concave or family.is_light or family.shear([]))
    assert families.named("Fisher Tippett").is_light
    with pytest.raises(jp.JaxpostError, match="Define `simulate`"):
        family.simulate(None, None, None, None)
    with pytest.raises(jp.JaxpostError, match="Define its `typical"):
        jp.borrow(Regression(case.model.formula, family, prior="weak"), case.old, case.new)


def test_separation_is_blamed_only_under_a_monotone_link():
    ones = np.ones(4)
    rows = Rows(
        np.array([[-2.0], [-1], [1], [2]]), np.array([0.0, 0, 1, 1]), ones, ones, 0 * ones, ones
    )
    assert "separation" in families.Cloglog().explain([rows], ["x"])
    assert Gompit().explain([rows], ["x"]) is None
    assert "collinear" in Gompit().explain([rows._replace(x=rows.x * [1, 2])], ["x", "twice"])


def test_a_name_finds_the_latest_definition():
    for spread in (1.0, 2.0):

        class FromNotebook(Galton):
            sigma: float = spread

        assert Regression("Surv(t, d) ~ x", "from-notebook").glm.sigma == spread
    assert Regression("Surv(t, d) ~ x", "galton", sigma=3.0).glm.sigma == 3.0
    assert {"gompit", "galton"} < set(families.names())
    assert type(families.named("logit")) is families.Logit


def test_a_family_from_a_notebook_reaches_a_worker():
    class Local(families.Logit):
        def probability(self, eta):
            return jax.nn.sigmoid(eta) ** 3

    sent = cloudpickle.dumps(Regression("y ~ x", Local()))
    assert type(pickle.loads(sent).glm) is type(families.named("local")) is Local
    program = (
        "import pickle, sys, jax; family = pickle.load(sys.stdin.buffer).glm; "
        "print(jax.jit(lambda x: x.probability(0.0))(family), family.name, family.is_linear)"
    )
    shown = subprocess.check_output([sys.executable, "-c", program], input=sent)
    assert shown.split() == [b"0.125", b"local", b"False"]


@pytest.mark.parametrize(
    ("base", "body", "message"),
    [
        (families.Logit, {"name": "probit"}, "another `name`"),
        (families.Logit, {"shape_name": "skew"}, "no shape"),
        (families.Gaussian, {}, "Subclass Family"),
        (families.PiecewiseHazard, {}, "Subclass Family"),
        (families.Family, {"log_likelihood": Galton.log_likelihood}, "`outcome`"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(base, body, message):
    with pytest.raises(jp.JaxpostError, match=message):
        Regression("y ~ x", type("Mistaken", (base,), body | {"__module__": __name__})())


def test_mistakes_in_a_family_are_named():
    class Unshaped(Galton):
        def log_likelihood(self, rows, eta, shape):
            return shape * super().log_likelihood(rows, eta, shape)

    class Circular(jp.families.Logit):
        def log_likelihood(self, rows, eta, shape):
            return rows.y * jax.numpy.log(self.probability(eta))

    with pytest.raises(jp.JaxpostError, match="set its `shape_name`"):
        jp.models.Regression("Surv(time) ~ 1", Unshaped())
    with pytest.raises(jp.JaxpostError, match="define that in the same class"):
        jp.models.Regression("y ~ 1", Circular())


def test_times_of_zero_under_a_family_that_takes_their_log():
    model, rule = jp.models.Regression("Surv(time, died) ~ 1", Galton()), jp.rules.Fixed(0.0)
    fit = jp.borrow(model, None, {"time": [1, 4, 0], "died": [1, 1, 0]}, rule)
    assert fit.posterior.mean == pytest.approx(np.log(2), abs=1e-6)
    with pytest.raises(jp.JaxpostError, match=r"is NaN for 1 of the rows.*outcome is 0"):
        jp.borrow(model, None, {"time": [1, 4, 0], "died": [1, 1, 1]}, rule)
