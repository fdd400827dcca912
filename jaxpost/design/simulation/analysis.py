"""The analysis of one simulated trial, by the quickest method that proves accurate enough."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.multivariate_normal import MultivariateNormal
from jaxpost.densities.student import StudentT
from jaxpost.design.simulation.jobs import Job, Record
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import is_adaptive
from jaxpost.estimands.estimand import Parameter
from jaxpost.rules import Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status, first, unless

TOLERANCE = 0.003


class Simulated(NamedTuple):
    """One trial's terms."""

    studies: Studies
    parameters: Array
    """The true ones, from which the search for the mode starts."""
    origins: Array | None = None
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
    estimand: Parameter
    wald: bool = static()

    @property
    def index(self) -> int:
        return self.estimand.index

    @property
    def width(self) -> int:
        return 1

    @abc.abstractmethod
    def __call__(self, trial: Simulated, points: Array) -> Finding: ...

    @abc.abstractmethod
    def harder(self, studies: Studies) -> "Analysis | None": ...

    def general(self, studies: Studies) -> "General":
        # Tail areas are held to the tolerance of η, or beyond six parameters to a tenth of it.
        tol = TOLERANCE / 1.5 if studies.prior.layout.size <= 6 else 0.005
        adaptive = is_adaptive(self.rule.terms(studies))
        return General(self.rule, self.estimand, self.wald, Accuracy(tol) if adaptive else None)

    def _read(self, posterior: Distribution, points: Array) -> tuple[Array, Array]:
        if self.wald:
            mode, sd = (x[self.index] for x in posterior._mode_and_wald_sd())
            return ndtr((points - mode) / sd), mode
        if isinstance(posterior, StudentT):  # Its tail areas are dear, so take only one's.
            own = slice(self.index, self.index + 1)
            normal = MultivariateNormal(posterior.normal.mean[own], posterior.normal.cov[own, own])
            margin = StudentT(posterior.precision, normal, normal.layout)
            return margin._cdf(points[:, None])[:, 0], margin._mean_and_sd()[0][0]
        below = posterior._cdf(jnp.tile(points[:, None], posterior.layout.size))
        return below[:, self.index], posterior._mean_and_sd()[0][self.index]


class General(Analysis):
    """What `borrow` does."""

    accuracy: Accuracy | None
    """None if there is a closed form."""

    @property
    def width(self) -> int:
        return 1 if self.accuracy else 256

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        choice = self.rule.evaluate(trial.studies, self.accuracy or Accuracy())
        a0 = choice.each_a0(trial.studies)
        eta = 1 - a0.mean() if choice.solution is None else choice.solution.eta
        return Finding(*self._read(choice.posterior, points), a0, eta, choice.status)

    def harder(self, studies: Studies) -> None:
        return None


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

    def analyze(
        self, trial: Simulated, margin: Array | float, level: Values
    ) -> tuple[Record, Array]:
        """What every trial reports, and the posterior probability below the margin."""
        truth = self.analysis.estimand.value(trial.parameters)
        found = self.analysis(trial, jnp.array([margin, truth]))
        values = {
            "status": first(found.status, unless(jnp.isfinite(found.below).all(), Status.IMPROPER)),
            "error": found.estimate - truth,
            "covered": jnp.abs(2 * found.below[1] - 1) <= level,
            "borrowed": found.a0 @ jnp.stack(trial.studies.sizes),
            "eta": found.eta,
        }
        return values, found.below[0]
