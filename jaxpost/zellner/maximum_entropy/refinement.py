"""Match a batch of maximum-entropy problems, and try harder on those that fail."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.term import Flat
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.arrays import put, select, xp
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import entry
from jaxpost.runtime.refine import refine
from jaxpost.status import Status
from jaxpost.zellner.maximum_entropy.matching import Match, match
from jaxpost.zellner.maximum_entropy.problems import Problems
from jaxpost.zellner.maximum_entropy.resolution import LEVELS, Resolution

_NEAR = 1e-3
# The last level adds nodes but no reach.
_WIDEST = LEVELS - 2


class Attempt(NamedTuple):
    found: Match
    resolution: Resolution
    """The finest that solved any member."""


def attempt(problems: Problems, resolution: Resolution, *, free: int | None = None) -> Match:
    return _match(problems, resolution, math.prod(problems.event_shape) if free is None else free)


@entry
def _match(problems: Problems, resolution: Resolution, free: ArrayLike) -> Match:
    cost = 16 * math.prod(problems.event_shape) * resolution.coarse.count
    return problems.map(lambda problem: match(problem, resolution, free), cost=cost)


def retry(problems: Problems, first: Attempt, *, level: int) -> Attempt:
    """Solve the failures of an attempt at this level again, on ever more nodes."""
    powers = problems.size == 1 and problems.of_powers

    def at_level(last: Attempt, finer: int) -> Attempt:
        found = last.found
        resolution = Resolution.at(finer, problems.size, first.resolution.tolerance)
        if finer > level:
            near = 1.0 if powers else _NEAR
            found = _on_finer_nodes(problems, found, resolution, wider=finer <= _WIDEST, near=near)
        if finer == _WIDEST and powers:
            found = _with_fewer_powers(problems, found, resolution)
        helped = np.count_nonzero(found.status) < np.count_nonzero(last.found.status)
        return Attempt(found, resolution if helped and finer > level else last.resolution)

    levels = range(min(level + 1, _WIDEST), LEVELS)
    return refine(first, levels, retry=at_level, unsolved=lambda x: bool(x.found.status.any()))


def _on_finer_nodes(
    problems: Problems, found: Match, resolution: Resolution, *, wider: bool, near: float
) -> Match:
    """Nodes that reach no `wider` can mend only an error below `near`."""
    unattained = (found.status == Status.UNATTAINED_MOMENTS) & wider
    missed = (found.status == Status.INACCURATE) & (wider | (found.error < near))
    if not (unattained | missed).any():
        return found
    members, chosen = _failures(problems, unattained | missed)
    again = attempt(chosen, resolution)
    # Moments that seemed unattained still do, unless the new attempt comes near them.
    far = unattained[members] & (again.status == Status.INACCURATE) & ~(again.error < _NEAR)
    status = xp.where(far, Status.UNATTAINED_MOMENTS, again.status)
    return _overwrite(found, members, again._replace(status=status))


def _with_fewer_powers(problems: Problems, found: Match, resolution: Resolution) -> Match:
    """Settle the failures by the densities whose highest multipliers are 0.

    One that has all the moments is the answer, which a search over all multipliers can miss: any
    error in a higher one makes its tail explode. Without a prior, one that falls short of the last
    moment shows whether that moment is unattained.
    """
    failed = (found.status == Status.UNATTAINED_MOMENTS) | (found.status == Status.INACCURATE)
    if not failed.any():
        return found
    (members, chosen), count = _failures(problems, failed), problems.event_shape[-1]

    def at_degree(best: Match, free: int) -> Match:
        lower = attempt(chosen, resolution, free=free)
        shortfall = xp.where(lower.shortfall != 0, lower.shortfall, best.shortfall)
        solved = (lower.status == 0) & (best.status != 0)
        return select(solved, lower, best)._replace(shortfall=shortfall)

    def unsettled(best: Match) -> bool:
        return bool(np.any((best.status != 0) & (best.shortfall == 0)))

    best = take(found, members)
    best = best._replace(shortfall=xp.zeros(best.status.shape))
    best = refine(best, range(count), retry=at_degree, unsolved=unsettled)
    if isinstance(problems.prior.term, Flat):
        unattained = _is_unattained(best.shortfall, count, chosen.specification.tree.domain.box)
        verdict = xp.where(unattained, Status.UNATTAINED_MOMENTS, Status.INACCURATE)
        best = best._replace(status=xp.where(best.status == 0, 0, verdict))
    return _overwrite(found, members, best)


def _is_unattained(shortfall: Array, count: int, box: Box | None) -> Array:
    """Whether a vanishing mass at infinity would supply what a lower degree leaves missing.

    Such a mass changes only the top moment. On the whole line an odd power has no multiplier.
    """
    left, right = (True, True) if box is None else (np.isinf(side[..., 0]) for side in box)
    on_left = (shortfall * (-1) ** count > 0) & left
    return on_left | ((shortfall > 0) & right) | (left & right & (count % 2 == 1))


def _failures(problems: Problems, failed: Array) -> tuple[tuple[np.ndarray, ...], Problems]:
    """Their indices and their problems, repeated up to a power of 4 so that few sizes compile."""
    if not failed.shape:
        return (), problems
    indices = np.argwhere(failed)
    count = 4 ** math.ceil(math.log(len(indices), 4))
    members = tuple(np.resize(indices, (count, failed.ndim)).T)
    return members, problems.take(failed.shape, members)


def _overwrite(found: Match, members: tuple[np.ndarray, ...], again: Match) -> Match:
    """The result of a single problem keeps its scalars, which `put` would make arrays."""
    return take(put(found, members, again), ())
