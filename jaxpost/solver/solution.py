"""The answer at each radius, and how it is assembled from a batch of segments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxpost.arrays import xp
from jaxpost.densities.distribution import Distribution
from jaxpost.engines.family import Segment
from jaxpost.engines.tables import along
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import pad_batch, sweep
from jaxpost.numerics.boundary import derived, lazy
from jaxpost.numerics.chebyshev import Sample
from jaxpost.numerics.module import Module
from jaxpost.solver.radius import CLOSED_FORM_COST, Point, locate
from jaxpost.status import Status, first, unless, void


class Solution(Module):
    """The density nearest to g within each radius of h: f ∝ g^(1-η) h^η.

    Every array has the shape of the radii broadcast against the densities' batch.

    Attributes:
        eta: the exponent of h. It is exactly 1 at r = 0 and exactly 0 from r* on; so when
            g = h it is 0. There its derivatives are 0.
        r: the radius.
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        error: an estimate of the absolute error of `eta`.
    """

    eta: Array
    r: Array
    status: Array
    error: Array
    _t: Array
    _source: Segment | Callable[[], Segment]
    """The segments, or a pytree that makes them again where that is cheaper than to keep them."""

    @property
    def _segment(self) -> Segment:
        if isinstance(self._source, Segment):
            return self._source
        segment = self._source()
        return pad_batch(segment, segment.batch_shape, self.status.ndim)

    def _suits_host(self) -> bool:
        source = self._source
        return isinstance(source, Segment) and source._suits_host(self.status.shape)

    @property
    def ok(self) -> Array:
        """Whether each member has an answer."""
        return self.status == 0

    @derived
    def lam(self) -> Array:
        """The Lagrange multiplier η / (1 - η), which is minus the slope of `divergence` in r."""
        at_center = self._t == 0
        return xp.where(at_center, np.inf, self.eta / xp.where(at_center, 1.0, self._t))

    @derived
    def r_star(self) -> Array:
        """KL(g‖h), the radius from which f is g. NaN if draws or nodes cannot reach that far."""
        return xp.broadcast_to(r_star(self._segment.completed()), self.eta.shape)

    @derived
    def distance(self) -> Array:
        """KL(f‖h): r, unless the constraint is slack."""
        ends = self._segment.ends
        return void(xp.minimum(self.r, ends.r_min + ends.span), self.status)

    @lazy
    def slack(self) -> Array:
        """Whether the path ends before the radius is used up."""
        return self.r > self.distance

    @derived
    def divergence(self) -> Array:
        """KL(f‖g), the quantity that is minimized."""

        def sample(segment: Segment, t: Array, eta: Array) -> Sample:
            value = segment.objective(t, eta)[..., None]
            scale = segment.precision * xp.maximum(hold(value), 1e-2)
            return Sample(value, scale, 20 * scale * segment.follows, (xp.zeros(()), xp.int32(0)))

        def members(segment: Segment, points: tuple[Array, Array]) -> Array:
            return along(sample, segment, segment, *points)[0][:, 0]

        return _sweep(members, self._segment.completed(), (self._t, self.eta), self.eta.shape)

    @derived
    def posterior(self) -> Distribution:
        """The solution f itself."""
        return self._segment.posterior(self._t, self.eta)

    def __repr__(self) -> str:
        return f"Solution(eta={self.eta}, r={self.r}, ok={self.ok})"


def r_star(segment: Segment) -> Array:
    ends = segment.ends
    return void(ends.r_star, first(ends.status, ends.far_status))


def at_radius(segment: Segment, r: Array) -> Solution:
    return _assemble(segment, r, _sweep(locate, segment, r, r.shape))


def at_fraction(segment: Segment, fraction: Array) -> Solution:
    ends = segment.ends
    finite = xp.isfinite(ends.r_star)
    status = first(
        unless((fraction >= 0) & (fraction <= 1), Status.INVALID_RADIUS),
        ends.status,
        ends.far_status,
        unless(finite, Status.INFINITE_R_STAR),
    )
    r = fraction * xp.where(finite, ends.r_star, 1.0)
    point = _sweep(locate, segment, r, r.shape)
    return _assemble(segment, r, point._replace(status=first(status, point.status)))


def at_eta(segment: Segment, eta: Array) -> Solution:
    def sample(segment: Segment, t: Array, eta: Array) -> Sample:
        probe = segment.probe(t, eta)
        value = probe.divergence[..., None]
        scale = segment.precision * xp.maximum(hold(value), 1e-2)
        noise = (probe.error * hold(t) * probe.variance * segment.follows)[..., None]
        return Sample(value, scale, hold(noise), (probe.error, probe.status))

    def members(segment: Segment, eta: Array) -> tuple[Array, Point]:
        valid = (eta >= 0) & (eta <= 1)
        safe = xp.where(valid, eta, 0.5)
        divergence, error, status = along(sample, segment, segment, 1 - safe, safe)
        status = first(unless(valid, Status.INVALID_WEIGHT), segment.ends.status, status)
        r = segment.ends.r_min + xp.where(divergence[:, 0] < 0, 0.0, divergence[:, 0])
        return void(r, status, eta), Point(1 - eta, eta, error, status)

    return _assemble(segment, *_sweep(members, segment, eta, eta.shape))


def _sweep(fn: Callable[..., Any], segment: Segment, values: Any, shape: tuple[int, ...]) -> Any:
    cost, elementwise = segment.cost or CLOSED_FORM_COST, segment.elementwise
    return sweep(fn, segment, segment.batch_shape, values, shape, cost, elementwise=elementwise)


def _assemble(segment: Segment, r: Array, point: Point) -> Solution:
    status = point.status
    inputs = (r, segment.ends.span) if segment.cost else (r,)
    t, eta = (void(x, status, *inputs) for x in (point.t, point.eta))
    padded = pad_batch(segment, segment.batch_shape, status.ndim)
    return Solution(eta, xp.broadcast_to(r, status.shape), status, point.error, t, padded)
