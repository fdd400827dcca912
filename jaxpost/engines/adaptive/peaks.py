"""Where the members of a family have their mass: supports, modes and Laplace approximations."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jax import Array

from jaxpost.densities.term import Term, box_of, shear_of, warp_of
from jaxpost.engines.accuracy import Accuracy, Plan
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.warped import Warped
from jaxpost.engines.numerical import Numerical
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Modes, Peak, Surface, climb, distinct, explore, polish
from jaxpost.runtime.arrays import (
    in_use,
    on_host,
    select,
    xp,
)
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless

_MOST_MODES = 8


class PeakedFamily(Numerical):
    """The half of the adaptive engine that searches, and so needs no nodes."""

    starts: Array
    """Points near the modes; NaN if none is known."""
    accuracy: Accuracy = static()
    nearby: Peak | None = None
    """Where searches start, if one has been made."""

    @classmethod
    def of(cls, terms: Sequence[Term], accuracy: Accuracy) -> Self:
        known = [term.starts for term in terms if term.starts is not None]
        if all(term.smooth for term in terms):  # With one mode, one start is enough.
            known = [starts[:1] for starts in known[:1]]
        known = [starts for starts in known if len(starts)]
        starts = xp.concatenate(known) if known else xp.full((1, terms[0].layout.size), np.nan)
        status = first(*(unless(term.is_valid(), Status.INVALID_DENSITY) for term in terms))
        return cls(status, tuple(terms), hold(starts), accuracy)

    @property
    def plan(self) -> Plan:
        return self.accuracy.plan(self.terms)

    @property
    def tolerance(self) -> float:
        return self.plan.tolerance

    @property
    def smooth(self) -> bool:
        return all(term.smooth for term in self.terms)

    @property
    def has_zeros(self) -> bool:
        return not self.smooth

    def box(self, weights: Array) -> Box | None:
        if not any(term.bounded for term in self.terms):
            return None
        lows, highs = (xp.stack(side) for side in zip(*map(box_of, self.terms), strict=True))
        present = weights[:, None] != 0
        return Box(xp.where(present, lows, -np.inf).max(0), xp.where(present, highs, np.inf).min(0))

    def escapes(self, weights: Array, within: Array) -> Array:
        return ~same_box(self.box(weights), self.box(within))

    def landscape(self, weights: Array) -> Landscape:
        box, shear = self.box(weights), shear_of(self.terms)
        if box is not None and (warp := warp_of(self.terms)) is not None:
            return Landscape(self.terms, Warped(box, None, warp))
        if box is not None and shear is not None:
            shear = hold(xp.where(xp.isinf(box.low) & xp.isinf(box.high), shear, 0.0))
        return Landscape(self.terms, Coordinates(box, shear))

    def log_kernels(self, weights: Array, x: Array) -> Array:
        if not on_host():
            return super().log_kernels(weights, x)
        return Landscape(self.terms, Coordinates(None, None)).surface(weights).heights(x)

    def _start(self, landscape: Landscape) -> Peak:
        if self.nearby is not None:
            return self.nearby
        center = self._released_starts(landscape)[0]
        return Peak(center, xp.eye(len(center)), xp.zeros(()), xp.array(False))

    def _released_starts(self, landscape: Landscape) -> Array:
        starts = xp.unique(self.starts, axis=0) if on_host() else self.starts
        released = landscape.coordinates.release(starts)
        return xp.where(xp.isfinite(released), released, 0.0)

    def _explore(self, weights: Array) -> tuple[Array, Array]:
        """Look far and wide for modes, and say whether there were too many to keep."""
        landscape = self.landscape(weights)
        surface = landscape.surface(weights)
        modes = self._distinct(surface, explore(surface, self._released_starts(landscape)))
        return landscape.coordinates.parameter(modes.peaks.center), modes.missed

    def _distinct(self, surface: Surface, peaks: Peak) -> Modes:
        return distinct(surface, peaks, _MOST_MODES, self.tolerance / 100)

    def modes(
        self, landscape: Landscape, weights: Array, nearby: Peak | None = None
    ) -> tuple[Modes, Array]:
        """The modes of the density of z, and a status."""
        surface, box = landscape.surface(weights), landscape.coordinates.box
        if self.smooth and (nearby := nearby or self.nearby) is not None:
            peaks = climb(surface, nearby.center[None], nearby.scale, smooth=True, gain=1e-2)
        else:
            starts = self._released_starts(landscape)
            peaks = climb(surface, starts, xp.eye(self.layout.size), smooth=self.smooth)
        if self.smooth:
            modes = Modes(peaks, np.array(1), xp.array(False))  # type: ignore[arg-type]
        else:
            modes = self._distinct(surface, peaks)
            modes = modes._replace(peaks=in_use(modes.peaks, modes.used))
        status = first(
            unless(True if box is None else xp.all(box.low < box.high), Status.DISJOINT),
            unless(xp.isfinite(modes.peaks.height).all(), Status.INVALID_DENSITY),
            unless(modes.peaks.found.all(), Status.IMPROPER),
            unless(~modes.missed, Status.MULTIMODAL),
        )
        return modes, status

    def near(self, weights: Array) -> Self:
        family, weights = hold((self, weights))
        start = family._start(family.landscape(weights))
        peak = take(family._rough_peaks(weights[None], start), 0)
        return self.replace(nearby=select(peak.found, peak, start))

    def _rough_peaks(self, rows: Array, start: Peak) -> Peak:
        surface = self.landscape(rows.max(0)).surface(rows)
        starts = xp.broadcast_to(start.center, (len(rows), self.layout.size))
        gain = 0.1 if self.smooth else 1e-3
        return climb(surface, starts, start.scale, smooth=self.smooth, gain=gain)

    def estimates(self, rows: Array) -> Array:
        family, rows = hold((self, rows))
        peaks = family._rough_peaks(rows, family._start(family.landscape(rows.max(0))))
        return xp.where(peaks.found, peaks.height + peaks.log_volume, np.nan)

    def laplace(self, weights: Array) -> Peak:
        """The highest peak of the density of z."""
        family, weights = hold((self, weights))
        return take(family.modes(family.landscape(weights), weights)[0].peaks, 0)

    def mode(self, weights: Array) -> tuple[Array, Array]:
        peak, landscape = self.laplace(weights), self.landscape(weights)
        coordinates, box = landscape.coordinates, landscape.coordinates.box
        if box is not None:
            fixed, row = hold((self, weights))
            surface = fixed.landscape(row).surface(row, jacobian=False)
            peak = take(climb(surface, peak.center[None], peak.scale, smooth=False), 0)
        mode, covariance = polish(landscape.surface(weights, jacobian=False), peak)
        if box is None:
            return mode, covariance
        slopes = coordinates.slopes(mode)
        return coordinates.parameter(mode), slopes @ covariance @ slopes.T


def same_box(first: Box | None, second: Box | None) -> Array:
    if first is None or second is None:
        return xp.array(True)
    return xp.all((first.low == second.low) & (first.high == second.high))
