"""What the closed-form distributions share."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution, average
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import map_batch
from jaxpost.numerics.quadrature import fine_rule
from jaxpost.numerics.staging import Staged
from jaxpost.numerics.tails import LogConcave


class Parametric(Distribution):
    """A distribution whose first field has the batch shape, followed by one event's shape."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shape = jnp.shape(jax.tree.leaves(self)[0])
        return shape[: len(shape) - len(self.layout.shapes[0])]

    @property
    def _freedom(self) -> int:
        """The dimension of the support."""
        return self.layout.size

    @abc.abstractmethod
    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        """Map roughly standard normal points to the support; give their log density in z too."""

    def _sample_picks(self, key: Array, shape: tuple[int, ...], picks: Array) -> Array:
        def pick(leaf: Array) -> Array:
            event = leaf.shape[len(self.batch_shape) :]
            index = picks.reshape(picks.shape + (1,) * (1 + len(event)))
            leaf = leaf.reshape((1,) * len(shape) + leaf.shape)
            return jnp.take_along_axis(leaf, index, picks.ndim).squeeze(picks.ndim)

        return jax.tree.map(pick, self)._sample_jointly(key, ())

    def _expect(self, fn: Staged) -> Any:
        rule = fine_rule(self._freedom)

        def one(member: Parametric) -> Any:
            z, log_weights = rule.nodes()
            points, log_density = member._from_standard(z)
            mass = jax.nn.softmax(log_density + log_weights)

            def sizes(x: Array) -> Any:
                return jax.tree.map(jnp.abs, hold(fn(x)))

            # A mean that rests on the farthest nodes does not exist.
            return jax.tree.map(
                lambda mean, far, whole: mean * jnp.where(far > 0.05 * whole, jnp.nan, 1.0),
                average(fn, points, mass),
                average(sizes, points, mass * rule.rim()),
                average(sizes, points, mass),
            )

        return map_batch(one, [self], [self.batch_shape], rule.count * fn.cost)


def spread_over(line: LogConcave, z: Array) -> tuple[Array, Array]:
    """Standard points moved to where a density on the line lies, and its log there."""
    mean, sd = hold(line.mean_and_sd())
    points = mean + sd * z
    return points, line.log_prob(points)[..., 0]
