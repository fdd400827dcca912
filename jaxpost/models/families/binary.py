"""Families of events among independent trials. They differ only in their link."""

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, log_ndtr

from jaxpost.errors import JaxpostError
from jaxpost.models.families.family import Family
from jaxpost.models.families.priors import log_rate
from jaxpost.models.families.rowwise import linear_total, over_predictors, quickest_base
from jaxpost.numerics.special import horner, softplus
from jaxpost.runtime.arrays import anywhere, cond, special, xp
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.declarations import withdraw_stale_claims
from jaxpost.tables.rows import Rows

_SHARING = 16
# Below this cumulative hazard, four terms of a series are exact in float64.
_SMALL_HAZARD = 0.05


class Binary(Family):
    """Subclasses implement `probability`, `log_likelihood` or both.

    The one that a class leaves out is derived from the other, and never inherited, so the two
    always have the same link. A `log_likelihood` of its own can stay accurate further out.
    """

    outcome = "binary"

    @classmethod
    def _withdraw_claims(cls) -> None:
        if cls.shape_name:
            raise JaxpostError("A Binary family has a link and no shape. Subclass Family.")
        if Family not in cls.__bases__:
            link = ("probability", "log_likelihood")
            derived = ("simulate", "mean", "constant", "typical")
            withdraw_stale_claims(cls, Binary, about=link, claims=link + derived)
            if cls.probability is Binary.probability and (
                cls.log_likelihood is not Binary.log_likelihood
            ):
                cls.probability = Binary._implied_probability  # type: ignore[method-assign]
        super()._withdraw_claims()

    @abc.abstractmethod
    def probability(self, eta: Array) -> Array:
        """The chance of an event in one trial."""

    def _implied_probability(self, eta: Array) -> Array:
        return jax.nn.sigmoid(self._log_chance(1, 1, eta) - self._log_chance(0, 1, eta))

    def _log_chance(self, events: int, trials: int, eta: Array) -> Array:
        ones = jnp.ones_like(eta)
        rows = Rows(ones[..., None], events * ones, trials * ones, ones, 0 * ones, ones)
        return self.log_likelihood(rows, eta, ones)

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        chance, others = self.probability(eta), rows.trials - rows.y
        # A chance that rounds to 0 or 1 must not spoil the rows that agree with it.
        log_event = jnp.log(jnp.where(rows.y > 0, chance, 1.0))
        return rows.y * log_event + others * jnp.log1p(-jnp.where(others > 0, chance, 0.0))

    def constant(self, rows: Rows) -> Array:
        """The binomial coefficient, unless the chances of two trials add up to 1 without it."""
        total = sum(jnp.exp(self._log_chance(k, 2, jnp.zeros(1))) for k in range(3))
        ways = gammaln(rows.trials + 1) - gammaln(rows.y + 1) - gammaln(rows.trials - rows.y + 1)
        return jnp.where(total < 1 - 1e-9, ways, 0.0)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return jax.random.binomial(key, rows.trials, self.probability(eta))

    def chances(self, x: Values, offset: Values, parameters: Array) -> Array | None:
        if type(self).simulate is not Binary.simulate:
            return None
        return self.probability(x @ parameters + offset)

    def mean(self, eta: Array) -> Array:
        return self.probability(eta)

    def typical(self, rows: Rows) -> Array:
        return xp.zeros(())


class Logit(Binary):
    """Logistic regression: eta is the log odds of an event.

    Example:
        >>> print(jp.families.Logit().probability(0.0))
        0.5
    """

    name, aliases, ratio = "binomial", ("logit", "logistic"), "odds ratio"
    is_concave = is_linear = is_monotone = is_light = gains_in_float32 = True

    def probability(self, eta: Array) -> Array:
        return special.expit(eta)

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return rows.y * eta - rows.trials * softplus(eta)

    def totals(self, rows: Rows, points: Array) -> Array:
        """Where each row counts once or not at all, several rows share one logarithm."""
        counts, base = rows.weight * rows.trials, quickest_base()

        def log_product(powers: Array) -> Array:
            factors = 1 + base.power(powers)
            products = factors.reshape(_SHARING, -1, *powers.shape[1:]).prod(0)
            return xp.log(products).sum(0, points.dtype)

        def softplus_total(powers: Array, _: Array) -> Array:
            def without_overflow() -> Array:
                rest = log_product(xp.maximum(-xp.abs(powers), -70))
                return rest + base.log * xp.maximum(powers, 0).sum(0, points.dtype)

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
            return linear - over_predictors(softplus_total, padded, points, 1 / base.log)

        uneven = anywhere((counts != 0) & (counts != 1))
        return cond(uneven, lambda: Family.totals(self, rows, points), by_products)


class Probit(Binary):
    """The chance of an event is the standard normal cdf of eta.

    Example:
        >>> print(jp.families.Probit().probability(1.96).round(3))
        0.975
    """

    is_concave = is_linear = is_monotone = True

    def probability(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        smaller = log_ndtr(-jnp.where(eta > 0, eta, -eta))
        larger = jnp.log1p(-jnp.exp(smaller))
        likelier = jnp.where(eta > 0, rows.y, rows.trials - rows.y)
        return likelier * larger + (rows.trials - likelier) * smaller


class Cloglog(Binary):
    """The complementary log-log link: the chance of an event is `1 - exp(-exp(eta))`.

    With `offset(log(time))`, it is a constant hazard for events whose times were not recorded.

    Example:
        >>> print(jp.families.Cloglog().probability(0.0).round(3))
        0.632
    """

    ratio = "hazard ratio"
    is_concave = is_linear = is_monotone = is_light = True

    def probability(self, eta: Array) -> Array:
        return -xp.expm1(-xp.exp(eta))

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        others = rows.trials - rows.y
        # With no others the hazard may overflow, though past exp(7) it changes nothing.
        hazard = xp.exp(xp.where((others > 0) | (eta < 7), eta, 7.0))
        is_small = hazard < _SMALL_HAZARD
        small, large = xp.where(is_small, hazard, 0.0), xp.where(is_small, 1.0, hazard)
        series = eta - small / 2 + horner((0, 1 / 24, -1 / 2880, 1 / 181440), small**2)
        return rows.y * xp.where(is_small, series, xp.log1p(-xp.exp(-large))) - others * hazard

    def typical(self, rows: Rows) -> Array:
        """That of a hazard, if an event ends its trial's exposure half way."""
        return log_rate(rows.y, rows.trials - rows.y / 2, rows)
