"""One-arm and two-arm trials, with operating characteristics free of Monte Carlo error."""

from typing import TYPE_CHECKING

import numpy as np
from jax.typing import ArrayLike

from jaxpost.densities.inputs import DensityLike
from jaxpost.design.arguments import decision_of, finite, single, whole
from jaxpost.design.exact.batch import DesignBatch
from jaxpost.design.exact.single import Design
from jaxpost.design.exact.trial import Characteristics, ExactTrial
from jaxpost.estimands.estimand import Difference, Parameter
from jaxpost.models import Model
from jaxpost.rules import Rule

if TYPE_CHECKING:
    import pandas as pd


class OneArm(ExactTrial):
    """Claims `value > margin` if its posterior probability is above the threshold.

    Args:
        model: `Binomial`, `Poisson`, `Estimate`, or `Normal` with a known sigma.
        historical: as for `borrow`: one study, a list of several, or `None`.
        rule: from `jaxpost.rules`. It may be `None` if there is no history.
        n: the subjects.
        threshold: the posterior probability above which the claim is made.
        margin: the null value, which a proportion or a rate needs.
        direction: `"greater"`, or `"less"` to claim `value < margin`.
        sigma: the true sd of one observation, if it is not the model's.
        exposure: each subject's exposure, for counts. The default is 1.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 20, "n": 50}
        >>> trial = jp.design.OneArm(model, history, jp.rules.Fixed(0.2), n=30, margin=0.2)
        >>> print(trial.power(0.4).round(3), trial.type_one_error().round(3))
        0.906 0.129
        >>> print(trial.assurance(jp.Beta(20, 30)).round(3))
        0.849
        >>> print(trial.characteristics(0.4).borrowed.round())
        10.0
        >>> print(trial.against_drift([-0.2, 0.0]).power.round(3).tolist())
        [nan, 0.906]
        >>> print(trial.replace(n=60).without_borrowing().worst_type_one_error().error.round(3))
        0.022
    """

    size_names = ("n",)

    def __init__(
        self,
        model: Model,
        historical: object,
        rule: Rule | None,
        n: ArrayLike,
        threshold: ArrayLike = 0.975,
        margin: ArrayLike = 0.0,
        *,
        direction: str = "greater",
        sigma: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> None:
        self.model, self.historical, self.rule, self.n = model, historical, rule, n
        self.threshold, self.margin, self.direction = threshold, margin, direction
        self.sigma, self.exposure = sigma, exposure
        decision = decision_of(Parameter("value", 0), threshold, margin, direction)
        sizes = {"n": whole(n, "n", 1)}
        self.batch = DesignBatch.of(
            model, historical, rule, sizes, decision, sigma=sigma, exposure=exposure
        )

    def power(self, value: ArrayLike | DensityLike) -> np.ndarray:
        """The chance of a claim.

        Args:
            value: the true values, or a conjugate sampling prior.

        Returns:
            A chance for the true values broadcast against the designs.
        """
        return self.batch.evaluate(Design.power, [value])

    def type_one_error(self) -> np.ndarray:
        """The chance of a claim when the true value is the margin.

        Returns:
            A chance for each design.
        """
        return self.power(self.margin)

    def assurance(self, value: ArrayLike | DensityLike) -> np.ndarray:
        """Power averaged over a sampling prior.

        Args:
            value: a conjugate density, or a vector of draws.

        Returns:
            A chance for each design.
        """
        return self.batch.assurance(value)

    def characteristics(self, value: ArrayLike, level: float = 0.95) -> Characteristics:
        """Power, with the bias, mean squared error and coverage of the estimate.

        Args:
            value: the true values.
            level: of the interval whose coverage is given.

        Returns:
            Those, and the subjects borrowed.
        """
        return self._characteristics(level, value)

    def against_drift(self, drift: ArrayLike, level: float = 0.95) -> "pd.DataFrame":
        """The characteristics as the truth moves away from history.

        Args:
            drift: distances of the true value from the historical estimate.
            level: of the interval whose coverage is given.

        Returns:
            A row for each, with a type I error or a power as the claim is false or true there.
        """
        columns = self.batch.drifted(drift)
        value = columns["value"]
        columns["type_one_error"] = self.batch.members[0].type_one_error(value)
        columns |= self.characteristics(value, level)._asdict()
        columns["power"][np.isfinite(columns["type_one_error"])] = np.nan
        return _frame(columns)


class TwoArm(ExactTrial):
    """Claims `treatment − control > margin` if its posterior probability is above the threshold.

    The control arm borrows, and its rule is solved again for every outcome. Sizes, threshold,
    margin and the rule's settings may be arrays, which broadcast against the true values.

    Args:
        model: `Binomial`, `Poisson`, `Estimate`, or `Normal` with a known sigma.
        historical: controls, as for `borrow`: one study, a list of several, or `None`.
        rule: from `jaxpost.rules`. It may be `None` if there is no history.
        n_control: the subjects in the control arm, which may be 0.
        n_treatment: the subjects in the treatment arm.
        threshold: the posterior probability above which the claim is made.
        margin: the difference to beat.
        direction: `"greater"`, or `"less"` to claim `treatment − control < margin`.
        treatment_prior: the treatment arm's prior, if it is not the model's.
        sigma: the true sd of one observation, if it is not the model's.
        exposure: each subject's exposure, for counts. The default is 1.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.5), 30, 60)
        >>> print(trial.power(0.3, 0.55).round(3), trial.type_one_error(0.3).round(3))
        0.888 0.01
        >>> print(trial.assurance(jp.Beta(30, 70), 0.55).round(3))
        0.881
        >>> print(trial.characteristics(0.4, 0.55).bias.round(3))
        0.057
        >>> print(trial.against_drift([0.0, 0.1], effect=0.25).type_one_error.round(3).tolist())
        [0.01, 0.082]
        >>> alone = trial.replace(n_control=60).without_borrowing()
        >>> print(alone.worst_type_one_error().error.round(3))
        0.027
    """

    size_names = ("n_control", "n_treatment")

    def __init__(
        self,
        model: Model,
        historical: object,
        rule: Rule | None,
        n_control: ArrayLike,
        n_treatment: ArrayLike,
        threshold: ArrayLike = 0.975,
        margin: ArrayLike = 0.0,
        *,
        direction: str = "greater",
        treatment_prior: DensityLike | None = None,
        sigma: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> None:
        self.model, self.historical, self.rule = model, historical, rule
        self.n_control, self.n_treatment = n_control, n_treatment
        self.threshold, self.margin, self.direction = threshold, margin, direction
        self.treatment_prior, self.sigma, self.exposure = treatment_prior, sigma, exposure
        sizes = {
            "n_control": whole(n_control, "n_control", 0),
            "n_treatment": whole(n_treatment, "n_treatment", 1),
        }
        self.batch = DesignBatch.of(
            model,
            historical,
            rule,
            sizes,
            decision_of(Difference(), threshold, margin, direction),
            sigma=sigma,
            exposure=exposure,
            treatment_prior=treatment_prior,
        )

    def power(
        self, control: ArrayLike | DensityLike, treatment: ArrayLike | DensityLike
    ) -> np.ndarray:
        """The chance of a claim.

        Args:
            control: the control arm's true values, or a conjugate sampling prior.
            treatment: the treatment arm's.

        Returns:
            A chance for the true values broadcast against the designs.
        """
        return self.batch.evaluate(Design.power, [control, treatment])

    def type_one_error(self, control: ArrayLike) -> np.ndarray:
        """The chance of a claim when the true effect is the margin.

        Args:
            control: the control arm's true values.

        Returns:
            A chance for each, or NaN where the effect cannot be the margin.
        """
        return self.batch.evaluate(Design.type_one_error, [finite(control, "control")])

    def assurance(
        self, control: ArrayLike | DensityLike, treatment: ArrayLike | DensityLike
    ) -> np.ndarray:
        """Power averaged over sampling priors. Densities are independent, and draws are paired.

        Args:
            control: a number, a conjugate density, or a vector of draws.
            treatment: likewise.

        Returns:
            A chance for each design.
        """
        return self.batch.assurance(control, treatment)

    def characteristics(
        self, control: ArrayLike, treatment: ArrayLike, level: float = 0.95
    ) -> Characteristics:
        """Power, with the bias, mean squared error and coverage of `treatment − control`.

        Args:
            control: the control arm's true values.
            treatment: the treatment arm's.
            level: of the interval whose coverage is given.

        Returns:
            Those, and the subjects borrowed.
        """
        return self._characteristics(level, control, treatment)

    def against_drift(self, drift: ArrayLike, effect: float, level: float = 0.95) -> "pd.DataFrame":
        """The characteristics as the true control value moves away from history.

        Args:
            drift: distances of that value from the historical estimate.
            effect: all but the type I error are at `treatment = control + effect`.
            level: of the interval whose coverage is given.

        Returns:
            A row for each drift, with NaN where the treatment cannot have that value.
        """
        columns = self.batch.drifted(drift)
        control, effect = columns["control"], single(finite(effect, "effect"), "effect")
        columns["type_one_error"] = self.type_one_error(control)
        treatment, possible = self.batch.within(control + effect)
        table = np.full((5, len(control)), np.nan)
        table[:, possible] = self.characteristics(control[possible], treatment[possible], level)
        return _frame(columns | Characteristics(*table)._asdict())


def _frame(columns: dict[str, np.ndarray]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)
