"""Priors of regression coefficients. The weak one ignores the columns' units and origins."""

from collections.abc import Sequence

import jax
from jax import Array

from jaxpost.arrays import xp
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI, NormalKernel
from jaxpost.densities.term import Independent, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families import Family
from jaxpost.numerics.batching import take
from jaxpost.numerics.boundary import Values, always, host_entry
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.tables.rows import Rows

WIDTH = 2.5


def _weak(studies: Sequence[Rows], baselines: int, typical: Array, unit: Array) -> GaussianKernel:
    """One sd of a column moves the linear predictor by N(0, (2.5 unit)²).

    The first `baselines` columns are intercepts. At the other columns' means, each is as widely
    spread around `typical`. Scales are the current study's, the first; where a column does not
    vary there, they are those of all the studies.
    """
    size = studies[0].x.shape[-1]
    pooled = Rows(*map(xp.concatenate, zip(*studies, strict=True)))
    (mean, sd), (pooled_mean, pooled_sd) = (
        _spread(rows.x, rows.weight * rows.trials, centered=baselines > 0)
        for rows in (studies[0], pooled)
    )
    mean = xp.where(studies[0].weight.sum() > 0, mean, pooled_mean)
    sd = xp.where(sd > 0, sd, xp.where(pooled_sd > 0, pooled_sd, 1.0))
    is_baseline = xp.arange(size) < baselines
    scales = xp.where(is_baseline, 1.0, sd) / (WIDTH * unit)
    rows = scales[:, None] * (
        xp.eye(size) + xp.outer(is_baseline, xp.where(is_baseline, 0.0, mean))
    )
    log_scale = xp.log(scales).sum() - size * LOG_2PI / 2
    return GaussianKernel(log_scale, rows, is_baseline * scales * typical)


def _spread(values: Array, weights: Array, *, centered: bool) -> tuple[Array, Array]:
    """The weighted mean and sd along the first axis; if not `centered`, 0 and the RMS."""
    shares = weights / xp.maximum(weights.sum(), 1e-300)
    mean = centered * (shares @ values)
    sd = xp.sqrt(shares @ (values - mean) ** 2)
    return mean, xp.where(sd > 1e-13 * xp.abs(mean), sd, 0.0)


def on_coefficients(prior: Term, size: int) -> Term:
    """A density of the coefficients. A scalar one, or a batch of one for each, is repeated."""
    if prior.layout == Layout.array(size) and prior.batch_shape == ():
        return prior
    if prior.layout != SCALAR or prior.batch_shape not in ((), (size,)):
        raise JaxpostError(
            f"The prior is for a parameter {prior.layout}, with batch shape {prior.batch_shape}, "
            f"but the model has {size} coefficients. Give a density of them all, or a scalar one."
        )
    if isinstance(prior, NormalKernel):
        return _diagonal(prior, size)
    return Independent(tuple(take(prior, k) if prior.batch_shape else prior for k in range(size)))


@host_entry(always, 1)
def _diagonal(prior: NormalKernel, size: int) -> GaussianKernel:
    log_scale, mean, precision = (xp.broadcast_to(x, size) for x in jax.tree.leaves(prior))
    return GaussianKernel(log_scale.sum(), xp.diag(xp.sqrt(precision)), xp.sqrt(precision) * mean)


@host_entry(always, 2)
def weak_glm(family: Family, studies: Sequence[Rows], baselines: int) -> GaussianKernel:
    return _weak(studies, baselines, family.typical(studies[0]), xp.ones(()))


@host_entry(always, 2)
def weak_gaussian(studies: Sequence[Rows], sigma: Values, baselines: int) -> GaussianKernel:
    """In units of `sigma`, the rough size of a σ that will scale the prior."""
    rows = studies[0]
    mean, sd = _spread(rows.y - rows.offset, rows.weight, centered=baselines > 0)
    sd = xp.where(sd > 0, sd, 1.0)
    return _weak(studies, baselines, mean, xp.where(sigma > 0, sd / sigma, 1.0))
