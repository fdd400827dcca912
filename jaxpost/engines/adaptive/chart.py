"""A chart puts a rule's nodes around one peak of one member of a family."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.spectral import Axes
from jaxpost.engines.accuracy import Plan
from jaxpost.engines.adaptive import surrogate
from jaxpost.engines.adaptive.landscape import Landscape
from jaxpost.engines.adaptive.proposal import Bends, Pilot, profile, refit, turn
from jaxpost.engines.adaptive.surrogate import Polynomial
from jaxpost.engines.evaluation import combine_values, held_values
from jaxpost.numerics.laplace import Modes, Peak, or_lowest
from jaxpost.numerics.quadrature import log_student
from jaxpost.numerics.sequences import Block, Stretch
from jaxpost.runtime.arrays import cond, log_sum_exp, on_host, xp

_PARTITION_DOF = 8.0


class Evaluated(NamedTuple):
    """Nodes in released coordinates, with the terms there. The nodes are on the last axis."""

    z: Array
    log_weights: Array
    values: Array
    rim: Array | None


class Chart(NamedTuple):
    """A map from a rule's standard points to released coordinates."""

    peak: Peak
    polynomials: tuple[Polynomial | None, ...]
    """For each term that has very many rows."""
    bends: Bends | None

    @classmethod
    def fit(
        cls,
        landscape: Landscape,
        plan: Plan,
        weights: Array,
        peak: Peak,
        log_share: Callable[[Array], Array] | None = None,
    ) -> tuple["Chart", Pilot | None]:
        """`log_share` is the part of each point that is this chart's, if there are other modes."""
        size = len(peak.center)
        # With the intercept last, neither the units nor the origins of columns move a node.
        peak = peak.aligned(np.arange(size)[::-1])
        if not plan.is_lattice:
            peak = turn(landscape.surface(weights), peak)

        def exact(index: int, u: Array) -> Array:
            return landscape.term(
                index, landscape.coordinates.parameter(peak.center + u @ peak.scale.T)
            )

        polynomials = tuple(
            Polynomial.fit(functools.partial(exact, k), size, weights[k], plan.tolerance)
            if surrogate.is_worthwhile(term)
            else None
            for k, term in enumerate(landscape.terms)
        )
        chart = cls(peak, polynomials, None)
        if plan.is_lattice:
            return chart, None
        rough = landscape
        if plan.allows_float32 and on_host():  # Traced, it would only lengthen the compilation.
            rough = landscape.roughened(landscape.coordinates.parameter(peak.center))

        def evaluate(u: Array) -> tuple[Array, Pilot]:
            nodes = chart.evaluate(rough, Block(u, xp.zeros(u.shape[1]), None))
            heights = combine_values(weights[:, None], nodes.values) + nodes.log_weights
            share = log_share(nodes.z) if log_share else 0.0
            return heights + share, Pilot(nodes.values, nodes.log_weights)

        bends = profile(lambda u: evaluate(u)[0], size)
        smooth = all(term.smooth for term in landscape.terms)
        bends, pilot = refit(bends, evaluate, len(weights), smooth=smooth)
        return chart._replace(bends=bends), pilot

    def _whitened(self, standard: Array) -> tuple[Array, Array | float]:
        return (standard, 0.0) if self.bends is None else self.bends(standard)[1:]

    def evaluate(self, landscape: Landscape, block: Block) -> Evaluated:
        coordinates, rim = landscape.coordinates, block.rim
        u, log_slopes = self._whitened(block.points)
        z = self.peak.center[:, None] + self.peak.scale @ u
        x = coordinates.parameter(z.T)
        log_weights = block.log_weights + log_slopes + self.peak.log_volume
        if coordinates.box is not None:
            log_weights = log_weights + coordinates.log_slope(z.T)
            log_weights = xp.where(coordinates.crowded(x, 0.0), -np.inf, log_weights)
            rim = None if rim is None else rim | coordinates.crowded(x, 1.0)
        values = []
        for index, polynomial in enumerate(self.polynomials):
            exact = functools.partial(landscape.term, index, x)
            if polynomial is None:
                values.append(exact())
            else:
                values.append(
                    cond(polynomial.usable, functools.partial(held_values, polynomial, u.T), exact)
                )
                log_weights = xp.where(polynomial.strays(u), -np.inf, log_weights)
        return Evaluated(z, log_weights, or_lowest(xp.stack(values)), rim)

    def axes(self, landscape: Landscape, lattice: Stretch | None) -> Axes:
        """Where each coordinate's nodes lie, and how widely."""
        size = len(self.peak.center)
        u = self._whitened(
            xp.asarray(np.hstack([np.eye(size), -np.eye(size), np.zeros((size, 1))]))
        )[0]
        y = landscape.coordinates.unsheared(self.peak.center + (self.peak.scale @ u).T)
        scale = xp.linalg.norm(y[:size] - y[size:-1], axis=0) / 2
        return Axes(y[-1], scale, lattice)


def log_share_of_mode(modes: Modes, index: Array, z: Array) -> Array:
    """Modes share each point, along the last axis, in proportion to a t density at each."""

    def several() -> Array:
        peaks = modes.peaks
        heights = log_student(peaks.whiten(z.T), _PARTITION_DOF) - peaks.log_volume[:, None]
        heights = xp.where(xp.arange(len(heights))[:, None] < modes.used, heights, -np.inf)
        return heights[index] - log_sum_exp(heights, 0)

    return cond(modes.used > 1, several, lambda: xp.zeros(z.shape[1]))
