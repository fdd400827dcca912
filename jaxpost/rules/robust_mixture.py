"""A mixture of the historical prior with a vague one."""

import functools
from typing import Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import NormalKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.nodes import SLACK
from jaxpost.engines.combine import is_elementwise
from jaxpost.engines.family import Demand, Measure, PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.rules.choice import Choice, Mixed
from jaxpost.rules.dial import ShareDial
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.rule import Rule
from jaxpost.rules.settings import setting
from jaxpost.rules.studies import Studies
from jaxpost.rules.unit_information import unit_information
from jaxpost.runtime.arrays import on_host, special, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import (
    blocked_map,
    map_batch,
    reshape_batch,
    take,
)
from jaxpost.runtime.boundary import has_tracers, run_on_host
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

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> print(jp.borrow(jp.models.Binomial(), old, new, jp.rules.RobustMixture()).a0.round(1))
        0.8
    """

    weight: Array = setting(
        "the prior probability of the vague part",
        default=0.2,
        label="vague weight",
        low=0,
        high=1,
        borrows="less",
        swept=True,
    )
    a0: Array = setting(
        "the discount of history", default=1.0, low=0, high=1, per_study=True, borrows="more"
    )
    vague: Term | None = setting("the density of the vague part", default=None, kind="prior")

    runs_on_host = batched = elementwise = continuous = True

    def __init__(
        self, weight: ArrayLike = 0.2, a0: ArrayLike = 1.0, vague: DensityLike | None = None
    ) -> None:
        self._settle(weight=weight, a0=a0, vague=vague)

    def describe(self) -> str:
        vague = "about one subject's information" if self.vague is None else self.vague
        return (
            f"The robust mixture puts {self.weight} on a vague part ({vague}). The a0 shown is "
            f"{self.a0} times the posterior probability of the historical part."
        )

    def check_studies(self, studies: Studies) -> None:
        if self.vague is None:
            size = sum(studies.sizes)
            diluted = not isinstance(studies.historical[0], BetaKernel | GammaKernel | NormalKernel)
            if diluted and not has_tracers(size) and np.any(size == 1):
                raise JaxpostError(
                    "History counts as one subject, so a vague part with one subject's information "
                    "would be history itself. Give its data with a row for each subject, or give "
                    "`vague=`."
                )
        elif studies.pinned:
            raise JaxpostError(
                "History leaves some coefficients with a flat prior, so the odds against a given "
                'vague part are arbitrary. Use prior="weak", or the default vague part.'
            )

    def dial(self, studies: Studies, choice: Choice) -> ShareDial[Self]:
        assert isinstance(choice, _TwoParts)
        batch, parts = np.shape(choice.status), choice.parts
        own, others = self.member(studies, batch, (0,) * len(batch)), choice.weights.shape[:-2]
        components = choice.posterior.components

        def remix(share: np.ndarray) -> Choice:
            share = np.broadcast_to(share.reshape(-1, *[1] * len(others)), (len(share), *others))
            return run_on_host(
                parts.mix, (share, 1 - share), True, components, choice.terms, choice.weights[None]
            )

        def of_share(share: np.ndarray) -> np.ndarray:
            vague = (1 - share) * np.exp(np.ravel(parts.gain)[0])
            return vague / (vague + share)

        swept = np.size(parts.gain) > 1
        return ShareDial(
            name="weight",
            label="vague weight",
            chosen=np.unique(self.weight),
            rule_at=lambda value: own.replace(weight=np.array(value)),
            note="Its other settings stay at their first values." if swept else None,
            remix=remix,
            of_share=of_share,
        )

    def blame(self, cause: Status) -> str | None:
        if cause == Status.IMPROPER and self.vague is not None:
            return (
                "A part of the robust mixture is improper. `vague` must be a proper density, and "
                "an unknown σ then needs a proper `precision_prior`; history must make its own "
                "part proper."
            )
        return super().blame(cause)

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        keeps_prior: Array | float = xp.zeros(())
        vague, wide = self.vague, is_elementwise(self.terms(studies))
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

        def compare(
            evidence: Evidence, a0: Array, keeps_prior: Array
        ) -> tuple[PowerFamily, Array, Measure, Measure]:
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
        posterior = Mixture(mass, components)
        return _TwoParts(posterior, status, error, terms, weights, mass, mean_a0, self)


class _TwoParts(Mixed):
    posterior: Mixture
    parts: _Parts
