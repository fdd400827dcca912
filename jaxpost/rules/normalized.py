"""The normalized power prior: a0 is a parameter, with a prior of its own."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.beta import Beta
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.mixture import Mixture
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.mixture import blend
from jaxpost.engines.adaptive.nodes import SLACK
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.family import Demand, Measure, PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.numerics.laplace import or_lowest
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.numerics.quadrature import Product, Quadrature, sobol
from jaxpost.rules.choice import Choice, Mixed
from jaxpost.rules.dial import Dial
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.rule import Rule
from jaxpost.rules.settings import setting
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.rules.weight_density import WeightDensity
from jaxpost.runtime.arrays import select, softmax, xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import blocked_map, map_batch, reshape_batch
from jaxpost.runtime.boundary import is_traced
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.runtime.module import static
from jaxpost.runtime.refine import refine
from jaxpost.solver.single import normalize
from jaxpost.status import Status, first, unless, void

_FINEST = 3


class Normalized(Rule):
    """The power prior divided by its integral at each a0, averaged over a0's posterior.

    `fit.a0` is the posterior mean, and `fit.a0_posterior` the posterior. An improper initial prior
    is normalized over the parameters that history informs, for the a0 in `fit.a0_range`.

    Args:
        prior: a `Beta` for each study's a0. With a list of studies, the last axis of its
            parameters indexes them.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> print(jp.borrow(jp.models.Binomial(), old, new, jp.rules.Normalized()).a0.round(1))
        0.5
    """

    prior: Beta = setting(
        "a beta density of a0",
        default=None,
        label="the prior of a0",
        kind="density",
        per_study=True,
    )
    fineness: int = static(default=0)

    runs_on_host = batched = continuous = True
    max_studies = 50

    def __init__(self, prior: DensityLike | None = None) -> None:
        beta = Beta(1, 1) if prior is None else translate(prior)
        if not isinstance(beta, Beta):
            raise JaxpostError(f"The prior of a0 must be a Beta distribution, not {beta!r:.60}.")
        self._set(prior=beta, fineness=0)

    def __repr__(self) -> str:
        return f"Normalized(prior={self.prior})"

    def describe(self) -> str:
        return f"The normalized power prior gives a0 the prior {self.prior}; its mean is shown."

    def check(self) -> None:
        if not all(np.all((x > 0) & (x < np.inf)) for x in (self.prior.a, self.prior.b)):
            raise JaxpostError(f"The prior of a0, {self.prior}, needs two positive shapes.")

    def apply(self, studies: Studies, accuracy: Accuracy) -> Choice:
        return refine(
            super().apply(studies, accuracy),
            range(1, _FINEST + 1),
            retry=lambda _, k: Rule.apply(self.replace(fineness=k), studies, accuracy),
            unsolved=lambda x: not is_traced() and bool(np.any(x.status == Status.UNRESOLVED_A0)),
        )

    def dial(self, studies: Studies, choice: Choice) -> Dial[Rule]:
        """Lowering a shape would pile mass at an end of [0, 1], so the other one is raised."""
        batch = np.shape(choice.status)
        own = self.member(studies, batch, (0,) * len(batch))
        a, b = np.broadcast_arrays(own.prior.a, own.prior.b)
        chosen = float(a.sum() / (a + b).sum())

        def rule_at(mean: float | np.ndarray) -> Rule:
            if mean in (0, 1):
                return Fixed(mean or np.ravel(choice.a0_range()[0])[0])
            odds = mean / (1 - mean) * b.sum() / a.sum()
            return Normalized(Beta(a * max(odds, 1), b / min(odds, 1)))

        return Dial(
            name="prior_mean",
            label="prior mean of a0",
            chosen=np.array([chosen]),
            rule_at=rule_at,
            note=f"From {own.prior}, a larger b lowers the mean and a larger a raises it.",
            averages_weights=True,
        )

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        count, evidence = len(studies.historical), Evidence.of(studies, accuracy)
        adaptive = isinstance(evidence.posterior, Adaptive)
        prior = jax.tree.map(lambda x: studies.for_each("the prior of a0", x), self.prior)
        rule, tolerance = _quadrature(
            count, self.fineness, coarse=adaptive and evidence.posterior.tolerance > 1e-5
        )
        layout = Layout.array(count) if studies.listed else SCALAR

        def choose_one(evidence: Evidence, prior: Beta) -> _Integrated:
            # Several studies can make up for one another, so only a lone one has a floor.
            low = evidence.lowest(studies) if count == 1 else xp.zeros(())
            evidence = evidence.near(studies.weights(xp.full(1, 0.5)))
            density = WeightDensity(evidence, prior, low, layout)
            center, spread = hold(density).locate(rough=adaptive)
            z, log_weights = rule.nodes()
            logits = center + spread * z
            weights, log_weights = density.weights(logits), density.log_prior(logits) + log_weights
            if adaptive:
                density, log_weights = _made_ready(density, weights, log_weights)
            evidence = density.evidence

            def normalizers(weights: Array) -> tuple[Measure, Measure]:
                return blocked_map(evidence.normalizers, weights, evidence.cost, wide=evidence.wide)

            # A component without mass takes the weights of one that has some.
            counts = log_weights > -np.inf
            above, below = normalizers(select(counts, weights, weights[xp.argmax(counts)]))
            value, errors, statuses = evidence.ratio(above, below)
            usable = xp.isfinite(value) & (statuses != Status.IMPROPER)
            if isinstance(evidence.prior, ClosedForm):
                # The derivatives at an improper node are NaN, which even a mass of 0 passes on.
                safe = xp.where(usable[:, None], weights, 1.0)
                value = graft(value, lambda: evidence.ratio(*normalizers(safe)).log_normalizer)
            mass = softmax(xp.where(usable, value + log_weights, -np.inf))
            share, a0 = hold((mass, weights[:, HISTORY].T))
            own_error = rule.error(share * (a0 - (a0 @ share)[:, None])).max()
            if isinstance(rule, Product) and (not adaptive or accuracy.keeps_nodes):
                # Halving the step about squares the coarse rule's error on an analytic integrand.
                own_error = own_error**1.4
            engine_error = share @ xp.where(share > 0, errors, 0.0) / 2
            heaviest = statuses[xp.argmax(xp.nan_to_num(share))]
            status = first(
                unless(prior._is_valid().all(), Status.INVALID_DENSITY),
                xp.where(heaviest == Status.INACCURATE, 0, heaviest),
                unless(engine_error <= SLACK * evidence.prior.tolerance, Status.INACCURATE),
                unless(own_error <= tolerance, Status.UNRESOLVED_A0),
            )
            # Components without mass get harmless weights.
            weights = xp.where(share[:, None] > 0, weights, 1.0)
            error = own_error + engine_error
            return _Integrated(density, weights, mass, above.log_normalizer, status, error)

        shapes = [evidence.batch_shape, prior.batch_shape[:-1]]
        cost = rule.count * max(evidence.cost, ELEMENT_COST // 2)
        density, weights, mass, log_normalizers, status, error = map_batch(
            choose_one, [evidence, prior], shapes, cost
        )
        family = density.evidence.posterior
        if adaptive:

            def blended(family: Adaptive, *parts: Array) -> tuple[PowerFamily, Measure]:
                family = blend(family, *parts)
                return family, family.measure(xp.ones(1))

            parts = [family, weights, mass, log_normalizers]
            family, measure = map_batch(blended, parts, [status.shape] * 4, cost)
            status, error = first(status, measure.status), xp.maximum(error, measure.error)
            posterior = family.posterior(void(xp.ones(1), status[..., None]))
        else:
            family = reshape_batch(family, status.shape, (*status.shape, 1))
            posterior = Mixture(void(mass, status[..., None]), family.posterior(weights))
        mass = void(mass, status[..., None])
        a0 = (mass[..., None] * weights[..., HISTORY]).sum(-2)
        return _Averaged(posterior, status, error, studies.terms, weights, mass, a0, density)


class _Integrated(NamedTuple):
    """One member's quadrature over a0. The arrays have a row for each node."""

    density: WeightDensity
    weights: Array
    mass: Array
    log_normalizers: Array
    status: Array
    error: Array


class _Averaged(Mixed):
    density: WeightDensity

    def a0_posterior(self) -> Distribution:
        """It is known no better than the normalizers behind it."""
        prior, size = self.density.evidence.prior, self.density.layout.size
        tolerance = None if size == 1 else 1e-3 if size < 3 else 0.01
        if isinstance(prior, Adaptive):
            tolerance = max(prior.tolerance, 1e-6 if size < 3 else 0.01)
        return normalize(self.density, Accuracy(tolerance))

    def a0_range(self) -> tuple[Array, float]:
        return self.density.low, 1.0


def _made_ready(
    density: WeightDensity, weights: Array, log_weights: Array
) -> tuple[WeightDensity, Array]:
    """Place nodes for the components that Laplace's method gives any mass, and drop the others."""
    evidence = density.evidence
    shares = hold(softmax(or_lowest(evidence.estimates(weights) + log_weights)))
    matters = ~(shares < evidence.prior.tolerance / 100)
    care = xp.where(matters, xp.nan_to_num(shares, nan=1.0), 0.0)
    evidence = evidence.cover(Demand.of(weights, care, insists=True, mixed=True))
    return density.replace(evidence=evidence), xp.where(matters, log_weights, -np.inf)


def _quadrature(count: int, fineness: int, *, coarse: bool) -> tuple[Quadrature, float]:
    """The rule for the logits of a0, and the error that it may make in their means."""
    if count == 1:
        nodes = (32 if coarse else 128) * 4**fineness + 1
        return Product((nodes,), 1.0, 3.6, 0.6), 1e-3 if coarse else 1e-6
    if count == 2:
        return Product(((24 if coarse else 48) * 2**fineness + 1,) * 2, 1.0, 3.2, 0.5), 2e-3
    return sobol(count, 2 ** ((11 if coarse else 14) + fineness), 5.0), 0.01 if count <= 6 else 0.03
