"""The real posterior under a fixed weight or a radius, on nodes laid out for one tail area."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.design.simulation.analysis import (
    TOLERANCE,
    Analysis,
    Finding,
    General,
    Simulated,
)
from jaxpost.design.simulation.slice_rule import LEVELS, Slices, slices
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.nodes import AdaptiveNodes
from jaxpost.engines.adaptive.on_rule import OnRule
from jaxpost.engines.combine import is_closed_form
from jaxpost.estimands.estimand import Parameter
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import LogDensity, Peak
from jaxpost.numerics.layout import Layout
from jaxpost.rules import Rule
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.runtime.arrays import select
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless

# The rest of the tolerance is for the error that all replicates share, and so cannot show.
_ALLOWED = TOLERANCE - 0.0005
_SMALL_RADIUS = 0.3


def quickest(rule: Rule, template: Studies, estimand: Parameter, *, wald: bool) -> Analysis:
    """The first method to try, for a rule without batch axes."""
    general = General(rule, estimand, wald, None)
    if not is_closed_form(rule.terms(template)) and TailQuadrature.suits(rule, template):
        return TailQuadrature.at_level(general, template, 0)
    return general.general(template)


class TailQuadrature(Analysis):
    nodes: Slices
    level: int = static()
    follows: bool = static()
    """False if the center's nodes serve, as a small radius cannot move the posterior off them."""

    @staticmethod
    def suits(rule: Rule, studies: Studies) -> bool:
        smooth = all(term.smooth for term in studies.terms)
        declared = rule.walk is not None or rule.fixed_weights(studies) is not None
        return declared and smooth and studies.prior.layout.size <= 40

    @classmethod
    def at_level(cls, like: Analysis, studies: Studies, level: int) -> "TailQuadrature":
        rule, follows = like.rule, False
        if walk := rule.walk:
            # The pooled posterior is proper whenever the center is, so it needs no search.
            pools = not walk.is_fraction and walk.target.name == "pooled"
            follows = not (pools and walk.length <= _SMALL_RADIUS)
        nodes = slices(studies.prior.layout.size, level)
        return cls(rule, like.estimand, like.wald, nodes, level, follows)

    def harder(self, studies: Studies) -> Analysis:
        if self.level + 1 < len(LEVELS):
            return self.at_level(self, studies, self.level + 1)
        return self.general(studies)

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        studies, rule = trial.studies, self.rule
        # Means and sds need only be near enough to show that the nodes cover the posterior.
        family = _Aligned.of(studies.terms, Accuracy(0.05)).replace(
            starts=trial.parameters[None, : studies.prior.layout.size],
            rule=self.nodes,
            index=self.index,
            rough=self.level + 1 < len(LEVELS),
        )
        if walk := rule.walk:
            line = walk.line(studies)
            nodes = family.nodes(line.start)
            family = family if self.follows else family.replace(kept=nodes)
            found = walk.along(family.path(*line))
            weights, eta, status = line.at(found._t, found.eta), found.eta, found.status
            if self.follows:
                nodes = family.nodes(weights)
            else:
                status = first(nodes.status, status)
            drift = found.error * nodes.statistic(line.end - line.start)
        else:
            fixed = rule.fixed_weights(studies)
            assert fixed is not None
            weights = fixed
            nodes, eta, drift = family.nodes(weights), 1 - weights[HISTORY].mean(), jnp.zeros(())
            status = (
                nodes.status if self.wald else family.replace(kept=nodes).measure(weights).status
            )
        mass, box, peak = nodes.normalize(weights)[1], family.box(weights), take(nodes.peaks, 0)
        released = points if box is None else take(box, self.index).release(points)
        shares = self.nodes.below((released - peak.center[self.index]) / peak.scale[self.index, 0])
        below, estimate = jnp.clip(shares @ mass, 0.0, 1.0), nodes.points[:, self.index] @ mass
        # The decision's tail area errs through the sum, and through the η that the sums gave.
        influence = mass * (shares[0] - below[0])
        error = jnp.hypot(nodes.error(influence), (influence * drift).sum())
        error += self.nodes.axis_error(mass)
        if self.wald:
            below, estimate = self._read(family.posterior(weights), points)
            error = jnp.abs((influence * drift).sum()) if walk else jnp.zeros(())
        # Only the search for the mode can show that there is no posterior.
        status = first(
            unless(status != Status.IMPROPER, Status.IMPROPER),
            unless((status == 0) & (error <= _ALLOWED), Status.INACCURATE),
        )
        return Finding(below, estimate, weights[HISTORY], eta, status)


class _Aligned(OnRule):
    """Turns the nodes so that their first axis is that of one parameter."""

    kept: AdaptiveNodes | None = None
    """Nodes that serve all weights."""
    index: int = static(default=0)
    rough: bool = static(default=False)

    @property
    def follows(self) -> bool:
        return self.kept is None

    def nodes(self, weights: Array) -> AdaptiveNodes:
        return super().nodes(weights) if self.kept is None else self.kept.replace(pooled=True)

    def landscape(self, weights: Array) -> Landscape:
        box, shear = super().landscape(weights).coordinates
        shear = None if shear is None else shear.at[self.index].set(0.0)
        return Landscape(self.terms, Coordinates(box, shear))

    def evaluated(self, landscape: Landscape) -> Landscape:
        terms = tuple(map(_Rough, self.terms)) if self.rough else self.terms
        return Landscape(terms, landscape.coordinates)

    def peak(self, weights: Array) -> tuple[Peak, Array]:
        landscape = self.landscape(weights)
        modes, status = self.modes(landscape, weights)

        def log_density(z: Array) -> Array:
            coordinates = landscape.coordinates
            return self.log_kernel(weights, coordinates.parameter(z)) + coordinates.log_slope(z)

        order = np.roll(np.arange(self.layout.size), -self.index)
        return _toward_moments(log_density, take(modes.peaks, 0)).aligned(order), status


def _toward_moments(log_density: LogDensity, peak: Peak) -> Peak:
    """A skewed posterior's mass is not at its mode. Two variational steps move the normal there."""
    size = len(peak.center)
    z = np.vstack([np.eye(size), -np.eye(size)]) * size**0.5

    def step(_: int, peak: Peak) -> Peak:
        slopes = jax.vmap(jax.grad(lambda u: log_density(peak.center + peak.scale @ u)))(z)
        covariance = jnp.linalg.inv(-(z.T @ slopes + slopes.T @ z) / (2 * len(z)))
        shift, root = covariance @ slopes.mean(0), jnp.linalg.cholesky(covariance)
        moved = peak._replace(center=peak.center + peak.scale @ shift, scale=peak.scale @ root)
        return select(jnp.isfinite(root).all() & (shift @ shift < size), moved, peak)

    return jax.lax.fori_loop(0, 2, step, peak)


class _Rough(Term):
    """A term in float32, which is over twice as quick.

    Any rounding that matters shows up in the error, like a lack of nodes.
    """

    term: Term

    def log_value(self, x: Array) -> Array:
        return self.term.log_value(x)

    def held_values(self, points: Array) -> Array:
        term, x = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), (self.term, points))
        with jax.default_matmul_precision("highest"):  # A GPU would otherwise keep only 10 bits.
            return term.held_values(x).astype(jnp.float64)

    @property
    def layout(self) -> Layout:
        return self.term.layout

    @property
    def box(self) -> Box | None:
        return self.term.box

    @property
    def cost(self) -> int:
        return self.term.cost
