"""Designs as a statistician would compute them with SciPy, NumPy and NumPyro."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from scipy import special, stats

# RBesT, which these stand in for, takes about five times as long as the enumeration on 2,000 nodes.
legendre = functools.cache(special.roots_sh_legendre)


def weight_at(radius, divergence, shape):
    """The a0 at which each divergence reaches the radius, by bisecting for all at once."""
    low, high = np.zeros(shape), np.ones(shape)
    for _ in range(40):
        a0 = (low + high) / 2
        inside = divergence(a0) < radius
        low, high = np.where(inside, a0, low), np.where(inside, high, a0)
    return low


def beta_weight(a, b, events, others, radius):
    alone = special.betaln(a, b)

    def divergence(a0):
        c, d = a + events * a0, b + others * a0
        slope = events * special.digamma(c) + others * special.digamma(d)
        slope -= (events + others) * special.digamma(c + d)
        return alone - special.betaln(c, d) + a0 * slope

    return weight_at(radius, divergence, np.shape(a)) if radius else np.zeros(np.shape(a))


def binary_table(history, radius, n_control, n_treatment, nodes):
    """P(treatment > control) after each pair of outcomes."""
    y, z = np.arange(n_control + 1.0)[:, None], np.arange(n_treatment + 1.0)[:, None]
    a, b, events, others = 1 + y, 1 + n_control - y, history["events"], history["n"]
    others -= events
    a0 = beta_weight(a, b, events, others, radius)
    x, weights = legendre(nodes)
    treated = stats.beta.pdf(x, 1 + z, 1 + n_treatment - z) * weights
    return special.betainc(a + events * a0, b + others * a0, x) @ treated.T


def outcome_chances(table, control, treatment):
    return [
        stats.binom.pmf(np.arange(count), count - 1, np.reshape(value, (-1, 1)))
        for count, value in zip(table.shape, (control, treatment), strict=True)
    ]


def power(claims, control_mass, treatment_mass):
    return (control_mass @ claims * treatment_mass).sum(1)


def binary_power(history, radius, n_control, n_treatment, control, treatment, nodes):
    table = binary_table(history, radius, n_control, n_treatment, nodes)
    return power(table > 0.975, *outcome_chances(table, control, treatment))


def binary_threshold(history, radius, n_control, n_treatment, nulls, cap, nodes):
    """One table serves every threshold."""
    table = binary_table(history, radius, n_control, n_treatment, nodes)
    chances, low, high = outcome_chances(table, nulls, nulls), 0.5, 1.0
    while high - low > 1e-7:
        middle = (low + high) / 2
        keeps = power(table > middle, *chances).max() <= cap
        low, high = (low, middle) if keeps else (middle, high)
    return high


def count_power(history, radius, n, control, treatment):
    """A ratio of gammas is a beta, so no quadrature is needed."""
    y, z = (
        np.arange(*stats.poisson.ppf([1e-11, 1 - 1e-11], [n * x.min(), n * x.max()]))
        for x in (control, treatment)
    )
    a, events, exposure = 0.5 + y[:, None], history["events"], history["exposure"]

    def divergence(a0):
        c, d = a + events * a0, n + exposure * a0
        gain = (c - a) * special.digamma(c) - special.gammaln(c) + special.gammaln(a)
        return gain + a * np.log(d / n) + c * (n - d) / d

    a0 = weight_at(radius, divergence, a.shape)
    rate = n + exposure * a0
    claims = special.betainc(a + events * a0, 0.5 + z, rate / (rate + n)) > 0.975
    chances = (stats.poisson.pmf(k, n * x[:, None]) for k, x in ((y, control), (z, treatment)))
    return power(claims, *chances)


def normal_power(history, radius, n, control, treatment):
    """For a σ of 1. The rule has kinks, so the trapezoid rule needs these nodes for 1e-6."""
    se = n**-0.5
    y = np.arange(control.min() - 6 * se, control.max() + 6 * se, se / 60)

    def posterior(a0):
        precision = n + a0 * history["n"]
        return (n * y + a0 * history["n"] * history["mean"]) / precision, 1 / precision

    def divergence(a0):
        mean, variance = posterior(a0)
        return (n * variance - 1 - np.log(n * variance) + n * (mean - y) ** 2) / 2

    mean, variance = posterior(weight_at(radius, divergence, y.shape))
    needed = mean + special.ndtri(0.975) * np.sqrt(variance + se**2)
    mass = np.exp(-(((y - control[:, None]) / se) ** 2) / 2)
    return np.vecdot(mass, special.ndtr((treatment[:, None] - needed) / se)) / mass.sum(1)


def binary_trials(history, radius, n, control, treatment, trials):
    rng = np.random.default_rng(0)
    table = binary_table(history, radius, n, n, 200)
    return np.mean(
        table[rng.binomial(n, control, trials), rng.binomial(n, treatment, trials)] > 0.975
    )


def two_binary_studies(n_historical, n_current, historical, current, radius, trials):
    """The mean η. Each pair of outcomes is solved once."""
    rng = np.random.default_rng(0)
    pairs = rng.binomial(n_historical, historical, trials) * (n_current + 1)
    pairs, counts = np.unique(pairs + rng.binomial(n_current, current, trials), return_counts=True)
    past, now = np.divmod(pairs, n_current + 1)
    a, b = 1.0 + now, 1.0 + n_current - now
    a0 = beta_weight(a, b, past, n_historical - past, radius)
    below = special.betainc(a + a0 * past, b + a0 * (n_historical - past), current)
    return np.average([1 - a0, np.abs(2 * below - 1) <= 0.95], 1, counts)


def t_tests(n, effect, trials):
    y = effect + np.random.default_rng(0).normal(size=(trials, n))
    return np.mean(y.mean(1) * n**0.5 > 2 * y.std(1, ddof=1))


def logistic_trial(rng, past, size, truth):
    """On rows of history's covariates. The second column is the arm."""
    x = past[rng.integers(len(past), size=size)]
    x[size // 2 :, 1] = 1.0
    return x, 1.0 * (rng.random(size) < special.expit(x @ truth))


def wald_trials(past, outcomes, a0, size, truth, trials):
    rng, claims = np.random.default_rng(1), 0
    weight = np.repeat([1.0, a0], [size, len(past)])
    for _ in range(trials):
        x, y = logistic_trial(rng, past, size, truth)
        x, y, beta = np.vstack([x, past]), np.append(y, outcomes), truth.copy()
        for _ in range(25):
            p = special.expit(x @ beta)
            covariance = np.linalg.inv(x.T * (weight * p * (1 - p)) @ x)
            step = covariance @ (weight * (y - p) @ x)
            beta += step
            if np.abs(step).max() < 1e-5:
                break
        claims += special.ndtr(beta[1] / np.sqrt(covariance[1, 1])) > 0.975
    return claims / trials


def linear_trials(past, outcomes, a0, size, truth, trials):
    """Weighted least squares for all trials at once, and the t tail of a flat prior."""
    rng = np.random.default_rng(1)
    x = past[rng.integers(len(past), size=(trials, size))]
    x[:, size // 2 :, 1] = 1.0
    y = x @ truth + rng.normal(size=(trials, size))
    inverse = np.linalg.inv(x.mT @ x + a0 * past.T @ past)
    products = (y[:, None] @ x)[:, 0] + a0 * outcomes @ past
    beta = (inverse @ products[..., None])[..., 0]
    freedom = size + a0 * len(past) - len(truth)
    variance = (np.vecdot(y, y) + a0 * outcomes @ outcomes - np.vecdot(beta, products)) / freedom
    return np.mean(
        special.stdtr(freedom, beta[:, 1] / np.sqrt(variance * inverse[:, 1, 1])) > 0.975
    )


def logistic_energy(beta, x, outcomes):
    (y, _), eta = outcomes, x @ beta
    return (jax.nn.softplus(eta) - y * eta).sum()


def exponential_energy(beta, x, outcomes):
    (time, event), eta = outcomes, x @ beta
    return (time * jnp.exp(eta) - event * eta).sum()


@functools.partial(jax.jit, static_argnums=0)
def nuts(energy, current, historical, a0, start):
    """One compiled chain. It is handed its a0, and so is spared the search for it."""
    sampler = numpyro.infer.NUTS(
        potential_fn=lambda beta: energy(beta, *current) + a0 * energy(beta, *historical)
    )
    chain = numpyro.infer.MCMC(sampler, num_warmup=500, num_samples=10_000, progress_bar=False)
    chain.run(jax.random.key(0), init_params=start)
    return (chain.get_samples()[:, 1] > 0).mean()
