"""Families of times that may be censored on the right."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from jaxpost.densities.normal import LOG_2PI
from jaxpost.densities.term import Independent, Term
from jaxpost.models.families.family import Family
from jaxpost.models.families.priors import CodedStudies, Scales, ShapePrior, log_rate, mean_log
from jaxpost.models.families.rowwise import pooled
from jaxpost.models.summary import require
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.boundary import always, host_entry
from jaxpost.tables.rows import Rows


class ExponentialHazard(Family):
    """Times with the constant hazard `exp(eta)`.

    Example:
        >>> jp.models.Regression("Surv(time, died) ~ treat", jp.families.ExponentialHazard()).ratio
        'hazard ratio'
    """

    name, outcome, ratio = "exponential", "survival", "hazard ratio"
    is_concave = is_linear = is_monotone = is_light = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.event * eta - rows.y * xp.exp(eta)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.exponential(key, eta.shape) * jnp.exp(-eta)

    def typical(self, rows: Rows) -> Array:
        return log_rate(rows.event, rows.y, rows)


class WeibullHazard(Family):
    """Proportional hazards, with the cumulative hazard `exp(eta) time^shape`.

    Example:
        >>> jp.models.Regression("Surv(time, died) ~ treat", jp.families.WeibullHazard()).title
        'Surv(time, died) ~ treat (weibull)'
    """

    name, outcome, ratio, shape_name = "weibull", "survival", "hazard ratio", "shape"
    is_concave = is_monotone = is_light = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        log_time = _log_time(rows)
        log_cumulative = eta + shape * log_time
        log_hazard = log_cumulative + xp.log(shape) - log_time
        return rows.event * log_hazard - (rows.y > 0) * xp.exp(log_cumulative)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return ExponentialHazard().simulate(key, rows, eta, shape) ** (1 / shape)

    def check(self, rows: Rows, label: str) -> Rows:
        return _without_events_at_0(rows, label, "Weibull")

    def shear(self, studies: Sequence[Rows]) -> Array:
        """The regression of log time on the columns, which takes the unit of time out of it."""
        rows = hold(pooled(studies))
        roots = xp.sqrt(rows.weight * (rows.y > 0) * (rows.event + 0.01))
        x = roots[:, None] * rows.x
        norms = xp.linalg.norm(x, axis=0)
        norms = xp.where(norms > 0, norms, np.inf)
        return xp.append(xp.linalg.lstsq(x / norms, roots * _log_time(rows))[0] / norms, 0.0)

    @host_entry(always)
    def weak_prior(self, coded: CodedStudies) -> Term:
        """The intercept is the log cumulative hazard at a time of 1, whatever the unit.

        So the prior is put on that at the data's typical time. With no intercept, the unit is part
        of the model.
        """
        scales = Scales.of(coded)
        log_unit = scales.level(mean_log) * scales.has_constant
        typical = scales.level(lambda rows: log_rate(rows.event, rows.y / xp.exp(log_unit), rows))
        parts = scales.prior(typical), ShapePrior()
        return _AtTypicalTime(parts, xp.append(scales.constant * log_unit, 0.0))


class _AtTypicalTime(Independent):
    """Independent priors of the shape, and of the coefficients for times in another unit."""

    shift: Array

    def log_value(self, x: Array) -> Array:
        return Independent.log_value(self, x + self.shift * x[-1])


class LogNormalTime(Family):
    """Accelerated failure times, as in R's `survreg`: log time is normal, mean eta and sd `sigma`.

    A positive coefficient lengthens the times, where in the hazard families it shortens them.

    Example:
        >>> jp.models.Regression("Surv(time, died) ~ treat", jp.families.LogNormalTime()).ratio
        'time ratio'
    """

    name, aliases = "lognormal", ("log_normal",)
    outcome, ratio, shape_name = "survival", "time ratio", "sigma"
    is_concave = is_monotone = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        z = (_log_time(rows) - eta) / shape
        log_survival = log_ndtr(-jnp.where(rows.event > 0, 0.0, z))
        return jnp.where(rows.event > 0, -(z**2) / 2 - jnp.log(shape), (rows.y > 0) * log_survival)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jnp.exp(eta + shape * jax.random.normal(key, eta.shape))

    def constant(self, rows: Rows) -> Array:
        return -rows.event * (_log_time(rows) + LOG_2PI / 2)

    def typical(self, rows: Rows) -> Array:
        return mean_log(rows, rows.offset)

    def check(self, rows: Rows, label: str) -> Rows:
        return _without_events_at_0(rows, label, "log-normal")


def _log_time(rows: Rows) -> Array:
    """0 for a row that is censored at once."""
    return xp.log(xp.where(rows.y > 0, rows.y, 1.0))


def _without_events_at_0(rows: Rows, label: str, distribution: str) -> Rows:
    message = (
        f"The {label} has an event at time 0, which a {distribution} cannot fit. Give such rows "
        "half the smallest recorded time, or use the piecewise_exponential family."
    )
    return rows._replace(y=require(rows.y, (rows.y > 0) | (rows.event * rows.weight == 0), message))
