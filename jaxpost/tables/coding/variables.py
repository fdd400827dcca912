"""The columns that a formula names, read from the studies or from new data, with no row missing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.agreement import check_comparison, check_levels
from jaxpost.tables.columns.controls import codes_arms, fill_controls, is_treatment
from jaxpost.tables.columns.reading import (
    Column,
    Kind,
    Reading,
    is_missing,
    read,
    read_column,
    recode,
)
from jaxpost.tables.language.expressions import Expression, Variable, compute
from jaxpost.tables.language.syntax import Syntax
from jaxpost.tables.language.values import Basis, Factor, Logical, Memory, Value, numbers
from jaxpost.tables.pooled import PooledRows, StudyTable
from jaxpost.tables.rows import Outcome
from jaxpost.tables.spelling import fold, quoted, show, suggest


class Recipe(NamedTuple):
    """All that was given or learnt, which new data must follow."""

    syntax: Syntax
    outcome: Outcome
    event: object
    weights: str | None
    dropna: bool
    readings: dict[Variable, Reading]
    memory: dict[str, Memory[object]]


class Variables(NamedTuple):
    """The columns of the pooled rows, from which a formula's parts are computed."""

    pool: PooledRows
    columns: dict[Variable, Column]
    readings: dict[Variable, Reading]
    weight: np.ndarray
    notes: list[str]
    controls: Mapping[str, object]  # by the column's folded name
    memory: dict[str, Memory[object]]  # what each call learnt from the studies, by its text

    def evaluate(self, parts: Iterable[tuple[str, Expression]]) -> Iterator[tuple[str, Value]]:
        """Each named expression's value in turn, which must be finite on every row."""
        values = {variable: self._value(variable) for variable in self.columns}
        for name, expression in parts:
            value = compute(expression, values, len(self.weight), self.memory)
            if isinstance(value, Factor):
                self.require_finite(name, value.labels.codes >= 0)
            elif isinstance(value, Basis):
                self.require_finite(name, np.isfinite(value.columns).all(axis=1))
            else:
                self.require_finite(name, np.isfinite(numbers(value)))
            yield name, value

    def require_finite(self, name: str, finite: np.ndarray) -> None:
        self.pool.refuse(
            ~finite, lambda _: f"{name} is not finite. Correct the value, or change the transform."
        )

    def _value(self, variable: Variable) -> Value:
        if isinstance(column := self.columns[variable], pd.Categorical):
            return Factor(column, variable.column, self.controls.get(fold(variable.column)))
        return Logical(column) if self.readings[variable].logical else column

    def settled(self, right: Sequence[Variable]) -> dict[Variable, Reading]:
        """How to read new data, so that no decision is made again on fewer rows."""
        found = {}
        for variable, column in self.columns.items():
            how = self.readings[variable]
            how = how._replace(blank_is_no=bool(how.blank_is_no))
            if isinstance(column, pd.Categorical) and variable in right:
                levels = tuple(column.categories)
                how = how._replace(kind="category", named=levels, levels=levels)
            elif variable in right:
                how = how._replace(kind="number")
            found[variable] = how
        return found


def read_studies(
    pool: PooledRows,
    syntax: Syntax,
    *,
    flag: Kind,
    event: object,
    control: Mapping[str, object],
    weights: str | None,
    dropna: bool,
) -> Variables:
    """Read the studies together. `flag` is the kind of an outcome that could be two labels."""
    covariates = [variable.column for variable in syntax.right]
    for name in control:
        if fold(name) not in map(fold, covariates):
            raise JaxpostError(
                f"control= (--control) names {show(name)}, which is not on the right side of the "
                f"formula. {suggest(name, covariates)}"
            )
    controls = {fold(name): value for name, value in control.items()}
    outcomes = {variable.column for variable in syntax.left}
    columns, readings = {}, {}
    notes: list[str] = []
    for variable in dict.fromkeys((*syntax.left, *syntax.right)):
        name, given = variable.column, controls.get(fold(variable.column))
        how = Reading(variable.kind, named=syntax.labels.get(name, ()))
        if how.kind == "flag":
            how = how._replace(kind=flag, named=how.named + (event,) * (event is not None))
        if name in outcomes:
            parts = [study.require(name) for study in pool.studies]
        else:
            parts, reference, filled = fill_controls(pool.studies, name, given)
            how, notes = how._replace(reference=reference), notes + filled
        column, found = read(pool, name, parts, how)
        slope = how.kind == "either" and isinstance(column, np.ndarray)
        if slope and given is not None and codes_arms(name, np.asarray(column), given):
            column, found = read(pool, name, parts, how._replace(kind="category"))
        decisive = name in outcomes or is_treatment(name, control)
        if variable.kind == "compared" and how.named:
            check_comparison(pool, name, column, how.named, is_decisive=decisive)
        elif isinstance(column, pd.Categorical) and name not in outcomes:
            check_levels(pool, name, column, is_treatment=decisive, control=given)
        elif slope and decisive and name not in outcomes and len(np.unique(column)) > 2:
            notes.append(f"{name} is one slope. To compare its values as arms, write C({name}).")
        columns[variable], readings[variable] = column, found
    weight, unweighted = _read_weights(pool, weights)
    data = Variables(pool, columns, readings, weight, notes + unweighted, controls, {})
    advice = "Fill it in, or drop such rows with dropna=True (--dropna)."
    return _complete(data, weights=weights, dropna=dropna, advice=advice)


def read_new(table: object, recipe: Recipe) -> Variables:
    """Read new data as the studies were read."""
    study, readings, weights = StudyTable("new data", table), recipe.readings, recipe.weights
    pool, columns = PooledRows([study]), {}
    for variable, how in readings.items():
        columns[variable], _ = read(pool, variable.column, [study.require(variable.column)], how)
    weights = None if weights is None or study.get(weights) is None else weights
    weight, _ = _read_weights(pool, weights)
    data = Variables(pool, columns, readings, weight, [], {}, recipe.memory)
    advice = "Fill it in, or remove the row."
    data = _complete(data, weights=weights, dropna=recipe.dropna, advice=advice)
    for variable, column in data.columns.items():
        if (levels := readings[variable].levels) is not None and isinstance(column, pd.Categorical):
            data.columns[variable] = recode(pool, variable.column, column, levels)
    return data


def _read_weights(pool: PooledRows, name: str | None) -> tuple[np.ndarray, list[str]]:
    if name is None:
        return np.ones(len(pool.study)), []
    found = {study: study.get(name) for study in pool.studies}
    unweighted = [study for study, part in found.items() if part is None]
    if unweighted and not any(part is not None and len(part) for part in found.values()):
        raise unweighted[0].lacks(name, " No study has these weights.")
    parts = [pd.Series(np.ones(len(s.index))) if p is None else p for s, p in found.items()]
    weights = np.asarray(read_column(pool, name, parts, "number"))
    pool.refuse(
        weights < 0,
        lambda i: f"the weight {show(name)} is {show(weights[i])}. Weights must be 0 or more.",
    )
    return weights, [
        f"There is no column {show(name)} in {study.label}, so its rows have weight 1."
        for study in unweighted
    ]


def _complete(data: Variables, *, weights: str | None, dropna: bool, advice: str) -> Variables:
    """Refuse the rows with a missing value, or drop them from the pool."""
    pool = data.pool

    def check(name: str, column: Column, markers: Sequence[object] = ()) -> np.ndarray:
        gaps = is_missing(column)
        label = "".join(
            f" If {show(marker)} is a label, list it with the others: factor({quoted(name)}, "
            f"levels=c({show(marker)}, ...))."
            for marker in markers[:1]
        )
        if not dropna:
            pool.refuse(gaps, lambda _: f"{show(name)} is missing or infinite. {advice}{label}")
        return gaps

    missing = np.zeros(len(pool.study), bool)
    for variable, column in data.columns.items():
        missing |= check(variable.column, column, data.readings[variable].markers)
    missing |= check(str(weights), data.weight)
    if not missing.any():
        return data
    notes = [
        f"Dropped {count} of {len(study.index)} rows of {study.label} for missing values."
        for study, count in zip(pool.studies, np.bincount(pool.study[missing]), strict=False)
        if count
    ]
    pool.keep(~missing)
    columns = {
        v: c[~missing].remove_unused_categories() if isinstance(c, pd.Categorical) else c[~missing]
        for v, c in data.columns.items()
    }
    return data._replace(columns=columns, weight=data.weight[~missing], notes=data.notes + notes)
