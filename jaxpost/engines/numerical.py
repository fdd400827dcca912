"""What a family on nodes makes of its members: paths, posteriors, and terms for other engines."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term, shear_of, warp_of
from jaxpost.densities.warp import Warp
from jaxpost.engines.adaptive.nodes import Examiner
from jaxpost.engines.adaptive.nodes import examine_total as examine_total
from jaxpost.engines.family import WeightLine
from jaxpost.engines.node_family import NodeFamily
from jaxpost.engines.node_path import NodePath
from jaxpost.engines.node_posterior import NodePosterior
from jaxpost.engines.nodes import Nodes
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import pad_batch

T = TypeVar("T")


class Numerical(NodeFamily):
    """The base of the engines that integrate on nodes."""

    def path(self, center: Array, target: Array, radius: ArrayLike | None = np.inf) -> NodePath:
        return NodePath.up_to(self, WeightLine(center, target), radius)

    def posterior(
        self, weights: Array, along: tuple[WeightLine, Array] | None = None
    ) -> Distribution:
        return NodePosterior(pad_batch(self, self.batch_shape, weights.ndim - 1), weights, along)

    def term(self, weights: Array) -> Term:
        return _MemberTerm(
            self.afresh(), weights, self.log_integral(weights), hold(self.mode(weights)[0])
        )


class OnFixedNodes(Numerical):
    """The same nodes serve every member."""

    nodes: Nodes

    def on_nodes(
        self, weights: Array, fn: Callable[[Nodes], T], examine: Examiner | None = None
    ) -> T:
        return fn(self.nodes)


class OfFamily(Term):
    """A term that is made of a family's terms, and so has their coordinates."""

    family: Numerical

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def bounded(self) -> bool:
        return any(term.bounded for term in self.family.terms)

    @property
    def smooth(self) -> bool:
        return not self.family.has_zeros

    @property
    def shear(self) -> Array | None:
        return shear_of(self.family.terms)

    @property
    def warp(self) -> Warp | None:
        return warp_of(self.family.terms)

    @property
    def cost(self) -> int:
        return sum(term.cost for term in self.family.terms)


class _MemberTerm(OfFamily):
    weights: Array
    log_normalizer: Array
    mode: Array

    def log_value(self, x: Array) -> Array:
        return self.family.log_kernel(self.weights, x) - self.log_normalizer

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.log_normalizer)

    @property
    def box(self) -> Box | None:
        return self.family.box(self.weights)

    @property
    def starts(self) -> Array:
        return self.mode[None]
