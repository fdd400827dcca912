"""`jaxpost fit` and `jaxpost bmom`."""

import hashlib
import json
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats

import jaxpost as jp

ESTIMATES = (
    "fit --model estimate --historical estimate=.11,se=.05,n=1600 --current estimate=.44,se=.2"
)
COUNTS = "fit --model binomial --historical 30/50 --current events=6,n=20"
FORMULA = "share ~ price + discount"
SHARE = f"fit old.csv new.csv --formula '{FORMULA}'"
SURVIVAL = "fit old.csv new.csv --formula 'Surv(share, discount) ~ price'"
SURVIVAL += " --family piecewise-exponential"


def parsed(run):
    assert (run.status, run.err) == (0, "")
    return json.loads(run.out, parse_constant=pytest.fail)


@pytest.fixture
def share(jaxpost):
    old, new = jp.datasets.market_share()
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    return old, new


def test_the_train_data(jaxpost):
    data = files("jaxpost.datasets") / "train_accidents.csv"
    line = f"fit '{data}' --study period --current current --formula 'accident ~ distance'"
    line += " --family binomial --target historical --r 0.3"
    answer = parsed(jaxpost(f"{line} --json"))
    (result,) = answer["results"]
    assert (answer["r_star"], result["eta"]) == pytest.approx((6.761751, 0.830777), abs=1e-6)
    slope = result["parameters"]["distance"]
    assert slope["ratio_upper"] == pytest.approx(np.exp(slope["upper"]))
    assert set(result["parameters"]["Intercept"]) == {"mean", "sd", "lower", "upper"}
    text = jaxpost(line).out
    assert all(x in text for x in ("6.761751", "0.830777", "odds ratio", "The event is accident"))


def test_no_and_full_borrowing_are_least_squares(jaxpost, share):
    answer = parsed(jaxpost(f"{SHARE} --r inf --level 0.9 --json"))
    assert answer["results"][0]["r"] is None
    for key, table in {"no_borrowing": share[1], "full_borrowing": pd.concat(share)}.items():
        found = pd.DataFrame(answer[key]["parameters"]).loc[["lower", "upper"]].T
        assert found.to_numpy() == pytest.approx(smf.ols(FORMULA, table).fit().conf_int(0.1).values)


def test_one_untidy_file_gives_the_same_answer(jaxpost, share):
    table = pd.concat(share).rename(columns={"price": " Price "})
    Path("all.txt").write_text("Sales\n\n" + table.to_csv(sep=";", decimal=","), "utf-16")
    line = f"fit all.txt --study PERIOD --current Current --formula '{FORMULA}' --r 0.1 --json"
    assert parsed(jaxpost(line))["results"] == parsed(jaxpost(f"{SHARE} --r 0.1 --json"))["results"]


def test_without_a_radius_the_whole_path_is_shown(jaxpost):
    answer = parsed(jaxpost(f"{ESTIMATES} --json"))
    assert len(path := answer["results"]) == 11
    assert (path[0]["a0"], path[-1]["a0"], path[-1]["r"]) == (0, 1, answer["r_star"])
    assert jaxpost(ESTIMATES).out.count("\nradius ") == 9


def test_rules_side_by_side_and_every_export(jaxpost):
    line = f"{ESTIMATES} --r 0.1 --a0 0.5 --rule empirical-bayes --hypothesis 'effect > 0'"
    answer = parsed(jaxpost(f"{line} --json --csv t.csv --plot p.png --draws d.nc"))
    radius, fixed, best = answer["results"]
    assert fixed["parameters"]["effect"]["mean"] == pytest.approx((11 + 22) / 225)
    assert best["a0"] == pytest.approx(0.05**2 / (0.33**2 - 0.2**2))
    assert answer["no_borrowing"]["probability"] == pytest.approx(stats.norm.cdf(2.2))
    assert all(x["guarantee"] < stats.norm.cdf(2.2) for x in answer["results"])
    assert [x["a0"] for x in answer["tipping_points"]] == pytest.approx([0.05373721, 0.23995263])
    table = pd.read_csv("t.csv")
    assert list(table.borrowing) == ["none", "radius", "fixed", "empirical Bayes", "full"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    with xr.open_datatree("d.nc") as tree:
        draws, effect = tree["posterior"]["effect"], radius["parameters"]["effect"]
        assert dict(draws.sizes) == {"chain": 1, "draw": 4000}
        assert float(draws.mean()) == pytest.approx(
            effect["mean"], abs=4 * effect["sd"] / 4000**0.5
        )


def test_short_options_are_settings_of_rules(jaxpost):
    line = f"{COUNTS} --historical 12/40 --json"
    short = "--r 0.1 --r inf --center 0.2,0 --a0 0.2,0.8 --a0 1 --a0-prior 'beta(2,1)'"
    short += " --vague-weight 0.5 --rule 'robust-mixture(vague=beta(1,2))'"
    calls = [
        "Robust_Mixture(weight=0.5, vague=beta(1, 2))",
        'normalized(prior="beta(2,1)")',
        "fixed(a0=[[0.2, 0.8], [1, 1]])",
        "radius(r=[0.1, inf], center=[0.2, 0], target=pooled)",
    ]
    answer = parsed(jaxpost(line + "".join(f" --rule '{x}'" for x in calls)))
    assert answer == parsed(jaxpost(f"{line} {short}"))
    order = ["radius", "radius", "fixed", "fixed", "normalized", "robust mixture"]
    assert [x["borrowing"] for x in answer["results"]] == order


def test_one_rule_twice_is_told_apart_by_its_settings(jaxpost):
    rules = "--rule 'robust-mixture(a0=0.5)' --rule robust-mixture --rule robust-mixture"
    text = jaxpost(f"{COUNTS} {rules} --hypothesis 'probability < 0.6' --csv t.csv").out
    assert "\nrobust mixture (a0 = 0.5): the claim" in text
    assert "\nrobust mixture (a0 = 1): the claim" in text
    assert pd.read_csv("t.csv")["rule a0"].dropna().tolist() == [0.5, 1]


def test_two_radii_with_their_own_centers(jaxpost):
    text = jaxpost(f"{COUNTS} --rule 'radius(r=0.1)' --rule 'radius(r=0.1, center=0.3)'").out
    assert "r = 0.1 (center = current)" in text and "r = 0.1 (center = 0.3)" in text
    assert "another center is measured from that one" in text


def test_a_plugin_cannot_take_another_modules_name(jaxpost, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("json.py").write_text("raise SystemExit(3)")
    status, _, err = jaxpost(f"{COUNTS} --plugin json.py")
    assert status == 1 and "Rename the file" in err


def test_a_file_of_summaries_with_a_weight_for_each_study(jaxpost):
    Path("s.csv").write_text("trial,estimate,se,n\nA,1,1,10\nnow,4,1,10\nB,2,0.5,40\n")
    line = "fit s.csv --study trial --current now --model estimate --a0 0.5,0.25 --json"
    (result,) = parsed(jaxpost(line))["results"]
    assert (result["a0"], result["borrowed"]) == ([0.5, 0.25], 15)
    assert result["parameters"]["effect"]["mean"] == pytest.approx((4 + 0.5 + 2) / 2.5)


def test_an_improper_current_posterior_is_said_in_words(jaxpost):
    Path("new.csv").write_text("site,y\nA,1\nA,3\nB,4\nB,6\n")
    Path("old.csv").write_text("site,y\nB,7\nB,9\nC,10\nC,12\n")
    line = (
        "fit old.csv new.csv --formula 'y ~ site' --sigma 1 --a0 0.5 --hypothesis 'site[T.B]>2.5'"
    )
    answer = parsed(jaxpost(f"{line} --json"))
    (result,), (point,) = answer["results"], answer["tipping_points"]
    assert [x["mean"] for x in result["parameters"].values()] == pytest.approx([2, 4, 9])
    assert [answer["no_borrowing"], result["guarantee"], result["r"], point["r"]] == [None] * 4
    a0 = point["a0"]
    z = ((5 + 8 * a0) / (1 + a0) - 4.5) / np.sqrt(0.5 + 0.5 / (1 + a0))
    assert stats.norm.cdf(z) == pytest.approx(0.975)
    text = jaxpost(line).out
    assert "Without borrowing, the posterior is improper" in text and "\nnone" not in text
    assert "'C' of site rests on history alone" in text


def test_bmom(jaxpost, share):
    line = f"bmom new.csv --formula '{FORMULA}' --forecast old.csv --report b.html"
    answer, truth = parsed(jaxpost(f"{line} --json")), smf.ols(FORMULA, share[1]).fit()
    price = answer["parameters"]["price"]
    reach = truth.bse["price"] * np.log(20) / 2**0.5  # The 97.5% point of a Laplace density.
    assert price["upper"] == pytest.approx(truth.params["price"] + reach)
    assert [x["mean"] for x in answer["forecasts"]] == pytest.approx(list(truth.predict(share[0])))
    page = Path("b.html").read_text("utf-8")
    assert hashlib.sha256(Path("old.csv").read_bytes()).hexdigest() in page
    assert "jaxpost bmom new.csv --formula &#39;share ~ price + discount&#39; --forecast" in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit", "either --formula"),
        ("fit old.csv --formula 'y ~ x'", "--study COLUMN and --current VALUE"),
        ("fit old.csv new.csv --formula ''", "--formula is empty"),
        (f"{COUNTS} --historical 0.3/20", "like a proportion"),
        ("fit nowhere.csv new.csv --formula 'y ~ x'", "nowhere.csv: cannot be read"),
        ("fit old.csv new.csv --formula 'share ~ prise'", "(new.csv): there is no column 'prise'"),
        ("fit old.csv new.csv --formula 'share ~ open(price)'", "not an allowed transform"),
        (f"{SHARE} --family logistc", "Unknown family"),
        (f"{SHARE} --hypothesis 'pric < 0'", "Did you mean 'price'"),
        (f"{SHARE} --csv new.csv", "is an input"),
        (f"{SHARE} --report nowhere/r.html", "folder that exists"),
        (f"{SHARE} --breaks 3", "piecewise"),
        (f"{SHARE} --control discount", "COLUMN=VALUE"),
        (f"{SHARE} --sheet 2 --historical 3/4", "not both"),
        (f"{COUNTS} --r -1", "--r: r must be at least 0"),
        (f"{COUNTS} --r 1 --fraction 0.5", "either a radius r or a fraction"),
        (f"{COUNTS} --a0 1.5", "from 0 to 1"),
        (f"{COUNTS} --a0 0,5", "2 weights for 1 historical study"),
        (f"{COUNTS} --rule fixed", "needs 'a0': the weight of history"),
        (f"{COUNTS} --center pooled --target pooled", "no path"),
        (f"{COUNTS} --level 95", "level is a probability such as"),
        (f"{COUNTS} --threshold 0", "threshold is a probability"),
        (f"{COUNTS} --tol 0", "tol must be"),
        (f"{COUNTS} --center middle", "--center: center must be 'current'"),
        (f"{COUNTS} --a0-prior 'beta(0,1)'", "needs two positive shapes"),
        (f"{COUNTS} --a0-prior 'gamma(1,1)'", "--a0-prior: The prior of a0 must be a Beta"),
        (f"{SHARE} --precision-prior flat", "--precision-prior is written as"),
        (f"{SHARE} --precision-prior 'beta(1,1)'", "must be one Gamma"),
        (f"{SHARE} --sigma 0", "sigma must be a positive number"),
        (f"{SHARE} --sigma 1,2,3", "as a pair"),
        (f"{SHARE} --sigma known", "or 'plug-in'"),
        (f"{SURVIVAL} --breaks 3,2", "breaks must be increasing times"),
        (f"{SURVIVAL} --breaks 0", "at least 1 interval"),
        (f"{COUNTS} --prior flat", "--prior is written as"),
        (f"{COUNTS} --vague flat", "--vague is written as"),
        (f"{COUNTS} --vague-weight 2", "--vague-weight: weight must be from 0 to 1"),
        (f"{COUNTS} --rule normalised", "Did you mean 'normalized'"),
        (f"{COUNTS} --rule 'fixed(a=1)'", "Did you mean 'a0'"),
        (f"{COUNTS} --rule 'empirical-bayes(a0=1)'", "It takes none"),
        (f"{COUNTS} --rule 'fixed(a0=2)'", "--rule fixed: a0 must be from 0 to 1"),
        (f"{COUNTS} --rule 'fixed(a0=[])'", "a0 is an empty list"),
        (f"{COUNTS} --rule 'fixed(a0=1)' --a0 1", "both give a0"),
        (f"{COUNTS} --rule 'fixed(a0=[0, 0.5, 1])' --historical 1/9", "3 values for 2"),
        (f"{COUNTS} --rule 'fixed(a0=1/2)'", "a0 must be a number or a list, not '1 / 2'"),
        (f"""{COUNTS} --rule 'fixed(a0=open("made", "w"))'""", "a0 must be a number"),
        *(
            (f"{COUNTS} --rule '{text}'", "cannot be read")
            for text in ("fixed(0.5)", "fixed(a0=1", "fixed(a0=1, a0=0)", "fixed(a0=1)(a0=1)")
        ),
        (f"{COUNTS} --plugin nowhere.py", "no such file or module"),
        (f"{COUNTS} --plugin no.where", "no such file or module"),
        (f"{SHARE} --control discount=0 --control Discount=1", "names 'Discount' twice"),
        (f"{SHARE} --decimal x", "old.csv: --decimal is"),
        (f"{COUNTS} --prior 'beta(1)'", "beta(a, b)"),
        (f"{COUNTS} --sigma 1", "does not apply"),
        (f"{COUNTS} --plot p.gif", ".png"),
        (f"{COUNTS} --historical 60/50", "(60/50) has more events than n"),
        (f"{COUNTS} --historical evnts=1,n=2", "Did you mean 'events'"),
        (f"{COUNTS} --historical events=1,5,n=2", "cannot be read"),
    ],
)
def test_a_mistake_gets_a_message_and_no_output(jaxpost, share, line, message):
    status, out, err = jaxpost(line)
    assert (status, out) == (1, "")
    assert err.startswith("Error: ") and message in err
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "old.csv"]
