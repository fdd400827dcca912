"""`jaxpost fit`."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxpost.cli import options as o
from jaxpost.cli import plugins
from jaxpost.cli.running import check_outputs, command_line, progress
from jaxpost.errors import JaxpostError

if TYPE_CHECKING:
    from jaxpost.cli.studies import Data
    from jaxpost.report.fit import Report

_PICTURES = (".png", ".svg", ".pdf")


def fit(
    model: o.ModelKeys,
    data: o.DataOptions,
    rules: o.RuleOptions,
    question: o.QuestionOptions,
    output: o.OutputOptions,
    plugin: o.Plugins = None,
) -> None:
    """Fit current data, borrowing from historical data.

    \b
    Examples:
      jaxpost fit old.csv new.csv --formula 'y ~ x'
      jaxpost fit trials.xlsx --study trial --current B --formula 'died ~ treat + age' \\
          --family binomial --r 0.1 --hypothesis 'treat < 0' --report report.html
      jaxpost fit --model binomial --historical 30/50 --current 6/20 --r 0.1 --rule normalized
      jaxpost fit old.csv new.csv --formula 'y ~ x' --plugin mine.py --rule 'capped(most=[10, 30])'
    """
    inputs = [*(data.files or ()), *plugins.load(plugin)]
    check_outputs([output.report, output.csv, output.plot, output.draws], inputs)
    if output.plot and output.plot.suffix.lower() not in _PICTURES:
        raise JaxpostError(f"{output.plot}: end the name of a plot in {', '.join(_PICTURES)}.")

    from jaxpost.report.files import as_json, write

    with progress("Reading and fitting") as say:
        report, found = _analyse(model, data, rules, question)
        say("Computing the diagnostics")
        text = as_json(report.to_dict()) if output.json else None
        sections = None if output.json else report.sections()
        say("Drawing and exporting")
        contents = _contents(output, report, found, inputs)
    for path, content in contents.items():
        write(path, content)
    if sections is None:
        print(text)
    else:
        from jaxpost.report.terminal import show

        show(sections)


def _analyse(
    keys: o.ModelKeys, options: o.DataOptions, wanted: o.RuleOptions, question: o.QuestionOptions
) -> tuple["Report", "Data"]:
    from jaxpost.cli.rules import rules_of
    from jaxpost.cli.studies import chosen_model, data_of, terms_of
    from jaxpost.engines.accuracy import Accuracy
    from jaxpost.fit import Fit
    from jaxpost.report.fit import Report
    from jaxpost.report.results import Request

    accuracy, model = Accuracy.of(question.tol, None), chosen_model(keys)
    data = data_of(options, model)
    rules, lead = rules_of(wanted, len(data.studies) - 1)
    studies, description = terms_of(model, data)
    # A slip in the hypothesis is found before the long work, not after it.
    request = Request.of(description.names, question.hypothesis, question.threshold, question.level)
    fits = [
        Fit._of(model, studies, description, rule, accuracy)._checked(can_keep=False)
        for rule in rules
    ]
    return Report(fits, request, lead=lead), data


def _contents(
    output: o.OutputOptions, report: "Report", data: "Data", inputs: list[Path]
) -> dict[Path, str | bytes]:
    """Every file's content, so that a failure in one leaves none of them written."""
    from jaxpost.report.files import as_csv
    from jaxpost.report.provenance import provenance

    contents: dict[Path, str | bytes] = {}
    if output.csv:
        contents[output.csv] = as_csv(report.to_frame())
    if output.draws:
        from jaxpost.report.draws import netcdf

        contents[output.draws] = netcdf(report.fit, output.seed, report.lead)
    if output.plot:
        from jaxpost.report import gallery, page

        contents[output.plot] = page.picture(gallery.band(report), output.plot.suffix[1:].lower())
    if output.report:
        origin = provenance(command_line(), inputs)
        contents[output.report] = report.to_html(data.studies[0], origin)
    return contents
