"""Maximum entropy, with or without a prior: g ∝ π exp(-Σ λᵢ Tᵢ(θ))."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Term
from jaxpost.engines.combine import Accuracy, first_effort
from jaxpost.numerics.boundary import common_shape, computed, entry, is_traced, lazy, real
from jaxpost.numerics.module import static
from jaxpost.status import Status, raise_on_failure, void
from jaxpost.zellner.frames import LEVELS, Frame, Plan, has_own_nodes, place
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.matching import Match, Problem, match
from jaxpost.zellner.moments import Tilt
from jaxpost.zellner.output import Output
from jaxpost.zellner.problems import Problems, read_problems

# From this many problems, it pays to try few nodes first and to repeat the failures.
_MANY = 256
_NEAR = 1e-3
_INACCURATE = (
    "The moments could not be matched to the tolerance. If a moment function or the prior has a "
    "kink or a jump, loosen `tol`; if it is zero or NaN somewhere, declare the bounds with "
    "`support=`. Moments very near the limit of what is possible are beyond the quadrature."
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
            1e-9 for up to three coordinates, and 1e-2 beyond.
        level: how fine the quadrature starts, from 0 to 3. See `jaxpost.path`, also for `throw`.
    """
    problems = read_problems(real(moments, "moments"), support, prior, functions, about, init)
    shape = common_shape(moments=problems.moments.shape, prior=problems.prior.shape)
    term, traced = problems.prior.term, is_traced()
    if tol is not None or level is not None:
        first_effort([term], Accuracy(tol, level), final=True)  # Refuses bad values.
    size = term.layout.size
    tolerance = tol or (1e-9 if size <= 3 else 1e-2)
    level = min(int(traced or math.prod(shape) < _MANY) if level is None else level, LEVELS - 1)
    plan = Plan.at(level, size, tolerance)
    found = _match(problems, plan)
    if traced:
        problems = Problems(*(part.padded(len(shape)) for part in problems))
    elif not has_own_nodes(term) and found.status.any():
        found, plan = _retry(problems, found, plan, level)
    report = found.status, found.error, found.log_integral, Accuracy(tol and max(tol, 1e-6)), throw
    if throw and not traced:
        raise_on_failure(found.status, lambda cause, _: {Status.INACCURATE: _INACCURATE}.get(cause))
    return MaxEnt(*report, found.raw_multipliers, problems, found.multipliers, found.frame, plan)


@entry
def _match(problems: Problems, plan: Plan) -> Match:
    count = math.prod(problems.event_shape)
    return problems.map(lambda problem: match(problem, plan), cost=16 * count * plan.coarse.count)


def _retry(problems: Problems, found: Match, plan: Plan, level: int) -> tuple[Match, Plan]:
    """Solve the failures again on ever more nodes. Also gives the finest plan that helped."""
    shape, found = found.status.shape, jax.tree.map(np.array, found)
    for finer in range(level + 1, LEVELS):
        # The last level adds nodes but no reach, so it mends only a near miss.
        wider = finer < LEVELS - 1
        unattained = (found.status == Status.UNATTAINED_MOMENTS) & wider
        missed = (found.status == Status.INACCURATE) & (wider | (found.error < _NEAR))
        if not (failed := unattained | missed).any():
            break
        attempt = Plan.at(finer, problems.prior.term.layout.size, plan.tolerance)
        if shape:  # Few sizes of batch mean few compilations.
            indices = np.argwhere(failed)
            count = 4 ** math.ceil(math.log(len(indices), 4))
            members = tuple(np.resize(indices, (count, len(shape))).T)
            again = _match(problems.take(shape, members), attempt)
        else:
            members, again = (), _match(problems, attempt)
        # A wide miss does not refute the finding that mass escapes.
        lost = unattained[members] & (again.status == Status.INACCURATE) & ~(again.error < _NEAR)
        status: Any = np.where(lost, Status.UNATTAINED_MOMENTS, again.status)
        again = again._replace(status=status)
        for old, new in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            old[members] = new
        plan = plan if again.status.all() else attempt
    return jax.tree.map(lambda x: x[()], found), plan
