"""Finite mixtures, which are the posteriors of rules that average over weights."""

import functools
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, HasMarginals
from jaxpost.densities.parametric import Parametric
from jaxpost.densities.term import Term
from jaxpost.numerics.bounds import Box, with_extreme_quantiles
from jaxpost.numerics.laplace import Surface, climb, polish
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.newton import implicit, invert
from jaxpost.numerics.tails import LogCdf, rough_score, search
from jaxpost.runtime.arrays import extremes, log_sum_exp, on_host, xp
from jaxpost.runtime.autodiff import hold, taylor
from jaxpost.runtime.batching import Shape, broadcast_batch, map_batch, pad_batch, take
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.runtime.module import static
from jaxpost.runtime.staging import Staged

T = TypeVar("T")

_FEW = 4


class Mixture(Distribution):
    """A mixture over the last batch axis of `components`, with the given `probabilities`."""

    probabilities: Array
    components: Distribution

    @property
    def layout(self) -> Layout:
        return self.components.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[:-1]

    def __repr__(self) -> str:
        return f"Mixture(batch_shape={self.batch_shape}, {self.probabilities.shape[-1]} components)"

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return self.components._suits_host((*np.broadcast_shapes(self.batch_shape, shape), 1))

    def _mix(self, values: Array, event_ndim: int = 1) -> Array:
        shares = self.probabilities.reshape(self.probabilities.shape + (1,) * event_ndim)
        return _mix(shares, values, -1 - event_ndim)

    def _is_valid(self) -> Array:
        return ~xp.isnan(_reduce(xp.add, self.probabilities, -1))

    def _mean_and_sd(self) -> tuple[Array, Array]:
        means, sds = self.components._mean_and_sd()
        mean = self._mix(means)
        return mean, xp.sqrt(self._mix(sds**2 + (means - mean[..., None, :]) ** 2))

    def _cov(self) -> Array:
        means = self.components._mean_and_sd()[0]
        gaps = means - self._mix(means)[..., None, :]
        return self._mix(self.components._cov() + gaps[..., None] * gaps[..., None, :], 2)

    def _cdf(self, x: Array) -> Array:
        return self._mix(self.components._cdf(x[..., None, :]))

    def _quantile(self, q: Array) -> Array:
        if not isinstance(self.components, Parametric):
            return self._quantile_between_components(q)
        given, count = (self.probabilities, self.components, q), self.probabilities.shape[-1]
        if count <= _FEW or on_host():
            return _quantile_from_moments(*given)
        shapes = [self.batch_shape, self.components.batch_shape[:-1], q.shape[:-1]]
        cost = ELEMENT_COST * count * self.layout.size
        return map_batch(_quantile_from_moments, given, shapes, cost)

    def _quantile_between_components(self, q: Array) -> Array:
        """A cdf on nodes may have steps and ends, so its components' quantiles bracket it."""
        inside = (q > 0) & (q < 1)
        marginals = self.components._marginals()
        levels = xp.stack(xp.broadcast_arrays(q, 0.25, 0.75, self.probabilities[..., :1])[:3])
        own, lower, upper = hold(marginals._quantile(levels[..., None, :]))
        own, spreads = xp.where(self.probabilities[..., None] > 0, own, np.nan), upper - lower
        low, high = extremes(own, -2)
        start = hold(self._mix(own))
        narrowest = extremes(xp.where(self.probabilities[..., None] > 0, spreads, np.nan), -2)[0]
        unit = xp.where(inside & (narrowest > 0), narrowest, 1e-9 * (1 + xp.abs(start)))

        def excess(given: tuple[Mixture, HasMarginals, Array], u: Array) -> Array:
            mixture, marginals, q = given
            value = mixture._mix(marginals._cdf((start + unit * u)[..., None, :])) - q
            return xp.where(inside, value, u)

        given = (self, marginals, q)
        bounds = {"low": (low - start) / unit - 1e-3, "high": (high - start) / unit + 1e-3}
        root = invert(excess, given, xp.zeros_like(start), **bounds)
        return xp.where(inside, start + unit * root, xp.where(q > 0, high, low))

    def _log_prob(self, x: Array) -> Array:
        return _log_sum(self.components._log_prob(x[..., None, :]), self.probabilities)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        def laplace(term: _MixtureTerm, modes: Array, sds: Array) -> tuple[Array, Array]:
            fixed = hold(term)
            best = xp.argmax(xp.nan_to_num(jax.vmap(fixed.log_value)(modes), nan=-np.inf))
            scale = xp.diag(xp.nan_to_num(sds[best], nan=1.0))
            peak = climb(Surface.of(fixed.log_value), modes[best][None], scale[None], smooth=False)
            mode, cov = polish(Surface.of(term.log_value), take(peak, 0))
            return mode, xp.sqrt(xp.diag(cov))

        own = self.components.batch_shape[:-1]
        trees = [self._term(), *hold(self.components._mode_and_wald_sd())]
        return map_batch(laplace, trees, [self.batch_shape, own, own])

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._sample_jointly(key, shape)[..., : self.layout.size]

    def _sample_jointly(self, key: Array, shape: tuple[int, ...]) -> Array:
        pick_key, draw_key = jax.random.split(key)
        picks = jax.random.categorical(
            pick_key, xp.log(self.probabilities), shape=shape + self.batch_shape
        )
        return self.components._sample_picks(draw_key, shape, picks)

    def _expect(self, fn: Staged) -> object:
        ndim = len(self.components.batch_shape)
        return jax.tree.map(lambda y: self._mix(y, y.ndim - ndim), self.components._expect(fn))

    def _term(self) -> "_MixtureTerm":
        shape = self.probabilities.shape
        parts = broadcast_batch(self.components._term(), self.components.batch_shape, shape)
        return _MixtureTerm(self.probabilities, parts, self.layout)


class _MixtureTerm(Term):
    probabilities: Array
    parts: Term
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        return _log_sum(jax.vmap(lambda part: part.log_value(x))(self.parts), self.probabilities)

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[:-1]

    @property
    def bounded(self) -> bool:
        return self.parts.bounded

    @property
    def box(self) -> Box | None:
        return take(self.parts, 0).box

    @property
    def starts(self) -> Array:
        heaviest = xp.argsort(-self.probabilities)[:2]
        starts = (take(self.parts, index).starts for index in heaviest)
        return xp.concatenate([points for points in starts if points is not None])

    @property
    def cost(self) -> int:
        return self.probabilities.shape[-1] * max(self.parts.cost, 1)


def _quantile_from_moments(probabilities: Array, components: Parametric, q: Array) -> Array:
    """For smooth components: search their cdfs, starting from a normal with the same moments."""
    ndim = max(probabilities.ndim, len(components.batch_shape), q.ndim)

    def components_first(tree: T, shape: Shape) -> T:
        return jax.tree.map(lambda x: xp.moveaxis(x, ndim - 1, 0), pad_batch(tree, shape, ndim))

    shares = components_first(probabilities, probabilities.shape)[..., None]
    parts = components_first(components, components.batch_shape)
    inside, box = (q > 0) & (q < 1), components._box()
    level, constrain = xp.where(inside, q, 0.5), (lambda z: z) if box is None else box.constrain

    def mix(values: Array) -> Array:
        return _mix(hold(shares), values, 0)

    centers, widths = hold(parts)._bulk()
    center = mix(centers)
    width = xp.sqrt(mix(widths**2 + (centers - center) ** 2))
    narrowest = _reduce(xp.minimum, xp.where(shares > 1e-12, hold(widths), np.inf), 0)
    # Beside a bound, the density turns within a few units however wide it is.
    unit = width if box is None else xp.minimum(width, 1.0)
    step = xp.minimum(narrowest, unit)

    def describe(z: Array) -> LogCdf:
        each = taylor(lambda u: hold(parts)._cdf(constrain(z + step * u)), xp.zeros_like(z))
        area, density, slope = (mix(y) / step**order for order, y in enumerate(each))
        area = xp.minimum(area, 1.0)
        logs = xp.log(area), xp.log1p(-area), xp.log(density)
        return LogCdf(*logs, slope / density, 1 / width**2)

    start = center + width * rough_score(hold(level))
    root = search(describe, hold(level), start, unit, finest=xp.minimum(narrowest / unit, 1.0))
    x = constrain(implicit(lambda z: _mix(shares, parts._cdf(constrain(z)), 0) - level, root))
    return with_extreme_quantiles(x, q, box)


def _mix(shares: Array, values: Array, axis: int) -> Array:
    absent = (shares == 0) & ~xp.isfinite(values)
    return _reduce(xp.add, shares * xp.where(absent, 0.0, values), axis)


def _reduce(combine: Any, values: Array, axis: int) -> Array:
    """XLA reduces a short axis slowly, and does not fuse it with what comes before."""
    if values.shape[axis] > _FEW:
        return combine.reduce(values, axis, initial=np.inf if combine is xp.minimum else 0.0)
    return functools.reduce(combine, xp.moveaxis(values, axis, 0))


def _log_sum(log_values: Array, probabilities: Array) -> Array:
    present = probabilities > 0
    log_shares = xp.log(xp.where(present, probabilities, 1.0))
    return log_sum_exp(xp.where(present, log_values + log_shares, -np.inf), -1)
