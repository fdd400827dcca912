"""Sums over weighted nodes: what every numerical engine comes down to."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.term import Term, weighted_sum
from jaxpost.numerics.autodiff import graft, hold
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.module import Module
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
    def placement(self) -> Array:
        """The status of the search for a place to put the nodes."""
        return jnp.int32(Status.OK)

    @property
    def sd_slack(self) -> float:
        """How many times an η's error a relative error in an sd may be."""
        return 6.0

    def reported(self, error: Array) -> Array:
        """A bound on η's error, from an estimate that may have been chosen for being small."""
        return error

    def statistic(self, weights: Array) -> Array:
        """Σ w T at each node, where a term counts as 0 off its support."""
        return weighted_sum(list(weights), [jnp.where(t > -jnp.inf, t, 0.0) for t in self.terms])

    def excluded(self, weights: Array) -> Array:
        return jnp.any((weights[:, None] != 0) & (self.terms == -jnp.inf), 0)

    def log_mass(self, weights: Array) -> Array:
        return jnp.where(
            self.excluded(weights), -jnp.inf, self.statistic(weights) + self.log_weights
        )

    def normalize(self, weights: Array) -> tuple[Array, Array]:
        """The log-normalizer less `weights @ offset`, and the share of the mass at each node."""
        log_mass = self.log_mass(weights)
        top = hold(jnp.maximum(log_mass.max(), -1e300))
        mass = jnp.exp(log_mass - top)
        total = mass.sum()
        return top + jnp.log(total), mass * (1 / total)

    def deviations(self, mass: Array) -> tuple[Array, Array]:
        """The mean, and each coordinate's distance from it with the nodes on the last axis."""
        mean = mass @ self.points
        return mean, jnp.where(
            mass > 0, jnp.clip(self.points.T - mean[:, None], -1e150, 1e150), 0.0
        )

    def error(self, contributions: Array) -> Array:
        """The error of sums over the last axis."""
        return jnp.zeros(contributions.shape[:-1])

    def diverges(self, contributions: Array) -> Array:
        """Whether the integrals behind sums over the last axis are infinite."""
        return jnp.zeros(contributions.shape[:-1], bool)

    def check(self, mass: Array, error: Array) -> Array:
        """What is wrong with these nodes for this mass, if anything."""
        return jnp.int32(Status.OK)

    def judge(self, level: Array, mass: Array, error: Array) -> Array:
        """The status of a member, from what `normalize` gave and the error of a result."""
        nodes, mass, error = hold((self, mass, error))
        finite = unless(jnp.isfinite(level), Status.INVALID_DENSITY)
        return first(nodes.placement, finite, nodes.check(mass, error))

    def moment_error(self, mass: Array) -> Array:
        """The largest error in the total mass, the means and the sds, on the scale of an η's.

        Moments that do not exist, or that are `out_of_reach`, are left out.
        """
        if self.exact:
            return jnp.zeros(())
        z = self._standardize(mass)
        absent = self.diverges(mass * z**2) | self.out_of_reach(mass)
        return jnp.maximum(
            jnp.where(absent, 0.0, self._errors(mass, z)).max(), self.error(mass) / 2
        )

    def out_of_reach(self, mass: Array) -> Array:
        """The coordinates whose tails are too heavy for these nodes to give a mean and an sd."""
        return jnp.zeros(self.points.shape[-1], bool)

    def _standardize(self, mass: Array) -> Array:
        deviations = self.deviations(mass)[1]
        return deviations / jnp.sqrt(deviations**2 @ mass)[:, None]

    def _errors(self, mass: Array, z: Array) -> Array:
        of_sd = self.error(mass * (z**2 - 1) / 2)
        return jnp.maximum(self.error(mass * z) / 2, of_sd / self.sd_slack)


def evaluate(term: Term, points: Array) -> Array:
    """A term at many points. Those where it is not finite do not spoil its derivatives."""
    values = _evaluate(*hold((term, points)), held=True)
    finite = jnp.isfinite(values)
    harmless = jnp.where(
        finite[:, None], points, hold(points)[jnp.argmax(jnp.where(finite, values, -jnp.inf))]
    )
    return graft(values, jnp.where(finite, _evaluate(term, harmless), 0.0))


@functools.partial(jax.jit, static_argnames="held")
def _evaluate(term: Term, points: Array, held: bool = False) -> Array:
    return blocked_map(term.held_value if held else term.log_value, points, term.cost)
