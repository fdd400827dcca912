"""Simulate a design that also has exact answers, to see single trials or to check the sums."""

from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from jaxpost.design.arguments import pick
from jaxpost.design.exact.arms import Arm, Posteriors
from jaxpost.design.exact.batch import DesignBatch
from jaxpost.design.exact.single import Design
from jaxpost.design.simulation.jobs import Job, Record, realize, scenarios
from jaxpost.design.simulation.results import Records
from jaxpost.models.sampling import Sampling, Truth
from jaxpost.runtime.batching import Shape, take


class _ExactJob(Job):
    design: Design
    truths: list[Truth]

    @property
    def width(self) -> int:
        return 4096

    def trial(self, key: Array) -> Record:
        truth_key, *keys = jax.random.split(key, 3)
        values = realize(self.truths, truth_key)
        arms = zip(self.design.arms, keys, values, strict=False)
        outcomes = {arm.name: arm.sampling.draw(key, value) for arm, key, value in arms}
        return outcomes | {"effect": self.design.effect(values)}

    def finish(self, values: Records) -> Records:
        arms, decision = self.design
        hypothesis = decision.hypothesis
        tables, rows = zip(*(_solve(arm, values[arm.name]) for arm in arms), strict=True)
        each = list(map(take, tables, rows))
        above = hypothesis.estimand.above([x.density for x in tables], rows, hypothesis.margin)
        probability = np.clip(hypothesis.from_above(above), 0.0, 1.0)
        return {
            "status": np.max([arm.status for arm in each], 0).astype(np.int8),
            "claim": decision.claims(probability),
            "probability": probability,
            "error": self.design.effect([np.asarray(arm.mean) for arm in each]) - values["effect"],
            "borrowed": np.asarray(each[0].borrowed),
        }


def sampled_jobs(batch: DesignBatch, truth: Mapping[str, object]) -> np.ndarray:
    truths = dict(zip(batch.truth_names, batch.checked(truth), strict=True))
    owners = np.arange(len(batch.members)).reshape(batch.shape)

    def build(shape: Shape, index: Shape, own: dict[str, Truth]) -> Job:
        return _ExactJob(batch.members[pick(owners, shape, index)], [own[name] for name in truths])

    return scenarios(truths, {"the design": batch.shape}, build)


def _solve(arm: Arm[Sampling], outcomes: np.ndarray) -> tuple[Posteriors, np.ndarray]:
    """The posterior of each distinct outcome, harmless where it failed, and each trial's row."""
    distinct, rows = np.unique(outcomes, return_inverse=True)
    found = arm.attempt(distinct)
    harmless = jax.tree.map(lambda x: np.where(found.status == 0, x.T, 1.0).T, found)
    return harmless._replace(status=found.status), rows
