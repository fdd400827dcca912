"""The real posterior under a fixed weight or a radius, on nodes laid out for one tail area."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.design.analysis import TOLERANCE, Analysis, Finding, General, Simulated, fixed_weights
from jaxpost.design.slice_rule import LEVELS, Slices, slices
from jaxpost.engines.adaptive import Adaptive
from jaxpost.engines.combine import is_closed_form
from jaxpost.engines.effort import Effort
from jaxpost.engines.placed import Placed
from jaxpost.numerics.batching import reshape_batch, take
from jaxpost.numerics.laplace import LogDensity, Peak, choose
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.module import static
from jaxpost.rules import Fixed, Radius, Rule
from jaxpost.rules.choice import HISTORY
from jaxpost.rules.rule import Studies
from jaxpost.solver.solution import at_fraction, at_radius
from jaxpost.status import Status, first, unless

# The rest of the tolerance is for the error that all replicates share, and so cannot show.
_ALLOWED = TOLERANCE - 0.0005
_SMALL_RADIUS = 0.3


def quickest(rule: Rule, template: Studies, index: int, wald: bool) -> Analysis:
    """The first method to try, for a rule without batch axes."""
    general = General(rule, index, wald, None)
    if not is_closed_form(rule.terms(template)) and Sliced.suits(rule, template):
        return Sliced.at_level(general, template, 0)
    return general.general(template)


class Sliced(Analysis):
    nodes: Slices
    level: int = static()
    follows: bool = static()
    """False if the center's nodes serve, as a small radius cannot move the posterior off them."""

    @staticmethod
    def suits(rule: Rule, studies: Studies) -> bool:
        smooth = all(term.smooth for term in studies.terms)
        return isinstance(rule, Radius | Fixed) and smooth and studies.prior.layout.size <= 40

    @classmethod
    def at_level(cls, like: Analysis, studies: Studies, level: int) -> "Sliced":
        rule, follows = like.rule, False
        if isinstance(rule, Radius):
            # The pooled posterior is proper whenever the center is, so it needs no search.
            pools = rule.given_as == "r" and rule.names[1] == "pooled"
            follows = not (pools and rule.value <= _SMALL_RADIUS)
        nodes = slices(studies.prior.layout.size, level)
        return cls(rule, like.index, like.wald, nodes, level, follows)

    def harder(self, studies: Studies) -> Analysis:
        if self.level + 1 < len(LEVELS):
            return self.at_level(self, studies, self.level + 1)
        return self.general(studies)

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        studies, rule = trial.studies, self.rule
        # Means and sds need only be near enough to show that the nodes cover the posterior.
        effort, size = Effort(self.nodes, self.level, 1, False, 0.05), studies.prior.layout.size
        family: Adaptive = _Aligned(
            jnp.int32(Status.OK),
            studies.terms,
            effort,
            trial.parameters[None, :size],
            None,
            self.index,
        )
        if isinstance(rule, Radius):
            line = rule.line(studies)
            nodes = family.nodes(line.start)
            family = family if self.follows else family.on(nodes)
            at = at_radius if rule.given_as == "r" else at_fraction
            found = at(family.segment(*line), rule.value)
            weights, eta, status = line.at(found._t, found.eta), found.eta, found.status
            if self.follows:
                nodes = family.nodes(weights)
            else:
                status = first(nodes.status, status)
            drift = found.error * nodes.statistic(line.end - line.start)
        else:
            weights = fixed_weights(rule, studies)
            nodes, eta, drift = family.nodes(weights), 1 - weights[HISTORY].mean(), jnp.zeros(())
            status = nodes.status if self.wald else family.on(nodes).measure(weights).status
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
            error = (
                jnp.abs((influence * drift).sum()) if isinstance(rule, Radius) else jnp.zeros(())
            )
        # Only the search for the mode can show that there is no posterior.
        status = first(
            unless(status != Status.IMPROPER, Status.IMPROPER),
            unless((status == 0) & (error <= _ALLOWED), Status.INACCURATE),
        )
        return Finding(below, estimate, weights[HISTORY], eta, status)


class _Aligned(Adaptive):
    """Turns the nodes so that their first axis is that of one parameter."""

    index: int = static(default=0)

    @property
    def follows(self) -> bool:
        return self.shared is None

    def place(self, weights: Array) -> Placed:
        peaks, status = self.peaks(weights)
        peak = _toward_moments(self.released(weights), take(peaks, 0)).aligned(self.index)
        peaks = reshape_batch(peak, (), (1,))
        finest = self.effort.level + 1 == len(LEVELS)
        family = self if finest else self.replace(terms=tuple(map(_Rough, self.terms)))
        return family.evaluate_at(peaks, self.effort.rule, weights, status)


def _toward_moments(log_density: LogDensity, peak: Peak) -> Peak:
    """A skewed posterior's mass is not at its mode. Two variational steps move the normal there."""
    size = len(peak.center)
    z = np.vstack([np.eye(size), -np.eye(size)]) * size**0.5

    def step(peak: Peak, _: None) -> tuple[Peak, None]:
        slopes = jax.vmap(jax.grad(lambda u: log_density(peak.center + peak.scale @ u)))(z)
        covariance = jnp.linalg.inv(-(z.T @ slopes + slopes.T @ z) / (2 * len(z)))
        shift, root = covariance @ slopes.mean(0), jnp.linalg.cholesky(covariance)
        moved = peak._replace(center=peak.center + peak.scale @ shift, scale=peak.scale @ root)
        return choose(jnp.isfinite(root).all() & (shift @ shift < size), moved, peak), None

    return jax.lax.scan(step, peak, length=2)[0]


class _Rough(Term):
    """A term in float32, which is over twice as quick.

    Any rounding that matters shows up in the error, like a lack of nodes.
    """

    term: Term

    def log_value(self, x: Array) -> Array:
        term, x = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), (self.term, x))
        with jax.default_matmul_precision("highest"):  # A GPU would otherwise keep only 10 bits.
            return term.held_value(x).astype(jnp.float64)

    @property
    def layout(self) -> Layout:
        return self.term.layout

    @property
    def box(self) -> Any:
        return self.term.box

    @property
    def cost(self) -> int:
        return self.term.cost
