"""What the closed-form distributions share."""

import abc
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution, average
from jaxpost.numerics.quadrature import Quadrature, fine_rule
from jaxpost.numerics.tails import LogConcave
from jaxpost.runtime.arrays import cond, softmax, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import is_small, map_batch
from jaxpost.runtime.staging import Staged

# A batch this large tries a short rule first, which repays compiling two.
_WORTH_A_TRY, _FEW_NODES = 64, 513


class Parametric(Distribution):
    """A distribution whose first field has the batch shape, followed by one event's shape."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shape = xp.shape(jax.tree.leaves(self)[0])
        return shape[: len(shape) - len(self.layout.shapes[0])]

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return is_small(self.batch_shape, shape)

    @property
    def _freedom(self) -> int:
        """The dimension of the support."""
        return self.layout.size

    @abc.abstractmethod
    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        """Map roughly standard normal points to the support; give their log density in z too."""

    def _bulk(self) -> tuple[Array, Array]:
        """A finite center and width for each coordinate, once it is released from its box."""
        return self._mode_and_wald_sd()

    def _sample_picks(self, key: Array, shape: tuple[int, ...], picks: Array) -> Array:
        def pick(leaf: Array) -> Array:
            event = leaf.shape[len(self.batch_shape) :]
            index = picks.reshape(picks.shape + (1,) * (1 + len(event)))
            leaf = leaf.reshape((1,) * len(shape) + leaf.shape)
            return xp.take_along_axis(leaf, index, picks.ndim).squeeze(picks.ndim)

        return jax.tree.map(pick, self)._sample_jointly(key, ())

    def _expect(self, fn: Staged) -> Any:
        fine = fine_rule(self._freedom)
        if self._freedom > 1 or math.prod(self.batch_shape) < _WORTH_A_TRY:
            return self._integrate(fn, fine)[0]
        means, settled = self._integrate(fn, fine.replace(counts=(_FEW_NODES,)))
        return cond(settled.all(), lambda: means, lambda: self._integrate(fn, fine)[0])

    def _integrate(self, fn: Staged, rule: Quadrature) -> tuple[object, Array]:
        """The means of `fn`, and whether every other node alone gives nearly the same."""

        def sums(row: Array) -> tuple[object, list[tuple[Array, Array, Array]]]:
            point, on_rim, sign = row[:-2], row[-2], row[-1]
            values = fn(point)
            sizes = [(xp.abs(y), y) for y in jax.tree.leaves(hold(values))]
            return values, [(size, size * on_rim, y * sign) for size, y in sizes]

        def one(member: Parametric) -> tuple[object, Array]:
            z, log_weights = rule.nodes()
            points, log_density = member._from_standard(z)
            rows = xp.column_stack([points, rule.rim(), (-1.0) ** np.arange(rule.count)])
            means, checks = average(sums, rows, softmax(log_density + log_weights))
            # A mean that rests on the farthest nodes does not exist.
            exists = [xp.where(far > 0.05 * whole, np.nan, 1.0) for whole, far, _ in checks]
            agree = [(xp.abs(gap) <= 1e-9 * whole).all() for whole, _, gap in checks]
            masks = jax.tree.unflatten(jax.tree.structure(means), exists)
            return jax.tree.map(xp.multiply, means, masks), xp.array(agree).all()

        return map_batch(one, [self], [self.batch_shape], rule.count * max(fn.cost, 16))


def spread_over(line: LogConcave, z: Array) -> tuple[Array, Array]:
    """Standard points, moved to the mean and sd of `line`, and its log density there."""
    mean, sd = hold(line.mean_and_sd())
    points = mean + sd * z
    return points, line.log_prob(points)[..., 0]
