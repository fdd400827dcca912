"""Borrow as much as a Kullback-Leibler radius allows."""

import dataclasses
from typing import Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.engines.accuracy import Accuracy
from jaxpost.rules.choice import Choice, OnPath
from jaxpost.rules.dial import Dial, DistanceDial
from jaxpost.rules.rule import Need, Rule
from jaxpost.rules.settings import setting
from jaxpost.rules.studies import Studies
from jaxpost.rules.walk import WHOLE_WAY, PathEnd, Walk, paths
from jaxpost.runtime.arrays import xp
from jaxpost.solver.path import radius_argument
from jaxpost.status import Status

WHOLE_PATH = np.linspace(0, 1, 11) ** 2


class Radius(Rule):
    """The posterior nearest to the target among those within r of the center.

    The default is a power prior whose a0 falls as the studies conflict, and that never moves
    the posterior more than r from that of the current data alone.

    Args:
        r: radii of any shape. With neither `r` nor `fraction`, eleven points of the whole path.
        center: the posterior that the radius is measured from: `"current"`, `"historical"`,
            `"pooled"`, or a weight a0 for each study.
        target: the posterior to come near to, given in the same way.
        fraction: the radius as a fraction of r*. It acts like a fixed weight, and does not
            bound what history can do.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> fit = jp.borrow(jp.models.Binomial(), old, new, jp.rules.Radius([0.1, 0.5]))
        >>> print(fit.a0.round(2))
        [0.08 0.27]
    """

    r: Array | None = setting(
        "the most that borrowing may move the posterior, in nats",
        default=None,
        low=0,
        borrows="more",
        swept=True,
    )
    fraction: Array | None = setting(
        "the radius as a fraction of r*", default=None, low=0, high=1, borrows="more", swept=True
    )
    center: PathEnd = setting(
        "where the path starts", default="current", kind="word or number", per_study=True
    )
    target: PathEnd = setting(
        "where the path ends", default="pooled", kind="word or number", per_study=True
    )

    runs_on_host = batched = elementwise = continuous = True

    def __init__(
        self,
        r: ArrayLike | None = None,
        center: str | ArrayLike = "current",
        target: str | ArrayLike = "pooled",
        *,
        fraction: ArrayLike | None = None,
    ) -> None:
        name, value = radius_argument(r, WHOLE_PATH if r is None and fraction is None else fraction)
        self._set(**{"r": None, "fraction": None, name: value})
        self._set(center=PathEnd.of(center, "center"), target=PathEnd.of(target, "target"))

    @property
    def _given(self) -> tuple[str, Array]:
        name = "fraction" if self.r is None else "r"
        return name, getattr(self, name)

    def __repr__(self) -> str:
        name, value = self._given
        return f"Radius({name}={value}, center={self.center!r}, target={self.target!r})"

    def describe(self) -> None:
        return None

    @property
    def _walk(self) -> Walk:
        return Walk(self.center, self.target, self._given[1], self.r is None)

    @property
    def walk(self) -> Walk:
        return self._walk

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        walk, r = self._walk, self.r
        radius = WHOLE_WAY if r is None else xp.where(r > 0, r, 0.0).max(initial=0.0)
        point = walk.along(paths(studies.terms, accuracy, walk.line(studies), radius))
        return OnPath.at(point, studies, walk)

    def dials(self) -> dict[str, Dial[Self]]:
        """A radius has a unit of its own, and borrows less as it nears a target without history."""
        ((name, dial),) = super().dials().items()
        scale = dial.scale._replace(unit=1.0, borrows_more=self.target.name != "current")
        return dict.fromkeys(["radius", name], dataclasses.replace(dial, scale=scale))

    def dial(self, studies: Studies, choice: Choice) -> DistanceDial[Self]:
        (name, value), point = self._given, choice.solution
        assert point is not None
        # The whole path is held as fractions, but its user gave none.
        name = "r" if np.array_equal(value, WHOLE_PATH) else name
        unit = 1.0 if name == "r" else float(np.fmax.reduce(np.ravel(point.r_star)))
        return DistanceDial(
            name=name,
            label=name,
            chosen=np.ravel(point.r if name == "r" else value),
            rule_at=lambda x: self.replace(**{"r": None, "fraction": None, name: np.array(x)}),
            of_radius=lambda r: r / (unit or 1.0),
        )

    def needs(self, studies: Studies) -> list[Need]:
        return [
            Need(f"The rule's {role}", studies.present(end.a0, current=end.has_current), True)
            for role, end in {"center": self.center, "target": self.target}.items()
        ]

    def blame(self, cause: Status) -> str | None:
        if cause != Status.INFEASIBLE:
            return super().blame(cause)
        name, value = self._given
        return (
            f"{name} = {value} is too small: the target's likelihood is zero on part of the "
            "center's posterior, and to drop that part already takes more. Use a larger radius."
        )
