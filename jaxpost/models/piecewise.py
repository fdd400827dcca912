"""A piecewise exponential model is an exponential one with a row for each interval at risk."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families import TO_BASE_2, in_precision, linear_total, over_predictors
from jaxpost.models.glm import Rough, Rowwise
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import anywhere, cond, xp
from jaxpost.runtime.boundary import Values, checked, namespace
from jaxpost.tables.rows import Rows

# Rounding in float32 grows with the events.
_MOST_ROUGH_EVENTS = 1e5


def choose_breaks(breaks: Any, studies: Sequence[Rows]) -> np.ndarray:
    """The given times at which the hazard changes, or quantiles of the events' times."""
    if not isinstance(breaks, int):
        times = np.atleast_1d(checked(breaks, "A break", 0, 1e300))
        if times.ndim != 1 or np.any(np.diff(times) <= 0):
            raise JaxpostError(
                f"breaks must be increasing times or a number of intervals, not {breaks}."
            )
        return times[times > 0]
    if breaks < 1:
        raise JaxpostError(f"breaks must be at least 1 interval, not {breaks}.")
    limits.COLUMNS.check(breaks, "The baseline hazard")
    # The current study decides if it can, so that it informs every interval without borrowing.
    for chosen in (studies[:1], studies):
        times = np.concatenate([rows.y[(rows.event > 0) & (rows.weight > 0)] for rows in chosen])
        if len(times):
            cuts = np.unique(np.quantile(times, np.arange(1, breaks) / breaks, method="lower"))
            return cuts[(cuts > 0) & (cuts < times.max())]
    return np.zeros(0)


def interval_names(breaks: np.ndarray) -> tuple[str, ...]:
    edges = [0, *breaks, np.inf]
    return tuple(f"log hazard({a:.4g}, {b:.4g}]" for a, b in itertools.pairwise(edges))


class PiecewiseLikelihood(Rowwise):
    """A function of each interval's log hazard, and then of the slopes.

    It equals that of `split_rows`, with one exponential for each subject and not for each row.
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

        def at_risk(dtype: Any) -> Array:
            times, own = exposure.T.astype(dtype), in_precision(relative, dtype)
            found = over_predictors(lambda eta, _: (times @ xp.exp2(eta)).T, own, slopes, TO_BASE_2)
            return found.astype(points.dtype)

        totals = first = at_risk(rows.x.dtype)
        if rows.x.dtype != points.dtype:
            spoilt = anywhere((events.sum() > _MOST_ROUGH_EVENTS) | ~xp.isfinite(first))
            totals = cond(spoilt, lambda: at_risk(points.dtype), lambda: first)
        return linear - xp.einsum("nk,nk->n", totals, xp.exp(log_hazards + level[:, None]))

    def roughened(self, near: Array) -> Term:
        return Rough.of(self, near, len(self.breaks) + 1)

    @property
    def layout(self) -> Layout:
        return Layout.array(self.breaks.shape[-1] + 1 + self.rows.x.shape[-1])


def split_rows(rows: Rows, breaks: np.ndarray) -> Rows:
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


def simulate_times(key: Array, log_hazards: Array, eta: Array, breaks: np.ndarray) -> Array:
    """Invert the cumulative hazard. `log_hazards` has the intervals where `eta` has the rows."""
    hazards = jnp.exp(log_hazards)[..., None, :]
    widths = np.diff(np.append(0.0, breaks))
    before = jnp.cumsum(hazards[..., :-1] * widths, -1)
    before = jnp.concatenate([jnp.zeros_like(hazards[..., :1]), before], -1)
    goal = (jax.random.exponential(key, eta.shape) * jnp.exp(-eta))[..., None]
    return jnp.clip((goal - before) / hazards, 0.0, np.append(widths, np.inf)).sum(-1)
