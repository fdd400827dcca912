"""The posterior of a numerical engine: a family and the weights of its terms."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, where_massive
from jaxpost.densities.marginals import Marginals
from jaxpost.densities.spectral import SmoothMarginals
from jaxpost.densities.term import Term
from jaxpost.engines.evaluation import in_fixed_lengths
from jaxpost.engines.family import WeightLine
from jaxpost.engines.node_family import NodeFamily
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.tabulation import Pace, is_worth_a_table, table_of
from jaxpost.numerics.chebyshev import Sample
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import cond, on_host, xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import Nest, blocked_map, map_batch, reshape_batch, sweep
from jaxpost.runtime.boundary import entry, lazy
from jaxpost.runtime.module import Module, static
from jaxpost.runtime.staging import Staged

T = TypeVar("T")
Given = TypeVar("Given")

Summary = Callable[[NodeFamily, Array, Given], tuple[Array, Array]]
"""Of one member: a value, and the scale against which its accuracy is judged."""

_MAX_TABULATED, _MAX_KEPT = 4096, 2**22


class NodePosterior(Distribution):
    """Densities proportional to exp(Σ w T). Long sweeps are summarized from a table."""

    family: NodeFamily
    weights: Array
    along: tuple[WeightLine, Array] | None

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def __repr__(self) -> str:
        return f"Posterior(batch_shape={self.batch_shape}, parameter {self.layout})"

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return self.family._suits_host(np.broadcast_shapes(self.batch_shape, shape))

    def _always_on_host(self) -> bool:
        return self._suits_host()

    def _is_valid(self) -> Array:
        return ~xp.isnan(self.weights).any(-1)

    def _each(self, fn: Callable[[NodeFamily, Array, Given], T], extra: Given) -> T:
        """`fn(family, weights, extra)` for each member. `extra` has this batch shape."""
        cost = self.family.cost

        def members(family: NodeFamily, given: tuple[Array, Given]) -> T:
            return blocked_map(lambda one: fn(family, *one), given, cost)

        given = (xp.nan_to_num(self.weights, nan=1.0), extra)
        return sweep(members, self.family, self.family.batch_shape, given, self.batch_shape, cost)

    def _summarize(
        self, fn: Summary[Given], shared: Given, *, roughness: float | None = None
    ) -> Array:
        """Like `_each`, for a function of the weights that is smooth up to a `roughness`."""
        family, count = self.family, math.prod(self.batch_shape)

        def directly() -> Array:
            return self._each(lambda family, weights, _: fn(family, weights, shared)[0], None)

        if self.along is None or not is_worth_a_table(
            family, count // math.prod(family.batch_shape)
        ):
            return directly()
        noise = roughness or (family.tolerance / 2 if family.follows else 0.0)
        line, t = self.along

        def members(given: tuple[NodeFamily, WeightLine], t: Array) -> Array:
            family, line = given
            shapes, pace = [], hold(family).pace(*hold((line, t)))

            def sample(
                parameters: tuple[NodeFamily, WeightLine, Given, Pace | None], x: Array
            ) -> Sample:
                family, line, shared, pace = parameters
                x = xp.minimum(pace.inverse(x), 1.0) if pace else x
                value, scale = fn(family, line.at(x, 1 - x), shared)
                shapes.append(value.shape)
                scale = xp.broadcast_to(hold(scale), value.shape).ravel()
                return Sample(value.ravel(), scale * family.precision, scale * noise)

            x = pace(t) if pace else t
            x = graft(xp.minimum(x, 1.0), lambda: x)
            values = table_of(sample, (*given, shared, pace), self.family, x, paced=bool(pace))(x)[
                0
            ]
            return values.reshape(len(t), *shapes[0])

        values = sweep(
            members, (family, line), family.batch_shape, t, self.batch_shape, family.cost
        )
        if family.follows or not roughness:
            return values
        # On a coarse or a discrete grid, quantiles have a kink or a jump at every node.
        unresolved = xp.isnan(values).reshape(*self.batch_shape, -1).any(-1) & self._is_valid()
        return cond(unresolved.any(), directly, lambda: values)

    def _at(self, fn: Summary[Array], x: Array, *, roughness: float) -> Array:
        """`fn(family, weights, many x)`, where x has a trailing axis and broadcasts."""
        nest = Nest(self.batch_shape, x.shape[:-1])
        padded = (1,) * (len(nest.shape) - x.ndim + 1) + x.shape[:-1]
        same_for_all = all(1 in pair for pair in zip(padded, nest.outer, strict=True))
        if same_for_all and x.size <= _MAX_TABULATED:
            y = self._summarize(fn, x.reshape(-1, x.shape[-1]), roughness=roughness)
        else:
            each = reshape_batch(nest.split(x, 1), (0,), self.batch_shape)
            y = self._each(lambda *given: fn(*given)[0], each)
        return nest.join(reshape_batch(y, self.batch_shape, nest.sizes[:1]))

    def _on_nodes(
        self, fn: Callable[[Nodes, Array, Given], tuple[Array, Array]], shared: Given
    ) -> Array:
        """`_summarize`, for a function of the nodes and of the weights."""

        def summary(family: NodeFamily, weights: Array, shared: Given) -> tuple[Array, Array]:
            return family.on_nodes(weights, lambda nodes: fn(nodes, weights, shared))

        return self._summarize(summary, shared)

    def _missed(self, nodes: Nodes, weights: Array, mass: Array) -> tuple[Array, Array]:
        """The corrections to the mean and the covariance. Kept marginals have them already."""
        kept = self._kept_marginals.get(weights.tobytes()) if on_host() else None
        return nodes.missed(mass, getattr(kept, "missed", None))

    def _mean_and_sd(self) -> tuple[Array, Array]:
        def moments(nodes: Nodes, weights: Array, _: None) -> tuple[Array, Array]:
            mass = nodes.normalize(weights)[1]
            mean, deviations = nodes.deviations(mass)
            of_mean, of_cov = self._missed(nodes, weights, mass)
            sd = scale = xp.sqrt(deviations**2 @ mass + xp.diag(of_cov))
            mean = mean + of_mean
            if nodes.reaches_far:
                mean = xp.where(nodes.diverges(mass * deviations), np.nan, mean)
                sd = xp.where(nodes.diverges(mass * deviations**2), np.inf, sd)
                scale = xp.abs(deviations) @ mass
            unsettled = hold(nodes).out_of_reach(hold(mass))
            return xp.where(unsettled, np.nan, xp.stack([mean, sd])), scale

        return _unstack(self._on_nodes(moments, None))

    def _cov(self) -> Array:
        def covariance(nodes: Nodes, weights: Array, _: None) -> tuple[Array, Array]:
            mass = nodes.normalize(weights)[1]
            deviations = nodes.deviations(mass)[1]
            cov = (deviations * mass) @ deviations.T + self._missed(nodes, weights, mass)[1]
            variance = xp.where(nodes.diverges(mass * deviations**2), np.inf, xp.diag(cov))
            variance = xp.where(hold(nodes).out_of_reach(hold(mass)), np.nan, variance)
            scale = xp.sqrt(xp.outer(variance, variance))
            absent = xp.where(xp.eye(len(cov), dtype=bool), scale, np.nan)
            return xp.where(xp.isfinite(scale), cov, absent), scale

        return self._on_nodes(covariance, None)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        def laplace(family: NodeFamily, weights: Array, _: None) -> Array:
            mode, covariance = family.mode(weights)
            return xp.stack([mode, xp.sqrt(xp.diag(covariance))])

        # The mode can jump from one peak to another, so it is never tabulated.
        return _unstack(self._each(laplace, None))

    @lazy
    def _kept_marginals(self) -> dict[bytes, Marginals | SmoothMarginals]:
        return {}

    def _marginals_of(self, family: NodeFamily, weights: Array) -> Marginals | SmoothMarginals:
        """Intervals and probabilities are found at the same weights, so the host keeps these."""
        if not on_host() or math.prod(self.family.batch_shape) > 1:
            return family.marginals(weights)
        kept, key = self._kept_marginals, weights.tobytes()
        found = kept.get(key) or family.marginals(weights)
        if len(kept) * sum(np.size(x) for x in jax.tree.leaves(found)) < _MAX_KEPT:
            kept[key] = found
        return found

    def _cdf(self, x: Array) -> Array:
        def cdf(family: NodeFamily, weights: Array, x: Array) -> tuple[Array, Array]:
            return self._marginals_of(family, weights).cdf(x), xp.ones(())

        return xp.clip(self._at(cdf, x, roughness=self.family.roughness / 8), -1e-300, 1 + 1e-15)

    def _marginals(self) -> "_BatchOfMarginals":
        return _BatchOfMarginals(
            self._each(lambda family, w, _: self._marginals_of(family, w).stackable(), None),
            self.batch_shape,
        )

    def _quantile(self, q: Array) -> Array:
        def quantile(family: NodeFamily, weights: Array, q: Array) -> tuple[Array, Array]:
            quartiles = xp.broadcast_to(xp.array([[0.25], [0.75]]), (2, q.shape[-1]))
            values = self._marginals_of(family, weights).quantile(xp.concatenate([q, quartiles]))
            # In a tail, a quantile can move further for the same error in probability.
            leeway = 0.2 / xp.sqrt(xp.maximum(xp.minimum(q, 1 - q), 0.001))
            return values[:-2], (values[-1] - values[-2]) * leeway

        return self._at(quantile, q, roughness=self.family.roughness)

    def _log_prob(self, x: Array) -> Array:
        def log_normalizer(family: NodeFamily, weights: Array, _: None) -> tuple[Array, Array]:
            return family.log_integral(weights), xp.ones(())

        shape = xp.broadcast_shapes(self.batch_shape, x.shape[:-1])
        given = tuple(xp.broadcast_to(y, shape + y.shape[-1:]) for y in (self.weights, x))
        values = sweep(
            lambda family, given: family.log_kernels(*given),
            self.family,
            self.family.batch_shape,
            given,
            shape,
        )
        return xp.where(xp.isnan(x).any(-1), np.nan, values - self._summarize(log_normalizer, None))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        def draw(family: NodeFamily, weights: Array, words: Array) -> Array:
            own = jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))
            return family.sample(weights, own, math.prod(shape))

        typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
        keys = jax.random.split(key if typed else jax.random.wrap_key_data(key), self.batch_shape)
        draws = self._each(draw, xp.asarray(jax.random.key_data(keys)))
        return xp.moveaxis(draws, -2, 0).reshape(*shape, *self.batch_shape, self.layout.size)

    def _expect(self, fn: Staged) -> object:
        def expect(nodes: Nodes, weights: Array, fn: Staged) -> tuple[Array, Array]:
            mass = nodes.normalize(weights)[1]
            points = where_massive(nodes.points, mass)
            values = (
                in_fixed_lengths(lambda x, _: _flat_values_kernel(fn, x), points, 4096)
                if on_host()
                else _flat_values(fn, points)
            )
            return mass @ values, mass @ xp.abs(values)

        # Moving nodes make the mean of a function with jumps too rough to tabulate.
        source = self.replace(along=None) if self.family.follows else self
        outputs = Layout.of(jax.eval_shape(fn, xp.zeros(self.layout.size)))
        return outputs.unravel(source._on_nodes(expect, fn))

    def _mean_of(self, fn: Callable[[Array], Array]) -> Array:
        """`_expect`, for a function that takes many points at once and gives a row for each."""

        def mean(nodes: Nodes, weights: Array, _: None) -> tuple[Array, Array]:
            mass = nodes.normalize(weights)[1]
            return mass @ fn(where_massive(nodes.points, mass)), xp.ones(())

        return self.replace(along=None)._on_nodes(mean, None)

    def _term(self) -> Term:
        shapes = [self.family.batch_shape, self.batch_shape]
        return map_batch(lambda family, w: family.term(w), [self.family, self.weights], shapes)


def _flat_values(fn: Staged, points: Array) -> Array:
    values = jax.tree.leaves(jax.vmap(fn)(points))
    return xp.concatenate([y.reshape(len(points), -1) * 1.0 for y in values], 1)


_flat_values_kernel = entry(_flat_values)


class _BatchOfMarginals(Module):
    marginals: Marginals | SmoothMarginals
    shape: tuple[int, ...] = static()

    def _cdf(self, x: Array) -> Array:
        return sweep(lambda one, x: one.cdf(x), self.marginals, self.shape, x, x.shape[:-1])

    def _quantile(self, q: Array) -> Array:
        return sweep(lambda one, q: one.quantile(q), self.marginals, self.shape, q, q.shape[:-1])


def _unstack(pair: Array) -> tuple[Array, Array]:
    return pair[..., 0, :], pair[..., 1, :]
