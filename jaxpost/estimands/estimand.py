"""An estimand is a scalar function of the parameter."""

import abc
import re
from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.errors import JaxpostError
from jaxpost.estimands.conjugates import Conjugates
from jaxpost.estimands.two_arms import pairs
from jaxpost.runtime.module import Module, static
from jaxpost.tables.spelling import fold, show, suggest

Number = TypeVar("Number", Array, np.ndarray)


class Estimand(Module, abc.ABC):
    name: str = static()

    @abc.abstractmethod
    def value(self, parameter: Sequence[Number] | Number) -> Number:
        """From the parameter's coordinates, along a first axis. In a trial they are the arms'."""

    @abc.abstractmethod
    def above(
        self, arms: Sequence[Conjugates], rows: Sequence[np.ndarray], margin: float
    ) -> np.ndarray:
        """Its probability above the margin, for these rows of independent arms' posteriors."""


class Parameter(Estimand):
    """One coordinate."""

    index: int = static()

    @classmethod
    def named(cls, name: str, names: Sequence[str]) -> Self:
        """A column of two categories stands for its one contrast."""
        wanted = fold(name).strip("`")
        contrast = re.compile(rf"(c\()?{re.escape(wanted)}\)?\[t\.(?!.*\]:).*\]")
        for matches in (
            lambda other: other == name,
            lambda other: fold(other) == wanted,
            lambda other: contrast.fullmatch(fold(other)),
        ):
            if len(found := [k for k, other in enumerate(names) if matches(other)]) == 1:
                return cls(names[found[0]], found[0])
        raise JaxpostError(f"There is no parameter {show(name)}. {suggest(name, names)}")

    def value(self, parameter: Sequence[Number] | Number) -> Number:
        return parameter[self.index]

    def above(
        self, arms: Sequence[Conjugates], rows: Sequence[np.ndarray], margin: float
    ) -> np.ndarray:
        return arms[self.index].above(margin)[rows[self.index]]

    def cdf(self, posterior: Distribution, x: float | Array) -> Array:
        return posterior.layout.ravel(posterior.cdf(x))[..., self.index][()]


class Difference(Estimand):
    """Of two arms, the control's first."""

    name: str = static(default="treatment − control")

    def value(self, parameter: Sequence[Number] | Number) -> Number:
        return parameter[1] - parameter[0]

    def above(
        self, arms: Sequence[Conjugates], rows: Sequence[np.ndarray], margin: float
    ) -> np.ndarray:
        return pairs(arms[0], arms[1], margin).at(rows[0], rows[1])
