"""A user's log-normal survival family, whose σ is known."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import jaxpost as jp


class Galton(jp.families.Family):
    sigma: float = 0.8

    outcome, ratio = "survival", "time ratio"
    is_concave = True

    def log_likelihood(self, rows, eta, shape):
        log_time = jnp.log(rows.y)
        log_density = norm.logpdf(log_time, eta, self.sigma) - log_time
        return jnp.where(rows.event > 0, log_density, norm.logsf(log_time, eta, self.sigma))

    def simulate(self, key, rows, eta, shape):
        return jnp.exp(eta + self.sigma * jax.random.normal(key, eta.shape))
