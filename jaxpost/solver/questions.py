"""What can be asked of a batch of paths."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxpost.engines.family import FamilyPath
from jaxpost.engines.tabulation import along
from jaxpost.numerics.chebyshev import Sample
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import sweep
from jaxpost.runtime.boundary import host_entry
from jaxpost.solver.solution import Solution, at_eta, at_fraction, at_radius, r_star
from jaxpost.status import Status, first, unless, void

Question = Callable[[FamilyPath, Array], tuple[Any, Array]]
"""From paths and values, such as radii, to an answer and its status."""


@host_entry(lambda question, path, values: path._suits_host(values.shape), 0)
def ask(question: Question, path: FamilyPath, values: Array) -> tuple[Any, Array]:
    """It is compiled apart from the path, which a new shape of radii then leaves alone."""
    return question(path, values)


def _reported(solution: Solution) -> tuple[Solution, Array]:
    return solution, solution.status


def _radius(path: FamilyPath, r: Array) -> tuple[Solution, Array]:
    return _reported(at_radius(path, r))


def _fraction(path: FamilyPath, fraction: Array) -> tuple[Solution, Array]:
    return _reported(at_fraction(path, fraction))


def _eta(path: FamilyPath, eta: Array) -> tuple[Solution, Array]:
    return _reported(at_eta(path, eta))


def _r_star(path: FamilyPath, _: Array) -> tuple[Array, Array]:
    ends = path.ends
    disjoint = ends.status == Status.DISJOINT
    status = xp.where(disjoint, Status.OK, first(ends.status, ends.far_status))
    return xp.where(disjoint, np.inf, r_star(path)), status


def _r_min(path: FamilyPath, _: Array) -> tuple[Array, Array]:
    ends = path.ends
    return void(ends.r_min, ends.status), ends.status


def _overlap(path: FamilyPath, eta: Array) -> tuple[Array, Array]:
    def sample(path: FamilyPath, t: Array, eta: Array) -> Sample:
        value, error, status = path.overlap(t, eta)
        wanted = xp.full(1, path.precision)
        return Sample(
            value[..., None], wanted, hold(error)[..., None] * path.follows, (error, status)
        )

    def members(path: FamilyPath, eta: Array) -> tuple[Array, Array]:
        valid = (eta >= 0) & (eta <= 1)
        safe = xp.where(valid, eta, 0.5)
        value, _, status = along(sample, path, path, 1 - safe, safe)
        status = first(unless(valid, Status.INVALID_WEIGHT), status)
        return void(value[:, 0], status, eta), status

    return sweep(members, path, path.batch_shape, eta, eta.shape, path.cost)


QUESTIONS: dict[str, Question] = {
    "r": _radius,
    "fraction": _fraction,
    "eta": _eta,
    "r_star": _r_star,
    "r_min": _r_min,
    "log_normalizer": _overlap,
}
