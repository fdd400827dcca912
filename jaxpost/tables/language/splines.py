"""Polynomials and splines: `poly`, `bs` and `ns` as in R, and `cr` and `cc` as in mgcv."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.language.values import Basis, Memory

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

Knots = Sequence[float] | None


def poly(x: np.ndarray, degree: int = 1, raw: bool = False, *, memory: Memory[object]) -> Basis:
    from formulaic.transforms import poly as orthogonal

    if degree < 1:
        raise JaxpostError("the degree must be 1 or more.")
    if not (raw or memory) and degree >= (count := len(np.unique(x))):
        raise JaxpostError(f"there are only {count} distinct values. Use a lower degree.")
    return Basis(np.asarray(orthogonal(x, degree, raw, _state=memory)))


def bs(
    x: np.ndarray,
    df: int | None = None,
    knots: Knots = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Knots = None,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    memory: Memory[np.ndarray],
) -> Basis:
    if not memory:
        ends = _ends(x, boundary_knots, lower_bound, upper_bound)
        memory["knots"] = _knots(x, df, knots, degree + intercept, ends)
    low, high = memory["knots"][[0, -1]]
    outside = (x < low) | (x > high)
    if outside.any() and extrapolation in ("raise", "na"):
        raise JaxpostError(
            f"{x[outside][0]:g} is outside the bounds, {low:g} to {high:g}. Widen them, or use "
            "extrapolation='extend'."
        )
    spline = _spline(memory["knots"], degree, len(x))
    columns = spline(x if extrapolation == "extend" else np.clip(x, low, high))
    if extrapolation == "zero":
        columns[outside] = 0
    first = int(not intercept)
    whole = intercept and extrapolation != "zero"
    return Basis(columns[:, first:], first, np.ones(columns.shape[1]) if whole else None)


def ns(
    x: np.ndarray,
    df: int | None = None,
    knots: Knots = None,
    intercept: bool = False,
    boundary_knots: Knots = None,
    *,
    memory: Memory[np.ndarray],
) -> Basis:
    if not memory:
        memory["knots"] = _knots(x, df, knots, 1 + intercept, _ends(x, boundary_knots))
    spline, ends = _spline(memory["knots"], 3, len(x)), memory["knots"][[0, -1]]
    nearest = np.clip(x, *ends)
    columns = spline(nearest) + (x - nearest)[:, None] * spline(nearest, 1)
    first = int(not intercept)
    straight_at_ends = np.linalg.qr(spline(ends, 2)[:, first:].T, mode="complete")[0][:, 2:]
    # The B-splines sum to 1, and a constant is straight.
    constant = straight_at_ends.sum(axis=0) if intercept else None
    return Basis(columns[:, first:] @ straight_at_ends, constant=constant)


def cubic(
    cyclic: bool,
    x: np.ndarray,
    df: int | None = None,
    knots: Knots = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
    *,
    extrapolation: str = "extend",
    memory: Memory[object],
) -> Basis:
    from formulaic.transforms import cyclic_cubic_spline, natural_cubic_spline

    if not memory:
        _ends(x, None, lower_bound, upper_bound)
    inner = None if knots is None else np.array(knots)
    limits.CELLS.check(len(x) * (df or (1 if inner is None else len(inner))), "the spline")
    spline: Callable[..., Mapping[int, np.ndarray]]
    spline = cyclic_cubic_spline if cyclic else natural_cubic_spline
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    options = {"constraints": constraints, "extrapolation": extrapolation}
    try:
        columns = spline(x, df, inner, **bounds, **options, _state=memory)
    except ValueError as error:
        raise JaxpostError(str(error)) from None
    whole = constraints is None and extrapolation != "zero"
    matrix = np.column_stack(list(columns.values()))
    return Basis(matrix, constant=np.ones(matrix.shape[1]) if whole else None)


def _ends(
    x: np.ndarray, both: Knots, low: float | None = None, high: float | None = None
) -> tuple[float, float]:
    if both is not None:
        if len(both) != 2 or (low, high) != (None, None):
            raise JaxpostError("give the bounds once, as in Boundary.knots=c(0, 10).")
        low, high = np.sort(both)
    low = x.min(initial=np.inf) if low is None else low
    high = x.max(initial=-np.inf) if high is None else high
    if not low < high:
        raise JaxpostError(
            "a spline needs a range of values, with its lower bound below the upper."
        )
    return low, high


def _knots(
    x: np.ndarray, df: int | None, knots: Knots, fewest: int, ends: tuple[float, float]
) -> np.ndarray:
    """The ends with the inner knots between them, which are quantiles unless they are given."""
    low, high = ends
    inner = np.sort(knots or ())
    if knots is not None and df not in (None, fewest + len(inner)):
        raise JaxpostError(f"these knots give df={fewest + len(inner)}. Leave df out.")
    if knots is None and df is not None:
        if df < fewest:
            raise JaxpostError(f"df must be {fewest} or more.")
        if not len(inside := x[(low <= x) & (x <= high)]):
            raise JaxpostError("no value lies between the bounds. Widen them.")
        inner = np.quantile(inside, np.linspace(0, 1, df - fewest + 2)[1:-1])
        # Ties can put a quantile on an end. R moves it an eighth of the way to the next knot.
        for end in ends:
            if len(others := inner[inner != end]):
                inner[inner == end] += (others[np.abs(others - end).argmin()] - end) / 8
    if ((inner <= low) | (inner >= high)).any():
        raise JaxpostError(
            f"the knots must lie strictly between {low:g} and {high:g}. Give knots= that do."
        )
    return np.array([low, *inner, high])


def _spline(knots: np.ndarray, degree: int, rows: int) -> "BSpline":
    """A function from points to the value there of each B-spline."""
    from scipy.interpolate import BSpline

    count = len(knots) + degree - 1
    limits.CELLS.check(rows * count, "the spline")
    return BSpline(np.pad(knots, degree, "edge"), np.eye(count), degree)
