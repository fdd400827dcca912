"""Rules and families from outside the package, through the command and study files."""

import json
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from typer.testing import CliRunner

import jaxpost as jp
from jaxpost.cli import app
from jaxpost.models.families import family
from jaxpost.rules.rule import KNOWN

HERE = Path(__file__).parent
ESTIMATES = "--model estimate --historical estimate=-.6,se=.1,n=100 --current estimate=-.3,se=.2"
ONE_ARM = """
model = { kind = "estimate" }
historical = { estimate = -0.6, se = 0.1, n = 100 }
rule = { kind = "inflated", tau = 0.5 }
trial = { kind = "one-arm", n = 25, direction = "less", sigma = 1 }
truth = { value = -0.3 }
"""


@pytest.fixture(scope="module", autouse=True)
def unknown_until_loaded():
    """Other tests import the same extensions, under other modules' names."""
    with mock.patch.dict(KNOWN), mock.patch.dict(family._BY_NAME):
        for name in ("inflated", "shrunk", "gompit", "galton"):
            KNOWN.pop(name, None)
            family._BY_NAME.pop(name, None)
        with mock.patch.object(sys, "path", list(sys.path)):
            yield
    for name in ("inflated", "shrunk", "cloglog", "lognormal"):
        sys.modules.pop(name, None)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(plugin, line, study=""):
        Path("study.toml").write_text(study, "utf-8")
        result = CliRunner().invoke(app, [*shlex.split(line), "--plugin", f"{HERE / plugin}.py"])
        assert result.exit_code == 0, (result.stderr, result.exception)
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return run


def inflated(tau, estimate=-0.3):
    old = 1 / (0.1**2 + np.square(tau))
    return (-0.6 * old + 25 * estimate) / (old + 25), (old + 25) ** -0.5


def inflated_power(tau, value):
    edge = optimize.brentq(lambda x: stats.norm.cdf(0, *inflated(tau, x)) - 0.975, -50, 50)
    return stats.norm.cdf(edge, value, 0.2)


def test_a_rule_without_weights_in_a_fit(run):
    line = f"fit {ESTIMATES} --rule 'inflated(tau=[0.1, 0.5])' --hypothesis 'effect < 0'"
    answer = run("inflated", f"{line} --json --csv t.csv")
    for result, tau in zip(answer["results"], (0.1, 0.5), strict=True):
        effect = result["parameters"]["effect"]
        assert (effect["mean"], effect["sd"]) == pytest.approx(inflated(tau))
        assert result["precision_gain"]["effect"] == pytest.approx(0.04 / (0.01 + tau**2))
        assert [result[key] for key in ("a0", "eta", "borrowed")] == [None] * 3
        assert result["settings"] == {"tau": tau}
    (point,) = answer["tipping_points"]
    assert stats.norm.cdf(0, *inflated(point["value"])) == pytest.approx(0.975)
    assert_allclose(pd.read_csv("t.csv")["tau"], [np.nan, 0.5, 0.1, np.nan])
    text = run("inflated", line)
    assert text.index("inflated (tau = 0.5)") < text.index("inflated (tau = 0.1)")
    assert not [word for word in ("a0", "borrowed is", " borrowed\n", "nan") if word in text]


def test_a_rule_without_weights_in_a_design(run):
    study = f"""{ONE_ARM}
    calibrate = {{ setting = "tau", cap = 0.05, between = [0, 0.1] }}
    drift = {{ low = 0, high = 0.1, points = 2 }}
    simulate = {{ trials = 1000 }}
    """
    tables = run("inflated", "design study.toml --json --csv t.csv", study)
    tau = optimize.brentq(lambda tau: inflated_power(tau, 0.0) - 0.05, 0.1, 10)
    (row,), (simulated,) = tables["design"], tables["simulation"]
    assert row["power"] == pytest.approx(inflated_power(tau, -0.3), abs=1e-5)
    assert abs(simulated["power"] - row["power"]) < 4 * simulated["power_se"]
    assert row["borrowed"] is None and "borrowed" not in Path("t.csv").read_text()
    assert "borrowed" not in run("inflated", "design study.toml", study)


def test_a_setting_for_each_study(run):
    counts = "--model binomial --historical 30/100 --historical 8/40 --current 9/20"
    (result,) = run("shrunk", f"fit {counts} --rule 'shrunk(most=[10, 30])' --json")["results"]
    assert result["a0"] == pytest.approx([0.1, 0.75])
    assert result["parameters"]["probability"]["mean"] == pytest.approx((1 + 9 + 9) / (2 + 20 + 40))
    study = """
    model = { kind = "binomial" }
    historical = [{ events = 30, n = 100 }, { events = 8, n = 40 }]
    rule = { kind = "shrunk", most = [10, 30] }
    trial = { kind = "one-arm", n = 30, margin = 0.2 }
    truth = { value = 0.5 }
    """
    (row,), events = run("shrunk", "design study.toml --json", study)["design"], np.arange(31)
    claims = stats.beta.sf(0.2, 1 + 9 + events, 1 + 31 + 30 - events) > 0.975
    assert row["power"] == pytest.approx(stats.binom.pmf(events, 30, 0.5) @ claims)
    assert row["borrowed"] == pytest.approx(40)


def gompit(table, eta):
    return stats.bernoulli.logpmf(table.event, stats.gumbel_l.cdf(eta))


def galton(table, eta):
    times = stats.lognorm(0.8, scale=np.exp(eta))
    return np.where(table.event, times.logpdf(table.time), times.logsf(table.time))


@pytest.mark.parametrize(
    ("plugin", "log_density", "outcome", "ratio"),
    [
        ("cloglog", gompit, "event", "hazard ratio"),
        ("lognormal", galton, "Surv(time, event)", "time ratio"),
    ],
)
def test_a_family(run, plugin, log_density, outcome, ratio):
    random, name, eta = np.random.default_rng(3), log_density.__name__, np.linspace(-4, 3, 1401)
    old, new = (
        pd.DataFrame({"time": random.lognormal(size=n), "event": random.binomial(1, 0.6, n)})
        for n in (40, 20)
    )
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    line = f"fit old.csv new.csv --formula '{outcome} ~ 1' --family {name} --a0 0.5 --json"
    answer = run(plugin, line)
    heights = log_density(new, eta[:, None]).sum(1) + 0.5 * log_density(old, eta[:, None]).sum(1)
    mean = answer["results"][0]["parameters"]["Intercept"]["mean"]
    assert (mean, answer["ratio"]) == (
        pytest.approx(special.softmax(heights) @ eta, abs=1e-6),
        ratio,
    )

    study = f"""
    model = {{ kind = "regression", formula = "{outcome} ~ treat", family = "{name}" }}
    historical = {{ file = "old.csv" }}
    rule = {{ kind = "fixed", a0 = 0.5 }}
    trial = {{ kind = "regression", n_control = 30, n_treatment = 30, decision = "wald" }}
    truth.coefficients = {{ Intercept = -0.3, treat = 0.5 }}
    simulate = {{ trials = 100 }}
    """
    (row,) = run(plugin, "design study.toml --json", study)["simulation"]
    model = jp.models.Regression(f"{outcome} ~ treat", name)
    trial = jp.design.RegressionTrial(model, old, jp.rules.Fixed(0.5), 30, 30, decision="wald")
    same = jp.design.simulate(trial, 100, coefficients={"Intercept": -0.3, "treat": 0.5})
    assert (row["power"], row["bias"]) == pytest.approx((same.power.value, same.bias.value))
    assert 0.1 < row["power"] < 0.9


def test_a_module_by_name_is_imported_and_never_overwritten(run, tmp_path):
    source = (HERE / "inflated.py").read_text("utf-8").replace("Inflated", "Widened")
    (tmp_path / "widened.py").write_text(source, "utf-8")
    sys.path.append(str(tmp_path))
    line = ["fit", *ESTIMATES.split(), "--rule", "widened(tau=0.5)"]
    assert "--rule is one of" in CliRunner().invoke(app, line).stderr
    assert CliRunner().invoke(app, [*line, "--plugin", "widened"]).exit_code == 0
    refused = CliRunner().invoke(app, [*line, "--plugin", "widened", "--csv", "widened.py"])
    assert "is an input" in refused.stderr
