"""A claim about one parameter, and what a radius guarantees of its probability."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, show, suggest

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CLAIM = re.compile(rf"(?:({_NUMBER})\s*<=?)?(.+)([<>])=?\s*({_NUMBER})")


def require_probability(value: Any, name: str) -> None:
    """Refuse a threshold, a level or the like unless all of it lies strictly between 0 and 1."""
    for x in np.ravel(value):
        if not 0 < x < 1:
            raise JaxpostError(
                f"{name} is a probability such as 0.95, above 0 and below 1, not {x:g}."
            )


class Hypothesis(NamedTuple):
    """That the coordinate at `position` lies between `low` and `high`."""

    text: str
    position: int
    low: float
    high: float

    @classmethod
    def parse(cls, text: str, names: Sequence[str]) -> "Hypothesis":
        claim = _CLAIM.fullmatch(str(text).replace("−", "-").strip())
        if claim is None or (claim[1] and (claim[3] == ">" or float(claim[1]) >= float(claim[4]))):
            name = names[-1]
            raise JaxpostError(
                f"The hypothesis {show(text)} cannot be read. Compare one parameter with a number, "
                f"as in '{name} < 0', 'exp({name}) > 1.25' or '-0.5 < {name} < 0.5'."
            )
        name, bound = claim[2].strip(), float(claim[4])
        low, high = (float(claim[1] or "-inf"), bound) if claim[3] == "<" else (bound, math.inf)
        if (ratio := re.fullmatch(r"exp\((.+)\)", name)) and fold(name) not in map(fold, names):
            if bound <= 0:
                raise JaxpostError(f"In {show(text)}, a ratio needs a positive bound, such as 1.")
            position = position_of(ratio[1], names)
            low, high = math.log(low) if low > 0 else -math.inf, math.log(high)
            name = f"exp({names[position]})"
        else:
            name = names[position := position_of(name, names)]
        lead = f"{claim[1]} < " if claim[1] else ""
        return cls(f"{lead}{name} {claim[3]} {claim[4]}", position, low, high)

    def probability(self, posterior: Distribution) -> Array:
        def below(x: float) -> Any:
            if math.isinf(x):
                return float(x > 0)
            return posterior.layout.ravel(posterior.cdf(x))[..., self.position][()]

        return below(self.high) - below(self.low)


def position_of(name: str, names: Sequence[str]) -> int:
    """Where a parameter is. A column of two categories stands for its one contrast."""
    wanted = fold(name).strip("`")
    for matches in (
        lambda other: other == name,
        lambda other: fold(other) == wanted,
        lambda other: re.fullmatch(rf"(c\()?{re.escape(wanted)}\)?\[t\.(?!.*\]:).*\]", fold(other)),
    ):
        if len(found := [k for k, other in enumerate(names) if matches(other)]) == 1:
            return found[0]
    raise JaxpostError(f"There is no parameter {show(name)}. {suggest(name, names)}")


def least_probability(probability: Any, distance: Any) -> np.ndarray:
    """The least q for which a coin of bias `probability` is within `distance` of one of bias q.

    No event tells two densities apart better than their divergence does, so this bounds the
    event's probability under any density from which the posterior is no further than that.
    """
    from scipy.special import rel_entr

    p, distance = np.broadcast_arrays(np.clip(probability, 0, 1), np.maximum(distance, 0))
    low, high = 0 * (p + np.minimum(distance, 1)), p
    for _ in range(60):
        q = (low + high) / 2
        too_far = rel_entr(p, q) + rel_entr(1 - p, 1 - q) >= distance
        low, high = np.where(too_far, np.maximum(q, low), low), np.where(too_far, high, q)
    return low[()]
