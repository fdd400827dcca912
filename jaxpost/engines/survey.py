"""What the nodes of one member say of a line of weights through it, and of the line's ends."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.engines.adaptive.nodes import AdaptiveNodes, Audit
from jaxpost.engines.family import WeightLine
from jaxpost.engines.node_family import NodeFamily
from jaxpost.engines.nodes import Nodes
from jaxpost.runtime.arrays import blank, cond, each, traced_once, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map, take
from jaxpost.status import first


class Slice(NamedTuple):
    """One member of a line, with T the difference between the logs of the line's two ends."""

    nodes: Nodes
    level: Array
    """The log-normalizer K(t), less the nodes' offset."""
    mass: Array
    mean: Array
    """K′(t), the mean of T less its offset."""
    deviation: Array
    """T less its mean, at each node."""

    @classmethod
    def of(cls, nodes: Nodes, weights: Array, line: WeightLine) -> "Slice":
        (level, mass), statistic = nodes.normalize(weights), nodes.statistic(line.end - line.start)
        mean = mass @ statistic
        deviation = xp.clip(statistic - mean, -1e100, 1e100)
        return cls(nodes, level, mass, mean, deviation)

    @property
    def variance(self) -> Array:
        return self.mass @ self.deviation**2

    def is_infinite(self) -> Array:
        return self.nodes.diverges(self.mass * self.deviation) & (self.variance > 1e-6)

    def gaps(self, step: Array | float) -> Array:
        """Positive terms whose sum is expm1 of the KL to the member that lies `step` back."""
        log_ratio = xp.minimum(-step * self.deviation, 700.0)
        return self.mass * (xp.expm1(log_ratio) - log_ratio)

    def local(self, step: Array | float) -> Array:
        """That KL, from these nodes alone."""
        return xp.log1p(self.gaps(step).sum())

    def errors(self, step: Array | float) -> tuple[Array, Array]:
        """The errors of `local`, and of this member's part in `step` K′ - K."""
        influence, gaps = self.mass * (step * self.deviation - 1), self.gaps(step)
        of_local = influence + (gaps - influence) / (1 + gaps.sum())
        return self.nodes.error(hold(of_local)), self.nodes.error(hold(influence))


def examine_point(line: WeightLine, nodes: AdaptiveNodes, weights: Array) -> Audit:
    """Audit the posterior at a point of the line, and the η that its divergence implies."""
    here, direction = Slice.of(nodes, weights, line), line.end - line.start
    t = (weights - line.start) @ direction / xp.maximum(direction @ direction, 1e-300)
    of_local, own = here.errors(t)
    error = of_local if nodes.pooled else xp.where(here.local(t) < 0.5, of_local, 2 * own)
    shortfall = error / xp.maximum(t * here.variance, 1e-14) / nodes.plan.tolerance
    settled = (t < 1e-100) | here.is_infinite()
    audit = nodes.examine_all(here.mass).needing(nodes.examine_total(here.mass).shortfall)
    return audit.needing(xp.where(settled, 0.0, shortfall))


def _examine_end(line: WeightLine, nodes: AdaptiveNodes, weights: Array) -> Audit:
    """Audit an end for its log-normalizer, which every divergence rests on, and for r*."""
    here = Slice.of(nodes, weights, line)
    audit, error = nodes.examine_total(here.mass), nodes.error(here.mass * here.deviation)
    of_mean = error / xp.maximum(xp.sqrt(here.variance), 1.0) / (2 * nodes.plan.tolerance)
    # On an end's own support T may jump, and its mean is not used.
    unused = here.is_infinite() | xp.any((weights == 0) & (line.end != line.start))
    return audit.needing(xp.maximum(2 * audit.shortfall, xp.where(unused, 0.0, of_mean)))


class Survey(NamedTuple):
    """What one set of nodes says of an end of the line."""

    level: Array
    offset: Array
    error: Array
    status: Array
    whole: Array
    """The log-normalizer, with any mass that lies beyond the nodes."""
    mean: Array
    mean_error: Array
    variance: Array
    infinite: Array
    local_span: Array | None
    """The KL to the other end from these nodes alone, if they are not exact."""
    local_error: Array
    direct_error: Array

    @classmethod
    def at(cls, family: NodeFamily, line: WeightLine, weights: Array) -> "Survey":
        examine = functools.partial(_examine_end, hold(line))
        return family.on_nodes(
            weights, lambda nodes: cls.of(Slice.of(nodes, weights, line), weights), examine
        )

    @classmethod
    def of(cls, here: Slice, weights: Array) -> "Survey":
        nodes, mass, deviation = hold((here.nodes, here.mass, here.deviation))
        error, infinite = nodes.error(mass), here.is_infinite()
        return cls(
            here.level,
            nodes.offset,
            error,
            nodes.judge(here.level, mass, error / 2),
            here.level + weights @ nodes.offset,
            here.mean,
            xp.where(infinite, 0.0, nodes.error(mass * deviation)),
            here.variance,
            infinite,
            None if nodes.exact else here.local(1.0),
            *here.errors(1.0),
        )


_survey = traced_once(Survey.at)


def survey_ends(family: NodeFamily, line: WeightLine, rows: Array) -> list[Survey]:
    """The center and the target on their common support, and then each on its own."""
    alike, is_own = family.supports_are_alike(), xp.arange(len(rows)) >= 2

    def survey(weights: Array, is_own: Array) -> Survey:
        # Nodes that were placed for the line lie on the common support.
        return _survey(family.afresh_if(is_own) if len(rows) > 2 else family, line, weights)

    if alike is None:
        surveys = each(lambda row: survey(*row), (rows, is_own))
    else:
        skipped, repeat = blank(_survey, family, line, rows[0]), alike & is_own

        def unless_repeated(repeat: Array, weights: Array) -> Survey:
            return cond(repeat, lambda: skipped, lambda: _survey(family, line, weights))

        surveys = each(lambda row: unless_repeated(*row), (repeat, rows))
        surveys = take(surveys, np.arange(4) - 2 * repeat)
    whole, beyond = blocked_map(lambda pair: family.whole(*pair), (rows, surveys.whole), 0)
    surveys = surveys._replace(whole=whole, status=first(beyond, surveys.status))
    return [take(surveys, row) for row in (0, 1, -2, -1)]
