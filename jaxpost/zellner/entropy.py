"""Maximum entropy, with or without a prior: g ∝ π exp(-Σ λᵢ Tᵢ(θ))."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import as_box
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.grid import Grid
from jaxpost.densities.inputs import as_term
from jaxpost.densities.term import Flat, Term
from jaxpost.engines.combine import Accuracy, first_effort
from jaxpost.errors import JaxpostError
from jaxpost.numerics.batching import Shape
from jaxpost.numerics.boundary import common_shape, computed, entry, is_traced, lazy, real
from jaxpost.numerics.layout import SCALAR, Layout, as_arrays
from jaxpost.numerics.module import Module, static
from jaxpost.numerics.staging import Staged, stage
from jaxpost.status import Status, raise_on_failure, void
from jaxpost.zellner.frames import LEVELS, Frame, Plan, has_own_nodes, place
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.matching import Match, Problem, match
from jaxpost.zellner.moments import Functions, Powers, Tilt
from jaxpost.zellner.output import Output

# From this many problems, it pays to try few nodes first and to repeat the failures.
_MANY = 256
_NEAR = 1e-3
_INACCURATE = (
    "The moments could not be matched to the tolerance. If a moment function or the prior has a "
    "kink or a jump, loosen `tol`; if it is zero or NaN somewhere, declare the bounds with "
    "`support=`. Moments very near the limit of what is possible are beyond the quadrature."
)


class _Problems(Module):
    """A batch of priors and one of moments, and what they share."""

    prior: Input
    moments: Array
    domain: Tilt
    functions: Staged | None
    about: Array
    event_ndim: int = static()

    @property
    def moments_shape(self) -> Shape:
        return self.moments.shape[: self.moments.ndim - self.event_ndim]

    def map(self, fn: Callable[..., Any], *others: tuple[Any, Shape], cost: int = 0) -> Any:
        """`fn(problem, *others)` for each member."""

        def one(terms: tuple[Term], moments: Array, *others: Any) -> Any:
            if self.functions is None:
                return fn(Problem(*terms, self.domain, Powers(moments, self.about)), *others)
            return fn(Problem(*terms, self.domain, Functions(moments, self.functions)), *others)

        return map_inputs(one, [self.prior], (self.moments, self.moments_shape), *others, cost=cost)

    def take(self, shape: Shape, members: tuple[np.ndarray, ...]) -> "_Problems":
        def pick(x: Array, own: Shape) -> np.ndarray:
            return np.broadcast_to(x, shape + np.shape(x)[len(own) :])[members]

        prior = self.prior
        if prior.shape:
            prior = jax.tree.map(lambda x: pick(x, self.prior.shape), prior)
        return self.replace(prior=prior, moments=pick(self.moments, self.moments_shape))


class MaxEnt(Output):
    """The density g = π exp(-Σ λᵢ Tᵢ(θ) - log_evidence), where π is 1 if there is no prior."""

    _problems: _Problems
    _multipliers: Array
    _frame: Frame
    _plan: Plan

    @computed
    def posterior(self) -> Distribution:  # type: ignore[override]
        def family(terms: Sequence[Term], frame: Frame) -> Any:
            return place(terms, frame, self._plan.fine)

        families = map_inputs(family, self._inputs, (self._frame, self.status.shape))
        return families.posterior(self._weights)

    @computed
    def multipliers(self) -> Array:
        """λ, with the shape of the moments."""
        return self._map(lambda problem, multipliers, _: problem.constraints.raw(multipliers))

    @lazy
    def entropy(self) -> Array:
        """-E ln(g/π), the quantity that is maximized. With a proper prior it is -KL(g‖π)."""
        return self._log_integral + self._constants[0][..., 0]

    @computed
    def _inputs(self) -> tuple[Input, ...]:  # type: ignore[override]
        def tilt(problem: Problem, multipliers: Array, frame: Frame) -> Input:
            center = (
                frame.center if problem.chart is None else problem.chart.constrain(frame.center)
            )
            changes = {"constraints": problem.constraints, "multipliers": multipliers}
            return Input(problem.domain.replace(**changes, center=center), jnp.zeros(()))

        return self._problems.prior.padded(self.status.ndim), self._map(tilt)

    @computed
    def _weights(self) -> Array:  # type: ignore[override]
        return void(jnp.ones(2), self.status[..., None])

    @lazy
    def _constants(self) -> tuple[Array, Array]:
        constants, status = Output._constants.compute(self)
        # The tilt is measured from the moments, and Zellner's exponent from 0.
        axes = tuple(range(-self._problems.event_ndim, 0))
        origin = (self.multipliers * self._problems.moments).sum(axes)
        return constants - origin[..., None] * np.array([0.0, 1.0]), status

    def _map(self, fn: Callable[[Problem, Array, Frame], Any]) -> Any:
        shape = self.status.shape
        return self._problems.map(fn, (self._multipliers, shape), (self._frame, shape))


def maxent(
    moments: ArrayLike,
    support: Any = None,
    prior: Any = None,
    *,
    functions: Callable[[Any], Any] | Sequence[Callable[[Any], Any]] | None = None,
    about: Any = 0.0,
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
    problems = _read(real(moments, "moments"), support, prior, functions, about, init)
    shape = common_shape(moments=problems.moments_shape, prior=problems.prior.shape)
    term, traced = problems.prior.term, is_traced()
    if tol is not None or level is not None:
        first_effort([term], Accuracy(tol, level), final=True)  # Refuses bad values.
    size = term.layout.size
    tolerance = tol or (1e-9 if size <= 3 else 1e-2)
    level = min(int(traced or math.prod(shape) < _MANY) if level is None else level, LEVELS - 1)
    plan = Plan.at(level, size, tolerance)
    found = _match(problems, plan)
    if not traced and not has_own_nodes(term) and found.status.any():
        found, plan = _retry(problems, found, plan, level)
    report = found.status, found.error, found.log_integral, Accuracy(tol and max(tol, 1e-6)), throw
    if throw and not traced:
        raise_on_failure(found.status, lambda cause, _: {Status.INACCURATE: _INACCURATE}.get(cause))
    return MaxEnt(*report, problems, found.multipliers, found.frame, plan)


@entry
def _match(problems: _Problems, plan: Plan) -> Match:
    count = math.prod(problems.moments.shape[len(problems.moments_shape) :])
    return problems.map(lambda problem: match(problem, plan), cost=16 * count * plan.coarse.count)


def _retry(problems: _Problems, found: Match, plan: Plan, level: int) -> tuple[Match, Plan]:
    """Solve the failures again on ever more nodes. Also gives the finest plan that helped."""
    shape, found = found.status.shape, jax.tree.map(np.array, found)
    for finer in range(level + 1, LEVELS):
        # The last level adds nodes but no reach, so it mends only a near miss.
        unattained = (found.status == Status.UNATTAINED_MOMENTS) & (finer < LEVELS - 1)
        missed = (found.status == Status.INACCURATE) & (
            (finer < LEVELS - 1) | (found.error < _NEAR)
        )
        if not (failed := unattained | missed).any():
            break
        attempt = Plan.at(finer, problems.domain.layout.size, plan.tolerance)
        if shape:  # Few sizes of batch mean few compilations.
            indices = np.argwhere(failed)
            members = tuple(
                np.resize(indices, (4 ** math.ceil(math.log(len(indices), 4)), len(shape))).T
            )
            again = _match(problems.take(shape, members), attempt)
        else:
            members, again = (), _match(problems, attempt)
        # A wide miss does not refute the finding that mass escapes.
        lost = unattained[members] & (again.status == Status.INACCURATE) & ~(again.error < _NEAR)
        again = again._replace(status=np.where(lost, Status.UNATTAINED_MOMENTS, again.status))
        for old, new in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            old[members] = new
        plan = plan if again.status.all() else attempt
    return jax.tree.map(lambda x: x[()], found), plan


def _read(
    moments: Array, support: Any, prior: Any, functions: Any, about: Any, init: Any
) -> _Problems:
    absent = prior is None
    if support is not None and not (isinstance(support, tuple | list) and len(support) == 2):
        if prior is not None:
            raise JaxpostError(
                "With a prior, support must be a pair (low, high). For a discrete support give "
                "the prior as Grid(points, log_probabilities, weights=1)."
            )
        prior, support = _points(support), None
    term = Flat(_layout(support, init)) if prior is None else as_term(prior, "prior")
    layout, box = term.layout, as_box(support, term.layout)
    if box is not None and not is_traced() and np.isinf(box).all():
        box = None
    start = None if init is None else layout.ravel(init, "init")
    if functions is None:
        staged, event = None, () if layout == SCALAR else (layout.size,)
        moments = moments[None] if moments.ndim == 0 else moments
        event += moments.shape[-1:]
    else:
        staged, event = _stage(functions, layout)
        moments = moments[None] if moments.ndim == 0 and event == (1,) else moments
    if moments.shape[moments.ndim - len(event) :] != event or 0 in moments.shape:
        wanted = "the powers of each coordinate" if functions is None else "one for each function"
        raise JaxpostError(
            f"moments has shape {moments.shape}, but must end in shape {event} and not be empty: "
            f"{wanted}, for a parameter {layout}."
        )
    origin = layout.ravel(about, "about")
    if origin.ndim != 1 or (start is not None and start.ndim != 1):
        raise JaxpostError(f"`about` and `init` must each be one parameter {layout}.")
    domain = Tilt(None, None, box, start, layout)
    return _Problems(
        Input.of(term).replace(absent=absent), moments, domain, staged, origin, len(event)
    )


def _layout(support: Any, init: Any) -> Layout:
    if init is not None:
        return Layout.of(as_arrays(init, "init"))
    shapes = [np.shape(side) for side in support or ()]
    return Layout.array(*max(shapes, key=len, default=()))


def _points(support: Any) -> Term:
    """Counting measure on the points."""
    points = real(list(support) if isinstance(support, set | frozenset) else support, "support")
    if points.ndim != 1 or len(points) < 3 - isinstance(support, set | frozenset | range):
        raise JaxpostError(
            "support must be a tuple (low, high), or a range, a set or a vector of 3 or more "
            f"points, not {support!r:.60}."
        )
    points = np.unique(points) if isinstance(points, np.ndarray) else jnp.sort(points)
    return as_term(Grid(points, np.zeros(len(points)), weights=1.0), "support")


def _stage(functions: Any, layout: Layout) -> tuple[Staged, Shape]:
    """The functions as one that gives a flat vector, and the shape of their moments."""
    listed = functions if isinstance(functions, list | tuple) else [functions]
    if not listed or not all(map(callable, listed)):
        raise JaxpostError(
            f"functions must be a function or a list of them, not {functions!r:.60}."
        )
    shapes = []

    def flat(x: Array) -> Array:
        values = jax.tree.leaves([fn(layout.unravel(x)) for fn in listed])
        vector = jnp.concatenate([jnp.ravel(value) for value in values]).astype(jnp.float64)
        shapes.append(vector.shape)
        return vector

    try:
        return stage(flat, layout.size), shapes[0]
    except (jax.errors.JAXTypeError, IndexError) as error:
        raise JaxpostError(
            f"JAX cannot trace the moment functions at a parameter {layout}. Write them with "
            "jax.numpy, and give the parameter's shape with `init=`."
        ) from error
