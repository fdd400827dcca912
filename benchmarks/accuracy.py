"""Random problems against independent answers: how many are right, refused, or silently wrong.

A result is right if its η is within its reported error of the truth, give or take rounding.
"""

import argparse

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from scipy import special

import jaxpost as jp

mp.mp.dps = 50
RNG = np.random.default_rng(7)


def spread(low, high, size=None):
    return 10.0 ** RNG.uniform(low, high, size)


def exact_kl(family, g, h, t):
    """KL(g^t h^(1-t) ‖ h) from the textbook formulas, at 50 digits."""
    (p, q), (a, b), t = map(mp.mpf, g), map(mp.mpf, h), mp.mpf(t)
    if family is jp.Normal:
        precision = t / q**2 + (1 - t) / b**2
        ratio = 1 / (precision * b**2)
        return (ratio - 1 - mp.log(ratio) + (t * (p - a) / (q**2 * precision * b)) ** 2) / 2

    def gap(x, y):
        return mp.loggamma(y) - mp.loggamma(x) - (y - x) * mp.digamma(x)

    p, q = a + t * (p - a), b + t * (q - b)
    if family is jp.Gamma:
        return gap(p, a) + a * mp.log(q / b) + p * (b - q) / q
    return gap(p, a) + gap(q, b) - gap(p + q, a + b)


def some_t(count):
    return special.expit(RNG.normal(0, 4, count))


def report(name, solutions, truths, rounding):
    eta, error, ok = (
        np.hstack([getattr(s, key) for s in solutions]) for key in ("eta", "error", "ok")
    )
    miss = np.abs(eta - np.hstack(truths))[ok]
    right = miss <= error[ok] + rounding
    counts = " | ".join(f"{n:,}" for n in (len(eta), right.sum(), (~ok).sum(), (~right).sum()))
    print(f"| {name} | {counts} | {miss.max():.0e} |", flush=True)


def closed_form(family, count):
    h = spread(-3, 8, (2, count))
    g = h * 10.0 ** (RNG.uniform(-4, 4, (2, count)) * spread(-4, 0, count))
    t = some_t(count)
    r = [float(exact_kl(family, *case)) for case in zip(g.T, h.T, t, strict=True)]
    report(
        f"{family.__name__} pairs",
        [jp.solve(family(*g), family(*h), r, throw=False)],
        [1 - t],
        1e-9,
    )


def discrete(count, size=6):
    log_g, log_h = special.log_softmax(
        RNG.normal(size=(2, count, size)) * spread(-3, 1, (count, 1)), -1
    )
    t = some_t(count)
    log_f = (t[:, None] * log_g + (1 - t[:, None]) * log_h).astype(np.longdouble)
    log_f -= np.log(np.exp(log_f).sum(-1, keepdims=True))
    # Each term of this form of KL is positive, so nothing cancels.
    ratio = log_h - np.log(np.exp(log_h.astype(np.longdouble)).sum(-1, keepdims=True)) - log_f
    r = (np.exp(log_f) * (np.expm1(ratio) - ratio)).sum(-1).astype(float)
    g, h = (jp.Grid(np.arange(size), values, np.ones(size)) for values in (log_g, log_h))
    report("discrete pairs", [jp.solve(g, h, r, throw=False)], [1 - t], 1e-8)


def disguised(size, count):
    """Products of gamma densities, seen in logs, rotated, badly scaled and moved.

    Divergences do not change under any of that, so the closed form gives the truth.
    """

    def log_prob(x, shape, rate, matrix, origin):
        z = matrix @ (x - origin)
        return shape @ z - rate @ jnp.exp(z)

    solutions, truths, moments = [], [], []
    for _ in range(count):
        h = np.stack([spread(0.3 * size**0.5, 3, size), spread(-1, 1, size)])
        g = h * np.exp(
            RNG.normal(size=(2, size)) * np.minimum(spread(-1, 0.5) / h[0] ** 0.5, 0.5 / size**0.5)
        )
        matrix = np.linalg.qr(RNG.normal(size=(size, size)))[0] * spread(-3, 3, size)
        inverse = np.linalg.inv(matrix)
        origin, t = inverse @ RNG.normal(size=size), RNG.uniform(0.02, 0.98, 2)
        r = [
            float(sum(exact_kl(jp.Gamma, *pair, u) for pair in zip(g.T, h.T, strict=True)))
            for u in t
        ]
        target, center = (
            jp.Density(log_prob, np.zeros(size), args=(*p, matrix, origin)) for p in (g, h)
        )
        solutions.append(solution := jp.solve(target, center, r, throw=False))
        truths.append(1 - t)
        shape, rate = h[:, None] + (1 - solution.eta[:, None]) * (g - h)[:, None]
        mean = origin + (special.digamma(shape) - np.log(rate)) @ inverse.T
        moments.append(
            np.abs(solution.posterior.mean - mean)
            / np.sqrt(special.polygamma(1, shape) @ inverse.T**2)
        )
    report(
        f"quadrature, {size} parameters (means to {np.nanmax(moments):.0e} sd)",
        solutions,
        truths,
        1e-9,
    )
    jax.clear_caches()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of problems")
    scale = parser.parse_args().scale
    print("| problems | count | right | refused | wrong | largest error in η |")
    print("|---|--:|--:|--:|--:|--:|")
    for family in (jp.Normal, jp.Beta, jp.Gamma):
        closed_form(family, int(25_000 * scale))
    discrete(int(25_000 * scale))
    for size, count in ((1, 200), (2, 100), (3, 40), (5, 40), (12, 30), (50, 10)):
        disguised(size, max(int(count * scale), 2))
