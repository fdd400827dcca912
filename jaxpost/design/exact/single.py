"""One exact design, without batch axes: its power, and its type I error over a range."""

import copy
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxpost.design.arguments import finite
from jaxpost.design.exact import integrals, sums
from jaxpost.design.exact.arms import Arm
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision
from jaxpost.estimands.estimand import Estimand, Number
from jaxpost.models.count_sampling import CountSampling
from jaxpost.models.sampling import Sampling, Truth
from jaxpost.runtime.batching import take

Range = tuple[float, float]


class Design(NamedTuple):
    """One member of a batch. The first arm borrows, and the effect is the last less any other."""

    arms: tuple[Arm[Sampling], ...]
    decision: Decision[Estimand]

    @property
    def margin(self) -> float:
        return self.decision.hypothesis.margin

    @property
    def sign(self) -> float:
        return self.decision.hypothesis.sign

    @property
    def sampling(self) -> Sampling:
        """That of the arm that borrows."""
        return self.arms[0].sampling

    @property
    def method(self) -> ModuleType:
        return sums if isinstance(self.sampling, CountSampling) else integrals

    def effect(self, values: Sequence[Number]) -> Number:
        return self.decision.hypothesis.estimand.value(values)

    def tabulate(self, span: Sequence[Truth]) -> sums.Exceeds:
        return self.method.tabulate(self.arms, span, self.margin)

    def power(self, *truths: Truth) -> np.ndarray:
        return self.power_from(self.tabulate(truths), truths)

    def power_from(self, exceeds: sums.Exceeds, truths: Sequence[Truth]) -> np.ndarray:
        above = exceeds(truths, [self.decision.level])[0]
        return np.clip(self.decision.hypothesis.from_above(above), 0.0, 1.0)

    def resized(self, *sizes: float) -> "Design":
        arms = (arm.resized(np.float64(n)) for arm, n in zip(self.arms, sizes, strict=True))
        return self._replace(arms=tuple(arms))

    def characteristics(self, level: float, *values: np.ndarray) -> np.ndarray:
        bias, mse, borrowed = self.method.moments(self.arms[0], values[0])
        effects = self.effect(values)
        if len(values) == 2:
            own_bias, own_mse, _ = self.method.moments(self.arms[1], values[1])
            bias, mse = own_bias - bias, own_mse + mse - 2 * own_bias * bias
            # Effects that differ only by rounding share their work.
            unit = 2.0 ** np.floor(np.log2(1e-13 * np.abs(values).max() + 1e-300))
            effects = np.round(effects / unit) * unit
        # An interval covers the effect if the posterior probability above it is not extreme.
        tie = self.decision.tie
        tails, coverage = [(1 - level) / 2 - tie, (1 + level) / 2 + tie], np.zeros(len(effects))
        for effect in np.unique(effects):
            same = effects == effect
            truths = take(values, same)
            low, high = self.method.tabulate(self.arms, truths, effect)(truths, tails)
            coverage[same] = low - high
        return np.array([self.power(*values), bias, mse, coverage, borrowed])

    def historical_estimate(self) -> float:
        totals, sizes = self.arms[0].history()
        if not sizes.sum() > 0:
            raise JaxpostError("Without history there is no drift. Give the true values instead.")
        return totals.sum() / sizes.sum()

    def null_range(self) -> Range:
        """The first arm's values at which the claim can be false."""
        low, high = self.sampling.bounds
        if len(self.arms) == 1:
            return (low, self.margin) if self.sign > 0 else (self.margin, high)
        if self.sign > 0:
            return max(low, low - self.margin), high
        return low, min(high, high - self.margin)

    def on_null(self, values: np.ndarray) -> list[np.ndarray]:
        """Each arm's true values at the null's edge, where the type I error is largest."""
        return [values, np.clip(values + self.margin, *self.sampling.bounds)][: len(self.arms)]

    def type_one_error(self, values: np.ndarray) -> np.ndarray:
        """NaN where the claim is bound to be true."""
        low, high = self.null_range()
        null, errors = (values >= low) & (values <= high), np.full(len(values), np.nan)
        if null.any():
            errors[null] = self.power(*self.on_null(values[null]))
        return errors

    def search_range(self, drift: Range | None, between: Range | None) -> Range:
        if drift is not None and between is not None:
            raise JaxpostError("Give the range as drift or as between, not as both.")
        if drift is not None:
            low, high = self.historical_estimate() + _range(drift, "drift")
        else:
            low, high = self._whole_range() if between is None else _range(between, "between")
        null = np.clip(self.null_range(), *self.sampling.bounds)
        if max(low, null[0]) > min(high, null[1]):
            raise JaxpostError(
                f"The claim is true for every value from {low:g} to {high:g}, so there is no type "
                f"I error. Give a range that reaches into {null[0]:g} to {null[1]:g}."
            )
        return max(low, null[0]), min(high, null[1])

    def _whole_range(self) -> Range:
        """Where the parameter has no bound, a range that reaches far beyond any history."""
        totals, sizes = self.arms[0].history()
        center = totals.sum() / sizes.sum() if sizes.sum() > 0 else 0.0
        return self.sampling.far_range(center, self.margin, [arm.n for arm in self.arms])


class ErrorCurve:
    """The type I error over a range, from one analysis of the outcomes."""

    def __init__(self, design: Design, ends: Range) -> None:
        self.design, self.ends = design, ends
        self._exceeds = design.tabulate(design.on_null(np.array(ends)))

    def at_threshold(self, threshold: float) -> "ErrorCurve":
        other = copy.copy(self)
        other.design = self.design._replace(
            decision=self.design.decision.replace(threshold=threshold)
        )
        return other

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.design.power_from(self._exceeds, self.design.on_null(values))

    def worst(self, *, give_up: float = 1.0) -> tuple[float, float]:
        """The largest type I error and its place, or the first that is found above `give_up`.

        It takes a scan, and then ever closer looks at the highest peaks.
        """
        arms = self.design.arms
        finest = self.design.sampling.replace(n=max(arm.n for arm in arms))
        values = finest.scan(*self.ends, arms[0].studies.historical).clip(*self.ends)
        errors = self(values)
        padded = np.concatenate([[-1], errors, [-1]])
        peaks = np.flatnonzero((errors >= padded[:-2]) & (errors >= padded[2:]))
        best = peaks[np.argsort(-errors[peaks])[:4]]
        rows, values = np.arange(len(best)), np.tile(values, (len(best), 1))
        for _ in range(3 * (errors.max() <= give_up)):
            low, high = (values[rows, np.clip(best + k, 0, values.shape[1] - 1)] for k in (-1, 1))
            values = np.linspace(low, high, 25, axis=1)
            errors = self(values.ravel()).reshape(values.shape)
            best = errors.argmax(1)
        return errors.max(), values.ravel()[errors.argmax()]


def _range(ends: Range, name: str) -> np.ndarray:
    pair = finite(ends, name)
    if pair.shape != (2,) or pair[0] > pair[1]:
        raise JaxpostError(f"{name} must be a pair (low, high), not {ends!r:.60}.")
    return pair
