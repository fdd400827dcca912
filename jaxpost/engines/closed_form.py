"""Exponential families, where the log-normalizer is a formula."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.kernel import Conjugate, Kernel
from jaxpost.engines.family import Ends, FamilyPath, Measure, PowerFamily, Probe, WeightLine
from jaxpost.engines.lazy_sweep import LazySweep
from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.autodiff import hold, value_and_slope
from jaxpost.runtime.batching import Shape, blocked_map, is_small, pad_batch, sweep, take
from jaxpost.status import Status, first, unless

T = TypeVar("T")

# In units of cost: about 300 MB of covariances.
_MOST_HELD = 3 * 10**8
_MOST_ON_HOST = 8


def formulas_suit_host(problems: Shape, members: Shape, cost: int) -> bool:
    """The host takes one problem at a time, and all of its members at once."""
    held = math.prod(np.broadcast_shapes(problems, members)) * cost
    return math.prod(problems) <= _MOST_ON_HOST and is_small(problems, members) and held < 2**24


class ClosedForm(PowerFamily):
    """Products of kernels of one class."""

    factors: tuple[Conjugate, ...]
    wide = True

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> "ClosedForm":
        status = first(*(unless(kernel.is_valid(), Status.INVALID_DENSITY) for kernel in kernels))
        return cls(status, tuple(kernels[0].conjugates(kernels)))

    @property
    def cost(self) -> int:
        return self.factors[0].cost

    @property
    def elementwise(self) -> bool:
        return getattr(self.factors[0], "elementwise", False)

    def _suits_host(self, shape: Shape = ()) -> bool:
        return formulas_suit_host(self.batch_shape, shape, self.cost)

    def member(self, weights: Array) -> Conjugate:
        return self.factors[0].product(self.factors, list(xp.moveaxis(weights, -1, 0)))

    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        member = self.member(weights)
        status = first(self.status, unless(member.is_proper(), Status.IMPROPER))
        return Measure(member.log_integral(), xp.zeros(xp.shape(status)), status)

    def moments_of_terms(self, weights: Array) -> tuple[Measure, Array, Array]:
        here, steps = self.member(weights), xp.eye(len(weights))

        def variances(steps: Array) -> Array:
            def variance(step: Array) -> Array:
                return here.variance(self.member(weights + step), xp.zeros(()), xp.ones(()))

            return blocked_map(variance, steps, self.cost, wide=True)

        # In steps that move the density by about an sd, differences lose few digits.
        sds = xp.sqrt(variances(steps))
        sds = xp.where(sds > 1e-100, sds, 1.0)
        steps = steps / sds
        sums = variances((steps[:, None] + steps).reshape(-1, len(steps))).reshape(steps.shape)
        covariance = (sums - (xp.diag(sums)[:, None] + xp.diag(sums)) / 4) / 2

        def moved(u: Array) -> Array:
            return self.measures(weights + u[:, None] * steps).log_normalizer

        means = value_and_slope(moved, xp.zeros(len(steps)))[1] * sds
        return self.measure(weights), means, covariance * xp.outer(sds, sds)

    def path(
        self, center: Array, target: Array, radius: ArrayLike | None = np.inf
    ) -> "ClosedFormPath":
        return ClosedFormPath.of(self.member(center), self.member(target), self.status)

    def posterior(
        self, weights: Array, along: tuple[WeightLine, Array] | None = None
    ) -> Distribution:
        def members(family: ClosedForm, weights: Array) -> Distribution:
            return blocked_map(lambda w: family.member(w).distribution(), weights, 0, wide=True)

        if self.elementwise and on_host():
            return self.member(weights).distribution()
        return sweep(members, self, self.batch_shape, weights, weights.shape[:-1])


class ClosedFormPath(FamilyPath):
    center: Conjugate
    target: Conjugate
    wide, monotone = True, True

    @classmethod
    def of(cls, center: Conjugate, target: Conjugate, status: Array) -> "ClosedFormPath":
        zero, one = xp.zeros(()), xp.ones(())
        status = first(status, unless(center.is_proper() & target.is_proper(), Status.IMPROPER))
        r_star = center.divergence(target, one, zero)
        r_star = xp.where(r_star < 1e-28, 0.0, r_star)
        # The slope of KL(f‖h) is t times the variance of log(g / h).
        near, far = (hold(center).variance(hold(target), t, 1 - t) for t in (zero, one))
        ends = Ends(zero, r_star, r_star, near, far, status, status, zero)
        return cls(ends, center, target)

    @property
    def cost(self) -> int:
        return self.center.cost

    @property
    def elementwise(self) -> bool:
        return getattr(self.center, "elementwise", False)

    def _suits_host(self, shape: Shape = ()) -> bool:
        return formulas_suit_host(self.batch_shape, shape, self.cost)

    def probe(self, t: Array, eta: Array) -> Probe:
        divergence = self.center.divergence(self.target, t, eta)
        variance = hold(self.center).variance(*hold((self.target, t, eta)))
        return Probe(divergence, hold(t) * variance, xp.zeros(()), xp.int32(Status.OK))

    def objective(self, t: Array, eta: Array) -> Array:
        return self.target.divergence(self.center, eta, t)

    def overlap(self, t: Array, eta: Array) -> Measure:
        value = -eta * self.probe(t, eta).divergence - t * self.objective(t, eta)
        return Measure(value, xp.zeros(()), self.ends.status)

    def posterior(self, t: Array, eta: Array) -> Distribution:
        if t.size * self.cost > _MOST_HELD:
            one = jax.eval_shape(
                lambda: take(self.center, (0,) * len(self.batch_shape)).distribution()
            )
            return LazySweep(pad_batch(self, self.batch_shape, t.ndim), t, eta, one.layout)
        return self.map(lambda member: member, t, eta)

    def map(self, fn: Callable[[Distribution], T], t: Array, eta: Array) -> T:
        """`fn` of the density at each t."""

        def members(path: ClosedFormPath, points: tuple[Array, Array]) -> T:
            center, target = path.center, path.target
            return blocked_map(
                lambda point: fn(center.between(target, *point).distribution()),
                points,
                self.cost,
                wide=True,
            )

        return sweep(
            members,
            self,
            self.batch_shape,
            (t, eta),
            xp.shape(t),
            self.cost,
            elementwise=self.elementwise,
        )
