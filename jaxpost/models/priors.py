"""Priors of regression coefficients. The weak one ignores all units, and the columns' origins."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI, NormalKernel
from jaxpost.densities.term import Independent, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families import Family, Weibull
from jaxpost.models.glm import ShapePrior
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import Values, always, host_entry
from jaxpost.tables.rows import Rows

if TYPE_CHECKING:
    from jaxpost.tables.powers import Margins

WIDTH = 2.5


class Columns(NamedTuple):
    """What the weak prior needs to know of a design's columns, besides their values."""

    baselines: int
    """How many of the first are known to be intercepts, which add up to 1 in every row."""
    margins: "Margins"


class _Sample(NamedTuple):
    """Scales are the current study's. Where it does not show one, they are those of all studies."""

    current: Rows
    pooled: Rows
    constant: Array
    """The coefficients that add 1 to every linear predictor, or zeros if none do."""

    @classmethod
    def of(cls, studies: Sequence[Rows], baselines: int) -> "_Sample":
        pooled = Rows(*map(xp.concatenate, zip(*studies, strict=True)))
        if baselines:
            return cls(studies[0], pooled, 1.0 * (xp.arange(pooled.x.shape[-1]) < baselines))
        # As in y ~ 0 + arm, other columns may add up to an intercept.
        used = 1.0 * (pooled.weight > 0)
        x = used[:, None] * pooled.x
        constant = _least_squares(x, used[:, None])[0][:, 0]
        counts = xp.abs(constant) * xp.linalg.norm(x, axis=0) > 1e-6
        exact = xp.all(xp.abs(x @ constant - used) < 1e-8)
        return cls(studies[0], pooled, xp.where(exact & counts, constant, 0.0))

    def level(self, of: Callable[[Rows], Array]) -> Array:
        return xp.where(self.current.weight.sum() > 0, of(self.current), of(self.pooled))

    def spread(self, of: Callable[[Rows], Array]) -> tuple[Array, Array]:
        """The weighted mean and sd along the first axis; with no intercept, 0 and the RMS."""

        def moments(rows: Rows) -> tuple[Array, Array]:
            values, shares = of(rows), _shares(rows)
            mean = xp.any(self.constant != 0) * (shares @ values)
            sd = xp.sqrt(shares @ (values - mean) ** 2)
            return mean, xp.where(sd > 1e-13 * xp.abs(mean), sd, 0.0)

        (mean, sd), (pooled_mean, pooled_sd) = moments(self.current), moments(self.pooled)
        mean = xp.where(self.current.weight.sum() > 0, mean, pooled_mean)
        return mean, xp.where(sd > 0, sd, pooled_sd)

    def unmixing(self, margins: "Margins") -> Array:
        """T such that `x @ T` has each product less its regression on the terms that divide it.

        A new origin for x adds a multiple of `a` to the column `a:x`, and this takes it out again.
        """
        eye, has_constant = xp.eye(len(self.constant)), xp.any(self.constant != 0)

        def regress(rows: Rows, own: np.ndarray, on: np.ndarray) -> tuple[Array, Array]:
            shares = _shares(rows)
            y, x = (
                xp.sqrt(shares)[:, None] * (z - has_constant * (shares @ z))
                for z in (rows.x[:, own], rows.x[:, on])
            )
            slopes, rank = _least_squares(x, y)
            left = xp.linalg.norm(y - x @ slopes, axis=0) > 1e-11 * xp.linalg.norm(y, axis=0)
            return slopes, xp.where(left, rank, -1)

        unmixing = eye
        for own, on in (map(np.array, pair) for pair in margins):
            (slopes, rank), (pooled, full) = (regress(rows, own, on) for rows in self[:2])
            slopes = xp.where(full < 0, 0.0, xp.where(rank == full, slopes, pooled))
            unmixing = unmixing - eye[:, on] @ slopes @ eye[own]
        return unmixing


def _shares(rows: Rows) -> Array:
    weights = rows.weight * rows.trials
    return weights / xp.maximum(weights.sum(), 1e-300)


def _least_squares(x: Array, y: Array) -> tuple[Array, Array]:
    """The coefficients of each column of y, and the rank, whatever the units of x."""
    norms = xp.linalg.norm(x, axis=0)
    norms = xp.where(norms > 0, norms, 1.0)
    fit, _, rank, _ = xp.linalg.lstsq(x / norms, y, rcond=1e-12)
    return fit / norms[:, None], rank


def _weak(sample: _Sample, margins: "Margins", typical: Array, unit: Array) -> GaussianKernel:
    """One sd of a column moves the linear predictor by N(0, (2.5 unit)²).

    At the other columns' means, each intercept is as widely spread around `typical`.
    """
    size, is_baseline = len(sample.constant), sample.constant != 0
    unmixing = sample.unmixing(margins) if margins else None
    mean, sd = sample.spread(lambda rows: rows.x if unmixing is None else rows.x @ unmixing)
    sd = xp.where(sd > 0, sd, xp.where(mean != 0, xp.abs(mean), 1.0))
    scales = xp.where(is_baseline, 1 / xp.abs(sample.constant + ~is_baseline), sd) / (WIDTH * unit)
    rows = scales[:, None] * (
        xp.eye(size) + xp.outer(sample.constant, xp.where(is_baseline, 0.0, mean))
    )
    log_scale = xp.log(scales).sum() - size * LOG_2PI / 2
    rows = rows if unmixing is None else rows @ xp.linalg.inv(unmixing)
    return GaussianKernel(log_scale, rows, sample.constant * scales * typical)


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
def weak_glm(family: Family, studies: Sequence[Rows], columns: Columns) -> Term:
    """Of the coefficients, and of any shape."""
    sample, one = _Sample.of(studies, columns.baselines), xp.ones(())
    if not isinstance(family, Weibull):
        return with_shape(family, _weak(sample, columns.margins, sample.level(family.typical), one))
    # A Weibull's intercept is the log cumulative hazard at a time of 1, whatever the unit. So the
    # prior is put on that at the data's typical time. With no intercept, the unit is the model's.
    log_time = sample.level(_mean_log_time) * xp.any(sample.constant != 0)
    typical = sample.level(lambda rows: family.typical(rows._replace(y=rows.y / xp.exp(log_time))))
    parts = _weak(sample, columns.margins, typical, one), ShapePrior()
    return _AtTypicalTime(parts, xp.append(sample.constant * log_time, 0.0))


def with_shape(family: Family, coefficients: Term) -> Term:
    return Independent((coefficients, ShapePrior())) if family.shape_name else coefficients


def _mean_log_time(rows: Rows) -> Array:
    shares = _shares(rows._replace(trials=rows.y > 0))
    return shares @ xp.log(xp.where(shares > 0, rows.y, 1.0))


class _AtTypicalTime(Independent):
    """Independent priors of the shape, and of the coefficients for times in another unit."""

    shift: Array

    def log_value(self, x: Array) -> Array:
        return Independent.log_value(self, x + self.shift * x[-1])


@host_entry(always, 3)
def weak_gaussian(
    studies: Sequence[Rows], sigma: Values, fallback: Values, columns: Columns
) -> GaussianKernel:
    """In units of `sigma`, the rough size of a σ that will scale the prior.

    `fallback` stands for the sd of an outcome that never varies.
    """
    sample = _Sample.of(studies, columns.baselines)
    mean, sd = sample.spread(lambda rows: rows.y - rows.offset)
    sd = xp.where(sd > 0, sd, fallback)
    return _weak(sample, columns.margins, mean, xp.where(sigma > 0, sd / sigma, 1.0))
