"""A mixture of the historical prior with a vague one."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.term import Term
from jaxpost.engines.effort import Effort
from jaxpost.errors import JaxpostError
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import blocked_map, map_batch, reshape_batch
from jaxpost.numerics.boundary import has_tracers, real
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.rule import Choice, Rule, Studies
from jaxpost.rules.unit_information import unit_information
from jaxpost.status import Status, first, unless, void, worst


class RobustMixture(Rule):
    """The prior `(1 - weight) × power prior + weight × vague`.

    `fit.a0` is `a0` times the posterior probability of the historical part.

    Args:
        weight: the prior probability of the vague part.
        a0: the discount inside the historical part, as for `Fixed`.
        vague: a proper density. The default holds one subject's information: Beta(1, 1) for a
            proportion, one event at the historical rate for a rate, and otherwise a normal at
            the historical estimate.
    """

    weight: Array
    a0: Array
    vague: Any
    lets_engine_share = False

    def __init__(self, weight: ArrayLike = 0.2, a0: ArrayLike = 1.0, vague: Any = None) -> None:
        self._set(weight=real(weight, "weight"), a0=real(a0, "a0"), vague=vague)

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        return {"weight": self.weight.shape, "a0": studies.per_study(self.a0, "a0").shape[:-1]}

    def prepare(self, studies: Studies, as_prior: Callable[[Any], Term]) -> "RobustMixture":
        if self.vague is None:
            size = sum(studies.sizes)
            diluted = not isinstance(studies.historical[0], BetaKernel | GammaKernel)
            if diluted and not has_tracers(size) and np.any(size == 1):
                raise JaxpostError(
                    "History counts as one subject, so a vague part with one subject's information "
                    "would be history itself. Give its number of subjects as 'n' (a row each, for "
                    "your own model), or give `vague=`."
                )
            return self
        if studies.pinned:
            raise JaxpostError(
                "History leaves some coefficients with a flat prior, so the odds against a given "
                'vague part are arbitrary. Use prior="weak", or the default vague part.'
            )
        return self.replace(vague=as_prior(self.vague))

    def terms(self, studies: Studies) -> tuple[Term, ...]:
        return studies.terms if self.vague is None else (*studies.terms, self.vague)

    def choose(self, studies: Studies, effort: Effort | None) -> Choice:
        vague, keeps_prior = self.vague, jnp.zeros(())
        if vague is None:
            size = sum(studies.sizes, jnp.zeros(()))
            shapes = [size.shape, *(term.batch_shape for term in studies.prior_terms)]
            build = functools.partial(unit_information, effort)
            vague, keeps_prior = map_batch(build, [size, *studies.prior_terms], shapes)
        evidence = Evidence.of(studies, effort and effort.replace(shared=True), vague)
        a0 = studies.per_study(self.a0, "a0")

        def compare(evidence: Evidence, a0: Array, keeps_prior: Array) -> tuple[Any, ...]:
            historical = jnp.append(studies.weights(a0), 0.0)
            weights = jnp.stack(
                [
                    historical,
                    jnp.zeros_like(historical)
                    .at[0]
                    .set(keeps_prior)
                    .at[jnp.array([1, -1])]
                    .set(1.0),
                ]
            )
            # Without history there is nothing to be robust against.
            weights = jnp.where(evidence.empty, historical, weights)
            evidence = evidence.cover(weights)
            value, error, status = blocked_map(
                functools.partial(evidence.measure, moments=True), weights, evidence.cost
            )
            return evidence.posterior, weights, value, error, status

        shapes = [evidence.batch_shape, a0.shape[:-1], jnp.shape(keeps_prior)]
        family, weights, value, error, status = map_batch(
            compare, [evidence, a0, keeps_prior], shapes, evidence.cost
        )
        valid = jnp.all((a0 >= 0) & (a0 <= 1), -1) & (self.weight >= 0) & (self.weight <= 1)
        mass = jnp.stack([1 - self.weight, self.weight], -1) * jnp.maximum(
            jax.nn.softmax(value), 1e-300
        )
        mass /= mass.sum(-1, keepdims=True)
        # A part that the data all but rule out need not be known as well.
        error = (error * jnp.minimum(3 * jnp.sqrt(hold(mass)), 1.0)).max(-1)
        status = first(
            unless(valid, Status.INVALID_WEIGHT),
            worst(jnp.where(status == Status.INACCURATE, 0, status), -1),
            unless(error <= family.tolerance, Status.INACCURATE),
        )
        mass = void(mass, status[..., None])
        weights = weights.reshape((1,) * (mass.ndim + 1 - weights.ndim) + weights.shape)
        family = reshape_batch(family, family.batch_shape, (*weights.shape[:-2], 1))
        posterior = Mixture(mass, family.posterior(weights))
        mean_a0 = mass[..., :1] * weights[..., 0, 2:-1]
        return Choice(posterior, mean_a0, status, error, (*studies.terms, vague), weights, mass)
