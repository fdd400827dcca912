"""A randomized trial that is analysed by regression, survival included."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.design.arguments import (
    check_rule,
    decision_of,
    named,
    pick,
    probability,
    rule_for,
    single,
    whole,
)
from jaxpost.design.simulation.analysis import Simulated
from jaxpost.design.simulation.jobs import Job, Record, TrueValue, realize, scenarios
from jaxpost.design.simulation.subjects import Population, WithRows, code, rows_for
from jaxpost.design.simulation.tail_quadrature import quickest
from jaxpost.design.simulation.wald import Newton
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision
from jaxpost.estimands.estimand import Parameter
from jaxpost.models import Regression
from jaxpost.models.model import StudyData
from jaxpost.rules import Rule
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.module import static
from jaxpost.tables.rows import Rows


class RegressionTrial:
    """Claims `coefficient > margin` if its posterior probability is above the threshold.

    Simulate it with `coefficients=`, a mapping that has a true value for each of `names`. Sizes,
    threshold, margin and the rule's settings may be arrays, as for `TwoArm`.

    Args:
        model: a `Regression`.
        historical: a table, a list of several, or `None`. One without the treatment column holds
            controls only.
        rule: from `jaxpost.rules`. It may be `None` if there is no history.
        n_control: the subjects in the control arm.
        n_treatment: the subjects in the treatment arm.
        threshold: the posterior probability above which the claim is made.
        margin: the value of the coefficient to beat.
        direction: `"greater"`, or `"less"` to claim `coefficient < margin`.
        treatment: the formula's column for the arm.
        arms: its values for control and for treatment.
        coefficient: the name of the one to test, if it is not the treatment's own.
        covariates: a table whose rows the subjects are drawn from. The default is history.
        decision: `"posterior"`, whose tail probability is good to 0.003, or `"wald"` for a normal
            approximation at the mode.
        follow_up: for survival, when subjects are censored: a time, or a pair between which it is
            uniform.
        dropout: the rate at which they leave before that.
        level: of the interval whose coverage is reported.

    Example:
        >>> model = jp.models.Regression("y ~ treat", "binomial")
        >>> trial = jp.design.RegressionTrial(model, {"y": [0, 1, 0]}, jp.rules.Fixed(0.5), 50, 50)
        >>> trial.names
        ('Intercept', 'treat')
    """

    def __init__(
        self,
        model: Regression,
        historical: object,
        rule: Rule | None,
        n_control: ArrayLike,
        n_treatment: ArrayLike,
        threshold: ArrayLike = 0.975,
        margin: ArrayLike = 0.0,
        *,
        direction: str = "greater",
        treatment: str = "treat",
        arms: Sequence[object] = (0, 1),
        coefficient: str | None = None,
        covariates: StudyData = None,
        decision: str = "posterior",
        follow_up: ArrayLike | None = None,
        dropout: float = 0.0,
        level: float = 0.95,
    ) -> None:
        if not isinstance(model, Regression):
            raise JaxpostError(f"model must be a models.Regression, not {type(model).__name__}.")
        if decision not in ("posterior", "wald"):
            raise JaxpostError(f"decision must be 'posterior' or 'wald', not {decision!r}.")
        if isinstance(arms, str) or len(arms) != 2 or arms[0] == arms[1]:
            raise JaxpostError(f"arms must be two values, the control's first, not {arms!r:.60}.")
        self._numbers = {
            "n_control": whole(n_control, "n_control", 0),
            "n_treatment": whole(n_treatment, "n_treatment", 1),
            "level": np.array(single(probability(level, "level"), "level")),
        }
        self._size = rows_for(self._numbers["n_control"].max() + self._numbers["n_treatment"])
        self._coded = code(model, historical, covariates, {treatment: arms}, follow_up, dropout)
        population, template, _ = self._coded
        self._rule, self._shapes = check_rule(rule_for(rule, historical), model, template)
        self.names = population.names
        self.coefficient = coefficient or _treatment_effect(population)
        if self.coefficient not in population.columns or self.coefficient not in self.names:
            raise JaxpostError(f"coefficient must be one of {self.names}, not {coefficient!r}.")
        estimand = Parameter(self.coefficient, self.names.index(self.coefficient))
        self._decision = decision_of(estimand, threshold, margin, direction)
        self._shapes |= {"threshold": np.shape(threshold), "margin": np.shape(margin)}
        self._wald = decision == "wald"
        self._newton = Newton.of(self._rule, estimand, *self._coded) if self._wald else None

    def _jobs(self, truth: Mapping[str, object]) -> np.ndarray:
        population, template, history = self._coded
        given = named(truth, ("coefficients",), "true values")["coefficients"]

        def build(shape: Shape, index: Shape, own: dict[str, TrueValue]) -> Job:
            rule = self._rule.member(template, shape, index)
            numbers, decision = pick((self._numbers, self._decision), shape, index)
            newton = self._newton and self._newton.replace(rule=rule)
            analysis = newton or quickest(
                rule, template, decision.hypothesis.estimand, wald=self._wald
            )
            return _Randomized(
                analysis, template, population, history, own, numbers, decision, self._size
            )

        shapes = self._shapes | {name: value.shape for name, value in self._numbers.items()}
        return scenarios(population.truth(given), shapes, build)


class _Randomized(WithRows):
    population: Population
    history: list[Rows]
    truth: dict[str, TrueValue]
    numbers: dict[str, np.ndarray]
    decision: Decision[Parameter]
    size: int = static()

    @property
    def width(self) -> int:
        return max(min(self.analysis.width, 2**18 // self.size), 1)

    def resized(self, rows: Callable[[int], int]) -> Job:
        return self.replace(size=rows(self.size))

    def trial(self, key: Array) -> Record:
        truth_key, key = jax.random.split(key)
        numbers, parameters = self.numbers, self.population.vector(realize(self.truth, truth_key))
        ends = jnp.array([0.0, numbers["n_treatment"]]) + numbers["n_control"]
        rows, origins = self.population.draw(key, parameters, ends, self.size)
        studies = self.population.studies(self.template, rows, self.history)
        hypothesis = self.decision.hypothesis
        trial = Simulated(studies, parameters, origins)
        values, below = self.analyze(trial, hypothesis.margin, numbers["level"])
        chance = hypothesis.from_below(below)
        return values | {"probability": chance, "claim": self.decision.claims(chance)}


def _treatment_effect(population: Population) -> str:
    change = population.x[1] - population.x[0]
    own = np.flatnonzero((change == 1).all(0))
    if len(own) != 1:
        raise JaxpostError(
            "No one coefficient is the difference between the arms. Code them as 0 and 1, or "
            f"give coefficient=, one of {population.columns}."
        )
    return population.columns[own[0]]
