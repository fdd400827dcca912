"""What one-arm and two-arm designs with exact operating characteristics share."""

import abc
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxpost import models
from jaxpost.borrowing.borrow import read
from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.gamma import GammaKernel
from jaxpost.design.arguments import (
    batch_of,
    check_rule,
    finite,
    named,
    pick,
    pick_rule,
    probability,
    rule_for,
    sign_of,
    single,
)
from jaxpost.design.exact.arms import Arm, Mean, Proportion, Rate, Truth
from jaxpost.design.exact.single import Design, ErrorCurve, Range
from jaxpost.engines.combine import is_closed_form
from jaxpost.errors import JaxpostError
from jaxpost.limits import Limit
from jaxpost.rules import Fixed
from jaxpost.runtime.batching import Shape, take
from jaxpost.runtime.boundary import common_shape

VALUES = Limit(10_000_000, "pairs of a design and true values", "Ask for fewer at a time.")
_VAGUE_SUBJECTS = 2  # What Beta(1, 1) is worth.


class Characteristics(NamedTuple):
    """The estimate is the effect's posterior mean, and the interval its equal-tailed one."""

    power: np.ndarray
    bias: np.ndarray
    mse: np.ndarray
    coverage: np.ndarray
    borrowed: np.ndarray
    """The expected sum of a0 times each historical study's size."""


class Worst(NamedTuple):
    """The largest type I error, the true value that has it, and the range that was searched."""

    error: np.ndarray
    at: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Trial(abc.ABC):
    """A batch of designs. Sizes, threshold, margin and the rule's settings broadcast."""

    truth_names: ClassVar[tuple[str, ...]]
    size_names: ClassVar[tuple[str, ...]]
    model: Any
    historical: Any
    rule: Any
    threshold: Any
    margin: Any
    direction: str
    sigma: Any
    exposure: Any

    def _build(self, sizes: Sequence[np.ndarray], treatment_prior: Any = None) -> None:
        """Check the settings, and take the batch apart."""
        kind, unit = _kind_of_arm(self.model, self.sigma, self.exposure)
        studies, _ = read(self.model, self.historical, None)
        rule, shapes = check_rule(rule_for(self.rule, self.historical), self.model, studies)
        prior = studies.prior
        if treatment_prior is not None:
            prior = self.model.as_prior(treatment_prior, studies)
        if not is_closed_form([prior, *rule.terms(studies)]):
            raise JaxpostError(
                f"An exact design needs conjugate priors, here {kind.family.__name__}. For a "
                "mixture use rules.RobustMixture, and for any other prior simulate a Custom trial."
            )
        if len(sizes) == 2 and treatment_prior is None:
            _refuse_a_shared_prior(prior, unit)
        threshold, margin = probability(self.threshold, "threshold"), finite(self.margin, "margin")
        low, high = kind.bounds
        if len(sizes) == 1 and np.any((margin <= low) | (margin >= high)):
            raise JaxpostError(
                "With one arm, margin is the null value, as 0.2 is in the claim value > 0.2. Give "
                f"a margin above {low:g}{f' and below {high:g}' if high < np.inf else ''}."
            )
        if kind is Proportion and np.any(np.abs(margin) >= 1):
            raise JaxpostError("The margin of a proportion must lie between -1 and 1.")
        sign, numbers = sign_of(self.direction), (list(sizes), unit, threshold, margin)
        shapes |= dict(zip(self.size_names, map(np.shape, sizes), strict=True))
        shapes |= {f"term {k}": term.batch_shape for k, term in enumerate((prior, *studies.terms))}
        shapes |= {"threshold": threshold.shape, "margin": margin.shape, "sigma": np.shape(unit)}
        self.shape: Shape = batch_of(shapes, "designs")
        self.members: list[Design] = []
        likelihood = self.model.replace(prior=None)  # A foreign prior cannot pass through jit.
        for index in np.ndindex(self.shape):
            model, own, own_prior = pick((likelihood, studies, prior), self.shape, index)
            counts, each, threshold, margin = pick(numbers, self.shape, index)
            alone = own.replace(prior=own_prior, historical=(own.pin,), sizes=(np.zeros(()),))
            sides = [
                (own, pick_rule(rule, studies, self.shape, index)),
                (alone.replace(listed=False), Fixed(0.0)),
            ]
            names = ("control", "treatment")[-len(counts) :]
            arms = tuple(
                kind(name, model, *side, np.float64(n), np.float64(each))
                for name, side, n in zip(names, sides, counts, strict=False)
            )
            self.members.append(Design(arms, float(threshold), float(margin), sign))

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return type(self)(**self._arguments() | changes)

    def without_borrowing(self) -> Self:
        return self.replace(rule=Fixed(0.0))

    @property
    def historical_estimate(self) -> np.ndarray:
        """The estimate from all of history. Drift is the true value less this."""
        return self._for_each(lambda design: design.historical_estimate())

    def worst_type_one_error(
        self, *, drift: Range | None = None, between: Range | None = None
    ) -> Worst:
        """The largest chance of a false claim, over the true value of the arm that borrows.

        Args:
            drift: the least and the greatest distance of that value from the historical estimate.
            between: its least and greatest value. With neither, a proportion ranges from 0 to 1, a
                mean over 10,000 standard errors each way, and a rate to 10 times history's.
        """

        def search(design: Design) -> tuple[float, ...]:
            ends = design.search_range(drift, between)
            return *ErrorCurve(design, ends).worst(), *ends

        return Worst(*self._for_each(search))

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}" for name, value in self._arguments().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def only(self, task: str) -> Design:
        if self.shape:
            raise JaxpostError(f"{task} takes one design, not a batch of shape {self.shape}.")
        return self.members[0]

    def drifted(self, drift: Any) -> dict[str, np.ndarray]:
        """The drifts and their true values, as columns."""
        shifts = finite(drift, "drift").ravel()
        center = self.only("against_drift").historical_estimate()
        values, possible = self._within(center + shifts)
        if not possible.all():
            raise JaxpostError(
                f"A drift of {shifts[~possible][0]:g} from the historical {center:g} is "
                "impossible. Narrow its range."
            )
        return {"drift": shifts, self.truth_names[0]: values}

    def _within(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values moved into the parameter's range, and which were there but for rounding."""
        clipped = np.clip(values, *self.members[0].arms[0].bounds)
        return clipped, np.abs(clipped - values) < 1e-12

    def _for_each(self, fn: Callable[[Design], Any]) -> np.ndarray:
        results = np.array([fn(design) for design in self.members]).T
        return results.reshape(results.shape[:-1] + self.shape)[()]

    def check_truth(self, value: Any, name: str) -> Truth:
        """True values as an array, or a sampling prior."""
        arm = self.members[0].arms[0]
        if isinstance(value, Mapping) or not isinstance(prior := translate(value), Distribution):
            return finite(value, f"The true {name}", *np.clip(arm.bounds, -1e300, 1e300))
        if not isinstance(prior, arm.family) or not np.isfinite(prior.sd).all():
            raise JaxpostError(
                f"The sampling prior of the {name} must be a proper {arm.family.__name__}, which "
                f"this {type(prior).__name__} is not. For any other, give draws from it to "
                "`assurance`."
            )
        return prior

    def checked(self, truth: Mapping[str, Any]) -> list[Truth]:
        """True values that were given by name, in the order of the arms."""
        truth = named(truth, self.truth_names, "true values")
        return [self.check_truth(truth[name], name) for name in self.truth_names]

    def scenario(self, truth: Mapping[str, Any]) -> list[Truth]:
        """Numbers, sampling priors or draws for each arm, as vectors of one length."""
        shape, truths = self._broadcast(self.checked(truth))
        if 0 in shape:
            raise JaxpostError("The true values are empty. Give at least one.")
        return jax.tree.map(np.ravel, truths)

    def point(self, truth: Mapping[str, Any]) -> list[float]:
        """One number for each arm."""
        given = zip(self.checked(truth), self.truth_names, strict=True)
        return [single(finite(value, name), name) for value, name in given]

    def _broadcast(self, truths: list[Truth]) -> tuple[Shape, list[Truth]]:
        shapes = (np.shape(jax.tree.leaves(truth)[0]) for truth in truths)
        shape = common_shape(**dict(zip(self.truth_names, shapes, strict=False)), design=self.shape)
        VALUES.check(math.prod(shape), f"A call of shape {shape}")
        return shape, jax.tree.map(lambda x: np.broadcast_to(x, shape), truths)

    def _evaluate(self, fn: Callable[..., np.ndarray], given: Sequence[Any], *size: int) -> Any:
        """`fn(design, *vectors of truths)`, broadcast over the designs and the truths."""
        shape, truths = self._broadcast(list(map(self.check_truth, given, self.truth_names)))
        result = np.empty((*size, math.prod(shape)))
        if result.size:
            owners = np.broadcast_to(np.arange(len(self.members)).reshape(self.shape), shape)
            places = np.argsort(owners, None, stable=True).reshape(len(self.members), -1)
            truths = jax.tree.map(np.ravel, truths)
            for design, own in zip(self.members, places, strict=True):
                result[..., own] = fn(design, *take(truths, own))
        return result.reshape(size + shape)[()]

    def _characteristics(self, level: float, *values: Any) -> Characteristics:
        level = single(probability(level, "level"), "level")
        points = list(map(finite, values, self.truth_names))
        table = self._evaluate(lambda design, *x: design.characteristics(level, *x), points, 5)
        return Characteristics(*table)

    def _assurance(self, *truths: Any) -> np.ndarray:
        """Arrays hold draws, which must not broadcast against the designs."""
        checked = list(map(self.check_truth, truths, self.truth_names))
        drawn = [isinstance(truth, np.ndarray) and truth.ndim > 0 for truth in checked]
        if not any(drawn):
            return self._evaluate(Design.power, checked)
        batch = (1,) * len(self.shape)
        checked = [x.reshape(-1, *batch) if d else x for x, d in zip(checked, drawn, strict=True)]
        return self._evaluate(Design.power, checked).mean(0)


def one_design(trial: Any, task: str) -> Design:
    """The only member of a trial that a user gave, which may be of any kind."""
    if not isinstance(trial, Trial):
        raise JaxpostError(
            f"{task} needs an exact design, OneArm or TwoArm, not a {type(trial).__name__}. For "
            "any other trial, use `simulate` at several sizes or settings."
        )
    return trial.only(task)


def _refuse_a_shared_prior(prior: Any, unit: np.ndarray) -> None:
    """What is known of controls may or may not hold of the treated, so the user must say."""
    subjects: Any
    if isinstance(prior, BetaKernel):
        subjects, vague = sum(prior.shapes), "Beta(1, 1)"
    elif isinstance(prior, GammaKernel):
        subjects, vague = prior.rate / unit, "Gamma(0.5, 0)"
    else:
        subjects, vague = prior.precision * unit**2, f"Normal(0, {1000 * np.max(unit):g})"
    if np.any(subjects > _VAGUE_SUBJECTS + 1e-9):
        raise JaxpostError(
            f"The model's prior is worth {np.max(subjects):.3g} subjects, and would pull the "
            f"treated arm as well as the controls. Give treatment_prior=: a vague one such as "
            f"{vague} or, if both arms are meant to have it, the same prior."
        )


def _kind_of_arm(model: Any, sigma: Any, exposure: Any) -> tuple[type[Arm], np.ndarray]:
    known = isinstance(model, models.Normal) and model.noise.kind == "known"
    if isinstance(model, models.Normal) and not known:
        raise JaxpostError(
            "An exact design needs a known σ, and this Normal model estimates it. Give the sd of "
            "one observation, as in models.Normal(sigma=1.0), or simulate a RegressionTrial."
        )
    normal = known or isinstance(model, models.Estimate)
    if not (normal or isinstance(model, models.Binomial | models.Poisson)):
        raise JaxpostError(
            "An exact design needs a Binomial, Poisson or Estimate model, or a Normal with a known "
            f"sigma, but this model is {type(model).__name__}. For any other, simulate a "
            "RegressionTrial or a Custom one."
        )
    if (sigma is not None and not normal) or (
        exposure is not None and not isinstance(model, models.Poisson)
    ):
        raise JaxpostError("sigma is only for means, and exposure only for counts. Leave it out.")
    if normal:
        if sigma is None and not known:
            raise JaxpostError("Give sigma, so that an arm's standard error is sigma / √n.")
        return Mean, finite(model.noise.sigma(0, None) if sigma is None else sigma, "sigma", 1e-150)
    kind = Rate if isinstance(model, models.Poisson) else Proportion
    return kind, finite(1.0 if exposure is None else exposure, "exposure", 1e-150)
