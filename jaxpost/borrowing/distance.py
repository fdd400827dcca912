"""How far borrowing has moved the posterior from that of the current data alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxpost.engines.combine import Accuracy, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Line
from jaxpost.numerics.boundary import entry
from jaxpost.rules import Fixed, Radius
from jaxpost.rules.radius import segments
from jaxpost.rules.rule import Choice, Rule, Studies
from jaxpost.solver.path import QUESTIONS, ask, kl

_segments = entry(segments)


def pooled_distance(studies: Studies, accuracy: Accuracy) -> Array:
    return _ask(QUESTIONS["r_star"], studies, np.ones(len(studies.terms)), np.zeros(()), accuracy)


def distance_from_current(
    rule: Rule, studies: Studies, choice: Choice, accuracy: Accuracy
) -> Array:
    if isinstance(rule, Radius) and rule.names[0] == "current":
        return choice.detail.distance
    if choice.probabilities.shape[-1] > 1:
        alone = Fixed(0.0).apply(studies, accuracy)
        return kl(
            choice.posterior, alone.posterior, tol=accuracy.tol, level=accuracy.level, throw=False
        )
    weights = choice.weights[..., 0, :]
    on_one_line = len(studies.historical) == 1 and not (
        isinstance(rule, Radius) and "historical" in rule.names
    )
    if on_one_line:
        return _ask(QUESTIONS["eta"], studies, np.ones(3), 1 - weights[..., -1], accuracy).r
    return _ask(QUESTIONS["r_star"], studies, weights, np.zeros(()), accuracy)


def _ask(
    question: Callable[..., Any], studies: Studies, target: Any, values: Any, accuracy: Accuracy
) -> Any:
    current = np.append(np.ones(2), np.zeros(len(studies.historical)))

    def run(effort: Effort | None) -> tuple[Any, Array, Array]:
        answer, _, *report = ask(
            question, _segments(studies, effort, Line(current, target)), values
        )
        return answer, *report

    return refine(run, studies.terms, accuracy)
