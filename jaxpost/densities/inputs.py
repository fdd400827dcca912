"""Everything that can stand for a density, as a term."""

from typing import Protocol, TypeAlias

from jax.typing import ArrayLike

from jaxpost.densities.custom import Density, Draws
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.grid import Grid
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import host_entry


class NumPyroDistribution(Protocol):
    def log_prob(self, value: ArrayLike, /) -> ArrayLike: ...


class SciPyDistribution(Protocol):
    def logpdf(self, x: ArrayLike, /) -> ArrayLike: ...


DensityLike: TypeAlias = (
    Distribution | Density | Grid | Draws | NumPyroDistribution | SciPyDistribution
)
"""What a user may give as a density."""

Source = Term | Distribution | Grid
"""What compiled code can turn into a term."""


def as_term(density: object, name: str) -> Term:
    source = as_source(density, name)
    return source if isinstance(source, Term) else _compiled_term(source)


@host_entry(lambda source: isinstance(source, Distribution) and source._suits_host())
def _compiled_term(source: Source) -> Term:
    return source._term()


def as_source(density: object, name: str) -> Source:
    if isinstance(density, Distribution | Grid | Term):
        return density
    density = translate(density)
    if isinstance(density, Source):
        return density
    if isinstance(density, Density | Draws):
        return density._term()
    hint = " Wrap a function as Density(log_prob, init)." if callable(density) else ""
    raise JaxpostError(
        f"{name} must be a density (such as Normal, Grid, Density or Draws, or a NumPyro or "
        f"frozen SciPy distribution), not {density!r:.60}.{hint}"
    )
