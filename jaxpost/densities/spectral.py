"""Smooth marginal distributions from weighted nodes.

Counting the nodes past a threshold integrates a step, which no rule does well. Nodes integrate
waves far better, so each marginal is a Fourier series, cut off where the nodes stop resolving it.
Scattered nodes integrate only what a `Control` leaves, whose own series is one more chart.
"""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.control import Control
from jaxpost.numerics.bounds import Box, with_extreme_quantiles
from jaxpost.numerics.newton import implicit, newton
from jaxpost.numerics.quadrature import PARTS
from jaxpost.numerics.sequences import Stretch
from jaxpost.runtime.arrays import each, each_in_use, in_use, running_max, tally, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import Module, static

MOST_CHARTS = 12
_SCATTER_STRETCH, _SCATTER_BINS, _LATTICE_BINS = Stretch(4.0, 2.2, 0.7), 1024, 4096
_WAVES = np.arange(1, _SCATTER_BINS // 4)
# The lowest cutoff is five radians for an sd, which keeps all but 1e-4 of a normal's shape.
_CUTOFFS = np.geomspace(15, 160, 16)
_WIDENING = np.minimum(np.array([[1.1], [2.2]]) * (_CUTOFFS / _CUTOFFS[0]) ** 0.5, [[1.5], [2.5]])
# A thin tail has little noise, and may lie at the foot of a cliff. So it keeps more waves.
_FILTERS = np.exp(
    -((np.append(0, _WAVES) / np.minimum((_WIDENING * _CUTOFFS)[..., None], 230)) ** 8)
)
_TRIED_FILTERS = np.exp(-((_WAVES / _CUTOFFS[:, None]) ** 8))
_TAIL = 0.006
# A control's tails end within half this many sds of its mean.
_PERIOD = 30.0
_FREQUENCIES = 2 * np.pi / _PERIOD * np.arange(72)
_GUESSES = np.linspace(-1, 1, 65)


class Axes(Module):
    """For each chart and coordinate, the variable v in which the series is written."""

    center: Array
    scale: Array
    lattice: Stretch | None = static()
    """The map of the nodes, if they are a lattice's."""

    @property
    def stretch(self) -> Stretch:
        return self.lattice or _SCATTER_STRETCH

    @property
    def bins(self) -> int:
        return _LATTICE_BINS << (self.center.shape[-1] == 1) if self.lattice else _SCATTER_BINS

    def v(self, y: Array) -> Array:
        return xp.clip(self.stretch.inverse((y - self.center) / self.scale), -1.0, 1.0)

    def bin(self, y: Array) -> tuple[Array, Array | None]:
        """The bin of each of one chart's nodes and, where it matters, how far it is to the next."""
        position = xp.clip(xp.nan_to_num(self.v(y).T + 1) * (self.bins / 2), 0, self.bins - 1.5)
        if self.lattice:
            return position.astype(xp.int16), position % 1
        return (position + 0.5).astype(xp.int16), None


class Bins(NamedTuple):
    """Where the nodes fall, with the nodes on the last axis."""

    axes: Axes
    points: Array
    """Each coordinate is released on its own."""
    log_volumes: Array
    cells: Array
    shares: Array | None
    charts: Array
    """The chart of each run of nodes."""
    parts: Array
    """The part of the rule that each run belongs to."""
    per_axis: Array | float
    """The nodes along one axis of a lattice."""
    leading: Array | int
    """So many of the first nodes are a rule too, and enough to choose a `Control`."""
    controllable: Array | bool
    """False if the points leave gaps, in which a control would have mass that no node sees."""

    def marginals(self, mass: Array, box: Box | None) -> "SmoothMarginals":
        axes = self.axes
        if axes.lattice is None:
            control, own = self.control(mass)
            rest = mass - own
            found = self._smoothed(control, rest, self._whole_spectra(rest))[0]
            return found.replace(box=box, missed=control.missed(self.points, own))
        spectra, waves = self._whole_spectra(mass), np.arange(axes.bins // 4)
        kept = xp.exp(-((waves / xp.minimum(0.57 * self.per_axis, axes.bins / 6)) ** 12))
        home = take(axes, spectra[:, 0, 0].real.argmax())
        return SmoothMarginals.of(axes, home, spectra[None] * kept).replace(box=box)

    def errors(self, control: Control, rest: Array, levels: np.ndarray) -> Array:
        """Shape (level, coordinate): the standard errors of a scatter's cdfs at these quantiles."""
        binned = self._binned(rest, PARTS)
        marginals, kept = self._smoothed(control, rest, _spectra(binned.sum(2)).swapaxes(0, 1))
        quantiles = marginals.guess(xp.asarray(levels)[:, None])[1]
        in_tail = 1 * (np.minimum(levels, 1 - levels) < _TAIL)

        def areas_in(chart: Array) -> Array:
            v = take(self.axes, chart).v(quantiles)[..., None] + 1
            parts = _spectra(binned[:, chart])
            # Products of 32 exponentials give all 256.
            coarse, fine = (xp.exp(1j * np.pi * step * v * np.arange(16)) for step in (16, 1))
            turns = (coarse[..., None] * fine[..., None, :]).reshape(*v.shape[:-1], -1)[..., 1:]
            rises = xp.concatenate([v / 2, (turns - 1) * (1 / (1j * np.pi * _WAVES))], -1)
            areas = xp.moveaxis(rises * kept[in_tail, chart], 1, 0) @ parts.mT
            # A cdf is a ratio, so the error of each part's own total cancels.
            return areas.real.swapaxes(0, 1) - levels[:, None, None] * parts[0, :, 0].real

        areas = each_in_use(areas_in, len(self.axes.center), self.charts.max() + 1).sum(0)
        return PARTS**0.5 * areas.std(-1, ddof=1)

    def control(self, mass: Array) -> tuple[Control, Array]:
        """A control that suits the mass, and its own mass at each node."""
        sample = in_use(mass[: MOST_CHARTS * enough_to_control(len(self.points))], self.leading)
        sample = xp.where(xp.arange(len(sample)) < self.leading, sample, 0.0)
        control, own = Control.fit(self.points, self.log_volumes, mass, sample)
        return control._replace(share=control.share * self.controllable), own * self.controllable

    def _whole_spectra(self, mass: Array) -> Array:
        return _spectra(self._binned(mass, 1)[:, :, 0]).swapaxes(0, 1)

    def _binned(self, mass: Array, parts: int) -> Array:
        """Shape (coordinate, chart, part, bin)."""
        bins, count = self.axes.bins, len(self.axes.center)
        rows = (self.charts * parts + self.parts % parts)[:, None] * bins
        length = parts * count * bins

        def histogram(given: tuple[Array, Array | None]) -> Array:
            cells, shares = given
            index = (cells.reshape(len(rows), -1) + rows).ravel()
            if shares is None:
                return tally(index, mass, length)
            # A cubic's weights share a node among four bins without blurring it.
            before, after = 1 + shares, 1 - shares
            inner, outer = mass * before * (2 - shares) / 2, -mass * shares * after / 6
            weights = outer * (2 - shares), inner * after, inner * shares, outer * before
            return sum(xp.roll(tally(index, w, length), k - 1) for k, w in enumerate(weights))  # type: ignore[return-value]

        return each(histogram, (self.cells, self.shares)).reshape(-1, count, parts, bins)

    def _smoothed(
        self, control: Control, rest: Array, spectra: Array
    ) -> tuple["SmoothMarginals", Array]:
        """With the filter whose cdf has the least estimated error, from bias and noise together."""
        squares = (hold(rest).reshape(len(self.charts), -1) ** 2).sum(1)
        noise = 2 * tally(self.charts, squares, len(spectra))[:, None, None]
        filters, waves = _TRIED_FILTERS, hold(spectra[..., 1:])
        weights = filters / _WAVES**2
        risks = (waves.real**2 + waves.imag**2) @ (weights * (filters - 2)).T
        kept = xp.asarray(_FILTERS)[:, (risks + noise * weights.sum(1)).argmin(-1)]
        home, waves = Axes(control.mean, control.sd, None), control.waves(_FREQUENCIES)
        own = xp.concatenate([waves.real, waves.imag], 1) @ _to_spectrum()
        own = xp.pad(own / own[:, :1], [(0, 0), (0, len(_WAVES) + 1 - own.shape[1])])
        axes = jax.tree.map(lambda xs, x: xp.vstack([xs, x]), self.axes, home)
        both = [spectra * kept, xp.broadcast_to(control.share * own, (len(kept), 1, *own.shape))]
        return SmoothMarginals.of(axes, hold(home), xp.concatenate(both, 1)), kept


def _spectra(binned: Array) -> Array:
    """The waves that the bins resolve, from that of frequency 0."""
    return xp.fft.rfft(binned)[..., : binned.shape[-1] // 4]


def enough_to_control(size: int) -> int:
    """How many of a chart's nodes it takes to choose a control in `size` dimensions."""
    return max(2048, 2 ** math.ceil(math.log2(48 * size**2)))


@functools.cache
def _to_spectrum() -> np.ndarray:
    """From the real and imaginary parts of `Control.waves` to the waves in v, up to a factor."""
    with jax.core.eval_context():
        v = xp.linspace(-1, 1, 256, endpoint=False)
        x, slope = _SCATTER_STRETCH(v), _SCATTER_STRETCH.slope(v)
    turns = np.exp(1j * np.outer(_FREQUENCIES, x)) * np.where(_FREQUENCIES, 2, 1)[:, None]
    densities = np.vstack([turns.real, turns.imag]) * slope * (np.abs(x) < _PERIOD / 2)
    return np.fft.rfft(densities)[:, :-1]


class SmoothMarginals(Module):
    """Each coordinate's cdf, as a sum over charts of cubics on even steps of v.

    With a box, they are the cdfs of the released coordinates.
    """

    axes: Axes
    home: Axes
    """Those of the bulk of the mass, on which quantiles are sought."""
    cumulative: Array
    """Shape (filter, chart, coordinate, knot). A second filter serves the tails."""
    density: Array
    """In mass for a step."""
    box: Box | None = None
    missed: tuple[Array, Array] | None = None
    """What the nodes miss of the control's mean and covariance."""

    @classmethod
    def of(cls, axes: Axes, home: Axes, spectra: Array) -> "SmoothMarginals":
        mass, waves = spectra[..., 0].real, spectra[..., 1:]
        steps, numbers = axes.bins // 2, np.arange(1, waves.shape[-1] + 1)
        both = xp.stack([waves * (steps / (2j * np.pi * numbers)), waves])
        series = xp.fft.irfft(xp.concatenate([0 * both[..., :1], both], -1), steps)
        ripple, density = xp.concatenate([series, series[..., :1]], -1)
        cumulative = mass[..., None] * np.linspace(0, 1, steps + 1) + ripple - ripple[..., :1]
        density = density + mass[..., None] / steps
        # Lookups index them flat, which would copy them each time if NumPy kept their layout.
        cumulative, density = (x.ravel().reshape(x.shape) for x in (cumulative, density))
        return cls(axes, home, cumulative, density)

    def stackable(self) -> "SmoothMarginals":
        """With empty charts added, so that all members have equally many."""
        index = np.minimum(np.arange(MOST_CHARTS + 1), self.density.shape[1] - 1)
        own = (np.arange(MOST_CHARTS + 1) == index)[:, None, None]
        cumulative, density = (
            xp.where(own, x[:, index], 0.0) for x in (self.cumulative, self.density)
        )
        return self.replace(axes=take(self.axes, index), cumulative=cumulative, density=density)

    def _cdf_and_density(self, y: Array) -> tuple[Array, Array]:
        axes, (filters, count, size, knots) = self.axes, self.cumulative.shape
        # An infinite y would spoil the derivatives.
        y = xp.clip(y, -1e100, 1e100)
        v = axes.v(y[..., None, None, :])
        position = (v + 1) * ((knots - 1) / 2)
        cell = xp.clip(xp.nan_to_num(hold(position)).astype(int), 0, knots - 2)
        u = position - cell
        index = cell + knots * np.arange(filters * count * size).reshape(filters, count, size)
        low, high = (self.cumulative.ravel()[index + k] for k in (0, 1))
        first, last = (self.density.ravel()[index + k] for k in (0, 1))
        second, third = 3 * (high - low) - 2 * first - last, first + last - 2 * (high - low)
        area = low + u * (first + u * (second + u * third))
        slope = (first + u * (2 * second + 3 * u * third)) * ((knots - 1) / 2)
        area, density = area.sum(-2), (slope / (axes.scale * axes.stretch.slope(v))).sum(-2)
        if filters == 1:
            return area[..., 0, :], density[..., 0, :]
        outer = 1 / (1 + (area[..., 0, :] * (1 - area[..., 0, :]) / _TAIL) ** 4)
        area, density = (
            x[..., 0, :] + outer * (x[..., 1, :] - x[..., 0, :]) for x in (area, density)
        )
        return area, density

    def cdf(self, x: Array) -> Array:
        y = x if self.box is None else self.box.release(x)
        return xp.clip(self._cdf_and_density(y)[0], 0.0, 1.0 + 1e-15)

    def _from_home(self, v: Array) -> tuple[Array, Array]:
        """The point and its slope."""
        center, scale = self.home.center, self.home.scale
        return center + scale * self.axes.stretch(v), scale * self.axes.stretch.slope(v)

    def guess(self, q: Array) -> tuple[Array, Array]:
        """Roughly the quantiles: as v, and as released coordinates."""
        areas = self._cdf_and_density(self._from_home(xp.asarray(_GUESSES)[:, None])[0])[0]
        rising = running_max(areas.T)
        cell = xp.clip((rising < q[..., None]).sum(-1), 1, len(_GUESSES) - 1)
        low, high = (rising[np.arange(len(rising)), cell - k] for k in (1, 0))
        share = xp.clip(xp.nan_to_num((q - low) / (high - low)), 0.0, 1.0)
        v = (cell - 1 + share) * (2 / (len(_GUESSES) - 1)) - 1
        return v, self._from_home(v)[0]

    def quantile(self, q: Array) -> Array:
        q = xp.broadcast_to(q, (*q.shape[:-1], self.density.shape[2]))
        level = xp.where((q > 0) & (q < 1), q, 0.5)
        fixed, goal = hold((self, level))
        start, step = fixed.guess(goal)[0], 2 / (len(_GUESSES) - 1)

        def evaluate(u: Array) -> tuple[Array, Array, None]:
            y, slope = fixed._from_home(u * step)
            area, density = fixed._cdf_and_density(y)
            return area - goal, density * slope * step, None

        start = start / step
        tolerance = 1e-4 if self.axes.lattice else 1e-2
        root = newton(evaluate, start, tolerance=tolerance, low=start - 1, high=start + 1)[0]
        y = fixed._from_home(root * step)[0]
        y = implicit(lambda y: self._cdf_and_density(y)[0] - level, y)
        x = y if self.box is None else self.box.constrain(y)
        return with_extreme_quantiles(x, q, self.box)
