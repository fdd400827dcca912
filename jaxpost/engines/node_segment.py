"""The path between two members of a family that is integrated on nodes."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.family import Ends, Line, Measure, Probe, Segment
from jaxpost.engines.nodes import Nodes
from jaxpost.numerics.autodiff import graft, hold
from jaxpost.numerics.batching import take
from jaxpost.status import Status, first, unless

if TYPE_CHECKING:
    from jaxpost.engines.numerical import Numerical

_CANCELLED = 0.01


class _Slice(NamedTuple):
    """One member of a line, with T the difference between the logs of the line's two ends."""

    nodes: Nodes
    level: Array
    mass: Array
    mean: Array
    """K′(t), the mean of T less its offset."""
    deviation: Array
    """T less its mean, at each node."""

    @classmethod
    def of(cls, family: "Numerical", weights: Array, line: Line) -> "_Slice":
        nodes, direction = family.nodes(weights), line.end - line.start
        (level, mass), (mean, _) = jax.jvp(nodes.normalize, (weights,), (direction,))
        deviation = jnp.clip(nodes.statistic(direction) - mean, -1e100, 1e100)
        return cls(nodes, level, mass, mean, deviation)

    @property
    def variance(self) -> Array:
        return (self.mass * self.deviation**2).sum()

    def is_infinite(self) -> Array:
        return self.nodes.diverges(self.mass * self.deviation) & (self.variance > 1e-6)

    def gaps(self, step: Array | float) -> Array:
        """Positive terms whose sum is expm1 of the KL to the member that lies `step` back."""
        log_ratio = jnp.minimum(-step * self.deviation, 700.0)
        return self.mass * (jnp.expm1(log_ratio) - log_ratio)

    def local(self, step: Array | float) -> Array:
        """That KL, from these nodes alone."""
        return jnp.log1p(self.gaps(step).sum())

    def errors(self, step: Array | float) -> tuple[Array, Array]:
        """Those of `local`, and of this member's part in `step` K′ - K."""
        influence = self.mass * (step * self.deviation - 1)
        of_local = influence + (self.gaps(step) - influence) * jnp.exp(-self.local(step))
        return self.nodes.error(hold(of_local)), self.nodes.error(hold(influence))


class _End(NamedTuple):
    """The log-normalizer at an end in two parts, which cancel separately, and its error."""

    level: Array
    offset: Array
    error: Array


class _Survey(NamedTuple):
    """What one set of nodes says of an end of the line."""

    level: Array
    offset: Array
    error: Array
    status: Array
    whole: Array
    mean: Array
    mean_error: Array
    variance: Array
    infinite: Array
    local_span: Array | None
    span_errors: tuple[Array, Array]

    @classmethod
    def of(cls, family: "Numerical", line: Line, weights: Array) -> "_Survey":
        here = _Slice.of(family, weights, line)
        nodes, mass, deviation = hold((here.nodes, here.mass, here.deviation))
        error, infinite = nodes.error(mass), here.is_infinite()
        return cls(
            here.level,
            nodes.offset,
            error,
            nodes.judge(here.level, mass, error / 2),
            here.level + weights @ nodes.offset,
            here.mean,
            jnp.where(infinite, 0.0, nodes.error(mass * deviation)),
            here.variance,
            infinite,
            None if nodes.exact else here.local(1.0),
            here.errors(1.0),
        )


def _survey_ends(family: "Numerical", line: Line, rows: Array) -> list[_Survey]:
    """The center and the target on their common support, and then each on its own."""
    survey = jax.jit(_Survey.of)
    if (alike := family.supports_are_alike()) is None:
        surveys = jax.lax.map(functools.partial(survey, family, line), rows)
    else:
        shapes = survey.eval_shape(family, line, rows[0])
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        repeat = alike & (np.arange(4) >= 2)
        surveys = jax.lax.map(
            lambda row: jax.lax.cond(row[0], lambda: blank, lambda: survey(family, line, row[1])),
            (repeat, rows),
        )
        surveys = take(surveys, np.arange(4) - 2 * repeat)
    whole, beyond = jax.vmap(family.whole)(rows, surveys.whole)
    surveys = surveys._replace(whole=whole, status=first(beyond, surveys.status))
    return [take(surveys, row) for row in (0, 1, -2, -1)]


class NodeSegment(Segment):
    family: "Numerical"
    line: Line
    near: _End
    far: _End
    lost: Array
    """-log g(support of h)."""

    @classmethod
    def of(cls, family: "Numerical", center: Array, target: Array) -> "NodeSegment":
        line = Line(center, target)
        rows = line.at(np.array([0.0, 1.0]), np.array([1.0, 0.0]))
        if family.has_zeros:  # Then each end is needed on its own support as well.
            rows = jnp.concatenate([rows, jnp.stack(line)])
        h, g, own_h, own_g = _survey_ends(family, line, rows)
        near = _End(h.level, center @ h.offset, h.error)
        far = _End(g.level, target @ g.offset, g.error)
        r_min, lost = _outside(own_h, h), _outside(own_g, g)

        direct = g.mean - g.level + h.level + (near.offset - center @ g.offset)
        if (local := g.local_span) is None:
            local = _if_cancelled(direct, lambda: _Slice.of(family, rows[1], line).local(1.0))
        agree = _agree(local, direct, family.follows * (h.error + g.error), near.offset)
        span = jnp.where(agree, local, direct)
        span = jnp.where(g.infinite, jnp.inf, jnp.where(span < 1e-24, 0.0, span))
        escapes = family.has_zeros and (lost > 0) | hold(family).escapes(*hold((target, rows[0])))

        # r* is allowed five times an η's error, and a relative one once it is above 1.
        far_error = (g.mean_error + g.error + h.error) / jnp.maximum(hold(span), 1.0) / 5
        accurate = unless(~(far_error > family.tolerance), Status.INACCURATE)
        far_status = first(own_g.status, g.status, accurate)
        status = first(
            family.status,
            own_h.status,
            _unless_imprecise(own_g.status),
            # Both are sound alone, so a product that is nowhere finite has no support.
            jnp.where(h.status == Status.INVALID_DENSITY, Status.DISJOINT, h.status),
            _unless_imprecise(far_status),
        )
        r_star, error = (
            jnp.where(escapes, jnp.inf, r_min + span),
            jnp.maximum(far_error, h.error / 2),
        )
        of_local, of_direct = g.span_errors
        span_error = jnp.where(agree | (not family.follows), of_local, of_direct + h.error)
        doubt = family.nodes(rows[1]).reported(span_error / hold(jnp.maximum(g.variance, 1e-14)))
        ends = Ends(r_min, span, r_star, h.variance, g.variance, status, far_status, error, doubt)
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

    def sketch(self) -> Segment | None:
        family = self.family.sketch()
        return None if family is None else self.replace(family=family)

    def _divergence(
        self, here: _Slice, step: Array, weights: Array, end: _End
    ) -> tuple[Array, Array]:
        """KL from a member to the end at `weights`, which lies `step` back, and its error.

        It is tK′ - K. Near the end that cancels, and so it is summed on this member's nodes alone.
        """
        nodes = here.nodes
        direct = step * here.mean - here.level + end.level + (end.offset - weights @ nodes.offset)
        if nodes.exact:
            local = _if_cancelled(direct, lambda: here.local(step))
            return jnp.where(_agree(local, direct, 0.0, end.offset), local, direct), jnp.zeros(())
        local, (error, own_error) = here.local(step), here.errors(step)
        if not self.follows:
            return jnp.where(_agree(local, direct, 0.0, end.offset), local, direct), hold(error)
        direct_error = jnp.hypot(own_error, end.error)
        is_local = _agree(local, direct, direct_error + error, end.offset)
        is_local &= error <= direct_error + 1e-13
        return jnp.where(is_local, local, direct), hold(jnp.where(is_local, error, direct_error))

    def probe(self, t: Array, eta: Array) -> Probe:
        here = _Slice.of(self.family, self.line.at(t, eta), self.line)
        divergence, error = self._divergence(here, t, self.line.start, self.near)
        nodes, mass, variance = hold((here.nodes, here.mass, here.variance))
        infinite = (eta == 0) & jnp.isinf(self.ends.span)
        slope = jnp.where((t == 0) | infinite, jnp.inf, jnp.maximum(hold(t) * variance, 1e-14))
        status = nodes.judge(here.level, mass, jnp.maximum(error / slope, nodes.moment_error(mass)))
        # Rounding is no fault of the nodes, but where the divergence is flat it limits η too.
        size = 1 + jnp.abs(t * here.mean)
        rounding = 1e-14 * hold(jnp.where(divergence > _CANCELLED, size, divergence))
        error = nodes.reported(error / slope) + rounding / slope
        return Probe(jnp.where(infinite, jnp.inf, divergence), variance, error, status)

    def objective(self, t: Array, eta: Array) -> Array:
        here = _Slice.of(self.family, self.line.at(t, eta), self.line)
        divergence = self._divergence(here, -eta, self.line.end, self.far)[0] + self.lost
        known = jnp.where(self.ends.far_status == Status.OK, divergence, jnp.nan)
        return jnp.where((t == 0) & here.is_infinite(), jnp.inf, known)

    def overlap(self, t: Array, eta: Array) -> Measure:
        weights = self.line.at(t, eta)
        nodes = self.family.nodes(weights)
        level, mass = nodes.normalize(weights)
        h, g = (
            end.level + (end.offset - side @ nodes.offset)
            for end, side in zip((self.near, self.far), self.line, strict=True)
        )
        value = level - eta * (h + self.ends.r_min) - t * (g + self.lost)
        error = hold(nodes.error(mass))
        status = first(self.ends.status, self.ends.far_status, nodes.judge(level, mass, error / 2))
        return Measure(jnp.where((t == 0) | (eta == 0), value - hold(value), value), error, status)

    def posterior(self, t: Array, eta: Array) -> Distribution:
        return self.family.posterior(self.line.at(t, eta), (self.line, t))


def _if_cancelled(direct: Array, local: Callable[[], Array]) -> Array:
    """On exact nodes, a second pass is worth its time only where digits have been lost."""
    value = jax.lax.cond(direct > _CANCELLED, lambda: jnp.full_like(direct, jnp.inf), local)
    # JAX 0.10 cannot transpose a batched `cond` inside `custom_root`, so derivatives go around it.
    return graft(hold(value), local())


def _agree(local: Array, direct: Array, error: Array | float, offset: Array) -> Array:
    """Whether one member's nodes hold enough of another's mass to give the KL between them."""
    slack = 3 * error + 1e-12 + 1e-14 * jnp.abs(offset)
    return (local < 0.5) & (jnp.abs(local - direct) < slack)


def _outside(own: _Survey, common: _Survey) -> Array:
    """-log of the mass on the common support, or 0 if that is within the integrals' error."""
    gap = own.whole - common.whole
    return jnp.where(gap > own.error + common.error + 1e-15 * (1 + jnp.abs(own.whole)), gap, 0.0)


def _unless_imprecise(status: Array) -> Array:
    """An end that is merely not known well need not spoil the points far from it."""
    return jnp.where((status == Status.INACCURATE) | (status == Status.FEW_DRAWS), 0, status)
