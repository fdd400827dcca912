"""`jaxpost fit`."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from jaxpost.cli import options as o
from jaxpost.cli.running import check_outputs, command_line, progress
from jaxpost.errors import JaxpostError

if TYPE_CHECKING:
    from jaxpost.cli.studies import Data
    from jaxpost.report.fit import Report

_PICTURES = (".png", ".svg", ".pdf")


def fit(
    files: o.Files = None,
    formula: o.Formula = None,
    family: o.Family = None,
    study: o.Study = None,
    current: o.Current = None,
    model: o.Model = None,
    historical: o.Historical = None,
    column: o.Column = None,
    r: o.Radii = None,
    fraction: o.Fractions = None,
    center: o.Center = None,
    target: o.Target = None,
    a0: o.FixedWeights = None,
    rule: o.Rules = None,
    a0_prior: o.WeightPrior = None,
    vague_weight: o.VagueWeight = None,
    vague: o.Vague = None,
    hypothesis: o.Hypothesis = None,
    threshold: o.Threshold = 0.975,
    level: o.Level = 0.95,
    prior: o.Prior = None,
    sigma: o.Sigma = None,
    precision_prior: o.PrecisionPrior = None,
    control: o.Control = None,
    event: o.Event = None,
    weights: o.RowWeights = None,
    breaks: o.Breaks = None,
    dropna: o.Dropna = False,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    tol: o.Tolerance = None,
    json: o.Json = False,
    report: o.Page = None,
    csv: o.Csv = None,
    plot: o.Plot = None,
    draws: o.Draws = None,
    seed: o.Seed = 0,
) -> None:
    """Fit current data, borrowing from historical data.

    \b
    Examples:
      jaxpost fit old.csv new.csv --formula 'y ~ x'
      jaxpost fit trials.xlsx --study trial --current B --formula 'died ~ treat + age' \\
          --family binomial --r 0.1 --hypothesis 'treat < 0' --report report.html
      jaxpost fit --model binomial --historical 30/50 --current 6/20 --r 0.1 --rule normalized
    """
    given = SimpleNamespace(**locals())
    check_outputs([report, csv, plot, draws], files or ())
    if plot and plot.suffix.lower() not in _PICTURES:
        raise JaxpostError(f"{plot}: end the name of a plot in {', '.join(_PICTURES)}.")

    from jaxpost.report.files import as_json, write

    with progress("Reading and fitting") as say:
        result, data = _analyse(given)
        say("Computing the diagnostics")
        text = as_json(result.to_dict()) if json else None
        sections = None if json else result.sections()
        say("Drawing and exporting")
        outputs = _outputs(given, result, data)
    for path, content in outputs.items():
        write(path, content)
    if sections is None:
        print(text)
    else:
        from jaxpost.report.terminal import show

        show(sections)


def _analyse(given: SimpleNamespace) -> tuple["Report", "Data"]:
    from jaxpost.cli.rules import rules_of
    from jaxpost.cli.studies import data_of, model_of, terms_of
    from jaxpost.engines.accuracy import Accuracy
    from jaxpost.estimands.decision import require_probability
    from jaxpost.fit import Fit
    from jaxpost.report.fit import Report, Request

    require_probability(given.level, "--level")
    require_probability(given.threshold, "--threshold")
    if given.tol is not None and not given.tol > 0:
        raise JaxpostError(f"--tol must be above 0, not {given.tol:g}.")
    model = model_of(given)
    data = data_of(given, model)
    rules, lead = rules_of(given, len(data.studies) - 1)
    studies, description = terms_of(model, data)
    # A slip in the hypothesis is found before the long work, not after it.
    request = Request.of(description.names, given.hypothesis, given.threshold, given.level)
    accuracy = Accuracy.of(given.tol, None)
    fits = [
        Fit._of(model, studies, description, rule, accuracy)._checked(can_keep=False)
        for rule in rules
    ]
    return Report(fits, request, lead), data


def _outputs(given: SimpleNamespace, result: "Report", data: "Data") -> dict[Path, str | bytes]:
    """Every file's content, so that a failure in one leaves none of them written."""
    from jaxpost.report.files import as_csv
    from jaxpost.report.provenance import provenance

    outputs: dict[Path, str | bytes] = {}
    if given.csv:
        outputs[given.csv] = as_csv(result.to_frame())
    if given.draws:
        from jaxpost.report.draws import netcdf

        outputs[given.draws] = netcdf(result.fit, given.seed, result.lead)
    if given.plot:
        from jaxpost.report import gallery, page

        outputs[given.plot] = page.picture(gallery.band(result), given.plot.suffix[1:].lower())
    if given.report:
        origin = provenance(command_line(), given.files or ())
        outputs[given.report] = result.to_html(data.studies[0] if given.formula else None, origin)
    return outputs
