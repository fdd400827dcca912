"""What the caller asks of the adaptive engine, and the rule and the room that this takes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.term import Term, shear_of, warp_of
from jaxpost.errors import JaxpostError
from jaxpost.numerics.sequences import Extensible, Lattice, Scatter
from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.batching import Shape

# The most nodes and the most coordinates of nodes. Traced code reserves them all at the start.
_HOST_ROOM, _TRACED_ROOM = (2**21, 2**25), (2**18, 2**23)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Accuracy:
    """The `tol` and the `level` of a call."""

    tol: float | None = None
    level: int | None = None
    keeps_nodes: bool = True
    """A batch of problems keeps none, and places them for each question."""

    @classmethod
    def of(cls, tol: float | None, level: int | None) -> "Accuracy":
        if tol is not None and not (isinstance(tol, int | float) and tol > 0):
            raise JaxpostError(f"tol must be a positive number, not {tol!r}.")
        if level is not None and level not in range(5):
            raise JaxpostError(f"level must be a whole number from 0 to 4, not {level!r}.")
        return cls(tol, level and int(level))

    def for_batch(self, *shapes: Shape) -> "Accuracy":
        alone = math.prod(np.broadcast_shapes(*shapes)) == 1
        return self if alone else dataclasses.replace(self, keeps_nodes=False)

    def plan(self, terms: Sequence[Term]) -> "Plan":
        size, level = terms[0].layout.size, 1 if self.level is None else self.level
        usual = 1e-6 if size <= 2 else 1e-3 if size <= 6 else 1e-2
        tolerance = self.tol or usual
        # A warp or a shear leaves a lattice fewer waves for its marginals: see `coarseness`.
        bent = warp_of(terms) is not None or shear_of(terms) is not None
        cheap = sum(term.cost for term in terms) < 100 and not bent
        rule: Extensible
        if size <= 2 or (size == 3 and (cheap or tolerance < 1e-4)):
            rule = Lattice(size)
            first = (512, 64**2, 32**3)[size - 1] * rule.growth ** max(level - 1, bent * (4 - size))
        else:
            rule = Scatter(size)
            first = 2 ** (11 + 2 * level - (tolerance >= 2 * usual))
        return Plan(rule, tolerance, tolerance / usual, first, level)


class Plan(NamedTuple):
    """The quadrature rule for some terms, and how far it is refined."""

    rule: Extensible
    tolerance: float
    """The error allowed in η. A mean may be off by twice this, in sds."""
    leniency: float
    """The tolerance over its default."""
    first: int
    """The nodes to start with."""
    level: int

    @property
    def is_lattice(self) -> bool:
        return isinstance(self.rule, Lattice)

    @property
    def allows_float32(self) -> bool:
        return not self.is_lattice and self.tolerance >= 1e-4

    @property
    def cost(self) -> int:
        """About how many numbers one set of nodes reserves."""
        return 2**21

    def allowed(self, probabilities: np.ndarray) -> Array:
        """The error that a marginal cdf may have where it is near these."""
        middle = 0.001 if self.rule.size <= 12 else 0.003
        tail = xp.minimum(probabilities, 1 - probabilities)
        return self.leniency * xp.minimum(0.0003 * xp.maximum(tail / 0.001, 1.0) ** 0.5, middle)

    @property
    def room(self) -> int:
        """The most nodes."""
        size = self.rule.size
        spare = 1 if on_host() else 4 ** max(self.level - 2, 0)
        nodes, numbers = (spare * x for x in (_HOST_ROOM if on_host() else _TRACED_ROOM))
        most = min(nodes >> 2 * (size == 1), 2 ** int(math.log2(numbers / size)))
        return min(most, _HOST_ROOM[0])
