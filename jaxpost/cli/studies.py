"""The model and the studies that `jaxpost fit` was given."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxpost.cli import values
from jaxpost.cli.groups import option_of
from jaxpost.cli.models import model_of
from jaxpost.cli.options import MODELS, DataOptions, ModelKeys
from jaxpost.errors import JaxpostError
from jaxpost.models import Model, Regression
from jaxpost.models.model import Description, StudyData
from jaxpost.models.summary import SummaryModel
from jaxpost.rules.studies import Studies
from jaxpost.tables.spelling import show

if TYPE_CHECKING:
    import pandas as pd


class Data(NamedTuple):
    """The studies, by the names that the user knows them by. The current one is first."""

    labels: list[str]
    studies: list[StudyData]


def chosen_model(keys: ModelKeys) -> Model:
    if (keys.formula is None) == (keys.kind is None):
        raise JaxpostError(
            "Give either --formula, for a regression on files, or --model, for summaries. "
            "For example: jaxpost fit old.csv new.csv --formula 'y ~ x'"
        )
    if keys.formula == "":
        raise JaxpostError("--formula is empty. Give one such as 'y ~ x'.")
    name = "regression" if keys.kind is None else values.choice(keys.kind, MODELS, "--model")
    return model_of(name, keys, option_of)


def data_of(given: DataOptions, model: Model) -> Data:
    has_formula = isinstance(model, Regression)
    if given.column and (has_formula or not given.files):
        raise JaxpostError("--column goes with --model and files.")
    if given.files and given.historical:
        raise JaxpostError("Give the studies either as files or with --historical, not both.")
    if given.files:
        return _from_files(given.files, given, model)
    if has_formula or given.study or not (given.historical and given.current):
        raise JaxpostError(
            "There are no data. Give files, as in: jaxpost fit old.csv new.csv --formula 'y ~ x'; "
            "or summaries, as in: jaxpost fit --model binomial --historical 30/50 --current 6/20"
        )
    typed = [given.current, *given.historical]
    keys = model.keys if isinstance(model, SummaryModel) else ()
    return Data(typed, [values.summary(text, keys) for text in typed])


def terms_of(model: Model, data: Data) -> tuple[Studies, Description]:
    """The model's terms, with messages and notes that say which study is which."""
    listed = len(data.labels) > 2
    roles = [
        f"historical study {k}" if listed else "historical data" for k in range(len(data.labels))
    ]
    labels = [
        f"{role} ({x})" for role, x in zip(["current data", *roles[1:]], data.labels, strict=True)
    ]
    studies, description = model.read(dict(zip(labels, data.studies, strict=True)))
    notes = (f"Fitted to the {', '.join(labels[:-1])} and {labels[-1]}.", *description.assumptions)
    return studies.replace(listed=listed), dataclasses.replace(description, assumptions=notes)


def _from_files(paths: Sequence[Path], given: DataOptions, model: Model) -> Data:
    from jaxpost.tables.files import read_table, split_studies

    if (len(paths) == 1, len(paths) == 1) != (given.study is not None, given.current is not None):
        raise JaxpostError(
            "Give a file for each study, with the current one last, or one file with both "
            "--study COLUMN and --current VALUE. Files and typed summaries cannot be mixed."
        )
    columns = [*_columns(model, given.column), *filter(None, [given.study])]
    tables = [read_table(path, columns, sheet=given.sheet, decimal=given.decimal) for path in paths]
    *earlier, current = zip(map(str, paths), tables, strict=True)
    if given.study is not None:
        parts, now = split_studies(tables[0], given.study, given.current)
        earlier = [(f"{given.study} = {label}", table) for label, table in parts]
        current = f"{given.study} = {given.current}", now
    found: Sequence[tuple[str, StudyData]] = [current, *earlier]
    if isinstance(model, SummaryModel):
        found = [x for study in (current, *earlier) for x in _numbers(*study, model, given.column)]
        if given.column is None and len(current[1]) != 1:
            raise JaxpostError(f"{current[0]}: the current study's summary must be one row.")
    return Data([label for label, _ in found], [study for _, study in found])


def _columns(model: Model, column: str | None) -> Sequence[str]:
    """Those that the model reads from a file."""
    from jaxpost.tables.formula import columns_of

    if isinstance(model, Regression):
        return [*columns_of(model.formula), *filter(None, [model.weights])]
    if isinstance(model, SummaryModel):
        return [column] if column else model.keys
    raise JaxpostError("Type a multinomial's counts, as in --historical a=3,b=5 --current a=1,b=4.")


def _numbers(
    label: str, table: "pd.DataFrame", model: SummaryModel, column: str | None
) -> list[tuple[str, StudyData]]:
    """A table as one study's observations, or as a summary for each row."""
    from jaxpost.tables.columns import read_column
    from jaxpost.tables.pooled import PooledRows, StudyTable

    study = StudyTable(label, table)
    pool = PooledRows([study])

    def read(name: str) -> np.ndarray:
        cells = np.asarray(read_column(pool, name, [study.require(name)], "number"))
        pool.refuse(~np.isfinite(cells), lambda _: f"{show(name)} is missing. Fill it in.")
        return cells

    if column is not None:
        return [(label, read(column))]
    cells = {k: read(k) for k in model.keys if k in model.required or study.get(k) is not None}
    return [
        (label + f", row {row}" * (len(table) > 1), {k: x[i] for k, x in cells.items()})
        for i, row in enumerate(table.index)
    ]
