"""The posterior of a numerical engine: a family and the weights of its terms."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution, average
from jaxpost.densities.marginals import Marginals
from jaxpost.densities.term import Term
from jaxpost.engines.family import Line
from jaxpost.engines.tables import is_worth_a_table, table_of
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import Nest, blocked_map, map_batch, reshape_batch, sweep
from jaxpost.numerics.chebyshev import Sample
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.module import Module
from jaxpost.numerics.staging import Staged

if TYPE_CHECKING:
    from jaxpost.engines.numerical import Numerical

# A summary of one member: its value, and the scale against which its accuracy is judged.
Summary = Callable[["Numerical", Array, Any], tuple[Array, Array]]

_MAX_TABULATED = 4096


class Tilted(Distribution):
    """Densities proportional to exp(Σ w T). Long sweeps are summarized from a table."""

    family: "Numerical"
    weights: Array
    along: tuple[Line, Array] | None

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def __repr__(self) -> str:
        return f"Posterior(batch_shape={self.batch_shape}, parameter {self.layout})"

    def _is_valid(self) -> Array:
        return ~jnp.isnan(self.weights).any(-1)

    def _each(self, fn: Callable[["Numerical", Array, Any], Any], extra: Any = None) -> Any:
        """`fn(family, weights, extra)` for each member. `extra` has this batch shape."""
        cost = self.family.cost

        def members(family: "Numerical", given: tuple[Array, Any]) -> Any:
            return blocked_map(lambda one: fn(family, *one), given, cost)

        given = (jnp.nan_to_num(self.weights, nan=1.0), extra)
        return sweep(members, self.family, self.family.batch_shape, given, self.batch_shape, cost)

    def _summarize(self, fn: Summary, shared: Any = None, roughness: float | None = None) -> Array:
        """Like `_each`, for a function of the weights that is smooth up to a `roughness`."""
        family, count = self.family, math.prod(self.batch_shape)

        def directly() -> Array:
            return self._each(lambda family, weights, _: fn(family, weights, shared)[0])

        if self.along is None or not is_worth_a_table(
            family, count // math.prod(family.batch_shape)
        ):
            return directly()
        noise = roughness or (family.tolerance / 2 if family.follows else 0.0)
        line, t = self.along

        def members(given: tuple["Numerical", Line], t: Array) -> Array:
            shapes = []

            def sample(parameters: tuple["Numerical", Line, Any], x: Array) -> Sample:
                family, line, shared = parameters
                value, scale = fn(family, line.at(x, 1 - x), shared)
                shapes.append(value.shape)
                scale = jnp.broadcast_to(hold(scale), value.shape).ravel()
                return Sample(value.ravel(), scale * family.precision, scale * noise)

            values = table_of(sample, (*given, shared), family, t)(t)[0]
            return values.reshape(len(t), *shapes[0])

        values = sweep(
            members, (family, line), family.batch_shape, t, self.batch_shape, family.cost
        )
        if family.follows or not roughness:
            return values
        # On a coarse or a discrete grid, quantiles have a kink or a jump at every node.
        unresolved = jnp.isnan(values).reshape(*self.batch_shape, -1).any(-1) & self._is_valid()
        return jax.lax.cond(unresolved.any(), directly, lambda: values)

    def _at(self, fn: Summary, x: Array, roughness: float) -> Array:
        """`fn(family, weights, many x)`, where x has a trailing axis and broadcasts."""
        nest = Nest(self.batch_shape, x.shape[:-1])
        padded = (1,) * (len(nest.shape) - x.ndim + 1) + x.shape[:-1]
        same_for_all = all(1 in pair for pair in zip(padded, nest.outer, strict=True))
        if same_for_all and x.size <= _MAX_TABULATED:
            y = self._summarize(fn, x.reshape(-1, x.shape[-1]), roughness)
        else:
            each = reshape_batch(nest.split(x, 1), (0,), self.batch_shape)
            y = self._each(lambda *given: fn(*given)[0], each)
        return nest.join(reshape_batch(y, self.batch_shape, nest.sizes[:1]))

    def _mean_and_sd(self) -> tuple[Array, Array]:
        def moments(family: "Numerical", weights: Array, _: None) -> tuple[Array, Array]:
            nodes = family.nodes(weights)
            mass = nodes.normalize(weights)[1]
            mean, deviations = nodes.deviations(mass)
            mean, sd = jnp.where(
                hold(nodes).out_of_reach(hold(mass)),
                jnp.nan,
                jnp.stack([mean, jnp.sqrt(deviations**2 @ mass)]),
            )
            mean = jnp.where(nodes.diverges(mass * deviations), jnp.nan, mean)
            infinite = nodes.diverges(mass * deviations**2)
            return jnp.stack([mean, jnp.where(infinite, jnp.inf, sd)]), jnp.abs(deviations) @ mass

        return _unstack(self._summarize(moments))

    def _cov(self) -> Array:
        def covariance(family: "Numerical", weights: Array, _: None) -> tuple[Array, Array]:
            nodes = family.nodes(weights)
            mass = nodes.normalize(weights)[1]
            deviations = nodes.deviations(mass)[1]
            cov = (deviations * mass) @ deviations.T
            variance = jnp.where(nodes.diverges(mass * deviations**2), jnp.inf, jnp.diag(cov))
            variance = jnp.where(hold(nodes).out_of_reach(hold(mass)), jnp.nan, variance)
            scale = jnp.sqrt(jnp.outer(variance, variance))
            absent = jnp.where(jnp.eye(len(cov), dtype=bool), scale, jnp.nan)
            return jnp.where(jnp.isfinite(scale), cov, absent), scale

        return self._summarize(covariance)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        def laplace(family: "Numerical", weights: Array, _: None) -> Array:
            mode, covariance = family.mode(weights)
            return jnp.stack([mode, jnp.sqrt(jnp.diag(covariance))])

        # The mode can jump from one peak to another, so it is never tabulated.
        return _unstack(self._each(laplace))

    def _cdf(self, x: Array) -> Array:
        def cdf(family: "Numerical", weights: Array, x: Array) -> tuple[Array, Array]:
            return family.marginals(weights).cdf(x), jnp.ones(())

        return jnp.clip(self._at(cdf, x, self.family.roughness / 8), -1e-300, 1 + 1e-15)

    def _marginals(self) -> "_BatchOfMarginals":
        return _BatchOfMarginals(self._each(lambda family, weights, _: family.marginals(weights)))

    def _quantile(self, q: Array) -> Array:
        def quantile(family: "Numerical", weights: Array, q: Array) -> tuple[Array, Array]:
            quartiles = jnp.broadcast_to(jnp.array([[0.25], [0.75]]), (2, q.shape[-1]))
            values = family.marginals(weights).quantile(jnp.concatenate([q, quartiles]))
            return values[:-2], values[-1] - values[-2]

        return self._at(quantile, q, self.family.roughness)

    def _log_prob(self, x: Array) -> Array:
        def log_normalizer(family: "Numerical", weights: Array, _: None) -> tuple[Array, Array]:
            return family.log_integral(weights), jnp.ones(())

        def kernels(family: "Numerical", given: tuple[Array, Array]) -> Array:
            cost = sum(term.cost for term in family.terms)
            return blocked_map(lambda one: family.log_kernel(*one), given, cost)

        shape = jnp.broadcast_shapes(self.batch_shape, x.shape[:-1])
        given = tuple(jnp.broadcast_to(y, shape + y.shape[-1:]) for y in (self.weights, x))
        values = sweep(kernels, self.family, self.family.batch_shape, given, shape)
        return jnp.where(jnp.isnan(x).any(-1), jnp.nan, values - self._summarize(log_normalizer))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        def draw(family: "Numerical", weights: Array, key: Array) -> Array:
            return family.sample(weights, key, math.prod(shape))

        if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(key)
        draws = self._each(draw, jax.random.split(key, self.batch_shape))
        return jnp.moveaxis(draws, -2, 0).reshape(*shape, *self.batch_shape, self.layout.size)

    def _expect(self, fn: Staged) -> Any:
        def expect(family: "Numerical", weights: Array, fn: Staged) -> tuple[Array, Array]:
            nodes = family.nodes(weights)
            mass = nodes.normalize(weights)[1]

            def both(x: Array) -> Array:
                flat = jnp.concatenate([jnp.ravel(y) for y in jax.tree.leaves(fn(x))]) * 1.0
                return jnp.stack([flat, jnp.abs(flat)])

            return _unstack(average(both, nodes.points, mass))

        # Moving nodes make the mean of a function with jumps too rough to tabulate.
        source = self.replace(along=None) if self.family.follows else self
        outputs = Layout.of(jax.eval_shape(fn, jnp.zeros(self.layout.size)))
        return outputs.unravel(source._summarize(expect, fn))

    def _term(self) -> Term:
        shapes = [self.family.batch_shape, self.batch_shape]
        return map_batch(lambda family, w: family.term(w), [self.family, self.weights], shapes)


class _BatchOfMarginals(Module):
    marginals: Marginals

    def _cdf(self, x: Array) -> Array:
        batch = self.marginals.curves.discrete.shape[:-1]
        return sweep(Marginals.cdf, self.marginals, batch, x, x.shape[:-1])


def _unstack(pair: Array) -> tuple[Array, Array]:
    return pair[..., 0, :], pair[..., 1, :]
