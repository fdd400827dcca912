"""A mixture of the historical prior with a vague one."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import NormalKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.nodes import SLACK
from jaxpost.engines.combine import is_elementwise
from jaxpost.engines.family import Demand
from jaxpost.errors import JaxpostError
from jaxpost.rules.choice import Choice, Mixed
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.rule import Rule
from jaxpost.rules.setting import Share
from jaxpost.rules.studies import Studies
from jaxpost.rules.unit_information import unit_information
from jaxpost.runtime.arrays import on_host, special, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import (
    Shape,
    blocked_map,
    broadcast_batch,
    map_batch,
    reshape_batch,
    take,
)
from jaxpost.runtime.boundary import has_tracers, real, run_on_host
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status, first, unless, void


class RobustMixture(Rule):
    """The prior `(1 - weight) × power prior + weight × vague`.

    `fit.a0` is `a0` times the posterior probability of the historical part.

    Args:
        weight: the prior probability of the vague part.
        a0: the discount inside the historical part, as for `Fixed`.
        vague: a proper density. The default holds one subject's information: Beta(1, 1) for a
            proportion, one event at the historical rate for a rate, and otherwise a normal at
            the historical estimate. If estimates give no `"n"`, its sd is ten times the larger
            of history's standard error and the current one.
    """

    weight: Array
    a0: Array
    vague: Any
    runs_on_host, elementwise, swept = True, True, ("weight",)

    def __init__(self, weight: ArrayLike = 0.2, a0: ArrayLike = 1.0, vague: Any = None) -> None:
        self._set(weight=real(weight, "weight"), a0=real(a0, "a0"), vague=vague)

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        return {"weight": self.weight.shape, "a0": studies.per_study(self.a0, "a0").shape[:-1]}

    def prepare(self, studies: Studies, as_prior: Callable[[Any], Term]) -> "RobustMixture":
        if self.vague is None:
            size = sum(studies.sizes)
            diluted = not isinstance(studies.historical[0], BetaKernel | GammaKernel | NormalKernel)
            if diluted and not has_tracers(size) and np.any(size == 1):
                raise JaxpostError(
                    "History counts as one subject, so a vague part with one subject's information "
                    "would be history itself. Give its data with a row for each subject, or give "
                    "`vague=`."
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

    def setting(self, studies: Studies, choice: Choice) -> Share:
        batch = np.shape(choice.status)
        own = self.member(studies, batch, (0,) * len(batch))
        parts, components = choice.detail, choice.posterior.components  # type: ignore[attr-defined]
        others = choice.weights.shape[:-2]

        def remix(share: np.ndarray) -> Choice:
            share = np.broadcast_to(share.reshape(-1, *[1] * len(others)), (len(share), *others))
            return run_on_host(
                parts.mix, (share, 1 - share), True, components, choice.terms, choice.weights[None]
            )

        def of_share(share: np.ndarray) -> np.ndarray:
            vague = (1 - share) * np.exp(np.ravel(parts.gain)[0])
            return vague / (vague + share)

        swept = np.size(parts.gain) > 1
        return Share(
            name="weight",
            label="vague weight",
            chosen=np.unique(self.weight),
            rule_at=lambda value: own.replace(weight=np.array(value)),
            note="Its other settings stay at their first values." if swept else None,
            remix=remix,
            of_share=of_share,
        )

    def member(self, studies: Studies, batch: Shape, index: tuple[int, ...]) -> "RobustMixture":
        weight = np.broadcast_to(self.weight, batch)[index]
        vague = self.vague
        if isinstance(vague, Distribution) and vague.layout == studies.current.layout:
            vague = take(broadcast_batch(vague, vague.batch_shape, batch), index)
        return self.replace(weight=weight, a0=studies.of_member(self.a0, batch, index), vague=vague)

    def blame(self, cause: Status) -> str | None:
        if cause == Status.INVALID_WEIGHT:
            name, value = ("a0", self.a0) if 0 <= self.weight <= 1 else ("weight", self.weight)
            return f"The robust mixture's {name} must be from 0 to 1, not {value}."
        if cause == Status.IMPROPER and self.vague is not None:
            return (
                "A part of the robust mixture is improper. `vague` must be a proper density, and "
                "an unknown σ then needs a proper `precision_prior`; history must make its own "
                "part proper."
            )
        return None

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        vague, keeps_prior, wide = self.vague, xp.zeros(()), is_elementwise(self.terms(studies))
        if vague is None:
            sizes = xp.stack(xp.broadcast_arrays(*studies.sizes), -1)
            # Only a normal's vague part looks at the current study, and so takes on its batch.
            current = studies.current if isinstance(studies.current, NormalKernel) else studies.pin
            terms = current, *studies.prior_terms
            shapes = [sizes.shape[:-1], *(term.batch_shape for term in terms)]
            build = functools.partial(unit_information, accuracy)
            vague, keeps_prior = map_batch(build, [sizes, *terms], shapes, wide=wide)
        evidence = Evidence.of(studies, accuracy, vague)
        a0 = studies.per_study(self.a0, "a0")

        def compare(evidence: Evidence, a0: Array, keeps_prior: Array) -> tuple[Any, ...]:
            # The terms are the prior, the current study, history and the vague part.
            index = np.arange(len(studies.terms) + 1)
            informed = xp.pad(studies.weights(a0), [(0, 0)] * (a0.ndim - 1) + [(0, 1)])
            own = (index == 1) | (index == index[-1])
            robust = xp.where(index == 0, xp.expand_dims(keeps_prior, -1), own)
            # Without history there is nothing to be robust against.
            robust = xp.where(evidence.empty[..., None], informed, robust)
            weights = xp.stack(xp.broadcast_arrays(informed, robust), -2)
            evidence = evidence.cover(Demand.of(weights))
            measure = functools.partial(evidence.measure, moments=True)
            if evidence.cost and not on_host():
                both = blocked_map(measure, weights, evidence.cost)
                return evidence.posterior, weights, take(both, 0), take(both, 1)
            return evidence.posterior, weights, measure(informed), measure(robust)

        shapes = [evidence.batch_shape, a0.shape[:-1], xp.shape(keeps_prior)]
        family, weights, *parts = map_batch(
            compare, [evidence, a0, keeps_prior], shapes, evidence.cost or ELEMENT_COST, wide=wide
        )
        gain = xp.clip(parts[0].log_normalizer - parts[1].log_normalizer, -690.0, 690.0)
        above, below = (1 - self.weight) * special.expit(gain), self.weight * special.expit(-gain)
        shares = above / (above + below), below / (above + below)
        valid = xp.all((a0 >= 0) & (a0 <= 1), -1) & (self.weight >= 0) & (self.weight <= 1)
        found = _Parts(
            gain,
            tuple(part.error for part in parts),
            first(*(xp.where(part.status == Status.INACCURATE, 0, part.status) for part in parts)),
            family.tolerance,
        )
        weights = weights.reshape((1,) * (xp.ndim(above) + 2 - weights.ndim) + weights.shape)
        family = reshape_batch(family, family.batch_shape, (*weights.shape[:-2], 1))
        return found.mix(shares, valid, family.posterior(weights), (*studies.terms, vague), weights)


class _Parts(Module):
    """What is known of the historical and the vague part, whatever their weights."""

    gain: Array
    """The log Bayes factor in favor of history."""
    errors: tuple[Array, ...]
    status: Array
    tolerance: float = static()

    def mix(
        self,
        shares: tuple[Array, Array],
        valid: ArrayLike,
        components: Distribution,
        terms: tuple[Term, ...],
        weights: Array,
    ) -> Choice:
        # A part that the data all but rule out need not be known as well.
        error = xp.maximum(
            *(
                error * xp.minimum(3 * xp.sqrt(hold(share)), 1.0)
                for error, share in zip(self.errors, shares, strict=True)
            )
        )
        status = first(
            unless(valid, Status.INVALID_WEIGHT),
            self.status,
            # Each part's error is that of two normalizers.
            unless(error <= 2**0.5 * SLACK * self.tolerance, Status.INACCURATE),
        )
        mass = void(xp.stack(shares, -1), status[..., None])
        mean_a0 = mass[..., :1] * weights[..., 0, 2:-1]
        return Mixed(Mixture(mass, components), status, error, terms, self, weights, mass, mean_a0)
