"""Everything that can stand for a density, as a term."""

from typing import Any

from jaxpost.densities.custom import Density, Draws
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.grid import Grid
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.boundary import entry

_compiled_term = entry(lambda density: density._term())


def as_term(density: Any, name: str) -> Term:
    density = translate(density)
    if isinstance(density, Term):
        return density
    if isinstance(density, Distribution | Grid):
        return _compiled_term(density)
    if isinstance(density, Density | Draws):
        return density._term()
    hint = " Wrap a function as Density(log_prob, init)." if callable(density) else ""
    raise JaxpostError(
        f"{name} must be a density (such as Normal, Grid, Density or Draws, or a NumPyro or "
        f"frozen SciPy distribution), not {density!r:.60}.{hint}"
    )
