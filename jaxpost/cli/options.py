"""The options of the commands that read data."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

MODELS = ("binomial", "poisson", "exponential", "normal", "estimate", "multinomial")
RULES = ("radius", "fixed", "empirical-bayes", "normalized", "robust-mixture")


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


Files = Annotated[
    list[Path] | None,
    Argument(
        metavar="[HISTORICAL... CURRENT | DATA]",
        help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS files, with the current study's last.",
    ),
]
Text = str | None

Formula = Annotated[
    Text,
    _option(
        "TEXT",
        "A regression: 'y ~ x + site', 'cbind(yes, no) ~ x', 'count ~ x + "
        "offset(log(time))' or 'Surv(time, event) ~ x'.",
    ),
]
Family = Annotated[
    Text,
    _option(
        "NAME",
        "gaussian (the default), binomial, probit, poisson, negative-binomial, gamma, "
        "exponential, weibull or piecewise-exponential.",
    ),
]
Model = Annotated[
    Text, _option("NAME", f"In place of a formula, a model of summaries: {', '.join(MODELS)}.")
]
Historical = Annotated[
    list[str] | None,
    _option(
        "SUMMARY",
        "With --model, a study: 30/50 (events/n or events/exposure), n=40,mean=1.2,sd=3, "
        "estimate=0.1,se=0.05,n=900, or counts as a=3,b=5. Repeatable.",
    ),
]
Current = Annotated[
    Text, _option("VALUE", "The current study: its label in the --study column, or its summary.")
]
Study = Annotated[
    Text, _option("COLUMN", "The column that names each row's study, when one file holds them all.")
]
Column = Annotated[
    Text,
    _option(
        "COLUMN",
        "With --model, the files' column of observations. Without it, each row of a file "
        "is a study's summary.",
    ),
]

Radii = Annotated[
    list[float] | None,
    Option(
        "--r",
        metavar="R",
        help="How far history may move the posterior (KL, in nats). Repeatable. With no radius "
        "or rule, the whole path is shown.",
    ),
]
Fractions = Annotated[
    list[float] | None, _option("F", "A radius as a fraction of r*, in place of --r. Repeatable.")
]
Center = Annotated[
    Text,
    _option(
        "NAME",
        "Where r is measured from: current (the default), historical, pooled, or an a0 "
        "for each study.",
    ),
]
Target = Annotated[
    Text, _option("NAME", "Where the path leads; as for --center. The default is pooled.")
]
FixedWeights = Annotated[
    list[str] | None,
    _option("A0", "A fixed weight from 0 to 1, or one for each study as 0.2,0.8. Repeatable."),
]
Rules = Annotated[
    list[str] | None,
    _option("NAME", f"{', '.join(RULES)}. Repeatable; the rules are shown side by side."),
]
WeightPrior = Annotated[
    Text, _option("DENSITY", "For the normalized rule, a0's prior. The default is 'beta(1,1)'.")
]
VagueWeight = Annotated[
    float | None,
    _option(
        "P", "For the robust mixture, the prior probability of the vague part. The default is 0.2."
    ),
]
Vague = Annotated[
    Text, _option("DENSITY", "That vague part. The default holds about one subject's information.")
]

Hypothesis = Annotated[
    Text,
    _option(
        "CLAIM",
        "Such as 'treat < 0' or 'exp(treat) < 0.8'. Adds its probability, guarantee and "
        "tipping points.",
    ),
]
Threshold = Annotated[float, _option("P", "The probability above which that claim is made.")]
Level = Annotated[float, _option("P", "The probability of each interval.")]

Prior = Annotated[
    Text,
    _option(
        "DENSITY",
        "flat, weak, or such as 'normal(0,2.5)', 'beta(1,1)' or 'gamma(0.5,0)'. The "
        "results name the default.",
    ),
]
Sigma = Annotated[
    Text,
    _option(
        "VALUE",
        "A normal outcome's sd: a number, HISTORICAL,CURRENT, or plug-in. The default is unknown.",
    ),
]
PrecisionPrior = Annotated[Text, _option("DENSITY", "A gamma prior for an unknown 1/sigma^2.")]
Control = Annotated[
    list[str] | None,
    _option(
        "COLUMN=VALUE",
        "The controls' value: the reference level, which also fills that column where "
        "history lacks it.",
    ),
]
Event = Annotated[Text, _option("LABEL", "Which of a binary outcome's two labels is the event.")]
RowWeights = Annotated[Text, _option("COLUMN", "Row weights, such as propensity weights.")]
Breaks = Annotated[
    Text,
    _option(
        "TIMES",
        "For a piecewise hazard, a number of intervals (5 by default), or times as 6,12 or 6.0.",
    ),
]
Dropna = Annotated[
    bool, Option("--dropna", help="Drop rows with missing values, which are otherwise an error.")
]
Sheet = Annotated[Text, _option("NAME", "A worksheet's name or number.")]
Decimal = Annotated[Text, _option("MARK", "'.' or ',', where a file's numbers leave it unclear.")]
Tolerance = Annotated[
    float | None, _option("ERROR", "The error that quadrature may make. Larger is faster.")
]

Json = Annotated[bool, Option("--json", help="Print JSON in place of the tables.")]
Page = Annotated[
    Path | None,
    _option("FILE.html", "Write a self-contained page, with plots, checksums and this command."),
]
Csv = Annotated[Path | None, _option("FILE.csv", "Write the results as a tidy table.")]
Plot = Annotated[
    Path | None, _option("FILE.png", "Write the sensitivity plot, as .png, .svg or .pdf.")
]
Draws = Annotated[
    Path | None, _option("FILE.nc", "Write 4,000 draws under the first rule, for ArviZ.")
]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="The seed of those draws.")]
