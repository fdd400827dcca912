"""The commands' options. Those of the model are also the keys of a study file's `[model]`."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from jaxpost.cli import values
from jaxpost.cli.groups import Typed
from jaxpost.cli.schema import Keys, Label, Numbers

MODELS = ("binomial", "poisson", "exponential", "normal", "estimate", "multinomial")
RULES = ("radius", "fixed", "empirical-bayes", "normalized", "robust-mixture")
"""jaxpost's own, in the order in which they are shown. The first is the default."""

Text = str | None


def _option(metavar: str, text: str, *names: str) -> object:
    return Option(*names, metavar=metavar, help=text)


Plugins = Annotated[
    list[str] | None,
    _option(
        "FILE.py",
        "Import this file, or the module of this name, for its rules and families. It runs as "
        "Python code. Repeatable.",
    ),
]
Level = Annotated[float, _option("P", "The probability of each interval.")]
Dropna = Annotated[
    bool, Option("--dropna", help="Drop rows with missing values, which are otherwise an error.")
]
Sheet = Annotated[Text, _option("NAME", "A worksheet's name or number.")]
Decimal = Annotated[Text, _option("MARK", "'.' or ',', where a file's numbers leave it unclear.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the tables.")]
Page = Annotated[
    Path | None,
    _option("FILE.html", "Write a self-contained page, with plots, checksums and this command."),
]
Csv = Annotated[Path | None, _option("FILE.csv", "Write the results as a tidy table.")]


class ModelKeys(Keys, frozen=True):
    """A kind of model, and that model's arguments."""

    formula: Annotated[
        Text,
        _option(
            "TEXT",
            "A regression: 'y ~ x + site', 'cbind(yes, no) ~ x', 'count ~ x + "
            "offset(log(time))' or 'Surv(time, event) ~ x'.",
        ),
    ] = None
    family: Annotated[
        Text,
        _option(
            "NAME",
            "gaussian (the default), binomial, probit, cloglog, poisson, negative-binomial, gamma, "
            "exponential, weibull, lognormal, piecewise-exponential, or a plugin's.",
        ),
    ] = None
    kind: Annotated[
        Text,
        _option(
            "NAME", f"In place of a formula, a model of summaries: {', '.join(MODELS)}.", "--model"
        ),
    ] = None
    prior: Annotated[
        Text,
        _option(
            "DENSITY",
            "flat, weak, or such as 'normal(0,2.5)', 'beta(1,1)' or 'gamma(0.5,0)'. The "
            "results name the default.",
        ),
    ] = None
    sigma: Annotated[
        Text | Numbers,
        _option(
            "VALUE",
            "A normal outcome's sd: a number, HISTORICAL,CURRENT, or plug-in. The default is "
            "unknown.",
        ),
        Typed(values.word_or_numbers),
    ] = None
    precision_prior: Annotated[
        Text, _option("DENSITY", "A gamma prior for an unknown 1/sigma^2.")
    ] = None
    control: Annotated[
        dict[str, Label] | None,
        _option(
            "COLUMN=VALUE",
            "The controls' value: the reference level, which also fills that column where "
            "history lacks it.",
        ),
        Typed(values.controls, repeated=True),
    ] = None
    event: Annotated[
        Label | None,
        _option("LABEL", "Which of a binary outcome's two labels is the event."),
        Typed(),
    ] = None
    weights: Annotated[Text, _option("COLUMN", "Row weights, such as propensity weights.")] = None
    breaks: Annotated[
        Numbers | None,
        _option(
            "TIMES",
            "For a piecewise hazard, a number of intervals (5 by default), or times as 6,12 or "
            "6.0.",
        ),
        Typed(values.count_or_times),
    ] = None
    dropna: Dropna = False


class DataOptions(Keys, frozen=True):
    """Where the studies are."""

    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="[HISTORICAL... CURRENT | DATA]",
            help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS files, with the current study's "
            "last.",
        ),
    ] = None
    study: Annotated[
        Text,
        _option("COLUMN", "The column that names each row's study, when one file holds them all."),
    ] = None
    historical: Annotated[
        list[str] | None,
        _option(
            "SUMMARY",
            "With --model, a study: 30/50 (events/n or events/exposure), n=40,mean=1.2,sd=3, "
            "estimate=0.1,se=0.05,n=900, or counts as a=3,b=5. Repeatable.",
        ),
    ] = None
    current: Annotated[
        Text,
        _option("VALUE", "The current study: its label in the --study column, or its summary."),
    ] = None
    column: Annotated[
        Text,
        _option(
            "COLUMN",
            "With --model, the files' column of observations. Without it, each row of a file "
            "is a study's summary.",
        ),
    ] = None
    sheet: Sheet = None
    decimal: Decimal = None


class Alias(NamedTuple):
    """Marks an option that is short for one setting of one rule."""

    rule: str
    setting: str


class RuleOptions(Keys, frozen=True):
    """Any rules by name, and short ways to give the settings of jaxpost's own."""

    rule: Annotated[
        list[str] | None,
        _option(
            "RULE",
            f"{', '.join(RULES)}, or a plugin's, with any settings: 'robust-mixture(weight=0.5, "
            "vague=beta(1,1))'. Repeatable; the rules are shown side by side.",
        ),
    ] = None
    r: Annotated[
        list[float] | None,
        _option(
            "R",
            "How far history may move the posterior (KL, in nats). Repeatable. With no radius "
            "or rule, the whole path is shown.",
            "--r",
        ),
        Alias("radius", "r"),
    ] = None
    fraction: Annotated[
        list[float] | None,
        _option("F", "A radius as a fraction of r*, in place of --r. Repeatable."),
        Alias("radius", "fraction"),
    ] = None
    center: Annotated[
        Text,
        _option(
            "NAME",
            "Where r is measured from: current (the default), historical, pooled, or an a0 "
            "for each study.",
        ),
        Alias("radius", "center"),
    ] = None
    target: Annotated[
        Text,
        _option("NAME", "Where the path leads; as for --center. The default is pooled."),
        Alias("radius", "target"),
    ] = None
    a0: Annotated[
        list[str] | None,
        _option("A0", "A fixed weight from 0 to 1, or one for each study as 0.2,0.8. Repeatable."),
        Alias("fixed", "a0"),
    ] = None
    a0_prior: Annotated[
        Text,
        _option("DENSITY", "For the normalized rule, a0's prior. The default is 'beta(1,1)'."),
        Alias("normalized", "prior"),
    ] = None
    vague_weight: Annotated[
        float | None,
        _option(
            "P",
            "For the robust mixture, the prior probability of the vague part. The default is 0.2.",
        ),
        Alias("robust-mixture", "weight"),
    ] = None
    vague: Annotated[
        Text,
        _option("DENSITY", "That vague part. The default holds about one subject's information."),
        Alias("robust-mixture", "vague"),
    ] = None


class QuestionOptions(Keys, frozen=True):
    """What is asked of a fit."""

    hypothesis: Annotated[
        Text,
        _option(
            "CLAIM",
            "Such as 'treat < 0' or 'exp(treat) < 0.8'. Adds its probability, guarantee and "
            "tipping points.",
        ),
    ] = None
    threshold: Annotated[float, _option("P", "The probability above which that claim is made.")] = (
        0.975
    )
    level: Level = 0.95
    tol: Annotated[
        float | None, _option("ERROR", "The error that quadrature may make. Larger is faster.")
    ] = None


class OutputOptions(Keys, frozen=True):
    """Where the results of a fit go."""

    json: Json = False
    report: Page = None
    csv: Csv = None
    plot: Annotated[
        Path | None, _option("FILE.png", "Write the sensitivity plot, as .png, .svg or .pdf.")
    ] = None
    draws: Annotated[
        Path | None, _option("FILE.nc", "Write 4,000 draws under the first rule, for ArviZ.")
    ] = None
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**31 - 1, help="The seed of those draws.")
    ] = 0
