"""Families that are integrated on nodes, and the path between two of their members."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.marginals import Curve, Marginals
from jaxpost.densities.term import Term, weighted_sum
from jaxpost.engines.family import Ends, Family, Line, Measure, Probe, Segment
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.tilted import Tilted
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import pad_batch
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import climb, polish
from jaxpost.numerics.layout import Layout
from jaxpost.status import Status, first, unless, worst


class Numerical(Family):
    terms: tuple[Term, ...]

    @abc.abstractmethod
    def nodes(self, weights: Array) -> Nodes:
        """Nodes on which the member at these weights can be integrated."""

    @property
    @abc.abstractmethod
    def roughness(self) -> float:
        """How unevenly quantiles move with the weights, in units of their spread."""

    @property
    def layout(self) -> Layout:
        return self.terms[0].layout

    def log_kernel(self, weights: Array, x: Array) -> Array:
        values = jnp.stack([term.log_value(x) for term in self.terms])
        usable = jnp.isfinite(values)
        total = weighted_sum(list(weights), list(jnp.where(usable, values, 0.0)))
        return jnp.where(jnp.all(usable | (weights == 0)), total, -jnp.inf)

    def box(self, weights: Array) -> Box | None:
        return None

    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        nodes = self.nodes(weights)
        level, mass = nodes.normalize(weights)
        fixed, shares = hold((nodes, mass))
        error = fixed.moment_error(shares) if moments else fixed.error(shares) / 2
        status = first(self.status, _check(nodes, level, mass, error))
        return Measure(level + weights @ nodes.offset, error, status)

    def segment(self, center: Array, target: Array) -> "NodeSegment":
        return NodeSegment.of(self.cover(self.anchors(Line(center, target))), center, target)

    def posterior(self, weights: Array, along: tuple[Line, Array] | None = None) -> Distribution:
        return Tilted(pad_batch(self, self.batch_shape, weights.ndim - 1), weights, along)

    @property
    def has_zeros(self) -> bool:
        """Whether the terms' supports could differ."""
        return True

    def whole(self, weights: Array, log_normalizer: Array) -> tuple[Array, Array]:
        """The log-normalizer with any mass that lies beyond the nodes, and a status."""
        return log_normalizer, jnp.int32(Status.OK)

    def escapes(self, weights: Array, within: Array) -> Array:
        """Whether the member at `weights` has mass, however little, where `within` has none."""
        nodes = self.nodes(weights)
        return jnp.any(nodes.excluded(within) & (nodes.normalize(weights)[1] > 0))

    def marginals(self, weights: Array) -> Marginals:
        nodes = self.nodes(weights)
        mass = nodes.normalize(weights)[1]
        return Marginals(jax.vmap(Curve.of_scatter, (1, None))(nodes.points, mass), None)

    def mode(self, weights: Array) -> tuple[Array, Array]:
        """The mode, and the inverse of the negative Hessian there."""
        fixed, fixed_weights = hold((self, weights))
        nodes = fixed.nodes(fixed_weights)
        start = nodes.points[jnp.argmax(nodes.log_mass(fixed_weights) - nodes.log_weights)]
        scale = jnp.diag(nodes.points.std(0))
        peak = climb(lambda x: fixed.log_kernel(fixed_weights, x), start, scale, smooth=False)
        return polish(lambda x: self.log_kernel(weights, x), peak)

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        nodes = self.nodes(weights)
        return jax.random.choice(key, nodes.points, (count,), p=nodes.normalize(weights)[1])

    def term(self, weights: Array) -> Term:
        """A member as the input of another engine."""
        log_normalizer = self.measure(weights).log_normalizer
        return _Member(self, weights, log_normalizer, hold(self.mode(weights)[0]))


class _Member(Term):
    family: Numerical
    weights: Array
    log_normalizer: Array
    mode: Array

    def log_value(self, x: Array) -> Array:
        return self.family.log_kernel(self.weights, x) - self.log_normalizer

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.log_normalizer)

    @property
    def box(self) -> Box | None:
        return self.family.box(self.weights)

    @property
    def bounded(self) -> bool:
        return any(term.bounded for term in self.family.terms)

    @property
    def starts(self) -> Array:
        return self.mode[None]

    @property
    def cost(self) -> int:
        return sum(term.cost for term in self.family.terms)


class _Slice(NamedTuple):
    """One member of a line, with T the difference between the logs of its two ends."""

    nodes: Nodes
    level: Array
    mass: Array
    mean: Array
    """K′(t), the mean of T less its offset."""
    deviation: Array
    """T less its mean, at each node."""

    @classmethod
    def of(cls, family: Numerical, weights: Array, line: Line) -> "_Slice":
        nodes, direction = family.nodes(weights), line.end - line.start
        (level, mass), (mean, _) = jax.jvp(nodes.normalize, (weights,), (direction,))
        deviation = jnp.clip(nodes.statistic(direction) - mean, -1e100, 1e100)
        return cls(nodes, level, mass, mean, deviation)

    def cumulant(self, order: int) -> Array:
        return (self.mass * self.deviation**order).sum()

    def is_infinite(self) -> Array:
        return self.nodes.diverges(self.mass * self.deviation) & (self.cumulant(2) > 1e-6)


class _End(NamedTuple):
    """The log-normalizer at an end in two parts, which cancel separately, and its error."""

    level: Array
    offset: Array
    error: Array


class NodeSegment(Segment):
    family: Numerical
    line: Line
    near: _End
    far: _End
    lost: Array
    """-log g(support of h)."""

    @classmethod
    def of(cls, family: Numerical, center: Array, target: Array) -> "NodeSegment":
        line = Line(center, target)
        rows = line.at(jnp.array([0.0, 1.0]), jnp.array([1.0, 0.0]))
        if family.has_zeros:  # Then each end is needed on its own support as well.
            rows = jnp.concatenate([rows, jnp.stack([center, target])])

        def examine(weights: Array) -> tuple[Array, ...]:
            here = _Slice.of(family, weights, line)
            nodes, mass, deviation = hold((here.nodes, here.mass, here.deviation))
            error, infinite = nodes.error(mass), here.is_infinite()
            status = _check(nodes, here.level, mass, error / 2)
            slope_error = jnp.where(infinite, 0.0, nodes.error(mass * deviation))
            whole, beyond = family.whole(weights, here.level + weights @ nodes.offset)
            return (
                *(here.level, here.nodes.offset, error, first(beyond, status), whole),
                *(here.mean, here.cumulant(2), infinite, slope_error),
            )

        level, offset, error, status, whole, mean, variance, infinite, slope_error = jax.lax.map(
            examine, rows
        )
        near, far = (_End(level[i], rows[i] @ offset[i], error[i]) for i in (0, 1))
        # Mass outside the common support, unless it is within the error of the two integrals.
        outside = whole[-2:] - whole[:2]
        noise = error[-2:] + error[:2] + 1e-15 * (1 + jnp.abs(whole[:2]))
        r_min, lost = jnp.where(outside > noise, outside, 0.0)
        direct = mean[1] - level[1] + level[0] + (near.offset - center @ offset[1])
        # Between nearly equal densities the difference cancels and the curvatures are exact.
        span = _unless_cancelled(
            direct, (variance[0] + 2 * variance[1]) / 6, error[:2].sum() * family.follows
        )
        span = jnp.where(infinite[1], jnp.inf, jnp.where(span < 1e-24, 0.0, span))
        escapes = family.has_zeros and (lost > 0) | hold(family).escapes(
            hold(target), hold(rows[0])
        )
        far_error = (slope_error[1] + error[:2].sum()) / jnp.maximum(hold(span), 1.0) / 5
        far_status = first(
            status[1], status[-1], unless(~(far_error > family.tolerance), Status.INACCURATE)
        )
        fatal = jnp.where(_is_imprecise(far_status), Status.OK, far_status)
        common = jnp.where(status[0] == Status.INVALID_DENSITY, Status.DISJOINT, status[0])
        own = worst(jnp.stack([status[-2], jnp.where(_is_imprecise(status[-1]), 0, status[-1])]))
        ends = Ends(
            r_min,
            span,
            jnp.where(escapes, jnp.inf, r_min + span),
            variance[0],
            variance[1],
            first(family.status, own, common, fatal),
            far_status,
            jnp.maximum(far_error, error[0] / 2),
        )
        return cls(ends, family, line, near, far, lost)

    @property
    def cost(self) -> int:
        return self.family.cost

    @property
    def precision(self) -> float:
        return self.family.precision

    @property
    def follows(self) -> bool:
        return self.family.follows

    def _divergence(
        self, here: _Slice, step: Array, weights: Array, end: _End
    ) -> tuple[Array, Array]:
        """KL from a member to the end at `weights`, which lies `step` back, and its error."""
        nodes, variance = here.nodes, here.cumulant(2)
        level = end.level + (end.offset - weights @ nodes.offset)
        error = jnp.zeros(())
        if not nodes.exact:
            local_level, local_mass = nodes.normalize(weights)
            local = jnp.array(True)
            if self.follows:
                # Near the end, use these nodes for both integrals, so that their errors cancel.
                slack = 3 * (end.error + nodes.error(here.mass)) + 1e-12 * (1 + jnp.abs(end.offset))
                local = (step**2 * variance < 1) & (jnp.abs(local_level - level) < slack)
                level = jnp.where(local, local_level, level)
            influence = here.mass * (step * here.deviation - 1) + jnp.where(local, local_mass, 0.0)
            error = hold(nodes.error(influence) + jnp.where(local, 0.0, end.error))
        direct = step * here.mean - here.level + level
        series = step**2 * (variance / 2 - step * here.cumulant(3) / 6)
        return _unless_cancelled(direct, series, 0.0), error

    def probe(self, t: Array, eta: Array) -> Probe:
        here = _Slice.of(self.family, self.line.at(t, eta), self.line)
        center = self.line.at(jnp.zeros(()), jnp.ones(()))
        divergence, error = self._divergence(here, t, center, self.near)
        nodes, mass, variance = hold((here.nodes, here.mass, here.cumulant(2)))
        # Rounding is no fault of the nodes, and where the divergence is flat no η is wrong.
        error = jnp.maximum(error - 1e-15, 0.0) / jnp.maximum(hold(t) * variance, 1e-12)
        infinite = (eta == 0) & jnp.isinf(self.ends.span)
        error = jnp.where((t == 0) | infinite, 0.0, error)
        status = _check(nodes, here.level, mass, jnp.maximum(error, nodes.moment_error(mass)))
        return Probe(jnp.where(infinite, jnp.inf, divergence), variance, error, status)

    def objective(self, t: Array, eta: Array) -> Array:
        here = _Slice.of(self.family, self.line.at(t, eta), self.line)
        target = self.line.at(jnp.ones(()), jnp.zeros(()))
        divergence = self._divergence(here, -eta, target, self.far)[0] + self.lost
        known = jnp.where(self.ends.far_status == Status.OK, divergence, jnp.nan)
        return jnp.where((t == 0) & here.is_infinite(), jnp.inf, known)

    def overlap(self, t: Array, eta: Array) -> Measure:
        weights = self.line.at(t, eta)
        nodes = self.family.nodes(weights)
        level, mass = nodes.normalize(weights)
        drops = [
            end.level + (end.offset - side @ nodes.offset) + outside
            for end, side, outside in zip(
                (self.near, self.far), self.line, (self.ends.r_min, self.lost), strict=True
            )
        ]
        error = hold(nodes.error(mass))
        value = level - eta * drops[0] - t * drops[1]
        at_end = (t == 0) | (eta == 0)
        status = first(
            self.ends.status, self.ends.far_status, _check(nodes, level, mass, error / 2)
        )
        return Measure(jnp.where(at_end, value - hold(value), value), error, status)

    def posterior(self, t: Array, eta: Array) -> Distribution:
        return self.family.posterior(self.line.at(t, eta), (self.line, t))


def _unless_cancelled(direct: Array, series: Array, noise: Array | float) -> Array:
    """The series where the divergence is so small that the direct form is mostly rounding."""
    agree = (series < 1e-7) & (jnp.abs(series - direct) < 1e-12 + 1e-3 * series + noise)
    return jnp.where(agree, series, jnp.maximum(direct, 0.0))


def _is_imprecise(status: Array) -> Array:
    return (status == Status.INACCURATE) | (status == Status.FEW_DRAWS)


def _check(nodes: Nodes, level: Array, mass: Array, error: Array) -> Array:
    nodes, mass, error = hold((nodes, mass, error))
    return first(
        nodes.placement,
        unless(jnp.isfinite(level), Status.INVALID_DENSITY),
        nodes.check(mass, error),
    )
