"""Maximum entropy, with or without a prior: g ∝ π exp(-Σ λᵢ Tᵢ(θ))."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Flat, Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.runtime.boundary import common_shape, computed, entry, is_traced, lazy, real
from jaxpost.runtime.module import static
from jaxpost.status import Status, arguments_of, raise_on_failure, void, worst
from jaxpost.zellner.attempts import attempt, retry
from jaxpost.zellner.factored import Factored
from jaxpost.zellner.frames import LEVELS, MAX_PRODUCT, Frame, Plan, has_own_nodes, place
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.matching import Problem
from jaxpost.zellner.moments import Tilt
from jaxpost.zellner.output import Output
from jaxpost.zellner.problems import Problems, read_problems

# From this many problems, it pays to try few nodes first and to repeat the failures.
_MANY = 256
_INACCURATE = (
    "The moments could not be matched to the tolerance. If a moment function or the prior has a "
    "kink or a jump, loosen `tol`; if it is zero or NaN somewhere, declare the bounds with "
    "`support=`. Otherwise the moments are very near the limit of what is possible, or the answer "
    "has a faint mode too far out to resolve, which a bounded support rules out."
)


class MaxEnt(Output):
    """The density g = π exp(-Σ λᵢ Tᵢ(θ) - log_evidence), where π is 1 if there is no prior.

    Attributes:
        multipliers: λ, with the shape of the moments.
    """

    multipliers: Array
    _problems: Problems
    _multipliers: Array
    _frame: Frame
    _plan: Plan = static()

    @computed
    def posterior(self) -> Distribution:
        return self._on_nodes()

    def _on_nodes(self) -> Distribution:
        def family(terms: Sequence[Term], frame: Frame) -> Any:
            return place(terms, frame, self._plan.fine)

        families = map_inputs(family, self._inputs, (self._frame, self.status.shape))
        return families.posterior(self._weights)

    @lazy
    def entropy(self) -> Array:
        """-E ln(g/π), the quantity that is maximized. With a proper prior it is -KL(g‖π)."""
        constants, status = self._constants
        self._check(status)
        return self._log_integral + constants[..., 0]

    @computed
    def _inputs(self) -> tuple[Input, ...]:
        def tilt(problem: Problem, multipliers: Array, frame: Frame) -> Input:
            chart, (_, domain, constraints) = problem.chart, problem
            center = frame.center if chart is None else chart.constrain(frame.center)
            term = domain.replace(staged=Tilt(constraints, multipliers), points=center[None])
            return Input(term, jnp.zeros(()))

        shape = self.status.shape
        tilts = self._problems.map(tilt, (self._multipliers, shape), (self._frame, shape))
        return self._problems.prior.padded(len(shape)), tilts

    @computed
    def _weights(self) -> Array:
        return void(jnp.ones(2), self.status[..., None])

    @lazy
    def _constants(self) -> tuple[Array, Array]:
        constants, status = self._normalizers()
        # The tilt is measured from the moments, and Zellner's exponent from 0.
        axes = tuple(range(-len(self._problems.event_shape), 0))
        origin = (self.multipliers * self._problems.moments.term).sum(axes)
        return constants - origin[..., None] * np.array([0.0, 1.0]), status


class _Independent(MaxEnt):
    """Nothing ties the coordinates together, so each has been solved as a scalar."""

    _parts: MaxEnt

    @computed
    def posterior(self) -> Distribution:
        return Factored(**self._on_nodes()._fields(), margins=self._parts.posterior)


def maxent(
    moments: ArrayLike,
    support: Any = None,
    prior: Any = None,
    *,
    functions: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None = None,
    about: Any = None,
    init: Any = None,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> MaxEnt:
    """The density with these moments that has most entropy, or is nearest to a prior.

    Args:
        moments: E θ, E θ², … along the last axis, after any batch axes. For a vector θ, one such
            row for each coordinate. With `functions`, their means.
        support: `(low, high)`, with `None` or an infinity for no bound; or a range, set or array
            of the points of a discrete support. By default the prior's, or else everywhere.
        prior: any density or posterior, proper or not.
        functions: a function of θ that returns a vector, or a list of functions, in place of the
            powers. They must be smooth between the bounds, or `tol` loose.
        about: the powers are of θ - `about`, which keeps their digits when the mean is far from 0.
        init: a point near the mass. It gives θ its shape if neither prior nor support does.
        tol: the error allowed in each moment, relative to its function's spread. The default is
            1e-9, or 1e-2 for more than three coordinates with a prior or with `functions`.
        level: how fine the quadrature starts, from 0 to 3. See `jaxpost.path`, also for `throw`.
    """
    problems = read_problems(real(moments, "moments"), support, prior, functions, about, init)
    term = problems.prior.term
    Accuracy.of(tol, level)  # Refuses bad values.
    if term.layout.size > MAX_PRODUCT and problems.of_powers and isinstance(term, Flat):
        out = _join(problems, _solve(problems.by_coordinate(), tol, level, throw))
    else:
        out = _solve(problems, tol, level, throw)
    if throw and not is_traced():
        own = {Status.INACCURATE: _INACCURATE}
        raise_on_failure(
            out.status, lambda cause, _: own.get(cause), arguments=arguments_of(maxent)
        )
    return out


def _solve(problems: Problems, tol: float | None, level: int | None, throw: bool) -> MaxEnt:
    shape = common_shape(moments=problems.moments.shape, prior=problems.prior.shape)
    term, traced = problems.prior.term, is_traced()
    size = term.layout.size
    level = min(int(traced or math.prod(shape) < _MANY) if level is None else level, LEVELS - 1)
    plan = Plan.at(level, size, tol or (1e-9 if size <= MAX_PRODUCT else 1e-2))
    found = attempt(problems, plan)
    if traced:
        problems = problems.padded(len(shape))
    elif not has_own_nodes(term) and found.status.any():
        found, plan = retry(problems, found, plan, level)
    report = found.status, found.error, found.log_integral, Accuracy(tol and max(tol, 1e-6)), throw
    return MaxEnt(*report, found.raw_multipliers, problems, found.multipliers, found.frame, plan)


def _join(problems: Problems, parts: MaxEnt) -> MaxEnt:
    size = problems.prior.term.layout.size
    status, error, log_integral, raw, multipliers, frame = _over_coordinates(parts)
    accuracy, throw = parts._accuracy, parts._throw
    problems = problems.padded(status.ndim) if is_traced() else problems
    solution = raw, problems, multipliers, frame, Plan.at(1, size, parts._plan.tolerance)
    return _Independent(status, error, log_integral, accuracy, throw, *solution, parts)


@entry
def _over_coordinates(parts: MaxEnt) -> tuple[Any, ...]:
    status, (center, scale) = worst(parts.status, -1), parts._frame
    return (
        status,
        parts.error.max(-1),
        parts._log_integral.sum(-1),
        void(parts.multipliers, status[..., None, None]),
        parts._multipliers.reshape(*status.shape, -1),
        Frame(center[..., 0], scale[..., 0] * jnp.eye(center.shape[-2])),
    )
