"""A Monte Carlo study of η and of the estimate, in which history is simulated too."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost import models
from jaxpost.borrowing.reading import read
from jaxpost.design.arguments import (
    check_rule,
    finite,
    named,
    pick,
    probability,
    rule_for,
    single,
    whole,
)
from jaxpost.design.paper import papers_rule
from jaxpost.design.simulation.analysis import Simulated
from jaxpost.design.simulation.jobs import (
    Job,
    Record,
    TrueValue,
    as_truth,
    extremes,
    realize,
    scenarios,
)
from jaxpost.design.simulation.subjects import Population, WithRows, code, rows_for
from jaxpost.design.simulation.tail_quadrature import quickest
from jaxpost.errors import JaxpostError
from jaxpost.estimands.estimand import Parameter
from jaxpost.models.model import StudyData
from jaxpost.models.summary import SummaryModel
from jaxpost.rules import Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.boundary import common_shape
from jaxpost.runtime.module import Module, static

_STUDIES = ("current", "historical")


class TwoStudies:
    """Both studies are simulated, to show the distribution of η and the quality of the estimate.

    Simulate it with `historical=` and `current=`: each study's true parameter or, where there are
    several, a mapping of them. Bias, error and coverage refer to the current study's.

    Args:
        model: any but `Multinomial`, `Likelihood` and `NumPyro`, which need a `Custom` trial.
        n_historical: the subjects in history.
        n_current: the subjects in the current study.
        rule: any. The default is that of `eta_by_size`.
        parameter: the name of the one to estimate. The default is the last coefficient.
        sigma: the true sd of one observation in a model of a mean, if it is not the model's.
        covariates: for a regression, as in `RegressionTrial`.
        follow_up: for survival, when subjects are censored: a time, or a pair between which it is
            uniform.
        dropout: the rate at which they leave before that.
        level: of the interval whose coverage is reported.

    Example:
        >>> jp.design.TwoStudies(jp.models.Binomial(), 100, [20, 40]).names
        ('probability',)
    """

    def __init__(
        self,
        model: models.Model,
        n_historical: ArrayLike,
        n_current: ArrayLike,
        rule: Rule | None = None,
        *,
        parameter: str | None = None,
        sigma: float | None = None,
        covariates: StudyData = None,
        follow_up: ArrayLike | None = None,
        dropout: float = 0.0,
        level: float = 0.95,
    ) -> None:
        self._sizes = whole(n_current, "n_current", 1), whole(n_historical, "n_historical", 1)
        self._shapes = {"n_current": self._sizes[0].shape, "n_historical": self._sizes[1].shape}
        common_shape(**self._shapes)
        self._level = np.array(single(probability(level, "level"), "level"))
        self._source: _Subjects | _Summaries
        if isinstance(model, models.Regression):
            if sigma is not None:
                raise JaxpostError("A regression's true sigma goes among its true values.")
            population, self._template, _ = code(model, None, covariates, {}, follow_up, dropout)
            self._source = _Subjects(population, *map(rows_for, self._sizes))
            default = (
                population.columns[-1]
                if population.columns[-1] in population.names
                else population.names[0]
            )
        else:
            if not (covariates is None and follow_up is None and not dropout):
                raise JaxpostError("covariates, follow_up and dropout are only for a regression.")
            self._source = _Summaries.of(model, sigma)
            self._template = read(model, None, None)[0]
            default = self._source.names[0]
        rule = papers_rule(n_historical, n_current) if rule is None else rule_for(rule, {})
        self._rule, shapes = check_rule(rule, model, self._template)
        self._shapes |= shapes
        self.names = self._source.names
        estimated = self.names[: self._template.current.layout.size]
        if (parameter or default) not in estimated:
            raise JaxpostError(f"parameter must be one of {estimated}, not {parameter!r}.")
        self._estimand = Parameter(parameter or default, self.names.index(parameter or default))

    def _jobs(self, truth: Mapping[str, object]) -> np.ndarray:
        given = named(truth, _STUDIES, "true values")
        truths = {name: self._source.truth(given[name], k) for k, name in enumerate(_STUDIES)}

        def build(shape: Shape, index: Shape, own: dict[str, dict[str, TrueValue]]) -> Job:
            rule = self._rule.member(self._template, shape, index)
            analysis = quickest(rule, self._template, self._estimand, wald=False)
            sizes = pick(self._sizes, shape, index)
            return _Both(analysis, self._template, self._source, own, sizes, self._level)

        return scenarios(truths, self._shapes, build)


class _Both(WithRows):
    source: "_Subjects | _Summaries"
    truth: dict[str, dict[str, TrueValue]]
    sizes: tuple[np.ndarray, np.ndarray]
    level: np.ndarray

    @property
    def width(self) -> int:
        if isinstance(rows := self.source, _Subjects):
            return max(min(self.analysis.width, 2**18 // (rows.current + rows.historical)), 1)
        return self.analysis.width

    def resized(self, rows: Callable[[int], int]) -> Job:
        if not isinstance(own := self.source, _Subjects):
            return self
        return self.replace(
            source=_Subjects(own.population, rows(own.current), rows(own.historical))
        )

    def trial(self, key: Array) -> Record:
        truth_key, *keys = jax.random.split(key, 3)
        truth = realize(self.truth, truth_key)
        parameters = [jnp.stack([truth[s][name] for name in self.source.names]) for s in _STUDIES]
        studies = self.source.draw(self.template, keys, parameters, [*map(jnp.asarray, self.sizes)])
        trial = Simulated(studies.replace(sizes=self.sizes[1:]), parameters[0])
        # With the truth as margin, it is the tail area behind coverage whose error is checked.
        return self.analyze(trial, self.analysis.estimand.value(parameters[0]), self.level)[0]


class _Subjects(Module):
    population: Population
    current: int = static()
    historical: int = static()

    @property
    def names(self) -> tuple[str, ...]:
        return self.population.names

    def truth(self, given: object, study: int) -> dict[str, TrueValue]:
        return self.population.truth(given, study)

    def draw(
        self,
        template: Studies,
        keys: Sequence[Array],
        parameters: Sequence[Array],
        sizes: Sequence[Array],
    ) -> Studies:
        population = self.population
        now, past = (
            population.draw(key, own, n[None], size)[0]
            for key, own, n, size in zip(
                keys, parameters, sizes, (self.current, self.historical), strict=True
            )
        )
        history = population.studies(template, past, [now], study=1).current
        return population.studies(template, now, [past]).replace(historical=(history,))


class _Summaries(Module):
    model: SummaryModel
    sigma: list[np.ndarray]
    """The true sd in the current study, and in the historical one."""
    names: tuple[str, ...] = static()

    @classmethod
    def of(cls, model: models.Model, sigma: float | None) -> "_Summaries":
        if not isinstance(model, SummaryModel):
            raise JaxpostError(
                f"TwoStudies cannot simulate a {type(model).__name__} model. Write a Custom trial."
            )
        if sigma is not None:
            sigma = single(finite(sigma, "sigma", 1e-150), "sigma")
        sds = [np.array(single(np.asarray(x), "sigma")) for x in model.true_sds(sigma)]
        return cls(model.replace(prior=None), sds, model.describe().names)

    def truth(self, given: object, study: int) -> dict[str, TrueValue]:
        value = as_truth(given, _STUDIES[study])
        finite(extremes(value), f"The true {_STUDIES[study]} value", *self.model.bounds)
        return dict(zip(self.names, (value, self.sigma[study]), strict=False))

    def draw(
        self,
        template: Studies,
        keys: Sequence[Array],
        parameters: Sequence[Array],
        sizes: Sequence[Array],
    ) -> Studies:
        drawn = map(self.model.draw, keys, parameters, sizes, map(jnp.asarray, self.sigma))
        now, past = (
            self.model.likelihood(self.model.summary(summary, "data"), study)
            for study, summary in enumerate(drawn)
        )
        return template.replace(current=now, historical=(past,))
