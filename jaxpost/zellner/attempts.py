"""Match a batch of maximum-entropy problems, and try harder on those that fail."""

import math
from typing import Any

import jax
import numpy as np

from jaxpost.densities.term import Flat
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.boundary import entry
from jaxpost.status import Status
from jaxpost.zellner.frames import LEVELS, Plan
from jaxpost.zellner.matching import Match, match
from jaxpost.zellner.problems import Problems

_NEAR = 1e-3
# The last level adds nodes but no reach.
_WIDEST = LEVELS - 2


def attempt(problems: Problems, plan: Plan, free: int | None = None) -> Match:
    count = math.prod(problems.event_shape)
    return _match(problems, plan, count if free is None else free)


@entry
def _match(problems: Problems, plan: Plan, free: Any) -> Match:
    cost = 16 * math.prod(problems.event_shape) * plan.coarse.count
    return problems.map(lambda problem: match(problem, plan, free), cost=cost)


def retry(problems: Problems, found: Match, plan: Plan, level: int) -> tuple[Match, Plan]:
    """Solve the failures again on ever more nodes. Also gives the finest plan that helped."""
    found, size = jax.tree.map(np.array, found), problems.prior.term.layout.size
    powers = size == 1 and problems.of_powers
    for finer in range(min(level + 1, _WIDEST), LEVELS):
        harder = Plan.at(finer, size, plan.tolerance)
        unsolved = np.count_nonzero(found.status)
        if finer > level:
            _on_finer_nodes(problems, found, harder, finer <= _WIDEST, 1.0 if powers else _NEAR)
        if finer == _WIDEST and powers:
            _with_fewer_powers(problems, found, harder)
        if np.count_nonzero(found.status) < unsolved and finer > level:
            plan = harder
    return jax.tree.map(lambda x: x[()], found), plan


def _on_finer_nodes(problems: Problems, found: Match, plan: Plan, wider: bool, near: float) -> None:
    """Nodes that reach no `wider` can mend only an error below `near`."""
    unattained = (found.status == Status.UNATTAINED_MOMENTS) & wider
    missed = (found.status == Status.INACCURATE) & (wider | (found.error < near))
    if not (unattained | missed).any():
        return
    members, chosen = _select(problems, unattained | missed)
    again = attempt(chosen, plan)
    # A wide miss does not refute the finding that mass escapes.
    lost = unattained[members] & (again.status == Status.INACCURATE) & ~(again.error < _NEAR)
    status: Any = np.where(lost, Status.UNATTAINED_MOMENTS, again.status)
    _overwrite(found, members, again._replace(status=status))


def _with_fewer_powers(problems: Problems, found: Match, plan: Plan) -> None:
    """Settle the failures by the densities of lower degree, which bound those of this one.

    One that has all the moments is the answer, though any error in a higher multiplier would make
    its tail explode. Without a prior, they also show which moments are unattained.
    """
    failed = np.isin(found.status, [Status.UNATTAINED_MOMENTS, Status.INACCURATE])
    if not failed.any():
        return
    members, chosen = _select(problems, failed)
    best, count = jax.tree.map(lambda x: x[members], found), problems.event_shape[-1]
    shortfall = np.zeros(best.status.shape)
    for free in range(count):
        lower = attempt(chosen, plan, free)
        shortfall = np.where(lower.shortfall != 0, lower.shortfall, shortfall)
        solved = (lower.status == 0) & (best.status != 0)
        best = jax.tree.map(lambda old, new, at=solved: np.where(at.T, new.T, old.T).T, best, lower)
        if np.all((best.status == 0) | (shortfall != 0)):
            break
    if isinstance(problems.prior.term, Flat):
        box = chosen.setting.term[0].box or Box(np.full(1, -np.inf), np.full(1, np.inf))
        unattained = _is_unattained(shortfall, count, box)
        verdict = np.where(unattained, Status.UNATTAINED_MOMENTS, Status.INACCURATE)
        best = best._replace(status=np.where(best.status == 0, 0, verdict))
    _overwrite(found, members, best)


def _is_unattained(shortfall: np.ndarray, count: int, box: Box) -> np.ndarray:
    """Whether a vanishing mass at infinity would supply what a lower degree leaves missing.

    Such a mass changes only the top moment. On the whole line an odd power has no multiplier.
    """
    left, right = np.isinf(box.low[..., 0]), np.isinf(box.high[..., 0])
    on_left = left & (shortfall * (-1) ** count > 0)
    return on_left | (right & (shortfall > 0)) | (left & right & (count % 2 == 1))


def _select(problems: Problems, failed: Any) -> tuple[Any, Problems]:
    """The indices of the failures, and their problems. Few sizes of batch mean few compilations."""
    if not failed.shape:
        return (), problems
    indices = np.argwhere(failed)
    count = 4 ** math.ceil(math.log(len(indices), 4))
    members = tuple(np.resize(indices, (count, failed.ndim)).T)
    return members, problems.take(failed.shape, members)


def _overwrite(found: Match, members: Any, again: Match) -> None:
    for old, new in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
        old[members] = new
