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
from jaxpost.engines.adaptive import Adaptive
from jaxpost.engines.combine import Accuracy, first_effort
from jaxpost.engines.effort import Effort
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.module import Module, static
from jaxpost.numerics.quadrature import sobol
from jaxpost.rules import Fixed, Radius, Rule
from jaxpost.rules.rule import HISTORY, Studies
from jaxpost.solver.solution import Solution, at_radius
from jaxpost.status import Status, first, unless

TOLERANCE = 0.003
# For each level: Sobol points, and the degrees of freedom of their t.
_LEVELS = [(2**11, 40.0), (2**13, 12.0), (2**15, 6.0)]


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
    def __call__(self, studies: Studies, points: Array, guess: Array) -> Finding:
        """`guess` is near the posterior's mode."""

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

    def __call__(self, studies: Studies, points: Array, guess: Array) -> Finding:
        choice = self.rule.choose(studies, self.effort)
        radius = isinstance(choice.detail, Solution)
        eta = choice.detail.eta if radius else 1 - choice.a0.mean()
        return Finding(*self._read(choice.posterior, points), choice.a0, eta, choice.status)

    def harder(self, studies: Studies) -> "General | None":
        size, inaccurate = studies.prior.layout.size, np.array([Status.INACCURATE])
        effort = self.effort and self.effort.after(size, inaccurate, np.inf)
        return effort and self.replace(effort=effort)


class Nearby(Analysis):
    """One set of nodes, around a fixed weight's posterior or around a radius's center.

    A small radius cannot move the posterior off them. If a large one does, the error shows it.
    """

    effort: Effort

    @staticmethod
    def suits(rule: Rule, studies: Studies) -> bool:
        # The pooled posterior is proper whenever the center is, so it needs no search of its own.
        pools = isinstance(rule, Radius) and rule.given_as == "r" and rule.names[1] == "pooled"
        return (pools or isinstance(rule, Fixed)) and all(term.smooth for term in studies.terms)

    @classmethod
    def at_level(cls, like: Analysis, studies: Studies, level: int) -> "Nearby":
        rule = sobol(studies.prior.layout.size, *_LEVELS[level])
        # Means and sds need only be near enough to show that the nodes cover the posterior.
        return cls(like.rule, like.index, like.wald, Effort(rule, level + 1, 1, False, 0.03))

    def harder(self, studies: Studies) -> Analysis:
        level = self.effort.level
        return self.at_level(self, studies, level) if level < len(_LEVELS) else self.general(studies)

    def __call__(self, studies: Studies, points: Array, guess: Array) -> Finding:
        if isinstance(self.rule, Radius):
            line = self.rule.line(studies)
            anchor = line.start
        else:
            anchor = fixed_weights(self.rule, studies)
        family = Adaptive.of(studies.terms, self.effort).replace(starts=guess[None])
        peaks, placed = family._peaks(anchor)
        rough = self.effort.level < len(_LEVELS)
        terms = tuple(map(_SinglePrecision, family.terms)) if rough else family.terms
        peaks = jax.vmap(lambda peak: peak.aligned(self.index))(peaks)
        nodes = family.replace(terms=terms)._place(peaks, anchor[None], placed)
        family = family.replace(shared=nodes)
        if isinstance(self.rule, Radius):
            found = at_radius(family.segment(*line), self.rule.value)
            weights, eta, status = line.at(found._t, found.eta), found.eta, found.status
            drift = jnp.nan_to_num(found.error) * nodes.statistic(line.end - line.start)
        else:
            weights, eta, drift = anchor, 1 - anchor[HISTORY].mean(), jnp.zeros(())
            status = placed if self.wald else family.measure(anchor).status
        mass, values = nodes.normalize(weights)[1], nodes.points[:, self.index]
        below, estimate = (values < points[:, None]) @ mass, values @ mass
        # The decision's tail area errs through the sum, and through the η that the sums gave.
        influence = mass * ((values < points[0]) - below[0])
        error = jnp.hypot(nodes.error(influence), (influence * drift).sum())
        if self.wald:
            below, estimate = self._read(family.posterior(weights), points)
        else:
            status = first(status, unless(error <= TOLERANCE, Status.INACCURATE))
        # Only the search for the mode can show that there is no posterior.
        status = first(placed, unless(status == 0, Status.INACCURATE))
        return Finding(below, estimate, weights[HISTORY], eta, status)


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
        return analysis and self.replace(analysis=analysis)

    def analyze(
        self, studies: Studies, parameters: Array, margin: Array, level: Array
    ) -> tuple[Values, Array]:
        """What every trial reports, and the posterior probability below the margin."""
        truth, guess = parameters[self.analysis.index], parameters[: studies.prior.layout.size]
        found = self.analysis(studies, jnp.stack([margin, truth]), guess)
        values = {
            "status": first(found.status, unless(jnp.isfinite(found.below).all(), Status.IMPROPER)),
            "error": found.estimate - truth,
            "covered": jnp.abs(2 * found.below[1] - 1) <= level,
            "borrowed": found.a0 @ jnp.stack(studies.sizes),
            "eta": found.eta,
        }
        return values, found.below[0]


def fixed_weights(rule: Rule, studies: Studies) -> Array:
    assert isinstance(rule, Fixed)
    return studies.weights(studies.per_study(rule.a0, "a0"))


class _SinglePrecision(Term):
    """Twice as quick. Any rounding that matters shows up in the error, like a lack of nodes."""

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
