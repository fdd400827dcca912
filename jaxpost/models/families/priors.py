"""Priors of a regression. The weak one ignores all units, and the columns' origins."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.gamma import POSITIVE
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI, NormalKernel
from jaxpost.densities.term import Independent, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families.rowwise import pooled
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import always, host_entry
from jaxpost.runtime.module import Module, static
from jaxpost.tables.rows import Rows

if TYPE_CHECKING:
    from jaxpost.tables.coding.powers import Margins, Powers

WIDTH = LOG_SHAPE_SD = 2.5


class CodedStudies(Module):
    """Each study's rows, the current one first, with what is known of their columns."""

    studies: Sequence[Rows]
    names: tuple[str, ...] = static()
    powers: tuple["Powers", ...] = static()
    baselines: int = static()
    """How many of the first columns are known to be intercepts, which add up to 1 in every row."""

    @classmethod
    def of(
        cls, studies: Sequence[Rows], names: tuple[str, ...], powers: tuple["Powers", ...]
    ) -> "CodedStudies":
        return cls(studies, names, powers, intercepts(names))


def intercepts(columns: Sequence[str]) -> int:
    """1 if a formula's columns start with an intercept, and otherwise 0."""
    return int(tuple(columns[:1]) == ("Intercept",))


class Scales(NamedTuple):
    """Those of the current study. Where it does not show one, they are those of all studies."""

    current: Rows
    pooled: Rows
    constant: Array
    """The coefficients that add 1 to every linear predictor, or zeros if none do."""
    margins: "Margins"

    @classmethod
    def of(cls, coded: CodedStudies) -> "Scales":
        from jaxpost.tables.coding.powers import margins  # It loads pandas.

        rows = pooled(coded.studies)
        if coded.baselines:
            constant = 1.0 * (xp.arange(len(coded.names)) < coded.baselines)
        else:  # As in y ~ 0 + arm, other columns may add up to an intercept.
            used = 1.0 * (rows.weight > 0)
            x = used[:, None] * rows.x
            constant = _least_squares(x, used[:, None])[0][:, 0]
            counts = xp.abs(constant) * xp.linalg.norm(x, axis=0) > 1e-6
            exact = xp.all(xp.abs(x @ constant - used) < 1e-8)
            constant = xp.where(exact & counts, constant, 0.0)
        return cls(coded.studies[0], rows, constant, margins(coded.powers))

    @property
    def has_constant(self) -> Array:
        return xp.any(self.constant != 0)

    def level(self, of: Callable[[Rows], Array]) -> Array:
        return xp.where(self.current.weight.sum() > 0, of(self.current), of(self.pooled))

    def spread(self, of: Callable[[Rows], Array]) -> tuple[Array, Array]:
        """The weighted mean and sd along the first axis; with no intercept, 0 and the RMS."""

        def moments(rows: Rows) -> tuple[Array, Array]:
            values, shares = of(rows), _shares(rows)
            mean = self.has_constant * (shares @ values)
            sd = xp.sqrt(shares @ (values - mean) ** 2)
            return mean, xp.where(sd > 1e-13 * xp.abs(mean), sd, 0.0)

        (mean, sd), (pooled_mean, pooled_sd) = moments(self.current), moments(self.pooled)
        mean = xp.where(self.current.weight.sum() > 0, mean, pooled_mean)
        return mean, xp.where(sd > 0, sd, pooled_sd)

    def _unmixing(self) -> Array:
        """T such that `x @ T` has each product less its regression on the terms that divide it.

        A new origin for x adds a multiple of `a` to the column `a:x`, and this takes it out again.
        """
        eye, has_constant = xp.eye(len(self.constant)), self.has_constant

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
        for own, on in (map(np.array, pair) for pair in self.margins):
            slopes, rank = regress(self.current, own, on)
            pooled_slopes, full = regress(self.pooled, own, on)
            slopes = xp.where(full < 0, 0.0, xp.where(rank == full, slopes, pooled_slopes))
            unmixing = unmixing - eye[:, on] @ slopes @ eye[own]
        return unmixing

    def prior(self, typical: Array, unit: Array | float = 1.0) -> GaussianKernel:
        """One sd of a column moves the linear predictor by N(0, (2.5 unit)²).

        At the other columns' means, each intercept is as widely spread around `typical`.
        """
        size, is_baseline = len(self.constant), self.constant != 0
        unmixing = self._unmixing() if self.margins else None
        mean, sd = self.spread(lambda rows: rows.x if unmixing is None else rows.x @ unmixing)
        sd = xp.where(sd > 0, sd, xp.where(mean != 0, xp.abs(mean), 1.0))
        scales = xp.where(is_baseline, 1 / xp.abs(self.constant + ~is_baseline), sd) / (
            WIDTH * unit
        )
        rows = scales[:, None] * (
            xp.eye(size) + xp.outer(self.constant, xp.where(is_baseline, 0.0, mean))
        )
        log_scale = xp.log(scales).sum() - size * LOG_2PI / 2
        rows = rows if unmixing is None else rows @ xp.linalg.inv(unmixing)
        return GaussianKernel(log_scale, rows, self.constant * scales * typical)


def log_rate(events: Array, exposure: Array, rows: Rows) -> Array:
    """Of the whole study, with half an event added."""
    total = rows.weight @ (exposure * xp.exp(rows.offset))
    return xp.log((rows.weight @ events + 0.5) / xp.where(total > 0, total, 1.0))


def mean_log(rows: Rows, less: Array | float = 0.0) -> Array:
    """The mean of `log(y) - less` over the rows whose y is positive."""
    shares = _shares(rows._replace(trials=rows.y > 0))
    return shares @ (xp.log(xp.where(shares > 0, rows.y, 1.0)) - less)


def _shares(rows: Rows) -> Array:
    weights = rows.weight * rows.trials
    return weights / xp.maximum(weights.sum(), 1e-300)


def _least_squares(x: Array, y: Array) -> tuple[Array, Array]:
    """The coefficients of each column of y, and the rank, whatever the units of x."""
    norms = xp.linalg.norm(x, axis=0)
    norms = xp.where(norms > 0, norms, 1.0)
    fit, _, rank, _ = xp.linalg.lstsq(x / norms, y, rcond=1e-12)
    return fit / norms[:, None], rank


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


class ShapePrior(Term):
    """Log-normal around 1. A flat prior would leave a negative binomial's posterior improper."""

    def log_value(self, x: Array) -> Array:
        log_x = jnp.log(x[0])
        return -((log_x / LOG_SHAPE_SD) ** 2 + LOG_2PI) / 2 - log_x - math.log(LOG_SHAPE_SD)

    @property
    def box(self) -> Box:
        return POSITIVE

    @property
    def smooth(self) -> bool:
        return True
