"""Simulate a design that also has exact answers, to see single trials or to check the sums."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import ndtr

from jaxpost.design.arguments import pick
from jaxpost.design.exact.arms import Arm, Mean, Posteriors, Proportion
from jaxpost.design.exact.batch import Trial
from jaxpost.design.exact.single import TIE, Design
from jaxpost.design.simulation.jobs import Job, Values, realize, scenarios
from jaxpost.estimands.difference import overlap
from jaxpost.runtime.batching import Shape, take


class Sampled(Job):
    design: Design
    truths: list[Any]

    @property
    def width(self) -> int:
        return 4096

    def trial(self, key: Array) -> Values:
        truth_key, *keys = jax.random.split(key, 3)
        values = realize(self.truths, truth_key)
        arms = zip(self.design.arms, keys, values, strict=False)
        outcomes = {arm.name: arm.draw(key, value) for arm, key, value in arms}
        return outcomes | {"effect": values[-1] - sum(values[:-1])}

    def finish(self, values: Values) -> Values:
        arms, threshold, margin, sign = self.design
        tables, rows, statuses = zip(*(_solve(arm, values[arm.name]) for arm in arms), strict=True)
        each = list(map(take, tables, rows))
        if len(arms) == 1:
            above = arms[0].above(tables[0], margin)[rows[0]]
        elif isinstance(arms[0], Mean):
            control, treatment = each
            z = (treatment.first - control.first - margin) / np.hypot(
                treatment.second, control.second
            )
            above = (control.weights * ndtr(z)).sum(1)
        else:
            above = overlap(tables[0], tables[1], margin, isinstance(arms[0], Proportion)).at(*rows)
        probability = np.clip(above if sign > 0 else 1 - above, 0.0, 1.0)
        return {
            "status": np.max(statuses, 0).astype(np.int8),
            "claim": probability > threshold + TIE,
            "probability": probability,
            "error": each[-1].mean - sum(arm.mean for arm in each[:-1]) - values["effect"],
            "borrowed": each[0].borrowed,
        }


def sampled_jobs(trial: Trial, truth: Mapping[str, Any]) -> np.ndarray:
    truths = dict(zip(trial.truth_names, trial.checked(truth), strict=True))
    owners = np.arange(len(trial.members)).reshape(trial.shape)

    def build(shape: Shape, index: Shape, own: dict[str, Any]) -> Job:
        return Sampled(trial.members[pick(owners, shape, index)], [own[name] for name in truths])

    return scenarios(truths, {"the design": trial.shape}, build)


def _solve(arm: Arm, outcomes: np.ndarray) -> tuple[Posteriors, np.ndarray, np.ndarray]:
    """The posterior of each distinct outcome, and each trial's row and status."""
    distinct, rows = np.unique(outcomes, return_inverse=True)
    found, status = arm.attempt(distinct)
    harmless = (np.where(status == 0, x.T, 1.0).T for x in found)
    return Posteriors(*harmless), rows, status[rows]
