"""The solver on closed-form pairs and on a grid, beside general root finders."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from harness import heading, measure, row
from jax.scipy import special as jax_special
from scipy import optimize, special
from scipy.optimize import elementwise

import jaxpost as jp

with warnings.catch_warnings(action="ignore"):
    import jaxopt

ACCURACY = 1e-9


# The peers get the textbook KL(f‖h) at t = 1 - η, with each density as two parameters.
def normal_kl(t, g_mean, g_sd, h_mean, h_sd, *, xp, sp):
    precision = t / g_sd**2 + (1 - t) / h_sd**2
    shift = t / g_sd**2 / precision * (g_mean - h_mean)
    ratio = 1 / (precision * h_sd**2)
    return (ratio - 1 - xp.log(ratio) + (shift / h_sd) ** 2) / 2


def beta_kl(t, g_a, g_b, a, b, *, xp, sp):
    p, q = a + t * (g_a - a), b + t * (g_b - b)
    constant = sp.gammaln(a) + sp.gammaln(b) - sp.gammaln(a + b)
    own = sp.gammaln(p) + sp.gammaln(q) - sp.gammaln(p + q)
    slope = (p - a) * sp.digamma(p) + (q - b) * sp.digamma(q) - (p + q - a - b) * sp.digamma(p + q)
    return constant - own + slope


def gamma_kl(t, g_a, g_b, a, b, *, xp, sp):
    p, q = a + t * (g_a - a), b + t * (g_b - b)
    shapes = (p - a) * sp.digamma(p) - sp.gammaln(p) + sp.gammaln(a)
    return shapes + a * xp.log(q / b) + p * (b - q) / q


def pairs(family, count):
    rng = np.random.default_rng(1)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    def draw():
        if family is jp.Normal:
            return rng.normal(0, 2, count), spread(0.2, 3)
        return spread(1, 200), spread(1, 200)

    g, h = draw(), draw()
    return (*g, *h), jp.kl(family(*g), family(*h)) * rng.uniform(0.01, 0.99, count)


def peers(kl):
    def gap(t, root_r, *p, xp=jnp, sp=jax_special):
        # The square root makes the problem nearly linear, which helps every peer but bisection.
        return xp.sqrt(xp.maximum(kl(t, *p, xp=xp, sp=sp), 1e-300)) - root_r

    def by_jaxopt(*args):
        options = {"maxiter": 30, "tol": 0.0, "check_bracket": False}
        return 1 - jaxopt.Bisection(gap, 0.0, 1.0, **options).run(None, *args).params

    def by_optimistix(solver, low):
        def solve(*args):
            options = {"lower": low, "upper": 1.0, "flip": False}
            found = optx.root_find(
                lambda t, a: gap(t, *a),
                solver,
                0.5,
                args,
                options=options,
                max_steps=40,
                throw=False,
            )
            return 1 - found.value

        return solve

    def by_scipy(*args):
        found = elementwise.find_root(
            lambda *a: gap(*a, xp=np, sp=special),
            (0.0, 1.0),
            args=tuple(map(np.asarray, args)),
            tolerances={"xatol": ACCURACY, "xrtol": 0},
        )
        return 1 - found.x

    traced = {
        "jaxopt bisection": by_jaxopt,
        "Optimistix bisection": by_optimistix(optx.Bisection(0, ACCURACY, flip=False), 0.0),
        "Optimistix Newton": by_optimistix(optx.Newton(0, 1e-7), 1e-6),
    }
    return {name: jax.jit(jax.vmap(fn)) for name, fn in traced.items()} | {"SciPy": by_scipy}


def closed_form(family, kl, count=200_000):
    job = f"{count:,} {family.__name__.lower()} pairs"
    parameters, r = jax.device_put(pairs(family, count))

    def eta(p, r):
        return jp.solve(family(*p[:2]), family(*p[2:]), r).eta

    value, gradient = jax.jit(eta), jax.jit(jax.grad(lambda p, r: eta(p, r).sum(), (0, 1)))
    ours = measure(lambda: value(parameters, r), 15)
    row(job, "jaxpost, jit", ours)
    row(job, "jaxpost, eager", measure(lambda: eta(parameters, r)), against=ours)
    row(job, "jaxpost, gradient", measure(lambda: gradient(parameters, r)), against=ours)
    tenfold = jax.tree.map(lambda x: jnp.tile(x, 10), (parameters, r))
    row(job, "jaxpost, 10 times as many", measure(lambda: value(*tenfold), 2), against=ours)
    for name, peer in peers(kl).items():
        timing = measure(lambda peer=peer: peer(jnp.sqrt(r), *parameters), 2)
        row(job, name, timing, against=ours, error=np.abs(timing.value - ours.value).max())


def grid(nodes=20_000, count=100_000, sample=200):
    job = f"{count:,} radii, {nodes:,} nodes"
    x = np.linspace(-14, 16, nodes)
    log_g = jnp.asarray(np.logaddexp(-((x - 3) ** 2) / 0.5, -((x - 5) ** 2) / 2))
    log_h = jnp.asarray(-(x**2) / 4 - np.logaddexp(0, -x))
    r = jnp.linspace(1e-4, 0.999, count) * jp.kl(jp.Grid(x, log_g), jp.Grid(x, log_h))

    def eta(log_g, r):
        return jp.solve(jp.Grid(x, log_g), jp.Grid(x, log_h), r).eta

    def moments(t, log_g, xp=jnp):
        statistic = log_g - log_h if xp is jnp else np.asarray(log_g) - np.asarray(log_h)
        logits = xp.asarray(log_h) + t * statistic
        top = logits.max()
        mass = xp.exp(logits - top)
        total = mass.sum()
        mean = mass @ statistic / total
        return top + xp.log(total), mean, mass @ (statistic - mean) ** 2 / total

    @jax.jit
    def newton_each(log_g, radii):
        start, _, curvature = moments(0.0, log_g)

        def solve(r):
            def step(state):
                t, low, high, _ = state
                level, mean, variance = moments(t, log_g)
                s = jnp.sqrt(t * mean - level + start)
                low, high = jnp.where(s**2 < r, t, low), jnp.where(s**2 < r, high, t)
                new = t - (s - jnp.sqrt(r)) * 2 * s / (t * variance)
                new = jnp.where((low <= new) & (new <= high), new, (low + high) / 2)
                return new, low, high, jnp.abs(new - t)

            guess = jnp.minimum(jnp.sqrt(2 * r / curvature), 0.5)
            return 1 - jax.lax.while_loop(lambda s: s[3] > 1e-5, step, (guess, 0.0, 1.0, 1.0))[0]

        return jax.lax.map(solve, radii)

    value, gradient = jax.jit(eta), jax.jit(jax.grad(lambda *a: eta(*a).sum(), (0, 1)))
    ours = measure(lambda: value(log_g, r), 15)
    row(job, "jaxpost, jit", ours)
    row(job, "jaxpost, eager", measure(lambda: eta(log_g, r)), against=ours)
    row(job, "jaxpost, gradient", measure(lambda: gradient(log_g, r)), against=ours)
    tenfold = jnp.tile(r, 10)
    row(job, "jaxpost, 10 times the radii", measure(lambda: value(log_g, tenfold)), against=ours)
    stride = count // sample
    peer = measure(lambda: newton_each(log_g, r[::stride]), 3)
    peer.seconds *= stride
    error = np.abs(peer.value - ours.value[::stride]).max()
    row(job, f"jitted Newton, scaled from {sample} radii", peer, against=ours, error=error)

    job = f"one radius, {nodes:,} nodes"
    g, h, one = jp.Grid(x, log_g), jp.Grid(x, log_h), float(r[count // 3])

    def by_brent():
        start = moments(0.0, log_g, np)[0]

        def gap(t):
            level, mean, _ = moments(t, log_g, np)
            return np.sqrt(max(t * mean - level + start, 0)) - np.sqrt(one)

        return 1 - optimize.brentq(gap, 0, 1, xtol=1e-8)

    ours, peer = measure(lambda: jp.solve(g, h, one).eta, 30), measure(by_brent, 30)
    row(job, "jaxpost, eager", ours)
    row(job, "SciPy brentq", peer, against=ours, error=abs(peer.value - ours.value))


if __name__ == "__main__":
    heading("The solver")
    closed_form(jp.Normal, normal_kl)
    closed_form(jp.Beta, beta_kl)
    closed_form(jp.Gamma, gamma_kl)
    grid()
