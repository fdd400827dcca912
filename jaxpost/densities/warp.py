"""Densities whose support is no box, as when one parameter is the bound of another."""

from jaxpost.densities.custom import Function
from jaxpost.densities.term import Warp


class WarpedFunction(Function):
    """A log density whose support is only a part of its box."""

    onto_support: Warp

    @property
    def warp(self) -> Warp:
        return self.onto_support
