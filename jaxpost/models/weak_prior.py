"""A weak normal prior on coefficients that does not depend on the columns' units or origins."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI
from jaxpost.tables.rows import Rows

WIDTH = 2.5


def weak_prior(
    studies: Sequence[Rows], baselines: int, typical: Array, unit: Array
) -> GaussianKernel:
    """One sd of a column moves the linear predictor by N(0, (2.5 unit)²).

    The first `baselines` columns are intercepts. At the other columns' means, each is as widely
    spread around `typical`. Scales are the current study's, the first; where a column does not
    vary there, they are those of all the studies.
    """
    size = studies[0].x.shape[-1]
    pooled = Rows(*map(jnp.concatenate, zip(*studies, strict=True)))
    (mean, sd), (pooled_mean, pooled_sd) = (
        spread(rows.x, rows.weight * rows.trials, centered=baselines > 0)
        for rows in (studies[0], pooled)
    )
    mean = jnp.where(studies[0].weight.sum() > 0, mean, pooled_mean)
    sd = jnp.where(sd > 0, sd, jnp.where(pooled_sd > 0, pooled_sd, 1.0))
    is_baseline = jnp.arange(size) < baselines
    scales = jnp.where(is_baseline, 1.0, sd) / (WIDTH * unit)
    rows = scales[:, None] * (
        jnp.eye(size) + jnp.outer(is_baseline, jnp.where(is_baseline, 0.0, mean))
    )
    log_scale = jnp.log(scales).sum() - size * LOG_2PI / 2
    return GaussianKernel(log_scale, rows, is_baseline * scales * typical)


def spread(values: Array, weights: Array, *, centered: bool) -> tuple[Array, Array]:
    """The weighted mean and sd along the first axis; if not `centered`, 0 and the RMS."""
    shares = weights / jnp.maximum(weights.sum(), 1e-300)
    mean = centered * (shares @ values)
    sd = jnp.sqrt(shares @ (values - mean) ** 2)
    return mean, jnp.where(sd > 1e-13 * jnp.abs(mean), sd, 0.0)
