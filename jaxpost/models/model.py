"""What every model does."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.inputs import DensityLike, as_term
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import host_entry, is_traced
from jaxpost.runtime.module import Module
from jaxpost.tables.rows import Rows

if TYPE_CHECKING:
    from jaxpost.tables.formula import Coding

StudyData: TypeAlias = object
"""One study as a user gives it: a table, a mapping, an array or any pytree. The model checks it."""

# A distribution cannot change, so its term is made and checked once.
_PRIOR_TERMS: WeakKeyDictionary[Distribution, Term] = WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Because:
    """One reason, whichever studies are present."""

    reason: str | None

    def __call__(self, present: np.ndarray) -> str | None:
        return self.reason


_NO_REASON = Because(None)


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """What a fit needs to know of its model and data, apart from the numbers."""

    names: tuple[str, ...]
    assumptions: tuple[str, ...] = ()
    explain: Callable[[np.ndarray], str | None] = _NO_REASON
    """Why the posterior of the studies marked as present, the current one first, is improper."""
    coding: "Coding | None" = None
    """How a formula's columns were coded."""
    rows: Sequence[Rows] = ()
    """Each study's `Rows` under that coding, the current one first."""
    model: "Model | None" = None
    """The model with whatever the data settled, such as the breaks of a hazard, filled in."""
    obstacle: str | None = None
    """What in the model's form is to blame if quadrature fails, with the way around it."""
    shared: object = None
    """Anything else that the model learnt from these studies, and needs to read a new one."""


class Model(Module, abc.ABC):
    """Subclasses implement `read`. To predict they also implement `term` and `simulate`."""

    size_unit: ClassVar[str] = "subjects"
    """What a study's size counts."""

    @property
    def title(self) -> str:
        """What a report calls the model."""
        return f"{type(self).__name__} model"

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is called, if anything."""
        return None

    @abc.abstractmethod
    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        """The terms of the studies, which are keyed by a label for messages.

        The first is the current study. `None` stands for a study without subjects.
        """

    def split(self, historical: object) -> Sequence[StudyData] | None:
        """The studies in the `historical` argument, or None if it is one study."""
        if isinstance(historical, list) and all(
            x is None or isinstance(x, Mapping | list | tuple) or np.ndim(x) > 0 for x in historical
        ):
            return historical
        return None

    def as_prior(self, density: DensityLike, studies: Studies) -> Term:
        """A user's density as a term on this model's whole parameter."""
        return as_prior_term(density)

    def term(self, data: StudyData, description: Description) -> Term:
        """The likelihood of new data, with all its constants."""
        raise JaxpostError(f"A {type(self).__name__} model does not predict.")

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        """Outcomes for each row of `parameters`, whose last axis is the flat parameter."""
        raise JaxpostError(f"A {type(self).__name__} model does not simulate.")


def as_prior_term(density: object) -> Term:
    """A user's prior, which may be improper but not invalid."""
    known = density if isinstance(density, Distribution) and not is_traced() else None
    if known is not None and known in _PRIOR_TERMS:
        return _PRIOR_TERMS[known]
    term = as_term(density, "The prior")
    if not is_traced() and not _is_valid(term).all():
        raise JaxpostError(
            f"The prior {density!r:.80} is invalid. An sd must be positive, a shape or rate at "
            "least 0, and a covariance positive definite."
        )
    if known is not None:
        _PRIOR_TERMS[known] = term
    return term


@host_entry(lambda term: term.batch_shape == ())
def _is_valid(term: Term) -> Array:
    return map_batch(lambda member: member.is_valid(), [term], [term.batch_shape])
