"""Adaptive Laplace quadrature: find the modes, whiten by the Hessian, and put nodes there.

The search works in released coordinates z, in which the support is all of R^d. Where the nodes go
is held constant under differentiation.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.marginals import Curve, Marginals
from jaxpost.densities.term import Term, box_of
from jaxpost.engines import surrogate
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Line
from jaxpost.engines.nodes import evaluate
from jaxpost.engines.numerical import Numerical
from jaxpost.engines.placed import Placed, metropolis, scatter
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import reshape_batch, take
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import Peak, climb, distinct, explore, polish
from jaxpost.numerics.quadrature import Product, Rule, Sobol
from jaxpost.status import Status, first, unless

# Where shared nodes go along a line: closer together at the end with less data, where it bends.
_ANCHORS = np.array([0.0, 0.05, 0.14, 0.28, 0.48, 0.72, 1.0])


class _Chart(NamedTuple):
    nodes: Placed
    weights: Array
    information: Array
    """The covariance of the terms, which measures how far other weights are."""


class Adaptive(Numerical):
    effort: Effort
    starts: Array
    shared: _Chart | None = None
    """Nodes at a few anchors. Any weights then use the nearest set, and evaluate no term."""

    @classmethod
    def of(cls, terms: Sequence[Term], effort: Effort) -> "Adaptive":
        known = [term.starts for term in terms if term.starts is not None]
        if all(term.smooth for term in terms):  # With one mode, one start is enough.
            known = [starts[:1] for starts in known[:1]]
        starts = jnp.concatenate(known) if known else jnp.zeros((1, terms[0].layout.size))
        status = first(*(unless(term.is_valid(), Status.INVALID_DENSITY) for term in terms))
        return cls(status, tuple(terms), effort, hold(starts))

    @property
    def tolerance(self) -> float:
        return self.effort.tolerance

    @property
    def precision(self) -> float:
        return self.tolerance / 20

    @property
    def roughness(self) -> float:
        return 4 * self.tolerance

    @property
    def follows(self) -> bool:
        return True

    @property
    def smooth(self) -> bool:
        return all(term.smooth for term in self.terms)

    @property
    def bounded(self) -> bool:
        return any(term.bounded for term in self.terms)

    @property
    def has_zeros(self) -> bool:
        return not self.smooth

    @property
    def cost(self) -> int:
        each = self.layout.size + (self.shared is None) * sum(term.cost for term in self.terms)
        return self.effort.rule.count * self.effort.modes * 4 * each

    def box(self, weights: Array) -> Box | None:
        if not self.bounded:
            return None
        lows, highs = (jnp.stack(side) for side in zip(*map(box_of, self.terms), strict=True))
        present = weights[:, None] != 0
        return Box(
            jnp.where(present, lows, -jnp.inf).max(0), jnp.where(present, highs, jnp.inf).min(0)
        )

    def escapes(self, weights: Array, within: Array) -> Array:
        return ~_same_box(self.box(weights), self.box(within))

    def anchors(self, line: Line) -> Array:
        if not self.effort.shared:
            return super().anchors(line)
        anchors = _ANCHORS[::3] if self.effort.surrogate else _ANCHORS
        t = jnp.where(line.start.sum() <= line.end.sum(), anchors, 1 - anchors)
        return line.at(t, 1 - t)

    def cover(self, anchors: Array) -> "Adaptive":
        family, anchors = self, hold(anchors)
        if not self.smooth:
            starts, missed = jax.lax.map(hold(self)._explore, anchors)
            status = first(self.status, unless(~missed.any(), Status.MULTIMODAL))
            family = self.replace(status=status, starts=starts.reshape(-1, self.layout.size))
        if not self.effort.shared:
            return family

        def chart(weights: Array) -> _Chart:
            nodes = _follow(family, weights)
            mass = hold(nodes.normalize(weights)[1])
            terms = hold(jnp.where((mass > 0) & jnp.isfinite(nodes.terms), nodes.terms, 0.0))
            deviations = terms - (terms @ mass)[:, None]
            return _Chart(nodes, weights, (deviations * mass) @ deviations.T)

        return family.replace(shared=jax.lax.map(chart, anchors))

    def on(self, nodes: Placed) -> "Adaptive":
        """The family with these nodes for all weights."""
        count = len(self.terms)
        chart = _Chart(nodes, jnp.ones(count), jnp.zeros((count, count)))
        return self.replace(shared=reshape_batch(chart, (), (1,)))

    def estimate(self, weights: Array) -> Array:
        peaks, status = hold(self).peaks(hold(weights))
        return jnp.where(status == 0, (peaks.height + peaks.log_volume).max(), jnp.nan)

    def nodes(self, weights: Array) -> Placed:
        if self.shared is None:
            return _follow(self, weights)
        steps = hold(weights) - self.shared.weights
        distances = jnp.einsum("ak,akl,al->a", steps, self.shared.information, steps)
        # A chart that failed says nothing of other weights than its own.
        usable = (self.shared.nodes.status == 0) & jnp.isfinite(distances)
        distances = jnp.where(
            jnp.abs(steps).max(-1) < 1e-200, -1.0, jnp.where(usable, distances, jnp.inf)
        )
        nodes, anchor, _ = take(self.shared, jnp.argmin(distances))
        fits = (distances.min() < jnp.inf) & _same_box(self.box(hold(weights)), self.box(anchor))
        return nodes.replace(status=first(unless(fits, Status.INACCURATE), nodes.status))

    def released(self, weights: Array, jacobian: bool = True) -> Callable[[Array], Array]:
        """The log density of z; without the Jacobian, that of x as a function of z."""
        box = self.box(weights)
        if box is None:
            return lambda z: self.log_kernel(weights, z)

        def log_density(z: Array) -> Array:
            x = box.constrain(z)
            value = self.log_kernel(weights, x) + jacobian * box.log_slope(z).sum()
            return jnp.where(box.crowds(x, 0.0).any(), -jnp.inf, value)

        return log_density

    def _released_starts(self, weights: Array) -> Array:
        box = self.box(weights)
        starts = self.starts if box is None else box.release(self.starts)
        return jnp.where(jnp.isfinite(starts), starts, 0.0)

    def _explore(self, weights: Array) -> tuple[Array, Array]:
        log_density, box = self.released(weights), self.box(weights)
        peaks = explore(log_density, self._released_starts(weights))
        peaks, missed = distinct(log_density, peaks, self.effort.modes, self.tolerance / 100)
        return peaks.center if box is None else box.constrain(peaks.center), missed

    def peaks(self, weights: Array) -> tuple[Peak, Array]:
        log_density, starts = self.released(weights), self._released_starts(weights)
        unit, missed = jnp.eye(self.layout.size), jnp.array(False)
        peaks = jax.lax.map(lambda z: climb(log_density, z, unit, smooth=self.smooth), starts)
        if not self.smooth:
            peaks, missed = distinct(log_density, peaks, self.effort.modes, self.tolerance / 100)
        box = self.box(weights)
        status = first(
            unless(True if box is None else jnp.all(box.low < box.high), Status.DISJOINT),
            unless(jnp.isfinite(peaks.height).all(), Status.INVALID_DENSITY),
            unless(peaks.found.all(), Status.IMPROPER),
            unless(~missed, Status.MULTIMODAL),
        )
        return jax.vmap(Peak.aligned)(peaks), status

    def place(self, weights: Array) -> Placed:
        peaks, status = hold(self).peaks(weights)
        rule = self.effort.rule
        if (
            isinstance(rule, Sobol)
            and self.effort.modes == 1
            and self.effort.level > 0
            and not self.effort.surrogate
        ):
            pilot = hold(self).evaluate_at(peaks, rule.thinned(8), weights, status)
            peaks = jax.vmap(pilot.match_moments, (0, None))(peaks, weights)
        return self.evaluate_at(peaks, rule, weights, status)

    def evaluate_at(self, peaks: Peak, rule: Rule, weights: Array, status: Array) -> Placed:
        box = self.box(weights)
        z, log_weights = scatter(peaks, rule)
        points, rim = z, jnp.tile(rule.rim(), len(peaks.center))
        if box is not None:
            points = box.constrain(z)
            log_weights += box.log_slope(z).sum(-1)
            log_weights = jnp.where(box.crowds(points, 0.0).any(-1), -jnp.inf, log_weights)
            rim |= box.crowds(points, 1.0).any(-1)
        columns = [
            surrogate.approximate(term, points, z)
            if self.effort.surrogate and term.cost >= surrogate.MIN_COST
            else (evaluate(term, points), jnp.zeros(()))
            for term in self.terms
        ]
        values, misfits = map(jnp.stack, zip(*columns, strict=True))
        if self.effort.surrogate:
            fits = jnp.all(hold(weights) @ misfits < self.tolerance / 2)
            status = first(status, unless(fits, Status.INACCURATE))
        values = jnp.where(jnp.isfinite(values), values, -jnp.inf)
        offset = hold(values[:, jnp.argmin((rule.nodes()[0] ** 2).sum(-1))])
        offset = jnp.where(jnp.isfinite(offset), offset, 0.0)
        terms = values - offset[:, None]
        return Placed(
            points,
            log_weights,
            terms,
            offset,
            z,
            peaks,
            rule,
            rim,
            status,
            self.tolerance,
            self.smooth,
        )

    def marginals(self, weights: Array) -> Marginals:
        rule, box = self.effort.rule, self.box(weights)
        if not isinstance(rule, Product):
            nodes = self.nodes(weights)
            curves = jax.vmap(Curve.of_scatter, (1, None))(
                nodes.released, nodes.normalize(weights)[1]
            )
            return Marginals(curves, box)
        # Turn the grid so that each coordinate in turn is its first axis, and refine that axis.
        first_count = max(rule.counts[0], (513, 193, 65)[self.layout.size - 1])
        rule = rule.replace(counts=(first_count, *rule.counts[1:]))
        found, status = hold(self).peaks(hold(weights))
        knots, widths = rule.axis()

        def curve(index: Array) -> Curve:
            peaks = jax.vmap(lambda peak: peak.aligned(index))(found)
            mass = self.evaluate_at(peaks, rule, hold(weights), status).normalize(weights)[1]
            scale = peaks.scale[:, index, :1]
            return jax.vmap(Curve.of_trapezoid)(
                peaks.center[:, index, None] + scale * knots,
                scale * widths,
                mass.reshape(len(scale), first_count, -1).sum(-1),
            ).total()

        return Marginals(jax.lax.map(curve, jnp.arange(self.layout.size)), box)

    def laplace(self, weights: Array) -> Peak:
        """The highest peak of the density of z."""
        return take(hold(self).peaks(hold(weights))[0], 0)

    def mode(self, weights: Array) -> tuple[Array, Array]:
        peak, box = self.laplace(weights), self.box(weights)
        if box is not None:
            log_height = hold(self).released(hold(weights), jacobian=False)
            peak = climb(log_height, peak.center, peak.scale, smooth=False)
        mode, covariance = polish(self.released(weights, jacobian=False), peak)
        if box is None:
            return mode, covariance
        slope = jnp.exp(box.log_slope(mode))
        return box.constrain(mode), covariance * jnp.outer(slope, slope)

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        if self.layout.size == 1:
            return self.marginals(weights).quantile(jax.random.uniform(key, (count, 1)))
        family, weights = hold((self, weights))
        nodes, box = family.nodes(weights), family.box(weights)
        node_key, move_key = jax.random.split(key)
        z = jax.random.choice(node_key, nodes.released, (count,), p=nodes.normalize(weights)[1])
        cost = sum(term.cost for term in self.terms)
        z = metropolis(family.released(weights), z, nodes.peaks, move_key, cost)
        return z if box is None else box.constrain(z)


@jax.jit
def _follow(family: Adaptive, weights: Array) -> Placed:
    return family.place(hold(weights))


def _same_box(first: Box | None, second: Box | None) -> Array:
    if first is None or second is None:
        return jnp.array(True)
    return jnp.all((first.low == second.low) & (first.high == second.high))
