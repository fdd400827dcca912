"""The normalized power prior: a0 is a parameter, with a prior of its own."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.beta import Beta
from jaxpost.densities.foreign import translate
from jaxpost.densities.mixture import Mixture
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.mixture import blend
from jaxpost.engines.adaptive.nodes import SLACK
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.family import Demand, Measure, PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import or_lowest
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.numerics.quadrature import Product, Quadrature, sobol
from jaxpost.numerics.special import softplus
from jaxpost.rules.choice import HISTORY, Choice, Mixed
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.rule import Rule
from jaxpost.rules.setting import Dial
from jaxpost.rules.studies import Studies, power_weights
from jaxpost.runtime.arrays import select, softmax, special, while_loop, xp
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import Shape, blocked_map, map_batch, reshape_batch
from jaxpost.runtime.boundary import is_traced
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless, void

_FINEST, _MOST_ROUNDS = 3, 4


class Normalized(Rule):
    """The power prior divided by its integral at each a0, averaged over a0's posterior.

    `fit.a0` is the posterior mean, and `fit.a0_posterior` the posterior. An improper initial prior
    is normalized over the parameters that history informs, for the a0 in `fit.a0_range`.

    Args:
        prior: a `Beta` for each study's a0. With a list of studies, the last axis of its
            parameters indexes them.
    """

    prior: Beta
    fineness: int = static()
    runs_on_host = True
    max_studies = 50

    def __init__(self, prior: Any = None) -> None:
        prior = Beta(1, 1) if prior is None else translate(prior)
        if not isinstance(prior, Beta):
            raise JaxpostError(f"The prior of a0 must be a Beta distribution, not {prior!r:.60}.")
        self._set(prior=prior, fineness=0)

    def __repr__(self) -> str:
        return f"Normalized(prior={self.prior})"

    def apply(self, studies: Studies, accuracy: Accuracy) -> Choice:
        choice = super().apply(studies, accuracy)
        if (
            self.fineness == _FINEST
            or is_traced()
            or not np.any(choice.status == Status.UNRESOLVED_A0)
        ):
            return choice
        return self.replace(fineness=self.fineness + 1).apply(studies, accuracy)

    def batch_shapes(self, studies: Studies) -> dict[str, tuple[int, ...]]:
        return {"the prior of a0": studies.per_study(self.prior.a, "the prior of a0").shape[:-1]}

    def setting(self, studies: Studies, choice: Choice) -> Dial:
        """Lowering a shape would pile mass at an end of [0, 1], so the other one is raised."""
        batch = np.shape(choice.status)
        own = self.member(studies, batch, (0,) * len(batch))
        a, b = np.broadcast_arrays(own.prior.a, own.prior.b)
        chosen = float(a.sum() / (a + b).sum())

        def rule_at(mean: float) -> Rule:
            if mean in (0, 1):
                return Fixed(mean or np.ravel(choice.detail.low)[0])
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

    def member(self, studies: Studies, batch: Shape, index: tuple[int, ...]) -> "Normalized":
        shapes = (studies.of_member(x, batch, index) for x in (self.prior.a, self.prior.b))
        return Normalized(Beta(*shapes))

    def blame(self, cause: Status) -> str | None:
        if all(np.all((x > 0) & (x < np.inf)) for x in (self.prior.a, self.prior.b)):
            return None
        return f"The prior of a0, {self.prior}, needs two positive shapes."

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        count, evidence = len(studies.historical), Evidence.of(studies, accuracy)
        adaptive = isinstance(evidence.posterior, Adaptive)
        prior = jax.tree.map(lambda x: studies.per_study(x, "the prior of a0"), self.prior)
        prior = jax.tree.map(lambda x: xp.broadcast_to(x, (*x.shape[:-1], count)), prior)
        rule, tolerance = _quadrature(
            count, adaptive and evidence.posterior.tolerance > 1e-5, self.fineness
        )
        layout = Layout.array(count) if studies.listed else SCALAR

        def choose_one(evidence: Evidence, prior: Beta) -> tuple[Any, ...]:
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
            return density, weights, mass, above.log_normalizer, status, own_error + engine_error

        shapes = [evidence.batch_shape, prior.batch_shape[:-1]]
        cost = rule.count * max(evidence.cost, ELEMENT_COST // 2)
        density, weights, mass, log_normalizers, status, error = map_batch(
            choose_one, [evidence, prior], shapes, cost
        )
        family = density.evidence.posterior
        if adaptive:

            def blended(*parts: Any) -> tuple[PowerFamily, Measure]:
                family = blend(*parts)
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
        return Mixed(posterior, status, error, studies.terms, density, weights, mass, a0)


def _made_ready(
    density: "WeightDensity", weights: Array, log_weights: Array
) -> tuple["WeightDensity", Array]:
    """Place nodes for the components that Laplace's method gives any mass, and drop the others."""
    evidence = density.evidence
    shares = hold(softmax(or_lowest(evidence.estimates(weights) + log_weights)))
    matters = ~(shares < evidence.prior.tolerance / 100)
    care = xp.where(matters, xp.nan_to_num(shares, nan=1.0), 0.0)
    evidence = evidence.cover(Demand.of(weights, care, insists=True, mixed=True))
    return density.replace(evidence=evidence), xp.where(matters, log_weights, -np.inf)


class WeightDensity(Term):
    """The unnormalized posterior of a0."""

    evidence: Evidence
    prior: Beta
    low: Array
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        value, _, status = self.evidence.measure(power_weights(x, len(x)))
        value = value + self.prior._log_prob(x[:, None]).sum()
        return xp.where(status == Status.IMPROPER, -np.inf, value)

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.low)

    @property
    def box(self) -> Box:
        return Box(self.low, 1.0)

    @property
    def smooth(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return max(self.evidence.cost, 1)

    def _a0(self, logits: Array) -> Array:
        return self.low + (1 - self.low) * special.expit(logits)

    def weights(self, logits: Array) -> Array:
        return power_weights(self._a0(logits), self.layout.size)

    def log_prior(self, logits: Array) -> Array:
        """The log prior density of the logits, without forming 1 - a0."""
        log_share = -softplus(-logits)
        floored = xp.log(xp.where(self.low > 0, self._a0(logits), 1.0))
        log_a0 = xp.where(self.low > 0, floored, log_share)
        powers = (self.prior.a - 1) * log_a0 + self.prior.b * (log_share - logits)
        return (powers + log_share).sum(-1)

    def locate(self, *, rough: bool) -> tuple[Array, Array]:
        """The mean and sd of the logits, by matching moments from the prior's onward."""
        size = self.layout.size
        rule = (
            Product((25,), 2.0, 2.5, 0.5) if size == 1 else sobol(size, 128 if rough else 2048, 3.0)
        )
        z, log_weights = rule.nodes()

        def match(state: _Located) -> _Located:
            logits = state.center + state.spread * z
            value = self.evidence.estimates(self.weights(logits))
            mass = softmax(or_lowest(value + self.log_prior(logits) + log_weights))
            mean = mass @ logits
            # If few nodes hold the mass, their spread is too small to believe.
            spread = xp.sqrt(mass @ (logits - mean) ** 2 + (mass @ mass) * (state.spread / 2) ** 2)
            near = rough & xp.all(xp.abs(mean - state.center) < 2 * state.spread)
            rounds = xp.where(near & (mass @ mass < 0.25 / size**2), _MOST_ROUNDS, state.rounds + 1)
            return select(xp.isnan(mean).any(), state, _Located(mean, spread, rounds))._replace(
                rounds=rounds
            )

        mean, sd = self.prior._line.mean_and_sd()
        start = _Located(mean[:, 0], sd[:, 0], xp.array(0))
        return while_loop(lambda state: state.rounds < _MOST_ROUNDS, match, start)[:2]


class _Located(NamedTuple):
    center: Array
    spread: Array
    rounds: Array


def _quadrature(count: int, coarse: bool, fineness: int) -> tuple[Quadrature, float]:
    """The rule for the logits of a0, and the error that it may make in their means."""
    if count == 1:
        nodes = (32 if coarse else 128) * 4**fineness + 1
        return Product((nodes,), 1.0, 3.6, 0.6), 1e-3 if coarse else 1e-6
    if count == 2:
        return Product(((24 if coarse else 48) * 2**fineness + 1,) * 2, 1.0, 3.2, 0.5), 2e-3
    return sobol(count, 2 ** ((11 if coarse else 14) + fineness), 5.0), 0.01 if count <= 6 else 0.03
