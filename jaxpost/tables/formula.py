"""From a formula and several studies' tables to design matrices under one coding."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.tables.coding.matrix import Matrix, check_size, model_matrix, width
from jaxpost.tables.coding.outcomes import CodedOutcome, flag_kind, read_outcome
from jaxpost.tables.coding.powers import Powers
from jaxpost.tables.coding.variables import Recipe, Variables, read_new, read_studies
from jaxpost.tables.columns.controls import is_treatment
from jaxpost.tables.columns.reading import Column
from jaxpost.tables.language.expressions import Variable
from jaxpost.tables.language.syntax import Syntax, parse
from jaxpost.tables.language.values import Basis, Factor, Value, numbers
from jaxpost.tables.pooled import PooledRows, StudyTable
from jaxpost.tables.rows import Outcome, Rows
from jaxpost.tables.spelling import show


@dataclass(frozen=True)
class Coding:
    """How columns became a design matrix, so that new data can be coded the same way.

    Attributes:
        names: the coefficients, one for each column of the design matrix.
        powers: each coefficient's column as a product of powers of variables.
        response: the formula's left side.
        treatments: the columns on its right side that hold a trial's arms.
        assumptions: a sentence for each decision that was made in reading the tables.
    """

    names: tuple[str, ...]
    powers: tuple[Powers, ...]
    response: str
    treatments: tuple[str, ...]
    assumptions: tuple[str, ...]
    _recipe: Recipe = field(repr=False, compare=False)

    def matrix(self, table: object) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix and the offset of new data, which need no outcome."""
        recipe = self._recipe
        readings = {variable: recipe.readings[variable] for variable in recipe.syntax.right}
        data = read_new(table, recipe._replace(readings=readings, weights=None, dropna=False))
        right = _right_side(data, recipe.syntax)
        return right.matrix.x, right.offset

    def rows(self, table: object) -> Rows[np.ndarray]:
        """New data with their outcome, read as the current study was."""
        data = read_new(table, recipe := self._recipe)
        left = read_outcome(data, recipe.syntax, recipe.outcome, recipe.event)
        return _rows(data, left, _right_side(data, recipe.syntax))

    def covariates(self, table: object) -> dict[str, Column]:
        """The columns on the formula's right side, for the same rows as `rows`."""
        columns = read_new(table, self._recipe).columns
        return {variable.column: columns[variable] for variable in self._recipe.syntax.right}


def columns_of(formula: str) -> tuple[str, ...]:
    """The columns that a formula names, in order, the outcome's first."""
    syntax = parse(formula)
    return _names((*syntax.left, *syntax.right))


def encode(
    formula: str,
    studies: Mapping[str, object],
    *,
    outcome: Outcome,
    weights: str | None = None,
    control: Mapping[str, object] | None = None,
    event: object | None = None,
    dropna: bool = False,
) -> tuple[Coding, list[Rows[np.ndarray]]]:
    """Code all studies together, so that a coefficient means the same in each.

    Args:
        formula: such as `y ~ x + C(site)`.
        studies: tables by the label that messages use. The first is the current study.
        outcome: the range of the family's outcome.
        weights: a column of non-negative row weights.
        control: for a treatment column, the controls' value. It is the reference level, and fills
            the column in a historical study that lacks it.
        event: which of a binary outcome's two labels is the event.
        dropna: whether to drop rows with missing values rather than refuse them.

    Returns:
        The coding, which new data can follow, and each study's rows.

    Example:
        >>> studies = {"current": {"y": [3, 5], "arm": ["placebo", "drug"]}, "earlier": {"y": [4]}}
        >>> coding, (current, earlier) = encode("y ~ arm", studies, outcome="real")
        >>> coding.names, earlier.x.tolist()
        (('Intercept', 'arm[T.drug]'), [[1.0, 0.0]])
    """
    syntax, control = parse(formula), control or {}
    if not studies:
        raise JaxpostError("There are no studies to code. Give at least the current one.")
    flag = flag_kind(syntax, outcome, event)
    pool = PooledRows([StudyTable(label, table) for label, table in studies.items()])
    data = read_studies(
        pool, syntax, flag=flag, event=event, control=control, weights=weights, dropna=dropna
    )
    left, right = read_outcome(data, syntax, outcome, event), _right_side(data, syntax)
    matrix = right.matrix
    if not matrix.names:
        raise JaxpostError(f"The formula {formula!r} leaves no coefficient to estimate.")
    if len(set(matrix.names)) < len(matrix.names):
        twice = max(matrix.names, key=matrix.names.count)
        raise JaxpostError(f"Two coefficients are named {show(twice)}. Rename that column.")

    notes = [*left.notes, *data.notes, *matrix.notes, *_history_notes(pool, right)]
    notes += [note for reading in data.readings.values() for note in reading.notes]
    readings = data.settled(syntax.right)
    coding = Coding(
        names=tuple(matrix.names),
        powers=tuple(matrix.powers),
        response=syntax.response,
        treatments=tuple(name for name in _names(syntax.right) if is_treatment(name, control)),
        assumptions=tuple(dict.fromkeys(notes)),
        _recipe=Recipe(syntax, outcome, left.event, weights, dropna, readings, data.memory),
    )
    pooled = _rows(data, left, right)
    return coding, [Rows(*(a[pool.study == i] for a in pooled)) for i in range(len(studies))]


def _names(variables: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable.column for variable in variables))


class _RightSide(NamedTuple):
    matrix: Matrix
    offset: np.ndarray  # the sum of all offsets
    factors: dict[str, Value]


def _right_side(data: Variables, syntax: Syntax) -> _RightSide:
    rows, factors, bases = len(data.weight), {}, {}
    for name, value in data.evaluate(syntax.factors.items()):
        factors[name] = value
        if isinstance(value, Basis):  # Stop before many wide ones fill the memory.
            bases[name] = width(value)
            check_size(sum(bases.values()), rows, max(bases, key=bases.__getitem__))
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = model_matrix(syntax, factors, rows)
    if not (finite := np.isfinite(matrix.x)).all():
        column = int(finite.all(axis=0).argmin())
        data.require_finite(matrix.names[column], finite[:, column])
    offset = np.zeros(rows)
    for name, value in data.evaluate(syntax.offsets.items()):
        if isinstance(value, Factor | Basis):
            raise JaxpostError(f"{name} needs one column of numbers.")
        offset += numbers(value)
    return _RightSide(matrix, offset, factors)


def _rows(data: Variables, left: CodedOutcome, right: _RightSide) -> Rows[np.ndarray]:
    return Rows(right.matrix.x, left.y, left.trials, left.observed, right.offset, data.weight)


def _history_notes(pool: PooledRows, right: _RightSide) -> Iterator[str]:
    """What the current study says nothing about, unless it is empty and says nothing at all."""
    current = pool.study == 0
    if not current.any():
        return
    noted = []
    for name, value in right.factors.items():
        if isinstance(value, Factor):
            levels = value.labels.categories.tolist()
            counts = np.bincount(value.labels.codes[current], minlength=len(levels))
            for level in itertools.compress(levels, counts == 0):
                noted.append(f"{level}]")
                yield f"The level {show(level)} of {value.column or name} rests on history alone."
    x, names = right.matrix.x, right.matrix.names
    for name, alone in zip(names, x.any(axis=0) & ~x[current].any(axis=0), strict=True):
        if alone and not any(level in name for level in noted):
            yield f"{name} is zero in the current study, so it rests on history alone."
