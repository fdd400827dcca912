"""Several settings at once: gradients of a smoothed design propose them, and exact sums decide."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxpost.design.arguments import probability, single
from jaxpost.design.exact.arms import Arm, Discrete
from jaxpost.design.exact.batch import Worst, one_design
from jaxpost.design.exact.single import Range
from jaxpost.design.exact.trials import TwoArm
from jaxpost.design.search.calibration import calibrate
from jaxpost.errors import JaxpostError
from jaxpost.rules import Radius
from jaxpost.runtime.boundary import entry

_SETTINGS = ("radius", "threshold", "allocation")
_OUTCOMES, _NULLS, _STEPS = 96, 25, 300
# A logistic step of this width, in posterior sds, stands in for the decision.
_SOFTNESS = 0.1
_SHARE = (0.1, 0.9)


@dataclasses.dataclass(frozen=True)
class Optimum:
    """Power and type I error are exact."""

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
        settings: among `"radius"`, `"threshold"` and `"allocation"`, with one of the first two.
            The default is all that the rule has.
        cap: as for `calibrate`, as are `drift` and `between`.
    """
    design, rule = one_design(trial, "optimize"), trial.rule
    free = free_settings(trial, settings)
    cap, ends = single(probability(cap, "cap"), "cap"), design.search_range(drift, between)
    truth = trial.point({"control": control, "treatment": treatment})

    def verified(candidate: TwoArm) -> Optimum:
        found = calibrate(candidate, keeps_cap(free), cap, between=ends)
        return Optimum(float(found.trial.power(*truth)), found.worst, found.trial)

    arm, total = design.arms[0], sum(arm.n for arm in design.arms)
    # The smoothed design has few outcomes, so it looks only where they can resolve the arms.
    reach = 20 * arm.replace(n=total / 2).se(truth[0]) + 1e-12
    low, high = np.clip([truth[0] - reach, truth[0] + reach], *ends)
    nulls = np.linspace(low, high, _NULLS)
    inside = np.add(arm.bounds, [1e-9, -1e-9])
    scenarios = np.clip([[*nulls, truth[0]], [*nulls + design.margin, truth[1]]], *inside)
    start = {
        "radius": np.log(np.clip(getattr(rule, "value", 1.0), 1e-2, 1.0)),
        "threshold": ndtri(design.threshold),
        "allocation": np.clip(arm.n / total, *_SHARE) if "allocation" in free else arm.n / total,
    }
    problem = (design.arms, scenarios, design.margin, design.sign, cap)
    best = _descend(start, problem, free)
    changes: dict[str, Any] = {}
    if "radius" in free:
        changes["rule"] = rule.replace(value=np.exp(best["radius"]))
    controls = np.round(best["allocation"] * total) + np.arange(-1, 2) * ("allocation" in free)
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


def free_settings(trial: Any, settings: Sequence[str] | None) -> frozenset[str]:
    has_radius = isinstance(trial.rule, Radius) and trial.rule.given_as == "r"
    known = _SETTINGS if has_radius and trial.historical is not None else _SETTINGS[1:]
    free = frozenset([settings] if isinstance(settings, str) else settings or known)
    if not isinstance(trial, TwoArm) or free - set(known) or free == {"allocation"}:
        raise JaxpostError(
            f"optimize takes a TwoArm design and, under this rule, settings among {known}. "
            "Allocation alone cannot keep the cap."
        )
    return free


def keeps_cap(free: frozenset[str]) -> str:
    """Which of the free settings is calibrated."""
    return "threshold" if "threshold" in free else "radius"


@functools.partial(entry, static_argnums=2)
def _descend(start: dict[str, Array], problem: Any, free: frozenset[str]) -> dict[str, Array]:
    import optax

    *design, cap = problem

    def loss(settings: dict[str, Array]) -> Array:
        chances = _smoothed_power(settings, "radius" in free, *design)
        excess = jnp.log(chances[:-1] / cap + 1e-12).max()
        return 30 * jax.nn.relu(excess) ** 2 - jnp.log(chances[-1] + 1e-12)

    pace = {"radius": 3.0, "threshold": 0.5, "allocation": 0.2}
    optimizer = optax.chain(
        optax.zero_nans(), optax.adam(optax.cosine_decay_schedule(0.1, _STEPS), b2=0.9)
    )

    def step(state: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], None]:
        settings, memory = state
        moves, memory = optimizer.update(jax.jacfwd(loss)(settings), memory)
        settings = settings | {name: settings[name] + pace[name] * moves[name] for name in free}
        settings["radius"] = jnp.clip(settings["radius"], -14.0, 7.0)
        if "allocation" in free:
            settings["allocation"] = jnp.clip(settings["allocation"], *_SHARE)
        return (settings, memory), None

    return jax.lax.scan(step, (start, optimizer.init(start)), length=_STEPS)[0][0]


def _smoothed_power(
    settings: dict[str, Array],
    tunes_radius: bool,
    arms: Sequence[Arm],
    scenarios: Array,
    margin: Array,
    sign: Array,
) -> Array:
    """Sizes and outcomes are real numbers here, and the effect's posterior is taken as normal."""
    (control, treatment), total = arms, arms[0].n + arms[1].n
    control = control.replace(n=jnp.maximum(total * settings["allocation"], 1e-3))
    if tunes_radius:
        control = control.replace(rule=control.rule.replace(value=jnp.exp(settings["radius"])))
    mass, mean, sd = _smoothed_arm(control, scenarios[0])
    own_mass, own_mean, own_sd = _smoothed_arm(treatment.replace(n=total - control.n), scenarios[1])
    z = sign * (own_mean - mean[:, None] - margin) / jnp.hypot(own_sd, sd[:, None])
    claims = jax.nn.sigmoid((z - settings["threshold"]) / _SOFTNESS)
    return jnp.vecdot(mass @ claims, own_mass)


def _smoothed_arm(arm: Arm, values: Array) -> tuple[Array, Array, Array]:
    """For a grid of outcomes: their chances under each value, and the posterior's mean and sd."""
    spread = 5 * arm.se(values) + (2 / arm.expected(1.0) if isinstance(arm, Discrete) else 0)
    ends = jnp.clip(jnp.stack([(values - spread).min(), (values + spread).max()]), *arm.bounds)
    outcomes = arm.expected(
        ends[0] + (ends[1] - ends[0]) * (np.arange(_OUTCOMES) + 0.5) / _OUTCOMES
    )
    mean, sd = (x[:, 0] for x in arm.choose(outcomes).posterior._mean_and_sd())
    heights = arm.term(outcomes).log_value(values[None, :, None])
    if not isinstance(arm, Discrete):  # The true sd need not be the likelihood's.
        heights = -(((outcomes - values[:, None]) / arm.se(values)) ** 2) / 2
    return jax.nn.softmax(heights), mean, sd
