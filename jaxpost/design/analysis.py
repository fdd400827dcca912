"""The analysis of one simulated trial, by the quickest method that proves accurate enough."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.design.jobs import Job, Values
from jaxpost.design.slices import LEVELS, Slices, slices
from jaxpost.engines.adaptive import Adaptive
from jaxpost.engines.combine import Accuracy, first_effort, is_closed_form
from jaxpost.engines.effort import Effort
from jaxpost.engines.placed import Placed
from jaxpost.numerics.batching import reshape_batch, take
from jaxpost.numerics.laplace import LogDensity, Peak, choose
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.module import Module, static
from jaxpost.rules import Fixed, Radius, Rule
from jaxpost.rules.rule import HISTORY, Studies
from jaxpost.solver.solution import Solution, at_fraction, at_radius
from jaxpost.status import Status, first, unless

TOLERANCE = 0.003
# The rest of the tolerance is for the error that all replicates share, and so cannot show.
_ALLOWED = 0.0025
_SMALL_RADIUS = 0.3


class Simulated(NamedTuple):
    """One trial's terms."""

    studies: Studies
    parameters: Array
    """The true ones, from which the search for the mode starts."""
    origins: Any = None
    """The row of the population that each subject was drawn from."""


class Finding(NamedTuple):
    below: Array
    """The posterior probability that the parameter is below each of some points."""
    estimate: Array
    a0: Array
    eta: Array
    status: Array


class Analysis(Module, abc.ABC):
    rule: Rule
    index: int = static()
    """Of the parameter in question."""
    wald: bool = static()

    @property
    def width(self) -> int:
        return 1

    @abc.abstractmethod
    def __call__(self, trial: Simulated, points: Array) -> Finding: ...

    @abc.abstractmethod
    def harder(self, studies: Studies) -> "Analysis | None": ...

    def general(self, studies: Studies) -> "General":
        # The engine bounds errors in the mean, which move a tail area by less than this much more.
        accuracy = Accuracy(TOLERANCE / 1.5, share=False)
        effort = first_effort(self.rule.terms(studies), accuracy, final=False)
        return General(self.rule, self.index, self.wald, effort)

    def _read(self, posterior: Distribution, points: Array) -> tuple[Array, Array]:
        if self.wald:
            mode, sd = (x[self.index] for x in posterior._mode_and_wald_sd())
            return ndtr((points - mode) / sd), mode
        below = posterior._cdf(jnp.tile(points[:, None], posterior.layout.size))
        return below[:, self.index], posterior._mean_and_sd()[0][self.index]


class General(Analysis):
    """What `borrow` does."""

    effort: Effort | None

    @property
    def width(self) -> int:
        return 1 if self.effort else 256

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        choice = self.rule.choose(trial.studies, self.effort)
        radius = isinstance(choice.detail, Solution)
        eta = choice.detail.eta if radius else 1 - choice.a0.mean()
        return Finding(*self._read(choice.posterior, points), choice.a0, eta, choice.status)

    def harder(self, studies: Studies) -> "General | None":
        size, inaccurate = studies.prior.layout.size, np.array([Status.INACCURATE])
        effort = self.effort and self.effort.after(size, inaccurate, np.inf)
        return self.replace(effort=effort) if effort else None


class Sliced(Analysis):
    """A fixed weight or a radius, on nodes that are laid out for the one tail area."""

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

    def _place(self, weights: Array) -> Placed:
        peaks, status = self._peaks(weights)
        peak = _toward_moments(self.released(weights), take(peaks, 0)).aligned(self.index)
        peaks = reshape_batch(peak, (), (1,))
        finest = self.effort.level + 1 == len(LEVELS)
        family = self if finest else self.replace(terms=tuple(map(_Rough, self.terms)))
        return family._evaluate(peaks, self.effort.rule, weights, status)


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


class Analyzed(Job):
    """A job whose trials end in an analysis."""

    analysis: Analysis
    template: Studies
    """Terms like those of every trial."""

    @property
    def width(self) -> int:
        return self.analysis.width

    def harder(self) -> Job | None:
        analysis = self.analysis.harder(self.template)
        return self.replace(analysis=analysis) if analysis else None

    def analyze(self, trial: Simulated, margin: Array, level: Array) -> tuple[Values, Array]:
        """What every trial reports, and the posterior probability below the margin."""
        truth = trial.parameters[self.analysis.index]
        found = self.analysis(trial, jnp.stack([margin, truth]))
        values = {
            "status": first(found.status, unless(jnp.isfinite(found.below).all(), Status.IMPROPER)),
            "error": found.estimate - truth,
            "covered": jnp.abs(2 * found.below[1] - 1) <= level,
            "borrowed": found.a0 @ jnp.stack(trial.studies.sizes),
            "eta": found.eta,
        }
        return values, found.below[0]


def quickest(rule: Rule, template: Studies, index: int, wald: bool) -> Analysis:
    """The first method to try, for a rule without batch axes."""
    general = General(rule, index, wald, None)
    if not is_closed_form(rule.terms(template)) and Sliced.suits(rule, template):
        return Sliced.at_level(general, template, 0)
    return general.general(template)


def fixed_weights(rule: Rule, studies: Studies) -> Array:
    assert isinstance(rule, Fixed)
    return studies.weights(studies.per_study(rule.a0, "a0"))


class _Rough(Term):
    """A term in float32, which is over twice as quick.

    Any rounding that matters shows up in the error, like a lack of nodes.
    """

    term: Term

    def log_value(self, x: Array) -> Array:
        term, x = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), (self.term, x))
        return term.log_value(x).astype(jnp.float64)

    @property
    def layout(self) -> Layout:
        return self.term.layout

    @property
    def box(self) -> Any:
        return self.term.box

    @property
    def cost(self) -> int:
        return self.term.cost
