"""The path between two members of a family that is integrated on nodes."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.adaptive.nodes import SLACK
from jaxpost.engines.family import ALONG, Demand, Ends, FamilyPath, Measure, Probe, WeightLine
from jaxpost.engines.node_family import NodeFamily
from jaxpost.engines.survey import Slice, Survey, examine_point, survey_ends
from jaxpost.runtime.arrays import cond, xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import map_batch
from jaxpost.status import Status, first, unless

T = TypeVar("T")

_CANCELLED = 0.01


class _EndLevel(NamedTuple):
    """The log-normalizer at an end in two parts, which cancel separately, and its error."""

    level: Array
    offset: Array
    error: Array


class NodePath(FamilyPath):
    """With K(t) the log-normalizer, KL(f‖h) is tK′ - K + K(0), and its slope is tK″."""

    family: NodeFamily
    line: WeightLine
    near: _EndLevel
    far: _EndLevel
    lost: Array
    """-log g(support of h)."""

    monotone = True

    @classmethod
    def up_to(cls, family: NodeFamily, line: WeightLine, radius: ArrayLike | None) -> "NodePath":
        """The path along a line, ready up to `radius`, or if None at its ends alone."""
        examine = functools.partial(examine_point, hold(line))
        demand = Demand.of(line.at(ALONG, 1 - ALONG), whole=True, examine=examine)
        if radius is None:
            demand = demand.replace(keeps_nodes=False)
        elif not family.has_zeros:
            # More of the same likelihoods cannot make the target improper, so it need not be seen.
            demand = demand.replace(radius=xp.where(xp.all(line.end >= line.start), radius, np.inf))
        return cls.of(family.cover(demand), line)

    @classmethod
    def of(cls, family: NodeFamily, line: WeightLine) -> "NodePath":
        center, target = line
        rows = line.at(np.array([0.0, 1.0]), np.array([1.0, 0.0]))
        if family.has_zeros:  # Then each end is needed on its own support as well.
            rows = xp.concatenate([rows, xp.stack(line)])
        h, g, own_h, own_g = survey_ends(family, line, rows)
        near = _EndLevel(h.level, center @ h.offset, h.error)
        far = _EndLevel(g.level, target @ g.offset, g.error)
        r_min, lost = _outside(own_h, h), _outside(own_g, g)

        direct = g.mean - g.level + h.level + (near.offset - center @ g.offset)
        if (local := g.local_span) is None:
            local = _if_cancelled(
                direct,
                lambda: family.on_nodes(rows[1], lambda x: Slice.of(x, rows[1], line).local(1.0)),
            )
        agree = _agree(local, direct, family.follows * (h.error + g.error), near.offset)
        span = xp.where(agree, local, direct)
        span = xp.where(g.infinite, np.inf, xp.where(span < 1e-24, 0.0, span))
        escapes = family.has_zeros and (lost > 0) | hold(family).escapes(*hold((target, rows[0])))

        # r* is allowed five times an η's error, and a relative one once it is above 1.
        far_error = (g.mean_error + g.error + h.error) / xp.maximum(hold(span), 1.0) / 5
        accurate = ~(far_error > SLACK * family.tolerance) & (_reach(family) == 1)
        accurate = unless(accurate, Status.INACCURATE)
        far_status = first(own_g.status, g.status, accurate)
        status = first(
            family.status,
            own_h.status,
            _unless_imprecise(own_g.status),
            # Both are sound alone, so a product that is nowhere finite has no support.
            xp.where(h.status == Status.INVALID_DENSITY, Status.DISJOINT, h.status),
            _unless_imprecise(far_status),
        )
        r_star = xp.where(escapes, np.inf, r_min + span)
        span_error = xp.where(agree | (not family.follows), g.local_error, g.direct_error + h.error)
        doubt = family.reported(span_error / hold(xp.maximum(g.variance, 1e-14)))
        ends = Ends(r_min, span, r_star, h.variance, g.variance, status, far_status, doubt)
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

    @property
    def reach(self) -> Array:
        return _reach(self.family)

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return self.family._suits_host(shape)

    def completed(self) -> "NodePath":
        if self.family.last_served is None:
            return self

        def far_end(path: NodePath) -> tuple[Ends, _EndLevel]:
            def anew() -> tuple[Ends, _EndLevel]:
                whole = NodePath.of(path.family.afresh(), path.line)
                return whole.ends, whole.far

            return cond(path.reach == 1, lambda: (path.ends, path.far), anew)

        ends, far = map_batch(far_end, [self], [self.batch_shape])
        return self.replace(ends=ends, far=far)

    def sketch(self) -> FamilyPath | None:
        family = self.family.sketch()
        return None if family is None else self.replace(family=family)

    def _divergence(
        self, here: Slice, step: Array, weights: Array, end: _EndLevel, *, same_nodes: bool
    ) -> tuple[Array, Array]:
        """KL from a member to the end at `weights`, which lies `step` back, and its error.

        It is tK′ - K. Near the end that cancels, and so it is summed on this member's nodes alone.
        """
        nodes = here.nodes
        direct = step * here.mean - here.level + end.level + (end.offset - weights @ nodes.offset)
        if nodes.exact:
            local = _if_cancelled(direct, lambda: here.local(step))
            return xp.where(_agree(local, direct, 0.0, end.offset), local, direct), xp.zeros(())
        local, (error, own_error) = here.local(step), here.errors(step)
        if same_nodes:
            return xp.where(_agree(local, direct, 0.0, end.offset), local, direct), hold(error)
        direct_error = xp.hypot(own_error, end.error)
        is_local = _agree(local, direct, direct_error + error, end.offset)
        is_local = is_local & (error <= direct_error + 1e-13)
        return xp.where(is_local, local, direct), hold(xp.where(is_local, error, direct_error))

    def probe(self, t: Array, eta: Array) -> Probe:
        return self._at(t, eta, functools.partial(self._probe, t, eta))

    def _at(self, t: Array, eta: Array, fn: Callable[[Slice], T]) -> T:
        weights, examine = self.line.at(t, eta), functools.partial(examine_point, hold(self.line))
        return self.family.on_nodes(weights, lambda x: fn(Slice.of(x, weights, self.line)), examine)

    def _probe(self, t: Array, eta: Array, here: Slice) -> Probe:
        same_nodes = here.nodes.pooled
        divergence, error = self._divergence(
            here, t, self.line.start, self.near, same_nodes=same_nodes
        )
        nodes, mass, variance = hold((here.nodes, here.mass, here.variance))
        infinite = (eta == 0) & xp.isinf(self.ends.span)
        slope = hold(t) * variance
        # An error in the divergence, over this, is one in η.
        scale = xp.where((t == 0) | infinite, np.inf, xp.maximum(slope, 1e-14))
        status = nodes.judge(here.level, mass, xp.maximum(error / scale, nodes.moment_error(mass)))
        # Rounding is no fault of the nodes, but where the divergence is flat it limits η too.
        size = 1 + xp.abs(t * here.mean)
        rounding = 1e-14 * hold(xp.where(divergence > _CANCELLED, size, divergence))
        error = self.family.reported(error / scale) + rounding / scale
        return Probe(xp.where(infinite, np.inf, divergence), slope, error, status)

    def objective(self, t: Array, eta: Array) -> Array:
        def objective(here: Slice) -> Array:
            same_nodes = not self.follows
            divergence = self._divergence(
                here, -eta, self.line.end, self.far, same_nodes=same_nodes
            )[0]
            known = xp.where(self.ends.far_status == Status.OK, divergence + self.lost, np.nan)
            return xp.where((t == 0) & here.is_infinite(), np.inf, known)

        return self._at(t, eta, objective)

    def overlap(self, t: Array, eta: Array) -> Measure:
        return self._at(t, eta, functools.partial(self._overlap, t, eta))

    def _overlap(self, t: Array, eta: Array, here: Slice) -> Measure:
        nodes, level, mass = here.nodes, here.level, here.mass
        h, g = (
            end.level + (end.offset - side @ nodes.offset)
            for end, side in zip((self.near, self.far), self.line, strict=True)
        )
        value = level - eta * (h + self.ends.r_min) - t * (g + self.lost)
        error = hold(nodes.error(mass))
        status = first(self.ends.status, self.ends.far_status, nodes.judge(level, mass, error / 2))
        return Measure(xp.where((t == 0) | (eta == 0), value - hold(value), value), error, status)

    def posterior(self, t: Array, eta: Array) -> Distribution:
        return self.family.posterior(self.line.at(t, eta), (self.line, t))


def _reach(family: NodeFamily) -> Array:
    return xp.ones(()) if family.last_served is None else xp.asarray(ALONG)[family.last_served]


def _if_cancelled(direct: Array, local: Callable[[], Array]) -> Array:
    """On exact nodes, a second pass is worth its time only where digits have been lost."""
    value = cond(direct > _CANCELLED, lambda: xp.full_like(direct, np.inf), local)
    # JAX 0.10 cannot transpose a batched `cond` inside `custom_root`, so derivatives go around it.
    return graft(hold(value), local)


def _agree(local: Array, direct: Array, error: Array | float, offset: Array) -> Array:
    """Whether one member's nodes hold enough of another's mass to give the KL between them."""
    slack = 3 * error + 1e-12 + 1e-14 * xp.abs(offset)
    return (local < 0.5) & (xp.abs(local - direct) < slack)


def _outside(own: Survey, common: Survey) -> Array:
    """-log of the mass on the common support, or 0 if that is within the integrals' error."""
    gap = own.whole - common.whole
    return xp.where(gap > own.error + common.error + 1e-15 * (1 + xp.abs(own.whole)), gap, 0.0)


def _unless_imprecise(status: Array) -> Array:
    """An end that is merely not known well need not spoil the points far from it."""
    return xp.where((status == Status.INACCURATE) | (status == Status.FEW_DRAWS), 0, status)
