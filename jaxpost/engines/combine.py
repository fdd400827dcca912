"""Choose the engine for a list of terms, and raise its effort until the tolerance is met."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Kernel, Term
from jaxpost.engines.adaptive import Adaptive
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Family
from jaxpost.engines.on_grid import OnGrid
from jaxpost.engines.reweighted import Reweighted
from jaxpost.errors import JaxpostError
from jaxpost.numerics.boundary import is_traced

T = TypeVar("T")


class Accuracy(NamedTuple):
    """What the caller asked of the adaptive engine."""

    tol: float | None = None
    level: int | None = None
    share: bool = True
    """Whether to try one set of nodes for all weights first."""

    @classmethod
    def of(cls, tol: Any, level: Any, share: bool = True) -> "Accuracy":
        if tol is not None and not (isinstance(tol, int | float) and tol > 0):
            raise JaxpostError(f"tol must be a positive number, not {tol!r}.")
        if level is not None and level not in range(5):
            raise JaxpostError(f"level must be a whole number from 0 to 4, not {level!r}.")
        return cls(tol, level and int(level), share)


def is_closed_form(terms: Sequence[Term]) -> bool:
    return isinstance(terms[0], Kernel) and len({type(term) for term in terms}) == 1


def combine(terms: Sequence[Any], effort: Effort | None) -> Family:
    """The family of one member's terms."""
    if is_closed_form(terms):
        return ClosedForm.of(terms)
    if any(isinstance(term, Tabulated) for term in terms):
        return OnGrid.of(terms, [_total(term) for term in terms])
    if effort is None:
        return Reweighted.of(terms)
    return Adaptive.of(terms, effort)


def first_effort(terms: Sequence[Term], accuracy: Accuracy, *, final: bool) -> Effort | None:
    """The effort to start with, or None if these terms need no adaptive quadrature."""
    tol, level, share = Accuracy.of(*accuracy)
    if len(layouts := list(dict.fromkeys(term.layout for term in terms))) > 1:
        raise JaxpostError(
            f"The densities have different shapes: one has a parameter {layouts[0]}, another "
            f"{layouts[1]}. Give them all the same parameter."
        )
    if is_closed_form(terms) or any(isinstance(term, Tabulated | Sampled) for term in terms):
        return None
    effort = Effort.first(terms, tol, level, final=final)
    return effort if share else effort.replace(shared=False)


def refine(
    run: Callable[[Effort | None], tuple[T, Any, Any]], terms: Sequence[Term], accuracy: Accuracy
) -> T:
    """Call `run(effort)`, which gives a result, its statuses and its errors, until it suffices.

    A traced call cannot look at a status, so it makes one attempt.
    """
    traced = is_traced()
    effort = first_effort(terms, accuracy, final=traced)
    while True:
        result, statuses, errors = run(effort)
        if effort is None or traced:
            return result
        worst_error = float(np.max(np.nan_to_num(errors, nan=np.inf), initial=0.0))
        effort = effort.after(terms[0].layout.size, np.asarray(statuses), worst_error)
        if effort is None:
            return result


def _total(term: Term) -> Array:
    """The log integral of a term that meets a grid, which may not hold all of it."""
    if isinstance(term, Tabulated):
        return jnp.array(jnp.nan)
    effort = None if isinstance(term, Kernel) else Effort.first([term], None, None, final=True)
    measure = combine([term], effort).measure(jnp.ones(1))
    return jnp.where(measure.status == 0, measure.log_normalizer, jnp.nan)
