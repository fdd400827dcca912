"""What can be asked of a batch of segments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxpost.arrays import xp
from jaxpost.engines.family import Segment
from jaxpost.engines.tables import along
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import sweep
from jaxpost.numerics.boundary import host_entry
from jaxpost.numerics.chebyshev import Sample
from jaxpost.solver.solution import Solution, at_eta, at_fraction, at_radius, r_star
from jaxpost.status import Status, first, unless, void

Question = Callable[[Segment, Array], tuple[Any, Array]]
"""From segments and values, such as radii, to an answer and its status."""


@host_entry(lambda question, segment, values: segment._suits_host(values.shape), 0)
def ask(question: Question, segment: Segment, values: Array) -> tuple[Any, Array]:
    """It is compiled apart from the segment, which a new shape of radii then leaves alone."""
    return question(segment, values)


def _reported(solution: Solution) -> tuple[Solution, Array]:
    return solution, solution.status


def _radius(segment: Segment, r: Array) -> tuple[Solution, Array]:
    return _reported(at_radius(segment, r))


def _fraction(segment: Segment, fraction: Array) -> tuple[Solution, Array]:
    return _reported(at_fraction(segment, fraction))


def _eta(segment: Segment, eta: Array) -> tuple[Solution, Array]:
    return _reported(at_eta(segment, eta))


def _r_star(segment: Segment, _: Array) -> tuple[Array, Array]:
    ends = segment.ends
    disjoint = ends.status == Status.DISJOINT
    status = xp.where(disjoint, Status.OK, first(ends.status, ends.far_status))
    return xp.where(disjoint, np.inf, r_star(segment)), status


def _r_min(segment: Segment, _: Array) -> tuple[Array, Array]:
    ends = segment.ends
    return void(ends.r_min, ends.status), ends.status


def _overlap(segment: Segment, eta: Array) -> tuple[Array, Array]:
    def sample(segment: Segment, t: Array, eta: Array) -> Sample:
        value, error, status = segment.overlap(t, eta)
        wanted = xp.full(1, segment.precision)
        return Sample(
            value[..., None], wanted, hold(error)[..., None] * segment.follows, (error, status)
        )

    def members(segment: Segment, eta: Array) -> tuple[Array, Array]:
        valid = (eta >= 0) & (eta <= 1)
        safe = xp.where(valid, eta, 0.5)
        value, _, status = along(sample, segment, segment, 1 - safe, safe)
        status = first(unless(valid, Status.INVALID_WEIGHT), status)
        return void(value[:, 0], status, eta), status

    return sweep(members, segment, segment.batch_shape, eta, eta.shape, segment.cost)


QUESTIONS: dict[str, Question] = {
    "r": _radius,
    "fraction": _fraction,
    "eta": _eta,
    "r_star": _r_star,
    "r_min": _r_min,
    "log_normalizer": _overlap,
}
