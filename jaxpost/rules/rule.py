"""What a rule is given, and what every rule does."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import combine, cost_of, is_elementwise, suits_host
from jaxpost.engines.family import Demand, PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.limits import Limit
from jaxpost.rules.choice import Choice
from jaxpost.rules.setting import Setting
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, map_batch
from jaxpost.runtime.boundary import Values, host_entry
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status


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
    extents: tuple[Values, ...] | None = None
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

    def per_study(self, values: Values, name: str) -> Values:
        """A user's weights with a last axis for the studies, of size 1 if they are all alike."""
        if not self.listed or values.ndim == 0:
            return values[..., None]
        if values.shape[-1] not in (1, len(self.historical)):
            raise JaxpostError(
                f"{name} has shape {values.shape}, but its last axis must hold a weight for each "
                f"of the {len(self.historical)} studies. For a sweep of one weight, "
                f"use {name}[:, None]."
            )
        return values

    def of_member(self, values: Values, batch: Shape, index: tuple[int, ...]) -> np.ndarray:
        """One member's weights, as a user would give them."""
        each = self.per_study(values, "a0")
        own = np.broadcast_to(each, (*batch, each.shape[-1]))[index]
        return own if len(own) > 1 else own[0]

    def present(self, a0: Values, current: bool = True) -> np.ndarray:
        """Which studies count under one member's weights, the current one first."""
        return np.append(current, np.broadcast_to(a0 > 0, len(self.historical)))

    def weights(self, a0: Array, current: float = 1.0) -> Array:
        """The weights of `terms`."""
        return power_weights(a0, len(self.historical), current)


def power_weights(a0: Array, count: int, current: float = 1.0) -> Array:
    """The weights of the prior, the current study and `count` historical ones."""
    index = np.arange(2 + count)
    # XLA fuses a selection, where it would store a concatenation one element at a time.
    history = a0 if a0.shape[-1] == 1 else xp.pad(a0, [(0, 0)] * (a0.ndim - 1) + [(2, 0)])
    return xp.where(index < 2, np.where(index == 1, current, 1.0), history)


class Need(NamedTuple):
    """A density that a rule cannot do without."""

    name: str
    present: np.ndarray
    """Which studies it rests on, the current one first."""
    is_end: bool = False
    """Whether it is the end of a path, along which radii are measured."""


class Rule(Module, abc.ABC):
    """Subclasses implement `choose`, which is traced. Their fields are batchable leaves."""

    runs_on_host: ClassVar[bool] = False
    """Whether `choose` is written against `jaxpost.runtime.arrays`, and so need not be compiled."""
    elementwise: ClassVar[bool] = False
    """Whether the host can take a whole batch of `Kernel.elementwise` studies at once."""
    swept: ClassVar[tuple[str, ...]] = ()
    """The settings whose values are all answered by one family."""
    max_studies: ClassVar[int] = 500
    """Each study is compiled on its own, and some rules search or integrate over all of them."""

    @abc.abstractmethod
    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice: ...

    def apply(self, studies: Studies, accuracy: Accuracy) -> Choice:
        """`choose`, as an eager call or a traced one."""
        limit = Limit(self.max_studies, "historical studies", "Pool those that are alike.")
        limit.check(len(studies.historical), f"This {type(self).__name__} fit")
        return _choose(self, studies, accuracy.for_batch(self._shapes(studies)[0]))

    def _shapes(self, studies: Studies) -> tuple[Shape, Shape]:
        """Those of the batch of families, and of their members."""
        own = self.batch_shapes(studies)
        shapes = [term.batch_shape for term in self.terms(studies)]
        problems = np.broadcast_shapes(*shapes, *(own[k] for k in own if k not in self.swept))
        return problems, np.broadcast_shapes(problems, *own.values())

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        """The batch shape of each setting, by name."""
        return {}

    def prepare(self, studies: Studies, as_prior: Callable[[Any], Term]) -> "Rule":
        """Turn any density among the settings into a term, before tracing."""
        return self

    def terms(self, studies: Studies) -> tuple[Term, ...]:
        """The terms that decide which engine is needed."""
        return studies.terms

    def setting(self, studies: Studies, choice: Choice) -> Setting | None:
        """What tipping points and plots vary, for one data set. Without one, they vary a0."""
        return None

    def member(self, studies: Studies, batch: Shape, index: tuple[int, ...]) -> "Rule":
        """The rule with the settings of one member of a batch, for `needs` and `blame`."""
        return self

    def needs(self, studies: Studies) -> list[Need]:
        """What must be proper, for the message of a failure."""
        order = np.arange(1 + len(studies.historical))
        return [Need("The posterior", order >= 0), Need("The prior from history", order > 0)]

    def blame(self, cause: Status) -> str | None:
        """The message of a failure, if the rule's own settings explain it."""
        return None


def _suits_host(rule: Rule, studies: Studies, _: Accuracy) -> bool:
    return rule.runs_on_host and suits_host(rule.terms(studies), *rule._shapes(studies))


@host_entry(_suits_host)
def _choose(rule: Rule, studies: Studies, accuracy: Accuracy) -> Choice:
    return rule.choose(studies, accuracy)


def family_of(
    terms: Sequence[Term], accuracy: Accuracy, demand: Demand | None = None
) -> PowerFamily:
    """The batch of families of a batch of terms, each ready for the demand."""

    def build(*terms: Term) -> PowerFamily:
        family = combine(terms, accuracy)
        return family if demand is None else family.cover(demand)

    shapes, wide = [term.batch_shape for term in terms], is_elementwise(terms)
    return map_batch(build, terms, shapes, cost_of(terms, accuracy), wide=wide)
