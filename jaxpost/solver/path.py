"""The public entry points: `path`, `solve`, `kl` and `log_normalizer`."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.inputs import as_term
from jaxpost.densities.term import Term
from jaxpost.engines.closed_form import ClosedForm, ClosedSegment
from jaxpost.engines.combine import Accuracy, combine, refine
from jaxpost.engines.effort import Effort
from jaxpost.engines.family import Segment
from jaxpost.engines.tables import along
from jaxpost.errors import JaxpostError
from jaxpost.numerics.autodiff import hold
from jaxpost.numerics.batching import map_batch, sweep
from jaxpost.numerics.boundary import Values, common_shape, entry, is_traced, lazy, real
from jaxpost.numerics.chebyshev import Sample
from jaxpost.numerics.module import Module, static
from jaxpost.solver.solution import Solution, at_eta, at_fraction, at_radius, r_star, report
from jaxpost.status import Status, first, raise_on_failure, unless, void


class Path(Module):
    """The densities g^(1-η) h^η. Make one with `path`."""

    _target: Term
    _center: Term
    _accuracy: Accuracy = static()
    _throw: bool = static()

    @lazy
    def r_star(self) -> Array:
        """KL(g‖h), the radius from which the solution is g. It may be infinite."""
        return self._run(_r_star, None, np.zeros(()), None)

    @lazy
    def r_min(self) -> Array:
        """The smallest feasible radius: 0, unless g is zero somewhere that h is not."""
        return self._run(_r_min, None, np.zeros(()), None)

    def solve(
        self,
        r: ArrayLike | None = None,
        *,
        fraction: ArrayLike | None = None,
        throw: bool | None = None,
    ) -> Solution:
        """The solution at radii `r`, or at a `fraction` of r*."""
        name, values = radius_argument(r, fraction)
        return self._run(QUESTIONS[name], name, values, throw)

    def at(self, eta: ArrayLike, *, throw: bool | None = None) -> Solution:
        """The solution whose exponent is `eta`, with the radius that gives it."""
        return self._run(QUESTIONS["eta"], "eta", real(eta, "eta"), throw)

    def _run(
        self, question: Callable[..., Any], name: str | None, values: Values, throw: bool | None
    ) -> Any:
        terms = (self._center, self._target)
        shapes = {"g": terms[1].batch_shape, "h": terms[0].batch_shape, name or "": values.shape}
        shape = common_shape(**shapes)

        def run(effort: Effort | None) -> Any:
            answer, status, *report = ask(question, _segments(terms, effort), values)
            return (answer, status), *report

        answer, status = refine(run, terms, self._accuracy)
        if (self._throw if throw is None else throw) and not is_traced():
            raise_on_failure(status, functools.partial(blame, name, np.broadcast_to(values, shape)))
        return answer


def path(
    g: Any, h: Any, *, tol: float | None = None, level: int | None = None, throw: bool = True
) -> Path:
    """The path from the center h to the target g.

    Args:
        g: the target: any jaxpost density or posterior, a NumPyro distribution, or a frozen
            `scipy.stats` one. g and h may be of different kinds, and their batches broadcast.
        h: the center.
        tol: the error in η that adaptive quadrature may make. The default is 1e-6 for one or
            two parameters, 1e-3 up to six, and 1e-2 beyond.
        level: how fine the quadrature starts, from 0 to 4. An eager call goes on to finer levels
            by itself; a traced call cannot, and reports `Status.INACCURATE`.
        throw: whether an eager call raises `JaxpostError` when a member fails. Otherwise, and
            always under `jit`, `vmap` and `grad`, that member is NaN and has a status.
    """
    return Path(as_term(g, "g"), as_term(h, "h"), Accuracy(tol, level), throw)


def solve(
    g: Any,
    h: Any,
    r: ArrayLike | None = None,
    *,
    fraction: ArrayLike | None = None,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Solution:
    """Minimize KL(f‖g) subject to KL(f‖h) ≤ r.

    Give radii `r` of any shape, or a `fraction` of r* = KL(g‖h). See `path` for the rest.
    """
    return path(g, h, tol=tol, level=level, throw=throw).solve(r, fraction=fraction)


def kl(
    g: Any, h: Any, *, tol: float | None = None, level: int | None = None, throw: bool = True
) -> Array:
    """KL(g‖h) in nats. It is infinite if g has mass where h has none."""
    return path(g, h, tol=tol, level=level, throw=throw).r_star


def log_normalizer(
    g: Any,
    h: Any,
    eta: ArrayLike,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Array:
    """log ∫ g^(1-η) h^η, with g and h normalized and η from 0 to 1."""
    route = path(g, h, tol=tol, level=level, throw=throw)
    return route._run(_overlap, "eta", real(eta, "eta"), None)


def radius_argument(r: ArrayLike | None, fraction: ArrayLike | None) -> tuple[str, Array]:
    if (r is None) == (fraction is None):
        raise JaxpostError("Give either a radius r or a fraction of r*. There is no default.")
    return ("r", real(r, "r")) if fraction is None else ("fraction", real(fraction, "fraction"))


def blame(name: str | None, values: Any, cause: Status, member: tuple[int, ...]) -> str | None:
    """The message of a failure that the caller's radius or weight may explain, with that value."""
    if cause in (Status.INVALID_RADIUS, Status.INVALID_WEIGHT, Status.INFEASIBLE, Status.FEW_DRAWS):
        return name and f"{name} = {values[member]}: {cause.message}"
    return None


def _segment(effort: Effort | None, center: Term, target: Term) -> Segment:
    family = combine([center, target], effort)
    if isinstance(family, ClosedForm):  # Spare the ends the rounding of a product.
        near, far = family.factors
        return ClosedSegment.of(near, far, family.status)
    return family.segment(*jnp.eye(2))


@entry
def _segments(terms: tuple[Term, Term], effort: Effort | None) -> Segment:
    shapes = [term.batch_shape for term in terms]
    cost = 0 if effort is None else effort.cost
    return map_batch(functools.partial(_segment, effort), terms, shapes, cost)


@functools.partial(entry, static_argnums=0)
def ask(question: Callable[..., Any], segment: Segment, values: Array) -> tuple[Any, ...]:
    """The answer and its status, then the statuses and errors that `refine` needs.

    It is compiled apart from the segment, which a new shape of radii then leaves alone.
    """
    answer, status, error = question(segment, values)
    return answer, status, *(report(segment, status, error) if segment.cost else (None, None))


def _reporting(at: Callable[[Segment, Array], Solution]) -> Callable[..., Any]:
    def question(segment: Segment, values: Array) -> tuple[Solution, Array, Array]:
        solution = at(segment, values)
        return solution, solution.status, solution.error

    return question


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


QUESTIONS = {
    "r": _reporting(at_radius),
    "fraction": _reporting(at_fraction),
    "eta": _reporting(at_eta),
    "r_star": _r_star,
}
