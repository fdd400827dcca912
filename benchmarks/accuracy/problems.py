"""Families of random problems. Each picks t = 1 - η first, and then finds the radius there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator
from scipy import signal, special, stats

import jaxpost as jp
from benchmarks.accuracy import shapes, truth
from benchmarks.accuracy.shapes import Kind, Shape, spread

BATCH = 500
"""Problems in one call, for the families that are batched."""


class Problem(NamedTuple):
    g: Any
    h: Any
    r: np.ndarray
    t: np.ndarray
    moments: tuple[np.ndarray, np.ndarray] | None = None
    """The posterior's mean and sd."""


def _any_t(rng: Generator, count: int) -> np.ndarray:
    return special.expit(rng.normal(0, 4, count))


def _inner_t(rng: Generator, count: int) -> np.ndarray:
    return special.expit(rng.normal(0, 2, count))


def conjugate(rng: Generator, family: Callable[..., Any], exact: Callable[..., float]) -> Problem:
    h = spread(rng, -3, 8, (2, BATCH))
    g = h * 10.0 ** (rng.uniform(-4, 4, h.shape) * spread(rng, -4, 0, BATCH))
    t = _any_t(rng, BATCH)
    return Problem(family(*g), family(*h), np.array(list(map(exact, g.T, h.T, t))), t)


def multivariate_normals(rng: Generator, size: int = 4) -> Problem:
    """Badly scaled, with correlations up to about 0.9999, and from nearly equal to far apart."""

    def pair() -> list[tuple[np.ndarray, np.ndarray]]:
        root = spread(rng, -4, 4, (size, 1)) * _rotation(rng, size) * spread(rng, -2, 0, size)
        center, distance = root @ rng.normal(0, 10, size), spread(rng, -3, 0.5)
        other = root @ _rotation(rng, size) * np.exp(distance * rng.normal(size=size))
        shift = distance * root @ rng.normal(size=size)
        return [(center + shift, other @ other.T), (center, root @ root.T)]

    g, h = zip(*(pair() for _ in range(BATCH)), strict=True)
    t = _any_t(rng, BATCH)
    r = np.array(list(map(truth.of_multivariate_normals, g, h, t)))
    target, center = (jp.MultivariateNormal(*map(np.array, zip(*x, strict=True))) for x in (g, h))
    return Problem(target, center, r, t)


def discrete(rng: Generator, size: int = 6) -> Problem:
    logs = rng.normal(size=(2, BATCH, size)) * spread(rng, -3, 1, (BATCH, 1))
    t = _any_t(rng, BATCH)
    g, h = (jp.Grid(np.arange(size), values, np.ones(size)) for values in logs)
    return Problem(g, h, truth.on_nodes(*logs, t)[0], t)


def continuous_grid(rng: Generator, radii: int) -> Problem:
    """Uneven nodes. The answer on a grid is that of its sums, and not of the integrals."""
    x = np.sinh(np.linspace(-4, 4, 801) + rng.uniform(-0.004, 0.004, 801))
    weights = np.convolve(np.diff(x), [0.5, 0.5])
    pair = Shape.pair(rng, Kind(rng.integers(len(Kind))), 1)
    logs = [shape.log_density(x) + rng.normal(0, 1e3) for shape in pair]
    t = _any_t(rng, radii)
    r = truth.on_nodes(*(values + np.log(weights, dtype=np.longdouble) for values in logs), t)[0]
    g, h = (jp.Grid(x, values, support=(x[0], x[-1])) for values in logs)
    return Problem(g, h, r, t)


def _rotation(rng: Generator, size: int) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(size, size)))[0]


def _disguised(x: jax.Array, shape: Shape, matrix: jax.Array, origin: jax.Array) -> jax.Array:
    return shape.log_density(matrix @ (x - origin), jnp).sum()


def disguised(rng: Generator, kind: Kind, size: int, radii: int = 2) -> Problem:
    """A product of shapes, rotated, badly scaled and moved. None of that changes a divergence."""
    pair, t = Shape.pair(rng, kind, size), _inner_t(rng, radii)
    matrix = _rotation(rng, size) * spread(rng, -3, 3, size)
    inverse = np.linalg.inv(matrix)
    origin = inverse @ rng.normal(size=size)
    g, h = (jp.Density(_disguised, np.zeros(size), args=(shape, matrix, origin)) for shape in pair)
    r, means, variances = shapes.exact(*pair, t)
    return Problem(g, h, r, t, (origin + means @ inverse.T, np.sqrt(variances @ inverse.T**2)))


def _betas(x: jax.Array, powers: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    return (powers[0] - 1) @ jnp.log(x - low) + (powers[1] - 1) @ jnp.log(high - x)


def bounded(rng: Generator, size: int) -> Problem:
    """A product of betas on a box. In one dimension, some are infinite at a bound."""
    h = spread(rng, 0.2 * min(size, 3) - 0.5, 3, (2, size))
    g = h * np.exp(rng.normal(size=h.shape) * np.minimum(spread(rng, -1, 0.5) / h**0.5, 0.5))
    width = spread(rng, -3, 3, size)
    low, t = width * rng.normal(size=size), _inner_t(rng, 2)
    box = low, low + width
    target, center = (jp.Density(_betas, low + width / 2, box, (x, *box)) for x in (g, h))
    r = [sum(truth.of_betas(*pair, u) for pair in zip(g.T, h.T, strict=True)) for u in t]
    f = stats.beta(*(h[:, None] + t[:, None] * (g - h)[:, None]), low, width)
    return Problem(target, center, np.array(r), t, (f.mean(), f.std()))


def normal_and_gamma(rng: Generator, gamma_is_target: bool) -> Problem:
    """Supports that differ: r* is infinite one way round, and small radii infeasible the other."""
    shape, rate, t = spread(rng, -0.5, 3), spread(rng, -3, 3), _inner_t(rng, 2)
    sd = shape**0.5 / rate * spread(rng, -1, 1)
    mean = shape / rate + sd * rng.normal(0, 2)
    log_x, log_weights = truth.panels(
        np.log([shape / rate, abs(mean)]), np.minimum([shape**-0.5, sd / abs(mean)], 1.0)
    )
    usable = np.abs(log_x) < 300
    x, log_weights = np.exp(log_x[usable]), (log_weights + log_x)[usable]
    ends = [
        (jp.Normal(mean, sd), -(((x - mean) / sd) ** 2) / 2 + log_weights),
        (jp.Gamma(shape, rate), (shape - 1) * np.log(x) - rate * x + log_weights),
    ]
    (g, log_g), (h, log_h) = ends[::-1] if gamma_is_target else ends
    r, mass = truth.on_nodes(log_g, log_h, t)
    r -= gamma_is_target * special.log_ndtr(mean / sd)
    sds = np.sqrt((mass * (x - (mass @ x)[:, None]) ** 2).sum(-1))
    return Problem(g, h, r, t, (mass @ x, sds))


def _log_gamma(x: jax.Array, shape: jax.Array, rate: jax.Array) -> jax.Array:
    return shape @ x - rate @ jnp.exp(x)


def draws(rng: Generator, sampled: str, size: int = 2, count: int = 4000) -> Problem:
    """Chains with autocorrelations up to 0.9, of those of g and h that `sampled` names."""
    h = np.stack([spread(rng, 0, 2, size), spread(rng, -1, 1, size)])
    g = h * np.exp(rng.normal(size=h.shape) * spread(rng, -1, 0) / h[0] ** 0.5)
    correlation, t = rng.uniform(0, 0.9), _inner_t(rng, 2)

    def density(name: str, shape: np.ndarray, rate: np.ndarray) -> Any:
        if name not in sampled:
            return jp.Density(_log_gamma, np.zeros(size), args=(shape, rate))
        shocks = rng.normal(0, (1 - correlation**2) ** 0.5, (count + 200, size))
        chain = signal.lfilter([1], [1, -correlation], shocks, 0)[-count:]
        samples = np.log(special.gammaincinv(shape, special.ndtr(chain)) / rate)
        return jp.Draws(samples, _log_gamma, (shape, rate))

    r = [sum(truth.of_gammas(*pair, u) for pair in zip(g.T, h.T, strict=True)) for u in t]
    return Problem(density("g", *g), density("h", *h), np.array(r), t)
