"""Maximum entropy, with or without a prior: g ∝ π exp(-Σ λᵢ Tᵢ(θ))."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.term import Flat, Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.family import PowerFamily
from jaxpost.engines.node_posterior import NodePosterior
from jaxpost.runtime.boundary import common_shape, computed, entry, is_traced, lazy, real
from jaxpost.runtime.module import static
from jaxpost.status import Status, arguments_of, raise_on_failure, void, worst
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.maximum_entropy.constraints import Tilt
from jaxpost.zellner.maximum_entropy.factored import Factored
from jaxpost.zellner.maximum_entropy.matching import Match, Problem
from jaxpost.zellner.maximum_entropy.placement import MomentFrame, has_own_nodes, place
from jaxpost.zellner.maximum_entropy.problems import Problems, read_problems
from jaxpost.zellner.maximum_entropy.refinement import Attempt, attempt, retry
from jaxpost.zellner.maximum_entropy.resolution import LEVELS, MAX_PRODUCT, Resolution
from jaxpost.zellner.output import Output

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
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        error: the largest miss of a moment, relative to its function's spread.
    """

    multipliers: Array
    _problems: Problems
    _multipliers: Array
    """Those of the constraints' own basis."""
    _frame: MomentFrame
    _resolution: Resolution = static()
    _coordinates: "MaxEnt | None" = None
    """If nothing ties the coordinates together, the answer for each as a scalar."""

    @computed
    def posterior(self) -> Distribution:
        def family(terms: Sequence[Term], frame: MomentFrame) -> PowerFamily:
            return place(terms, frame, self._resolution.fine)

        families = map_inputs(family, self._inputs, (self._frame, self.status.shape))
        joint = families.posterior(self._weights)
        if self._coordinates is None:
            return joint
        assert isinstance(joint, NodePosterior)
        return Factored(joint.family, joint.weights, joint.along, self._coordinates.posterior)

    @lazy
    def entropy(self) -> Array:
        """-E ln(g/π), the quantity that is maximized. With a proper prior it is -KL(g‖π)."""
        constants, status = self._constants
        self._check(status)
        return self._log_integral + constants[..., 0]

    @computed
    def _inputs(self) -> tuple[Input, ...]:
        def tilt(problem: Problem, multipliers: Array, frame: MomentFrame) -> Input:
            chart, exponent = problem.chart, Tilt(problem.constraints, multipliers)
            center = frame.center if chart is None else chart.constrain(frame.center)
            term = problem.domain.replace(staged=exponent, points=center[None])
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
        origin = (self.multipliers * self._problems.moments.tree).sum(axes)
        return constants - origin[..., None] * np.array([0.0, 1.0]), status


def maxent(
    moments: ArrayLike,
    support: object = None,
    prior: object = None,
    *,
    functions: Callable[..., object] | Sequence[Callable[..., object]] | None = None,
    about: object = None,
    init: object = None,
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
        level: how fine the quadrature starts, from 0 to 3.
        throw: whether an eager call raises if a member fails, or leaves it NaN with a status.

    Returns:
        A `MaxEnt`: an `Output` that also has the `multipliers` and the `entropy`.

    Example:
        >>> print(jp.zellner.maxent([1, 2]).multipliers.round(3))  # The normal with mean 1, sd 1
        [-1.   0.5]
    """
    problems = read_problems(
        real(moments, "moments"), support, prior, functions=functions, about=about, init=init
    )
    Accuracy.of(tol, level)  # Refuses bad values.
    accuracy, coordinates = Accuracy(tol and max(tol, 1e-6)), None
    if problems.size > MAX_PRODUCT and problems.of_powers and isinstance(problems.prior.term, Flat):
        scalars = problems.by_coordinate()
        each = _solve(scalars, tol=tol, level=level)
        coordinates = _output(scalars, each, accuracy, throw=throw)
        resolution = Resolution.at(1, problems.size, each.resolution.tolerance)
        solved = Attempt(_join(each.found), resolution)
    else:
        solved = _solve(problems, tol=tol, level=level)
    out = _output(problems, solved, accuracy, throw=throw, coordinates=coordinates)
    if throw and not is_traced():
        own = {Status.INACCURATE: _INACCURATE}
        raise_on_failure(
            out.status, lambda cause, _: own.get(cause), arguments=arguments_of(maxent)
        )
    return out


def _solve(problems: Problems, *, tol: float | None, level: int | None) -> Attempt:
    shape = common_shape(moments=problems.moments.shape, prior=problems.prior.shape)
    size, traced = problems.size, is_traced()
    level = min(int(traced or math.prod(shape) < _MANY) if level is None else level, LEVELS - 1)
    resolution = Resolution.at(level, size, tol or (1e-9 if size <= MAX_PRODUCT else 1e-2))
    first = Attempt(attempt(problems, resolution), resolution)
    if traced or has_own_nodes(problems.prior.term):
        return first
    return retry(problems, first, level=level)


@entry
def _join(each: Match) -> Match:
    """The answer for a vector, from those for its coordinates along the last batch axis."""
    status, (center, scale) = worst(each.status, -1), each.frame
    return Match(
        multipliers=each.multipliers.reshape(*status.shape, -1),
        raw_multipliers=void(each.raw_multipliers, status[..., None, None]),
        log_integral=each.log_integral.sum(-1),
        frame=MomentFrame(center[..., 0], scale[..., 0] * jnp.eye(center.shape[-2])),
        error=each.error.max(-1),
        status=status,
        shortfall=jnp.zeros(status.shape),
    )


def _output(
    problems: Problems,
    solved: Attempt,
    accuracy: Accuracy,
    *,
    throw: bool,
    coordinates: MaxEnt | None = None,
) -> MaxEnt:
    found = solved.found
    return MaxEnt(
        status=found.status,
        error=found.error,
        _log_integral=found.log_integral,
        _accuracy=accuracy,
        _throw=throw,
        multipliers=found.raw_multipliers,
        # A caller's `vmap` adds an axis to every part, so theirs must be in line.
        _problems=problems.padded(found.status.ndim) if is_traced() else problems,
        _multipliers=found.multipliers,
        _frame=found.frame,
        _resolution=solved.resolution,
        _coordinates=coordinates,
    )
