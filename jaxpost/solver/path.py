"""The public entry points: `path`, `solve`, `kl` and `log_normalizer`."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Density
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.inputs import DensityLike, Source, as_source, as_term
from jaxpost.densities.kernel import Kernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.closed_form import ClosedForm, ClosedFormPath
from jaxpost.engines.combine import combine, cost_of, is_adaptive, suits_host
from jaxpost.engines.family import FamilyPath
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import common_shape, entry, host_entry, is_traced, lazy, real
from jaxpost.runtime.module import Module, static
from jaxpost.solver.questions import (
    AT_ETA,
    AT_FRACTION,
    AT_RADIUS,
    LOG_NORMALIZER,
    R_MIN,
    R_STAR,
    Question,
    ask,
)
from jaxpost.solver.solution import Solution
from jaxpost.status import Status, arguments_of, raise_on_failure

T = TypeVar("T")

_NOTHING = real(0.0, "nothing")
_OF_THE_VALUE = (Status.INVALID_RADIUS, Status.INVALID_WEIGHT, Status.INFEASIBLE, Status.FEW_DRAWS)


class Path(Module):
    """The densities g^(1-η) h^η, from the center h to the target g. Make one with `path`.

    Attributes:
        r_star: KL(g‖h), the radius from which the solution is g. It may be infinite.
        r_min: the smallest feasible radius: 0, unless g is zero somewhere that h is not.

    Example:
        >>> path = jp.path(jp.Normal(1, 1), jp.Normal(0, 1))
        >>> print(path.solve(fraction=0.25).eta.round(3), path.at(0.5).r.round(3))
        0.5 0.125
    """

    _target: Term
    _center: Term
    _accuracy: Accuracy = static()
    _throw: bool = static()
    _makers: tuple[type, ...] = static()

    @lazy
    def r_star(self) -> Array:
        return self._ask(R_STAR, _NOTHING)

    @lazy
    def r_min(self) -> Array:
        return self._ask(R_MIN, _NOTHING)

    def solve(
        self,
        r: ArrayLike | None = None,
        *,
        fraction: ArrayLike | None = None,
        throw: bool | None = None,
    ) -> Solution:
        """Minimize KL(f‖g) subject to KL(f‖h) ≤ r.

        Args:
            r: radii in nats, of any shape that broadcasts against the densities' batch.
            fraction: in place of `r`, radii as fractions of r*.
            throw: whether a failure raises. The default is the path's own.

        Returns:
            The solution at each radius.
        """
        return self._ask(*_radius_question(r, fraction), throw=throw)

    def at(self, eta: ArrayLike, *, throw: bool | None = None) -> Solution:
        """The density with a given exponent, and the radius that gives it.

        Args:
            eta: exponents of h from 0 to 1, of any shape that broadcasts against the batch.
            throw: whether a failure raises. The default is the path's own.

        Returns:
            The solution at each exponent.
        """
        return self._ask(AT_ETA, real(eta, "eta"), throw=throw)

    @lazy
    def _paths(self) -> FamilyPath:
        return _prepare((self._center, self._target), self._accuracy, np.array(np.inf))

    def _ask(self, question: Question[T], values: Array, *, throw: bool | None = None) -> T:
        _check_shapes(question, self._target, self._center, values)
        answer, status = ask(question, self._paths, values)
        if self._throw if throw is None else throw:
            _check_status(question, values, status, self._makers)
        return answer


def path(
    g: DensityLike,
    h: DensityLike,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Path:
    """The path from the center h to the target g, for several questions about one pair.

    Args:
        g: the target, of any kind that `solve` takes.
        h: the center.
        tol: the tolerance of adaptive quadrature, as in `solve`.
        level: how many nodes that starts with, from 0 to 4.
        throw: whether an eager call raises `JaxpostError` when a member fails, or gives NaN.

    Returns:
        The path, which does the work that its questions share only once.

    Example:
        >>> path = jp.path(jp.Beta(7, 15), jp.Beta(37, 35))
        >>> print(path.r_star.round(3), path.solve(0.5).eta.round(3))
        6.945 0.446
    """
    return Path(as_term(g, "g"), as_term(h, "h"), Accuracy.of(tol, level), throw, makers(g, h))


def solve(
    g: DensityLike,
    h: DensityLike,
    r: ArrayLike | None = None,
    *,
    fraction: ArrayLike | None = None,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Solution:
    """Minimize KL(f‖g) subject to KL(f‖h) ≤ r.

    Args:
        g: the target: any jaxpost density or posterior, a NumPyro distribution, or a frozen
            `scipy.stats` one. g and h may be of different kinds, and their batches broadcast.
        h: the center.
        r: radii in nats, of any shape that broadcasts against the densities' batch.
        fraction: in place of `r`, radii as fractions of r* = KL(g‖h).
        tol: the error in η that adaptive quadrature may make. The default is 1e-6 for one or
            two parameters, 1e-3 up to six, and 1e-2 beyond.
        level: how many nodes the quadrature starts with, from 0 to 4. It adds more by itself.
            Levels 3 and 4 also reserve more room for them under `jit`.
        throw: whether an eager call raises `JaxpostError` when a member fails. Otherwise, and
            always under `jit`, `vmap` and `grad`, that member is NaN and has a status.

    Returns:
        The solution f ∝ g^(1-η) h^η at each radius.

    Example:
        >>> solution = jp.solve(jp.Beta(7, 15), jp.Beta(37, 35), [0, 0.5, 10])
        >>> print(solution.eta.round(3), solution.posterior.mean.round(3))
        [1.    0.446 0.   ] [0.514 0.46  0.318]
    """
    question, values = _radius_question(r, fraction)
    return _ask_once(question, g, h, values, Accuracy.of(tol, level), throw=throw)


def kl(
    g: DensityLike,
    h: DensityLike,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Array:
    """The Kullback-Leibler divergence KL(g‖h).

    Args:
        g: the density under which the log ratio is averaged, of any kind that `solve` takes.
        h: the other density.
        tol: the tolerance of adaptive quadrature, as in `solve`.
        level: how many nodes that starts with, from 0 to 4.
        throw: whether an eager call raises `JaxpostError` when a member fails, or gives NaN.

    Returns:
        The divergence in nats, for each member of the batch. It is infinite if g has mass where
        h has none.

    Example:
        >>> print(jp.kl(jp.Normal([1, 2], 1), jp.Normal(0, 1)).round(3))
        [0.5 2. ]
    """
    return _ask_once(R_STAR, g, h, _NOTHING, Accuracy.of(tol, level), throw=throw)


def log_normalizer(
    g: DensityLike,
    h: DensityLike,
    eta: ArrayLike,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Array:
    """log ∫ g^(1-η) h^η, with g and h normalized.

    Args:
        g: the target, of any kind that `solve` takes.
        h: the center.
        eta: exponents of h from 0 to 1, of any shape that broadcasts against the batch.
        tol: the tolerance of adaptive quadrature, as in `solve`.
        level: how many nodes that starts with, from 0 to 4.
        throw: whether an eager call raises `JaxpostError` when a member fails, or gives NaN.

    Returns:
        The log-normalizer at each exponent. It is never positive.

    Example:
        >>> print(jp.log_normalizer(jp.Normal(1, 1), jp.Normal(0, 1), 0.5).round(3))
        -0.125
    """
    return _ask_once(LOG_NORMALIZER, g, h, real(eta, "eta"), Accuracy.of(tol, level), throw=throw)


def radius_argument(r: ArrayLike | None, fraction: ArrayLike | None) -> tuple[str, Array]:
    if (r is None) == (fraction is None):
        raise JaxpostError("Give either a radius r or a fraction of r*. There is no default.")
    return ("r", real(r, "r")) if fraction is None else ("fraction", real(fraction, "fraction"))


def _radius_question(
    r: ArrayLike | None, fraction: ArrayLike | None
) -> tuple[Question[Solution], Array]:
    name, values = radius_argument(r, fraction)
    return AT_RADIUS if name == "r" else AT_FRACTION, values


def makers(*densities: object) -> tuple[type, ...]:
    """The classes among these whose arguments, such as `init`, a failure's advice may name."""
    return tuple({Density for density in densities if isinstance(density, Density)})


def _paths(terms: tuple[Term, Term], accuracy: Accuracy, radius: ArrayLike | None) -> FamilyPath:
    """A batch of paths from center to target, made ready as in `PowerFamily.path`."""
    shapes = [term.batch_shape for term in terms]

    def one(*terms: Term) -> FamilyPath:
        family = combine(terms, accuracy.for_batch(*shapes))
        if isinstance(family, ClosedForm):  # Spare the ends the rounding of a product.
            near, far = family.factors
            return ClosedFormPath.of(near, far, family.status)
        return family.path(xp.eye(2)[0], xp.eye(2)[1], radius)

    return map_batch(one, terms, shapes, cost_of(terms, accuracy))


_prepare = entry(_paths, host=lambda terms, *_: suits_host(terms))


class _PathMaker(Module):
    """Makes the paths of a solution again when they are asked for."""

    g: Source
    h: Source

    def __call__(self) -> FamilyPath:
        return _paths((self.h._term(), self.g._term()), Accuracy(), np.inf)


def _ask_once(
    question: Question[T],
    g: DensityLike,
    h: DensityLike,
    values: Array,
    accuracy: Accuracy,
    *,
    throw: bool,
) -> T:
    sources = as_source(g, "g"), as_source(h, "h")
    if not is_traced() and all(map(_is_light, sources)):
        sources = as_term(sources[0], "g"), as_term(sources[1], "h")
        _check_shapes(question, *sources, values)
    answer, status = _at_once(question, is_traced(), *sources, values, accuracy)
    if throw:
        _check_status(question, values, status, makers(g, h))
    if isinstance(answer, Solution) and answer._source is None:
        answer._set(_source=_PathMaker(*sources))
    return answer


def _is_light(source: Source) -> bool:
    """Whether the call may run on the host. Otherwise even its terms are made in compiled code."""
    return isinstance(source, Term) or (isinstance(source, Distribution) and source._suits_host())


def _at_once_on_host(
    question: Question[T], traced: bool, g: Source, h: Source, values: Array, _: Accuracy
) -> bool:
    return isinstance(g, Term) and isinstance(h, Term) and suits_host((h, g), members=values.shape)


@host_entry(_at_once_on_host, (0, 1))
def _at_once(
    question: Question[T], traced: bool, g: Source, h: Source, values: Array, accuracy: Accuracy
) -> tuple[T, Array]:
    terms = center, target = h._term(), g._term()
    _check_shapes(question, target, center, values)
    paths = _paths(terms, accuracy, None if question is R_STAR else np.inf)
    answer, status = question.answer(paths, values)
    # To hand the paths to the host would cost more than to make them again.
    cheap = not is_adaptive(terms) and all(isinstance(x, Kernel | Tabulated) for x in terms)
    if isinstance(answer, Solution) and cheap and not (traced or on_host()):
        answer = answer.replace(_source=None)
    return answer, status


def _check_shapes(question: Question[T], target: Term, center: Term, values: Array) -> None:
    shapes = {"g": target.batch_shape, "h": center.batch_shape}
    common_shape(**shapes | ({question.argument: values.shape} if question.argument else {}))


def _check_status(
    question: Question[T], values: Array, status: Array, kinds: Sequence[type]
) -> None:
    if is_traced() or not np.count_nonzero(status):
        return
    arguments = {"g", "h", "tol", "throw", *arguments_of(*kinds)}

    def explain(cause: Status, member: tuple[int, ...]) -> str | None:
        if cause not in _OF_THE_VALUE or question.argument is None:
            return None
        value = np.broadcast_to(values, status.shape)[member]
        return f"{question.argument} = {value}: {cause.advice(arguments)}"

    raise_on_failure(status, explain, arguments=arguments)
