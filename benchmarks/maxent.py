"""Maximum entropy from four moments on the real line, beside Newton loops and a package.

The peers are given one grid that is known to suffice for these problems, and do not check their
answers. jaxpost places its own nodes for each problem, and checks on a second set.
"""

import warnings
from functools import partial

import jax
import numpy as np
from harness import heading, measure, row
from scipy import linalg, optimize, special

import jaxpost as jp

with warnings.catch_warnings(action="ignore"):
    from scipy_maxentropy import Model

ACCURACY = 1e-9
ORDERS = np.arange(1, 5)[:, None]
# Uniform nodes suit these densities well. With 61 of them, the peers miss the accuracy.
POWERS = np.linspace(-7, 7, 71) ** ORDERS
START = np.array([0, 0.3, 0, 0.05])


def problems(count):
    """Standardized moments of skewed densities with one mode or two."""
    rng = np.random.default_rng(0)
    skewness = rng.uniform(-0.5, 0.5, count)
    kurtosis = rng.uniform(1.8, 2.8, count) + skewness**2 / 2
    return np.column_stack([np.zeros(count), np.ones(count), skewness, kurtosis])


def mismatch(multipliers, moments):
    """The largest error in any moment, on a far finer and wider grid."""
    powers = np.linspace(-30, 30, 1201) ** ORDERS
    mass = np.exp(-np.atleast_2d(multipliers) @ powers)
    return np.abs(mass @ powers.T / mass.sum(1, keepdims=True) - moments).max()


def dual(multipliers, gaps, logsumexp=lambda x: np.log(np.exp(x).sum())):
    exponents = -multipliers @ gaps
    value = logsumexp(exponents)
    weighted = gaps * np.exp(exponents - value)
    means = weighted.sum(1)
    return value, -means, weighted @ gaps.T - np.outer(means, means)


def by_newton(moments, dual, solve):
    """A damped Newton loop."""
    gaps, point = POWERS - moments[:, None], START
    value, slope, curvature = dual(point, gaps)
    while np.abs(slope).max() > ACCURACY / 10:
        step = solve(curvature, slope)
        while not (trial := dual(point - step, gaps))[0] <= value + 1e-12:
            step = step / 2
        point, (value, slope, curvature) = point - step, trial
    return point


def by_minimize(moments):
    """SciPy's own Newton method. The value goes flat first, so a root finder finishes."""
    gaps = POWERS - moments[:, None]
    near = optimize.minimize(
        lambda x: dual(x, gaps)[:2],
        START,
        jac=True,
        hess=lambda x: dual(x, gaps)[2],
        method="trust-exact",
    )
    return optimize.root(lambda x: dual(x, gaps)[1:], near.x, jac=True).x


def by_package(moments):
    model = Model()
    model.F, model.tol = POWERS, ACCURACY / 10
    model.setparams(-START)
    model.fit(moments, "BFGS")
    return -model.params


def by_jaxpost(moments):
    return jp.zellner.maxent(moments).multipliers


def compare(job, moments, sample, repeats):
    traced = jax.jit(by_jaxpost)
    ours = measure(lambda: by_jaxpost(moments), repeats)
    row(job, "jaxpost, eager", ours, error=mismatch(ours.value, moments))
    if moments.ndim == 1:
        jitted = measure(lambda: traced(moments), repeats)
        row(job, "jaxpost, jit", jitted, against=ours, error=mismatch(jitted.value, moments))
    some = np.atleast_2d(moments)[:sample]
    peers = {
        "Newton loop, SciPy's logsumexp and solve": lambda m: by_newton(
            m, partial(dual, logsumexp=special.logsumexp), linalg.solve
        ),
        "Newton loop, bare NumPy and LAPACK": lambda m: by_newton(
            m, dual, lambda a, b: linalg.lapack.dposv(a, b)[1]
        ),
        "SciPy trust-exact, then root": by_minimize,
        "scipy-maxentropy, BFGS": by_package,
    }
    for name, solve in peers.items():
        with np.errstate(all="ignore"):
            peer = measure(lambda solve=solve: np.array([solve(m) for m in some]), repeats)
        peer.seconds *= len(np.atleast_2d(moments)) / sample
        note = f", scaled from {sample}" if sample > 1 else ""
        row(job, name + note, peer, against=ours, error=mismatch(peer.value, some))


if __name__ == "__main__":
    heading("Maximum entropy")
    compare("10,000 four-moment problems", problems(10_000), 100, 3)
    compare("one four-moment problem", problems(10_000)[0], 1, 100)
