"""The adaptive engine: find the peaks, put nodes around them, and keep the nodes.

A family that has been asked to `cover` some weights holds one pool of nodes for them all, and
every answer is a sum over it. Where members are too unlike to share nodes, each question places
its own. Where the nodes go is held constant under differentiation.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.spectral import SmoothMarginals
from jaxpost.densities.term import Term, box_of, shear_of, warp_of
from jaxpost.engines.accuracy import Accuracy, Plan
from jaxpost.engines.adaptive.anchors import Anchors, choose_anchors
from jaxpost.engines.adaptive.chart import Chart, log_share_of_mode
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.nodes import SLACK, AdaptiveNodes, Audit
from jaxpost.engines.adaptive.pool import Atlas, Pool, grow, with_derivatives
from jaxpost.engines.adaptive.proposal import Pilot
from jaxpost.engines.adaptive.warped import Warped
from jaxpost.engines.family import Demand, Examiner, WeightLine
from jaxpost.engines.node_path import Slice
from jaxpost.engines.numerical import Numerical, examine_total
from jaxpost.engines.resampling import metropolis, resample
from jaxpost.engines.tabulation import Pace
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Modes, Peak, Surface, climb, distinct, explore, polish
from jaxpost.runtime.arrays import (
    cond,
    each,
    each_in_use,
    extremes,
    fold,
    fori_loop,
    in_use,
    on_host,
    put,
    select,
    xp,
)
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless

T = TypeVar("T")

MOST_MODES = 8
# Beyond so many problems, a compiled loop repays its compilation.
MOST_ON_HOST = 128


class Adaptive(Numerical):
    starts: Array
    accuracy: Accuracy = static()
    pool: Pool | None = None
    served: Array | None = None
    """Whether the pool serves what was asked for, where a trace leaves that open."""
    reach: Array | None = None
    """The last row of a `Demand` with a radius that the pool serves."""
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

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return 0 < math.prod(self.batch_shape) <= MOST_ON_HOST and 0 not in shape

    @property
    def plan(self) -> Plan:
        return self.accuracy.plan(self.terms)

    @property
    def tolerance(self) -> float:
        return self.plan.tolerance

    @property
    def precision(self) -> float:
        return min(self.tolerance, 0.001 * self.plan.leniency) / 20

    @property
    def roughness(self) -> float:
        return 40 * self.precision

    @property
    def follows(self) -> bool:
        return True

    @property
    def smooth(self) -> bool:
        return all(term.smooth for term in self.terms)

    @property
    def has_zeros(self) -> bool:
        return not self.smooth

    @property
    def cost(self) -> int:
        return self.plan.cost

    @property
    def has_placed_nodes(self) -> bool:
        return self.pool is not None

    @property
    def last_served(self) -> Array | None:
        return self.reach

    def reported(self, error: Array) -> Array:
        if self.plan.is_lattice:  # Far below the tolerance, a coarser rule can agree by luck.
            return error + self.tolerance / 50
        # Three times the 96.5% bound is a 99.99% one. Lucky estimates are the ones that are far
        # below the tolerance, so those near it need less of a margin.
        return xp.clip(self.tolerance, 1.5 * error, 3 * error)

    def box(self, weights: Array) -> Box | None:
        if not any(term.bounded for term in self.terms):
            return None
        lows, highs = (xp.stack(side) for side in zip(*map(box_of, self.terms), strict=True))
        present = weights[:, None] != 0
        return Box(xp.where(present, lows, -np.inf).max(0), xp.where(present, highs, np.inf).min(0))

    def escapes(self, weights: Array, within: Array) -> Array:
        return ~_same_box(self.box(weights), self.box(within))

    def landscape(self, weights: Array) -> Landscape:
        box, shear = self.box(weights), shear_of(self.terms)
        if (warp := warp_of(self.terms)) is not None:
            return Landscape(self.terms, Warped(box, warp))  # type: ignore[arg-type]
        if box is not None and shear is not None:
            shear = hold(xp.where(xp.isinf(box.low) & xp.isinf(box.high), shear, 0.0))
        return Landscape(self.terms, Coordinates(box, shear))

    def kernels(self, weights: Array, x: Array) -> Array:
        if not on_host():
            return super().kernels(weights, x)
        return Landscape(self.terms, Coordinates(None, None)).surface(weights).heights(x)

    def pace(self, line: WeightLine, t: Array) -> Pace | None:
        if (pool := self.pool) is None:
            return None
        ends = xp.stack(extremes(t, 0))

        def variance(weights: Array) -> Array:
            return pool.use(lambda nodes: Slice.of(nodes, weights, line).variance)

        return Pace.through(ends, each(variance, line.at(ends, 1 - ends)))

    def afresh(self) -> "Adaptive":
        return self.replace(pool=None, served=None, reach=None)

    def on_nodes(
        self, weights: Array, fn: Callable[[Any], T], examine: Examiner | None = None
    ) -> T:
        def own_nodes() -> T:
            seldom = self.pool is not None
            return self.afresh()._place(weights, examine or _examine_all, seldom=seldom).use(fn)

        if (pool := self.pool) is None:
            return own_nodes()
        return cond(self.served is None or self.served, lambda: pool.use(fn), own_nodes)

    def _place(self, weights: Array, examine: Examiner, *, seldom: bool = False) -> Pool:
        """Nodes for one member, with a chart for each of its modes."""
        family, row, plan = hold(self), hold(weights), self.plan
        landscape = family.landscape(row)
        modes, status = family.modes(landscape, row)

        def fit(index: Array) -> Chart:
            shares = None if self.smooth else lambda z: log_share_of_mode(modes, index, z)
            return Chart.fit(landscape, plan, row, take(modes.peaks, index), shares)[0]

        charts = each_in_use(fit, len(modes.peaks.center), modes.used)
        atlas = Atlas(
            charts, modes.used, lambda k, nodes: log_share_of_mode(modes, k, nodes.z), status
        )
        pool = grow(
            landscape, plan, atlas, lambda nodes: examine(nodes, row), shared=False, seldom=seldom
        )
        if not plan.is_lattice:
            assert pool.audit is not None
            enough = unless(~(pool.audit.shortfall > SLACK), Status.INACCURATE)
            pool = pool.replace(status=first(pool.status, enough))
        return pool if on_host() else with_derivatives(pool, self.landscape(weights))

    def cover(self, demand: Demand) -> "Adaptive":
        demand, family = hold(demand), self.afresh()
        rows, examine = demand.rows, demand.examine or _examine_all
        if not self.smooth:
            ends = rows[:1] if len(rows) == 1 else rows[np.array([0, -1])]
            starts, missed = each(hold(family)._explore, ends)
            status = first(self.status, unless(~missed.any(), Status.MULTIMODAL))
            family = family.replace(status=status, starts=starts.reshape(-1, self.layout.size))
        if not (self.accuracy.keeps_nodes and demand.keeps_nodes):
            return family
        if len(rows) == 1:
            return family.replace(pool=family._place(rows[0], examine))
        # Between two anchors, a lattice could not vouch for a density with kinks or modes.
        if self.plan.is_lattice and not (self.smooth or demand.insists):
            return family
        pool, served, reach = hold(family)._share(demand, examine)
        reach = xp.where(served, reach, len(rows) - 1) if demand.radius is not None else None
        if on_host():
            return family.replace(pool=pool, reach=reach) if served else family
        pool = with_derivatives(pool, family.landscape(rows.max(0)))
        certain = demand.insists and self.smooth
        return family.replace(pool=pool, served=None if certain else served, reach=reach)

    def _share(self, demand: Demand, examine: Examiner) -> tuple[Any, Array, Array]:
        """One pool for all the rows, whether it serves them, and the last that it serves."""
        rows, plan = demand.rows, self.plan
        landscape = self.landscape(rows.max(0))

        def fit(weights: Array, nearby: Peak) -> tuple[Chart, Peak, Pilot, Array]:
            modes, status = self.modes(landscape, weights, nearby)
            peak = take(modes.peaks, 0)
            chart, pilot = Chart.fit(landscape, plan, weights, peak)
            if pilot is None:
                nodes = chart.evaluate(landscape, plan.rule.block(0))
                pilot = Pilot(nodes.values, nodes.log_weights)
            return chart, peak, pilot, first(status, unless(modes.used == 1, Status.MULTIMODAL))

        start = self._start(landscape)
        anchors = choose_anchors(demand, start, fit)
        served = (anchors.status == 0) & _same_box(self.box(rows.min(0)), self.box(rows.max(0)))
        if not demand.insists:
            served = served & ~anchors.pending(demand).any() & (anchors.joined | (not demand.whole))
        reach = xp.minimum(anchors.wanted(demand, 1.5).sum(), len(rows) - 1)
        if on_host() and not served:
            return None, served, reach
        atlas = anchors.atlas(demand)
        if plan.is_lattice and examine is examine_total:
            # These are of all widths, and a wide lattice cannot resolve its share of a narrow one.
            atlas = atlas._replace(log_share=None)
        atlas = atlas._replace(status=first(atlas.status, unless(served, Status.INACCURATE)))
        # A lattice's error swings with the weights, and costs little to lower.
        margin = 4.0 if plan.is_lattice else 1.0
        audit = _of_anchors(anchors, demand, examine, margin)
        pool = grow(landscape, plan, atlas, audit, shared=True)
        assert pool.audit is not None
        return pool, served & (demand.insists | (pool.audit.shortfall <= SLACK * margin)), reach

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
        landscape = self.landscape(weights)
        surface = landscape.surface(weights)
        modes = self._distinct(surface, explore(surface, self._released_starts(landscape)))
        return landscape.coordinates.parameter(modes.peaks.center), modes.missed

    def _distinct(self, surface: Surface, peaks: Peak) -> Modes:
        return distinct(surface, peaks, MOST_MODES, self.tolerance / 100)

    def modes(
        self, landscape: Landscape, weights: Array, nearby: Peak | None = None
    ) -> tuple[Modes, Array]:
        """Those of the density of z, and a status."""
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

    def near(self, weights: Array) -> "Adaptive":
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

    def marginals(self, weights: Array) -> SmoothMarginals:
        box = self.box(weights)
        return self.on_nodes(
            weights, lambda nodes: nodes.bins.marginals(nodes.normalize(weights)[1], box)
        )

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

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        if self.layout.size == 1:
            return self.marginals(weights).quantile(xp.asarray(jax.random.uniform(key, (count, 1))))
        family, weights = hold((self, weights))
        node_key, move_key = jax.random.split(key)
        landscape = family.landscape(weights)

        def draw(nodes: AdaptiveNodes) -> Array:
            z, peaks = resample(nodes, nodes.normalize(weights)[1], node_key, count)
            return metropolis(landscape.surface(weights), z, peaks, move_key)

        return landscape.coordinates.parameter(family.on_nodes(weights, draw))


def _examine_all(nodes: AdaptiveNodes, weights: Array) -> Audit:
    return nodes.examine_all(nodes.normalize(weights)[1])


def _of_anchors(
    anchors: Anchors, demand: Demand, examine: Examiner, margin: float
) -> Callable[[AdaptiveNodes], Audit]:
    """Examine the nodes at each anchor, and at the row that they serve least well."""
    weakest = xp.argmin(xp.where(anchors.wanted(demand), anchors.cover / demand.care, np.inf))
    indices = put(xp.append(anchors.rows, 0), anchors.used, weakest)

    def audit(nodes: AdaptiveNodes) -> Audit:
        if demand.mixed:
            shares = demand.care / demand.care.sum()
            mass = fold(_add_member(nodes), xp.zeros_like(nodes.log_weights), (shares, demand.rows))
            found = nodes.examine_all(mass)
            return found._replace(shortfall=found.shortfall * margin)

        def include(k: Array, worst: Audit) -> Audit:
            found, care = examine(nodes, demand.rows[indices[k]]), demand.care[indices[k]]
            found = Audit(found.shortfall * care * margin, found.moment_error * care, found.heavy)
            return jax.tree.map(xp.maximum, worst, found)

        count = anchors.used + (in_use(anchors.rows, anchors.used) != weakest).all()
        return fori_loop(0, count, include, Audit(xp.zeros(()), xp.zeros(()), xp.array(False)))

    return audit


def _add_member(nodes: AdaptiveNodes) -> Callable[[Array, tuple[Array, Array]], Array]:
    def add(mass: Array, member: tuple[Array, Array]) -> Array:
        share, weights = member
        return cond(share > 0, lambda: mass + share * nodes.normalize(weights)[1], lambda: mass)

    return add


def _same_box(first: Box | None, second: Box | None) -> Array:
    if first is None or second is None:
        return xp.array(True)
    return xp.all((first.low == second.low) & (first.high == second.high))
