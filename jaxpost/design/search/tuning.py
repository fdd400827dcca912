"""Several settings at once: gradients of a smoothed design propose them, and exact sums decide."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit, ndtri

from jaxpost.design.arguments import probability, single
from jaxpost.design.exact.arms import Arm
from jaxpost.design.exact.single import Design, Range
from jaxpost.design.exact.trial import ExactTrial, Worst, one_design
from jaxpost.design.exact.trials import TwoArm
from jaxpost.design.search.calibration import calibrate
from jaxpost.design.search.knob import dials_of
from jaxpost.errors import JaxpostError
from jaxpost.estimands.two_arms import normal_score
from jaxpost.models.count_sampling import CountSampling
from jaxpost.models.sampling import Sampling
from jaxpost.rules.settings import Scale
from jaxpost.runtime.boundary import entry

_OUTCOMES, _NULLS, _STEPS = 96, 25, 300
# A logistic step of this width, in posterior sds, stands in for the decision.
_SOFTNESS = 0.1
_SHARE = (0.1, 0.9)


@dataclasses.dataclass(frozen=True)
class Optimum:
    """The best design that was found.

    Attributes:
        power: its exact power.
        worst: its exact worst type I error.
        trial: the design.
    """

    power: float
    worst: Worst
    trial: TwoArm


def optimize(
    trial: TwoArm,
    settings: Sequence[str] | None = None,
    cap: float = 0.025,
    *,
    control: float,
    treatment: float,
    drift: Range | None = None,
    between: Range | None = None,
) -> Optimum:
    """Seek the most power, from the same subjects in all, whose worst type I error keeps the cap.

    The result keeps the cap exactly, and is no worse than `trial` once that is calibrated. The
    search is local, and the teeth of a discrete design can hide a slightly better one.

    Args:
        trial: a `TwoArm`.
        settings: among `"threshold"`, `"allocation"` and one setting that the rule can tune.
            The default is the first two, and `"radius"` if the rule has one in nats.
        cap: the most that the type I error may be, anywhere in the range.
        control: the control arm's true value, at which power is sought.
        treatment: the treatment arm's.
        drift: the range of the cap, as distances from the historical estimate.
        between: that range, as true values.

    Returns:
        The design, with its power and its worst type I error.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.5), 30, 30)
        >>> best = jp.design.optimize(trial, control=0.3, treatment=0.6, drift=(-0.05, 0.05))
        >>> print(best.worst.error <= 0.025, best.trial.n_control < 30)
        True True
    """
    design = one_design(trial, "optimize")
    free = free_settings(trial, settings)
    cap, ends = single(probability(cap, "cap"), "cap"), design.search_range(drift, between)
    truth = trial.batch.point({"control": control, "treatment": treatment})

    def verified(candidate: TwoArm) -> Optimum:
        found = calibrate(candidate, keeps_cap(free), cap, between=ends)
        return Optimum(float(found.trial.power(*truth)), found.worst, found.trial)

    arm, total = design.arms[0], sum(arm.n for arm in design.arms)
    # The smoothed design has few outcomes, so it looks only where they can resolve the arms.
    reach = 20 * arm.resized(total / 2).sampling.se(truth[0]) + 1e-12
    low, high = np.clip([truth[0] - reach, truth[0] + reach], *ends)
    nulls = np.linspace(low, high, _NULLS)
    inside = np.add(arm.sampling.bounds, [1e-9, -1e-9])
    scenarios = np.clip([[*nulls, truth[0]], [*nulls + design.margin, truth[1]]], *inside)
    dial = next((x for name, x in dials_of(trial).items() if name in free), None)
    share = 0.5 if dial is None else dial.scale.share(dial.chosen[-1])
    start = _Turns(
        setting=logit(np.clip(share, 1 / 101, 0.5)),
        threshold=ndtri(design.decision.threshold),
        allocation=np.clip(arm.n / total, *_SHARE) if "allocation" in free else arm.n / total,
    )
    tuned = _Tuned(dial.name, dial.scale) if dial else None
    best = _descend(start, design, scenarios, cap, free, tuned)
    changes = {"rule": dial.rule_at(dial.scale.value(expit(best.setting)))} if dial else {}
    controls = np.round(best.allocation * total) + np.arange(-1, 2) * ("allocation" in free)
    candidates = [trial] + [
        trial.replace(n_control=int(n), n_treatment=int(total - n), **changes)
        for n in np.unique(controls)
        if 0 <= n < total
    ]
    results, refusal = [], None
    for candidate in candidates:
        try:
            results.append(verified(candidate))
        except JaxpostError as error:  # Another allocation may still be able to keep the cap.
            refusal = refusal or error
    if refusal and not results:
        raise refusal
    return max(results, key=lambda result: result.power)


def free_settings(trial: ExactTrial, settings: Sequence[str] | None) -> frozenset[str]:
    dials = {} if trial.historical is None else dials_of(trial)
    always = ("threshold", "allocation")
    walk = trial.rule.walk if trial.rule and "radius" in dials else None
    default = [*always, "radius"] if walk and not walk.is_fraction else always
    free = frozenset([settings] if isinstance(settings, str) else settings or default)
    own = free - set(always)
    if not isinstance(trial, TwoArm) or own - set(dials) or len(own) > 1 or free == {"allocation"}:
        raise JaxpostError(
            f"optimize takes a TwoArm design and, under this rule, settings among "
            f"{(*dials, *always)}, with at most one of the rule's. Allocation alone cannot keep "
            "the cap."
        )
    return free


def keeps_cap(free: frozenset[str]) -> str:
    """Which of the free settings is calibrated."""
    return "threshold" if "threshold" in free else min(free - {"allocation"})


class _Turns(NamedTuple):
    setting: Array
    """The logit of the share of the rule's setting."""
    threshold: Array
    """Its probit."""
    allocation: Array | float
    """The controls' share of the subjects."""


class _Tuned(NamedTuple):
    name: str
    scale: Scale


@functools.partial(entry, static_argnums=(4, 5))
def _descend(
    start: _Turns,
    design: Design,
    scenarios: Array,
    cap: float,
    free: frozenset[str],
    tuned: _Tuned | None,
) -> _Turns:
    import optax

    def loss(turns: _Turns) -> Array:
        chances = _smoothed_power(turns, tuned, design, scenarios)
        excess = jnp.log(chances[:-1] / cap + 1e-12).max()
        return 30 * jax.nn.relu(excess) ** 2 - jnp.log(chances[-1] + 1e-12)

    pace = 3.0 * bool(tuned), 0.5 * ("threshold" in free), 0.2 * ("allocation" in free)
    optimizer = optax.chain(
        optax.zero_nans(), optax.adam(optax.cosine_decay_schedule(0.1, _STEPS), b2=0.9)
    )

    def step(_: int, state: tuple[_Turns, optax.OptState]) -> tuple[_Turns, optax.OptState]:
        turns, memory = state
        moves, memory = optimizer.update(jax.jacfwd(loss)(turns), memory)
        setting, threshold, allocation = (
            x + speed * move if speed else x
            for x, speed, move in zip(turns, pace, moves, strict=True)
        )
        allocation = jnp.clip(allocation, *_SHARE) if "allocation" in free else allocation
        return _Turns(jnp.clip(setting, -14.0, 7.0), jnp.asarray(threshold), allocation), memory

    turns, _ = jax.lax.fori_loop(0, _STEPS, step, (start, optimizer.init(start)))
    return turns


def _smoothed_power(turns: _Turns, tuned: _Tuned | None, design: Design, scenarios: Array) -> Array:
    """Sizes and outcomes are real numbers here, and the effect's posterior is taken as normal."""
    control, treatment = design.arms
    total = control.sampling.n + treatment.sampling.n
    control = control.resized(jnp.maximum(total * turns.allocation, 1e-3))
    if tuned:
        value = tuned.scale.value(jax.nn.sigmoid(turns.setting))
        control = control.replace(rule=control.rule.replace(**{tuned.name: value}))
    mass, mean, sd = _smoothed_arm(control, scenarios[0])
    own_mass, *own = _smoothed_arm(treatment.resized(total - control.sampling.n), scenarios[1])
    z = design.sign * normal_score((mean[:, None], sd[:, None]), (own[0], own[1]), design.margin)
    return jnp.vecdot(mass @ jax.nn.sigmoid((z - turns.threshold) / _SOFTNESS), own_mass)


def _smoothed_arm(arm: Arm[Sampling], values: Array) -> tuple[Array, Array, Array]:
    """For a grid of outcomes: their chances under each value, and the posterior's mean and sd."""
    sampling, counts = arm.sampling, isinstance(arm.sampling, CountSampling)
    spread = 5 * sampling.se(values) + (2 / sampling.expected(1.0) if counts else 0)
    ends = jnp.stack([(values - spread).min(), (values + spread).max()])
    low, high = jnp.clip(ends, *sampling.bounds)
    outcomes = sampling.expected(low + (high - low) * (np.arange(_OUTCOMES) + 0.5) / _OUTCOMES)
    mean, sd = (x[:, 0] for x in arm.choose(outcomes).posterior._mean_and_sd())
    if counts:
        heights = arm.term(outcomes).log_value(jnp.asarray(values)[None, :, None])
    else:  # The true sd need not be the likelihood's.
        heights = -(((outcomes - values[:, None]) / sampling.se(values)) ** 2) / 2
    return jax.nn.softmax(heights), mean, sd
