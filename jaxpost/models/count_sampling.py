"""The sampling of events, whose likely outcomes can all be listed."""

import abc
import math
from collections.abc import Sequence

import jax
import numpy as np
import scipy  # Its submodules are slow to load, and wait until they are used.
from jax import Array

from jaxpost.densities.beta import Beta, BetaKernel
from jaxpost.densities.gamma import Gamma, GammaKernel
from jaxpost.errors import JaxpostError
from jaxpost.models.sampling import MAX_OUTCOMES, K, Sampling, Summary, Truth, steps
from jaxpost.numerics.products import exp_of_product
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import Values

_NEGLIGIBLE = 1e-14


class CountSampling(Sampling[K]):
    @abc.abstractmethod
    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _reach(self, truth: Truth) -> np.ndarray:
        """Array between which all but a negligible share of the truth lies."""

    def outcomes(self, truth: Truth, arm: str) -> np.ndarray:
        """A run of outcomes that holds all but a negligible share of each truth's probability."""
        reach = self._reach(truth)
        low, high = (float(self.expected(end)) for end in (reach.min(), reach.max()))
        # Bernstein's inequality, with the mean as a bound on the variance.
        first = max(np.floor(low - 8 * math.sqrt(low)), 0)
        most = float(self.expected(self.bounds[1])) if self.n else 0.0
        last = min(np.ceil(high + 8 * math.sqrt(high) + 22), most)
        if last - first > MAX_OUTCOMES:
            raise JaxpostError(
                f"The {arm} arm has {last - first:,.0f} likely outcomes, and exact sums stop "
                f"at {MAX_OUTCOMES:,}. Narrow the range of true values, or use a Normal model."
            )
        events = np.arange(first, last + 1, dtype=float)
        if isinstance(truth, np.ndarray):
            truth = np.array([truth.min(), truth.max()])
        likely = np.flatnonzero(self.pmf(truth, events).max(0) > _NEGLIGIBLE)
        return events[likely[0] : likely[-1] + 1]

    def pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        """Shape (truth, outcome). Rescaling removes the rounding error that a row shares."""
        mass = self._pmf(truth, events)
        mass *= 1 / mass.sum(-1, keepdims=True)
        return mass

    def expected(self, value: Values | float) -> Array:
        return self.n * self.unit * value

    def se(self, value: Values | float) -> Array:
        return xp.sqrt(value * (1 - value / self.bounds[1]) / self.expected(1.0))


class BinomialSampling(CountSampling[BetaKernel]):
    family = Beta

    def summary(self, outcomes: Array) -> Summary:
        return {"events": outcomes, "n": self.n}

    def draw(self, key: Array, value: Array) -> Array:
        return jax.random.binomial(key, self.n, value)

    def history(self, studies: Sequence[BetaKernel]) -> tuple[np.ndarray, np.ndarray]:
        events, others = np.array([term.shapes for term in studies]).T - 1
        return events, events + others

    def update(self, prior: BetaKernel, outcomes: Array) -> tuple[Array, Array, Array]:
        a, b = prior.shapes
        return a + outcomes, b + (self.n - outcomes), (a + outcomes) / (a + b + self.n)

    def worth(self, prior: BetaKernel) -> tuple[Array, str]:
        return prior.shapes[0] + prior.shapes[1], "Beta(1, 1)"

    def scan(self, low: float, high: float, studies: Sequence[BetaKernel]) -> np.ndarray:
        first, last = np.arcsin(np.sqrt([low, high]))
        return np.sin(steps(first, last, 0.1 / math.sqrt(self.n + 10))) ** 2

    def _reach(self, truth: Truth) -> np.ndarray:
        if not isinstance(truth, Beta):
            return np.asarray(truth)
        ends = (scipy.special.betaincinv, scipy.special.betainccinv)
        return np.array([end(truth.a, truth.b, _NEGLIGIBLE) for end in ends])

    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        others, betaln = self.n - events, scipy.special.betaln
        ways = -np.log1p(self.n) - betaln(events + 1, others + 1)
        if isinstance(truth, Beta):
            a, b = np.asarray(truth.a)[:, None], np.asarray(truth.b)[:, None]
            return np.exp(ways + betaln(a + events, b + others) - betaln(a, b))
        chance = np.asarray(truth)
        logs = [_log(chance), _log(1 - chance), np.ones_like(chance)]
        return exp_of_product(logs, np.array([events, others, ways]))


class PoissonSampling(CountSampling[GammaKernel]):
    family = Gamma

    def summary(self, outcomes: Array) -> Summary:
        return {"events": outcomes, "exposure": self.n * self.unit}

    def draw(self, key: Array, value: Array) -> Array:
        return jax.random.poisson(key, self.expected(value)) * 1.0

    def history(self, studies: Sequence[GammaKernel]) -> tuple[np.ndarray, np.ndarray]:
        shapes, exposures = np.array([(term.shape, term.rate) for term in studies]).T
        return shapes - 1, exposures

    def update(self, prior: GammaKernel, outcomes: Array) -> tuple[Array, Array, Array]:
        shape, rate = prior.shape + outcomes, prior.rate + self.expected(1.0)
        return shape, rate, shape / rate

    def worth(self, prior: GammaKernel) -> tuple[Array, str]:
        return prior.rate / self.unit, "Gamma(0.5, 0)"

    def scan(self, low: float, high: float, studies: Sequence[GammaKernel]) -> np.ndarray:
        return steps(np.sqrt(low), np.sqrt(high), 0.1 / math.sqrt(self.expected(1.0))) ** 2

    def far_range(
        self, center: float, margin: float, sizes: Sequence[float]
    ) -> tuple[float, float]:
        exposure = max(sizes) * float(self.unit)
        high = max(10 * center, 100 / exposure) + abs(margin)
        return 0.0, min(high, 0.8 * MAX_OUTCOMES / exposure)

    def _reach(self, truth: Truth) -> np.ndarray:
        if not isinstance(truth, Gamma):
            return np.asarray(truth)
        ends = (scipy.special.gammaincinv, scipy.special.gammainccinv)
        return np.array([end(truth.shape, _NEGLIGIBLE) / truth.rate for end in ends])

    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        if isinstance(truth, Gamma):
            shape = np.asarray(truth.shape)[:, None]
            odds = np.asarray(self.expected(1 / np.asarray(truth.rate)))[:, None]
            ways = -np.log(shape + events) - scipy.special.betaln(shape, events + 1)
            return np.exp(ways + events * _log(odds) - (shape + events) * np.log1p(odds))
        mean = np.asarray(self.expected(np.asarray(truth)))
        terms = np.array([events, np.ones_like(events), scipy.special.gammaln(events + 1)])
        return exp_of_product([_log(mean), -mean, -np.ones_like(mean)], terms)


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(x, 1e-300))
