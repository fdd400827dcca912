"""What can be asked of a batch of paths."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from jax import Array

from jaxpost.engines.family import FamilyPath
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import host_entry
from jaxpost.solver.solution import Solution, at_eta, at_fraction, at_radius, log_overlap, r_star
from jaxpost.status import Status, first, void

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Question(Generic[T]):
    answer: Callable[[FamilyPath, Array], tuple[T, Array]]
    """From paths and values, such as radii, to the answer and its status."""
    argument: str | None = None
    """The user's name for the values, if it takes any."""


@host_entry(lambda question, path, values: path._suits_host(values.shape), 0)
def ask(question: Question[T], path: FamilyPath, values: Array) -> tuple[T, Array]:
    """Compiled apart from the making of the path, which a new shape of radii then leaves alone."""
    return question.answer(path, values)


def _for_solution(at: Callable[[FamilyPath, Array], Solution], argument: str) -> Question[Solution]:
    def answer(path: FamilyPath, values: Array) -> tuple[Solution, Array]:
        solution = at(path, values)
        return solution, solution.status

    return Question(answer, argument)


def _r_star(path: FamilyPath, _: Array) -> tuple[Array, Array]:
    ends = path.ends
    disjoint = ends.status == Status.DISJOINT
    status = xp.where(disjoint, Status.OK, first(ends.status, ends.far_status))
    return xp.where(disjoint, np.inf, r_star(path)), status


def _r_min(path: FamilyPath, _: Array) -> tuple[Array, Array]:
    ends = path.ends
    return void(ends.r_min, ends.status), ends.status


AT_RADIUS = _for_solution(at_radius, "r")
AT_FRACTION = _for_solution(at_fraction, "fraction")
AT_ETA = _for_solution(at_eta, "eta")
R_STAR = Question(_r_star)
R_MIN = Question(_r_min)
LOG_NORMALIZER = Question(log_overlap, "eta")
QUESTIONS: dict[str, Question[Any]] = {"eta": AT_ETA, "r_star": R_STAR}
