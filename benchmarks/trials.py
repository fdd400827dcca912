"""Simulated studies, and their posteriors by NumPyro's NUTS, for the regression benchmarks."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats
from jax.scipy.special import log_ndtr
from numpyro.distributions import NegativeBinomial2
from numpyro.infer import MCMC, NUTS
from scipy import special

import jaxpost as jp

DRAWS, WARM_UP = 10_000, 500
BREAKS = np.array([0.3, 0.7, 1.2, 2.0])
SURVIVAL = "Surv(time, event)"
# Each family's outcome, and its rows' log-likelihood given the data, the predictor and any shape.
FAMILIES = {
    "gaussian": ("z", None),
    "binomial": ("y", lambda d, eta, _: d["y"] * eta - jax.nn.softplus(eta)),
    "probit": ("y", lambda d, eta, _: log_ndtr((2 * d["y"] - 1) * eta)),
    "poisson": ("k", lambda d, eta, _: d["k"] * eta - jnp.exp(eta)),
    "negative_binomial": (
        "k",
        lambda d, eta, s: NegativeBinomial2(jnp.exp(eta), 1 / s).log_prob(d["k"]),
    ),
    "gamma": ("time", lambda d, eta, s: stats.gamma.logpdf(d["time"], s, 0, jnp.exp(eta) / s)),
    "exponential": (SURVIVAL, lambda d, eta, _: d["event"] * eta - d["time"] * jnp.exp(eta)),
    "weibull": (
        SURVIVAL,
        lambda d, eta, s: (
            d["event"] * (eta + jnp.log(s) + (s - 1) * np.log(d["time"]))
            - jnp.exp(eta + s * np.log(d["time"]))
        ),
    ),
    "piecewise_exponential": (SURVIVAL, None),
}
WITH_SHAPE = ("negative_binomial", "gamma", "weibull")


def studies(size, rows):
    """A historical and a current study, with a little drift between them."""
    rng = np.random.default_rng(size + sum(rows))
    slopes = rng.normal(0, 0.8 / size**0.5, size - 1)
    frames = []
    for count, drift in zip(rows, (3 / sum(rows) ** 0.5, 0.0), strict=True):
        x = np.column_stack([rng.integers(0, 2, count), rng.normal(size=(count, size - 2))])
        eta = x @ slopes + drift - 0.7
        time, limit = rng.exponential(np.exp(-eta)), rng.uniform(1, 4, count)
        outcomes = {
            "y": rng.random(count) < special.expit(eta),
            "z": rng.normal(eta),
            "k": rng.poisson(rng.gamma(2, 3 * np.exp(eta))),
            "time": np.minimum(time, limit),
            "event": time < limit,
        }
        columns = {f"x{k}": column for k, column in enumerate(x.T)}
        frames.append(pd.DataFrame(columns | outcomes) * 1.0)
    return frames


def rare_studies():
    """400 earlier controls and a trial of 200, where about 8% have an event and 10% have x2."""
    rng, frames = np.random.default_rng(2), []
    for count, treated in ((400, 0.0), (200, 0.5)):
        x = rng.normal(size=(count, 4))
        x[:, 0], x[:, 2] = rng.random(count) < treated, rng.random(count) < 0.1
        time = rng.exponential(np.exp(3.6 - x @ [-0.5, 0.3, 0.4, -0.6]))
        outcomes = {"y": time < 3, "time": np.minimum(time, 3), "event": time < 3}
        frames.append(pd.DataFrame({f"x{k}": x[:, k] for k in range(4)} | outcomes) * 1.0)
    return frames


def model_of(family, frame):
    formula = f"{FAMILIES[family][0]} ~ {' + '.join(frame.filter(regex='^x'))}"
    return jp.models.Regression(formula, family, breaks=BREAKS)


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame.filter(regex="^x")])


def log_likelihood(family, frame):
    """A function of the coefficients, followed by the log of any shape."""
    x, data = design(frame), {name: column.to_numpy() for name, column in frame.items()}
    if family != "piecewise_exponential":
        rows = FAMILIES[family][1]
        return lambda theta: rows(data, x @ theta[: x.shape[1]], jnp.exp(theta[-1])).sum()
    edges = np.concatenate([[0], BREAKS, [np.inf]])
    exposure = np.clip(data["time"][:, None], edges[:-1], edges[1:]) - edges[:-1]
    counts = np.bincount(np.searchsorted(BREAKS, data["time"]), data["event"], len(edges) - 1)
    totals = np.append(counts, data["event"] @ x[:, 1:])

    def piecewise(theta):
        log_hazard, beta = theta[: len(counts)], theta[len(counts) :]
        return totals @ theta - jnp.exp(x[:, 1:] @ beta) @ exposure @ jnp.exp(log_hazard)

    return piecewise


def sampler(log_density, size):
    """NUTS with a dense mass matrix, compiled once for every setting of `log_density`."""

    @jax.jit
    def run(setting, start):
        kernel = NUTS(potential_fn=lambda theta: -log_density(theta, setting), dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(jax.random.key(0), init_params=start)
        return mcmc.get_samples()

    return lambda setting: run(setting, jnp.zeros(size))


def power_prior_sampler(family, frames):
    """From a0 to draws of the coefficients."""
    old, new = (log_likelihood(family, frame) for frame in frames)
    size = design(frames[0]).shape[1] + len(BREAKS) * (family == "piecewise_exponential")
    shape = family in WITH_SHAPE

    def log_density(theta, a0):
        return new(theta) + a0 * old(theta) - shape * (theta[-1] / 2.5) ** 2 / 2

    run = sampler(log_density, size + shape)
    return lambda a0: run(a0)[:, :size]


def normalized_sampler(frames, grid=21):
    """The logistic normalized power prior: path sampling for its constant, and then a fit."""
    old, new = (log_likelihood("binomial", frame) for frame in frames)
    size, a0s = design(frames[0]).shape[1], np.geomspace(0.02, 1, grid)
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

    return by_nuts
