"""Find a mode and the scale around it. Nothing here is differentiated."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.numerics.batching import take

LogDensity = Callable[[Array], Array]

_MAX_STEPS = 150
_MAX_STALLS = 6
_STEP_LENGTHS = 2.0 ** np.array([0, 4, 2, 1, -1, -2, -4, -7, -11, -17, -25])
_PROBE_LENGTHS = 2.0 ** np.arange(-44, 45, 2)


class Peak(NamedTuple):
    """A Laplace approximation: `center + scale @ z` for standard normal z."""

    center: Array
    scale: Array
    height: Array
    found: Array

    @property
    def log_volume(self) -> Array:
        return jnp.linalg.slogdet(self.scale)[1]

    def aligned(self, first: Array | int = 0) -> "Peak":
        """The same approximation, turned so that coordinate `first` depends on z[0] alone."""
        upper = jnp.linalg.qr(jnp.roll(self.scale, -first, 0).T, mode="r")
        return self._replace(scale=jnp.roll(upper.T * jnp.sign(jnp.diag(upper)), first, 0))

    def whiten(self, x: Array) -> Array:
        """Standard coordinates of the points x, which have shape (count, dimension)."""
        return (x - self.center) @ jnp.linalg.inv(self.scale).T


def _or_lowest(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def slope_and_curvature(fn: LogDensity, center: Array, scale: Array) -> tuple[Array, Array]:
    """The gradient and negative Hessian at `center`, along the columns of `scale`."""
    origin = jnp.zeros_like(center)
    slope, along = jax.linearize(jax.grad(lambda z: fn(center + scale @ z)), origin)
    return slope, -jax.vmap(along)(jnp.eye(len(center)))


def climb(fn: LogDensity, start: Array, scale: Array, *, smooth: bool) -> Peak:
    """Maximize by Newton's method, whitening again at each step so that units do not matter.

    If `fn` is known to be `smooth`, a curvature that never settles means that there is no peak.
    Otherwise it may mean a kink or a flat top, and the scale is measured instead.
    """

    def unfinished(state: tuple[Peak, Array, Array, Array]) -> Array:
        peak, _, count, stalls = state
        return ~peak.found & (count < _MAX_STEPS) & (stalls < _MAX_STALLS)

    def advance(state: tuple[Peak, Array, Array, Array]) -> tuple[Peak, Array, Array, Array]:
        peak, stretch, count, stalls = state
        slope, curvature = slope_and_curvature(fn, peak.center, peak.scale * stretch)
        slope = jnp.where(jnp.isfinite(slope), slope, 0.0)
        usable = jnp.isfinite(curvature).all()
        bends, axes = jnp.linalg.eigh(jnp.where(usable, curvature, jnp.eye(len(start))))
        # Below 1e-12 of the largest, an eigenvalue is rounding error.
        floor = jnp.maximum(1e-4, 1e-12 * jnp.abs(bends).max())
        widths = jax.lax.rsqrt(jnp.maximum(jnp.abs(bends), floor))
        scale = peak.scale * stretch @ axes * widths
        step = widths * (slope @ axes)
        step += jnp.where(bends < -floor, jnp.where(step < 0, -1.0, 1.0), 0.0)  # Leave a saddle.
        points = peak.center + _STEP_LENGTHS[:, None] * (scale @ step)
        heights = _or_lowest(jax.vmap(fn)(points))
        best = jnp.argmax(heights)
        gain = heights[best] - peak.height
        stalled = ~(gain > 1e-5)
        settled = jnp.all((bends > 0.5) & (bends < 2))
        found = stalled & (settled | ((stalls >= 1) & (not smooth)))
        center = jnp.where(gain > 0, points[best], peak.center)
        peak = Peak(center, scale, jnp.maximum(heights[best], peak.height), found)
        # Where the Hessian says nothing, the step that worked is the best guess of the scale.
        stretch = jnp.where(stalled, 1.0, jnp.sqrt(jnp.asarray(_STEP_LENGTHS)[best]))
        return peak, stretch, count + 1, jnp.where(stalled, stalls + 1, 0)

    peak = Peak(start, scale, jnp.array(-jnp.inf), jnp.array(False))
    if not smooth:
        peak = peak._replace(height=_or_lowest(fn(start)))
    peak = jax.lax.while_loop(
        unfinished, advance, (peak, jnp.array(1.0), jnp.array(0), jnp.array(0))
    )[0]
    peak = peak._replace(found=peak.found & jnp.isfinite(peak.height))
    return _reject_plateau(fn, peak) if smooth else _measure_scale(fn, peak)


def _reject_plateau(fn: LogDensity, peak: Peak) -> Peak:
    """Under separation the climb can stop where gains round to 0, a hair from a cliff in sds."""
    offsets = 1e-4 * jnp.concatenate([peak.scale.T, -peak.scale.T])
    level = _or_lowest(jax.vmap(fn)(peak.center + offsets)).min() > peak.height - 1
    return peak._replace(found=peak.found & level)


def _measure_scale(fn: LogDensity, peak: Peak) -> Peak:
    """Stretch each axis until the density falls along it as a standard normal's does."""

    def length(axis: Array) -> tuple[Array, Array]:
        offsets = np.outer([-1, 1], _PROBE_LENGTHS)[..., None] * axis
        drops = peak.height - _or_lowest(jax.vmap(jax.vmap(fn))(peak.center + offsets))
        mean = jnp.maximum(drops, 0.0).mean(0)
        last = jnp.maximum(jnp.argmax(mean > 1) - 1, 0)
        found = jnp.asarray(_PROBE_LENGTHS)[last] * jnp.minimum(jax.lax.rsqrt(2 * mean[last]), 2)
        return found, jnp.all(drops[:, -1] > 1)

    lengths, falls = jax.lax.map(length, peak.scale.T)
    return peak._replace(scale=peak.scale * lengths, found=peak.found & falls.all())


def explore(fn: LogDensity, starts: Array) -> Peak:
    """Climb from each start, and then from points scattered around the highest peak so far."""
    given, size = starts.shape
    directions = np.random.default_rng(0).normal(size=(4, 1 if size == 1 else 3, size))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    offsets = (np.array([6, 25, 200, 1e4])[:, None, None] * directions).reshape(-1, size)
    plan = jnp.concatenate([starts, offsets, -offsets])

    def scout(best: Peak, job: tuple[Array, Array]) -> tuple[Peak, Peak]:
        is_given, point = job
        start = jnp.where(is_given, point, best.center + best.scale @ point)
        peak = climb(fn, start, jnp.where(is_given, jnp.eye(size), best.scale), smooth=False)
        return choose(peak.height > best.height + 1e-3, peak, best), peak

    nowhere = Peak(starts[0], jnp.eye(size), jnp.array(-jnp.inf), jnp.array(False))
    return jax.lax.scan(scout, nowhere, (jnp.arange(len(plan)) < given, plan))[1]


def distinct(fn: LogDensity, peaks: Peak, count: int, negligible: float) -> tuple[Peak, Array]:
    """The `count` highest separate peaks, repeated if there are fewer.

    Also says whether any other peak holds more than a `negligible` share of the mass.
    """
    best = take(peaks, jnp.argmax(peaks.height))
    mass = _or_lowest(jnp.where(peaks.found, peaks.height + peaks.log_volume, -jnp.inf))
    rank = jnp.where(mass > mass.max() + np.log(negligible), peaks.height, -jnp.inf)

    def keep(rank: Array, _: None) -> tuple[Array, Peak]:
        index = jnp.argmax(rank)
        peak = choose((rank[index] > -jnp.inf) & best.found, take(peaks, index), best)
        along = peaks.center + np.array([0.02, 0.2, 0.5, 0.8])[:, None, None] * (
            peak.center - peaks.center
        )
        valley = _or_lowest(jax.vmap(jax.vmap(fn))(along)).min(0) < peaks.height - 0.01
        gaps = jnp.linalg.solve(peaks.scale, (peak.center - peaks.center)[..., None])
        return jnp.where(valley & ((gaps**2).sum((1, 2)) > 9), rank, -jnp.inf), peak

    rank, kept = jax.lax.scan(keep, rank, length=count)
    return kept, jnp.any(rank > -jnp.inf) & best.found


def choose(condition: Array, first: Peak, second: Peak) -> Peak:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def polish(fn: LogDensity, peak: Peak) -> tuple[Array, Array]:
    """The mode to rounding error, differentiable in what `fn` captures, and the inverse Hessian."""

    def step(center: Array, _: None) -> tuple[Array, Array]:
        slope, curvature = slope_and_curvature(fn, center, peak.scale)
        covariance = jnp.linalg.inv(curvature)
        move = covariance @ slope
        # At a kink or a bound, Newton has nothing to add.
        center = jnp.where(jnp.abs(move).max() < 0.1, center + peak.scale @ move, center)
        return center, peak.scale @ covariance @ peak.scale.T

    center, covariances = jax.lax.scan(step, peak.center, length=3)
    return center, covariances[-1]
