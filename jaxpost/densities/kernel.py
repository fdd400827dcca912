"""Terms whose products have integrals in closed form."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.module import Module


class Conjugate(Module, abc.ABC):
    """A member of an exponential family, in a form in which products are sums.

    Weights may have batch axes, which the results then have too.
    """

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        """The product of the factors, each to the power of its weight."""
        return jax.tree.map(lambda *xs: weighted_sum(weights, xs), *factors)

    def between(self, other: Self, t: Array, eta: Array) -> Self:
        """`self^eta other^t`, where eta = 1 - t and each is known to full precision."""
        return self.product([self, other], [eta, t])

    @abc.abstractmethod
    def divergence(self, other: Self, t: Array, eta: Array) -> Array:
        """KL(`between` ‖ self): the gap between the log-normalizer and its tangent."""

    @abc.abstractmethod
    def variance(self, other: Self, t: Array, eta: Array) -> Array:
        """The curvature of the log-normalizer at `between`, in the direction of `other`."""

    @property
    def cost(self) -> int:
        """About how many numbers `divergence` makes; 0 if too few to be worth a table."""
        return 0

    @abc.abstractmethod
    def log_integral(self) -> Array: ...

    @abc.abstractmethod
    def is_proper(self) -> Array: ...

    @abc.abstractmethod
    def distribution(self) -> Distribution: ...


class Kernel(Term):
    """A term whose products with others of its class have integrals in closed form."""

    log_scale: Array
    """The log of a constant factor."""

    elementwise: ClassVar[bool] = False
    """Whether a member's leaves are scalars, so that its methods serve a batch as well."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.log_scale)

    @property
    def cost(self) -> int:
        return 0

    @classmethod
    def conjugates(cls, kernels: Sequence[Any]) -> Sequence[Conjugate]:
        """The kernels in a common form. Most classes are that form themselves."""
        return kernels

    def is_valid(self) -> Array:
        return xp.all(xp.stack([xp.isfinite(leaf).all() for leaf in jax.tree.leaves(self)]))


def weighted_sum(weights: Sequence[Array], values: Sequence[Array]) -> Array:
    first, *rest = (weight * value for weight, value in zip(weights, values, strict=True))
    return sum(rest, first)
