"""The posteriors that a rule chose, and what follows from them alone."""

import functools
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array

from jaxpost.borrowing import predictive, treatment
from jaxpost.borrowing.distance import distance_from_current, pooled_distance, precision_gain
from jaxpost.densities.distribution import Distribution
from jaxpost.engines.accuracy import Accuracy
from jaxpost.models.model import Description, Model
from jaxpost.rules.choice import Choice
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.rule import Rule, require_rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import common_shape, lazy, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.solver.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


class BaseFit(Module):
    """A batch of posteriors: one for each of the rule's settings, broadcast against the data's."""

    model: Model
    rule: Rule
    studies: Studies
    choice: Choice
    description: Description = static()
    accuracy: Accuracy = static()

    @classmethod
    def _of(
        cls,
        model: Model,
        studies: Studies,
        description: Description,
        rule: Rule,
        accuracy: Accuracy,
    ) -> Self:
        """Members may have failed."""
        terms = enumerate(studies.terms)
        shapes = {f"study {k}" if k else "the prior": term.batch_shape for k, term in terms}
        prepared = require_rule(rule).prepare(studies, lambda x: model.as_prior(x, studies))
        common_shape(**shapes, **prepared.batch_shapes(studies))
        choice = prepared.apply(studies, accuracy)
        return cls(description.model or model, rule, studies, choice, description, accuracy)

    def _under(self, rule: Rule) -> Self:
        return self._of(self.model, self.studies, self.description, rule, self.accuracy)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coordinate of the posterior."""
        return self.description.names

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was assumed, in sentences: the prior, the event level, reference categories."""
        return (*self.description.assumptions, *treatment.notes(self.description))

    @property
    def posterior(self) -> Distribution:
        """The posterior of the model's parameter."""
        return self.choice.posterior

    @property
    def a0(self) -> Array:
        """History's exponent, or its posterior mean. A list of studies adds a last axis.

        It is NaN under a rule that has no weights, as `eta` and `borrowed` then are.
        """
        return self._each_a0 if self.studies.listed else self._each_a0[..., 0][()]

    @property
    def _each_a0(self) -> Array:
        return self.choice.each_a0(self.studies)

    @property
    def status(self) -> Array:
        """A `Status` code for each member."""
        return self.choice.status

    @property
    def ok(self) -> Array:
        """Whether each member has an answer."""
        return self.status == 0

    @property
    def error(self) -> Array:
        """An estimate of the numerical error: of η for a radius, else of the means in sds."""
        return self.choice.error

    @property
    def solution(self) -> Solution | None:
        """Everything that the solver found, if the rule is a radius."""
        return self.choice.solution

    @property
    def eta(self) -> Array:
        """The center's exponent. Rules without a center have 1 - a0."""
        return 1 - self.a0 if self.solution is None else self.solution.eta

    @property
    def r(self) -> Array:
        """The radius. For rules without one, it is `distance`."""
        return self.distance if self.solution is None else self.solution.r

    @lazy
    def r_star(self) -> Array:
        """The radius that reaches the target. For rules without one, that which pools the data."""
        if self.solution is not None:
            return self.solution.r_star
        value = pooled_distance(self.studies, self.accuracy)
        return namespace(value).broadcast_to(value, np.shape(self.status))[()]

    @lazy
    def distance(self) -> Array:
        """KL(posterior ‖ posterior without history). NaN if the latter is improper."""
        return distance_from_current(self.rule, self.studies, self.choice, self.accuracy)

    @property
    def borrowed(self) -> Array:
        """The effective number of borrowed subjects: each study's size times its `a0`, summed."""
        return self.choice.borrowed(self.studies)

    @lazy
    def precision_gain(self) -> Any:
        """The share by which borrowing raised each parameter's precision, 1 / sd², like `sd`.

        It is negative where borrowing widened the posterior, and NaN if there is none without it.
        """
        return jax.tree.map(precision_gain, self.posterior.sd, self._under(Fixed(0.0)).posterior.sd)

    @lazy
    def a0_posterior(self) -> Distribution:
        """The posterior of a0 under the normalized power prior."""
        return self.choice.a0_posterior()

    @property
    def a0_range(self) -> tuple[Array, float]:
        """The a0 for which the normalized power prior exists.

        With several studies it is 0 to 1 for each, less any corner where together they say too
        little to make the prior proper.
        """
        return self.choice.a0_range()

    def log_predictive(self, data: object) -> Array:
        """The joint log predictive density of a new study.

        Args:
            data: the new study, given like the current one.

        Returns:
            A value for each member.
        """
        term = self.model.term(data, self.description)
        return predictive.log_density(self.choice, term, self.accuracy)

    def sample_predictive(
        self, key: Array, like: object = None, shape: int | tuple[int, ...] = ()
    ) -> Array:
        """Draw new outcomes.

        Args:
            key: a JAX random key.
            like: a regression's table of covariates, or else the size of the new study: `n`,
                `exposure` for Poisson counts, `events` for exponential times, `se` for an estimate.
            shape: how many draws.

        Returns:
            Outcomes of shape `shape + batch`, and then the rows for a regression.
        """
        simulate = functools.partial(self.model.simulate, like=like, description=self.description)
        return predictive.sample(self.posterior, simulate, key, shape)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """The posterior mean, sd and equal-tailed interval.

        Args:
            level: the probability in the interval.

        Returns:
            A table with a row for each member and parameter.
        """
        f = self.posterior
        lower, upper = f.interval(level)
        return self._table(mean=f.mean, sd=f.sd, lower=lower, upper=upper)

    def wald_summary(self, level: float = 0.95) -> "pd.DataFrame":
        """The mode, with the standard error and interval of a normal approximation there.

        Args:
            level: the probability in the interval.

        Returns:
            A table with a row for each member and parameter.
        """
        f = self.posterior
        lower, upper = f.wald_interval(level)
        return self._table(mode=f.mode, wald_sd=f.wald_sd, wald_lower=lower, wald_upper=upper)

    def _table(self, **summaries: object) -> "pd.DataFrame":
        import pandas as pd

        settings = {} if self.solution is None else {"r": self.r, "eta": self.eta}
        for k in range(len(self.studies.historical)):
            settings[f"a0[{k + 1}]" if self.studies.listed else "a0"] = self._each_a0[..., k]
        columns = {name: np.repeat(value, len(self.names)) for name, value in settings.items()}
        flat = {name: self.posterior.layout.ravel(x).ravel() for name, x in summaries.items()}
        index = pd.Index(self.names * np.size(self.status), name="parameter")
        return pd.DataFrame({**columns, **flat}, index)

    def __repr__(self) -> str:
        return f"Fit({self.model!r}, {self.rule!r}, a0={self.a0})"
