"""What one-arm and two-arm designs with exact operating characteristics share."""

import abc
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxpost import models
from jaxpost.borrowing.borrow import read
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.design import integrals, sums
from jaxpost.design.arms import MAX_OUTCOMES, Arm, Mean, Proportion, Rate, Truth
from jaxpost.design.settings import (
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
from jaxpost.engines.combine import is_closed_form
from jaxpost.errors import JaxpostError
from jaxpost.numerics.batching import Shape, take
from jaxpost.numerics.boundary import common_shape
from jaxpost.rules import Fixed

# A posterior probability this near the threshold equals it, and so is no claim.
TIE = 1e-10

Range = tuple[float, float]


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


class Design(NamedTuple):
    """One member of a batch. The first arm borrows, and the effect is the last less any other."""

    arms: tuple[Arm, ...]
    threshold: float
    margin: float
    sign: int

    @property
    def method(self) -> Any:
        return integrals if isinstance(self.arms[0], Mean) else sums

    def power(self, *truths: Truth) -> np.ndarray:
        level = self.threshold + TIE if self.sign > 0 else 1 - self.threshold - TIE
        above = self.method.exceeds(self.arms, truths, self.margin, [level])[0]
        return np.clip(above if self.sign > 0 else 1 - above, 0.0, 1.0)

    def resized(self, *sizes: float) -> "Design":
        arms = (arm.replace(n=np.float64(n)) for arm, n in zip(self.arms, sizes, strict=True))
        return self._replace(arms=tuple(arms))

    def characteristics(self, level: float, *values: np.ndarray) -> np.ndarray:
        bias, mse, borrowed = self.method.moments(self.arms[0], values[0])
        effects = values[0]
        if len(values) == 2:
            own_bias, own_mse, _ = self.method.moments(self.arms[1], values[1])
            bias, mse = own_bias - bias, own_mse + mse - 2 * own_bias * bias
            # Effects that differ only by rounding share their work.
            unit = 2.0 ** np.floor(np.log2(1e-13 * np.abs(values).max() + 1e-300))
            effects = np.round((values[1] - values[0]) / unit) * unit
        # An interval covers the effect if the posterior probability above it is not extreme.
        tails, coverage = [(1 - level) / 2 - TIE, (1 + level) / 2 + TIE], np.zeros(len(effects))
        for effect in np.unique(effects):
            same = effects == effect
            low, high = self.method.exceeds(self.arms, take(values, same), effect, tails)
            coverage[same] = low - high
        return np.array([self.power(*values), bias, mse, coverage, borrowed])

    def historical_estimate(self) -> float:
        totals, sizes = self.arms[0].history()
        if not sizes.sum() > 0:
            raise JaxpostError("Without history there is no drift. Give the true values instead.")
        return totals.sum() / sizes.sum()

    def null_range(self) -> Range:
        """The first arm's values at which the claim can be false."""
        low, high = self.arms[0].bounds
        if len(self.arms) == 1:
            return (low, self.margin) if self.sign > 0 else (self.margin, high)
        if self.sign > 0:
            return max(low, low - self.margin), high
        return low, min(high, high - self.margin)

    def type_one_error(self, values: np.ndarray) -> np.ndarray:
        """At the null's edge, where it is largest. NaN where the claim is bound to be true."""
        low, high = self.null_range()
        null, errors = (values >= low) & (values <= high), np.full(len(values), np.nan)
        truths = [values[null], np.clip(values[null] + self.margin, *self.arms[0].bounds)]
        if null.any():
            errors[null] = self.power(*truths[: len(self.arms)])
        return errors

    def search_range(self, drift: Range | None, between: Range | None) -> Range:
        if drift is not None and between is not None:
            raise JaxpostError("Give the range as drift or as between, not as both.")
        if drift is not None:
            low, high = self.historical_estimate() + _range(drift, "drift")
        else:
            low, high = self._whole_range() if between is None else _range(between, "between")
        null = np.clip(self.null_range(), *self.arms[0].bounds)
        if max(low, null[0]) > min(high, null[1]):
            raise JaxpostError(
                f"The claim is true for every value from {low:g} to {high:g}, so there is no type "
                f"I error. Give a range that reaches into {null[0]:g} to {null[1]:g}."
            )
        return max(low, null[0]), min(high, null[1])

    def _whole_range(self) -> Range:
        """Where the parameter has no bound, a range that reaches far beyond any history."""
        arm = self.arms[0]
        totals, sizes = arm.history()
        center = totals.sum() / sizes.sum() if sizes.sum() > 0 else 0.0
        if isinstance(arm, Mean):
            reach = 1e4 * arm.se() + abs(self.margin) + abs(center) * (len(self.arms) == 1)
            return center - reach, center + reach
        if isinstance(arm, Rate):
            exposure = max(each.expected(1.0) for each in self.arms)
            high = max(10 * center, 100 / exposure) + abs(self.margin)
            return 0.0, min(high, 0.8 * MAX_OUTCOMES / exposure)
        return arm.bounds

    def worst(self, low: float, high: float, give_up: float = 1.0) -> tuple[float, float]:
        """The largest type I error and its place, or the first that is found above `give_up`.

        It takes a scan, and then ever closer looks at the highest peaks.
        """
        largest = max(self.arms, key=lambda arm: arm.n)
        values = self.arms[0].replace(n=largest.n).scan(low, high).clip(low, high)
        errors = self.type_one_error(values)
        padded = np.pad(errors, 1, constant_values=-1)
        peaks = np.flatnonzero((errors >= padded[:-2]) & (errors >= padded[2:]))
        best = peaks[np.argsort(-errors[peaks])[:4]]
        rows, values = np.arange(len(best)), np.tile(values, (len(best), 1))
        for _ in range(3 * (errors.max() <= give_up)):
            ends = (values[rows, np.clip(best + k, 0, values.shape[1] - 1)] for k in (-1, 1))
            values = np.linspace(*ends, 25, axis=1)  # type: ignore[call-overload]
            errors = self.type_one_error(values.ravel()).reshape(values.shape)
            best = errors.argmax(1)
        return errors.max(), values.ravel()[errors.argmax()]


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
        self.shape: Shape = common_shape(**{name: s for name, s in shapes.items() if s})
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
            return *design.worst(*ends), *ends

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
                f"The sampling prior of the {name} must be a proper {arm.family.__name__}, not "
                f"{prior!r:.60}. For any other, give draws from it to `assurance`."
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
        return shape, jax.tree.map(lambda x: np.broadcast_to(x, shape), truths)

    def _evaluate(self, fn: Callable[..., np.ndarray], given: Sequence[Any], *size: int) -> Any:
        """`fn(design, *vectors of truths)`, broadcast over the designs and the truths."""
        shape, truths = self._broadcast(list(map(self.check_truth, given, self.truth_names)))
        owners = np.broadcast_to(np.arange(len(self.members)).reshape(self.shape), shape)
        result = np.empty(size + shape)
        for index, design in enumerate(self.members if result.size else ()):
            result[..., owners == index] = fn(design, *take(truths, owners == index))
        return result[()]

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


def _kind_of_arm(model: Any, sigma: Any, exposure: Any) -> tuple[type[Arm], np.ndarray]:
    known = isinstance(model, models.Normal) and model.noise.kind == "known"
    normal = known or isinstance(model, models.Estimate)
    if not (normal or isinstance(model, models.Binomial | models.Poisson)):
        raise JaxpostError(
            "An exact design needs a Binomial, Poisson or Estimate model, or a Normal with a known "
            f"sigma, not {model!r:.60}. For any other, simulate a RegressionTrial or a Custom one."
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


def _range(ends: Any, name: str) -> np.ndarray:
    pair = finite(ends, name)
    if pair.shape != (2,) or pair[0] > pair[1]:
        raise JaxpostError(f"{name} must be a pair (low, high), not {ends!r:.60}.")
    return pair
