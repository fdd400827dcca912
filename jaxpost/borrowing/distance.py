"""How far borrowing has moved the posterior from that of the current data alone."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost.densities.beta import Dirichlet
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.mixture import Mixture
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import is_adaptive, is_elementwise, suits_host
from jaxpost.engines.family import WeightLine
from jaxpost.numerics.bounds import Box
from jaxpost.rules import Fixed, Radius
from jaxpost.rules.choice import Choice
from jaxpost.rules.radius import paths
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import entry, has_tracers, is_traced, run_on_host
from jaxpost.runtime.devices import block_elements
from jaxpost.runtime.module import Module
from jaxpost.solver.path import kl
from jaxpost.solver.questions import QUESTIONS, Question, ask

_SCORES, _MOST_EDGES = np.linspace(-7, 7, 57), 400


def precision_gain(sd: Any, sd_alone: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return (sd_alone / sd) ** 2 - 1


def pooled_distance(studies: Studies, accuracy: Accuracy) -> Array:
    return _ask(QUESTIONS["r_star"], studies, np.ones(len(studies.terms)), np.zeros(()), accuracy)


def distance_from_current(
    rule: Rule, studies: Studies, choice: Choice, accuracy: Accuracy
) -> Array:
    if isinstance(rule, Radius) and rule.names[0] == "current":
        return choice.detail.distance
    if choice.probabilities.shape[-1] > 1:
        alone = Fixed(0.0).apply(studies, accuracy)
        if isinstance(alone.posterior, Dirichlet):  # The adaptive engine has no simplex.
            return _by_expectation(choice.posterior, alone.posterior)
        f, h = choice.posterior, alone.posterior
        # For one eager fit a sum will do, where `kl` would compile and place nodes.
        if not (is_traced() or has_tracers(choice) or np.ndim(choice.status)):
            if is_adaptive(choice.terms) and is_adaptive(alone.terms):
                return run_on_host(_on_own_nodes, f, h)
            is_scalar = is_elementwise(choice.terms) and h.layout.size == 1
            if is_scalar and np.isfinite(value := run_on_host(_between_quantiles, f, h)):
                return value
        return kl(f, h, tol=accuracy.tol, level=accuracy.level, throw=False)
    weights = choice.weights[..., 0, :]
    on_one_line = len(studies.historical) == 1 and not (
        isinstance(rule, Radius) and "historical" in rule.names
    )
    if on_one_line:
        return _ask(QUESTIONS["eta"], studies, np.ones(3), 1 - weights[..., -1], accuracy).r
    return _ask(QUESTIONS["r_star"], studies, weights, np.zeros(()), accuracy)


def _between_quantiles(f: Any, h: Any) -> Any:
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
    return np.maximum(mass @ (log_f - log_h), 0.0) if abs(mass.sum() - 1) < 1e-8 else np.nan


def _on_own_nodes(f: Any, h: Any) -> Array:
    def ratios(x: Array) -> Array:
        log_ratio = f._log_prob(x) - h._log_prob(x)
        return xp.stack([log_ratio, xp.expm1(xp.minimum(-log_ratio, 700.0))], -1)

    if not (f._is_valid() and h._is_valid()):
        return xp.array(np.nan)
    means = getattr(f, "components", f)._mean_of(ratios)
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


def _ask(question: Question, studies: Studies, target: Any, values: Any, accuracy: Accuracy) -> Any:
    current = np.append(np.ones(2), np.zeros(len(studies.historical)))
    radius = None if question is QUESTIONS["r_star"] else np.inf
    return ask(
        question, paths_along(studies, accuracy, WeightLine(current, target), radius), values
    )[0]


def _suits_host(studies: Studies, _: Accuracy, line: WeightLine, __: Any) -> bool:
    shapes = [*(term.batch_shape for term in studies.terms), *(end.shape[:-1] for end in line)]
    return suits_host(studies.terms, np.broadcast_shapes(*shapes))


paths_along = entry(paths, host=_suits_host)
