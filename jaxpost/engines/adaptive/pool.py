"""Evaluate the nodes of some charts block by block, until the sums over them are accurate."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.spectral import Axes, Bins, enough_to_control
from jaxpost.engines.accuracy import Plan
from jaxpost.engines.adaptive.chart import Chart, Evaluated
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.nodes import AdaptiveNodes, Audit
from jaxpost.engines.evaluation import differentiable_values
from jaxpost.numerics.laplace import Peak
from jaxpost.numerics.quadrature import PARTS
from jaxpost.numerics.sequences import RUN, Block, Extensible, Lattice
from jaxpost.runtime.arrays import (
    anywhere,
    blank,
    cond,
    each,
    fori_loop,
    largest_in_batch,
    on_host,
    switch,
    while_loop,
    xp,
)
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import blocked_map, take
from jaxpost.runtime.boundary import lazy
from jaxpost.runtime.module import Module, static

T = TypeVar("T")

VERY_LOW, _TOGETHER = -1e200, 4
# The power of their number by which the error of scattered nodes falls. Random ones give 0.5.
_RATE = 0.65


class Atlas(NamedTuple):
    """Charts that share out the space between them."""

    charts: Chart
    used: Array
    log_share: Callable[[Array, Evaluated], Array] | None
    """The part of each node that belongs to its own chart, which is given by its index. If there
    is none, each chart is a whole rule.
    """
    status: Array


class _NodeArrays(NamedTuple):
    """All that is kept of the nodes, which are on the last axis."""

    z: Array
    log_weights: Array
    terms: Array
    rim: Array | None
    cells: Array
    shares: Array | None


class Pool(Module):
    """The blocks of the charts, in turn. Traced code has spare room after them."""

    arrays: _NodeArrays
    offset: Array
    coordinates: Coordinates
    peaks: Peak
    axes: Axes
    charts: Array
    """How many are in use."""
    each_has: Array
    """The number of nodes in each chart."""
    audit: Audit
    status: Array
    plan: Plan = static()
    lengths: tuple[int, ...] = static()
    """Sums stop at the first of these that is enough, and each is compiled."""
    smooth: bool = static()
    shared: bool = static()
    separate: bool = static()

    def use(self, fn: Callable[[AdaptiveNodes], T]) -> T:
        """`fn` of the nodes."""
        if len(self.lengths) == 1:
            return fn(self._all)
        index = largest_in_batch((self.charts * self.each_has > np.array(self.lengths)).sum())

        def branch(length: int) -> Callable[[], T]:
            # Reverse mode would otherwise fill the temporaries of every branch.
            return jax.checkpoint(lambda: fn(self._first(length)))

        return switch(index, [branch(length) for length in self.lengths])

    def of_one_term(self, fn: Callable[[Array], Array], cost: int) -> "Pool":
        """The same nodes for a term that is `fn` of these, given for many nodes as rows."""
        values = blocked_map(
            lambda row: fn(row + self.offset), self.arrays.terms.T, cost, wide=True
        )
        return self.replace(arrays=self.arrays._replace(terms=values[None]), offset=xp.zeros(1))

    @lazy
    def _all(self) -> AdaptiveNodes:
        return self._first(self.lengths[0])

    def _first(self, length: int) -> AdaptiveNodes:
        z, log_weights, terms, rim, cells, shares = take(self.arrays, (..., slice(length)))
        rule, starts = self.plan.rule, xp.arange(0, length, RUN)
        blocks, within = xp.divmod(starts, rule.block_length)
        ranks = blocks // self.charts * rule.block_length + within
        parts = xp.minimum(ranks * PARTS // self.each_has, PARTS - 1)
        if not on_host():
            log_weights = xp.where(xp.repeat(ranks < self.each_has, RUN), log_weights, -np.inf)
        # The weights hold the Jacobian, but not its dependence on the bounds.
        widths = self.coordinates.log_widths(z.T)
        per_axis = self.each_has ** (1 / len(z)) / self.coordinates.coarseness
        return AdaptiveNodes(
            points=self.coordinates.parameter(z.T),
            log_weights=log_weights + (widths - hold(widths) - xp.log(self.each_has)),
            terms=terms,
            offset=self.offset,
            released=z.T,
            peaks=self.peaks,
            contrasts=xp.asarray(rule.contrasts)[parts],
            rim=rim,
            bins=Bins(
                self.axes,
                self.coordinates.unsheared(z.T).T,
                log_weights - self.coordinates.log_slope(z.T),
                cells,
                shares,
                blocks % self.charts,
                parts,
                per_axis,
                self.charts * xp.minimum(self.each_has, enough_to_control(len(z))),
                self.coordinates.fills_space,
            ),
            audit=self.audit,
            status=self.status,
            plan=self.plan,
            smooth=self.smooth,
            pooled=self.shared,
            # A control's moments are those of released coordinates.
            corrects_moments=self.coordinates.box is None and not self.plan.is_lattice,
            separate=self.separate,
        )


class _Growth(NamedTuple):
    pool: Pool
    blocks: Array
    """How many have been evaluated."""
    wanted: Array
    """The nodes that each chart is to have next."""


def grow(
    landscape: Landscape,
    plan: Plan,
    atlas: Atlas,
    examine: Callable[[AdaptiveNodes], Audit],
    *,
    shared: bool,
    seldom: bool = False,
) -> Pool:
    """Nodes on which `examine` finds no shortfall, or else all for which there is room.

    On a branch that a trace `seldom` takes, there is less room, and less to compile.
    """
    room = min(8 * plan.first, plan.room) if seldom else plan.room
    rule, terms, coordinates = plan.rule, landscape.terms, landscape.coordinates
    # Spare rows repeat the last chart, and so are harmless.
    charts = take(
        atlas.charts, xp.minimum(xp.arange(len(atlas.charts.peak.center)), atlas.used - 1)
    )
    smooth, peaks = all(term.smooth for term in terms), charts.peak
    near = coordinates.parameter(peaks.center[:1])
    offset = landscape.values(near)[:, 0]
    offset = xp.where(xp.isfinite(offset), offset, 0.0)
    axes = each(
        lambda chart: chart.axes(landscape, rule.stretch if isinstance(rule, Lattice) else None),
        charts,
    )

    if plan.allows_float32:
        landscape = landscape.roughened(near[0])

    def evaluate(index: Array, block: Block) -> _NodeArrays:
        found = take(charts, index).evaluate(landscape, rule.variant(block, index))
        values = found.values - offset[:, None]
        return _NodeArrays(
            found.z,
            found.log_weights + (atlas.log_share(index, found) if atlas.log_share else 0.0),
            xp.maximum(values, VERY_LOW) if smooth else values,
            found.rim,
            *take(axes, index).bin(coordinates.unsheared(found.z.T)),
        )

    def examine_anew(nodes: AdaptiveNodes) -> Audit:
        return examine(nodes.replace(audit=None))

    def advance(state: _Growth) -> _Growth:
        blocks = largest_in_batch(atlas.used * state.wanted // rule.block_length)
        arrays = _extend(state.pool.arrays, rule, atlas.used, state.blocks, blocks, evaluate)
        pool = state.pool.replace(arrays=arrays, each_has=state.wanted)
        if on_host():
            pool = pool.replace(lengths=(len(arrays.log_weights),))
        foreseen, is_safe = _foresee(plan, state.pool, state.wanted)
        audit = cond(is_safe, lambda: foreseen, lambda: pool.use(examine_anew))
        wanted = _next_count(plan, state.wanted, audit.shortfall, room // atlas.used)
        return _Growth(pool.replace(audit=audit), blocks, wanted)

    # A lattice is whole in each chart. A scatter's charts help one another.
    first = plan.first if plan.is_lattice else plan.first >> xp.log2(atlas.used).astype(int)
    first = _next_count(
        plan, xp.maximum(first, rule.block_length), xp.zeros(()), room // atlas.used
    )
    like = blank(evaluate, xp.array(0), rule.block(0))
    pool = Pool(
        arrays=jax.tree.map(lambda x: xp.zeros((*x.shape[:-1], room), x.dtype), like),
        offset=offset,
        coordinates=coordinates,
        peaks=peaks,
        axes=axes,
        charts=atlas.used,
        each_has=0 * first,
        audit=Audit.clean(),
        status=atlas.status,
        plan=plan,
        lengths=(room,) if seldom else _lengths(plan, room),
        smooth=smooth,
        shared=shared,
        separate=atlas.log_share is None,
    )

    def unfinished(state: _Growth) -> Array:
        # Nodes that could not be placed are not worth refining.
        hopeful = (atlas.status == 0) | (state.blocks == 0)
        return anywhere(hopeful & (state.wanted > state.pool.each_has))

    return while_loop(unfinished, advance, _Growth(pool, 0 * largest_in_batch(first), first)).pool


def _foresee(plan: Plan, pool: Pool, count: Array) -> tuple[Audit, Array]:
    """The audit of a scatter that has grown, and whether it is sure to pass without being made."""
    shortfall, moment_error, heavy = pool.audit
    fall = (pool.each_has / count) ** _RATE
    near = (count <= 4 * pool.each_has) & (not plan.is_lattice)
    is_safe = near & (shortfall * fall <= 1) & ~heavy
    return Audit(shortfall * fall, moment_error * fall, heavy), is_safe


def _next_count(plan: Plan, count: Array, shortfall: Array, most: Array) -> Array:
    """A lattice's error falls too fast to predict. A scatter's falls like a power of its count."""
    growth = plan.rule.growth
    steps = 1 if plan.is_lattice else 1 + 1 * (shortfall > 2**_RATE) + 1 * (shortfall > 4.5)
    fits = xp.floor(xp.log2(most / count) / np.log2(growth) + 1e-9)
    steps = xp.minimum(xp.where(shortfall > 1, steps, 0), fits)
    return xp.round(count * float(growth) ** steps).astype(int)


def _lengths(plan: Plan, room: int) -> tuple[int, ...]:
    """Each is compiled, so they are few, and closest together where most pools end."""
    factors = (1, 4, 16, 64, 256) if plan.is_lattice else (2, 4, 12, 48)
    return (*(k * plan.first for k in factors if 2 * k * plan.first <= room), room)


def _extend(
    arrays: _NodeArrays,
    rule: Extensible,
    charts: Array,
    start: Array,
    stop: Array,
    evaluate: Callable[[Array, Block], _NodeArrays],
) -> _NodeArrays:
    """Add the blocks from `start` to `stop`, which go to the charts in turn."""

    def in_turn(*xs: np.ndarray) -> np.ndarray:
        blocks = [x.reshape(*x.shape[:-1], -1, rule.block_length) for x in xs]
        return np.stack(blocks, -2).reshape(*xs[0].shape[:-1], -1)

    def join(trees: list[T]) -> T:
        return jax.tree.map(lambda *xs: np.concatenate(xs, -1), *trees)

    if on_host():  # It takes several blocks at a time, since each call costs as much as one.
        parts, ranks = [arrays] * bool(start), range(start // charts, stop // charts)
        for k in range(0, len(ranks), _TOGETHER):
            together = join([rule.block(rank) for rank in ranks[k : k + _TOGETHER]])
            parts.append(jax.tree.map(in_turn, *(evaluate(i, together) for i in xp.arange(charts))))
        return join(parts)

    def write(index: Array, arrays: _NodeArrays) -> _NodeArrays:
        def update(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, index * new.shape[-1], -1)

        return jax.tree.map(update, arrays, evaluate(index % charts, rule.block(index // charts)))

    return fori_loop(start, stop, write, arrays)


def with_derivatives(pool: Pool, landscape: Landscape) -> Pool:
    """A loop that grows has no reverse derivative, so derivatives revisit the nodes it chose."""
    arrays, length = pool.arrays, max(pool.lengths[-1] // 32, pool.plan.rule.block_length)

    def revisit(used: Array, given: tuple[Array, Array, Array]) -> Array:
        start, z, values = given
        x, values = (
            landscape.coordinates.parameter(z.T),
            xp.where(values > VERY_LOW, values, -np.inf),
        )

        def evaluate() -> Array:
            pairs = zip(landscape.terms, values, strict=True)
            return xp.stack([differentiable_values(term, x, own) for term, own in pairs])

        return cond(start < used, evaluate, lambda: xp.zeros_like(values))

    def twin() -> Array:
        used = largest_in_batch(pool.charts * pool.each_has)
        # Spare room holds no node, and so must not be evaluated at one.
        values = xp.where(xp.arange(pool.lengths[-1]) < used, arrays.terms, -np.inf)
        z, values = (x.reshape(len(x), -1, length).swapaxes(0, 1) for x in (arrays.z, values))
        step = jax.checkpoint(functools.partial(revisit, used))
        found = each(step, (length * xp.arange(len(z)), z, values))
        return found.swapaxes(0, 1).reshape(arrays.terms.shape)

    arrays = arrays._replace(terms=graft(arrays.terms, twin))
    return pool.replace(arrays=arrays, coordinates=landscape.coordinates)
