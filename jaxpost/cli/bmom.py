"""`jaxpost bmom`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxpost.cli import options as o
from jaxpost.cli.running import check_outputs, command_line, progress
from jaxpost.report.section import Section, measured, number

if TYPE_CHECKING:
    import pandas as pd


def bmom(
    data: Annotated[Path, Argument(help="A CSV, TSV, Excel, Parquet, SAS, Stata or SPSS file.")],
    formula: Annotated[str, Option(metavar="TEXT", help="A linear regression: 'y ~ x + site'.")],
    forecast: Annotated[
        Path | None, Option(metavar="FILE", help="Covariates whose outcomes are to be forecast.")
    ] = None,
    level: o.Level = 0.95,
    dropna: o.Dropna = False,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    json: o.Json = False,
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Write a page with checksums and this command."),
    ] = None,
    csv: o.Csv = None,
) -> None:
    """Fit a regression without a likelihood, by the Bayesian method of moments."""
    inputs = [data, *filter(None, [forecast])]
    check_outputs([report, csv], inputs)

    import pandas as pd

    from jaxpost import zellner
    from jaxpost.estimands.decision import require_probability
    from jaxpost.report import files, page, provenance, terminal
    from jaxpost.tables.files import read_table
    from jaxpost.tables.formula import columns_of

    require_probability(level, "--level")
    with progress("Fitting"):
        table = read_table(data, columns_of(formula), sheet=sheet, decimal=decimal)
        fit = zellner.bmom(formula, table, dropna=dropna)
        summary = fit.summary(level).rename_axis("parameter")
        notes = [
            f"Intervals hold {100 * level:g}%. Those marked bayes assume normal errors.",
            f"E σ² = {number(fit.s2)}, on {fit.dof} degrees of freedom.",
            *fit.assumptions,
        ]
        sections = [Section(f"{formula} (BMOM)", _formatted(summary), notes)]
        record: dict[str, object] = {
            "parameters": summary.to_dict("index"),
            "s2": fit.s2,
            "dof": fit.dof,
        }
        if forecast is not None:
            new = read_table(forecast, columns_of(formula), decimal=decimal)
            f = fit.forecast(new)
            lower, upper = f.interval(level)
            ahead = pd.DataFrame(
                {"mean": f.mean, "sd": f.sd, "lower": lower, "upper": upper}, new.index
            )
            sections.append(Section(f"Forecasts for {forecast}", _formatted(ahead)))
            record["forecasts"] = ahead.reset_index().to_dict("records")
    if csv:
        files.write(csv, files.as_csv(summary.reset_index()))
    if report:
        origin = provenance.provenance(command_line(), inputs)
        files.write(report, page.page("Bayesian method of moments", [*sections, origin]))
    if json:
        print(files.as_json(record | {"level": level, "assumptions": fit.assumptions}))
    else:
        terminal.show(sections)


def _formatted(frame: "pd.DataFrame") -> dict[str, list[object]]:
    table: dict[str, list[object]] = {str(frame.index.name): list(frame.index)}
    return table | {str(key): list(map(measured, x, frame["sd"])) for key, x in frame.items()}
