"""The adaptive engine for a caller that knows where the nodes go, and which rule it needs."""

import abc
from collections.abc import Callable
from typing import TypeVar

from jax import Array

from jaxpost.densities.spectral import Bins
from jaxpost.engines.adaptive.chart import Chart
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.landscape import Landscape
from jaxpost.engines.adaptive.nodes import AdaptiveNodes, Examiner
from jaxpost.engines.evaluation import differentiable_values
from jaxpost.engines.family import Demand
from jaxpost.numerics.laplace import Peak
from jaxpost.numerics.quadrature import Product, Quadrature
from jaxpost.numerics.sequences import Block, Lattice
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import reshape_batch

T = TypeVar("T")


class OnRule(Adaptive):
    """One rule of a fixed size, in traced code."""

    rule: Quadrature | None = None

    @abc.abstractmethod
    def peak(self, weights: Array) -> tuple[Peak, Array]:
        """What the rule is centered and scaled by, and a status."""

    def evaluated(self, landscape: Landscape) -> Landscape:
        """What gives the values at the nodes, which may be quicker than what a search needs."""
        return landscape

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        return False

    @property
    def cost(self) -> int:
        assert self.rule is not None
        return self.rule.count * 4 * (self.layout.size + sum(term.cost for term in self.terms))

    def cover(self, demand: Demand) -> "OnRule":
        return self

    def on_nodes(
        self, weights: Array, fn: Callable[[AdaptiveNodes], T], examine: Examiner | None = None
    ) -> T:
        return fn(self.nodes(weights))

    def nodes(self, weights: Array) -> AdaptiveNodes:
        rule, fixed, coordinates = self.rule, hold(self), self.landscape(weights).coordinates
        assert rule is not None
        (peak, status), landscape = fixed.peak(hold(weights)), fixed.landscape(hold(weights))
        chart, (standard, log_weights) = Chart(peak, (None,) * len(self.terms), None), rule.nodes()
        is_product, contrasts = isinstance(rule, Product), rule.contrasts()
        block = Block(standard.T, log_weights, rule.rim() if is_product else None)
        z, log_weights, values, rim = chart.evaluate(fixed.evaluated(landscape), block)
        points, widths = coordinates.parameter(z.T), coordinates.log_slope(peak.center)
        offset = values[:, xp.argmin((standard**2).sum(-1))]
        offset = xp.where(xp.isfinite(offset), offset, 0.0)

        def twin() -> Array:
            pairs = zip(self.terms, values, strict=True)
            return xp.stack([differentiable_values(term, points, own) for term, own in pairs])

        lattice, per_axis = None, 0.0
        if isinstance(rule, Product):  # As many as give a lattice's map this rule's central step.
            lattice = Lattice(len(z)).stretch
            per_axis = rule.counts[0] * lattice.knee * lattice.pace / (rule.knee * rule.a)
        axes, runs = chart.axes(landscape, lattice), xp.arange(1 if is_product else len(contrasts))
        y = landscape.coordinates.unsheared(z.T)
        volumes = log_weights - landscape.coordinates.log_slope(z.T)
        return AdaptiveNodes(
            points=points,
            log_weights=log_weights + (widths - hold(widths)),
            terms=graft(values, twin) - offset[:, None],
            offset=offset,
            released=z.T,
            peaks=reshape_batch(peak, (), (1,)),
            contrasts=contrasts,
            rim=rim,
            bins=Bins(
                reshape_batch(axes, (), (1,)),
                y.T,
                volumes,
                *axes.bin(y),
                0 * runs,
                runs,
                per_axis,
                len(y),
                coordinates.fills_space,
            ),
            audit=None,
            status=status,
            plan=self.plan,
            smooth=False,
            pooled=not self.follows,
        )
