"""The engine that reweights MCMC output."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import without_floor
from jaxpost.densities.marginals import Curve, Marginals
from jaxpost.densities.term import Term
from jaxpost.engines.nodes import Nodes, evaluate
from jaxpost.engines.numerical import OnFixedNodes
from jaxpost.errors import JaxpostError
from jaxpost.numerics.laplace import Surface, climb, polish
from jaxpost.numerics.newton import invert
from jaxpost.numerics.quadrature import sobol, standard_error
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map, take
from jaxpost.status import Status, unless

MIN_EFFECTIVE_DRAWS = 100
MAX_PARETO_K = 0.7
# Numbers of batches, each with a quantile of Student's t. Many batches give a 99.99% bound that is
# still narrow. A few long ones, at 96.5%, take over when a chain mixes slowly.
_BATCHINGS = ((32, 4.5), (8, 2.6))
# A sample that lacks the rare heavy draws has a small spread too. One sample in 10,000 holds none
# of a kind of which this many are expected.
_UNSEEN_DRAWS = 9.2


def pareto_k(mass: Array) -> Array:
    """The shape of the weights' upper tail, by Zhang and Stephens's (2009) estimator."""
    size = int(min(len(mass) / 5, 3 * len(mass) ** 0.5))
    # On a CPU, XLA selects quickly only in float32, which is precise enough for a diagnostic.
    top = jax.lax.top_k(mass.astype(jnp.float32), size + 1)[0].astype(mass.dtype)
    excess = (top[:-1] - top[-1]) / top[0]
    count = 30 + int(size**0.5)
    quartile = jnp.maximum(excess[size - 1 - size // 4], 1e-12 * excess[0])
    thetas = 1 / excess[0] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile)
    shapes = jnp.log1p(-thetas[:, None] * excess).mean(1)
    theta = jax.nn.softmax(size * (jnp.log(-thetas / shapes) - shapes - 1)) @ thetas
    # Weights that are all but equal have no tail to speak of.
    return jnp.where(top[0] > 3 * mass @ mass, jnp.log1p(-theta * excess).mean(), 0.0)


class _DrawnNodes(Nodes):
    def error(self, contributions: Array) -> Array:
        """By batch means, which allow for autocorrelation."""
        spread = jnp.maximum(*(t * standard_error(contributions, n) for n, t in _BATCHINGS))
        largest = jnp.abs(contributions - contributions.mean(-1, keepdims=True)).max(-1)
        return spread + _UNSEEN_DRAWS * largest

    def check(self, mass: Array, error: Array) -> Array:
        enough = 1 / (mass @ mass) >= MIN_EFFECTIVE_DRAWS
        return unless(enough & (pareto_k(mass) <= MAX_PARETO_K), Status.FEW_DRAWS)


class Reweighted(OnFixedNodes):
    """Importance sampling from the one or two terms that come with draws."""

    nodes: _DrawnNodes

    precision, roughness = 1e-5, 3e-3

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Reweighted":
        sources = {k: term.points for k, term in enumerate(terms) if isinstance(term, Sampled)}
        if len(sources) > 2:
            raise JaxpostError("At most two densities can be given as draws.")
        # Interleaved, so that each batch of consecutive nodes holds a stretch of every chain.
        counts = [len(points) for points in sources.values()]
        order = np.argsort(np.concatenate([np.arange(n) / n for n in counts]), kind="stable")
        points = hold(jnp.concatenate(list(sources.values())))
        points = points[order] if len(sources) > 1 else points
        origin = np.repeat(list(sources), counts)[order]
        values = jnp.stack([evaluate(term, points) for term in terms])
        values = without_floor(jnp.where(jnp.isfinite(values), values, -jnp.inf))
        valid = jnp.isfinite(values[origin, np.arange(len(points))]).all()
        offset = hold(jnp.maximum(values.max(1), -1e300))
        values -= offset[:, None]
        log_weights = -_log_proposal(hold(values[np.array(list(sources))]), origin == max(sources))
        draws = _DrawnNodes(points, log_weights, values, offset)
        return cls(unless(valid, Status.INVALID_DENSITY), tuple(terms), draws)

    @property
    def cost(self) -> int:
        return self.nodes.log_weights.shape[-1] * self.layout.size

    def marginals(self, weights: Array) -> Marginals:
        mass = self.nodes.normalize(weights)[1]
        return Marginals(jax.vmap(Curve.of_scatter, (1, None))(self.nodes.points, mass))

    def mode(self, weights: Array) -> tuple[Array, Array]:
        fixed, row = hold((self, weights))
        draws = fixed.nodes
        start = draws.points[jnp.argmax(draws.log_mass(row) - draws.log_weights)]
        surface = Surface.of(lambda x: fixed.log_kernel(row, x))
        peak = take(climb(surface, start[None], jnp.diag(draws.points.std(0)), smooth=False), 0)
        return polish(Surface.of(lambda x: self.log_kernel(weights, x)), peak)

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        mass = self.nodes.normalize(weights)[1]
        return jax.random.choice(key, self.nodes.points, (count,), p=mass)

    def log_integral(self, weights: Array) -> Array:
        """Draws give only ratios of normalizers, so this samples a t that is fitted to them."""
        mass = self.nodes.normalize(weights)[1]
        mean, deviations = hold(self.nodes.deviations(mass))
        scale = jnp.linalg.cholesky((deviations * hold(mass)) @ deviations.T)
        z, log_weights = sobol(self.layout.size, 2**15, 5.0).nodes()
        cost = sum(term.cost for term in self.terms)
        heights = blocked_map(lambda x: self.log_kernel(weights, x), mean + z @ scale.T, cost)
        return jax.nn.logsumexp(heights + log_weights) + jnp.log(jnp.diag(scale)).sum()

    def whole(self, weights: Array, log_normalizer: Array) -> tuple[Array, Array]:
        """Draws say nothing of a density's mass where the one that was sampled has none."""
        sampled = np.array([isinstance(term, Sampled) for term in self.terms])
        blind = jnp.array(False)
        if sampled.sum() == 1:
            # Mirror images of the draws show whether the sampled density stops short.
            family, points = hold((self, self.nodes.points))
            mirrored = 2 * points.min(0) - points, 2 * points.max(0) - points
            tried = jnp.concatenate([side[:: max(1, len(points) // 256)] for side in mirrored])
            source, member = (
                jax.vmap(family.log_kernel, (None, 0))(hold(w), tried)
                for w in (sampled * 1.0, weights)
            )
            top = (
                jnp.max(self.nodes.log_mass(weights) - self.nodes.log_weights)
                + weights @ self.nodes.offset
            )
            blind = jnp.any((source == -jnp.inf) & (member > top - 10))
        return log_normalizer, unless(~blind, Status.FEW_DRAWS)


def _log_proposal(log_densities: Array, from_second: np.ndarray) -> Array:
    """The log density of the pooled draws, up to a constant.

    With two sources, the ratio of their normalizers is the bridge-sampling estimate.
    """
    if len(log_densities) == 1:
        return log_densities[0]
    log_ratio = jnp.clip(log_densities[1] - log_densities[0], -1e6, 1e6)

    def surplus(log_ratio: Array, shift: Array) -> Array:
        # Draws of the first that look like the second's, against the reverse.
        first = jax.nn.logsumexp(jax.nn.log_sigmoid(log_ratio[~from_second] + shift))
        return first - jax.nn.logsumexp(jax.nn.log_sigmoid(-log_ratio[from_second] - shift))

    shift = invert(surplus, log_ratio, jnp.zeros(()))
    return jnp.logaddexp(log_densities[0], log_densities[1] + shift)
