"""The adaptive engine: put nodes around a family's peaks, and keep them.

A family that has been asked to `cover` some weights holds one pool of nodes for them all, and
every answer is a sum over it. Where members are too unlike to share nodes, each question places
its own. Where the nodes go is held constant under differentiation.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.spectral import SmoothMarginals
from jaxpost.engines.adaptive.anchors import choose_anchors
from jaxpost.engines.adaptive.chart import Chart, log_share_of_mode
from jaxpost.engines.adaptive.nodes import (
    SLACK,
    AdaptiveNodes,
    Examiner,
    examine_all,
    examine_total,
)
from jaxpost.engines.adaptive.peaks import PeakedFamily, same_box
from jaxpost.engines.adaptive.pool import Atlas, Pool, grow, with_derivatives
from jaxpost.engines.adaptive.proposal import Pilot
from jaxpost.engines.adaptive.resampling import metropolis, resample
from jaxpost.engines.family import Demand, WeightLine
from jaxpost.engines.survey import Slice
from jaxpost.engines.tabulation import Pace
from jaxpost.numerics.laplace import Peak
from jaxpost.runtime.arrays import (
    cond,
    each,
    each_in_use,
    extremes,
    on_host,
    xp,
)
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless

T = TypeVar("T")

# Beyond so many problems, a compiled loop repays its compilation.
MOST_ON_HOST = 128


class Adaptive(PeakedFamily):
    pool: Pool | None = None
    served: Array | None = None
    """Whether the pool serves what was asked for, where a trace leaves that open."""
    last_served: Array | None = None
    seldom_unserved: bool = static(default=True)
    """If so, a trace gives little room to the nodes that stand in for the pool."""

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return 0 < math.prod(self.batch_shape) <= MOST_ON_HOST and 0 not in shape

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
    def cost(self) -> int:
        return self.plan.cost

    def reported(self, error: Array) -> Array:
        if self.plan.is_lattice:  # Far below the tolerance, a coarser rule can agree by luck.
            return error + self.tolerance / 50
        # Three times the 96.5% bound is a 99.99% one. Lucky estimates are the ones that are far
        # below the tolerance, so those near it need less of a margin.
        return xp.clip(self.tolerance, 1.5 * error, 3 * error)

    def pace(self, line: WeightLine, t: Array) -> Pace | None:
        if (pool := self.pool) is None:
            return None
        ends = xp.stack(extremes(t, 0))

        def variance(weights: Array) -> Array:
            return pool.use(lambda nodes: Slice.of(nodes, weights, line).variance)

        return Pace.through(ends, each(variance, line.at(ends, 1 - ends)))

    def afresh(self) -> "Adaptive":
        return self.replace(pool=None, served=None, last_served=None)

    def afresh_if(self, condition: Array) -> "Adaptive":
        if self.pool is None:
            return self
        served = (self.served is None or self.served) & ~condition
        return self.replace(served=served, seldom_unserved=False)

    def on_nodes(
        self, weights: Array, fn: Callable[[AdaptiveNodes], T], examine: Examiner | None = None
    ) -> T:
        def own_nodes() -> T:
            seldom = self.pool is not None and self.seldom_unserved
            return self.afresh()._place(weights, examine or examine_all, seldom=seldom).use(fn)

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
            enough = unless(~(pool.audit.shortfall > SLACK), Status.INACCURATE)
            pool = pool.replace(status=first(pool.status, enough))
        return pool if on_host() else with_derivatives(pool, self.landscape(weights))

    def cover(self, demand: Demand) -> "Adaptive":
        demand, family = hold(demand), self.afresh()
        rows, examine = demand.rows, demand.examine or examine_all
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
        pool, served, last = hold(family)._share(demand, examine)
        last_served = None if demand.radius is None else xp.where(served, last, len(rows) - 1)
        if pool is None or on_host():
            return family.replace(pool=pool, last_served=last_served) if served else family
        pool = with_derivatives(pool, family.landscape(rows.max(0)))
        certain = demand.insists and self.smooth
        return family.replace(
            pool=pool, served=None if certain else served, last_served=last_served
        )

    def _share(self, demand: Demand, examine: Examiner) -> tuple[Pool | None, Array, Array]:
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
        served = (anchors.status == 0) & same_box(self.box(rows.min(0)), self.box(rows.max(0)))
        if not demand.insists:
            served = served & ~anchors.pending(demand).any() & (anchors.joined | (not demand.whole))
        last = xp.minimum(anchors.wanted(demand, 1.5).sum(), len(rows) - 1)
        if on_host() and not served:
            return None, served, last
        atlas = anchors.atlas(demand)
        if plan.is_lattice and examine is examine_total:
            # These are of all widths, and a wide lattice cannot resolve its share of a narrow one.
            atlas = atlas._replace(log_share=None)
        atlas = atlas._replace(status=first(atlas.status, unless(served, Status.INACCURATE)))
        # A lattice's error swings with the weights, and costs little to lower.
        margin = 4.0 if plan.is_lattice else 1.0
        audit = functools.partial(anchors.audit, demand, examine, margin)
        pool = grow(landscape, plan, atlas, audit, shared=True)
        return pool, served & (demand.insists | (pool.audit.shortfall <= SLACK * margin)), last

    def marginals(self, weights: Array) -> SmoothMarginals:
        box = self.box(weights)
        return self.on_nodes(
            weights, lambda nodes: nodes.bins.marginals(nodes.normalize(weights)[1], box)
        )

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
