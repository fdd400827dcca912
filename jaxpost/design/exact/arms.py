"""One arm of a trial: the outcomes that it can have, and the posterior after each of them."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxpost.densities.beta import Beta
from jaxpost.densities.gamma import Gamma
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import Normal
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import is_elementwise
from jaxpost.errors import JaxpostError
from jaxpost.models import Estimate
from jaxpost.models.summary import Summary, SummaryModel
from jaxpost.rules import Fixed
from jaxpost.rules.choice import Choice
from jaxpost.rules.rule import Rule
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, take
from jaxpost.runtime.boundary import host_entry, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status

MAX_OUTCOMES = 20_000
NEGLIGIBLE = 1e-14
# Every call solves this many outcomes, so one compiled program serves every sample size.
_CHUNK = 256
_LEAST_EXPONENT = -45.0

# True values: a vector of them, or a sampling prior of the arm's family with vector parameters.
Truth = Any


class Posteriors(NamedTuple):
    """A row for each outcome, and a column for each conjugate component."""

    weights: np.ndarray
    first: np.ndarray
    """With `second`, the parameters of the arm's family."""
    second: np.ndarray
    mean: np.ndarray
    borrowed: np.ndarray


class Arm(Module, abc.ABC):
    """An outcome is the arm's events, or its mean."""

    name: str = static()
    model: SummaryModel
    studies: Any
    """`Studies` of the family's kernels."""
    rule: Rule
    n: Any
    unit: Any
    """A subject's exposure for counts, and a subject's true sd for means."""

    family: ClassVar[type]
    bounds: ClassVar[tuple[float, float]]

    @abc.abstractmethod
    def summary(self, outcomes: Any) -> Summary: ...

    @abc.abstractmethod
    def expected(self, value: Any) -> Any:
        """The mean outcome."""

    @abc.abstractmethod
    def se(self, value: Any) -> Any:
        """The standard error of the arm's own estimate."""

    @abc.abstractmethod
    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Each historical study's estimate times its size, and that size."""

    @abc.abstractmethod
    def cdf(self, posteriors: Posteriors, x: float) -> np.ndarray:
        """Of each component."""

    @abc.abstractmethod
    def unaided(self, outcomes: np.ndarray) -> tuple[Any, Any, Any]:
        """`first`, `second` and `mean` of the posteriors that ignore history."""

    @abc.abstractmethod
    def draw(self, key: Array, value: Array) -> Array: ...

    @abc.abstractmethod
    def scan(self, low: float, high: float) -> np.ndarray:
        """True values from low to high, close enough that no peak of power lies between two."""

    def above(self, posteriors: Posteriors, x: float) -> np.ndarray:
        """The posterior probability that the parameter exceeds x."""
        return 1 - (posteriors.weights * self.cdf(posteriors, np.clip(x, *self.bounds))).sum(-1)

    def term(self, outcomes: Array) -> Term:
        return self.model.term(self.summary(outcomes), self.model.describe())

    def choose(self, outcomes: Array) -> Choice:
        return self.rule.choose(self.studies.replace(current=self.term(outcomes)), Accuracy())

    def attempt(self, outcomes: np.ndarray) -> tuple[Posteriors, np.ndarray]:
        """The posteriors, with the rule solved anew for each outcome, and their statuses."""
        if isinstance(self.rule, Fixed) and not np.any(self.rule.a0):
            # A compiled call would cost many times these few sums. It is left to explain failures.
            with np.errstate(all="ignore"):
                first, second, mean = self.unaided(outcomes)
            if np.all((second > 0) & np.isfinite(second + mean) & (first > self.bounds[0])):
                zeros = np.zeros((len(outcomes), 1))
                found = zeros + 1, first[:, None], (zeros.T + second).T, mean, zeros[:, 0]
                return Posteriors(*found), np.zeros(len(outcomes), np.int32)
        fit = _remembered_fit if _suits_host(self, outcomes) else _fit
        return in_chunks(lambda chunk: fit(self, chunk), outcomes)

    def posteriors(self, outcomes: np.ndarray) -> Posteriors:
        found, status = self.attempt(outcomes)
        if status.any():
            row = np.flatnonzero(status)[0]
            cause = Status(int(status[row]))
            why = cause == Status.IMPROPER and self.model.describe().explain(np.ones(1, bool))
            raise JaxpostError(
                f"The {self.name} arm has no posterior if its outcome is {outcomes[row]:g}. "
                f"{why or cause.message}"
            )
        return found


class Discrete(Arm):
    @abc.abstractmethod
    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _reach(self, truth: Truth) -> tuple[float, float]:
        """The least and the greatest mean outcome."""

    @property
    def most(self) -> float:
        """The largest possible outcome."""
        return np.inf

    def outcomes(self, truth: Truth) -> np.ndarray:
        """A run of outcomes that holds all but a negligible share of each truth's probability."""
        low, high = self._reach(truth)
        # Bernstein's inequality, with the mean as a bound on the variance.
        first = max(np.floor(low - 8 * np.sqrt(low)), 0)
        last = min(np.ceil(high + 8 * np.sqrt(high) + 22), self.most)
        if last - first > MAX_OUTCOMES:
            raise JaxpostError(
                f"The {self.name} arm has {last - first:,.0f} likely outcomes, and exact sums stop "
                f"at {MAX_OUTCOMES:,}. Narrow the range of true values, or use a Normal model."
            )
        events = np.arange(first, last + 1)
        if isinstance(truth, np.ndarray):
            truth = np.array([truth.min(), truth.max()])
        likely = np.flatnonzero(self.pmf(truth, events).max(0) > NEGLIGIBLE)
        return events[likely[0] : likely[-1] + 1]

    def pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        """Shape (truth, outcome). Rescaling removes the rounding error that a row shares."""
        mass = self._pmf(truth, events)
        mass *= 1 / mass.sum(-1, keepdims=True)
        return mass

    def se(self, value: Any) -> Any:
        return (value * (1 - value / self.bounds[1]) / self.expected(1.0)) ** 0.5


class Proportion(Discrete):
    family, bounds = Beta, (0.0, 1.0)

    @property
    def most(self) -> float:
        return self.n

    def summary(self, outcomes: Any) -> Summary:
        return {"events": outcomes, "n": self.n}

    def expected(self, value: Any) -> Any:
        return self.n * value

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        events, others = np.array([term.shapes for term in self.studies.historical]).T - 1
        return events, events + others

    def cdf(self, posteriors: Posteriors, x: float) -> np.ndarray:
        return special.betainc(posteriors.first, posteriors.second, x)

    def unaided(self, outcomes: np.ndarray) -> tuple[Any, Any, Any]:
        a, b = self.studies.prior.shapes
        return a + outcomes, b + (self.n - outcomes), (a + outcomes) / (a + b + self.n)

    def draw(self, key: Array, value: Array) -> Array:
        return jax.random.binomial(key, self.n, value)

    def scan(self, low: float, high: float) -> np.ndarray:
        first, last = np.arcsin(np.sqrt([low, high]))
        return np.sin(_steps(first, last, 0.1 / np.sqrt(self.n + 10))) ** 2

    def _reach(self, truth: Truth) -> tuple[float, float]:
        if isinstance(truth, Beta):
            ends = (special.betaincinv, special.betainccinv)
            truth = np.array([end(truth.a, truth.b, NEGLIGIBLE) for end in ends])
        return self.n * truth.min(), self.n * truth.max()

    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        others = self.n - events
        ways = -np.log1p(self.n) - special.betaln(events + 1, others + 1)
        if isinstance(truth, Beta):
            a, b = np.asarray(truth.a)[:, None], np.asarray(truth.b)[:, None]
            return np.exp(ways + special.betaln(a + events, b + others) - special.betaln(a, b))
        logs = [_log(truth), _log(1 - truth), np.ones_like(truth)]
        return exp_of_product(logs, np.stack([events, others, ways]))


class Rate(Discrete):
    family, bounds = Gamma, (0.0, np.inf)

    def summary(self, outcomes: Any) -> Summary:
        return {"events": outcomes, "exposure": self.n * self.unit}

    def expected(self, value: Any) -> Any:
        return self.n * self.unit * value

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        shapes, exposures = np.array(
            [(term.shape, term.rate) for term in self.studies.historical]
        ).T
        return shapes - 1, exposures

    def cdf(self, posteriors: Posteriors, x: float) -> np.ndarray:
        return special.gammainc(posteriors.first, posteriors.second * x)

    def unaided(self, outcomes: np.ndarray) -> tuple[Any, Any, Any]:
        prior = self.studies.prior
        shape, rate = prior.shape + outcomes, prior.rate + self.expected(1.0)
        return shape, rate, shape / rate

    def draw(self, key: Array, value: Array) -> Array:
        return jax.random.poisson(key, self.expected(value)) * 1.0

    def scan(self, low: float, high: float) -> np.ndarray:
        return _steps(np.sqrt(low), np.sqrt(high), 0.1 / np.sqrt(self.expected(1.0))) ** 2

    def _reach(self, truth: Truth) -> tuple[float, float]:
        if isinstance(truth, Gamma):
            ends = (special.gammaincinv, special.gammainccinv)
            truth = np.array([end(truth.shape, NEGLIGIBLE) / truth.rate for end in ends])
        return self.expected(truth.min()), self.expected(truth.max())

    def _pmf(self, truth: Truth, events: np.ndarray) -> np.ndarray:
        if isinstance(truth, Gamma):
            shape = np.asarray(truth.shape)[:, None]
            odds = self.expected(1 / np.asarray(truth.rate))[:, None]
            ways = -np.log(shape + events) - special.betaln(shape, events + 1)
            return np.exp(ways + events * _log(odds) - (shape + events) * np.log1p(odds))
        mean = self.expected(truth)
        terms = np.stack([events, np.ones_like(events), special.gammaln(events + 1)])
        return exp_of_product([_log(mean), -mean, -np.ones_like(mean)], terms)


class Mean(Arm):
    family, bounds = Normal, (-np.inf, np.inf)

    def summary(self, outcomes: Any) -> Summary:
        if isinstance(self.model, Estimate):
            return {"estimate": outcomes, "se": self.se(), "n": self.n}
        return {"mean": outcomes, "n": self.n}

    def expected(self, value: Any) -> Any:
        return value

    def se(self, value: Any = None) -> Any:
        # An empty arm has no mean, and so any spread will do for it.
        return self.unit / namespace(self.n).maximum(self.n, 1.0) ** 0.5

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        means, precisions = np.array(
            [(term.mean, term.precision) for term in self.studies.historical]
        ).T
        return means * precisions, precisions

    def cdf(self, posteriors: Posteriors, x: float) -> np.ndarray:
        return special.ndtr((x - posteriors.first) / posteriors.second)

    def unaided(self, outcomes: np.ndarray) -> tuple[Any, Any, Any]:
        prior, own = self.studies.prior, (self.n > 0) * self.likelihood_sd() ** -2
        precision = prior.precision + own
        mean = prior.precision / precision * prior.mean + own / precision * outcomes
        return mean, precision**-0.5, mean

    def draw(self, key: Array, value: Array) -> Array:
        return value + self.se() * jax.random.normal(key)

    def scan(self, low: float, high: float) -> np.ndarray:
        """Rules turn near the historical means. Farther off, power moves ever more slowly."""
        totals, precisions = self.history()
        points = [np.linspace(low, high, 9)]
        for total, precision in zip(
            totals[precisions > 0], precisions[precisions > 0], strict=True
        ):
            scale = np.hypot(self.se(), precision**-0.5)
            far = 12 * scale * 2.0 ** np.arange(1, 11)
            near = _steps(-12 * scale, 12 * scale, max(self.se() / 3, scale / 30))
            points.append(total / precision + np.concatenate([-far, near, far]))
        return np.unique(np.clip(np.concatenate(points), low, high))

    def likelihood_sd(self) -> float:
        """The standard error that the model assumes, which need not be the true one."""
        noise = getattr(self.model, "noise", None)
        return self.se() if noise is None else noise.sigma(0, None) / np.sqrt(self.n)

    def sampling(self, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of the outcome."""
        mean, sd = (truth.mean, truth.sd) if isinstance(truth, Normal) else (truth, 0 * truth)
        return np.asarray(mean), np.hypot(sd, self.se())


def exp_of_product(left: list[Any], right: np.ndarray) -> np.ndarray:
    """`exp(Σ left[k][:, None] * right[k])`, whose many negligible entries are left at 0."""
    factors = np.array(left).T
    result = np.zeros((len(factors), right.shape[1]))
    # Small blocks stay in the cache, and BLAS starts no threads for them to compete with XLA's.
    size = max(2**17 // right.size, 1)
    for start in range(0, len(factors), size):
        block = factors[start : start + size] @ right
        np.exp(block, out=result[start : start + size], where=block > _LEAST_EXPONENT)
    return result


def in_chunks(fn: Callable[[Any], Any], rows: Any) -> Any:
    """Apply a compiled function of `_CHUNK` rows to any number of them."""
    count = len(jax.tree.leaves(rows)[0])
    padded = np.minimum(np.arange(count + -count % _CHUNK), count - 1).reshape(-1, _CHUNK)
    parts = [fn(take(rows, chunk)) for chunk in padded]
    return jax.tree.map(lambda *xs: np.concatenate(xs)[:count], *parts)


def _suits_host(arm: Arm, _: Any) -> bool:
    return arm.rule.elementwise and is_elementwise(arm.rule.terms(arm.studies))


@host_entry(_suits_host)
def _fit(arm: Arm, outcomes: Array) -> tuple[Posteriors, Array]:
    choice = arm.choose(outcomes)
    posterior, weights = choice.posterior, choice.probabilities
    parts = posterior.components if isinstance(posterior, Mixture) else posterior
    first, second = (
        xp.where(weights > 0, x.reshape(len(outcomes), -1), 1.0) for x in jax.tree.leaves(parts)
    )
    borrowed = choice.a0 @ xp.stack(arm.studies.sizes)
    mean = posterior._mean_and_sd()[0][:, 0]
    return Posteriors(weights, first, second, mean, borrowed), choice.status  # type: ignore[arg-type]


def _remembered_fit(arm: Arm, outcomes: np.ndarray) -> tuple[Posteriors, Array]:
    """A search for a size or a threshold meets the same arm many times."""
    leaves, tree = jax.tree.flatten((arm, outcomes))
    return _fit_numbers(tree, tuple((np.shape(x), np.float64(x).tobytes()) for x in leaves))


@functools.lru_cache(512)
def _fit_numbers(tree: Any, leaves: tuple[tuple[Shape, bytes], ...]) -> tuple[Posteriors, Array]:
    return _fit(*tree.unflatten([np.frombuffer(data).reshape(shape) for shape, data in leaves]))


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(x, 1e-300))


def _steps(low: float, high: float, step: float) -> np.ndarray:
    return np.linspace(low, high, int(min((high - low) / step, MAX_OUTCOMES)) + 9)
