"""Exponential families, where the log-normalizer is a formula."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Conjugate, Kernel
from jaxpost.engines.family import Ends, Family, Line, Measure, Probe, Segment
from jaxpost.engines.members import Members
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map, pad_batch, sweep, take
from jaxpost.status import Status, first, unless

# In units of cost: about 300 MB of covariances.
_MOST_HELD = 3 * 10**8


class ClosedForm(Family):
    factors: tuple[Conjugate, ...]

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> "ClosedForm":
        status = first(*(unless(kernel.is_valid(), Status.INVALID_DENSITY) for kernel in kernels))
        return cls(status, tuple(kernels[0].conjugates(kernels)))

    @property
    def cost(self) -> int:
        return self.factors[0].cost

    def member(self, weights: Array) -> Conjugate:
        return self.factors[0].product(self.factors, list(weights))

    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        member = self.member(weights)
        status = first(self.status, unless(member.is_proper(), Status.IMPROPER))
        return Measure(member.log_integral(), jnp.zeros(()), status)

    def segment(self, center: Array, target: Array) -> "ClosedSegment":
        return ClosedSegment.of(self.member(center), self.member(target), self.status)

    def posterior(self, weights: Array, along: tuple[Line, Array] | None = None) -> Distribution:
        def members(family: ClosedForm, weights: Array) -> Distribution:
            return jax.vmap(lambda w: family.member(w).distribution())(weights)

        return sweep(members, self, self.batch_shape, weights, weights.shape[:-1])


class ClosedSegment(Segment):
    center: Conjugate
    target: Conjugate

    @classmethod
    def of(cls, center: Conjugate, target: Conjugate, status: Array) -> "ClosedSegment":
        zero, one = jnp.zeros(()), jnp.ones(())
        status = first(status, unless(center.is_proper() & target.is_proper(), Status.IMPROPER))
        r_star = center.divergence(target, one, zero)
        r_star = jnp.where(r_star < 1e-28, 0.0, r_star)
        near, far = (hold(center).variance(hold(target), t, 1 - t) for t in (zero, one))
        ends = Ends(zero, r_star, r_star, near, far, status, status, zero, zero)
        return cls(ends, center, target)

    @property
    def cost(self) -> int:
        return self.center.cost

    def probe(self, t: Array, eta: Array) -> Probe:
        divergence = self.center.divergence(self.target, t, eta)
        variance = hold(self.center).variance(*hold((self.target, t, eta)))
        return Probe(divergence, variance, jnp.zeros(()), jnp.int32(Status.OK))

    def objective(self, t: Array, eta: Array) -> Array:
        return self.target.divergence(self.center, eta, t)

    def overlap(self, t: Array, eta: Array) -> Measure:
        value = -eta * self.probe(t, eta).divergence - t * self.objective(t, eta)
        return Measure(value, jnp.zeros(()), self.ends.status)

    def posterior(self, t: Array, eta: Array) -> Distribution:
        if t.size * self.cost > _MOST_HELD:
            one = jax.eval_shape(
                lambda: take(self.center, (0,) * len(self.batch_shape)).distribution()
            )
            return Members(pad_batch(self, self.batch_shape, t.ndim), t, eta, one.layout)
        return self.map(lambda member: member, t, eta)

    def map(self, fn: Callable[[Distribution], Any], t: Array, eta: Array) -> Any:
        """`fn` of the density at each t."""

        def members(segment: ClosedSegment, points: tuple[Array, Array]) -> Any:
            center, target = segment.center, segment.target
            return blocked_map(
                lambda point: fn(center.between(target, *point).distribution()), points, self.cost
            )

        return sweep(members, self, self.batch_shape, (t, eta), jnp.shape(t), self.cost)
