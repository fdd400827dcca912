"""`jaxpost fit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxpost.errors import JaxpostError


def fit(
    files: Annotated[list[Path], Argument(help="HISTORICAL... CURRENT, or one file with --study.")],
    formula: Annotated[str, Option(help="Such as 'y ~ x + site'.")],
    family: str = "gaussian",
    r: Annotated[list[float] | None, Option(help="A radius. Without one, the whole path.")] = None,
    center: str = "current",
    target: str = "pooled",
    study: Annotated[str | None, Option(help="The column that names each row's study.")] = None,
    current: Annotated[str | None, Option(help="The current study's value in that column.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Fit a regression to current data, borrowing from historical data."""
    from jaxpost import borrow, models, rules
    from jaxpost.report.files import as_json
    from jaxpost.report.section import Section, number
    from jaxpost.report.terminal import show
    from jaxpost.tables.files import read_table, split_studies
    from jaxpost.tables.formula import columns_of

    if (study is None) != (current is None) or (len(files) == 1) != (study is not None):
        raise JaxpostError("Give HISTORICAL CURRENT, or DATA --study COLUMN --current VALUE.")
    columns = columns_of(formula) + ((study,) if study else ())
    *earlier, now = (read_table(path, columns) for path in files)
    if study:
        labelled, now = split_studies(now, study, current)
        earlier = [frame for _, frame in labelled]
    model = models.Regression(formula, family)
    rule = rules.Radius(r or None, center, target)
    result = borrow(model, earlier if len(earlier) > 1 else earlier[0], now, rule)
    table, size = result.summary(), len(result.names)
    if json:
        estimates = table[["mean", "sd", "lower", "upper"]]
        results = [
            {
                "r": result.r[k],
                "eta": result.eta[k],
                "a0": result.a0[k],
                "parameters": estimates.iloc[k * size : (k + 1) * size].to_dict("index"),
            }
            for k in range(len(result.r))
        ]
        print(as_json({"r_star": result.r_star[0], "results": results}))
    else:
        notes = [f"r* = {number(result.r_star[0], 7)}.", *result.assumptions]
        show([Section(formula, table.reset_index(), notes)])
