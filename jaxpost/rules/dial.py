"""A setting of one rule as something to turn, for tipping points, plots and calibration."""

import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from jax import Array

from jaxpost.rules.choice import Choice
from jaxpost.rules.settings import Scale

R = TypeVar("R", covariant=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dial(Generic[R]):
    """Each value takes a fit of its own. The subclasses declare that something quicker holds."""

    name: str
    """As the rule's argument is spelt."""
    label: str
    """As a report calls it."""
    chosen: np.ndarray
    """The rule's own values."""
    rule_at: Callable[[float | np.ndarray], R]
    scale: Scale = dataclasses.field(default_factory=Scale)
    note: str | None = None
    """What a reader must know of how it is varied."""
    averages_weights: bool = False
    """Whether the posterior is always an average of power priors."""

    @property
    def is_a_result(self) -> bool:
        """Whether it is the r or the a0 that every fit reports."""
        return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistanceDial(Dial[R]):
    """The divergence along the rule's own path."""

    of_radius: Callable[[np.ndarray], np.ndarray]

    @property
    def is_a_result(self) -> bool:
        return self.name == "r"


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscountDial(Dial[R]):
    """A factor from 0 to 1 on fixed weights."""

    weights: np.ndarray
    """One for each study. The largest is 1."""

    @property
    def is_a_result(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShareDial(Dial[R]):
    """It only moves probability between two posteriors that the fit already holds."""

    remix: Callable[[np.ndarray], Choice]
    """From a vector of posterior probabilities of the part that borrows, as a first batch axis."""
    of_share: Callable[[np.ndarray], np.ndarray]


def proportions(values: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each of `count` studies' share of the largest value, and the largest values of that kind.

    The values have a last axis for the studies. If a sweep holds several proportions, all are 1.
    """
    rows = np.broadcast_to(values, (*values.shape[:-1], count)).reshape(-1, count)
    rows = rows[(rows.max(1) > 0) & np.isfinite(rows).all(1)]
    rays = rows / rows.max(1, keepdims=True)
    shares = rays[0] if len(rays) and np.allclose(rays, rays[0]) else np.ones(count)
    return shares, rows.max(1)[np.isclose(rays, shares).all(1)]
