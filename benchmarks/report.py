"""Reports and the command"""

import tempfile
from importlib.resources import files
from pathlib import Path

import jaxpost as jp
from benchmarks import trials
from benchmarks.harness import Job, Peer

TRAINS = ["fit", str(files("jaxpost.datasets") / "train_accidents.csv"), "--study", "period"]
TRAINS += ["--current", "current", "--formula", "accident ~ distance", "--family", "binomial"]
TRAINS += ["--target", "historical", "--r", "0.3"]


def report(model, studies, hypothesis, rule):
    return jp.borrow(model, *studies, rule).report(hypothesis)


def jobs():
    rule = jp.rules.Radius(0.1)
    with tempfile.TemporaryDirectory() as folder:
        page = ["--r", "0.1", "--report", str(Path(folder) / "fit.html")]
        counts = {"events": 41, "n": 97}, {"events": 12, "n": 40}
        given = jp.models.Binomial(), counts, "probability < 0.45", rule
        typed = ["fit", "--model", "binomial", "--historical", "41/97", "--current", "12/40"]
        typed += ["--hypothesis", "probability < 0.45"]
        yield Job(
            "binomial counts: tables and tipping points",
            lambda: str(report(*given)),
            interfaces=("eager",),
            command=[*typed, "--r", "0.1"],
        )
        yield Job(
            "binomial counts: a page with plots",
            lambda: report(*given).to_html(),
            interfaces=("eager",),
            command=typed + page,
        )

        trains = jp.models.Regression("accident ~ distance", "binomial")
        data, remark = jp.datasets.train_accidents(), jp.rules.Radius(0.3, target="historical")
        yield Job(
            "the train data: tables",
            lambda: str(report(trains, data, None, remark)),
            interfaces=("eager",),
            command=TRAINS,
        )

        frames = trials.studies(5, (400, 200))
        model, paths = trials.model_of("binomial", frames[0]), []
        for frame, name in zip(frames, ("old.csv", "new.csv"), strict=True):
            paths.append(str(Path(folder) / name))
            frame.to_csv(paths[-1], index=False)
        nuts = trials.power_prior_sampler("binomial", frames)
        options = ["--formula", model.formula, "--family", "binomial", "--hypothesis", "x0 < 0"]
        yield Job(
            "logistic, 5 coefficients, 600 rows: a page with plots",
            lambda: report(model, frames, "x0 < 0", rule).to_html(),
            peers=[Peer("NUTS at 11 weights, with no page", lambda: nuts(0.5), 11, None)],
            interfaces=("eager",),
            command=["fit", *paths, *options, *page],
        )
