"""The path between two power priors, and how far along it to go."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import batch_of, cost_of, suits_host
from jaxpost.engines.family import FamilyPath, PowerFamily, WeightLine
from jaxpost.errors import JaxpostError
from jaxpost.rules.studies import Studies, family_of
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import Values, checked, host_entry
from jaxpost.runtime.module import Module, static
from jaxpost.solver.solution import Solution, at_fraction, at_radius

_NAMED = {"current": 0.0, "historical": 1.0, "pooled": 1.0}


class PathEnd(Module):
    """A posterior at one end of a path."""

    a0: Array
    name: str | None = static()
    """None if it was given by its weights."""

    @classmethod
    def of(cls, given: "str | ArrayLike | Self", role: str) -> "PathEnd":
        if isinstance(given, PathEnd):
            return given
        if not isinstance(given, str):
            return cls(checked(given, f"The {role}'s a0", 0, 1), None)
        if given not in _NAMED:
            raise JaxpostError(
                f"{role} must be 'current', 'historical', 'pooled' or a weight for each study, "
                f"not {given!r}."
            )
        return cls(checked(_NAMED[given], role), given)

    @property
    def has_current(self) -> bool:
        return self.name != "historical"

    def weights(self, studies: Studies) -> Array:
        a0 = studies.per_study(xp.asarray(self.a0), "a0")
        return studies.weights(a0, current=float(self.has_current))

    def __repr__(self) -> str:
        return repr(self.name) if self.name else str(self.a0)


class Walk(Module):
    """From the center toward the target, until the divergence from the center is `length`."""

    center: PathEnd
    target: PathEnd
    length: Array
    is_fraction: bool = static()
    """Whether the length is a fraction of r*."""

    @property
    def names(self) -> tuple[str | None, str | None]:
        return self.center.name, self.target.name

    def line(self, studies: Studies) -> WeightLine:
        return WeightLine(self.center.weights(studies), self.target.weights(studies))

    def along(self, path: FamilyPath) -> Solution:
        return (at_fraction if self.is_fraction else at_radius)(path, self.length)


def paths(
    terms: Sequence[Term], accuracy: Accuracy, line: WeightLine, radius: Values | None = None
) -> FamilyPath:
    """The batch of paths along a line, ready up to a radius or else for their ends alone."""
    shapes = [line.start.shape[:-1], line.end.shape[:-1]]
    accuracy = accuracy.for_batch(*shapes, *(term.batch_shape for term in terms))
    family = family_of(terms, accuracy)

    def path(family: PowerFamily, center: Array, target: Array) -> FamilyPath:
        return family.path(center, target, radius)

    cost = cost_of(terms, accuracy)
    return map_batch(
        path, [family, *line], [family.batch_shape, *shapes], cost, wide=family.elementwise
    )


def _suits_host(terms: Sequence[Term], _: Accuracy, line: WeightLine, __: object) -> bool:
    return suits_host(terms, np.broadcast_shapes(batch_of(terms), *(x.shape[:-1] for x in line)))


paths_along = host_entry(_suits_host)(paths)
"""`paths`, as an eager call or a traced one."""

WHOLE_WAY = np.array(np.inf)
