"""Moment constraints, as functions whose means must be zero."""

import abc
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.numerics.bounds import Box
from jaxpost.numerics.linalg import pivots
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.module import Module
from jaxpost.runtime.staging import Staged
from jaxpost.status import Status, first, unless

_EPSILON = 2.0**-52
MAX_NOISE = 1e-3


class Constraints(Module, abc.ABC):
    """One problem's moments."""

    moments: Array

    @abc.abstractmethod
    def gaps(self, x: Array) -> Array:
        """The functions at x less their targets, in a basis of the subclass's choice."""

    def raw(self, multipliers: Array) -> Array:
        """Multipliers of the gaps, as multipliers of the user's functions."""
        return multipliers.reshape(self.moments.shape)

    def check(self, box: Box) -> Array:
        """The failures that can be seen without solving."""
        return unless(jnp.isfinite(self.moments).all(), Status.INVALID_MOMENTS)

    @property
    def rounding(self) -> Array:
        """The rounding error of each gap."""
        return _EPSILON * jnp.abs(self.moments).ravel()

    @property
    def cost(self) -> int:
        return 1


class Functions(Constraints):
    """The means of a user's functions."""

    functions: Staged

    def gaps(self, x: Array) -> Array:
        return self.functions(x) - self.moments.ravel()

    @property
    def cost(self) -> int:
        return self.functions.cost


class Powers(Constraints):
    """The means of (θ - about)^k for each coordinate, recast as those of standardized powers."""

    about: Array

    @property
    def _table(self) -> Array:
        return self.moments.reshape(len(self.about), -1)

    @property
    def count(self) -> int:
        """How many powers of each coordinate."""
        return self.moments.shape[-1]

    def location(self) -> tuple[Array, Array]:
        """Each coordinate's mean and sd, or 1 for an sd that is unknown."""
        table = hold(self._table)
        variance = jnp.abs(table[:, 1] - table[:, 0] ** 2) if self.count > 1 else 0 * table[:, 0]
        return hold(self.about) + table[:, 0], jnp.sqrt(jnp.where(variance > 0, variance, 1.0))

    def _expansion(self) -> Array:
        """The binomial theorem: from powers 0 to m about `about` to standardized ones."""
        mean, sd = self.location()
        orders = range(self.count + 1)
        choose = np.array([[math.comb(k, j) for j in orders] for k in orders], float)
        shift = _powers((self.about - mean) / sd, self.count).T
        lag = np.maximum(np.subtract.outer(orders, orders), 0)
        return choose * shift[:, lag] * _powers(1 / sd, self.count).T[:, None]

    def _expand(self, *, absolute: bool = False) -> Array:
        """The standardized moments, from the 0th."""
        terms = (
            self._expansion() * jnp.pad(self._table, ((0, 0), (1, 0)), constant_values=1)[:, None]
        )
        return (jnp.abs(terms) if absolute else terms).sum(-1)

    def gaps(self, x: Array) -> Array:
        mean, sd = self.location()
        return (_powers((x - mean) / sd, self.count).T - self._expand())[:, 1:].ravel()

    def raw(self, multipliers: Array) -> Array:
        each = multipliers.reshape(self._table.shape)
        return super().raw(jnp.einsum("dk,dkj->dj", each, self._expansion()[:, 1:, 1:]))

    @property
    def rounding(self) -> Array:
        mean, sd = self.location()
        # The nodes themselves are rounded too.
        nodes = jnp.abs(mean / sd)[:, None] * (self.count > 1)
        return _EPSILON * (self._expand(absolute=True) + nodes)[:, 1:].ravel()

    def check(self, box: Box) -> Array:
        mean, sd = self.location()
        sizes = jnp.maximum(jnp.abs(self._expand()[:, 1:]), 1.0).ravel()
        spread = self.count > 1 and jnp.all(self._expand()[:, 2] > 0.5)
        possible = jax.vmap(_is_possible)(self._expand(), *((x - mean) / sd for x in box))
        return first(
            super().check(box),
            unless(
                jnp.all(self.rounding < MAX_NOISE * sizes) | jnp.logical_not(spread),
                Status.ROUNDED_MOMENTS,
            ),
            unless(possible.all(), Status.INFEASIBLE_MOMENTS),
        )


def _powers(x: Array, count: int) -> Array:
    return jnp.stack([x**k for k in range(count + 1)])


def _is_possible(moments: Array, low: Array, high: Array) -> Array:
    """The classical test: E[p(z)² w(z)] > 0 for polynomials p, if w is positive on the support."""

    def positive(means: Array) -> Array:
        """Given the means of z^k w(z)."""
        index = np.arange((len(means) + 1) // 2)
        hankel = means[np.add.outer(index, index)]
        return jnp.all(pivots(hankel) > 1e-13 * jnp.abs(jnp.diag(hankel)))

    def times_room(means: Array, bound: Array, side: int) -> Array:
        return jnp.where(jnp.isinf(bound), means[:-1], side * (means[1:] - bound * means[:-1]))

    above, below = times_room(moments, low, 1), times_room(moments, high, -1)
    # Hausdorff's two conditions, of which a missing bound leaves Stieltjes's or Hamburger's.
    if len(moments) % 2 == 0:
        return positive(above) & positive(below)
    return positive(moments) & positive(times_room(above, high, -1))


class Tilt(Module):
    """The exponent -λ @ gaps, which stands where a `Function` has its staged log density."""

    constraints: Constraints | None = None
    multipliers: Array | None = None

    def __call__(self, x: Array) -> Array:
        if self.constraints is None or self.multipliers is None:
            return jnp.zeros(())
        return -(self.multipliers * self.constraints.gaps(x)).sum()

    @property
    def cost(self) -> int:
        return 1 if self.constraints is None else self.constraints.cost
