"""What a rule is given, and what every rule does."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import suits_host
from jaxpost.limits import Limit
from jaxpost.rules.choice import Choice
from jaxpost.rules.setting import Setting
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.boundary import host_entry
from jaxpost.runtime.module import Module
from jaxpost.status import Status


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
