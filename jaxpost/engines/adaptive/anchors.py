"""Choose the few members of a family whose charts, together, cover many others."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.spectral import MOST_CHARTS
from jaxpost.engines.adaptive.chart import Chart, Evaluated
from jaxpost.engines.adaptive.nodes import AdaptiveNodes, Audit, Examiner
from jaxpost.engines.adaptive.pool import VERY_LOW, Atlas
from jaxpost.engines.adaptive.proposal import Pilot
from jaxpost.engines.family import Demand
from jaxpost.numerics.laplace import Peak
from jaxpost.runtime.arrays import (
    blank,
    cond,
    fold,
    fori_loop,
    in_use,
    log_sum_exp,
    put,
    while_loop,
    xp,
)
from jaxpost.runtime.batching import broadcast_batch
from jaxpost.status import first

# An anchor covers a member that is δ sds away by exp(-δ² / 2). With this much cover in all, a
# member is served, is a fit place for the next anchor, or is at least not beyond a gap.
_SERVED, _WITHIN_REACH, _GAP = 0.6, 0.08, 0.01


class Anchors(NamedTuple):
    charts: Chart
    rows: Array
    """The index of each one's weights."""
    log_normalizers: Array
    used: Array
    cover: Array
    """How well each row of weights is served."""
    divergences: Array
    """Of each row from the first, where that is known, and otherwise 0."""
    peak: Peak
    """The latest, from which the next search starts."""
    joined: Array
    """Whether no gap lies between the anchors."""
    status: Array

    def wanted(self, demand: Demand, margin: float = 1.2) -> Array:
        """The rows that matter, up to where they pass the radius."""
        if demand.radius is None:
            return demand.care > 0
        passed = xp.cumsum(self.divergences > margin * demand.radius) > 0
        return (demand.care > 0) & ~passed

    def pending(self, demand: Demand) -> Array:
        enough = _SERVED * (1.3 * demand.care**0.25 if demand.mixed else demand.care**0.45)
        return self.wanted(demand) & ~(self.cover >= enough)

    def atlas(self, demand: Demand) -> Atlas:
        """Charts share each node in proportion to their own members' densities there."""
        weights = demand.rows[in_use(self.rows, self.used)]
        known = in_use(self.log_normalizers, self.used)

        def log_share(index: Array, nodes: Evaluated) -> Array:
            heights = _log_kernels(weights, nodes.values) - known[:, None]
            return heights[index] - log_sum_exp(heights, 0)

        return Atlas(in_use(self.charts, self.used), self.used, log_share, self.status)

    def audit(
        self, demand: Demand, examine: Examiner, margin: float, nodes: AdaptiveNodes
    ) -> Audit:
        """Examine the nodes at each anchor, and at the row that they serve least well."""
        if demand.mixed:
            found = nodes.examine_all(_mixed_mass(nodes, demand))
            return found._replace(shortfall=found.shortfall * margin)
        weakest = xp.argmin(xp.where(self.wanted(demand), self.cover / demand.care, np.inf))
        indices = put(xp.append(self.rows, 0), self.used, weakest)

        def include(k: Array, worst: Audit) -> Audit:
            found, care = examine(nodes, demand.rows[indices[k]]), demand.care[indices[k]]
            found = Audit(found.shortfall * care * margin, found.moment_error * care, found.heavy)
            return jax.tree.map(xp.maximum, worst, found)

        count = self.used + (in_use(self.rows, self.used) != weakest).all()
        return fori_loop(0, count, include, Audit.clean())


def _mixed_mass(nodes: AdaptiveNodes, demand: Demand) -> Array:
    def add(mass: Array, member: tuple[Array, Array]) -> Array:
        share, weights = member
        return cond(share > 0, lambda: mass + share * nodes.normalize(weights)[1], lambda: mass)

    shares = demand.care / demand.care.sum()
    return fold(add, xp.zeros_like(nodes.log_weights), (shares, demand.rows))


def _log_kernels(weights: Array, values: Array) -> Array:
    """A term that is -inf at a node rules it out at any weight but 0."""
    return xp.where(weights > 0, xp.maximum(weights, 1e-100), 0.0) @ xp.maximum(values, VERY_LOW)


def choose_anchors(
    demand: Demand, start: Peak, fit: Callable[[Array, Peak], tuple[Chart, Peak, Pilot, Array]]
) -> Anchors:
    """Walk from the first row that matters most, in steps that leave no row between unserved.

    `fit(weights, nearby peak)` gives a chart, its peak as it was found, a pilot and a status.
    """
    rows, count = demand.rows, len(demand.rows)
    most = min(MOST_CHARTS, count)

    def unfinished(state: Anchors) -> Array:
        more = state.pending(demand).any() & (state.used < most) & (state.status == 0)
        return (more & (state.joined | (not demand.whole))) | (state.used == 0)

    def advance(state: Anchors) -> Anchors:
        pending = state.pending(demand)
        near = pending & (state.cover >= _WITHIN_REACH)
        far = xp.where(pending, 2 - state.cover - 1e-6 * demand.care, 3)
        row = xp.argmin(xp.where(near, state.cover, far))
        chart, peak, pilot, status = fit(rows[row], state.peak)
        levels, overlaps, means = _compare(rows, row, pilot)
        # Until there is a second anchor, the first one's log-normalizer is its own.
        log_normalizers = put(state.log_normalizers, state.used, levels[row])
        divergences = means - levels + log_normalizers[0]
        charts = state.charts or broadcast_batch(chart, (), (most,))
        return Anchors(
            put(charts, state.used, chart),
            put(state.rows, state.used, row),
            log_normalizers,
            state.used + 1,
            state.cover + overlaps,
            xp.where(
                overlaps > xp.maximum(state.cover, _WITHIN_REACH), divergences, state.divergences
            ),
            peak,
            state.joined & ((state.cover[row] > _GAP) | (state.used == 0)),
            first(state.status, status),
        )

    like = blank(lambda: fit(rows[0], start)[0])
    nothing = Anchors(
        charts=jax.tree.map(lambda x: xp.zeros((most, *x.shape), x.dtype), like),
        rows=xp.zeros(most, int),
        log_normalizers=xp.full(most, np.inf),
        used=xp.array(0),
        cover=xp.zeros(count),
        divergences=xp.zeros(count),
        peak=start,
        joined=xp.array(True),
        status=xp.int32(0),
    )
    return while_loop(unfinished, advance, nothing)


def _compare(rows: Array, own: Array, pilot: Pilot) -> tuple[Array, Array, Array]:
    """Each row's log-normalizer, its overlap with the pilot's own, and its mean log ratio to the
    first row's kernel.
    """
    values, log_weights = pilot
    log_mass = _log_kernels(rows, values) + log_weights
    top = log_mass.max(1, keepdims=True)
    roots = xp.exp((log_mass - top) / 2)
    totals = xp.einsum("rn,rn->r", roots, roots)
    # The fourth power of Bhattacharyya's coefficient.
    overlaps = ((roots @ roots[own]) ** 2 / (totals * totals[own])) ** 2
    finite = xp.where(values > VERY_LOW, values, 0.0)
    means = ((roots * roots) @ finite.T * (rows - rows[0])).sum(1) / totals
    return top[:, 0] + xp.log(totals / len(log_weights)), xp.nan_to_num(overlaps), means
