"""A piecewise exponential model is an exponential one with a row for each interval at risk."""

import itertools
from collections.abc import Sequence
from typing import Self, final

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpost import limits
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families.family import predictor
from jaxpost.models.families.priors import CodedStudies, intercepts
from jaxpost.models.families.rowwise import (
    InFloat32,
    Rowwise,
    compact,
    in_precision,
    linear_total,
    over_predictors,
    quickest_base,
)
from jaxpost.models.families.survival import ExponentialHazard
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import anywhere, cond, xp
from jaxpost.runtime.boundary import Values, checked, namespace
from jaxpost.runtime.module import static
from jaxpost.tables.rows import Rows

# Rounding in float32 grows with the events.
_MOST_ROUGH_EVENTS = 1e5


@final
class PiecewiseHazard(ExponentialHazard):
    """Proportional hazards, with a log hazard for each interval of time in place of the intercept.

    Args:
        breaks: the times at which the hazard changes, or a number of intervals with equally many
            current events in each.

    Example:
        >>> jp.families.PiecewiseHazard(breaks=[6, 12]).breaks
        (6, 12)
    """

    breaks: int | tuple[float, ...] = static()
    _intercepts: int = static()
    """The formula's columns that the intervals replace."""

    name = "piecewise_exponential"
    is_linear = False  # The interval of an event depends on its time.

    def __init__(self, breaks: int | Sequence[float] = 5) -> None:
        given = int(breaks) if isinstance(breaks, int | np.integer) else np.ravel(breaks).tolist()
        self._set(breaks=given if isinstance(given, int) else tuple(given), _intercepts=0)

    def __repr__(self) -> str:
        return f"PiecewiseHazard(breaks={self.breaks})"

    @property
    def _times(self) -> np.ndarray:
        return np.array(self.breaks, float)

    def _slopes(self, rows: Rows) -> Rows:
        return rows._replace(x=rows.x[:, self._intercepts :])

    def settled(self, studies: Sequence[Rows], columns: Sequence[str]) -> Self:
        breaks = self.breaks
        times = _quantiles(breaks, studies) if isinstance(breaks, int) else _increasing(breaks)
        return self.replace(breaks=tuple(times.tolist()), _intercepts=intercepts(columns))

    def expand(self, coded: CodedStudies) -> CodedStudies:
        edges = itertools.pairwise([0, *self._times, np.inf])
        intervals = tuple(f"log hazard({a:.4g}, {b:.4g}]" for a, b in edges)
        return CodedStudies(
            [_split(self._slopes(rows), self._times) for rows in coded.studies],
            intervals + coded.names[self._intercepts :],
            ((),) * len(intervals) + coded.powers[self._intercepts :],
            len(intervals),
        )

    def likelihood(self, rows: Rows, study: int, label: str, ridge: Array | None = None) -> Term:
        return PiecewiseLikelihood(compact(self._slopes(rows)), self._times)

    def draw(self, key: Array, rows: Rows, parameters: Array) -> Array:
        """Invert the cumulative hazard."""
        count, widths = len(self._times) + 1, np.diff(np.append(0.0, self._times))
        hazards = jnp.exp(parameters[..., None, :count])
        before = jnp.cumsum(hazards[..., :-1] * widths, -1)
        before = jnp.concatenate([jnp.zeros_like(hazards[..., :1]), before], -1)
        eta = predictor(self._slopes(rows), parameters[..., count:])
        goal = self.simulate(key, rows, eta, hazards)[..., None]
        return jnp.clip((goal - before) / hazards, 0.0, np.append(widths, np.inf)).sum(-1)


def _increasing(breaks: tuple[float, ...]) -> np.ndarray:
    times = np.asarray(checked(breaks, "A break", 0, 1e300))
    if np.any(np.diff(times) <= 0):
        raise JaxpostError(
            f"breaks must be increasing times or a number of intervals, not {breaks}."
        )
    return times[times > 0]


def _quantiles(intervals: int, studies: Sequence[Rows]) -> np.ndarray:
    """Breaks with equally many events between them."""
    if not studies:
        raise JaxpostError("Give the breaks as times, since there is no history to place them.")
    if intervals < 1:
        raise JaxpostError(f"breaks must be at least 1 interval, not {intervals}.")
    limits.COLUMNS.check(intervals, "The baseline hazard")
    # The current study decides if it can, so that it informs every interval without borrowing.
    for chosen in (studies[:1], studies):
        times = np.concatenate([rows.y[(rows.event > 0) & (rows.weight > 0)] for rows in chosen])
        if len(times):
            cuts = np.unique(
                np.quantile(times, np.arange(1, intervals) / intervals, method="lower")
            )
            return cuts[(cuts > 0) & (cuts < times.max())]
    return np.zeros(0)


class PiecewiseLikelihood(Rowwise):
    """A function of each interval's log hazard, and then of the slopes.

    It equals that of the rows split by interval, but takes one exponential for each subject.
    """

    breaks: Values

    def log_value(self, x: Array) -> Array:
        return self.totals(self.rows, x[None])[0]

    def totals(self, rows: Rows, points: Array) -> Array:
        edges = xp.concatenate([xp.zeros(1), self.breaks, xp.full(1, np.inf)], dtype=points.dtype)
        time, events, count = rows.y[:, None], rows.weight * rows.event, len(edges) - 1
        exposure = rows.weight[:, None] * (xp.clip(time, edges[:-1], edges[1:]) - edges[:-1])
        interval = (time > self.breaks).sum(1, keepdims=True) == np.arange(count)
        log_hazards, slopes = points[:, :count], points[:, count:]
        linear = log_hazards @ (events @ interval) + linear_total(events, rows, slopes)
        # Columns far from 0 make one factor overflow, and the other vanish.
        shares = xp.where(events.sum() > 0, events, rows.weight)
        shares = shares / xp.maximum(shares.sum(), 1e-300)
        center, shift = shares @ rows.x, shares @ rows.offset
        level = slopes @ center + shift
        relative = rows._replace(x=rows.x - center, offset=rows.offset - shift)

        def at_risk(dtype: DTypeLike) -> Array:
            times, own = exposure.T.astype(dtype), in_precision(relative, dtype)
            power, log = quickest_base()
            found = over_predictors(lambda eta, _: (times @ power(eta)).T, own, slopes, 1 / log)
            return found.astype(points.dtype)

        totals = first = at_risk(rows.x.dtype)
        if rows.x.dtype != points.dtype:
            spoilt = anywhere((events.sum() > _MOST_ROUGH_EVENTS) | ~xp.isfinite(first))
            totals = cond(spoilt, lambda: at_risk(points.dtype), lambda: first)
        return linear - xp.einsum("nk,nk->n", totals, xp.exp(log_hazards + level[:, None]))

    def roughened(self, near: Array) -> Term:
        return InFloat32.of(self, near, len(self.breaks) + 1)

    @property
    def smooth(self) -> bool:
        return True

    @property
    def layout(self) -> Layout:
        return Layout.array(self.breaks.shape[-1] + 1 + self.rows.x.shape[-1])


def _split(rows: Rows, breaks: np.ndarray) -> Rows:
    """Columns for the intervals come first. Intervals that a subject never reaches weigh 0."""
    xp, count = namespace(rows), len(breaks) + 1
    width = count + rows.x.shape[-1]
    limits.COORDINATES.check(width, "The parameter, with a hazard for each interval,")
    limits.CELLS.check(len(rows.y) * count * width, "The design matrix, split by intervals,")
    starts, ends = np.append(0.0, breaks), np.append(breaks, np.inf)
    time = rows.y[:, None]
    reached = (time > starts) | (starts == 0)
    x = xp.hstack([np.tile(np.eye(count), (len(time), 1)), xp.repeat(rows.x, count, 0)])
    return Rows(
        x,
        (xp.clip(time, starts, ends) - starts).ravel(),
        xp.repeat(rows.trials, count),
        (rows.event[:, None] * (time <= ends)).ravel(),
        xp.repeat(rows.offset, count),
        (rows.weight[:, None] * reached).ravel(),
    )
