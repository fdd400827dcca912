"""`jaxpost design`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import jaxpost as jp
from jaxpost.cli import app, study_steps
from jaxpost.cli.study_file import read_study
from jaxpost.report.design import against_drift

STUDY = """
title = "<b>A trial</b>"
model = { kind = "binomial" }
historical = { events = 30, n = 100 }
rule = { kind = "fixed", a0 = 0.5 }
trial = { kind = "two-arm", n_control = 100, n_treatment = 100 }
truth = { control = 0.3, treatment = 0.48 }
drift = { low = -0.1, high = 0.1, points = 3 }
compare = { drift = [-0.1, 0.1] }
simulate = { trials = 2000 }
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(study, *options):
        Path("study.toml").write_text(study, "utf-8")
        return CliRunner().invoke(app, ["design", "study.toml", *options])

    return run


def test_every_output_has_the_same_numbers(run):
    result = run(STUDY, "--json", "--csv", "out.csv", "--report", "out.html", "--store", "blocks")
    tables = json.loads(result.stdout)
    assert tables["design"][0]["power"] == pytest.approx(0.839605433610069, abs=1e-11)
    errors = [row["type_one_error"] for row in tables["drift"]]
    assert errors == pytest.approx([0.002111, 0.017763, 0.063681], abs=1e-6)
    assert tables["simulation"][0]["power"] == pytest.approx(0.8396, abs=0.03)
    cells = pd.read_csv("out.csv").query("table == 'drift' and quantity == 'type_one_error'")
    assert list(map(float, cells["value"])) == errors
    page = Path("out.html").read_text("utf-8")
    assert "0.8396" in page and "image/svg+xml" in page and "<b>A trial" not in page
    assert "0.8396" in run(STUDY, "--store", "blocks").stdout
    assert "different study" in run(STUDY.replace("0.48", "0.5"), "--store", "blocks").stderr


def test_a_regression_reads_its_history_from_a_file(run):
    # 1,000 could be one or a thousand.
    old = pd.DataFrame({"id": range(20), "y": np.arange(20.0) % 4 + 1})
    old.to_csv("old.csv", sep=";", decimal=",", float_format="%.3f", index=False)
    study = """
    model = { kind = "regression", formula = "y ~ treat", sigma = 1.5 }
    historical = { file = "old.csv", decimal = ",", sheet = 1 }
    rule = { kind = "fixed", a0 = 1 }
    trial = { kind = "regression", n_control = 10, n_treatment = 30 }
    truth.coefficients = { Intercept = 2.5, treat = [0, 1] }
    """
    rows = json.loads(run(study, "--json").stdout)["simulation"]
    history = {"mean": 2.5, "n": 20}
    exact = jp.design.TwoArm(jp.models.Normal(1.5), history, jp.rules.Fixed(1), 10, 30)
    assert [row["treat"] for row in rows] == [0, 1]
    for row in rows:
        assert abs(row["power"] - exact.power(2.5, 2.5 + row["treat"])) < 4 * row["power_se"]


def test_a_new_size_keeps_the_cap_of_optimize(run, monkeypatch):
    monkeypatch.setattr(jp.design, "optimize", lambda trial, **_: SimpleNamespace(trial=trial))
    study = STUDY[: STUDY.index("drift")].replace("0.48", "0.7")
    study += "optimize = { cap = 0.025, drift = [-0.1, 0.1] }\nsample_size = {}"
    (row,) = json.loads(run(study, "--json").stdout)["design"]
    assert row["worst_type_one_error"] <= 0.025 and row["power"] >= 0.8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_control", "n_contrl", "Did you mean 'n_control'"),
        ("simulate =", "simulat =", "Did you mean 'simulate'"),
        ("a0 = 0.5", "a0 = 1.5", "a0 must be"),
        ("a0 = 0.5", "a0 = [0.2, 0.5]", "one design"),
        ("rule =", "# rule =", "add a [rule] table"),
        ("compare = {", 'compare = { rules.chosen = { kind = "normalized" },', "own row"),
        ("compare = {", 'compare = { rules."no borrowing" = { kind = "normalized" },', "own row"),
        ("a0 = 0.5", "a0 = true", "must be a number"),
        ('"fixed", a0 = 0.5', '"radius"', "no default radius"),
        ('"binomial"', '"binomial", prior = "__import__(\'os\')"', "is written as"),
        ("events = 30", "events = 300", "more events"),
        ("0.48", "1.48", "true treatment"),
        ("low = -0.1", "low = -0.5", "impossible"),
        ("trials = 2000", "trials = 1e12", "trials"),
        ("compare = { drift", "calibrate = { cap = 2, drift", "cap"),
        ("truth =", "truth", "not TOML"),
        ("truth =", "# truth =", "The file needs the key 'truth'"),
        ("low = -0.1, ", "", "drift needs the key 'low'"),
        ("0.48", "nan", "truth.treatment is written as"),
        ("high = 0.1", "high = nan", "drift.high must be a number, not 'nan'"),
        ("[-0.1, 0.1]", "[]", "compare.drift is an empty list"),
        ("[-0.1, 0.1]", '[-0.1, "a"]', "compare.drift must be a number, not 'a'"),
        ("events = 30", "evnts = 30", "historical has an unknown key 'evnts'. Did you mean"),
        ("events = 30, ", "", "historical needs the key 'events'"),
        ("n_control = 100, ", "", "trial.n_control is missing"),
        ("n_control = 100", "n_control = [50, 100]", "one design"),
        ("n_control = 100", "n_control = 100, n = 5", "trial.n does not apply to a two-arm"),
        ('"binomial"', '"binomial", sigma = 1', "model.sigma does not apply"),
        ('"binomial"', '"binomial", control = { arm = [] }', "Each value of model.control"),
        ('kind = "fixed", ', "", "rule.kind is missing"),
        ('"fixed"', '"os.system"', "rule.kind is one of radius, fixed"),
        ("a0 = 0.5", "a1 = 0.5", "rule has an unknown key 'a1'"),
        ("compare = {", "compare = { rules.x = 1,", "compare.rules.x must be a table"),
        ("title =", 'plugin = "os"\ntitle =', "unknown key 'plugin'"),
    ],
)
def test_a_mistake_stops_the_study_before_any_work(run, monkeypatch, old, new, message):
    monkeypatch.delattr(study_steps, "exact_steps")
    result = run(STUDY.replace(old, new), "--csv", "out.csv")
    assert result.exit_code == 1 and message in result.stderr and not result.stdout
    assert not Path("out.csv").exists()


def test_the_example_is_a_valid_study():
    study = read_study(Path(__file__).parents[2] / "examples/hybrid_control.toml")
    study_steps.check(study)
    assert study.trial.historical_estimate == pytest.approx(0.6)


def test_the_plot_draws_on_the_given_axes():
    table = pd.DataFrame({"drift": [0.1, 0], "type_one_error": [0.06, 0.02], "power": [0.9, 0.8]})
    ax = Figure().subplots()
    assert against_drift(table, cap=0.05, ax=ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [[0.8, 0.9], [0.02, 0.06], [0.05] * 2]
