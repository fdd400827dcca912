"""Sums over weighted nodes: what every numerical engine comes down to."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from jax import Array

from jaxpost.densities.kernel import weighted_sum
from jaxpost.densities.term import Term
from jaxpost.engines.evaluation import differentiable_values, held_values
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.module import Module
from jaxpost.status import Status, first, unless


class Nodes(Module):
    """The terms at fixed points. Subclasses say how far sums over them can be trusted."""

    points: Array
    log_weights: Array
    terms: Array
    """Shape (term, node), less `offset` so that large constants cost no precision; may be -inf."""
    offset: Array

    exact: ClassVar[bool] = False
    """Whether the sum is the answer by definition, and not an estimate of an integral."""

    @property
    def pooled(self) -> bool:
        """Whether the same nodes serve other weights too."""
        return True

    @property
    def sd_slack(self) -> float:
        """How many times an η's error a relative error in an sd may be."""
        return 6.0

    @property
    def reaches_far(self) -> bool:
        """Whether there are nodes so far out that they can show an integral to be infinite."""
        return False

    def statistic(self, weights: Array) -> Array:
        """Σ w T at each node, where a term counts as 0 off its support."""
        return weighted_sum(list(weights), [xp.where(t > -np.inf, t, 0.0) for t in self.terms])

    def excluded(self, weights: Array) -> Array:
        return xp.any((weights[:, None] != 0) & (self.terms == -np.inf), 0)

    def log_mass(self, weights: Array) -> Array:
        return xp.where(self.excluded(weights), -np.inf, self.statistic(weights) + self.log_weights)

    def normalize(self, weights: Array) -> tuple[Array, Array]:
        """The log-normalizer less `weights @ offset`, and the share of the mass at each node."""
        log_mass = self.log_mass(weights)
        top = hold(xp.maximum(log_mass.max(), -1e300))
        mass = xp.exp(log_mass - top)
        total = mass.sum()
        return top + xp.log(total), mass * (1 / total)

    def deviations(self, mass: Array) -> tuple[Array, Array]:
        """The mean, and each coordinate's distance from it with the nodes on the last axis."""
        mean = mass @ self.points
        deviations = self.points.T - mean[:, None]
        if self.reaches_far:
            deviations = xp.where(mass > 0, xp.clip(deviations, -1e150, 1e150), 0.0)
        return mean, deviations

    def missed(self, mass: Array, known: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """What sums over the nodes miss of the mean and the covariance, which may be `known`."""
        size = self.points.shape[-1]
        return xp.zeros(size), xp.zeros((size, size))

    def error(self, contributions: Array) -> Array:
        """The error of sums over the last axis."""
        return xp.zeros(contributions.shape[:-1])

    def diverges(self, contributions: Array) -> Array:
        """Whether the integrals behind sums over the last axis are infinite."""
        return xp.zeros(contributions.shape[:-1], bool)

    def check(self, mass: Array, error: Array) -> Array:
        """What is wrong with these nodes for this mass, if anything."""
        return xp.int32(Status.OK)

    def judge(self, level: Array, mass: Array, error: Array) -> Array:
        """The status of a member, from what `normalize` gave and the error of a result."""
        nodes, mass, error = hold((self, mass, error))
        finite = unless(xp.isfinite(level), Status.INVALID_DENSITY)
        return first(finite, nodes.check(mass, error))

    def moment_error(self, mass: Array) -> Array:
        """The largest error in the total mass, the means and the sds, on the scale of an η's.

        Moments that do not exist, or that are `out_of_reach`, are left out.
        """
        if self.exact:
            return xp.zeros(())
        return xp.maximum(self.moment_errors(mass, mass)[0].max(), self.error(mass) / 2)

    def moment_errors(self, mass: Array, rest: Array) -> tuple[Array, Callable[[], Array]]:
        """The error of each coordinate's moments, and a function that gives the kurtoses.

        `rest` is the part of the mass that no control variate accounts for.
        """
        deviations = self.deviations(mass)[1]
        squares, first = deviations**2, deviations * rest
        variance, second = squares @ mass, first * deviations
        of_mean = self.error(first) / xp.sqrt(variance)
        of_sd = self.error(second - variance[:, None] * rest) / (2 * variance)
        errors = xp.maximum(of_mean / 2, of_sd / self.sd_slack)
        errors = xp.where(self.diverges(second), 0.0, errors)
        return errors, lambda: (squares * mass * squares).sum(-1) / variance**2

    def out_of_reach(self, mass: Array) -> Array:
        """The coordinates whose tails are too heavy for these nodes to give a mean and an sd."""
        return xp.zeros(self.points.shape[-1], bool)


def evaluate(term: Term, points: Array) -> Array:
    """A term at many points. Those where it is not finite do not spoil its derivatives."""
    values = held_values(*hold((term, points)))
    return graft(values, lambda: differentiable_values(term, points, values))
