"""The result of borrowing."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxpost.borrowing import failures, predictive, treatment
from jaxpost.borrowing.conflict import Conflict, conflict, history_conflict
from jaxpost.borrowing.distance import distance_from_current, pooled_distance, precision_gain
from jaxpost.borrowing.hypothesis import Hypothesis, least_probability
from jaxpost.borrowing.sensitivity_path import SensitivityPath, require_one_data_set
from jaxpost.borrowing.sweep import Sweep, sweep_of
from jaxpost.borrowing.tipping import TippingPoint, tipping_points
from jaxpost.densities.distribution import Distribution
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model
from jaxpost.rules.choice import Choice
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.normalized import WeightDensity
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import common_shape, has_tracers, is_traced, lazy, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.solver.single import normalize
from jaxpost.solver.solution import Solution
from jaxpost.status import raise_on_failure

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from jaxpost.report.fit import Report


class Fit(Module):
    """A batch of posteriors: one for each of the rule's settings, broadcast against the data's."""

    model: Model
    rule: Rule
    studies: Studies
    choice: Choice
    description: Description = static()
    accuracy: Accuracy = static()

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
        return self.choice.posterior

    @property
    def a0(self) -> Array:
        """History's exponent, or its posterior mean. A list of studies adds a last axis."""
        return self.choice.a0 if self.studies.listed else self.choice.a0[..., 0][()]

    @property
    def status(self) -> Array:
        """A `Status` code for each member."""
        return self.choice.status

    @property
    def ok(self) -> Array:
        return self.status == 0

    @property
    def error(self) -> Array:
        """An estimate of the numerical error: of η for a radius, else of the means in sds."""
        return self.choice.error

    @property
    def solution(self) -> Solution | None:
        """Everything that the solver found, if the rule is a radius."""
        return self.choice.detail if isinstance(self.choice.detail, Solution) else None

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
        return sum(self.choice.a0[..., k] * size for k, size in enumerate(self.studies.sizes))  # type: ignore[return-value]

    @lazy
    def precision_gain(self) -> Any:
        """The share by which borrowing raised each parameter's precision, 1 / sd², like `sd`.

        It is negative where borrowing widened the posterior, and NaN if there is none without it.
        """
        alone = self.refit(Fixed(0.0), throw=False).posterior
        return jax.tree.map(precision_gain, self.posterior.sd, alone.sd)

    @lazy
    def conflict(self) -> Conflict:
        """A test of the current study against the pooled history. The rule plays no part in it."""
        return conflict(self.studies.terms[1:], self._typical)

    @lazy
    def history_conflict(self) -> Conflict:
        """The same test of the historical studies against one another."""
        return history_conflict(self.studies.terms[1:], self._typical)

    @property
    def _typical(self) -> np.ndarray:
        require_one_data_set(self)
        means = self.posterior.layout.ravel(self.posterior.mean).reshape(-1, len(self.names))
        return means[np.isfinite(means).all(1).argmax()]

    def probability(self, hypothesis: str) -> Array:
        """The posterior probability of a claim such as `"treat < 0"` or `"exp(treat) < 0.8"`."""
        return Hypothesis.parse(hypothesis, self.names).probability(self.posterior)

    def guarantee(self, hypothesis: str) -> np.ndarray:
        """The least that `probability` can be without borrowing, given `distance`."""
        return least_probability(self.probability(hypothesis), self.distance)

    def tipping_points(self, hypothesis: str, threshold: float = 0.975) -> list[TippingPoint]:
        """Every value of the rule's own setting at which `probability` crosses the threshold.

        That is the radius, the fixed a0, a robust mixture's vague weight, or the prior mean of a0
        under `Normalized`. A rule without a setting has the weights that it chose varied.
        """
        return list(self._find_tipping(Hypothesis.parse(hypothesis, self.names), threshold))

    @lazy
    def _find_tipping(self) -> Callable[[Hypothesis, float], list[TippingPoint]]:
        return functools.cache(functools.partial(tipping_points, self._sweep))

    @lazy
    def _sweep(self) -> Sweep:
        return sweep_of(self)

    @lazy
    def _path(self) -> SensitivityPath:
        return SensitivityPath(self)

    @lazy
    def _path_to_pooling(self) -> SensitivityPath:
        return SensitivityPath.to_pooling(self)

    @lazy
    def a0_posterior(self) -> Distribution:
        """The posterior of a0 under the normalized power prior."""
        return normalize(self._weight_density, Accuracy(self._a0_tolerance))

    @property
    def a0_range(self) -> tuple[Array, float]:
        """The a0 for which the normalized power prior exists.

        With several studies it is 0 to 1 for each, less any corner where together they say too
        little to make the prior proper.
        """
        return self._weight_density.low, 1.0

    @property
    def _a0_tolerance(self) -> float | None:
        """The posterior of a0 is known no better than the normalizers behind it."""
        density = self._weight_density
        if isinstance(density.evidence.prior, Adaptive):
            return max(density.evidence.prior.tolerance, 1e-6 if density.layout.size < 3 else 0.01)
        return None if density.layout.size == 1 else 1e-3 if density.layout.size < 3 else 0.01

    @property
    def _weight_density(self) -> WeightDensity:
        if not isinstance(self.choice.detail, WeightDensity):
            raise JaxpostError("Only under rules.Normalized is a0 a parameter with a posterior.")
        return self.choice.detail

    def refit(self, rule: Rule, *, throw: bool = True) -> "Fit":
        """The same model and data under another rule."""
        fit = apply_rule(self.model, self.studies, self.description, rule, self.accuracy)
        return fit._checked(throw)

    def _checked(self, throw: bool, *, can_keep: bool = True) -> "Fit":
        """`can_keep` says whether the user's call takes `throw`."""
        if throw and not is_traced():
            explain = functools.partial(failures.explain, self)
            raise_on_failure(self.status, explain, arguments=["throw"] * can_keep)
        return self

    def log_predictive(self, data: Any) -> Array:
        """The joint log predictive density of a new study, given like the current one."""
        term = self.model.term(data, self.description)
        return predictive.log_density(self.choice, term, self.accuracy)

    def sample_predictive(
        self, key: Array, like: Any = None, shape: int | tuple[int, ...] = ()
    ) -> Array:
        """New outcomes, of shape `shape + batch`, and then the rows for a regression.

        `like` is a regression's table of covariates, or else the size of the new study: `n`,
        `exposure` for Poisson counts, `events` for exponential times, `se` for an estimate.
        """
        simulate = functools.partial(self.model.simulate, like=like, description=self.description)
        return predictive.sample(self.posterior, simulate, key, shape)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """The posterior mean, sd and equal-tailed interval: a row for each member and parameter."""
        f = self.posterior
        lower, upper = f.interval(level)
        return self._table(mean=f.mean, sd=f.sd, lower=lower, upper=upper)

    def wald_summary(self, level: float = 0.95) -> "pd.DataFrame":
        """The mode, with the standard error and interval of a normal approximation there."""
        f = self.posterior
        lower, upper = f.wald_interval(level)
        return self._table(mode=f.mode, wald_sd=f.wald_sd, wald_lower=lower, wald_upper=upper)

    def _table(self, **summaries: Any) -> "pd.DataFrame":
        import pandas as pd

        settings = {} if self.solution is None else {"r": self.r, "eta": self.eta}
        for k in range(len(self.studies.historical)):
            settings[f"a0[{k + 1}]" if self.studies.listed else "a0"] = self.choice.a0[..., k]
        columns = {name: np.repeat(value, len(self.names)) for name, value in settings.items()}
        columns |= {
            name: self.posterior.layout.ravel(value).ravel() for name, value in summaries.items()
        }
        return pd.DataFrame(columns, pd.Index(self.names * np.size(self.status), name="parameter"))

    def report(
        self,
        hypothesis: str | None = None,
        *,
        threshold: float = 0.975,
        level: float = 0.95,
        compare: Sequence[Rule] = (),
    ) -> "Report":
        """This fit between no and full borrowing, with its diagnostics: to print or to `save`.

        Args:
            hypothesis: a claim, for its probability, guarantee and tipping points.
            threshold: the probability above which the claim is made.
            level: of the intervals.
            compare: other rules to show beside this one.
        """
        from jaxpost.report.fit import Report, Request

        request = Request.of(self.names, hypothesis, threshold, level)
        others = (self.refit(rule, throw=False)._checked(True, can_keep=False) for rule in compare)
        return Report([self, *others], request)

    def to_datatree(self, key: Array, draws: int = 4000) -> "xr.DataTree":
        """Independent draws as one chain, for ArviZ. It needs `jaxpost[arviz]`."""
        from jaxpost.report.draws import datatree

        return datatree(self, key, draws)

    def __repr__(self) -> str:
        return f"Fit({self.model!r}, {self.rule!r}, a0={self.a0})"

    def __str__(self) -> str:
        from jaxpost.report import fit, terminal

        return repr(self) if has_tracers(self) else terminal.as_text(fit.overview(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from jaxpost.report import fit, page

        return page.fragment(fit.overview(self))


def apply_rule(
    model: Model,
    studies: Studies,
    description: Description,
    rule: Rule,
    accuracy: Accuracy,
) -> Fit:
    if not isinstance(rule, Rule):
        raise JaxpostError(
            f"rule must come from jaxpost.rules, as Radius(0.1) does, not {rule!r:.60}."
        )
    shapes = {
        f"study {k}" if k else "the prior": term.batch_shape for k, term in enumerate(studies.terms)
    }
    common_shape(**shapes, **rule.batch_shapes(studies))
    prepared = rule.prepare(studies, lambda density: model.as_prior(density, studies))
    choice = prepared.apply(studies, accuracy)
    return Fit(description.model or model, rule, studies, choice, description, accuracy)
