"""Choose the engine for a list of terms, and where it runs."""

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.kernel import Kernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import MOST_ON_HOST, Adaptive
from jaxpost.engines.closed_form import ClosedForm, formulas_suit_host
from jaxpost.engines.family import PowerFamily
from jaxpost.engines.on_grid import OnGrid
from jaxpost.engines.reweighted import Reweighted
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape


def is_closed_form(terms: Sequence[Term]) -> TypeGuard[Sequence[Kernel]]:
    return isinstance(terms[0], Kernel) and len({type(term) for term in terms}) == 1


def is_elementwise(terms: Sequence[Term]) -> bool:
    return is_closed_form(terms) and terms[0].elementwise


def is_adaptive(terms: Sequence[Term]) -> bool:
    return not (is_closed_form(terms) or any(isinstance(x, Tabulated | Sampled) for x in terms))


def check_terms(terms: Sequence[Term]) -> None:
    if len(layouts := list(dict.fromkeys(term.layout for term in terms))) > 1:
        raise JaxpostError(
            f"The densities have different shapes: one has a parameter {layouts[0]}, another "
            f"{layouts[1]}. Give them all the same parameter."
        )
    if is_adaptive(terms):
        limits.COORDINATES.check(layouts[0].size, "The parameter")


def combine(terms: Sequence[Term], accuracy: Accuracy) -> PowerFamily:
    """The family of one member's terms."""
    check_terms(terms)
    if is_closed_form(terms):
        return ClosedForm.of(terms)
    if is_adaptive(terms):
        return Adaptive.of(terms, accuracy)
    if any(isinstance(term, Tabulated) for term in terms):
        return OnGrid.of(terms, [_total(term) for term in terms])
    return Reweighted.of(terms)


def cost_of(terms: Sequence[Term], accuracy: Accuracy) -> int:
    """About how many numbers it takes to make one family ready."""
    return accuracy.plan(terms).cost if is_adaptive(terms) else 0


def batch_of(terms: Sequence[Term], *shapes: Shape) -> Shape:
    """The batch shape of the terms, broadcast with any others."""
    return np.broadcast_shapes(*(term.batch_shape for term in terms), *shapes)


def suits_host(terms: Sequence[Term], problems: Shape | None = None, members: Shape = ()) -> bool:
    """Whether NumPy should answer an eager call.

    Args:
        terms: those of the families.
        problems: the batch shape of the families. The default is that of the terms.
        members: the batch shape of the weights or radii that are asked for.
    """
    problems = batch_of(terms) if problems is None else problems
    if is_adaptive(terms):
        return 0 < math.prod(problems) <= MOST_ON_HOST and 0 not in members
    size = terms[0].layout.size
    return is_closed_form(terms) and formulas_suit_host(problems, members, 8 * size**2)


def _total(term: Term) -> Array:
    """The log integral of a term that meets a grid, which may not hold all of it."""
    if isinstance(term, Tabulated):
        return xp.array(np.nan)
    measure = combine([term], Accuracy()).measure(xp.ones(1), moments=False)
    return xp.where(measure.status == 0, measure.log_normalizer, np.nan)
