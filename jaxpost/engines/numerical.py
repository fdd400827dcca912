"""What the engines that integrate on nodes share."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.marginals import Curve, Marginals
from jaxpost.densities.term import Term, weighted_sum
from jaxpost.engines.family import Family, Line, Measure
from jaxpost.engines.node_segment import NodeSegment
from jaxpost.engines.nodes import Nodes
from jaxpost.engines.tilted import Tilted
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import pad_batch
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import climb, polish
from jaxpost.numerics.layout import Layout
from jaxpost.status import Status, first


class Numerical(Family):
    terms: tuple[Term, ...]

    @abc.abstractmethod
    def nodes(self, weights: Array) -> Nodes:
        """Nodes on which the member at these weights can be integrated."""

    @property
    @abc.abstractmethod
    def roughness(self) -> float:
        """How unevenly quantiles move with the weights, in units of their spread."""

    @property
    def layout(self) -> Layout:
        return self.terms[0].layout

    def log_kernel(self, weights: Array, x: Array) -> Array:
        values = jnp.stack([term.log_value(x) for term in self.terms])
        usable = jnp.isfinite(values)
        total = weighted_sum(list(weights), list(jnp.where(usable, values, 0.0)))
        return jnp.where(jnp.all(usable | (weights == 0)), total, -jnp.inf)

    def box(self, weights: Array) -> Box | None:
        return None

    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        nodes = self.nodes(weights)
        level, mass = nodes.normalize(weights)
        fixed, shares = hold((nodes, mass))
        error = fixed.moment_error(shares) if moments else fixed.error(shares) / 2
        status = first(self.status, nodes.judge(level, mass, error))
        return Measure(level + weights @ nodes.offset, error, status)

    def log_integral(self, weights: Array) -> Array:
        """The log-normalizer, which `measure` may know only up to a constant."""
        return self.measure(weights).log_normalizer

    def segment(self, center: Array, target: Array) -> NodeSegment:
        return NodeSegment.of(self.cover(self.anchors(Line(center, target))), center, target)

    def posterior(self, weights: Array, along: tuple[Line, Array] | None = None) -> Distribution:
        return Tilted(pad_batch(self, self.batch_shape, weights.ndim - 1), weights, along)

    @property
    def has_zeros(self) -> bool:
        """Whether the terms' supports could differ."""
        return True

    def sketch(self) -> "Numerical | None":
        """See `Segment.sketch`."""
        return None

    def supports_are_alike(self) -> Array | None:
        """Whether they turn out not to differ, if that is known without integrating."""
        return None

    def whole(self, weights: Array, log_normalizer: Array) -> tuple[Array, Array]:
        """The log-normalizer with any mass that lies beyond the nodes, and a status."""
        return log_normalizer, jnp.int32(Status.OK)

    def escapes(self, weights: Array, within: Array) -> Array:
        """Whether the member at `weights` has mass, however little, where `within` has none."""
        nodes = self.nodes(weights)
        return jnp.any(nodes.excluded(within) & (nodes.normalize(weights)[1] > 0))

    def marginals(self, weights: Array) -> Marginals:
        nodes = self.nodes(weights)
        mass = nodes.normalize(weights)[1]
        return Marginals(jax.vmap(Curve.of_scatter, (1, None))(nodes.points, mass), None)

    def mode(self, weights: Array) -> tuple[Array, Array]:
        """The mode, and the inverse of the negative Hessian there."""
        fixed, fixed_weights = hold((self, weights))
        nodes = fixed.nodes(fixed_weights)
        start = nodes.points[jnp.argmax(nodes.log_mass(fixed_weights) - nodes.log_weights)]
        scale = jnp.diag(nodes.points.std(0))
        peak = climb(lambda x: fixed.log_kernel(fixed_weights, x), start, scale, smooth=False)
        return polish(lambda x: self.log_kernel(weights, x), peak)

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        nodes = self.nodes(weights)
        return jax.random.choice(key, nodes.points, (count,), p=nodes.normalize(weights)[1])

    def term(self, weights: Array) -> Term:
        """A member as the input of another engine."""
        return _Member(self, weights, self.log_integral(weights), hold(self.mode(weights)[0]))


class _Member(Term):
    family: Numerical
    weights: Array
    log_normalizer: Array
    mode: Array

    def log_value(self, x: Array) -> Array:
        return self.family.log_kernel(self.weights, x) - self.log_normalizer

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.log_normalizer)

    @property
    def box(self) -> Box | None:
        return self.family.box(self.weights)

    @property
    def bounded(self) -> bool:
        return any(term.bounded for term in self.family.terms)

    @property
    def starts(self) -> Array:
        return self.mode[None]

    @property
    def cost(self) -> int:
        return sum(term.cost for term in self.family.terms)
