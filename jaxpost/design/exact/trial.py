"""What one-arm and two-arm designs with exact operating characteristics share."""

import inspect
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike

from jaxpost.design.arguments import finite, probability, single
from jaxpost.design.exact.batch import DesignBatch
from jaxpost.design.exact.single import Design, ErrorCurve, Range
from jaxpost.errors import JaxpostError
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.rule import Rule
from jaxpost.runtime.batching import Shape


class Characteristics(NamedTuple):
    """How a design does at some true values.

    Attributes:
        power: the chance of a claim.
        bias: of the effect's posterior mean.
        mse: its mean squared error.
        coverage: the chance that the equal-tailed interval holds the true effect.
        borrowed: the expected sum of a0 times each historical study's size.
    """

    power: np.ndarray
    bias: np.ndarray
    mse: np.ndarray
    coverage: np.ndarray
    borrowed: np.ndarray


class Worst(NamedTuple):
    """The largest type I error over a range of true values.

    Attributes:
        error: that chance of a false claim.
        at: the true value that has it.
        low: the least value that was searched.
        high: the greatest.
    """

    error: np.ndarray
    at: np.ndarray
    low: np.ndarray
    high: np.ndarray


class ExactTrial:
    """A batch of designs. Sizes, threshold, margin and the rule's settings broadcast.

    A subclass keeps each of its constructor's arguments under that name.
    """

    size_names: ClassVar[tuple[str, ...]]

    batch: DesignBatch
    historical: object
    rule: Rule | None
    threshold: ArrayLike
    margin: ArrayLike
    direction: str

    @property
    def shape(self) -> Shape:
        """That of the batch of designs."""
        return self.batch.shape

    def replace(self, **changes: object) -> Self:
        """A copy with other arguments.

        Args:
            changes: any of the constructor's arguments.

        Returns:
            The new design.
        """
        return type(self)(**self._arguments() | changes)

    def without_borrowing(self) -> Self:
        """The same design with a weight of 0 on history.

        Returns:
            The new design.
        """
        return self.replace(rule=Fixed(0.0))

    @property
    def historical_estimate(self) -> np.ndarray:
        """The estimate from all of history. Drift is the true value less this."""
        return self.batch.for_each(Design.historical_estimate)

    def worst_type_one_error(
        self, *, drift: Range | None = None, between: Range | None = None
    ) -> Worst:
        """The largest chance of a false claim, over the true value of the arm that borrows.

        Args:
            drift: the least and the greatest distance of that value from the historical estimate.
            between: its least and greatest value. With neither, a proportion ranges from 0 to 1, a
                mean over 10,000 standard errors each way, and a rate to 10 times history's.

        Returns:
            That chance and where it lies, for each design.
        """

        def search(design: Design) -> tuple[float, ...]:
            ends = design.search_range(drift, between)
            return *ErrorCurve(design, ends).worst(), *ends

        return Worst(*self.batch.for_each(search))

    def _arguments(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}" for name, value in self._arguments().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _characteristics(self, level: float, *values: ArrayLike) -> Characteristics:
        level = single(probability(level, "level"), "level")
        points = list(map(finite, values, self.batch.truth_names))
        table = self.batch.evaluate(
            lambda design, *x: design.characteristics(level, *x), points, (5,)
        )
        return Characteristics(*table)


def one_design(trial: object, task: str) -> Design:
    """The only member of a trial that a user gave, which may be of any kind."""
    if not isinstance(trial, ExactTrial):
        raise JaxpostError(
            f"{task} needs an exact design, OneArm or TwoArm, not a {type(trial).__name__}. For "
            "any other trial, use `simulate` at several sizes or settings."
        )
    return trial.batch.only(task)
