"""Find modes and the scale around each, from many starts at once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.runtime.arrays import each, fori_loop, inverse, put, select, while_loop, xp
from jaxpost.runtime.batching import broadcast_batch, take

LogDensity = Callable[[Array], Array]

_MAX_STEPS = 150
_MAX_STALLS = 6
_MAX_SCOUTINGS = 3
_STEP_LENGTHS = 2.0 ** np.array([0, 4, 2, 1, -1, -2, -4, -7, -11, -17, -25])
_PROBE_LENGTHS = 2.0 ** np.arange(-44, 45, 2)


class Surface(NamedTuple):
    """A log density, as a search sees it. Each search has one row of the leading axis."""

    heights: Callable[[Array], Array]
    """From points of shape (search, ..., size). It is -inf wherever it is not finite."""
    expand: Callable[[Array, Array], tuple[Array, Array]]
    """`slope_and_curvature`, from a center and a scale for each search."""

    @classmethod
    def of(cls, fn: LogDensity) -> "Surface":
        """For traced code."""
        heights = jax.numpy.vectorize(lambda x: or_lowest(fn(x)), signature="(d)->()")
        return cls(heights, jax.vmap(functools.partial(slope_and_curvature, fn)))


class Peak(NamedTuple):
    """A Laplace approximation, `center + scale @ z` for standard normal z, or a batch of them."""

    center: Array
    scale: Array
    height: Array
    found: Array

    @property
    def log_volume(self) -> Array:
        return xp.linalg.slogdet(self.scale)[1]

    def aligned(self, order: Array | np.ndarray) -> "Peak":
        """One peak, turned so that the kth coordinate of `order` depends on z[: k + 1] alone."""
        upper = xp.linalg.qr(self.scale[order].T, mode="r")
        return self._replace(scale=(upper.T * xp.sign(xp.diag(upper)))[xp.argsort(order)])

    def whiten(self, x: Array) -> Array:
        """Standard coordinates of the points x, which have shape (count, size)."""
        return (x - self.center[..., None, :]) @ inverse(self.scale).mT


def or_lowest(value: Array) -> Array:
    return xp.where(xp.isfinite(value), value, -np.inf)


def slope_and_curvature(fn: LogDensity, center: Array, scale: Array) -> tuple[Array, Array]:
    """The gradient and negative Hessian at `center`, along the columns of `scale`."""
    origin = xp.zeros_like(center)
    slope, along = jax.linearize(jax.grad(lambda z: fn(center + scale @ z)), origin)
    return slope, -jax.vmap(along)(xp.eye(len(center)))


class _Ascent(NamedTuple):
    peak: Peak
    stretch: Array
    """What the scale is multiplied by before the next step."""
    stalls: Array
    """How many steps in a row have gained too little."""

    @property
    def moving(self) -> Array:
        return ~self.peak.found & (self.stalls < _MAX_STALLS)


class _Climb(NamedTuple):
    ascent: _Ascent
    steps: int


def climb(
    surface: Surface, starts: Array, scale: Array, *, smooth: bool, gain: float = 1e-5
) -> Peak:
    """Maximize by Newton's method, whitening again at each step so that units do not matter.

    If the surface is known to be `smooth`, a curvature that never settles means that there is no
    peak. Otherwise it may mean a kink or a flat top, and the scale is measured instead. A step
    that gains less than `gain` is the last.

    Heights cost far less than a Hessian, so each step tries many lengths and takes the best.
    """
    count, size = starts.shape
    scales = xp.broadcast_to(scale, (count, size, size))
    heights = xp.full(count, -np.inf) if smooth else surface.heights(starts)
    first = _Ascent(
        Peak(starts, scales, heights, xp.zeros(count, bool)), xp.ones(count), xp.zeros(count, int)
    )

    def unfinished(state: _Climb) -> Array:
        return state.ascent.moving.any() & (state.steps < _MAX_STEPS)

    def advance(state: _Climb) -> _Climb:
        new = _step(surface, state.ascent, smooth=smooth, least_gain=gain)
        return _Climb(select(state.ascent.moving, new, state.ascent), state.steps + 1)

    peak = while_loop(unfinished, advance, _Climb(first, 0)).ascent.peak
    peak = peak._replace(found=peak.found & xp.isfinite(peak.height))
    return _reject_plateau(surface, peak) if smooth else _measure_scale(surface, peak)


def _step(surface: Surface, ascent: _Ascent, *, smooth: bool, least_gain: float) -> _Ascent:
    peak, stalls = ascent.peak, ascent.stalls
    scale = peak.scale * ascent.stretch[:, None, None]
    slope, curvature = surface.expand(peak.center, scale)
    slope = xp.where(xp.isfinite(slope), slope, 0.0)
    usable = xp.isfinite(curvature).all((1, 2), keepdims=True)
    bends, axes = xp.linalg.eigh(xp.where(usable, curvature, xp.eye(slope.shape[1])))
    # Below 1e-12 of the largest, an eigenvalue is rounding error.
    floor = xp.maximum(1e-4, 1e-12 * xp.abs(bends).max(1, keepdims=True))
    widths = xp.maximum(xp.abs(bends), floor) ** -0.5
    scale = scale @ axes * widths[:, None]
    step = widths * (slope[:, None] @ axes)[:, 0]
    step = step + xp.where(bends < -floor, xp.where(step < 0, -1.0, 1.0), 0.0)  # Leave a saddle.
    move = (scale @ step[..., None])[..., 0]
    heights = surface.heights(peak.center[:, None] + _STEP_LENGTHS[:, None] * move[:, None])
    length, height = xp.asarray(_STEP_LENGTHS)[heights.argmax(1)], heights.max(1)
    gain = height - peak.height
    stalled = ~(gain > least_gain)
    settled = xp.all((bends > 0.5) & (bends < 2), 1)
    found = stalled & (settled | ((stalls >= 1) & (not smooth)))
    center = select(gain > 0, peak.center + length[:, None] * move, peak.center)
    peak = Peak(center, scale, xp.maximum(height, peak.height), found)
    # Where the Hessian says nothing, the step that worked is the best guess of the scale.
    return _Ascent(peak, xp.where(stalled, 1.0, xp.sqrt(length)), xp.where(stalled, stalls + 1, 0))


def _reject_plateau(surface: Surface, peak: Peak) -> Peak:
    """A flat stretch beside a cliff, as under separation, stops the climb but is no peak."""
    offsets = 1e-4 * xp.concatenate([peak.scale.mT, -peak.scale.mT], 1)
    level = surface.heights(peak.center[:, None] + offsets).min(1) > peak.height - 1
    return peak._replace(found=peak.found & level)


def _measure_scale(surface: Surface, peak: Peak) -> Peak:
    """Stretch each axis until the density falls along it as a standard normal's does."""

    def length(axis: Array) -> tuple[Array, Array]:
        offsets = np.outer([-1, 1], _PROBE_LENGTHS)[..., None] * axis[:, None, None]
        drops = peak.height[:, None, None] - surface.heights(peak.center[:, None, None] + offsets)
        mean = xp.maximum(drops, 0.0).mean(1)
        last = xp.maximum(xp.argmax(mean > 1, 1) - 1, 0)
        drop = xp.take_along_axis(mean, last[:, None], 1)[:, 0]
        found = xp.asarray(_PROBE_LENGTHS)[last] * xp.minimum((2 * drop) ** -0.5, 2)
        return found, xp.all(drops[..., -1] > 1, 1)

    lengths, falls = each(length, xp.moveaxis(peak.scale, -1, 0))
    return peak._replace(scale=peak.scale * lengths.T[:, None], found=peak.found & falls.all(0))


class _Scouting(NamedTuple):
    peaks: Peak
    best: Peak
    rounds: Array
    better: Array


def explore(surface: Surface, starts: Array) -> Peak:
    """Climb from each start, and then from points scattered around the highest peak so far."""
    size = starts.shape[1]
    directions = np.random.default_rng(0).normal(size=(4, 1 if size == 1 else 3, size))
    directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    offsets = (np.array([6, 25, 200, 1e4])[:, None, None] * directions).reshape(-1, size)
    offsets = np.concatenate([0 * offsets[:1], offsets, -offsets])

    def scout(state: _Scouting) -> _Scouting:
        old = state.best
        peaks = climb(surface, old.center + offsets @ old.scale.T, old.scale, smooth=False)
        best = _highest(peaks)
        return _Scouting(peaks, best, state.rounds + 1, best.height > old.height + 1e-3)

    given = climb(surface, starts, xp.eye(size), smooth=False)
    best = _highest(given)
    first = _Scouting(broadcast_batch(best, (), (len(offsets),)), best, xp.array(0), xp.array(True))
    found = while_loop(lambda s: s.better & (s.rounds < _MAX_SCOUTINGS), scout, first).peaks
    return jax.tree.map(lambda *xs: xp.concatenate(xs), given, found)


def _highest(peaks: Peak) -> Peak:
    return take(peaks, xp.argmax(peaks.height))


class Modes(NamedTuple):
    peaks: Peak
    """From the highest down. Those from `used` on repeat the first."""
    used: Array
    missed: Array
    """Whether there were more than would fit."""


class _Sifting(NamedTuple):
    modes: Modes
    rank: Array
    """Each peak's height, or -inf once it is ruled out."""


def distinct(surface: Surface, peaks: Peak, most: int, negligible: float) -> Modes:
    """The separate peaks that hold more than a `negligible` share of the mass."""
    best = _highest(peaks)
    mass = or_lowest(xp.where(peaks.found & best.found, peaks.height + peaks.log_volume, -np.inf))
    rank = xp.where(mass > mass.max() + np.log(negligible), peaks.height, -np.inf)
    whiteners = inverse(peaks.scale)

    def unfinished(state: _Sifting) -> Array:
        return state.modes.missed & (state.modes.used < most)

    def keep(state: _Sifting) -> _Sifting:
        modes, rank = state.modes, state.rank
        peak = take(peaks, xp.argmax(rank))
        gaps = (peak.center - peaks.center)[:, None]
        along = peaks.center[:, None] + np.array([0.02, 0.2, 0.5, 0.8])[:, None] * gaps
        valley = surface.heights(along).min(1) < peaks.height - 0.01
        rank = xp.where(valley & (((gaps @ whiteners.mT) ** 2).sum((1, 2)) > 9), rank, -np.inf)
        kept = put(modes.peaks, modes.used, peak)
        return _Sifting(Modes(kept, modes.used + 1, xp.any(rank > -np.inf)), rank)

    none = Modes(broadcast_batch(best, (), (most,)), xp.array(0), xp.any(rank > -np.inf))
    modes = while_loop(unfinished, keep, _Sifting(none, rank)).modes
    return modes._replace(used=xp.maximum(modes.used, 1))


class Polished(NamedTuple):
    mode: Array
    covariance: Array
    """The inverse of the negative Hessian."""


def polish(surface: Surface, peak: Peak) -> Polished:
    """One mode to rounding error, differentiable in the surface."""

    def step(_: object, state: Polished) -> Polished:
        slope, curvature = take(surface.expand(state.mode[None], peak.scale[None]), 0)
        covariance = inverse(curvature)
        move = covariance @ slope
        # At a kink or a bound, Newton has nothing to add.
        mode = xp.where(xp.abs(move).max() < 0.1, state.mode + peak.scale @ move, state.mode)
        return Polished(mode, peak.scale @ covariance @ peak.scale.T)

    return fori_loop(0, 3, step, Polished(peak.center, peak.scale))
