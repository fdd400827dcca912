"""The answer at each radius, and how it is assembled from a batch of paths."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.family import FamilyPath
from jaxpost.engines.tabulation import along
from jaxpost.numerics.chebyshev import Sample
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import pad_batch, sweep
from jaxpost.runtime.boundary import derived, lazy
from jaxpost.runtime.module import Module
from jaxpost.solver.radius import CLOSED_FORM_COST, locate
from jaxpost.solver.search import Point
from jaxpost.status import Status, first, unless, void

T = TypeVar("T")
Given = TypeVar("Given")


class Solution(Module):
    """The density nearest to g within each radius of h: f ∝ g^(1-η) h^η.

    Every array has the shape of the radii broadcast against the densities' batch.

    Attributes:
        eta: the exponent of h. It is exactly 1 at r = 0 and exactly 0 from r* on; so when
            g = h it is 0. There its derivatives are 0.
        r: the radius.
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        error: an estimate of the absolute error of `eta`.
        ok: whether the status is 0.
        posterior: f.
        lam: the Lagrange multiplier η / (1 - η).
        r_star: KL(g‖h), the radius from which f is g.
        distance: KL(f‖h).
        divergence: KL(f‖g).
        slack: whether `distance` is less than r.

    Example:
        >>> solution = jp.solve(jp.Normal(1, 1), jp.Normal(0, 1), [0.125, 2])
        >>> print(solution.distance.round(3), solution.divergence.round(3), solution.slack)
        [0.125 0.5  ] [0.125 0.   ] [False  True]
    """

    eta: Array
    r: Array
    status: Array
    error: Array
    _t: Array
    _source: FamilyPath | Callable[[], FamilyPath]
    """The paths, or a pytree that makes them again where that is cheaper than to keep them."""

    @property
    def _path(self) -> FamilyPath:
        if isinstance(self._source, FamilyPath):
            return self._source
        path = self._source()
        return pad_batch(path, path.batch_shape, self.status.ndim)

    def _suits_host(self) -> bool:
        source = self._source
        return isinstance(source, FamilyPath) and source._suits_host(self.status.shape)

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
        return xp.broadcast_to(r_star(self._path.completed()), self.eta.shape)

    @derived
    def distance(self) -> Array:
        """KL(f‖h): r, unless the constraint is slack."""
        path = self._path
        # A divergence that is not monotone may pass above its value at the target.
        end = xp.where(path.monotone or self.eta == 0, path.ends.r_min + path.ends.span, np.inf)
        return void(xp.minimum(self.r, end), self.status)

    @lazy
    def slack(self) -> Array:
        """Whether the path ends before the radius is used up."""
        return self.r > self.distance

    @derived
    def divergence(self) -> Array:
        """KL(f‖g), the quantity that is minimized."""

        def sample(path: FamilyPath, t: Array, eta: Array) -> Sample:
            value = path.objective(t, eta)
            return _sample(path, value, noise=20 * _needed(path, value))

        def members(path: FamilyPath, points: tuple[Array, Array]) -> Array:
            return along(sample, path, path, *points)[0][:, 0]

        return _sweep(members, self._path.completed(), (self._t, self.eta), self.eta.shape)

    @derived
    def posterior(self) -> Distribution:
        """The solution f itself."""
        return self._path.posterior(self._t, self.eta)

    def __repr__(self) -> str:
        return f"Solution(eta={self.eta}, r={self.r}, ok={self.ok})"


def r_star(path: FamilyPath) -> Array:
    ends = path.ends
    return void(ends.r_star, first(ends.status, ends.far_status))


def at_radius(path: FamilyPath, r: Array) -> Solution:
    """Where the divergence first reaches r, or at the target if it never does."""
    return _assemble(path, r, _sweep(locate, path, r, r.shape))


def at_fraction(path: FamilyPath, fraction: Array) -> Solution:
    ends = path.ends
    finite = xp.isfinite(ends.r_star)
    status = first(
        unless((fraction >= 0) & (fraction <= 1), Status.INVALID_RADIUS),
        ends.status,
        ends.far_status,
        unless(finite, Status.INFINITE_R_STAR),
    )
    r = fraction * xp.where(finite, ends.r_star, 1.0)
    point = _sweep(locate, path, r, r.shape)
    return _assemble(path, r, point._replace(status=first(status, point.status)))


def at_eta(path: FamilyPath, eta: Array) -> Solution:
    def sample(path: FamilyPath, t: Array, eta: Array) -> Sample:
        probe = path.probe(t, eta)
        noise = probe.error * xp.abs(probe.slope)
        return _sample(path, probe.divergence, noise=noise, extra=(probe.error, probe.status))

    def members(path: FamilyPath, eta: Array) -> tuple[Array, Point]:
        divergence, error, status = _at_exponents(sample, path, eta)
        r = path.ends.r_min + xp.where(divergence < 0, 0.0, divergence)
        return void(r, status, eta), Point(1 - eta, eta, error, status)

    return _assemble(path, *_sweep(members, path, eta, eta.shape))


def log_overlap(path: FamilyPath, eta: Array) -> tuple[Array, Array]:
    """log ∫ g^(1-η) h^η, and a status."""

    def sample(path: FamilyPath, t: Array, eta: Array) -> Sample:
        value, error, status = path.overlap(t, eta)
        found = _sample(path, value, noise=error, extra=(error, status))
        return found._replace(wanted=xp.full(1, path.precision))

    def members(path: FamilyPath, eta: Array) -> tuple[Array, Array]:
        value, _, status = _at_exponents(sample, path, eta)
        return void(value, status, eta), status

    return sweep(members, path, path.batch_shape, eta, eta.shape, path.cost)


def _needed(path: FamilyPath, divergence: Array) -> Array:
    """The accuracy that a table of a divergence needs: relative, unless it is small."""
    return path.precision * xp.maximum(hold(divergence), 1e-2)


def _sample(
    path: FamilyPath, value: Array, *, noise: Array, extra: tuple[Array, Array] | None = None
) -> Sample:
    """A value for a table. Its `noise` makes it rough only where the nodes move along the path."""
    value, noise = value[..., None], hold(noise * path.follows)[..., None]
    return Sample(value, _needed(path, value), noise, extra or (xp.zeros(()), xp.int32(Status.OK)))


def _at_exponents(
    sample: Callable[[FamilyPath, Array, Array], Sample], path: FamilyPath, eta: Array
) -> tuple[Array, Array, Array]:
    """The value, the error and the status at each of a vector of η that the user gave."""
    valid = (eta >= 0) & (eta <= 1)
    safe = xp.where(valid, eta, 0.5)
    values, error, status = along(sample, path, path, 1 - safe, safe)
    return (
        values[:, 0],
        error,
        first(unless(valid, Status.INVALID_WEIGHT), path.ends.status, status),
    )


def _sweep(
    fn: Callable[[FamilyPath, Given], T], path: FamilyPath, values: Given, shape: tuple[int, ...]
) -> T:
    # A table is of one path, so only monotone ones can be solved side by side.
    cost, elementwise = path.cost or CLOSED_FORM_COST, path.elementwise and path.monotone
    return sweep(fn, path, path.batch_shape, values, shape, cost, elementwise=elementwise)


def _assemble(path: FamilyPath, r: Array, point: Point) -> Solution:
    status = point.status
    inputs = (r, path.ends.span) if path.cost else (r,)
    t, eta = (void(x, status, *inputs) for x in (point.t, point.eta))
    padded = pad_batch(path, path.batch_shape, status.ndim)
    return Solution(eta, xp.broadcast_to(r, status.shape), status, point.error, t, padded)
