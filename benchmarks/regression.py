"""Regression posteriors over a sweep of weights, beside NumPyro's NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from harness import heading, measure, row
from numpyro.infer import MCMC, NUTS
from scipy import special

import jaxpost as jp

DRAWS, WARM_UP = 10_000, 500
WEIGHTS = np.linspace(0, 1, 101)
BREAKS = np.array([0.3, 0.7, 1.2, 2.0])


def studies(size, rows, seed=0):
    """A historical and a current study, with a little drift between them."""
    rng = np.random.default_rng(seed)
    slopes = rng.normal(0, 0.8 / size**0.5, size - 1)
    frames = []
    for count, drift in zip(rows, (3 / sum(rows) ** 0.5, 0.0), strict=True):
        x = np.column_stack([rng.integers(0, 2, count), rng.normal(size=(count, size - 2))])
        eta = x @ slopes + drift - 0.7
        time, limit = rng.exponential(np.exp(-eta)), rng.uniform(1, 4, count)
        outcomes = {
            "y": rng.random(count) < special.expit(eta),
            "time": np.minimum(time, limit),
            "event": time < limit,
        }
        frames.append(
            pd.DataFrame({f"x{k}": column for k, column in enumerate(x.T)} | outcomes) * 1.0
        )
    return frames, " + ".join(f"x{k}" for k in range(size - 1))


def logistic(frame):
    x = jnp.column_stack([jnp.ones(len(frame)), frame.filter(like="x").to_numpy()])
    total = frame.y.to_numpy() @ x
    return lambda beta: total @ beta - jax.nn.softplus(x @ beta).sum()


def piecewise(frame):
    x, time, event = (
        frame.filter(like="x").to_numpy(),
        frame.time.to_numpy(),
        frame.event.to_numpy(),
    )
    edges = np.concatenate([[0], BREAKS, [np.inf]])
    exposure = np.clip(time[:, None], edges[:-1], edges[1:]) - edges[:-1]
    counts = np.bincount(np.searchsorted(BREAKS, time), event, len(BREAKS) + 1)

    def log_likelihood(theta):
        log_hazard, beta = theta[: len(counts)], theta[len(counts) :]
        return (
            counts @ log_hazard
            + event @ x @ beta
            - jnp.exp(x @ beta) @ exposure @ jnp.exp(log_hazard)
        )

    return log_likelihood


def sampler(log_density, size):
    """NUTS with a dense mass matrix, compiled once for every setting of `log_density`."""

    @jax.jit
    def run(setting, start):
        kernel = NUTS(potential_fn=lambda theta: -log_density(theta, setting), dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(jax.random.key(0), init_params=start)
        return mcmc.get_samples()

    return lambda setting: run(setting, jnp.zeros(size))


def summaries(fit):
    return np.stack([fit.posterior.mean, fit.posterior.sd, *fit.posterior.interval()])


def sweep(job, model, frames, likelihood):
    old, new = map(likelihood, frames)
    ours = measure(lambda: summaries(jp.borrow(model, *frames, jp.rules.Fixed(WEIGHTS))), 3)
    row(job, "jaxpost, 101 weights", ours)
    by_radius = measure(
        lambda: summaries(jp.borrow(model, *frames, jp.rules.Radius(fraction=WEIGHTS))), 3
    )
    row(job, "jaxpost, 101 radii", by_radius, against=ours)
    nuts = sampler(lambda theta, a0: new(theta) + a0 * old(theta), ours.value.shape[-1])
    peer = measure(lambda: [nuts(a0) for a0 in WEIGHTS[10::40]], 1)
    peer.seconds *= len(WEIGHTS) / 3
    mean, sd = ours.value[:2, 10::40]
    error = np.abs((np.mean(peer.value, 1) - mean) / sd).max()
    row(job, "NUTS, scaled from 3 weights", peer, against=ours, error=error)


def normalized(frames, formula, grid=21):
    job = "normalized power prior, logistic"
    model = jp.models.Regression(f"y ~ {formula}", "binomial")
    ours = measure(lambda: summaries(jp.borrow(model, *frames, jp.rules.Normalized())), 3)
    row(job, "jaxpost", ours)
    old, new = map(logistic, frames)
    size, a0s = ours.value.shape[-1], np.geomspace(0.02, 1, grid)
    prior = sampler(lambda theta, a0: a0 * old(theta), size)

    def joint(theta, setting):
        top, log_constants = setting
        beta, a0 = theta[:-1], 0.02 + 0.98 * jax.nn.sigmoid(theta[-1])
        jacobian = jax.nn.log_sigmoid(theta[-1]) + jax.nn.log_sigmoid(-theta[-1])
        return (
            new(beta)
            + a0 * (old(beta) - top)
            - jnp.interp(jnp.log(a0), np.log(a0s), log_constants)
            + jacobian
        )

    posterior, at_draws = sampler(joint, size + 1), jax.jit(jax.vmap(old))

    def by_nuts():
        # Path sampling: the slope of the log constant in a0 is the mean log-likelihood.
        means = np.array([at_draws(prior(a0)).mean() for a0 in a0s])
        slopes = (means - means[-1]) * a0s
        steps = (slopes[1:] + slopes[:-1]) / 2 * np.diff(np.log(a0s))
        return posterior((means[-1], np.append(0, np.cumsum(steps))))[:, :-1]

    peer = measure(by_nuts, 0)
    error = np.abs((peer.value.mean(0) - ours.value[0]) / ours.value[1]).max()
    row(job, f"NUTS at {grid} values of a0, then a fit", peer, against=ours, error=error)


def many_rows(count):
    job = f"logistic, {count:,} rows, one radius"
    frames, formula = studies(5, (count // 2, count // 2))
    model = jp.models.Regression(f"y ~ {formula}", "binomial")
    one_pass, beta = jax.jit(logistic(pd.concat(frames))), jnp.full(5, 0.1)
    unit = measure(lambda: one_pass(beta), 50)
    row(job, "one pass over the data", unit)
    ours = measure(lambda: summaries(jp.borrow(model, *frames, jp.rules.Radius(0.1))), 1)
    row(job, "jaxpost", ours, against=unit)


if __name__ == "__main__":
    heading("Regression")
    for size, rows in ((5, (400, 200)), (20, (400, 200))):
        frames, formula = studies(size, rows)
        model = jp.models.Regression(f"y ~ {formula}", "binomial")
        sweep(f"logistic, {size} coefficients, 600 rows", model, frames, logistic)
    frames, formula = studies(5, (400, 200))
    model = jp.models.Regression(
        f"Surv(time, event) ~ {formula}", "piecewise_exponential", breaks=BREAKS
    )
    sweep("piecewise exponential, 9 parameters, 600 rows", model, frames, piecewise)
    normalized(frames, formula)
    many_rows(200_000)
    many_rows(2_000_000)
