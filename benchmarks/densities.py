"""Closed-form densities and their summaries"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import jaxpost as jp
from benchmarks.harness import Job, Peer

SIZE, DIMENSION = 100_000, 3
# An expectation takes thousands of evaluations, so its batch is smaller.
EXPECT_SIZE = 200
KEY, GENERATOR = jax.random.key(0), np.random.default_rng(0)


class Case(NamedTuple):
    """A family. The peers' functions take its parameters, and then the argument."""

    ours: Callable[..., Any]
    numpyro: Callable[..., Any]
    parameters: Callable[[np.random.Generator, tuple[int, ...]], tuple[Any, ...]]
    sample: Callable[..., Any]
    cdf: Callable[..., Any]
    quantile: Callable[..., Any]
    log_prob: Callable[..., Any]


def shapes(rng: np.random.Generator, *size: int) -> np.ndarray:
    """From 0.5 to 1,000, as the shapes of posteriors are."""
    return 0.5 * 2000 ** rng.random(size)


def _gaussian(rng: np.random.Generator, batch: tuple[int, ...]) -> tuple[Any, ...]:
    root = rng.normal(size=(*batch, DIMENSION, 2 * DIMENSION))
    return rng.normal(size=(*batch, DIMENSION)), root @ root.mT


def _gaussian_sd(cov: np.ndarray) -> np.ndarray:
    return np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))


def _gaussian_log_prob(mean: np.ndarray, cov: np.ndarray, x: np.ndarray) -> np.ndarray:
    squares = np.vecdot(x - mean, np.linalg.solve(cov, (x - mean)[..., None])[..., 0])
    return -(squares + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2


def _gaussian_sample(mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    return mean + np.vecdot(
        np.linalg.cholesky(cov), GENERATOR.normal(size=mean.shape)[..., None, :]
    )


def _dirichlet_sample(a: np.ndarray) -> np.ndarray:
    draws = GENERATOR.standard_gamma(a)
    return draws / draws.sum(-1, keepdims=True)


def _rest(a: np.ndarray) -> np.ndarray:
    return a.sum(-1, keepdims=True) - a


def _student(dof: Any, center: Any, scale: Any) -> Any:
    """The posterior of a mean, which is how users come by a t."""
    data = {"n": dof + 1, "mean": center, "sd": scale * (dof + 1) ** 0.5}
    return jp.borrow(jp.models.Normal(), None, data, jp.rules.Fixed(0.0)).posterior


CASES = {
    "normal": Case(
        jp.Normal,
        dist.Normal,
        lambda rng, batch: (rng.normal(size=batch), rng.lognormal(size=batch)),
        lambda mean, sd: mean + sd * GENERATOR.standard_normal(np.shape(mean)),
        lambda mean, sd, x: special.ndtr((x - mean) / sd),
        lambda mean, sd, q: mean + sd * special.ndtri(q),
        lambda mean, sd, x: -(((x - mean) / sd) ** 2 + np.log(2 * np.pi)) / 2 - np.log(sd),
    ),
    "beta": Case(
        jp.Beta,
        dist.Beta,
        lambda rng, batch: tuple(shapes(rng, 2, *batch)),
        GENERATOR.beta,
        special.betainc,
        special.betaincinv,
        lambda a, b, x: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b),
    ),
    "gamma": Case(
        jp.Gamma,
        dist.Gamma,
        lambda rng, batch: tuple(shapes(rng, 2, *batch)),
        lambda a, rate: GENERATOR.standard_gamma(a) / rate,
        lambda a, rate, x: special.gammainc(a, rate * x),
        lambda a, rate, q: special.gammaincinv(a, q) / rate,
        lambda a, rate, x: (
            (a - 1) * np.log(rate * x) - rate * x + np.log(rate) - special.gammaln(a)
        ),
    ),
    "Student": Case(
        _student,
        dist.StudentT,
        lambda rng, batch: (3 + shapes(rng, *batch), *CASES["normal"].parameters(rng, batch)),
        lambda dof, center, scale: center + scale * GENERATOR.standard_t(dof),
        lambda dof, center, scale, x: special.stdtr(dof, (x - center) / scale),
        lambda dof, center, scale, q: center + scale * special.stdtrit(dof, q),
        lambda dof, center, scale, x: (
            -(dof + 1) / 2 * np.log1p(((x - center) / scale) ** 2 / dof)
            - special.betaln(dof / 2, 0.5)
            - np.log(scale * np.sqrt(dof))
        ),
    ),
    "multivariate normal": Case(
        jp.MultivariateNormal,
        dist.MultivariateNormal,
        _gaussian,
        _gaussian_sample,
        lambda mean, cov, x: special.ndtr((x - mean) / _gaussian_sd(cov)),
        lambda mean, cov, q: mean + _gaussian_sd(cov) * special.ndtri(q)[..., None],
        _gaussian_log_prob,
    ),
    "Dirichlet": Case(
        jp.Dirichlet,
        dist.Dirichlet,
        lambda rng, batch: (shapes(rng, *batch, DIMENSION),),
        _dirichlet_sample,
        lambda a, x: special.betainc(a, _rest(a), x),
        lambda a, q: special.betaincinv(a, _rest(a), q[..., None]),
        lambda a, x: (
            ((a - 1) * np.log(x) - special.gammaln(a)).sum(-1) + special.gammaln(a.sum(-1))
        ),
    ),
}


def summary_job(title: str, case: Case, method: str, batch: tuple[int, ...]) -> Job:
    rng = np.random.default_rng(1)
    parameters = case.parameters(rng, batch)
    given = np.asarray(rng.random(batch)) if method == "quantile" else case.sample(*parameters)
    peers = [Peer("NumPy and SciPy", lambda: getattr(case, method)(*parameters, given))]
    if method == "log_prob":
        compiled = jax.jit(lambda p, x: case.numpyro(*p).log_prob(x))
        peers.append(
            Peer("NumPyro", functools.partial(compiled, *jax.device_put((parameters, given))))
        )
    inputs = case.ours(*parameters), given
    return Job(title, lambda f, x: getattr(f, method)(x), inputs, peers, _interfaces(batch))


def sample_job(title: str, case: Case, batch: tuple[int, ...]) -> Job:
    parameters = case.parameters(np.random.default_rng(1), batch)

    def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
        """Of the distributions of the draws' own cdfs, which should both be uniform."""
        levels = (np.ravel(case.cdf(*parameters, x)) for x in (ours, theirs))
        return stats.ks_2samp(*levels, method="asymp").statistic

    # NumPyro's draws are JAX's, which are slower than NumPy's for all of these.
    peers = [Peer("NumPy", lambda: case.sample(*parameters), difference=difference)]
    return Job(title, lambda f: f.sample(KEY), (case.ours(*parameters),), peers, _interfaces(batch))


def expect_job(title: str, case: Case, batch: tuple[int, ...]) -> Job:
    parameters = case.parameters(np.random.default_rng(1), batch)

    def tanh_sinh(step: float) -> np.ndarray:
        v = np.arange(-2.75, 2.76, step)[:, None]
        q = special.expit(np.pi * np.sinh(v))
        weights = step * np.pi * np.cosh(v) * q * (1 - q)
        return (weights * np.log(100 + case.quantile(*parameters, q) ** 2)).sum(0)

    # The peer integrates over probabilities, and is told the longest step that gives 1e-8.
    step = 0.5
    while np.abs(tanh_sinh(step) - tanh_sinh(step / 2)).max() > 1e-8:
        step /= 2
    peer = functools.partial(tanh_sinh, step)

    def run(f: Any) -> Any:
        return f.expect(lambda x: jnp.log(100 + x**2))

    inputs = (case.ours(*parameters),)
    return Job(title, run, inputs, [Peer("NumPy and SciPy", peer)], _interfaces(batch))


def _interfaces(batch: tuple[int, ...]) -> tuple[str, ...]:
    return ("eager", "jit", "grad") if batch else ("eager",)


def jobs() -> Iterator[Job]:
    for name, case in CASES.items():
        for method in ("cdf", "quantile", "log_prob"):
            if name in ("normal", "beta"):  # One member costs a call's overhead, in any family.
                yield summary_job(f"{name} {method}, one", case, method, ())
            yield summary_job(f"{name} {method}, {SIZE:,}", case, method, (SIZE,))
        yield sample_job(f"{name} sample, {SIZE:,}", case, (SIZE,))
        if name not in ("multivariate normal", "Dirichlet"):
            yield expect_job(f"{name} expect, {EXPECT_SIZE}", case, (EXPECT_SIZE,))
