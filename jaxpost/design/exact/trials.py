"""One-arm and two-arm trials, with operating characteristics free of Monte Carlo error."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax.typing import ArrayLike

from jaxpost.design.arguments import finite, single, whole
from jaxpost.design.exact.batch import Characteristics, Trial
from jaxpost.design.exact.single import Design
from jaxpost.models import Model
from jaxpost.rules import Rule

if TYPE_CHECKING:
    import pandas as pd


class OneArm(Trial):
    """Claims `value > margin` if its posterior probability is above the threshold.

    Args:
        n: the subjects.
        margin: the null value, which a proportion or a rate needs. The other arguments are those
            of `TwoArm`.
    """

    truth_names, size_names = ("value",), ("n",)

    def __init__(
        self,
        model: Model,
        historical: Any,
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
        self._build([whole(n, "n", 1)])

    def power(self, value: Any) -> np.ndarray:
        """The chance of a claim at these true values."""
        return self._evaluate(Design.power, [value])

    def type_one_error(self) -> np.ndarray:
        """The chance of a claim when the true value is the margin."""
        return self.power(self.margin)

    def assurance(self, value: Any) -> np.ndarray:
        """Power averaged over a sampling prior: a conjugate density, or a vector of draws."""
        return self._assurance(value)

    def characteristics(self, value: ArrayLike, level: float = 0.95) -> Characteristics:
        return self._characteristics(level, value)

    def against_drift(self, drift: ArrayLike, level: float = 0.95) -> "pd.DataFrame":
        """A row for each distance of the true value from the historical estimate.

        Each row has a type I error or a power, as the claim is false or true there.
        """
        columns = self.drifted(drift)
        value = columns["value"]
        columns["type_one_error"] = self.members[0].type_one_error(value)
        columns |= self.characteristics(value, level)._asdict()
        columns["power"][np.isfinite(columns["type_one_error"])] = np.nan
        return _frame(columns)


class TwoArm(Trial):
    """Claims `treatment − control > margin` if its posterior probability is above the threshold.

    The control arm borrows, and its rule is solved again for every outcome. Sizes, threshold,
    margin and the rule's settings may be arrays, which broadcast against the true values.

    Args:
        model: `Binomial`, `Poisson`, `Estimate`, or `Normal` with a known sigma.
        historical: controls, as for `borrow`: one study, a list of several, or `None`.
        rule: from `jaxpost.rules`. It may be `None` if there is no history.
        direction: `"greater"`, or `"less"` to claim `treatment − control < margin`.
        treatment_prior: the treatment arm's prior, if it is not the model's.
        sigma: the true sd of one observation, if it is not the model's.
        exposure: each subject's exposure, for counts. The default is 1.
    """

    truth_names, size_names = ("control", "treatment"), ("n_control", "n_treatment")

    def __init__(
        self,
        model: Model,
        historical: Any,
        rule: Rule | None,
        n_control: ArrayLike,
        n_treatment: ArrayLike,
        threshold: ArrayLike = 0.975,
        margin: ArrayLike = 0.0,
        *,
        direction: str = "greater",
        treatment_prior: Any = None,
        sigma: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> None:
        self.model, self.historical, self.rule = model, historical, rule
        self.n_control, self.n_treatment = n_control, n_treatment
        self.threshold, self.margin, self.direction = threshold, margin, direction
        self.treatment_prior, self.sigma, self.exposure = treatment_prior, sigma, exposure
        sizes = [whole(n_control, "n_control", 0), whole(n_treatment, "n_treatment", 1)]
        self._build(sizes, treatment_prior)

    def power(self, control: Any, treatment: Any) -> np.ndarray:
        """The chance of a claim at these true values."""
        return self._evaluate(Design.power, [control, treatment])

    def type_one_error(self, control: ArrayLike) -> np.ndarray:
        """The chance of a claim when the true effect is the margin. NaN if it cannot be."""
        return self._evaluate(Design.type_one_error, [finite(control, "control")])

    def assurance(self, control: Any, treatment: Any) -> np.ndarray:
        """Power averaged over sampling priors.

        Each is a number, a conjugate density, or a vector of draws. Densities are independent,
        and two vectors of draws are paired.
        """
        return self._assurance(control, treatment)

    def characteristics(
        self, control: ArrayLike, treatment: ArrayLike, level: float = 0.95
    ) -> Characteristics:
        """Power, with the bias, mean squared error and coverage of `treatment − control`."""
        return self._characteristics(level, control, treatment)

    def against_drift(self, drift: ArrayLike, effect: float, level: float = 0.95) -> "pd.DataFrame":
        """A row for each distance of the true control value from the historical estimate.

        All but the type I error are at `treatment = control + effect`, and NaN if that cannot be.
        """
        columns = self.drifted(drift)
        control, effect = columns["control"], single(finite(effect, "effect"), "effect")
        columns["type_one_error"] = self.type_one_error(control)
        treatment, possible = self._within(control + effect)
        table = np.full((5, len(control)), np.nan)
        table[:, possible] = self.characteristics(control[possible], treatment[possible], level)
        return _frame(columns | Characteristics(*table)._asdict())


def _frame(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)
