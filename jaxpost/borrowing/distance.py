"""How far borrowing has moved the posterior from that of the current data alone."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxpost.densities.beta import Dirichlet
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.combine import is_elementwise
from jaxpost.engines.family import WeightLine
from jaxpost.engines.node_posterior import NodePosterior
from jaxpost.numerics.bounds import Box
from jaxpost.rules import Fixed
from jaxpost.rules.choice import Choice
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import Studies
from jaxpost.rules.walk import WHOLE_WAY, paths_along
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import entry, has_tracers, is_traced, namespace, run_on_host
from jaxpost.runtime.devices import block_elements
from jaxpost.runtime.module import Module
from jaxpost.solver.path import kl
from jaxpost.solver.questions import QUESTIONS, ask

_SCORES, _MOST_EDGES = np.linspace(-7, 7, 57), 400


def precision_gain(sd: np.ndarray, sd_alone: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return (sd_alone / sd) ** 2 - 1


def pooled_distance(studies: Studies, accuracy: Accuracy) -> Array:
    return _to_weights(studies.terms, _alone(studies), xp.ones(len(studies.terms)), accuracy)


def distance_from_current(
    rule: Rule, studies: Studies, choice: Choice, accuracy: Accuracy
) -> Array:
    if rule.walk and rule.walk.center.name == "current" and choice.solution:
        return choice.solution.distance
    factors = choice.factors
    if factors is None or factors.probabilities.shape[-1] > 1:
        return _between(choice, Fixed(0.0).apply(studies, accuracy), accuracy)
    weights = factors.weights[..., 0, :]
    if choice.a0 is None:
        # Its terms are not the studies', so one family holds both.
        terms, none = (*studies.terms[:2], *factors.terms), np.zeros(len(factors.terms))
        own = namespace(weights).pad(weights, [(0, 0)] * (weights.ndim - 1) + [(2, 0)])
        return _to_weights(terms, xp.append(xp.ones(2), none), own, accuracy)
    if not (choice.is_power_prior and len(studies.historical) == 1):
        return _to_weights(studies.terms, _alone(studies), weights, accuracy)
    path = paths_along(studies.terms, accuracy, WeightLine(_alone(studies), xp.ones(3)), WHOLE_WAY)
    return ask(QUESTIONS["eta"], path, 1 - weights[..., -1])[0].r


def _alone(studies: Studies) -> Array:
    return studies.weights(xp.zeros(1))


def _to_weights(terms: Sequence[Term], start: Array, end: Array, accuracy: Accuracy) -> Array:
    path = paths_along(terms, accuracy, WeightLine(start, end), None)
    return ask(QUESTIONS["r_star"], path, xp.zeros(()))[0]


def _between(choice: Choice, alone: Choice, accuracy: Accuracy) -> Array:
    """For a posterior that is no product of terms."""
    f, h = choice.posterior, alone.posterior
    if isinstance(h, Dirichlet):  # The adaptive engine has no simplex.
        return _by_expectation(f, h)
    # For one eager fit a sum will do, where `kl` would compile and place nodes.
    if not (is_traced() or has_tracers(choice) or np.ndim(choice.status)):
        parts = f.components if isinstance(f, Mixture) else f
        if all(isinstance(x, NodePosterior) and isinstance(x.family, Adaptive) for x in (parts, h)):
            return run_on_host(_on_own_nodes, f, h)
        is_scalar = choice.factors and is_elementwise(choice.factors.terms) and h.layout.size == 1
        if (
            is_scalar
            and isinstance(f, Mixture)
            and xp.isfinite(value := run_on_host(_between_quantiles, f, h))
        ):
            return value
    return kl(f, h, tol=accuracy.tol, level=accuracy.level, throw=False)


def _between_quantiles(f: Mixture, h: Distribution) -> Array:
    """By Gauss's rule between the components' quantiles. NaN if that misses any mass."""
    box = f.components._box() or Box(-np.inf, np.inf)
    quantiles = f.components._quantile(special.ndtr(_SCORES)[:, None, None])
    edges = np.sort(box.release(quantiles[:, f.probabilities > 1e-12]).ravel())
    edges = np.unique(edges[np.linspace(0, len(edges) - 1, _MOST_EDGES).astype(int)])
    nodes, weights = np.polynomial.legendre.leggauss(6)
    halves = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + halves * (1 + nodes)).reshape(-1, 1)
    log_f, log_h = (density._log_prob(box.constrain(z)) for density in (f, h))
    mass = np.exp(log_f + box.log_slope(z)[:, 0]) * (halves * weights).ravel()
    return xp.where(abs(mass.sum() - 1) < 1e-8, xp.maximum(mass @ (log_f - log_h), 0.0), np.nan)


def _on_own_nodes(f: Mixture | NodePosterior, h: NodePosterior) -> Array:
    def ratios(x: Array) -> Array:
        log_ratio = f._log_prob(x) - h._log_prob(x)
        return xp.stack([log_ratio, xp.expm1(xp.minimum(-log_ratio, 700.0))], -1)

    if not (f._is_valid() and h._is_valid()):
        return xp.array(np.nan)
    parts = f.components if isinstance(f, Mixture) else f
    assert isinstance(parts, NodePosterior)
    means = parts._mean_of(ratios)
    mean, lost = f._mix(means) if isinstance(f, Mixture) else means
    # Where these nodes hold all of h too, the normalizers' errors cancel in the sum.
    return xp.maximum(mean + xp.where(xp.abs(lost) < 3 * h.family.tolerance, lost, 0.0), 0.0)


class _LogRatio(Module):
    above: Distribution
    below: Distribution

    def __call__(self, x: Array) -> Array:
        x = xp.maximum(x, 1e-300)
        return self.above._log_prob(x) - self.below._log_prob(x)

    @property
    def cost(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self))


@entry
def _by_expectation(f: Distribution, g: Distribution) -> Array:
    return map_batch(
        lambda f, g: f._expect(_LogRatio(f, g)),
        [f, g],
        [f.batch_shape, g.batch_shape],
        block_elements(),
    )
