"""The solver on grids, functions and draws."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize

import jaxpost as jp
from benchmarks.harness import Job, Peer


def log_g(x, xp=np):
    return xp.logaddexp(-((x - 3) ** 2) / 0.5, -((x - 5) ** 2) / 2)


def log_h(x, xp=np):
    return -(x**2) / 4 - xp.logaddexp(0, -x)


def by_brent(log_g, log_h, r):
    """η, where `log_h` includes the nodes' weights."""
    statistic = log_g - log_h

    def level_and_mean(t):
        logits = log_h + t * statistic
        top = logits.max()
        mass = np.exp(logits - top)
        total = mass.sum()
        return top + np.log(total), (mass * statistic).sum() / total

    def gap(t):
        level, mean = level_and_mean(t)
        return np.sqrt(max(t * mean - level + start, 0)) - np.sqrt(r)

    start = level_and_mean(0.0)[0]
    return 1 - optimize.brentq(gap, 0, 1, xtol=1e-8)


def by_quad(r):
    def integral(t, power):
        def height(x):
            g, h = log_g(x), log_h(x)
            return np.exp(t * g + (1 - t) * h) * (g - h) ** power

        return integrate.quad(height, -np.inf, np.inf, epsrel=1e-6)[0]

    def gap(t):
        total = integral(t, 0)
        return np.sqrt(max(t * integral(t, 1) / total - np.log(total / start), 0)) - np.sqrt(r)

    start = integral(0.0, 0)
    return 1 - optimize.brentq(gap, 0, 1, xtol=1e-6)


@jax.jit
def newton_each(log_g, log_h, radii):
    statistic = log_g - log_h

    def moments(t):
        logits = log_h + t * statistic
        top = logits.max()
        mass = jnp.exp(logits - top)
        total = mass.sum()
        mean = mass @ statistic / total
        return top + jnp.log(total), mean, mass @ (statistic - mean) ** 2 / total

    start, _, curvature = moments(0.0)

    def solve(r):
        def step(state):
            t, low, high, _ = state
            level, mean, variance = moments(t)
            s = jnp.sqrt(t * mean - level + start)
            low, high = jnp.where(s**2 < r, t, low), jnp.where(s**2 < r, high, t)
            new = t - (s - jnp.sqrt(r)) * 2 * s / (t * variance)
            new = jnp.where((low <= new) & (new <= high), new, (low + high) / 2)
            return new, low, high, jnp.abs(new - t)

        guess = jnp.minimum(jnp.sqrt(2 * r / curvature), 0.5)
        return 1 - jax.lax.while_loop(lambda s: s[3] > 1e-5, step, (guess, 0.0, 1.0, 1.0))[0]

    return jax.lax.map(solve, radii)


def on_grid(nodes):
    x = np.linspace(-14, 16, nodes)
    return x, log_g(x), log_h(x)


def eta_on_grid(x, g, h, r):
    return jp.solve(jp.Grid(x, g), jp.Grid(x, h), r).eta


def jobs():
    for nodes in (2000, 20_000):
        x, g, h = on_grid(nodes)
        yield Job(
            f"one radius, {nodes:,} nodes",
            lambda g, h, r: jp.solve(g, h, r).eta,
            (jp.Grid(x, g), jp.Grid(x, h), 1.3),
            [Peer("SciPy brentq", lambda g=g, h=h: by_brent(g, h, 1.3))],
            tenfold=(*(jp.Grid(on_grid(10 * nodes)[0], y) for y in on_grid(10 * nodes)[1:]), 1.3),
        )

    count, stride = 100_000, 500
    r = np.random.default_rng(0).random(count) * jp.kl(jp.Grid(x, g), jp.Grid(x, h))
    sample = jax.device_put((g, h, r[::stride]))
    peer = Peer(
        f"a jitted Newton solve for each, scaled from {count // stride}",
        lambda: newton_each(*sample),
        stride,
        lambda ours, theirs: ours[::stride] - theirs,
    )
    yield Job(
        f"{count:,} radii, {nodes:,} nodes",
        lambda g, r: eta_on_grid(x, g, h, r),
        (g, r),
        [peer],
        tenfold=(g, np.tile(r, 10)),
        aim=3000,
        exponentials=3 * 17 * nodes,
        traffic=16 * count,
    )

    functions = [jp.Density(functools.partial(f, xp=jnp), 3.0) for f in (log_g, log_h)]
    yield Job(
        "one radius, two functions",
        lambda r: jp.solve(*functions, r).eta,
        (1.3,),
        [Peer("SciPy quad and brentq", lambda: by_quad(1.3))],
    )

    draws = np.random.default_rng(0).normal(size=200_000)

    def reweight():
        return by_brent(draws**2 / 2 - (draws - 1) ** 2, np.zeros(len(draws)), 0.3)

    yield Job(
        f"one radius, {len(draws):,} draws",
        lambda r: jp.solve(jp.Normal(1, 0.5**0.5), jp.Draws(draws, lambda x: -(x**2) / 2), r).eta,
        (0.3,),
        [Peer("SciPy brentq, with no diagnostics", reweight)],
    )
