"""The model and the studies that `jaxpost fit` was given."""

import dataclasses
import inspect
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jaxpost import models
from jaxpost.cli import values
from jaxpost.cli.options import MODELS
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description
from jaxpost.rules.studies import Studies
from jaxpost.tables.spelling import fold, show


class Data(NamedTuple):
    """The studies, by the names that the user knows them by. The current one is first."""

    labels: list[str]
    studies: list[Any]


def model_of(given: SimpleNamespace) -> Any:
    if (given.formula is None) == (given.model is None):
        raise JaxpostError(
            "Give either --formula, for a regression on files, or --model, for summaries. "
            "For example: jaxpost fit old.csv new.csv --formula 'y ~ x'"
        )
    if given.formula == "":
        raise JaxpostError("--formula is empty. Give one such as 'y ~ x'.")
    name = "regression" if given.model is None else values.choice(given.model, MODELS, "--model")
    kind = getattr(models, name.title())
    settings = {
        "formula": given.formula,
        "family": given.family,
        "prior": values.density(given.prior, "--prior"),
        "sigma": _sigma(given.sigma),
        "precision_prior": values.density_of_kind(
            given.precision_prior, "--precision-prior", "gamma"
        ),
        "weights": given.weights,
        "control": _controls(given.control or ()) or None,
        "event": given.event,
        "dropna": given.dropna or None,
        "breaks": None if given.breaks is None else _breaks(given.breaks),
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    for key in settings.keys() - inspect.signature(kind).parameters.keys():
        raise JaxpostError(f"--{key.replace('_', '-')} does not apply to --model {name}.")
    if isinstance(settings.get("prior"), str) and name not in ("regression", "normal", "estimate"):
        raise JaxpostError(f"--model {name} takes a density as --prior, such as 'beta(1,1)'.")
    model = kind(**settings)
    if "breaks" in settings and model.family != "piecewise_exponential":
        raise JaxpostError("--breaks needs --family piecewise-exponential.")
    return model


def data_of(given: SimpleNamespace, model: Any) -> Data:
    if given.column and (given.formula or not given.files):
        raise JaxpostError("--column goes with --model and files.")
    if given.files and given.historical:
        raise JaxpostError("Give the studies either as files or with --historical, not both.")
    if given.files:
        return _from_files(given, model)
    if given.formula or given.study or not (given.historical and given.current):
        raise JaxpostError(
            "There are no data. Give files, as in: jaxpost fit old.csv new.csv --formula 'y ~ x'; "
            "or summaries, as in: jaxpost fit --model binomial --historical 30/50 --current 6/20"
        )
    typed = [given.current, *given.historical]
    return Data(typed, [values.summary(text, model) for text in typed])


def terms_of(model: Any, data: Data) -> tuple[Studies, Description]:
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


def _from_files(given: SimpleNamespace, model: Any) -> Data:
    from jaxpost.tables.files import read_table, split_studies
    from jaxpost.tables.formula import columns_of

    paths: Sequence[Path] = given.files
    if (len(paths) == 1, len(paths) == 1) != (given.study is not None, given.current is not None):
        raise JaxpostError(
            "Give a file for each study, with the current one last, or one file with both "
            "--study COLUMN and --current VALUE. Files and typed summaries cannot be mixed."
        )
    if isinstance(model, models.Multinomial):
        raise JaxpostError(
            "Type a multinomial's counts, as in --historical a=3,b=5 --current a=1,b=4."
        )
    wanted = (
        columns_of(given.formula)
        if given.formula
        else [given.column]
        if given.column
        else model.keys
    )
    columns = [*wanted, *filter(None, (given.weights, given.study))]
    tables = [read_table(path, columns, sheet=given.sheet, decimal=given.decimal) for path in paths]
    *earlier, current = zip(map(str, paths), tables, strict=True)
    if given.study is not None:
        parts, now = split_studies(tables[0], given.study, given.current)
        earlier = [(f"{given.study} = {label}", table) for label, table in parts]
        current = f"{given.study} = {given.current}", now
    found = [current, *earlier]
    if not given.formula:
        found = [x for label, table in found for x in _numbers(label, table, model, given.column)]
        if given.column is None and len(current[1]) != 1:
            raise JaxpostError(f"{current[0]}: the current study's summary must be one row.")
    return Data(*map(list, zip(*found, strict=True)))  # type: ignore[arg-type]


def _numbers(label: str, table: Any, model: Any, column: str | None) -> list[tuple[str, Any]]:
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


def _controls(texts: Sequence[str]) -> dict[str, str]:
    controls: dict[str, str] = {}
    for text in texts:
        column, sign, value = text.partition("=")
        if not (column and sign and value):
            raise JaxpostError(f"--control is COLUMN=VALUE, such as arm=placebo, not {show(text)}.")
        if fold(column) in map(fold, controls):
            raise JaxpostError(f"--control names {show(column)} twice. Give one value for it.")
        controls[column.strip()] = value.strip()
    return controls


def _sigma(text: str | None) -> Any:
    sigma = values.word_or_numbers(text, "--sigma")
    if sigma in (None, "plug-in"):
        return sigma
    if (
        isinstance(sigma, str)
        or np.size(sigma) > 2
        or not 0 < np.min(sigma) <= np.max(sigma) < np.inf
    ):
        raise JaxpostError(
            "--sigma is a positive number, two as HISTORICAL,CURRENT, or plug-in, "
            f"not {show(text)}."
        )
    return sigma


def _breaks(text: str) -> int | list[float]:
    times = values.numbers(text, "--breaks")
    if not (times[0] >= 0 and 0 < times[-1] < np.inf and (np.diff(times) > 0).all()):
        raise JaxpostError(
            "--breaks is a number of intervals, such as 4, or increasing times, such as "
            f"6,12, not {show(text)}."
        )
    return int(text) if text.strip().isdecimal() else times
