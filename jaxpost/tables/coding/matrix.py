"""Terms as columns, coded and ordered as by R's `model.matrix`."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.coding.powers import Powers, powers_of
from jaxpost.tables.language.categories import contrast_matrix
from jaxpost.tables.language.syntax import Syntax
from jaxpost.tables.language.values import Basis, Factor, Logical, Value
from jaxpost.tables.spelling import listing, show

# For each factor of a term, whether it has a column for every level, or only for its contrasts.
_Term = dict[str, bool]


class Matrix(NamedTuple):
    x: np.ndarray
    names: list[str]
    powers: list[Powers]
    notes: list[str]


class _FactorColumns(NamedTuple):
    """The columns that one factor brings to a term."""

    columns: np.ndarray
    names: list[str]


def model_matrix(syntax: Syntax, values: Mapping[str, Value], rows: int) -> Matrix:
    # The columns that any coding makes are counted first, since planning many terms is slow.
    _count([{}] * syntax.intercept + [dict.fromkeys(t, False) for t in syntax.terms], values, rows)
    terms = _plan(syntax, values)
    coded = functools.cache(lambda name, full: _columns(name, values[name], full=full))
    x: np.ndarray = np.ones((rows, _count(terms, values, rows)), order="F")
    names: list[str] = []
    rank = {name: k for k, name in enumerate(syntax.factors)}
    picks = [_picks(term, values, rank) for term in terms]
    for term, chosen in zip(terms, picks, strict=True):
        for pick in chosen:
            parts = [(coded(name, term[name]), pick[name]) for name in term]
            for part, j in parts:
                x[:, len(names)] *= part.columns[:, j]
            names.append(":".join(part.names[j] for part, j in parts) or "Intercept")
    powers = [powers_of(syntax.factors, pick) for chosen in picks for pick in chosen]
    notes = list(_references(terms, values))
    if aliased := _aliased(terms, picks, values):
        notes.append(
            f"There is no coefficient for {listing(names[j] for j in aliased)}, which the "
            "columns before it already span."
        )
        x, names = np.delete(x, aliased, axis=1), np.delete(names, aliased).tolist()
        powers = [own for j, own in enumerate(powers) if j not in aliased]
    return Matrix(x, names, powers, notes)


def width(value: Value, *, full: bool = False) -> int:
    if isinstance(value, Factor):
        return max(len(value.labels.categories) - (not full), 0)
    if isinstance(value, Basis):
        return value.columns.shape[1]
    return 1 + (full and isinstance(value, Logical))


def check_size(columns: int, rows: int, widest: str) -> None:
    subject = f"The design matrix, whose widest term is {widest},"
    limits.COLUMNS.check(columns, subject)
    limits.CELLS.check(rows * columns, subject)


def _count(terms: Sequence[_Term], values: Mapping[str, Value], rows: int) -> int:
    """The number of columns, if it is within the limits."""
    widths = [math.prod(width(values[name], full=full) for name, full in t.items()) for t in terms]
    check_size(sum(widths), rows, ":".join(terms[widths.index(max(widths))]) or "the intercept")
    return sum(widths)


def _plan(syntax: Syntax, values: Mapping[str, Value]) -> list[_Term]:
    """A category has contrasts where the rest of its term is part of an earlier term."""
    categories = [name for name, value in values.items() if isinstance(value, Factor | Logical)]
    baseline = syntax.intercept
    terms: dict[frozenset[str], _Term] = {}
    for names in syntax.terms:
        term, whole = dict.fromkeys(names, False), frozenset(names)
        for name in (name for name in categories if name in term):
            if not baseline:  # The first category stands in for the intercept.
                term[name], baseline = True, width(values[name]) > 0
            elif (rest := whole - {name}) and rest not in terms:
                extras = [earlier - rest for earlier in terms if rest < earlier]
                term[name] = not extras
                if extras and not any(extra.issubset(categories) for extra in extras):
                    margin = ":".join(other for other in names if other != name)
                    raise JaxpostError(
                        f"Without the term {margin}, R's coding of {':'.join(names)} makes the fit "
                        f"depend on which level of {name} is the reference. Add {margin} to the "
                        "formula."
                    )
        terms[whole] = term
    return [{}] * syntax.intercept + list(terms.values())


def _picks(
    term: _Term, values: Mapping[str, Value], rank: Mapping[str, int]
) -> list[dict[str, int]]:
    """Each column of a term, as one column of each factor. The formula's first varies fastest."""
    names = sorted(term, key=rank.__getitem__, reverse=True)
    ranges = (range(width(values[name], full=term[name])) for name in names)
    return [dict(zip(names, pick, strict=True)) for pick in itertools.product(*ranges)]


def _coding(value: Factor | Logical, *, full: bool) -> tuple[np.ndarray, list[str]]:
    """A row for each level and a column for each coefficient, with the ends of their names."""
    levels = list(value.labels.categories) if isinstance(value, Factor) else [False, True]
    if full:
        return np.eye(len(levels)), [f"[{level}]" for level in levels]
    return contrast_matrix(value) if isinstance(value, Factor) else (np.eye(2)[:, 1:], [""])


def _columns(name: str, value: Value, *, full: bool) -> _FactorColumns:
    if isinstance(value, np.ndarray):
        return _FactorColumns(value[:, None], [name])
    if isinstance(value, Basis):
        return _FactorColumns(
            value.columns, [f"{name}[{value.first + j}]" for j in range(width(value))]
        )
    coding, ends = _coding(value, full=full)
    if isinstance(value, Factor):
        columns = coding[value.labels.codes]
    else:
        columns = np.column_stack([1 - value.values, value.values]) @ coding
    return _FactorColumns(columns, [name + end for end in ends])


def _references(terms: Sequence[_Term], values: Mapping[str, Value]) -> Iterator[str]:
    for name, value in values.items():
        if not isinstance(value, Factor) or not len(levels := value.labels.categories):
            continue
        if len(levels) == 1:
            yield f"{name} has the single level {show(levels[0])}, so it gives no contrast."
        elif value.contrast.name == "Treatment" and not all(t.get(name, True) for t in terms):
            yield f"The reference category of {name} is {show(levels[0])}."


def _aliased(
    terms: Sequence[_Term], picks: Sequence[list[dict[str, int]]], values: Mapping[str, Value]
) -> list[int]:
    """The columns that earlier ones span whatever the data, to which R's fits give NA."""

    # Terms can overlap only through factors whose columns span the constant. The rest are cores.
    whole = {name for name, x in values.items() if isinstance(x, Basis) and x.constant is not None}
    cores = [{name for name, full in term.items() if not full} - whole for term in terms]
    involved = {
        k
        for i, term in enumerate(terms)
        if len(cores[i]) < len(term)
        for j, other in enumerate(terms)
        if i != j and cores[i] <= other.keys() and cores[j] <= term.keys()
        for k in (i, j)
    }
    if not involved:
        return []
    columns = [(k, pick) for k, chosen in enumerate(picks) for pick in chosen]
    kept = [j for j, (k, _) in enumerate(columns) if k in involved]
    # Over all combinations of levels, the columns' inner product is a product over factors.
    gram = np.ones((len(kept), len(kept)))
    for name in {name for k in involved for name in terms[k]}:
        absent, codings = _coordinates(values[name])
        vectors = np.array(
            [
                codings[terms[k][name]][:, pick[name]] if name in pick else absent
                for k, pick in (columns[j] for j in kept)
            ]
        ).reshape(len(kept), len(absent))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        gram *= vectors @ vectors.T
    aliased, root = [], np.zeros_like(gram)
    for i, j in enumerate(kept):  # Cholesky's steps, in the columns' order
        rest = gram[i:, i] - root[i:, :i] @ root[i, :i]
        if rest[0] < 1e-9:
            aliased.append(j)
        else:
            root[i:, i] = rest / np.sqrt(rest[0])
    return aliased


def _coordinates(value: Value) -> tuple[np.ndarray, dict[bool, np.ndarray]]:
    """The constant 1 and a factor's columns, as vectors in a space that holds them all."""
    if isinstance(value, Factor | Logical):
        codings = {full: _coding(value, full=full)[0] for full in (False, True)}
        return np.ones(max(len(codings[True]), 1)), codings
    if isinstance(value, Basis) and value.constant is not None:
        return value.constant, {False: np.eye(width(value))}
    space = np.eye(1 + width(value))
    return space[0], {False: space[:, 1:]}
