"""The error sd σ of a normal outcome: known, plugged in or unknown."""

from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.foreign import translate
from jaxpost.densities.gamma import POSITIVE, Gamma
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Independent, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.summary import require
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.boundary import real
from jaxpost.runtime.module import Module, static

Sigma: TypeAlias = ArrayLike | Sequence[ArrayLike] | str | None
"""σ as a user gives it: a number, a pair (historical, current), "plug-in", or None if unknown."""


class Noise(Module):
    kind: str = static()
    known: tuple[Array, Array] | None
    """The historical and the current σ."""
    precision: Gamma

    def __init__(self, sigma: Sigma, precision_prior: DensityLike | None) -> None:
        kind, known = "unknown" if sigma is None else "known", None
        if isinstance(sigma, str) and (kind := sigma) != "plug-in":
            raise JaxpostError(
                f"sigma must be None, a number, (historical, current) or 'plug-in', not {sigma!r}."
            )
        if kind == "known":
            pair = sigma if isinstance(sigma, tuple | list) else (sigma, sigma)
            if len(pair) != 2:
                raise JaxpostError("Give sigma as one number, or as a pair (historical, current).")
            values = [real(value, "sigma") for value in pair]
            known = tuple(
                require(x, (x > 0) & (x < np.inf), "sigma must be a positive number.")
                for x in values
            )
        precision = Gamma(0, 0) if precision_prior is None else translate(precision_prior)
        if not isinstance(precision, Gamma) or precision.batch_shape:
            raise JaxpostError("precision_prior must be one Gamma distribution, for 1/σ².")
        self._set(kind=kind, known=known, precision=precision)

    def sigma(self, study: int, estimate: Array | None) -> Array | None:
        """σ in the current study, numbered 0, or a historical one. None if it is unknown."""
        if self.known is not None:
            return self.known[study == 0]
        if self.kind == "plug-in" and estimate is None:
            raise JaxpostError("A plug-in σ is each study's own. Give the new study's 'sd'.")
        return estimate if self.kind == "plug-in" else None

    def conjugate_prior(self, gaussian: GaussianKernel, rank: int, layout: Layout) -> Term:
        """The prior in which the coefficients, given σ, are `gaussian` scaled by σ."""
        scaled = gaussian.replace(log_scale=-self.precision.rate)
        return NormalGammaKernel(np.zeros(()), scaled, 1 + 2 * self.precision.shape + rank, layout)

    def with_sigma(self, prior: Term) -> Term:
        """The prior of the coefficients, times an independent one of σ if that is unknown."""
        return (
            Independent((prior, _SigmaPrior(self.precision))) if self.kind == "unknown" else prior
        )

    def __str__(self) -> str:
        if self.known is not None:
            return f"σ is known: {self.known[0]} in history and {self.known[1]} now."
        if self.kind == "plug-in":
            return "Each study's σ is taken as known, at its own residual sd."
        return f"The studies share one unknown σ; the prior of 1/σ² is {self.precision}."


class _SigmaPrior(Term):
    precision: Gamma

    def log_value(self, x: Array) -> Array:
        return -(1 + 2 * self.precision.shape) * jnp.log(x[0]) - self.precision.rate / x[0] ** 2

    @property
    def box(self) -> Box:
        return POSITIVE

    @property
    def smooth(self) -> bool:
        return True
