"""Why a flat-prior posterior is improper, in words that name the columns."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from jaxpost.tables.rows import Outcome, Rows
from jaxpost.tables.spelling import listing

_ROUNDING = 1e-13  # relative to a column's size: what survives being written with 15 digits


def null_space(x: np.ndarray) -> np.ndarray:
    """A (p, k) basis of the coefficient directions that x does not inform.

    Each basis vector has length one and is exactly zero on columns that are part of no dependency.
    The vectors need not be orthogonal. A column counts as dependent only if the others reproduce
    it to rounding error, so neither its units nor a large origin change the decision.
    """
    x = np.asarray(x, float)
    size = np.abs(x).max(axis=0, initial=0)
    basis = np.eye(x.shape[1])[:, size == 0]
    live = np.flatnonzero(size)
    if not live.size:
        return basis
    # Differences between rows keep the null space, and shed the origin before anything is summed.
    rows = np.vstack([x[:1], (x[1:] - x[0]) / np.sqrt(len(x))])[:, live] / size[live]
    r = np.linalg.qr(rows, mode="r")
    tolerance = _ROUNDING * np.linalg.norm(r, 2)

    def rank(columns: np.ndarray) -> int:
        return int((np.linalg.svd(columns, compute_uv=False) > tolerance).sum())

    full = rank(r)
    if full == live.size:
        return basis
    spare = np.array([rank(np.delete(r, j, axis=1)) == full for j in range(live.size)])
    if spare.sum() <= live.size - full:  # on the edge of the tolerance, no column stands out
        spare[:] = True
    directions = np.zeros((x.shape[1], live.size - full))
    directions[live[spare]] = np.linalg.svd(r[:, spare])[2][full - live.size :].T
    directions[live] /= size[live, None]
    return np.hstack([basis, directions / np.linalg.norm(directions, axis=0)])


def explain(
    rows: Sequence[Rows], names: Sequence[str], outcome: Outcome, *, has_prior: bool = True
) -> str | None:
    """Why these studies together leave a flat-prior posterior improper, if the design shows it."""
    # A prior is offered only where the data say something, or it would be the whole answer.
    weak = ', or use prior="weak" (--prior weak)' if has_prior else ""
    data = _informative(rows, outcome) if rows else None
    if data is None or not len(data.y):
        return "There are no rows with positive weight to learn from. Add data."
    n, p = data.x.shape

    def named(chosen: np.ndarray) -> str:
        return listing(compress(names, chosen))

    if (zero := ~data.x.any(axis=0)).any():
        return (
            f"No study identifies the coefficient of {named(zero)}: the column is zero in every "
            "row that counts. Remove the term, or borrow from a study that has it."
        )
    too_few = (
        f"There are too few rows: {n} for the coefficients {named(~zero)}. "
        f"Add data or remove terms{weak}."
    )
    if n < p:
        return too_few
    if (dependent := null_space(data.x).any(axis=1)).any():
        return (
            f"The columns {named(dependent)} are collinear: one is a combination of the others, so "
            "their coefficients are not identified. Remove one of them."
        )
    if outcome in ("real", "positive"):
        if n == p:
            return too_few
        fitted = (data.y if outcome == "real" else np.log(data.y)) - data.offset
        if null_space(np.column_stack([data.x, fitted])).size:
            return (
                f"The columns {named(~zero)} fit the outcome exactly, which leaves nothing to "
                "estimate its spread from. Remove terms, such as one made from the outcome."
            )
        return None

    culprits = _separating_columns(data, outcome)
    if culprits is None:
        return None
    if not culprits.any():
        cause = (
            "every outcome is an event" if _events(data, outcome).any() else "there are no events"
        )
        return f"There is separation: {cause}, so {named(~zero)} has no bound. Add data{weak}."
    pattern = "only events or no events" if outcome == "binary" else "no events"
    return (
        f"There is separation by {named(culprits)}: the rows on one side have {pattern}, so the "
        f"likelihood has no maximum. Remove the term or merge levels{weak}."
    )


def _informative(rows: Sequence[Rows], outcome: Outcome) -> Rows[np.ndarray]:
    data = Rows(*map(np.concatenate, zip(*rows, strict=True)))
    counts = (data.weight > 0) & (data.trials > 0)
    if outcome == "survival":
        counts &= (data.y > 0) | (data.event > 0)
    return Rows(*(array[counts] for array in data))


def _events(data: Rows[np.ndarray], outcome: Outcome) -> np.ndarray:
    return data.event if outcome == "survival" else data.y


def _separating_columns(data: Rows[np.ndarray], outcome: Outcome) -> np.ndarray | None:
    """A minimal set of columns, besides a constant, along which the likelihood never falls."""
    x, events = data.x, _events(data, outcome)
    ones = np.ones((len(x), 1))
    # If the model can fit a constant, centering changes nothing but the conditioning.
    has_constant = null_space(np.hstack([x, ones])).size > 0
    if has_constant:
        x = x - np.median(x, axis=0)
    size = np.abs(x).max(axis=0)
    x = np.hstack([x / np.where(size > 0, size, 1), ones * has_constant])
    if outcome == "binary":
        sides = np.vstack([x[events > 0], -x[events < data.trials]])
    else:  # no rate may grow where there is exposure, nor fall on average over the events
        exposed = data.y > 0 if outcome == "survival" else slice(None)
        mass = data.weight * events
        sides = np.vstack([-x[exposed], mass @ x / (mass.sum() or 1)])

    def direction(columns: np.ndarray) -> np.ndarray | None:
        return _recession(sides * np.append(columns, True))

    found = direction(size > 0)
    if found is None:
        return None
    needed = np.abs(found[:-1]) > 1e-9
    for j in np.flatnonzero(needed)[np.argsort(np.abs(found[:-1][needed]))]:
        needed[j] = False
        needed[j] = direction(needed) is None
    return needed


def _recession(sides: np.ndarray) -> np.ndarray | None:
    """The b of least 1-norm with sides @ b ≥ 0 and a mean of 1, if there is one."""
    from scipy.optimize import linprog

    p = sides.shape[1]
    signed = np.hstack([sides, -sides])
    # Few rows bind, so solve with a sample, and add the rows that the answer violates.
    active = np.arange(0, len(sides), 1 + len(sides) // 500)
    while True:
        result = linprog(
            np.ones(2 * p),
            A_ub=-signed[active],
            b_ub=np.zeros(len(active)),
            A_eq=signed.mean(axis=0, keepdims=True),
            b_eq=[1.0],
        )
        if not result.success:
            return None
        margins = signed @ result.x
        worst = np.argsort(margins)[:500]
        violated = np.setdiff1d(worst[margins[worst] < -1e-7], active)
        if not violated.size:
            return result.x[:p] - result.x[p:]
        active = np.append(active, violated)
