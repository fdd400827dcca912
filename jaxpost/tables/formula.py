"""From a formula and several studies' tables to design matrices under one coding."""

import math
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import GAPS, Column, Kind, is_missing, read_column, recode, truth
from jaxpost.tables.controls import fill_controls
from jaxpost.tables.outcomes import argument_kinds, read_outcome
from jaxpost.tables.pool import Pool, Study
from jaxpost.tables.rows import Outcome, Rows
from jaxpost.tables.spelling import fold, key, show, suggest
from jaxpost.tables.syntax import CONTEXT, Syntax, Variable, is_offset, parse

_WEIGHTS = "weights"  # beside the aliases of the formula's variables
_FILTERING = threading.Lock()  # All threads share the filters of warnings.


@dataclass(frozen=True)
class Coding:
    """How columns became a design matrix, so that new data can be coded the same way."""

    names: tuple[str, ...]
    response: str
    variables: tuple[str, ...]
    assumptions: tuple[str, ...]
    _syntax: Syntax = field(repr=False, compare=False)
    _spec: ModelSpec = field(repr=False, compare=False)
    _levels: Mapping[str, list[Any]] = field(repr=False, compare=False)
    _labels: Mapping[str, object] = field(repr=False, compare=False)
    _reading: "_Reading" = field(repr=False, compare=False)

    def matrix(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix and the offset of new data, which need no outcome."""
        pool, data = self._read(table, with_outcome=False)
        return _split_offset(*_evaluate(pool, self._syntax, self._spec, data, self._labels))[:2]

    def rows(self, table: Any) -> Rows:
        """New data with their outcome, read as the current study was."""
        pool, data = self._read(table, with_outcome=True)
        return _rows(pool, self._syntax, self._spec, data, self._labels, self._reading)[0]

    def covariates(self, table: Any) -> dict[str, Column]:
        """The columns on the formula's right side, for the same rows as `rows`."""
        data = self._read(table, with_outcome=True)[1]
        right = self._syntax.variables_in(self._syntax.terms)
        return {variable.column: data[alias] for alias, variable in right.items()}

    def _read(self, table: Any, *, with_outcome: bool) -> tuple[Pool, dict[str, Column]]:
        study, syntax = Study("new data", table), self._syntax
        outcome, event, weights, dropna, _ = self._reading
        right = syntax.variables_in(syntax.terms)
        kinds: dict[str, Kind] = {a: "category" if a in self._levels else "number" for a in right}
        kinds |= zip(syntax.arguments, argument_kinds(syntax, outcome, event), strict=True)
        names = {a: v.column for a, v in (syntax.variables if with_outcome else right).items()}
        pool = Pool([study])
        data = {}
        for alias, name in names.items():
            # Beside the known levels, a lone "none" is read as a label and not as a gap.
            parts = [study.require(name), pd.Series(self._levels.get(alias, []), dtype=object)]
            column = read_column(pool, name, parts, kinds.get(alias, "either"))
            data[alias] = column[: len(study.index)]
        if with_outcome and weights is not None and study.get(weights) is not None:
            data[_WEIGHTS], names[_WEIGHTS] = _read_weights(pool, weights)[0], weights
        if with_outcome and dropna:
            data = _drop_missing(pool, data)[0]
        for alias, column in data.items():
            _refuse_missing(pool, names[alias], column, "Fill it in, or remove the row.")
            if alias in self._levels and isinstance(column, pd.Categorical):
                data[alias] = recode(pool, names[alias], column, self._levels[alias])
        return pool, data


class _Reading(NamedTuple):
    outcome: Outcome
    event: object
    weights: str | None
    dropna: bool
    specs: dict[str, ModelSpec]  # the state of each transform in the outcome, once it is known


def columns_of(formula: str) -> tuple[str, ...]:
    """The columns that a formula names, in order, the outcome's first."""
    return _names(parse(formula).variables.values())


def encode(
    formula: str,
    studies: Mapping[str, Any],
    *,
    outcome: Outcome,
    weights: str | None = None,
    control: Mapping[str, object] | None = None,
    event: object | None = None,
    dropna: bool = False,
) -> tuple[Coding, list[Rows]]:
    """Code all studies together, and return each one's rows.

    Args:
        formula: such as `y ~ x + C(site)`.
        studies: tables by the label that messages use. The first is the current study.
        outcome: the range of the family's outcome.
        weights: a column of non-negative row weights.
        control: for a treatment column, the controls' value. It is the reference level, and fills
            the column in a historical study that lacks it.
        event: which of a binary outcome's two labels is the event.
        dropna: whether to drop rows with missing values rather than refuse them.
    """
    syntax = parse(formula)
    if not studies:
        raise JaxpostError("There are no studies to code. Give at least the current one.")
    kinds = dict(zip(syntax.arguments, argument_kinds(syntax, outcome, event), strict=True))
    pool = Pool([Study(label, table) for label, table in studies.items()])
    data, notes = _read_variables(pool, syntax, kinds, control or {})
    names = {alias: variable.column for alias, variable in syntax.variables.items()}
    if weights is not None:
        data[_WEIGHTS], unweighted = _read_weights(pool, weights)
        names[_WEIGHTS] = weights
        notes += unweighted

    if dropna:
        data, dropped = _drop_missing(pool, data)
        notes += dropped
    for alias, column in data.items():
        advice = "Fill it in, or drop such rows with dropna=True (--dropna)."
        _refuse_missing(pool, names[alias], column, advice)

    _check_size(syntax, data, len(pool.study))
    labels = _match_labels(syntax, data)
    reading = _Reading(outcome, event, weights, dropna, {})
    pooled, spec, aliased, event_notes = _rows(
        pool, syntax, _new_spec(syntax.terms), data, labels, reading
    )
    if not aliased:
        raise JaxpostError(f"The formula {formula!r} leaves no coefficient to estimate.")
    coefficients = tuple(syntax.spell(name) for name in aliased)
    if len(set(coefficients)) < len(coefficients):
        twice = max(coefficients, key=coefficients.count)
        raise JaxpostError(f"Two coefficients are named {show(twice)}. Rename that column.")

    right = syntax.variables_in(syntax.terms)
    categories = {a: c for a in right if isinstance(c := data[a], pd.Categorical)}
    notes += _coding_notes(syntax, spec)
    notes += _history_notes(pool, names, categories, coefficients, pooled.x)
    coding = Coding(
        names=coefficients,
        response=syntax.spell(syntax.response),
        variables=_names(right.values()),
        assumptions=tuple(dict.fromkeys(event_notes + notes)),
        _syntax=syntax,
        _spec=spec,
        _levels={alias: list(column.categories) for alias, column in categories.items()},
        _labels=labels,
        _reading=reading,
    )
    return coding, [Rows(*(a[pool.study == i] for a in pooled)) for i in range(len(studies))]


def _rows(
    pool: Pool,
    syntax: Syntax,
    spec: ModelSpec,
    data: Mapping[str, Column],
    labels: Mapping[str, object],
    reading: _Reading,
) -> tuple[Rows, ModelSpec, list[str], list[str]]:
    """The pool's rows, the state of the transforms, the columns' names, and what was assumed."""
    left = [
        data[part]
        if part in data
        else _evaluate_one(pool, syntax, part, data, labels, reading.specs)
        for part in syntax.arguments
    ]
    y, trials, observed, notes = read_outcome(pool, syntax, left, reading.outcome, reading.event)
    matrix, spec = _evaluate(pool, syntax, spec, data, labels)
    x, offset, aliased = _split_offset(matrix, spec)
    weight = np.asarray(data.get(_WEIGHTS, np.ones(len(y))))
    return Rows(x, y, trials, observed, offset, weight), spec, aliased, notes


def _names(variables: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable.column for variable in variables))


def _read_variables(
    pool: Pool, syntax: Syntax, kinds: Mapping[str, Kind], control: Mapping[str, object]
) -> tuple[dict[str, Column], list[str]]:
    left, right = syntax.variables_in(syntax.response), syntax.variables_in(syntax.terms)
    covariates = _names(right.values())
    for name in control:
        if fold(name) not in map(fold, covariates):
            raise JaxpostError(
                f"control= (--control) names {show(name)}, which is not on the right side of the "
                f"formula. {suggest(name, covariates)}"
            )
    given = {fold(name): value for name, value in control.items()}
    data, notes = {}, []
    for alias, (name, categorical) in syntax.variables.items():
        if alias in left:
            parts, reference = [study.require(name) for study in pool.studies], None
        else:
            parts, reference, filled = fill_controls(pool.studies, name, given.get(fold(name)))
            notes += filled
        kind = kinds.get(alias, "category" if categorical else "either")
        data[alias] = read_column(pool, name, parts, kind, reference)
    return data, notes


def _read_weights(pool: Pool, name: str) -> tuple[np.ndarray, list[str]]:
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


def _refuse_missing(pool: Pool, name: str, column: Column, advice: str) -> None:
    pool.refuse(is_missing(column), lambda _: f"{show(name)} is missing or infinite. {advice}")


def _drop_missing(pool: Pool, data: Mapping[str, Column]) -> tuple[dict[str, Column], list[str]]:
    missing = np.zeros(len(pool.study), bool)
    for column in data.values():
        missing |= is_missing(column)
    notes = [
        f"Dropped {count} of {len(study.index)} rows of {study.label} for missing values."
        for study, count in zip(pool.studies, np.bincount(pool.study[missing]), strict=False)
        if count
    ]
    pool.keep(~missing)
    return {
        alias: c[~missing].remove_unused_categories()
        if isinstance(c, pd.Categorical)
        else c[~missing]
        for alias, c in data.items()
    }, notes


def _check_size(syntax: Syntax, data: Mapping[str, Column], rows: int) -> None:
    """Count the columns that categories are sure to make, before any is made."""

    def contrasts(factor: Any) -> int:
        column = data.get(factor.expr.removeprefix("C(").split(",")[0].removesuffix(")"))
        return max(len(column.categories) - 1, 1) if isinstance(column, pd.Categorical) else 1

    widths = {term: math.prod(map(contrasts, term.factors)) for term in syntax.terms}
    widest = max(widths, key=widths.__getitem__, default="none")
    subject = f"The design matrix, whose widest term is {syntax.spell(widest)},"
    limits.COLUMNS.check(sum(widths.values()), subject)
    limits.CELLS.check(rows * sum(widths.values()), subject)


def _match_labels(syntax: Syntax, data: Mapping[str, Column]) -> dict[str, object]:
    """The formula's quoted labels as the data spell them. A misspelt one would match no row."""
    matched: dict[str, object] = {}
    for alias, (text, variable) in syntax.labels.items():
        column = data.get(variable, np.zeros(0))
        if isinstance(column, pd.Categorical):
            levels = {key(level): level for level in column.categories}
            match, hint = levels.get(key(text)), suggest(text, levels.values())
        else:
            match = truth(text) if isinstance(truth(text), float) or not len(column) else None
            hint = "A label follows a column of labels, as in I(arm == 'drug')."
        if match is None:
            raise JaxpostError(f"{show(text)} is not a level of {syntax.spell(variable)}. {hint}")
        matched[alias] = match
    return matched


def _new_spec(terms: SimpleFormula | str) -> ModelSpec:
    return cast(ModelSpec, ModelSpec.from_spec(terms, output="numpy", na_action="ignore"))


def _evaluate(
    pool: Pool,
    syntax: Syntax,
    spec: ModelSpec,
    data: Mapping[str, Column],
    labels: Mapping[str, object],
) -> tuple[np.ndarray, ModelSpec]:
    """The columns of a formula's terms, all finite, and the state of its transforms."""
    frame = pd.DataFrame(dict(data), index=pd.RangeIndex(len(pool.study)), copy=False)
    try:
        with _FILTERING, warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # log(0) is reported below, by row
            warnings.simplefilter("error", DataMismatchWarning)  # or it joins the reference level
            result = spec.get_model_matrix(frame, context={**CONTEXT, **labels})
        matrix, spec = np.asarray(result, float), result.model_spec
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
        reason = syntax.spell(error).splitlines()[0]
        if isinstance(error, DataMismatchWarning):
            reason = "A level is outside those listed, or is in none of the studies."
        raise JaxpostError(
            f"The formula cannot be computed from these data: {reason} Check the arguments of "
            "its transforms, and that arithmetic uses columns of numbers."
        ) from None
    finite = np.isfinite(matrix)
    pool.refuse(
        ~finite.all(axis=1),
        lambda i: (
            f"{syntax.spell(spec.column_names[finite[i].argmin()])} is not finite. "
            "Correct the value, or change the transform."
        ),
    )
    return matrix, spec


def _evaluate_one(
    pool: Pool,
    syntax: Syntax,
    expression: str,
    data: Mapping[str, Column],
    labels: Mapping[str, object],
    specs: dict[str, ModelSpec],
) -> np.ndarray:
    spec = specs[expression] if expression in specs else _new_spec(f"0 + I({expression})")
    matrix, spec = _evaluate(pool, syntax, spec, data, labels)
    specs.setdefault(expression, spec)
    if matrix.shape[1] != 1 or spec.factor_contrasts:
        raise JaxpostError(f"The outcome {syntax.spell(expression)} must be one column of numbers.")
    return matrix[:, 0]


def _split_offset(matrix: np.ndarray, spec: ModelSpec) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The design matrix, the sum of the offsets, and the design's column names."""
    if any(factor.expr.startswith("offset(") for factor in spec.factor_contrasts):
        raise JaxpostError("offset(...) needs a column of numbers, not of labels.")
    fixed = [i for term, found in spec.term_indices.items() if is_offset(term) for i in found]
    free = [i for i in range(matrix.shape[1]) if i not in fixed]
    return matrix[:, free], matrix[:, fixed].sum(axis=1), [spec.column_names[i] for i in free]


def _coding_notes(syntax: Syntax, spec: ModelSpec) -> Iterator[str]:
    columns = "\n".join(spec.column_names)
    for factor, state in sorted(spec.factor_contrasts.items(), key=lambda item: item[0].expr):
        name = syntax.spell(factor.expr)
        uncoded = [level for level in state.levels if f"{factor.expr}[T.{level}]" not in columns]
        if len(state.levels) == 1:
            yield f"{name} has the single level {show(uncoded[0])}, so it gives no contrast."
        elif len(uncoded) == 1:
            yield f"The reference category of {name} is {show(uncoded[0])}."
        for level in state.levels:
            if fold(level) in GAPS:
                yield f"{show(level)} is a category of {name}, not a missing value."


def _history_notes(
    pool: Pool,
    names: Mapping[str, str],
    categories: Mapping[str, pd.Categorical],
    coefficients: Iterable[str],
    x: np.ndarray,
) -> Iterator[str]:
    """What the current study says nothing about, unless it is empty and says nothing at all."""
    current = pool.study == 0
    if not current.any():
        return
    noted = []
    for alias, column in categories.items():
        for level in column.categories.delete(np.unique(column.codes[current])):
            noted.append(f"{level}]")
            yield f"The level {show(level)} of {names[alias]} rests on history alone."
    for name, alone in zip(coefficients, x.any(axis=0) & ~x[current].any(axis=0), strict=True):
        if alone and not any(level in name for level in noted):
            yield f"{name} is zero in the current study, so it rests on history alone."
