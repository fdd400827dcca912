"""Nodes that the adaptive engine has placed around one or more peaks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.engines.nodes import Nodes
from jaxpost.numerics.batching import blocked_map
from jaxpost.numerics.laplace import Peak
from jaxpost.numerics.module import static
from jaxpost.numerics.quadrature import Rule, log_student
from jaxpost.status import Status, first, unless

# The rim is 15% of the reach on a log scale, so an integral that diverges slowest puts that there.
_DIVERGENT_SHARE = 0.1
# Past this, no affordable number of random points settles an sd.
_MAX_KURTOSIS = 60.0
_METROPOLIS_STEPS = 10
_METROPOLIS_DOF = 5.0


class Placed(Nodes):
    released: Array
    peaks: Peak
    rule: Rule
    rim: Array
    status: Array
    tolerance: float = static()
    smooth: bool = static()

    @property
    def placement(self) -> Array:
        return self.status

    @property
    def sd_slack(self) -> float:
        return 2.0 if self.rule.aligned else super().sd_slack

    def reported(self, error: Array) -> Array:
        # Three times the 96.5% bound is a 99.99% one. Lucky estimates are the ones that are far
        # below the tolerance, so those near it need less of a margin.
        return error if self.rule.aligned else jnp.clip(self.tolerance, 1.5 * error, 3 * error)

    def error(self, contributions: Array) -> Array:
        each = contributions.reshape(*contributions.shape[:-1], -1, self.rule.count)
        # On an analytic integrand, halving the trapezoid's step squares the coarse rule's error.
        gain = 0.05 if self.smooth and self.rule.aligned else 1.0
        return gain * self.rule.error(each.sum(-2)) + jnp.abs(contributions) @ self.rim

    def diverges(self, contributions: Array) -> Array:
        sizes = jnp.abs(contributions)
        return sizes @ self.rim > _DIVERGENT_SHARE * sizes.sum(-1)

    def out_of_reach(self, mass: Array) -> Array:
        if self.rule.aligned:
            return super().out_of_reach(mass)
        z = self._standardize(mass)
        return (z**4 @ mass > _MAX_KURTOSIS) & (self._errors(mass, z) > self.tolerance)

    def check(self, mass: Array, error: Array) -> Array:
        # Only a rule that reaches very far can tell an improper density from a heavy-tailed one.
        improper = self.diverges(mass) & self.rule.reaches_far
        return first(
            unless(~improper, Status.IMPROPER), unless(error <= self.tolerance, Status.INACCURATE)
        )

    def match_moments(self, peak: Peak, weights: Array) -> Peak:
        """Move a peak to the mean and covariance on these nodes, as far as they can be trusted."""
        mass, size = self.normalize(weights)[1], len(peak.center)
        z = peak.whiten(self.released)
        mean = mass @ z
        covariance = (z - mean).T * mass @ (z - mean)
        effective = 1 / (mass @ mass)
        trust = effective / (effective + size**2 / 4 + 5)
        scale = jnp.linalg.cholesky(trust * covariance + (1 - trust) * jnp.eye(size))
        usable = jnp.isfinite(scale).all()
        center = peak.center + peak.scale @ jnp.where(
            usable, mean * effective / (effective + 5), 0.0
        )
        return peak._replace(
            center=center, scale=peak.scale @ jnp.where(usable, scale, jnp.eye(size))
        )


def scatter(peaks: Peak, rule: Rule) -> tuple[Array, Array]:
    """A copy of the rule at each peak, weighted so that the copies share every point of space."""
    standard, log_weights = rule.nodes()
    count = len(peaks.center)
    copies = jnp.stack([rule.variant(standard, index) for index in range(count)])
    z = (peaks.center[:, None] + copies @ peaks.scale.mT).reshape(-1, standard.shape[-1])
    if count == 1:
        return z, log_weights + peaks.log_volume
    own = jnp.tile(log_weights + log_student(standard, rule.dof), count)
    return z, own - _log_coverage(peaks, z, rule.dof)


def _log_coverage(peaks: Peak, z: Array, dof: float) -> Array:
    """The log of the sum of a t density at each peak."""
    each = jax.vmap(lambda peak: log_student(peak.whiten(z), dof) - peak.log_volume)(peaks)
    return jax.nn.logsumexp(each, 0)


def metropolis(
    log_density: Callable[[Array], Array], z: Array, peaks: Peak, key: Array, cost: int
) -> Array:
    """Move resampled nodes off their lattice, by independence steps that keep their law."""

    def log_ratio(z: Array) -> Array:
        return blocked_map(log_density, z, cost) - _log_coverage(peaks, z, _METROPOLIS_DOF)

    def step(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        z, current = state
        keys = jax.random.split(key, 4)
        peak = jax.random.randint(keys[0], (len(z),), 0, len(peaks.center))
        chi_square = (jax.random.normal(keys[1], (len(z), int(_METROPOLIS_DOF))) ** 2).mean(
            1, keepdims=True
        )
        standard = jax.random.normal(keys[2], z.shape) / jnp.sqrt(chi_square)
        proposal = peaks.center[peak] + jnp.einsum("nij,nj->ni", peaks.scale[peak], standard)
        proposed = log_ratio(proposal)
        accept = jnp.log(jax.random.uniform(keys[3], (len(z),))) < proposed - current
        return (jnp.where(accept[:, None], proposal, z), jnp.where(accept, proposed, current)), None

    return jax.lax.scan(step, (z, log_ratio(z)), jax.random.split(key, _METROPOLIS_STEPS))[0][0]
