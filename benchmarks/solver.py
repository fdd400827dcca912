"""The solver"""

import functools
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax.scipy import special as jax_special
from scipy import optimize, special
from scipy.optimize import elementwise

import jaxpost as jp
from benchmarks import solver_nodes
from benchmarks.harness import Job, Peer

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
    rng = np.random.default_rng(count)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    def draw():
        if family is jp.Normal:
            return rng.normal(0, 2, count), spread(0.2, 3)
        return spread(1, 200), spread(1, 200)

    g, h = draw(), draw()
    return jp.kl(family(*g), family(*h)) * rng.uniform(0.01, 0.99, count), *g, *h


def batch_peers(kl, r, *parameters):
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
    args = jax.device_put((np.sqrt(r), *parameters))
    runs = {name: jax.jit(jax.vmap(fn)) for name, fn in traced.items()} | {"SciPy": by_scipy}
    return [Peer(name, functools.partial(run, *args)) for name, run in runs.items()]


def single_peer(kl, r, *parameters):
    def gap(t):
        return math.sqrt(max(kl(t, *parameters, xp=math, sp=special), 0)) - math.sqrt(r)

    return Peer("SciPy brentq", lambda: 1 - optimize.brentq(gap, 0, 1, xtol=ACCURACY))


def jobs():
    count = 200_000
    # Each family's aim, and the logarithms in one divergence; a solve needs four, and one for r*.
    for family, kl, aim, logs in (
        (jp.Normal, normal_kl, 12, 1),
        (jp.Beta, beta_kl, 8, 6),
        (jp.Gamma, gamma_kl, 8, 3),
    ):

        def eta(r, *p, family=family):
            return jp.solve(family(*p[:2]), family(*p[2:]), r).eta

        name, one = family.__name__.lower(), tuple(x.item() for x in pairs(family, 1))
        yield Job(f"one {name} pair", eta, one, [single_peer(kl, *one)])
        many = pairs(family, count)
        yield Job(
            f"{count:,} {name} pairs",
            eta,
            many,
            batch_peers(kl, *many),
            tenfold=tuple(np.tile(x, 10) for x in many),
            aim=aim,
            exponentials=5 * logs * count,
            traffic=6 * 8 * count,
        )
    yield from solver_nodes.jobs()
