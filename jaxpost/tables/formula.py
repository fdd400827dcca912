"""From a formula and several studies' tables to design matrices under one coding."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import Column, Reading
from jaxpost.tables.controls import is_treatment
from jaxpost.tables.expressions import Expression, Variable, compute
from jaxpost.tables.matrix import Matrix, check_size, model_matrix, width
from jaxpost.tables.outcomes import flag_kind, read_outcome
from jaxpost.tables.pool import Pool, Study
from jaxpost.tables.powers import Powers
from jaxpost.tables.rows import Outcome, Rows
from jaxpost.tables.spelling import show
from jaxpost.tables.syntax import Syntax, parse
from jaxpost.tables.values import Basis, Factor, Memory, Value, numbers
from jaxpost.tables.variables import Variables, read_new, read_studies


class _Recipe(NamedTuple):
    """All that was given or learnt, which new data must follow."""

    syntax: Syntax
    outcome: Outcome
    event: object
    weights: str | None
    dropna: bool
    readings: Mapping[Variable, Reading]
    memory: dict[str, Memory]


@dataclass(frozen=True)
class Coding:
    """How columns became a design matrix, so that new data can be coded the same way."""

    names: tuple[str, ...]
    powers: tuple[Powers, ...]
    response: str
    variables: tuple[str, ...]
    treatments: tuple[str, ...]
    assumptions: tuple[str, ...]
    _recipe: _Recipe = field(repr=False, compare=False)

    def matrix(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix and the offset of new data, which need no outcome."""
        pool, recipe = Pool([Study("new data", table)]), self._recipe
        data = read_new(pool, {v: recipe.readings[v] for v in recipe.syntax.right}, None, False)
        matrix, offset, _ = _right_side(pool, recipe, data)
        return matrix.x, offset

    def rows(self, table: Any) -> Rows:
        """New data with their outcome, read as the current study was."""
        pool, data = self._read(table)
        y, trials, observed, *_ = _left_side(pool, self._recipe, data)
        matrix, offset, _ = _right_side(pool, self._recipe, data)
        return Rows(matrix.x, y, trials, observed, offset, data.weight)

    def covariates(self, table: Any) -> dict[str, Column]:
        """The columns on the formula's right side, for the same rows as `rows`."""
        columns = self._read(table)[1].columns
        return {variable.column: columns[variable] for variable in self._recipe.syntax.right}

    def _read(self, table: Any) -> tuple[Pool, Variables]:
        pool, recipe = Pool([Study("new data", table)]), self._recipe
        return pool, read_new(pool, recipe.readings, recipe.weights, recipe.dropna)


def columns_of(formula: str) -> tuple[str, ...]:
    """The columns that a formula names, in order, the outcome's first."""
    syntax = parse(formula)
    return _names((*syntax.left, *syntax.right))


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
    syntax, control = parse(formula), control or {}
    if not studies:
        raise JaxpostError("There are no studies to code. Give at least the current one.")
    flag = flag_kind(syntax, outcome, event)
    pool = Pool([Study(label, table) for label, table in studies.items()])
    data = read_studies(pool, syntax, flag, event, control, weights, dropna)
    recipe = _Recipe(syntax, outcome, event, weights, dropna, data.settled(syntax.right), {})
    y, trials, observed, event, notes = _left_side(pool, recipe, data)
    matrix, offset, factors = _right_side(pool, recipe, data)
    if not matrix.names:
        raise JaxpostError(f"The formula {formula!r} leaves no coefficient to estimate.")
    if len(set(matrix.names)) < len(matrix.names):
        twice = max(matrix.names, key=matrix.names.count)
        raise JaxpostError(f"Two coefficients are named {show(twice)}. Rename that column.")

    notes += [*data.notes, *matrix.notes, *_history_notes(pool, factors, matrix)]
    notes += [note for reading in data.readings.values() for note in reading.notes]
    coding = Coding(
        names=tuple(matrix.names),
        powers=tuple(matrix.powers),
        response=syntax.response,
        variables=_names(syntax.right),
        treatments=tuple(name for name in _names(syntax.right) if is_treatment(name, control)),
        assumptions=tuple(dict.fromkeys(notes)),
        _recipe=recipe._replace(event=event),
    )
    pooled = Rows(matrix.x, y, trials, observed, offset, data.weight)
    return coding, [Rows(*(a[pool.study == i] for a in pooled)) for i in range(len(studies))]


def _names(variables: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable.column for variable in variables))


def _finite(pool: Pool, name: str, good: np.ndarray) -> None:
    pool.refuse(
        ~good, lambda _: f"{name} is not finite. Correct the value, or change the transform."
    )


def _evaluate(
    pool: Pool, recipe: _Recipe, values: Mapping[Variable, Value], name: str, part: Expression
) -> Value:
    value = compute(part, values, len(pool.study), recipe.memory)
    if isinstance(value, Factor):
        _finite(pool, name, value.labels.codes >= 0)
    elif isinstance(value, Basis):
        _finite(pool, name, np.isfinite(value.columns).all(axis=1))
    else:
        _finite(pool, name, np.isfinite(numbers(value)))
    return value


def _left_side(
    pool: Pool, recipe: _Recipe, data: Variables
) -> tuple[np.ndarray, np.ndarray, np.ndarray, object, list[str]]:
    values = data.values
    parts = [_evaluate(pool, recipe, values, *argument) for argument in recipe.syntax.arguments]
    return read_outcome(pool, recipe.syntax, parts, recipe.outcome, recipe.event)


def _right_side(
    pool: Pool, recipe: _Recipe, data: Variables
) -> tuple[Matrix, np.ndarray, dict[str, Value]]:
    """The design matrix, the sum of the offsets, and each factor's value."""
    syntax, values, rows = recipe.syntax, data.values, len(pool.study)
    factors, bases = {}, {}
    for name, expression in syntax.factors.items():
        value = factors[name] = _evaluate(pool, recipe, values, name, expression)
        if isinstance(value, Basis):  # Stop before many wide ones fill the memory.
            bases[name] = width(value)
            check_size(sum(bases.values()), rows, max(bases, key=bases.__getitem__))
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = model_matrix(syntax, factors, rows)
    if not (finite := np.isfinite(matrix.x)).all():
        column = int(finite.all(axis=0).argmin())
        _finite(pool, matrix.names[column], finite[:, column])
    offset = np.zeros(rows)
    for name, expression in syntax.offsets.items():
        value = _evaluate(pool, recipe, values, name, expression)
        if isinstance(value, Factor | Basis):
            raise JaxpostError(f"{name} needs one column of numbers.")
        offset += numbers(value)
    return matrix, offset, factors


def _history_notes(pool: Pool, factors: Mapping[str, Value], matrix: Matrix) -> Iterator[str]:
    """What the current study says nothing about, unless it is empty and says nothing at all."""
    current = pool.study == 0
    if not current.any():
        return
    noted = []
    for name, value in factors.items():
        if isinstance(value, Factor):
            levels = value.labels.categories.tolist()
            counts = np.bincount(value.labels.codes[current], minlength=len(levels))
            for level in itertools.compress(levels, counts == 0):
                noted.append(f"{level}]")
                yield f"The level {show(level)} of {value.column or name} rests on history alone."
    x = matrix.x
    for name, alone in zip(matrix.names, x.any(axis=0) & ~x[current].any(axis=0), strict=True):
        if alone and not any(level in name for level in noted):
            yield f"{name} is zero in the current study, so it rests on history alone."
