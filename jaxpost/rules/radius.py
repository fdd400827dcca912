"""Borrow as much as a Kullback-Leibler radius allows."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import cost_of
from jaxpost.engines.family import FamilyPath, PowerFamily, WeightLine
from jaxpost.errors import JaxpostError
from jaxpost.rules.choice import Choice, OnLine
from jaxpost.rules.rule import Need, Rule
from jaxpost.rules.setting import Distance
from jaxpost.rules.studies import Studies, family_of
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, map_batch
from jaxpost.runtime.boundary import Values, checked
from jaxpost.runtime.module import static
from jaxpost.solver.path import radius_argument
from jaxpost.solver.solution import at_fraction, at_radius
from jaxpost.status import Status

# The exponents of the current and of the historical likelihood.
_POSTERIORS = {"current": (1.0, 0.0), "historical": (0.0, 1.0), "pooled": (1.0, 1.0)}
WHOLE_PATH = np.linspace(0, 1, 11) ** 2


class Radius(Rule):
    """The posterior nearest to the target among those within r of the center.

    The default is a power prior whose a0 falls as the studies conflict, and that never moves
    the posterior more than r from that of the current data alone.

    Args:
        r: radii of any shape. With neither `r` nor `fraction`, eleven points of the whole path.
        center: `"current"`, `"historical"`, `"pooled"`, or a weight a0 for each study.
        target: likewise.
        fraction: the radius as a fraction of r*. It acts like a fixed weight, and does not
            bound what history can do.
    """

    value: Array
    given_as: str = static()
    a0_at_ends: tuple[Any, Any]
    names: tuple[str | None, str | None] = static()
    runs_on_host, elementwise, swept = True, True, ("r", "fraction")

    def __init__(
        self,
        r: ArrayLike | None = None,
        center: str | ArrayLike = "current",
        target: str | ArrayLike = "pooled",
        *,
        fraction: ArrayLike | None = None,
    ) -> None:
        given_as, value = radius_argument(
            r, WHOLE_PATH if r is None and fraction is None else fraction
        )
        names, a0 = zip(_end("center", center), _end("target", target), strict=True)
        self._set(value=value, given_as=given_as, a0_at_ends=a0, names=names)

    @property
    def center(self) -> Any:
        return self.names[0] or self.a0_at_ends[0]

    @property
    def target(self) -> Any:
        return self.names[1] or self.a0_at_ends[1]

    def __repr__(self) -> str:
        return (
            f"Radius({self.given_as}={self.value}, center={self.center!r}, target={self.target!r})"
        )

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        ends = zip(("center", "target"), self.a0_at_ends, strict=True)
        shapes = {name: studies.per_study(a0, name).shape[:-1] for name, a0 in ends}
        return {self.given_as: self.value.shape} | shapes

    def setting(self, studies: Studies, choice: Choice) -> Distance:
        # The whole path is held as fractions, but its user gave none.
        name = "r" if np.array_equal(self.value, WHOLE_PATH) else self.given_as
        unit = 1.0 if name == "r" else float(np.fmax.reduce(np.ravel(choice.detail.r_star)))
        return Distance(
            name=name,
            label=name,
            chosen=np.ravel(choice.detail.r if name == "r" else self.value),
            rule_at=lambda value: self.replace(value=np.array(value), given_as=name),
            of_radius=lambda r: r / (unit or 1.0),
        )

    def member(self, studies: Studies, batch: Shape, index: tuple[int, ...]) -> "Radius":
        ends = tuple(studies.of_member(a0, batch, index) for a0 in self.a0_at_ends)
        return self.replace(value=np.broadcast_to(self.value, batch)[index], a0_at_ends=ends)

    def needs(self, studies: Studies) -> list[Need]:
        ends = zip(("center", "target"), self.names, self.a0_at_ends, strict=True)
        return [
            Need(f"The rule's {role}", studies.present(a0, name != "historical"), is_end=True)
            for role, name, a0 in ends
        ]

    def blame(self, cause: Status) -> str | None:
        given = f"{self.given_as} = {self.value}"
        return {
            Status.INVALID_RADIUS: f"{given}: {cause.message}",
            Status.INFEASIBLE: (
                f"{given} is too small: the target's likelihood is zero on part of the center's "
                "posterior, and to drop that part already takes more. Use a larger radius."
            ),
        }.get(cause)

    def line(self, studies: Studies) -> WeightLine:
        """The weights of the center and of the target."""
        return WeightLine(
            *(
                studies.weights(
                    studies.per_study(xp.asarray(a0), "a0"), _POSTERIORS[name or "pooled"][0]
                )
                for name, a0 in zip(self.names, self.a0_at_ends, strict=True)
            )
        )

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        line = self.line(studies)
        at = at_radius if self.given_as == "r" else at_fraction
        radius: Values = np.array(np.inf)
        if self.given_as == "r":
            radius = xp.where(self.value > 0, self.value, 0.0).max(initial=0.0)
        path = paths(studies, accuracy, line, radius)
        return OnLine.of(at(path, self.value), studies.terms, line)


def paths(
    studies: Studies, accuracy: Accuracy, line: WeightLine, radius: Values | None = np.inf
) -> FamilyPath:
    """See `PowerFamily.path`."""
    shapes = [line.start.shape[:-1], line.end.shape[:-1]]
    accuracy = accuracy.for_batch(*shapes, *(term.batch_shape for term in studies.terms))
    family = family_of(studies.terms, accuracy)

    def path(family: PowerFamily, center: Array, target: Array) -> FamilyPath:
        return family.path(center, target, radius)

    cost = cost_of(studies.terms, accuracy)
    return map_batch(
        path, [family, *line], [family.batch_shape, *shapes], cost, wide=family.elementwise
    )


def _end(role: str, given: str | ArrayLike) -> tuple[str | None, Any]:
    if not isinstance(given, str):
        return None, checked(given, f"The {role}'s a0", 0, 1)
    if given not in _POSTERIORS:
        raise JaxpostError(
            f"{role} must be 'current', 'historical', 'pooled' or a weight for each study, "
            f"not {given!r}."
        )
    return given, np.array(_POSTERIORS[given][1])
