"""Families of counts and amounts whose mean is `exp(eta)`."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxpost.models.families.family import Family
from jaxpost.models.families.priors import log_rate, mean_log
from jaxpost.numerics.special import stirling
from jaxpost.runtime.arrays import xp
from jaxpost.tables.rows import Rows


class PoissonLog(Family):
    """Poisson counts whose mean is `exp(eta)`.

    Example:
        >>> jp.models.Regression("y ~ offset(log(years))", jp.families.PoissonLog()).ratio
        'rate ratio'
    """

    name, outcome, ratio = "poisson", "count", "rate ratio"
    is_concave = is_linear = is_monotone = is_light = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.y * eta - xp.exp(eta)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.poisson(key, jnp.exp(eta)) * 1.0

    def constant(self, rows: Rows) -> Array:
        return -gammaln(rows.y + 1)

    def mean(self, eta: Array) -> Array:
        return xp.exp(eta)

    def typical(self, rows: Rows) -> Array:
        return log_rate(rows.y, rows.trials, rows)


class NegativeBinomialLog(Family):
    """Counts whose mean is `exp(eta)`, and whose variance is `mean + dispersion mean²`.

    Example:
        >>> jp.families.NegativeBinomialLog().shape_name
        'dispersion'
    """

    name, outcome, ratio, shape_name = "negative_binomial", "count", "rate ratio", "dispersion"
    is_concave = is_monotone = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        size = 1 / shape
        # log Γ(y + size) - log Γ(size) - y log size, in a form that tends to 0 as the size grows.
        total = rows.y + size
        rising = total * jnp.log1p(rows.y * shape) - rows.y + stirling(total) - stirling(size)
        return rising + rows.y * eta - total * jax.nn.softplus(eta + jnp.log(shape))

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        gamma_key, count_key = jax.random.split(key)
        frailty = jax.random.loggamma(gamma_key, 1 / shape, eta.shape) + jnp.log(shape)
        return PoissonLog().simulate(count_key, rows, eta + frailty, shape)

    def constant(self, rows: Rows) -> Array:
        return -gammaln(rows.y + 1)

    def mean(self, eta: Array) -> Array:
        return xp.exp(eta)

    def typical(self, rows: Rows) -> Array:
        return log_rate(rows.y, rows.trials, rows)


class GammaLog(Family):
    """Positive amounts whose mean is `exp(eta)`, and whose variance is `mean² / shape`.

    Example:
        >>> jp.models.Regression("cost ~ treat", jp.families.GammaLog()).ratio
        'mean ratio'
    """

    name, outcome, ratio, shape_name = "gamma", "positive", "mean ratio", "shape"
    is_concave = is_monotone = is_light = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        residual = xp.log(rows.y) - eta
        return shape * (1 + residual - xp.exp(residual)) - stirling(shape)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jnp.exp(eta) * jax.random.gamma(key, shape, eta.shape) / shape

    def constant(self, rows: Rows) -> Array:
        return -jnp.log(rows.y)

    def mean(self, eta: Array) -> Array:
        return xp.exp(eta)

    def typical(self, rows: Rows) -> Array:
        return mean_log(rows, rows.offset)
