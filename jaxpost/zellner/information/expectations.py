"""Means of log heights under a density, in closed form or by quadrature."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.beta import Beta, BetaKernel
from jaxpost.densities.custom import Sampled
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.gamma import Gamma, GammaKernel
from jaxpost.densities.inputs import as_term
from jaxpost.densities.kernel import Conjugate
from jaxpost.densities.normal import Normal, NormalKernel
from jaxpost.densities.term import Term
from jaxpost.engines.node_posterior import NodePosterior
from jaxpost.errors import JaxpostError
from jaxpost.runtime.module import Module, static
from jaxpost.zellner.inputs import Input
from jaxpost.zellner.output import Output
from jaxpost.zellner.updating.quality_weights import update

# Less mass than this where a term is zero is rounding, as when a node lands on a bound.
_STRAY_MASS = 1e-12
MEMBER_COST = 2**15
_KERNELS: dict[type, type] = {Normal: NormalKernel, Beta: BetaKernel, Gamma: GammaKernel}


class _Integrand(Module):
    """Stands for a `Staged` function, in code that is already being traced."""

    fn: Callable[[Array], tuple[Array, ...]] = static()
    cost: int = static()

    def __call__(self, x: Array) -> tuple[Array, ...]:
        return self.fn(x)


def as_distribution(density: object, name: str) -> Distribution:
    """Anything that stands for a density, normalized."""
    density = density.posterior if isinstance(density, Output) else translate(density)
    if not isinstance(density, Distribution):
        density = update(None, as_term(density, name)).posterior
    if any(isinstance(term, Sampled) for term in terms_behind(density)):
        raise JaxpostError(
            f"{name} rests on draws, which give its height only up to a factor. Give the log "
            "density as a Density, or fit a distribution to the draws."
        )
    return density


def terms_behind(density: Distribution) -> Sequence[Term]:
    return density.family.terms if isinstance(density, NodePosterior) else ()


def _share_a_family(density: Distribution, terms: Sequence[Term]) -> bool:
    kernel = _KERNELS.get(type(density))
    return kernel is not None and all(type(term) is kernel for term in terms)


def member_cost(density: Distribution, inputs: Sequence[Input]) -> int:
    return 64 if _share_a_family(density, [given.term for given in inputs]) else MEMBER_COST


def cumulant_function(
    density: Distribution, terms: Sequence[Term]
) -> Callable[[Array], Array] | None:
    """log E exp(w @ heights), of the density and then the terms, if it has a closed form."""
    if not _share_a_family(density, terms):
        return None
    factors = [term for term in (density._term(), *terms) if isinstance(term, Conjugate)]
    own, mask = np.eye(len(factors))[0], density._mask()
    return lambda w: factors[0].product(factors, list(own + w)).log_integral() * mask


def expect_heights(
    fn: Callable[[Array], Array],
    density: Distribution,
    others: Callable[[Array], Array],
    terms: Sequence[Term],
) -> tuple[Array, Array]:
    """The mean of `fn(heights)` under the density, and which heights are -inf where it has mass.

    The heights are the density's own log, and then `others`, which evaluates the `terms`.
    """

    def integrand(x: Array) -> tuple[Array, Array, Array]:
        heights = jnp.append(density._log_prob(x), others(x))
        counts, finite = jnp.isfinite(heights[0]), jnp.isfinite(heights)
        return counts * fn(jnp.where(finite, heights, 0.0)), counts & ~finite, counts

    cost = density.layout.size + sum(term.cost for term in terms)
    total, stray, mass = density._expect(_Integrand(integrand, cost))  # type: ignore[arg-type]
    return total / mass * density._mask(), stray > _STRAY_MASS
