"""The one number that a rule's user would turn, and how the posterior follows it."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxpost.rules.choice import Choice

if TYPE_CHECKING:
    from jaxpost.rules.rule import Rule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """What `Rule.setting` gives is one of the four kinds below."""

    name: str
    """As the rule's argument is spelt."""
    label: str
    """As a report calls it."""
    chosen: np.ndarray
    """The fit's own values."""
    rule_at: Callable[[float], "Rule"]
    note: str | None = None
    """What a reader must know of how it is varied."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distance(Setting):
    """The divergence along the rule's own path."""

    of_radius: Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Discount(Setting):
    """A factor from 0 to 1 on fixed weights."""

    weights: np.ndarray
    """One for each study. The largest is 1."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Share(Setting):
    """It only moves probability between two posteriors that the fit already holds."""

    remix: Callable[[np.ndarray], Choice]
    """From a vector of posterior probabilities of the part that borrows, as a first batch axis."""
    of_share: Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dial(Setting):
    """It runs from 0, which borrows least, to 1, and each value takes a fit of its own."""

    averages_weights: bool = False
    """Whether the posterior is always an average of power priors."""
