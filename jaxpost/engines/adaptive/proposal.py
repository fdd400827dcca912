"""Where scattered nodes go: a map from a standard normal to something like the density.

Few events and rare categories skew a posterior, each along an axis of its own. So the axes are
turned until the density nearly factors over them, and each is bent to the density's profile
there. A pilot run then fits what is left: a shift, a covariance and heavier tails.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.numerics.laplace import Peak, Surface
from jaxpost.numerics.sequences import Scatter
from jaxpost.runtime.arrays import (
    cholesky,
    fori_loop,
    inverse,
    nearest_rotation,
    select,
    softmax,
    special,
    while_loop,
    xp,
)
from jaxpost.runtime.batching import blocked_map

_PROBES, _TURNS = 6, 12
# Where each profile is measured, in sds from the peak, and the normal scores of its knots.
_PROFILE = 2 * np.sinh(np.polyval([1.5, 0, 0, 0, 0, 0, 3.2, 0], np.linspace(-1, 1, 49)))
_SCORES, _SCORE_STEP = np.linspace(-8, 8, 161, retstep=True)
_MAX_PILOTS, _GOOD_PILOT, _POOR_PILOT = 4, 0.7, 0.4


class Bends(NamedTuple):
    """From standard points to the peak's coordinates: the pilot's fit first, and then the knots."""

    tails: Array
    """How much faster than a normal's the radius grows."""
    shift: Array
    mixing: Array
    knots: Array

    @classmethod
    def through(cls, knots: Array) -> "Bends":
        return cls(xp.zeros(()), xp.zeros(len(knots)), xp.eye(len(knots)), knots)

    def __call__(self, standard: Array) -> tuple[Array, Array, Array]:
        """The scores, the points and the log Jacobian, with the nodes on the last axis."""
        size, squares = len(standard), xp.einsum("dn,dn->n", standard, standard)
        log_stretch = self.tails * xp.log((squares + size) / (2 * size))
        log_slope = size * log_stretch + xp.log1p(2 * self.tails * squares / (squares + size))
        scores = self.shift[:, None] + self.mixing @ standard * xp.exp(log_stretch)
        position = (scores - _SCORES[0]) * (1 / _SCORE_STEP)
        cell = xp.clip(position, 0, len(_SCORES) - 2).astype(int)
        index = cell + (len(_SCORES) - 1) * np.arange(size)[:, None]
        rises = xp.diff(self.knots)
        lefts = self.knots[:, :-1] - rises * np.arange(len(_SCORES) - 1)
        points = lefts.ravel()[index] + rises.ravel()[index] * position
        log_slope = log_slope + xp.log(rises / _SCORE_STEP).ravel()[index].sum(0)
        return scores, points, log_slope + xp.log(xp.diag(self.mixing)).sum()


def turn(surface: Surface, peak: Peak) -> Peak:
    """The peak with axes on which the curvature stays diagonal, as nearly as any do."""
    size = len(peak.center)
    steps = 0.7 * np.random.default_rng(0).normal(size=(_PROBES, size))
    centers = peak.center + np.concatenate([steps, -steps]) @ peak.scale.T
    curvatures = surface.expand(centers, xp.broadcast_to(peak.scale, (2 * _PROBES, size, size)))[1]
    changes = curvatures[:_PROBES] - curvatures[_PROBES:]
    changes = xp.where(xp.isfinite(changes), changes, 0.0)
    # One probe that meets a cliff must not drown the others.
    changes = changes / xp.maximum(xp.linalg.norm(changes, axis=(1, 2), keepdims=True), 1.0)

    def improve(_: int, axes: Array) -> Array:
        images = changes @ axes
        pulled = (images * (axes * images).sum(1, keepdims=True)).sum(0)
        return nearest_rotation(pulled + 1e-6 * axes)

    return peak._replace(scale=peak.scale @ fori_loop(0, _TURNS, improve, xp.eye(size)))


def profile(log_density: Callable[[Array], Array], size: int) -> Bends:
    """Bends that make each axis of the peak's coordinates standard normal on its own."""
    points = (np.eye(size)[..., None] * _PROFILE).reshape(size, -1)
    heights = log_density(xp.asarray(points)).reshape(size, -1)
    heights = xp.nan_to_num(heights - heights.max(1, keepdims=True), nan=0.0, neginf=-300.0)
    heights = xp.maximum(heights, -300.0)
    # Between two points the density is taken to be exponential.
    falls = xp.abs(xp.diff(heights)) + 1e-9
    mass = xp.exp(xp.maximum(heights[:, 1:], heights[:, :-1])) * -xp.expm1(-falls) / falls
    mass = mass * np.diff(_PROFILE) / (mass @ np.diff(_PROFILE))[:, None]
    below, above = xp.cumsum(mass, 1)[:, :-1], xp.cumsum(mass[:, ::-1], 1)[:, -2::-1]
    scores = xp.where(below < above, 1.0, -1.0) * special.ndtri(xp.minimum(below, above))
    knots = blocked_map(lambda own: xp.interp(_SCORES, own, _PROFILE[1:-1]), scores, 0)
    return Bends.through(_with_open_tails(knots))


def _with_open_tails(knots: Array) -> Array:
    """Away from its axis the density may reach beyond where the profile ends."""
    rises, middle = xp.diff(knots), len(_SCORES) // 2
    shoulder = round(1.5 / _SCORE_STEP)
    inner = np.clip(np.arange(len(_SCORES) - 1), middle - shoulder, middle + shoulder - 1)
    rises = xp.maximum(xp.maximum(rises, 0.7 * rises[:, inner]), 0.1 * _SCORE_STEP)
    totals = xp.concatenate([0 * knots[:, :1], xp.cumsum(rises, 1)], 1)
    return totals + (knots - totals)[:, middle, None]


class Pilot(NamedTuple):
    """The trial nodes to which the bends are fitted. They also show which other weights suit."""

    values: Array
    log_weights: Array


class _Fitting(NamedTuple):
    bends: Bends
    pilot: Pilot
    rounds: Array
    efficiency: Array


def refit(
    bends: Bends, evaluate: Callable[[Array], tuple[Array, Pilot]], terms: int, *, smooth: bool
) -> tuple[Bends, Pilot]:
    """Match the moments of the scores, until a pilot's weights are even enough.

    `evaluate` gives the log density at points in the peak's coordinates, and its parts there.
    """
    rule = Scatter(len(bends.shift))
    block = rule.block(0)
    standard, log_weights = block.points, block.log_weights
    # A perfect fit would be this efficient.
    best = 1 / (softmax(log_weights - (standard**2).sum(0) / 2) ** 2).sum()

    def advance(state: _Fitting) -> _Fitting:
        scores, points, log_slopes = state.bends(standard)
        heights, pilot = evaluate(points)
        mass = softmax(heights + log_weights + log_slopes)
        pilot = pilot._replace(log_weights=pilot.log_weights + log_weights + log_slopes)
        effective = 1 / (mass @ mass)
        bends = state.bends
        if not smooth:  # A profile through a kink can mislead, and then straight axes do better.
            straight = Bends.through(xp.broadcast_to(_SCORES, bends.knots.shape))
            misled = (state.rounds == 1) & (effective < _POOR_PILOT * best)
            bends, scores = select(misled, (straight, points), (bends, scores))
        bends = _matched(bends, scores, mass, effective)
        return _Fitting(bends, pilot, state.rounds + 1, effective / best)

    nothing = Pilot(xp.zeros((terms, rule.block_length)), xp.zeros(rule.block_length))
    first = _Fitting(bends, nothing, xp.array(0), xp.zeros(()))
    found = while_loop(
        lambda s: (s.efficiency < _GOOD_PILOT) & (s.rounds < _MAX_PILOTS + 2 * (not smooth)),
        advance,
        first,
    )
    # Uneven weights hide how far the tails reach.
    least = xp.where(found.efficiency < (0.0 if smooth else _GOOD_PILOT), 0.25, 0.0)
    return found.bends._replace(tails=xp.maximum(found.bends.tails, least)), found.pilot


def _matched(bends: Bends, scores: Array, mass: Array, effective: Array) -> Bends:
    size, eye = len(scores), xp.eye(len(scores))
    mean = scores @ mass
    offsets = inverse(bends.mixing) @ (scores - mean[:, None])
    change = (offsets * mass) @ offsets.T - eye
    # Each kind of change is kept as far as it stands out from the pilot's noise.
    noise = 2 * min(size / 24, 1) / effective + 10 / effective**2
    diagonal, crossed = change * eye, change * (1 - eye)
    diagonal, crossed = (
        part * xp.maximum(1 - count * noise / ((part**2).sum() + 1e-300), 0.0)
        for part, count in ((diagonal, size), (crossed, size * (size - 1)))
    )
    change = diagonal + crossed
    root = cholesky(eye + change * effective / (effective + size))
    squares = ((inverse(root) @ offsets) ** 2).sum(0)
    spread = xp.sqrt(mass @ (squares / (mass @ squares) - 1) ** 2 * size / 2)
    shift = bends.shift + (mean - bends.shift) * effective / (effective + 5)
    new = Bends(xp.clip(spread - 1, 0.0, 1.0), shift, bends.mixing @ root, bends.knots)
    return select(xp.isfinite(root).all() & xp.isfinite(spread), new, bends)
