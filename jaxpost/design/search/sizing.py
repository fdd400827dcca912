"""How many subjects a design needs."""

import dataclasses
import math
from typing import Generic

import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtri

from jaxpost.densities.inputs import DensityLike
from jaxpost.design.arguments import probability, single, whole
from jaxpost.design.exact.single import Design, Range
from jaxpost.design.exact.trial import one_design
from jaxpost.design.search.calibration import Trial, calibrate
from jaxpost.design.search.knob import knob_of
from jaxpost.errors import JaxpostError
from jaxpost.models.count_sampling import CountSampling
from jaxpost.models.sampling import Truth

LARGEST, _MAX_ROUNDS = 100_000, 20


@dataclasses.dataclass(frozen=True)
class SampleSize(Generic[Trial]):
    """The sizes that reach a power. They count the treatment arm, or the only one.

    Attributes:
        first: the smallest size that reaches the target. A larger one may fall short again.
        stable: the size from which power stays at or above the target, as far as `checked_to`.
        checked_to: the largest size that was tried.
        total: the subjects in all arms at `stable`.
        saved: how many more are needed without borrowing, if any number will do. It can be
            negative. That trial has the same threshold or, under a cap, its own calibrated one.
        trial: the design at `stable`.
        sizes: all that were tried.
        powers: the power at each of them.
    """

    first: int
    stable: int
    checked_to: int
    total: int
    saved: int | None
    trial: Trial = dataclasses.field(repr=False)
    sizes: np.ndarray = dataclasses.field(repr=False)
    powers: np.ndarray = dataclasses.field(repr=False)


def sample_size(
    trial: Trial,
    power: float = 0.8,
    *,
    up_to: int | None = None,
    cap: float | None = None,
    setting: str = "threshold",
    drift: Range | None = None,
    between: Range | None = None,
    **truth: ArrayLike | DensityLike,
) -> SampleSize[Trial]:
    """The first size with this power, and the size from which power stays there.

    The arms keep the ratio that they have in `trial`, with controls rounded up.

    Args:
        trial: a `OneArm` or a `TwoArm`.
        power: the target.
        up_to: check every size up to this one. By default the search goes to about twice the
            answer, and skips sizes only where power is too far from the target to reach it.
        cap: on type I error. The design is first calibrated to it, and is tightened until it
            holds at the size that is found.
        setting: what is calibrated, as for `calibrate`.
        drift: the range of the cap, as distances from the historical estimate.
        between: that range, as true values.
        truth: `control` and `treatment`, or `value`. With sampling priors or draws, as for
            `assurance`, the target is for the average power.

    Returns:
        Both sizes, what borrowing saves, and the design.

    Example:
        >>> model, history = jp.models.Binomial(), {"events": 30, "n": 100}
        >>> trial = jp.design.TwoArm(model, history, jp.rules.Fixed(0.0), 30, 30)
        >>> size = jp.design.sample_size(trial, 0.8, control=0.3, treatment=0.7)
        >>> print(size.first, size.stable)
        23 23
    """
    design, truths = one_design(trial, "sample_size"), trial.batch.scenario(truth)
    target = single(probability(power, "power"), "power")
    limit = up_to if up_to is None else int(single(whole(up_to, "up_to", 1, LARGEST), "up_to"))
    if limit is None and (ceiling := _chance_of_effect(design, truths)) <= target:
        raise JaxpostError(
            f"Under these true values the claim holds with probability {ceiling:.3g}, so power "
            f"cannot stay above {target:g}. Check them, the margin and the direction."
        )
    knob_of(trial, setting)
    if cap is None and not (drift is None and between is None and setting == "threshold"):
        raise JaxpostError("setting, drift and between say how to keep a cap. Give the cap too.")
    ranges = {"drift": drift, "between": between}
    size = _search(trial, truths, target, limit, cap, setting, ranges)
    if not design.arms[0].n:
        return size
    try:
        # Its own threshold: one that was raised to pay for borrowing would handicap it.
        alone = _search(trial.without_borrowing(), truths, target, None, cap, "threshold", ranges)
    except JaxpostError:  # No size will do, or an improper prior leaves it no posterior.
        return size
    return dataclasses.replace(size, saved=alone.total - size.total)


def _search(
    trial: Trial,
    truths: list[Truth],
    target: float,
    limit: int | None,
    cap: float | None,
    setting: str,
    ranges: dict[str, Range | None],
) -> SampleSize[Trial]:
    design = trial.batch.members[0]
    ratio = [arm.n for arm in design.arms]
    for _ in range(_MAX_ROUNDS):
        if cap is not None:
            trial = calibrate(trial, setting, cap, **ranges).trial
        sizes, powers = _scan(trial.batch.members[0].resized(*ratio), truths, target, limit)
        if powers[-1] < target:
            raise JaxpostError(
                f"Power is {powers[-1]:.3g} at n = {sizes[-1]:,}, short of {target:g}. Check the "
                "true values, the margin and the direction, lower the target, or raise `up_to`."
            )
        first, stable = int(sizes[np.argmax(powers >= target)]), _stable(sizes, powers, target)
        arms = _allocate(design, stable)
        trial = trial.replace(**dict(zip(trial.size_names, arms, strict=True)))
        if cap is None or trial.worst_type_one_error(**ranges).error <= cap:
            return SampleSize(first, stable, int(sizes[-1]), sum(arms), None, trial, sizes, powers)
    raise JaxpostError(f"The {setting} kept tightening as the size grew. Raise the cap.")


def _chance_of_effect(design: Design, truths: list[Truth]) -> float:
    """The power of an endless trial, to about 0.001."""
    levels = (np.arange(1000) + 0.5) / 1000
    values = [
        truth if isinstance(truth, np.ndarray) else truth.quantile(levels.reshape(shape))
        for truth, shape in zip(truths, [(-1, 1), (-1, 1, 1)], strict=False)
    ]
    effect = design.effect(values)
    return float(np.mean(design.sign * (effect - design.margin) > 1e-14 * abs(design.margin)))


def _allocate(design: Design, n: int) -> list[int]:
    return [math.ceil(n * arm.n / design.arms[-1].n) for arm in design.arms]


def _stable(sizes: np.ndarray, powers: np.ndarray, target: float) -> int:
    short = np.flatnonzero(powers < target)
    return int(sizes[short[-1] + 1 if len(short) else 0])


def _scan(
    design: Design, truths: list[Truth], target: float, limit: int | None
) -> tuple[np.ndarray, np.ndarray]:
    found: dict[int, float] = {}
    n, last_short = 1, 0
    while n <= (limit or min(2 * last_short + 30, LARGEST)):
        sized = design.resized(*_allocate(design, n))
        found[n] = sized.power(*truths).mean()
        step = 1 if limit else _safe_step(sized, truths, found[n], target)
        last_short = n + step - 1 if found[n] < target else last_short
        n += step
    return np.array(list(found)), np.array(list(found.values()))


def _safe_step(design: Design, truths: list[Truth], power: float, target: float) -> int:
    """How far n can grow before power could cross the target.

    On the probit scale, a tooth of the saw is at most one event in each arm, in standard errors.
    The trend is `z + z_threshold` for each two e-folds of n, and may be twice as steep.
    """
    z, goal, threshold = ndtri(
        np.clip([power, target, design.decision.threshold], 1e-12, 1 - 1e-12)
    )
    tooth = 0.0
    if isinstance(design.sampling, CountSampling):
        values = [truth if isinstance(truth, np.ndarray) else truth.mean for truth in truths]
        present = [
            (arm.sampling, value) for arm, value in zip(design.arms, values, strict=True) if arm.n
        ]
        variance = sum(np.mean(arm.se(value) ** 2) for arm, value in present)
        tooth = sum(1 / float(arm.expected(1.0)) for arm, _ in present) / math.sqrt(
            variance + 1e-300
        )
    room = (abs(z - goal) - tooth) / (max(abs(z), abs(goal)) + abs(threshold) + 1)
    return max(int(design.arms[-1].n * np.clip(room, 0.0, 0.2)), 1)
