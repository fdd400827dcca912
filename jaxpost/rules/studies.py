"""What a rule is given: the terms of a model for some studies."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import combine, cost_of, is_elementwise
from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, map_batch
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.module import Module, static

# Weights are the prior's, the current study's, and then history's.
HISTORY = slice(2, None)


class Studies(Module):
    """A model's terms. A posterior is prior × current^w × historical^a0."""

    prior: Term
    current: Term
    historical: tuple[Term, ...]
    pin: Term
    """Stands in for the current study when the power prior is normalized.

    It is proper in the directions that neither history nor the prior informs and constant in
    the others, so that the integral runs over the informed ones only.
    """
    sizes: tuple[Values, ...]
    """The subjects in each historical study."""
    listed: bool = static(default=False)
    """Whether history came as a list, so that weights have an axis for the studies."""
    pinned: bool = static(default=False)
    """Whether there are such directions."""
    unrelated: bool = static(default=False)
    """Whether history informs nothing that the current study does, as with no current controls."""
    extents: tuple[Array, ...] | None = None
    """How much each historical study observed, if it can observe something with a size of 0."""

    @property
    def extent(self) -> Array:
        """Shape (*batch, study). It is 0 where a study holds no data."""
        return xp.stack(xp.broadcast_arrays(*(self.extents or self.sizes)), -1)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.prior, self.current, *self.historical

    @property
    def prior_terms(self) -> tuple[Term, ...]:
        return self.prior, self.pin, *self.historical

    def per_study(self, values: Array, name: str) -> Array:
        """A user's weights with a last axis for the studies, of size 1 if they are all alike."""
        if not self.listed or values.ndim == 0:
            return values[..., None]
        if values.shape[-1] not in (1, len(self.historical)):
            raise JaxpostError(
                f"{name} has shape {values.shape}, but its last axis must hold a value for each "
                f"of the {len(self.historical)} studies. For a sweep of one value, "
                f"use {name}[:, None]."
            )
        return values

    def for_each(self, name: str, values: Array) -> Array:
        """`per_study`, with a value for every study."""
        each = self.per_study(values, name)
        return xp.broadcast_to(each, (*each.shape[:-1], len(self.historical)))

    def parts(self) -> tuple[list[tuple[object, Shape]], Callable[[Sequence[object]], "Studies"]]:
        """The terms and numbers, each with its own batch shape, and the way to put them back."""
        parts, tree = jax.tree.flatten(self, lambda x: isinstance(x, Term))
        shapes = (x.batch_shape if isinstance(x, Term) else np.shape(x) for x in parts)
        return list(zip(parts, shapes, strict=True)), functools.partial(jax.tree.unflatten, tree)

    def present(self, a0: Values, *, current: bool = True) -> np.ndarray:
        """Which studies count under one member's weights, the current one first."""
        return np.append(current, np.broadcast_to(a0 > 0, len(self.historical)))

    def weights(self, a0: Array, *, current: float = 1.0) -> Array:
        """The weights of `terms`."""
        return power_weights(a0, len(self.historical), current=current)


def power_weights(a0: Array, count: int, *, current: float = 1.0) -> Array:
    """The weights of the prior, the current study and `count` historical ones."""
    index = np.arange(2 + count)
    # XLA fuses a selection, where it would store a concatenation one element at a time.
    history = a0 if a0.shape[-1] == 1 else xp.pad(a0, [(0, 0)] * (a0.ndim - 1) + [(2, 0)])
    return xp.where(index < 2, np.where(index == 1, current, 1.0), history)


def family_of(
    terms: Sequence[Term], accuracy: Accuracy, demand: Demand | None = None
) -> PowerFamily:
    """The batch of families of a batch of terms, each ready for the demand."""

    def build(*terms: Term) -> PowerFamily:
        family = combine(terms, accuracy)
        return family if demand is None else family.cover(demand)

    shapes, wide = [term.batch_shape for term in terms], is_elementwise(terms)
    return map_batch(build, terms, shapes, cost_of(terms, accuracy), wide=wide)
