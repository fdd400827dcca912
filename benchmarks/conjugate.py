"""Each borrowing rule in NumPy and SciPy, written once for all conjugate families.

A family's members are rows of natural parameters, so that multiplying densities adds rows.
"""

import abc
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

Array = np.ndarray
TAILS = np.array([0.025, 0.975])


class Family(abc.ABC):
    """Summaries have a last axis for the parameter's coordinates."""

    support = (-np.inf, np.inf)

    @abc.abstractmethod
    def log_normalizer(self, p: Array) -> Array: ...

    @abc.abstractmethod
    def gradient(self, p: Array) -> Array: ...

    @abc.abstractmethod
    def mean_and_variance(self, p: Array) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def cdf_and_pdf(self, p: Array, x: Array) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def quantile(self, p: Array, q: Array) -> Array: ...

    def least_a0(self, history: Array) -> Any:
        """Below this, the power prior is improper."""
        return 0.0


class Proportions(Family):
    """The shapes of a Dirichlet, of which `shown` coordinates are summarized."""

    support = (0.0, 1.0)

    def __init__(self, shown: int) -> None:
        self.shown = shown

    def _marginals(self, p: Array) -> tuple[Array, Array]:
        return p[..., : self.shown], p.sum(-1, keepdims=True) - p[..., : self.shown]

    def log_normalizer(self, p: Array) -> Array:
        return special.gammaln(p).sum(-1) - special.gammaln(p.sum(-1))

    def gradient(self, p: Array) -> Array:
        return special.digamma(p) - special.digamma(p.sum(-1, keepdims=True))

    def mean_and_variance(self, p: Array) -> tuple[Array, Array]:
        a, b = self._marginals(p)
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))

    def cdf_and_pdf(self, p: Array, x: Array) -> tuple[Array, Array]:
        a, b = self._marginals(p)
        log_pdf = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b)
        return special.betainc(a, b, x), np.exp(log_pdf)

    def quantile(self, p: Array, q: Array) -> Array:
        return special.betaincinv(*self._marginals(p), q)


class Rate(Family):
    """The shape and the rate of a gamma."""

    support = (0.0, np.inf)

    def log_normalizer(self, p: Array) -> Array:
        return special.gammaln(p[..., 0]) - p[..., 0] * np.log(p[..., 1])

    def gradient(self, p: Array) -> Array:
        shape, rate = p[..., 0], p[..., 1]
        return np.stack([special.digamma(shape) - np.log(rate), -shape / rate], -1)

    def mean_and_variance(self, p: Array) -> tuple[Array, Array]:
        return p[..., :1] / p[..., 1:], p[..., :1] / p[..., 1:] ** 2

    def cdf_and_pdf(self, p: Array, x: Array) -> tuple[Array, Array]:
        shape, y = p[..., :1], p[..., 1:] * x
        pdf = np.exp(shape * np.log(y) - y - special.gammaln(shape)) / x
        return special.gammainc(shape, y), pdf

    def quantile(self, p: Array, q: Array) -> Array:
        return special.gammaincinv(p[..., :1], q) / p[..., 1:]


class Mean(Family):
    """The precision of a normal, and that times its mean."""

    def log_normalizer(self, p: Array) -> Array:
        return (p[..., 1] ** 2 / p[..., 0] - np.log(p[..., 0])) / 2

    def gradient(self, p: Array) -> Array:
        mean = p[..., 1] / p[..., 0]
        return np.stack([-(mean**2 + 1 / p[..., 0]) / 2, mean], -1)

    def mean_and_variance(self, p: Array) -> tuple[Array, Array]:
        return p[..., 1:] / p[..., :1], 1 / p[..., :1]

    def cdf_and_pdf(self, p: Array, x: Array) -> tuple[Array, Array]:
        root = np.sqrt(p[..., :1])
        z = (x - p[..., 1:] / p[..., :1]) * root
        return special.ndtr(z), np.exp(-(z**2) / 2) * root / np.sqrt(2 * np.pi)

    def quantile(self, p: Array, q: Array) -> Array:
        return p[..., 1:] / p[..., :1] + special.ndtri(q) / np.sqrt(p[..., :1])


class MeanAndSigma(Family):
    """The count, sum and sum of squares of normal data, and the power of 1/σ."""

    def _student(self, p: Array) -> tuple[Array, Array, Array]:
        """The degrees of freedom, the center and the squared scale."""
        n, total, squares, power = (p[..., k : k + 1] for k in range(4))
        return power - 2, total / n, (squares - total**2 / n) / (n * (power - 2))

    def log_normalizer(self, p: Array) -> Array:
        (dof, _, spread), n = self._student(p), p[..., :1]
        value = special.gammaln(dof / 2) - dof / 2 * np.log(n * dof * spread / 2) - np.log(n) / 2
        return value[..., 0]

    def gradient(self, p: Array) -> Array:
        (dof, mean, spread), n = self._student(p), p[..., :1]
        precision = 1 / (n * spread)
        log_precision = special.digamma(dof / 2) - np.log(n * dof * spread / 2)
        slopes = -(precision * mean**2 + 1 / n) / 2, precision * mean, -precision / 2
        return np.concatenate([*slopes, log_precision / 2], -1)

    def mean_and_variance(self, p: Array) -> tuple[Array, Array]:
        dof, mean, spread = self._student(p)
        return mean, spread * dof / (dof - 2)

    def cdf_and_pdf(self, p: Array, x: Array) -> tuple[Array, Array]:
        dof, mean, spread = self._student(p)
        t = (x - mean) / np.sqrt(spread)
        log_pdf = -(dof + 1) / 2 * np.log1p(t**2 / dof) - special.betaln(dof / 2, 0.5)
        return special.stdtr(dof, t), np.exp(log_pdf) / np.sqrt(dof * spread)

    def quantile(self, p: Array, q: Array) -> Array:
        dof, mean, spread = self._student(p)
        return mean + np.sqrt(spread) * special.stdtrit(dof, q)

    def least_a0(self, history: Array) -> Any:
        return 1 / history[..., 0]


class Problem(NamedTuple):
    """A batch of data sets, each with one historical study or all of them pooled."""

    family: Family
    prior: Array
    current: Array
    history: Array
    vague: Array
    """The whole vague part of a robust mixture."""

    def evidence(self, history: Array) -> Array:
        power_prior = self.prior + history
        normalizer = self.family.log_normalizer
        return normalizer(power_prior + self.current) - normalizer(power_prior)

    def slopes(self, history: Array) -> Array:
        power_prior = self.prior + history
        return self.family.gradient(power_prior + self.current) - self.family.gradient(power_prior)

    def rows(self, index: Array) -> "Problem":
        """The data sets that a batched search is still working on."""
        if self.current.ndim == 1:
            return self
        return self._replace(current=self.current[index], history=self.history[index])


def fixed(problem: Problem, a0: Any) -> tuple[Any, ...]:
    """Like every rule, this gives a0, the mean, the sd and the interval's two ends."""
    p = problem.prior + problem.current + np.asarray(a0)[..., None] * problem.history
    mean, variance = problem.family.mean_and_variance(p)
    return a0, mean, np.sqrt(variance), *problem.family.quantile(p, _tails(mean))


def radius(problem: Problem, r: float) -> tuple[Any, ...]:
    def excess(a0: Any, index: Any) -> Array:
        family, prior, current, history, _ = problem.rows(index)
        center, step = prior + current, np.asarray(a0)[..., None] * history
        drop = family.log_normalizer(center) - family.log_normalizer(center + step)
        return np.sqrt(np.abs(drop + (step * family.gradient(center + step)).sum(-1))) - r**0.5

    return fixed(problem, _root_or_end(excess, problem, 0.0, 1.0))


def empirical_bayes(problem: Problem) -> tuple[Any, ...]:
    def descent(log_a0: Any, index: Any) -> Array:
        rows = problem.rows(index)
        history = np.exp(log_a0)[..., None] * rows.history
        return -(history * rows.slopes(history)).sum(-1)

    low = np.log(problem.family.least_a0(problem.history) + 1e-10)
    return fixed(problem, np.exp(_root_or_end(descent, problem, low, 0.0)))


def empirical_bayes_of_several(problem: Problem, studies: Array) -> tuple[Any, ...]:
    def loss(a0: Array) -> tuple[Array, Array]:
        return -problem.evidence(a0 @ studies), -studies @ problem.slopes(a0 @ studies)

    start, options = np.full(len(studies), 0.5), {"ftol": 1e-14, "gtol": 1e-8}
    a0 = optimize.minimize(loss, start, jac=True, bounds=optimize.Bounds(0, 1), options=options).x
    return a0, *fixed(problem._replace(history=a0 @ studies), 1.0)[1:]


def normalized(problem: Problem, nodes: Array, weights: Array) -> tuple[Any, ...]:
    """By a rule on (0, 1), whose nodes are cubed to follow the evidence toward a0 = 0."""
    low = problem.family.least_a0(problem.history)
    u, weights = (x.reshape(-1, *[1] * (problem.current.ndim - 1)) for x in (nodes, weights))
    a0 = low + (1 - low) * u**3
    history = a0[..., None] * problem.history
    mass = special.softmax(problem.evidence(history) + np.log(weights * u**2), 0)
    members = problem.prior + problem.current + history
    return (mass * a0).sum(0), *_mixture(problem.family, members, mass)


def normalized_of_several(problem: Problem, studies: Array, a0: Array) -> tuple[Any, ...]:
    """By importance sampling from a0's uniform prior."""
    mass = special.softmax(problem.evidence(a0 @ studies))
    members = problem.prior + problem.current + a0 @ studies
    return mass @ a0, *_mixture(problem.family, members, mass)


def robust_mixture(problem: Problem, weight: float) -> tuple[Any, ...]:
    priors = np.stack(np.broadcast_arrays(problem.prior + problem.history, problem.vague))
    informed, vague = problem.evidence(priors - problem.prior)
    share = special.expit(informed - vague - special.logit(weight))
    return share, *_mixture(problem.family, priors + problem.current, np.stack([share, 1 - share]))


def _tails(like: Array) -> Array:
    return TAILS.reshape(2, *[1] * like.ndim)


def _root_or_end(increasing: Any, problem: Problem, low: Any, high: float) -> Any:
    if problem.current.ndim == 1:
        if increasing(high, None) <= 0:
            return high
        if increasing(low, None) >= 0:
            return low
        return optimize.brentq(increasing, low, high, (None,), xtol=1e-9)
    index = np.arange(len(problem.current))
    found = elementwise.find_root(
        increasing, (low, high), args=(index,), tolerances={"xatol": 1e-9}
    )
    return np.where(found.success, found.x, np.where(found.f_bracket[1] <= 0, high, low))


def _mixture(family: Family, members: Array, mass: Array) -> tuple[Array, ...]:
    """Newton from the normal approximation, inside Cantelli's bounds, on what is unfinished."""
    means, variances = family.mean_and_variance(members)
    mean = (mass[..., None] * means).sum(0)
    sd = np.sqrt((mass[..., None] * (variances + (means - mean) ** 2)).sum(0))
    shape = (2, *mean.shape)
    members, mass = members.reshape(len(mass), -1, members.shape[-1]), mass.reshape(len(mass), -1)
    ends = []
    for q in TAILS:
        center, unit = (x.reshape(mass.shape[1], -1) for x in (mean, sd))
        low = np.maximum(center - unit * np.sqrt((1 - q) / q), family.support[0])
        high = np.minimum(center + unit * np.sqrt(q / (1 - q)), family.support[1])
        x = center + unit * special.ndtri(q)
        x = np.where((low < x) & (x < high), x, (low + high) / 2)
        live = np.arange(len(x))
        while len(live):
            at = x[live]
            cdf, pdf = (
                (mass[:, live, None] * y).sum(0) for y in family.cdf_and_pdf(members[:, live], at)
            )
            low[live], high[live] = np.where(cdf < q, (at, high[live]), (low[live], at))
            ahead = at - (cdf - q) / np.maximum(pdf, 1e-300)
            inside = (low[live] <= ahead) & (ahead <= high[live])
            x[live] = np.where(inside, ahead, (low[live] + high[live]) / 2)
            live = live[(np.abs(x[live] - at) > 1e-5 * unit[live]).any(-1)]
        ends.append(x)
    return mean, sd, *np.reshape(ends, shape)
