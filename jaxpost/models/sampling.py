"""How a study's outcome falls, given the true value: what an exact design asks of a model."""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeAlias, TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.kernel import Kernel
from jaxpost.densities.normal import Normal, NormalKernel
from jaxpost.errors import JaxpostError
from jaxpost.estimands.conjugates import BOUNDS
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.module import Module

MAX_OUTCOMES = 20_000

K = TypeVar("K", bound=Kernel)
Summary: TypeAlias = dict[str, Array]
Truth: TypeAlias = np.ndarray | Distribution
"""True values: a vector of them, or a sampling prior of the family with vector parameters."""


class Sampling(Module, abc.ABC, Generic[K]):
    """An outcome is a study's events, or its mean. The model's terms are kernels of type K."""

    n: Array
    unit: Array
    """A subject's exposure for counts, and a subject's true sd for means."""

    family: ClassVar[type[Distribution]]
    """Of conjugate posteriors, and of sampling priors."""

    @property
    def bounds(self) -> tuple[float, float]:
        return BOUNDS[self.family]

    @abc.abstractmethod
    def summary(self, outcomes: Array) -> Summary:
        """The study, as the model reads it."""

    @abc.abstractmethod
    def expected(self, value: Values | float) -> Array:
        """The mean outcome."""

    @abc.abstractmethod
    def se(self, value: Values | float) -> Array:
        """The standard error of the study's own estimate."""

    @abc.abstractmethod
    def draw(self, key: Array, value: Array) -> Array: ...

    @abc.abstractmethod
    def history(self, studies: Sequence[K]) -> tuple[np.ndarray, np.ndarray]:
        """Each study's estimate times its size, and that size."""

    @abc.abstractmethod
    def update(self, prior: K, outcomes: Array) -> tuple[Array, Array, Array]:
        """The two parameters and the mean of each outcome's posterior."""

    @abc.abstractmethod
    def worth(self, prior: K) -> tuple[Array, str]:
        """The subjects that a prior amounts to, and a vague one to suggest in its place."""

    @abc.abstractmethod
    def scan(self, low: float, high: float, studies: Sequence[K]) -> np.ndarray:
        """True values from low to high, close enough that no peak of power lies between two."""

    def far_range(
        self, center: float, margin: float, sizes: Sequence[float]
    ) -> tuple[float, float]:
        """The bounds or, where there are none, values far beyond a history at this center.

        `sizes` are those of the trial's arms.
        """
        return self.bounds


class MeanSampling(Sampling[NormalKernel]):
    assumed: Array
    """The sd of a subject in the likelihood, which need not be the true one."""

    family = Normal

    def summary(self, outcomes: Array) -> Summary:
        return {"mean": outcomes, "n": self.n}

    def expected(self, value: Values | float) -> Array:
        return xp.asarray(value)

    def se(self, value: Values | float = 0.0) -> Array:
        # An empty arm has no mean, and so any spread will do for it.
        return self.unit / xp.maximum(self.n, 1.0) ** 0.5

    @property
    def assumed_se(self) -> Array:
        return self.assumed / np.sqrt(np.maximum(self.n, 1.0))

    def draw(self, key: Array, value: Array) -> Array:
        return value + self.se() * jax.random.normal(key)

    def mean_and_sd(self, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """Those of the outcome."""
        mean, sd = (truth, 0 * truth) if isinstance(truth, np.ndarray) else (truth.mean, truth.sd)
        return np.asarray(mean), np.hypot(sd, self.se())

    def history(self, studies: Sequence[NormalKernel]) -> tuple[np.ndarray, np.ndarray]:
        means, precisions = np.array([(term.mean, term.precision) for term in studies]).T
        return means * precisions, precisions

    def update(self, prior: NormalKernel, outcomes: Array) -> tuple[Array, Array, Array]:
        own = (self.n > 0) * self.assumed_se**-2
        precision = prior.precision + own
        mean = prior.precision / precision * prior.mean + own / precision * outcomes
        return mean, precision**-0.5, mean

    def worth(self, prior: NormalKernel) -> tuple[Array, str]:
        return prior.precision * self.unit**2, f"Normal(0, {1000 * np.max(self.unit):g})"

    def scan(self, low: float, high: float, studies: Sequence[NormalKernel]) -> np.ndarray:
        """Rules turn near the historical means. Farther off, power moves ever more slowly."""
        points, se = [np.linspace(low, high, 9)], float(self.se())
        for study in (study for study in studies if study.precision > 0):
            scale = math.hypot(se, study.precision**-0.5)
            far = 12 * scale * 2.0 ** np.arange(1, 11)
            near = steps(-12 * scale, 12 * scale, max(se / 3, scale / 30))
            points.append(float(study.mean) + np.concatenate([-far, near, far]))
        return np.unique(np.clip(np.concatenate(points), low, high))

    def far_range(
        self, center: float, margin: float, sizes: Sequence[float]
    ) -> tuple[float, float]:
        reach = 1e4 * float(self.se()) + abs(margin) + abs(center) * (len(sizes) == 1)
        return center - reach, center + reach


class EstimateSampling(MeanSampling):
    def summary(self, outcomes: Array) -> Summary:
        return {"estimate": outcomes, "se": self.se(), "n": self.n}


def steps(low: float, high: float, step: float) -> np.ndarray:
    return np.linspace(low, high, int(min((high - low) / step, MAX_OUTCOMES)) + 9)


def refuse_given(*unwanted: Array | None) -> None:
    if any(value is not None for value in unwanted):
        raise JaxpostError("sigma is only for means, and exposure only for counts. Leave it out.")
