"""What can be asked of a batch of segments, and the asking, with as much effort as it takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.engines.combine import Accuracy, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Segment
from jaxpost.engines.tables import along
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import sweep
from jaxpost.numerics.boundary import Values, entry, is_traced
from jaxpost.numerics.chebyshev import Sample
from jaxpost.solver.solution import Solution, at_eta, at_fraction, at_radius, r_star, report
from jaxpost.status import Status, first, unless, void

Question = Callable[[Segment, Array], tuple[Any, Array, Array]]
"""From segments and values, such as radii, to an answer, its status and its error."""


class Segments:
    """The segments that `build` makes of some terms. They are kept for the next question."""

    def __init__(
        self, build: Callable[[Effort | None], Segment], terms: Sequence[Term], accuracy: Accuracy
    ) -> None:
        self._build, self._terms, self._accuracy = build, terms, accuracy
        self._built: dict[Any, Segment] = {}

    def ask(self, question: Question, values: Values) -> tuple[Any, Array]:
        """The answer and its status."""

        def run(effort: Effort | None) -> Any:
            if is_traced():  # What is built under a trace must not outlive it.
                return ask(question, self._build(effort), values)
            settings = jax.tree.structure(effort)
            if settings not in self._built:
                self._built[settings] = self._build(effort)
            return ask(question, self._built[settings], values)

        return refine(run, self._terms, self._accuracy)


@functools.partial(entry, static_argnums=0)
def ask(question: Question, segment: Segment, values: Array) -> tuple[Any, Any, Any]:
    """The answer with its status, then the statuses and errors that `refine` needs.

    It is compiled apart from the segment, which a new shape of radii then leaves alone.
    """
    answer, status, error = question(segment, values)
    statuses, errors = report(segment, status, error) if segment.follows else (None, None)
    return (answer, status), statuses, errors


def _reported(solution: Solution) -> tuple[Solution, Array, Array]:
    return solution, solution.status, solution.error


def _radius(segment: Segment, r: Array) -> tuple[Solution, Array, Array]:
    return _reported(at_radius(segment, r))


def _fraction(segment: Segment, fraction: Array) -> tuple[Solution, Array, Array]:
    return _reported(at_fraction(segment, fraction))


def _eta(segment: Segment, eta: Array) -> tuple[Solution, Array, Array]:
    return _reported(at_eta(segment, eta))


def _r_star(segment: Segment, _: Array) -> tuple[Array, Array, Array]:
    ends = segment.ends
    disjoint = ends.status == Status.DISJOINT
    status = jnp.where(disjoint, Status.OK, first(ends.status, ends.far_status))
    return jnp.where(disjoint, jnp.inf, r_star(segment)), status, ends.error


def _r_min(segment: Segment, _: Array) -> tuple[Array, Array, Array]:
    ends = segment.ends
    return void(ends.r_min, ends.status), ends.status, ends.error


def _overlap(segment: Segment, eta: Array) -> tuple[Array, Array, Array]:
    def sample(segment: Segment, t: Array, eta: Array) -> Sample:
        value, error, status = segment.overlap(t, eta)
        wanted = jnp.full(1, segment.precision)
        return Sample(value[None], wanted, hold(error)[None] * segment.follows, (error, status))

    def members(segment: Segment, eta: Array) -> tuple[Array, Array, Array]:
        valid = (eta >= 0) & (eta <= 1)
        safe = jnp.where(valid, eta, 0.5)
        value, error, status = along(sample, segment, segment, 1 - safe, safe)
        status = first(unless(valid, Status.INVALID_WEIGHT), status)
        return void(value[:, 0], status, eta), status, error

    return sweep(members, segment, segment.batch_shape, eta, eta.shape, segment.cost)


QUESTIONS: dict[str, Question] = {
    "r": _radius,
    "fraction": _fraction,
    "eta": _eta,
    "r_star": _r_star,
    "r_min": _r_min,
    "log_normalizer": _overlap,
}
