"""Failure as data: one code for each batch member, and the message that it becomes eagerly."""

import enum
import inspect
from collections.abc import Callable, Collection

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import xp


class Status(enum.IntEnum):
    """Why a batch member has no answer. `Status(code).message` gives the cause and the fix.

    Example:
        >>> print(jp.Status.INVALID_WEIGHT.message)
        A weight is NaN or outside [0, 1]. Give one from 0 to 1.
    """

    OK = 0
    INVALID_RADIUS = enum.auto()
    INVALID_WEIGHT = enum.auto()
    INVALID_DENSITY = enum.auto()
    IMPROPER = enum.auto()
    DISJOINT = enum.auto()
    INFEASIBLE = enum.auto()
    INFINITE_R_STAR = enum.auto()
    DIFFERENT_GRIDS = enum.auto()
    CUT_OFF = enum.auto()
    MULTIMODAL = enum.auto()
    INACCURATE = enum.auto()
    FEW_DRAWS = enum.auto()
    NOT_CONVERGED = enum.auto()
    INVALID_QUALITY = enum.auto()
    INVALID_MOMENTS = enum.auto()
    INFEASIBLE_MOMENTS = enum.auto()
    UNATTAINED_MOMENTS = enum.auto()
    ROUNDED_MOMENTS = enum.auto()
    REDUNDANT_MOMENTS = enum.auto()
    ARBITRARY_CONSTANT = enum.auto()
    INVALID_PROBABILITY = enum.auto()
    COARSE_GRID = enum.auto()
    UNRESOLVED_A0 = enum.auto()

    @property
    def message(self) -> str:
        """The cause and the fix, in words that suit any call that integrates."""
        return self.advice({"tol", "level"})

    def advice(self, arguments: Collection[str]) -> str:
        """The message, with hints about those of its `arguments` that the user's call has."""
        hints = _HINTS.get(self, {})
        return " ".join([_MESSAGES[self], *(hints[name] for name in hints if name in arguments)])


_MESSAGES = {
    Status.OK: "Solved.",
    Status.INVALID_RADIUS: (
        "The radius r is negative or NaN, or its fraction is outside [0, 1]. "
        "Give r >= 0, or a fraction from 0 to 1."
    ),
    Status.INVALID_WEIGHT: "A weight is NaN or outside [0, 1]. Give one from 0 to 1.",
    Status.INVALID_DENSITY: (
        "A density is invalid: a parameter or value is missing (NaN) or out of range (an sd, "
        "shape or rate must be positive, a covariance symmetric and positive definite), or a log "
        "density is not finite. Check the parameters and the data."
    ),
    Status.IMPROPER: (
        "A density or posterior is improper: its integral is not finite. Use a proper prior, or "
        "add data."
    ),
    Status.DISJOINT: (
        "The densities have disjoint supports, so no density is within a finite divergence of "
        "both. Check where each is positive."
    ),
    Status.INFEASIBLE: (
        "The radius r is infeasible: g is zero on part of the support of h, so no solution is "
        "nearer to h than -log h(support of g). Raise r to at least `path(g, h).r_min`."
    ),
    Status.INFINITE_R_STAR: "r* is infinite, so a fraction of it has no meaning. Give r instead.",
    Status.DIFFERENT_GRIDS: (
        "The grids have different nodes or weights, or a continuous density is paired with a "
        "discrete one. Give both densities on the same grid."
    ),
    Status.CUT_OFF: (
        "The grid cuts off mass: a density is not negligible at its end. Widen the grid or, "
        "if that end is a true bound, declare it with the Grid's `support=(low, high)`."
    ),
    Status.COARSE_GRID: (
        "The grid is too coarse: one or two nodes hold nearly all of a density's mass. Use more "
        "nodes there or, for a discrete distribution, give weights of 1."
    ),
    Status.UNRESOLVED_A0: (
        "The integral over a0 did not reach its tolerance, because a0's posterior spreads over "
        "very many orders of magnitude. Use a prior for a0 with larger shapes, such as "
        "Beta(2, 2)."
    ),
    Status.MULTIMODAL: "A density has more modes than the search can keep.",
    Status.INACCURATE: (
        "The quadrature did not reach its tolerance, as when a density has a jump, several modes "
        "or very heavy tails. A narrower prior makes tails lighter."
    ),
    Status.FEW_DRAWS: (
        "The draws cannot support this solution: the effective sample size is too small or the "
        "Pareto k of the weights is above 0.7. Give more draws, or ask for a density nearer "
        "to the one that was sampled."
    ),
    Status.NOT_CONVERGED: (
        "The search did not converge. Check that the log density is finite and deterministic, and "
        "write a density of zero as -inf, not as a very low number."
    ),
    Status.INVALID_QUALITY: (
        "A quality weight is negative or not finite, or a discount is outside [0, 1]. Give "
        "weights of 0 or more, and a discount from 0 to 1."
    ),
    Status.INVALID_MOMENTS: "A moment is NaN or infinite. Give finite moments.",
    Status.INFEASIBLE_MOMENTS: (
        "The moments are infeasible: no density on this support has them. They imply a negative "
        "variance or the like, or lie beyond or on the boundary of what the support allows, where "
        "all the mass sits on a few points. Check `support=`, and that the moments are raw (the "
        "mean of θ², not the variance)."
    ),
    Status.UNATTAINED_MOMENTS: (
        "No maximum-entropy density exists: some densities have these moments, but the entropy "
        "keeps rising as a vanishing mass moves off to infinity, or too far out to resolve. Bound "
        "the support, drop or add a moment, or give a prior with lighter tails."
    ),
    Status.ROUNDED_MOMENTS: (
        "Rounding has erased the higher moments: the mean is too many sds from 0 for float64. "
        "Give moments about a point near the mean, and that point as `about=`."
    ),
    Status.REDUNDANT_MOMENTS: (
        "The moments are redundant: on this support one of their functions is constant, or a "
        "combination of the others. Drop it."
    ),
    Status.ARBITRARY_CONSTANT: (
        "The evidence rests on an arbitrary constant: a prior is improper, absent or known only "
        "by draws, or the likelihoods have different weights. Use proper priors, or compare "
        "predictive densities of new data."
    ),
    Status.INVALID_PROBABILITY: (
        "The prior probabilities must be 0 or more and sum to 1, and some hypothesis must give "
        "the data a positive, finite density. If the hypotheses leave others out, pass "
        "`exhaustive=False`, and the sum may be less."
    ),
}
# Advice that only a call with the argument can follow.
_HINTS = {
    Status.INVALID_DENSITY: {"init": "A log density must be finite at `init`."},
    Status.IMPROPER: {"support": "If the parameter has bounds, declare them with `support=`."},
    Status.DISJOINT: {"support": "Check `support=` too."},
    Status.MULTIMODAL: {"support": "Confine it to those that matter, with `support=`."},
    Status.INACCURATE: {
        "support": "If it jumps to zero or is NaN somewhere, declare its bounds with `support=`.",
        "starts": "If it has several modes, give `starts=`.",
        "tol": "If a rougher answer will do, loosen `tol`.",
        "level": "Under jit, vmap or grad, `level=4` makes room for more nodes.",
    },
    Status.FEW_DRAWS: {"g": "Draws from both g and h cover the whole path."},
    Status.UNRESOLVED_A0: {"level": "Outside jit, vmap and grad, a finer rule is tried."},
}


def arguments_of(*callables: Callable[..., object]) -> set[str]:
    return {name for fn in callables for name in inspect.signature(fn).parameters}


def unless(condition: ArrayLike, status: Status) -> Array:
    """`status` where the condition fails, and OK elsewhere."""
    return xp.where(condition, np.int32(Status.OK), np.int32(status))


def first(*statuses: ArrayLike) -> Array:
    """The first failure among the statuses, for each member."""
    found = xp.asarray(statuses[-1], xp.int32)
    for status in reversed(statuses[:-1]):
        found = xp.where(status != 0, status, found)
    return found


def worst(statuses: Array, axis: int | None = None) -> Array:
    """The most basic failure along an axis: an improper density before an unmet tolerance."""
    beyond = np.int32(len(Status))
    return xp.min(xp.where(statuses == 0, beyond, statuses), axis) % beyond


def void(value: Array, status: Array, *inputs: Array) -> Array:
    """Make failed members NaN, in value and in their gradient with respect to `inputs` too."""
    failed = status != 0
    # `where(failed, nan, value)` would have a gradient of zero; a product passes the NaN on.
    link = sum(xp.where(failed, x, 0.0) for x in inputs)
    return (value + link) * xp.where(failed, np.nan, 1.0)


def raise_on_failure(
    status: ArrayLike,
    explain: Callable[[Status, tuple[int, ...]], str | None] = lambda status, member: None,
    *,
    arguments: Collection[str] = (),
) -> None:
    """Raise for the first failed member. `explain` may know more than the general message.

    `arguments` are those of the user's call, which are all that advice may name.
    """
    codes = np.asarray(status)
    if not (failed := np.count_nonzero(codes)):
        return
    member = tuple(map(int, np.argwhere(codes)[0]))
    cause = Status(int(codes[member]))
    message = explain(cause, member) or cause.advice(arguments)
    if failed < codes.size:
        keep = " `throw=False` keeps the others." * ("throw" in arguments)
        message += f" (Member {list(member)}; {failed} of {codes.size} failed.{keep})"
    raise JaxpostError(message)
