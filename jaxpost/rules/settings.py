"""What a rule declares of each of its settings."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np

from jaxpost.densities.term import Term
from jaxpost.estimands.estimand import Number
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import Shape, broadcast_batch, take
from jaxpost.runtime.boundary import checked

T = TypeVar("T")
Kind = Literal["number", "word or number", "density", "prior"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """One argument of a rule. See `setting` for the fields."""

    name: str
    help: str
    label: str
    kind: Kind
    low: float
    high: float
    per_study: bool
    borrows: Literal["more", "less"] | None
    swept: bool
    required: bool

    def batch_shape(self, value: object, studies: Studies) -> Shape:
        if self.kind == "prior":
            return value.batch_shape if isinstance(value, Term) else ()
        if not (leaves := jax.tree.leaves(value)):
            return ()
        if self.per_study:
            return studies.per_study(leaves[0], self.label).shape[:-1]
        return np.shape(leaves[0])

    def member(self, value: T, studies: Studies, batch: Shape, index: Shape) -> T:
        """The value for one member of a batch, as a user would give it."""
        if not (own := self.batch_shape(value, studies)):
            return value
        return jax.tree.map(np.asarray, take(broadcast_batch(value, own, batch), index))

    def check(self, value: object) -> None:
        if self.kind == "number" and value is not None:
            checked(value, self.name, self.low, self.high)


def setting(
    help: str,
    *,
    default: object = dataclasses.MISSING,
    label: str = "",
    kind: Kind = "number",
    low: float = -math.inf,
    high: float = math.inf,
    per_study: bool = False,
    borrows: Literal["more", "less"] | None = None,
    swept: bool = False,
) -> Any:
    """Declare a field of a `Rule` as one of its settings.

    Args:
        help: what it is, in a phrase.
        default: its value if none is given.
        label: what reports call it, if not by its name.
        kind: `"number"`; `"prior"`, a density of the model's parameter, which `choose` gets as a
            term; `"density"`, a distribution of something else; or `"word or number"`.
        low: the least that a number may be.
        high: the most that it may be.
        per_study: whether each historical study has its own value, along a last axis.
        borrows: `"more"` or `"less"` as the number grows from a finite `low`. It can then be
            calibrated, and the first such setting is the one that tipping points vary.
        swept: for a `batched` rule, whether all its values share one set of quadrature nodes.

    Returns:
        A dataclass field.

    Example:
        >>> class Halved(jp.rules.Rule):
        ...     a0: float = jp.rules.setting("twice the weight", low=0, high=2, borrows="more")
        ...     runs_on_host = True
        ...     def choose(self, studies, accuracy):
        ...         return jp.rules.Fixed(self.a0 / 2).choose(studies, accuracy)
        >>> print(jp.borrow(jp.models.Binomial(), [1, 0, 1], [0, 1], Halved([1, 2])).a0)
        [0.5 1. ]
    """
    if borrows not in (None, "more", "less") or (borrows and not -math.inf < low < high):
        raise TypeError("To be tuned, a setting needs a finite `low` and borrows='more' or 'less'.")
    declared = Setting(
        name="",
        help=help,
        label=label,
        kind=kind,
        low=low,
        high=high,
        per_study=per_study,
        borrows=borrows,
        swept=swept,
        required=default is dataclasses.MISSING,
    )
    return dataclasses.field(default=default, metadata={"setting": declared})


def settings_of(rule: type) -> dict[str, Setting]:
    return {
        field.name: dataclasses.replace(found, name=field.name, label=found.label or field.name)
        for field in dataclasses.fields(rule)
        if (found := field.metadata.get("setting"))
    }


class Scale(NamedTuple):
    """The range of a tunable setting, against a share that runs from 0 at `low` to 1 at `high`."""

    low: float = 0.0
    high: float = 1.0
    unit: float = 1.0
    """Without an upper bound, how far above `low` the middle is."""
    borrows_more: bool = True

    def value(self, share: Number) -> Number:
        if math.isfinite(self.high):
            return self.low + (self.high - self.low) * share
        with np.errstate(divide="ignore"):
            return self.low + self.unit * share / (1 - share)

    def share(self, value: np.ndarray) -> np.ndarray:
        if math.isfinite(self.high):
            return (value - self.low) / (self.high - self.low)
        return 1 - self.unit / (value - self.low + self.unit)

    def by_borrowing(self, share: np.ndarray) -> np.ndarray:
        """From a share to a position, which is 0 where least is borrowed, and back."""
        return share if self.borrows_more else 1 - share
