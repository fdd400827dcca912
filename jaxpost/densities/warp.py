"""Densities whose support is no box, as when one parameter is the bound of another."""

from jax import Array

from jaxpost.densities.custom import Function
from jaxpost.runtime.module import Module
from jaxpost.runtime.staging import Staged


class Warp(Module):
    """A smooth map from all of R^d onto a support."""

    constrain: Staged
    """Gives the point, and the log of the Jacobian's determinant."""
    release: Staged
    moved: Array
    """The coordinates whose bounds vary. Each of the others is `Box.constrain` of its own z."""


class WarpedFunction(Function):
    """A log density with such a support, which lies within its box."""

    onto_support: Warp

    @property
    def warp(self) -> Warp:
        return self.onto_support
