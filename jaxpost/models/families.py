"""Regression families: the likelihood of the rows, given their linear predictors."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, log_ndtr, ndtr
from jax.typing import DTypeLike

from jaxpost.numerics.special import softplus, stirling
from jaxpost.runtime.arrays import anywhere, cond, on_host, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map, take
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.module import Module
from jaxpost.tables.rows import Outcome, Rows

_SHARING = 16
TO_BASE_2 = 1 / math.log(2)


class Family(Module, abc.ABC):
    """`eta` is the linear predictor, offset included. `shape` is a positive parameter, if any."""

    outcome: ClassVar[Outcome]
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called."""
    shape_name: ClassVar[str | None] = None
    is_light: ClassVar[bool] = True
    """Whether `log_likelihood` is so few steps that it runs well in NumPy."""
    gains_in_float32: ClassVar[bool] = False
    """Whether `totals` is quicker if the design is in float32."""

    @abc.abstractmethod
    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        """Of each row, apart from `constant`."""

    @abc.abstractmethod
    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        """Outcomes; for survival, times without censoring."""

    def totals(self, rows: Rows, points: Array) -> Array:
        """The weighted sum of `log_likelihood` at each point, where no derivative is needed."""
        rows = in_precision(rows, points.dtype)
        return over_predictors(
            lambda eta, x: self.log_likelihood(rows, eta.T, x[..., -1:]) @ rows.weight, rows, points
        )

    def constant(self, rows: Rows) -> Array:
        return jnp.zeros_like(rows.y)

    def shear(self, studies: Sequence[Rows]) -> Values | None:
        """See `Term.shear`."""
        return None

    def typical(self, rows: Rows) -> Array:
        """A linear predictor, less the offset, that suits the whole study."""
        return xp.zeros(())


def in_precision(rows: Rows, dtype: DTypeLike) -> Rows:
    return rows._replace(x=rows.x.astype(dtype))


def over_predictors(
    fn: Callable[[Array, Array], Array], rows: Rows, points: Array, factor: float = 1.0
) -> Array:
    """`fn(factor * eta, points)` in blocks, in the design's precision, with eta's rows first."""
    design = xp.column_stack([rows.offset, rows.x]) * factor
    extended = xp.vstack([xp.ones(len(points), points.dtype), points.T])
    design, extended = design.astype(rows.x.dtype), extended.astype(rows.x.dtype).T
    # A block that stays in the cache is several times as quick in NumPy.
    cost = len(design) * (design.dtype.itemsize if on_host() else 1)
    return blocked_map(
        lambda x: fn(design @ x.T[: design.shape[1]], x[..., 1:]),
        extended,
        cost,
        wide=True,
        as_written=True,
    )


def linear_total(counts: Array, rows: Rows, points: Array) -> Array:
    """`counts @ eta` at each point."""
    return points[:, : rows.x.shape[1]] @ (counts @ rows.x) + counts @ rows.offset


def _log_rate(events: Array, exposure: Array, rows: Rows) -> Array:
    total = rows.weight @ (exposure * xp.exp(rows.offset))
    return xp.log((rows.weight @ events + 0.5) / xp.where(total > 0, total, 1.0))


class Logit(Family):
    outcome, ratio = "binary", "odds ratio"
    gains_in_float32 = True

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.y * eta - rows.trials * softplus(eta)

    def totals(self, rows: Rows, points: Array) -> Array:
        """Where each row counts once or not at all, several rows share one logarithm."""
        counts = rows.weight * rows.trials

        def log_product(powers: Array) -> Array:
            factors = 1 + xp.exp2(powers)
            products = factors.reshape(_SHARING, -1, *powers.shape[1:]).prod(0)
            return xp.log(products).sum(0, points.dtype)

        def softplus_total(powers: Array, _: Array) -> Array:
            def without_overflow() -> Array:
                rest = log_product(xp.maximum(-xp.abs(powers), -70))
                return rest + math.log(2) * xp.maximum(powers, 0).sum(0, points.dtype)

            total = log_product(powers)
            return cond(anywhere(xp.isinf(total)), without_overflow, lambda: total)

        def by_products() -> Array:
            index = np.arange(len(counts) + -len(counts) % _SHARING)
            padded = take(rows, index % len(counts))
            absent = (index >= len(counts)) | (padded.weight * padded.trials == 0)
            padded = padded._replace(
                x=xp.where(absent[:, None], 0, padded.x),
                offset=xp.where(absent, -50, padded.offset),
            )
            linear = linear_total(rows.y * rows.weight, rows, points)
            return linear - over_predictors(softplus_total, padded, points, TO_BASE_2)

        uneven = anywhere((counts != 0) & (counts != 1))
        return cond(uneven, lambda: Family.totals(self, rows, points), by_products)

    def probability(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def constant(self, rows: Rows) -> Array:
        return gammaln(rows.trials + 1) - gammaln(rows.y + 1) - gammaln(rows.trials - rows.y + 1)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.binomial(key, rows.trials, self.probability(eta))


class Probit(Logit):
    ratio = None  # type: ignore[assignment]
    is_light, gains_in_float32, totals = False, False, Family.totals

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        smaller = log_ndtr(-jnp.where(eta > 0, eta, -eta))
        larger = jnp.log1p(-jnp.exp(smaller))
        likelier = jnp.where(eta > 0, rows.y, rows.trials - rows.y)
        return likelier * larger + (rows.trials - likelier) * smaller

    def probability(self, eta: Array) -> Array:
        return ndtr(eta)


class Poisson(Family):
    outcome, ratio = "count", "rate ratio"

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.y * eta - xp.exp(eta)

    def constant(self, rows: Rows) -> Array:
        return -gammaln(rows.y + 1)

    def typical(self, rows: Rows) -> Array:
        return _log_rate(rows.y, rows.trials, rows)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.poisson(key, jnp.exp(eta)) * 1.0


class NegativeBinomial(Poisson):
    """The variance is `mean + dispersion mean²`."""

    shape_name, is_light = "dispersion", False

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        size = 1 / shape
        # log Γ(y + size) - log Γ(size) - y log size, in a form that tends to 0 as the size grows.
        total = rows.y + size
        rising = total * jnp.log1p(rows.y * shape) - rows.y + stirling(total) - stirling(size)
        return rising + rows.y * eta - total * jax.nn.softplus(eta + jnp.log(shape))

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        gamma_key, count_key = jax.random.split(key)
        frailty = jax.random.loggamma(gamma_key, 1 / shape, eta.shape) + jnp.log(shape)
        return super().simulate(count_key, rows, eta + frailty, shape)


class Gamma(Family):
    """With a log link."""

    outcome, ratio, shape_name = "positive", "mean ratio", "shape"

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        residual = xp.log(rows.y) - eta
        return shape * (1 + residual - xp.exp(residual)) - stirling(shape)

    def constant(self, rows: Rows) -> Array:
        return -jnp.log(rows.y)

    def typical(self, rows: Rows) -> Array:
        return rows.weight @ (xp.log(rows.y) - rows.offset) / xp.maximum(rows.weight.sum(), 1e-300)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jnp.exp(eta) * jax.random.gamma(key, shape, eta.shape) / shape


class Exponential(Family):
    """The hazard is `exp(eta)`."""

    outcome, ratio = "survival", "hazard ratio"

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.event * eta - rows.y * xp.exp(eta)

    def typical(self, rows: Rows) -> Array:
        return _log_rate(rows.event, rows.y, rows)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.exponential(key, eta.shape) * jnp.exp(-eta)


class Weibull(Exponential):
    """The cumulative hazard is `exp(eta) time^shape`."""

    shape_name = "shape"

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        log_time = xp.log(xp.where(rows.y > 0, rows.y, 1.0))
        log_cumulative = eta + shape * log_time
        log_hazard = log_cumulative + xp.log(shape) - log_time
        return rows.event * log_hazard - (rows.y > 0) * xp.exp(log_cumulative)

    def shear(self, studies: Sequence[Rows]) -> Values:
        """The regression of log time on the columns, which takes the unit of time out of it."""
        rows = hold(Rows(*map(xp.concatenate, zip(*studies, strict=True))))
        roots = xp.sqrt(rows.weight * (rows.y > 0) * (rows.event + 0.01))
        x, log_time = roots[:, None] * rows.x, xp.log(xp.where(rows.y > 0, rows.y, 1.0))
        norms = xp.linalg.norm(x, axis=0)
        norms = xp.where(norms > 0, norms, np.inf)
        return xp.append(xp.linalg.lstsq(x / norms, roots * log_time)[0] / norms, 0.0)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return super().simulate(key, rows, eta, shape) ** (1 / shape)


FAMILIES: dict[str, Family] = {
    "binomial": Logit(),
    "logit": Logit(),
    "logistic": Logit(),
    "probit": Probit(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "exponential": Exponential(),
    "weibull": Weibull(),
    "piecewise_exponential": Exponential(),
}
