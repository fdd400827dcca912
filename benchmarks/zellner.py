"""Zellner's rules"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special, stats

import jaxpost as jp
from benchmarks import zellner_peers as peers
from benchmarks.harness import Job, Peer
from jaxpost import zellner

EAGER, NO_GRAD = ("eager",), ("eager", "jit")


def four_moments(count):
    """Standardized moments of skewed densities with one mode or two."""
    rng = np.random.default_rng(0)
    skewness = rng.uniform(-0.5, 0.5, count)
    kurtosis = rng.uniform(1.8, 2.8, count) + skewness**2 / 2
    return np.column_stack([np.zeros(count), np.ones(count), skewness, kurtosis])


def maxent_jobs() -> Iterator[Job]:
    methods = {
        "a Newton loop on NumPy and LAPACK": peers.by_newton,
        "SciPy's trust-exact": peers.by_minimize,
        "scipy-maxentropy": peers.by_package,
    }
    many = four_moments(10_000)

    def run(moments, **options):
        return zellner.maxent(moments, **options).multipliers

    def on_a_sample(name, solve):
        return Peer(
            name,
            lambda: np.array([solve(moments) for moments in many[:100]]),
            100,
            lambda ours, theirs: ours[:100] - theirs,
        )

    yield Job(
        "maximum entropy, 10,000 four-moment problems",
        # An eager call starts a large batch at this level by itself.
        partial(run, level=0),
        (many,),
        [on_a_sample(*method) for method in methods.items()],
        tenfold=(four_moments(100_000),),
        # Six Newton steps on 65 nodes, and a check on 133.
        exponentials=10_000 * (6 * 65 + 133),
    )
    yield Job(
        "one such problem",
        run,
        (many[0],),
        [Peer(name, partial(solve, many[0])) for name, solve in methods.items()],
        NO_GRAD,
    )
    x, weights = special.roots_sh_legendre(30)
    moments = np.array([stats.beta(2.5, 4).moment(k) for k in range(1, 6)])
    loop = partial(peers.by_newton, moments, x ** np.arange(1, 6)[:, None], 0 * moments)
    yield Job(
        "five moments on an interval",
        partial(run, support=(0, 1)),
        (moments,),
        [Peer("a Newton loop", partial(loop, np.log(weights)))],
        EAGER,
    )
    log_x, means = np.linspace(-12, 4, 81), np.array([1.5, 0.23])
    loop = partial(
        peers.by_newton, means, np.stack([np.exp(log_x), log_x]), np.array([1, 0]), log_x
    )
    yield Job(
        "two moment functions on the half line",
        partial(run, support=(0, None), functions=[lambda x: x, jnp.log]),
        (means,),
        [Peer("a Newton loop", loop)],
        EAGER,
    )


def student(theta, y):
    return -2.5 * jnp.log1p((y - theta) ** 2 / 4).sum()


def summary(out):
    return out.posterior.mean, out.log_evidence


def update_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(1)
    for count in (1, 300_000):
        w = rng.uniform(0.2, 1.5, (2, count)).squeeze()
        yield Job(
            f"update in closed form, {count:,} pairs of weights",
            lambda w: summary(zellner.update(jp.Normal(0, 2), jp.Normal(1.3, 0.5), tuple(w))),
            (w,),
            [Peer("NumPy formulas", partial(peers.normal_update, (0, 2), (1.3, 0.5), *w))],
            tenfold=(np.tile(w, 10),) if count > 1 else (),
        )
    for rows, w2 in [(30, np.array(0.8)), (3000, np.linspace(0.2, 1, 50))]:
        y = 0.7 + rng.standard_t(4, rows)
        grid = np.median(y) + np.linspace(-20, 20, 81) / rows**0.5
        yield Job(
            f"update with a t likelihood, {rows:,} rows, {w2.size} weights",
            lambda y, w2: summary(zellner.update(jp.Normal(0, 2), student, (1, w2), y)),
            (y, w2),
            [Peer("NumPy on a grid", partial(peers.student_update, grid, y, w2))],
            ("eager", "jit", "grad") if rows < 100 else EAGER,
        )


def sequential_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(2)
    series = np.cumsum(rng.normal(0, 0.01, 200_000)) + rng.normal(0, 0.3, 200_000)
    for periods in (12, 20_000):
        yield Job(
            f"sequential in closed form, {periods:,} periods",
            lambda y: summary(zellner.sequential(jp.Normal(0, 2), jp.Normal(y, 0.3), discount=0.9)),
            (series[:periods],),
            [Peer("SciPy's lfilter", partial(peers.normal_filter, series[:periods], 0.3, 0.9))],
            tenfold=(series,) if periods > 12 else (),
        )
    x = np.linspace(-16, 16, 401)
    grid = jp.Grid(x, stats.norm.logpdf(x, 0, 2))
    for name, prior, periods in [("on a grid", grid, 1500), ("by quadrature", jp.Normal(0, 2), 40)]:
        y = series[:periods]
        yield Job(
            f"sequential {name}, {periods:,} periods",
            lambda y, prior=prior: summary(zellner.sequential(prior, student, y, discount=0.9)),
            (y,),
            [Peer("NumPy on a grid", partial(peers.student_filter, x, y, 0.9))],
            NO_GRAD if prior is grid else EAGER,
            tenfold=(series[: 10 * periods],),
        )


def scoring_jobs() -> Iterator[Job]:
    def heights(shape):
        found = zellner.log_heights(jp.Gamma(shape, 3.0))
        return found.mean, found.variance, found.skewness

    def delta(shape):
        rule = zellner.update(jp.Gamma(2, 1), jp.Gamma(4, 2))
        return zellner.balance(rule, jp.Gamma(shape, 3.0)).delta

    for shape in (np.array(4.2), np.linspace(3, 40, 1000)):
        for name, run, peer in [
            ("balance", delta, peers.gamma_balance),
            ("log heights", heights, peers.gamma_heights),
        ]:
            yield Job(
                f"{name} of {shape.size:,} gamma densities",
                run,
                (shape,),
                [Peer("NumPy on a grid", partial(peer, shape))],
                ("eager", "jit", "grad") if shape.ndim else NO_GRAD,
            )
    sds = np.array([0.1, 0.5, 2.0])

    def odds(y):
        outputs = [zellner.update(jp.Normal(0, sd), jp.Normal(y, 0.4)) for sd in sds]
        return zellner.posterior_odds(outputs).probabilities

    for y in (np.array(0.9), np.linspace(-3, 3, 100_000)):
        peer = Peer("SciPy formulas", partial(peers.normal_odds, y, 0.4, sds))
        yield Job(f"odds of three hypotheses, {y.size:,} estimates", odds, (y,), [peer])


def bmom_jobs() -> Iterator[Job]:
    rng, formula = np.random.default_rng(3), "y ~ a + b + c + site"

    def table(rows):
        frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("yabc"))
        return frame.assign(site=rng.choice(list("pqrst"), rows))

    def run(data):
        posterior = zellner.bmom(formula, data).posterior
        return np.sort([posterior.mean, posterior.sd])  # The peer has its own order of columns.

    x, y = rng.normal(size=(20_000, 8)), rng.normal(size=20_000)
    yield Job(
        "BMOM on a design matrix, 20,000 rows",
        lambda x, y: zellner.bmom(x, y).posterior.mean,
        (x, y),
        [Peer("NumPy's lstsq", lambda: np.linalg.lstsq(x, y)[0])],
    )
    with tempfile.TemporaryDirectory() as folder:
        for rows in (60, 100_000):
            data, path = table(rows), Path(folder, f"{rows}.csv")
            data.to_csv(path, index=False)
            yield Job(
                f"BMOM regression, {rows:,} rows",
                partial(run, data),
                peers=[Peer("statsmodels", partial(peers.least_squares, formula, data))],
                interfaces=EAGER,
                command=["bmom", str(path), "--formula", formula] if rows < 100 else (),
            )


def jobs() -> Iterator[Job]:
    yield from maxent_jobs()
    yield from update_jobs()
    yield from sequential_jobs()
    yield from scoring_jobs()
    yield from bmom_jobs()
