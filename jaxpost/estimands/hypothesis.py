"""A statement about an estimand, whose posterior probability decides a claim."""

import math
import re
from collections.abc import Sequence
from typing import Generic, TypeVar

from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.errors import JaxpostError
from jaxpost.estimands.estimand import Estimand, Number, Parameter
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.module import Module, static
from jaxpost.tables.spelling import fold, show

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CLAIM = re.compile(rf"(?:({_NUMBER})\s*<=?)?(.+)([<>])=?\s*({_NUMBER})")


E = TypeVar("E", bound=Estimand, covariant=True)


class Hypothesis(Module, Generic[E]):
    """That the estimand is above the margin if the sign is 1, or below it if the sign is -1."""

    estimand: E
    margin: float
    sign: float
    floor: float | None = None
    """The lower end of an interval, whose upper end is the margin."""
    text: str = static(default="")

    def from_below(self, below: Array) -> Array:
        """The probability of a one-sided hypothesis, from that below the margin."""
        return xp.where(self.sign > 0, 1 - below, below)[()]

    def from_above(self, above: Number) -> Number:
        return (self.sign < 0) + self.sign * above

    def probability(self: "Hypothesis[Parameter]", posterior: Distribution) -> Array:
        found = self.from_below(self.estimand.cdf(posterior, self.margin))
        return found if self.floor is None else found - self.estimand.cdf(posterior, self.floor)


def sign_of(direction: str) -> float:
    if direction not in ("greater", "less"):
        raise JaxpostError(f"direction must be 'greater' or 'less', not {direction!r}.")
    return 1.0 if direction == "greater" else -1.0


def parse(text: str, names: Sequence[str]) -> Hypothesis[Parameter]:
    claim = _CLAIM.fullmatch(str(text).replace("−", "-").strip())
    if claim is None or (claim[1] and (claim[3] == ">" or float(claim[1]) >= float(claim[4]))):
        name = names[-1]
        raise JaxpostError(
            f"The hypothesis {show(text)} cannot be read. Compare one parameter with a number, "
            f"as in '{name} < 0', 'exp({name}) > 1.25' or '-0.5 < {name} < 0.5'."
        )
    name, margin, floor = claim[2].strip(), float(claim[4]), float(claim[1]) if claim[1] else None
    if (ratio := re.fullmatch(r"exp\((.+)\)", name)) and fold(name) not in map(fold, names):
        if margin <= 0:
            raise JaxpostError(f"In {show(text)}, a ratio needs a positive bound, such as 1.")
        estimand = Parameter.named(ratio[1], names)
        name, margin = f"exp({estimand.name})", math.log(margin)
        floor = math.log(floor) if floor and floor > 0 else None
    else:
        name = (estimand := Parameter.named(name, names)).name
    lead, sign = f"{claim[1]} < " if claim[1] else "", 1.0 if claim[3] == ">" else -1.0
    return Hypothesis(estimand, margin, sign, floor, f"{lead}{name} {claim[3]} {claim[4]}")
