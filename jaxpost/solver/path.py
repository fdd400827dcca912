"""The public entry points: `path`, `solve`, `kl` and `log_normalizer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Density
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.inputs import Source, as_source, as_term
from jaxpost.densities.term import Kernel, Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.closed_form import ClosedForm, ClosedFormPath
from jaxpost.engines.combine import combine, cost_of, is_adaptive, suits_host
from jaxpost.engines.family import FamilyPath
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import on_host, xp
from jaxpost.runtime.batching import Shape, map_batch
from jaxpost.runtime.boundary import Values, common_shape, entry, host_entry, is_traced, lazy, real
from jaxpost.runtime.module import Module, static
from jaxpost.solver.questions import QUESTIONS, ask
from jaxpost.solver.solution import Solution
from jaxpost.status import Status, arguments_of, raise_on_failure

_NOTHING = np.zeros(())
_OF_THE_VALUE = (Status.INVALID_RADIUS, Status.INVALID_WEIGHT, Status.INFEASIBLE, Status.FEW_DRAWS)


class Path(Module):
    """The densities g^(1-η) h^η. Make one with `path`."""

    _target: Term
    _center: Term
    _accuracy: Accuracy = static()
    _throw: bool = static()
    _makers: tuple[type, ...] = static()

    @lazy
    def r_star(self) -> Array:
        """KL(g‖h), the radius from which the solution is g. It may be infinite."""
        return self._ask("r_star", _NOTHING)

    @lazy
    def r_min(self) -> Array:
        """The smallest feasible radius: 0, unless g is zero somewhere that h is not."""
        return self._ask("r_min", _NOTHING)

    def solve(
        self,
        r: ArrayLike | None = None,
        *,
        fraction: ArrayLike | None = None,
        throw: bool | None = None,
    ) -> Solution:
        """The solution at radii `r`, or at a `fraction` of r*."""
        return self._ask(*radius_argument(r, fraction), throw)

    def at(self, eta: ArrayLike, *, throw: bool | None = None) -> Solution:
        """The solution whose exponent is `eta`, with the radius that gives it."""
        return self._ask("eta", real(eta, "eta"), throw)

    @lazy
    def _paths(self) -> FamilyPath:
        return _prepare((self._center, self._target), self._accuracy, np.array(np.inf))

    def _ask(self, question: str, values: Values, throw: bool | None = None) -> Any:
        _check_shapes(question, self._target, self._center, values)
        answer, status = ask(QUESTIONS[question], self._paths, values)
        if self._throw if throw is None else throw:
            _check_status(question, values, status, self._makers)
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
        level: how many nodes the quadrature starts with, from 0 to 4. It adds more by itself.
            Levels 3 and 4 also reserve more room for them under `jit`.
        throw: whether an eager call raises `JaxpostError` when a member fails. Otherwise, and
            always under `jit`, `vmap` and `grad`, that member is NaN and has a status.
    """
    return Path(as_term(g, "g"), as_term(h, "h"), Accuracy.of(tol, level), throw, makers(g, h))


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
    question, values = radius_argument(r, fraction)
    return _ask_once(question, g, h, values, Accuracy.of(tol, level), throw)


def kl(
    g: Any, h: Any, *, tol: float | None = None, level: int | None = None, throw: bool = True
) -> Array:
    """KL(g‖h) in nats. It is infinite if g has mass where h has none."""
    return _ask_once("r_star", g, h, _NOTHING, Accuracy.of(tol, level), throw)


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
    return _ask_once("log_normalizer", g, h, real(eta, "eta"), Accuracy.of(tol, level), throw)


def radius_argument(r: ArrayLike | None, fraction: ArrayLike | None) -> tuple[str, Array]:
    if (r is None) == (fraction is None):
        raise JaxpostError("Give either a radius r or a fraction of r*. There is no default.")
    return ("r", real(r, "r")) if fraction is None else ("fraction", real(fraction, "fraction"))


def makers(*densities: Any) -> tuple[type, ...]:
    """The classes among these whose arguments, such as `init`, a failure's advice may name."""
    return tuple({Density for density in densities if isinstance(density, Density)})


def _paths(terms: tuple[Term, Term], accuracy: Accuracy, radius: Values | None) -> FamilyPath:
    """See `Family.path`."""
    shapes = [term.batch_shape for term in terms]

    def path(*terms: Term) -> FamilyPath:
        family = combine(terms, accuracy.for_batch(*shapes))
        if isinstance(family, ClosedForm):  # Spare the ends the rounding of a product.
            near, far = family.factors
            return ClosedFormPath.of(near, far, family.status)
        return family.path(xp.eye(2)[0], xp.eye(2)[1], radius)

    return map_batch(path, terms, shapes, cost_of(terms, accuracy))


def _suit_host(terms: Sequence[Term], members: Shape = ()) -> bool:
    return suits_host(terms, np.broadcast_shapes(*(term.batch_shape for term in terms)), members)


_prepare = entry(_paths, host=lambda terms, *_: _suit_host(terms))


class _Pair(Module):
    g: Source
    h: Source

    def __call__(self) -> FamilyPath:
        return _paths((self.h._term(), self.g._term()), Accuracy(), np.inf)


def _ask_once(
    question: str, g: Any, h: Any, values: Values, accuracy: Accuracy, throw: bool
) -> Any:
    sources = as_source(g, "g"), as_source(h, "h")
    if not is_traced() and all(map(_is_light, sources)):
        sources = as_term(sources[0], "g"), as_term(sources[1], "h")
        _check_shapes(question, *sources, values)
    answer, status = _at_once(question, is_traced(), *sources, values, accuracy)
    if throw:
        _check_status(question, values, status, makers(g, h))
    if isinstance(answer, Solution) and answer._source is None:
        answer._set(_source=_Pair(*sources))
    return answer


def _is_light(source: Source) -> bool:
    """Whether the call may run on the host. Otherwise even its terms are made in compiled code."""
    return isinstance(source, Term) or (isinstance(source, Distribution) and source._suits_host())


def _at_once_on_host(
    question: str, traced: bool, g: Source, h: Source, values: Array, _: Any
) -> bool:
    return isinstance(g, Term) and isinstance(h, Term) and _suit_host((h, g), values.shape)


@host_entry(_at_once_on_host, (0, 1))
def _at_once(
    question: str, traced: bool, g: Source, h: Source, values: Array, accuracy: Accuracy
) -> tuple[Any, Array]:
    terms = center, target = h._term(), g._term()
    _check_shapes(question, target, center, values)
    paths = _paths(terms, accuracy, None if question == "r_star" else np.inf)
    answer, status = QUESTIONS[question](paths, values)
    # To hand the paths to the host would cost more than to make them again.
    cheap = not is_adaptive(terms) and all(isinstance(x, Kernel | Tabulated) for x in terms)
    if isinstance(answer, Solution) and cheap and not (traced or on_host()):
        answer = answer.replace(_source=None)
    return answer, status


def _argument(question: str) -> str | None:
    return {"r_star": None, "r_min": None, "log_normalizer": "eta"}.get(question, question)


def _check_shapes(question: str, target: Term, center: Term, values: Values) -> None:
    shapes = {"g": target.batch_shape, "h": center.batch_shape}
    common_shape(**shapes | ({name: values.shape} if (name := _argument(question)) else {}))


def _check_status(question: str, values: Values, status: Values, kinds: Sequence[type]) -> None:
    if is_traced() or not np.count_nonzero(status):
        return
    arguments = {"g", "h", "tol", "throw", *arguments_of(*kinds)}

    def explain(cause: Status, member: tuple[int, ...]) -> str | None:
        if cause not in _OF_THE_VALUE or (name := _argument(question)) is None:
            return None
        value = np.broadcast_to(values, status.shape)[member]
        return f"{name} = {value}: {cause.advice(arguments)}"

    raise_on_failure(status, explain, arguments=arguments)
