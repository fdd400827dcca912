"""One maximum-entropy problem: place the nodes, solve the dual, check the answer on others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Function, Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Flat, Term
from jaxpost.engines.nodes import Nodes
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.damped_newton import implicit_optimum
from jaxpost.numerics.quadrature import Product, Quadrature
from jaxpost.runtime.arrays import blank, select
from jaxpost.runtime.autodiff import graft, hold
from jaxpost.runtime.batching import blocked_map
from jaxpost.status import Status, first, unless, void
from jaxpost.zellner.maximum_entropy.constraints import MAX_NOISE, Constraints, Functions, Powers
from jaxpost.zellner.maximum_entropy.dual import Minimum, minimize
from jaxpost.zellner.maximum_entropy.placement import MomentFrame, has_own_nodes, place, released
from jaxpost.zellner.maximum_entropy.resolution import Resolution
from jaxpost.zellner.normalizers import common_box

_MAX_PASSES = 40
# The tolerance is in sds of a function, and a high power's sd is several times its mean size.
_MARGIN = 5.0
_PROBES = 2.0 ** np.array(sorted(range(-60, 61), key=abs))


class Match(NamedTuple):
    multipliers: Array
    """Of the gaps."""
    raw_multipliers: Array
    log_integral: Array
    frame: MomentFrame
    error: Array
    status: Array
    shortfall: Array
    """How far the last function's mean is below its target, if all the others are matched."""


class _Tabulation(NamedTuple):
    """The prior and the moment functions on a set of nodes."""

    nodes: Nodes
    log_base: Array
    gaps: Array
    status: Array


class _CoarseAnswer(NamedTuple):
    frame: MomentFrame
    minimum: Minimum
    offset: Array
    """The constant that its nodes took out of the log prior."""


class _Reframing(NamedTuple):
    frame: MomentFrame
    """Where the next pass puts its nodes."""
    left: Array
    """How many passes remain once the frame has stopped moving."""
    passes: int
    last: _CoarseAnswer


class Problem(NamedTuple):
    prior: Term
    domain: Function
    """The support and any starting point, with a `Tilt` that has no multipliers yet."""
    constraints: Constraints

    @property
    def box(self) -> Box:
        return common_box([self.prior, self.domain])

    @property
    def chart(self) -> Box | None:
        """The box whose released coordinates hold the frame."""
        bounded = self.prior.bounded or self.domain.bounded
        return self.box if bounded and not has_own_nodes(self.prior) else None

    def tabulate(self, frame: MomentFrame, rule: Quadrature) -> _Tabulation:
        family, both = place([self.prior, self.domain], frame, rule), jnp.ones(2)
        nodes = family.on_nodes(both, lambda nodes: nodes)
        log_base = nodes.log_mass(both)
        return _Tabulation(nodes, log_base, self.gaps(hold(nodes.points)), family.status)

    def gaps(self, points: Array) -> Array:
        return blocked_map(self.constraints.gaps, points, self.constraints.cost).T


def match(problem: Problem, resolution: Resolution, free: ArrayLike) -> Match:
    """Only the first `free` multipliers may differ from 0, but every moment is checked."""
    fixed, exact = hold(problem), has_own_nodes(problem.prior)
    constraints, box = fixed.constraints, fixed.box
    frame, found, coarse_offset = _search(fixed, resolution, free)
    table = problem.tabulate(frame, resolution.fine)
    nodes, log_base, gaps = hold((table.nodes, table.log_base, table.gaps))
    live = jnp.isfinite(log_base) & jnp.all(jnp.abs(gaps) < 1e300, 0)
    gaps = jnp.where(live, gaps, 0.0)

    multipliers, tolerance = found.multipliers, resolution.tolerance + 10 * found.noise
    log_mass = jnp.where(live, log_base - (multipliers[:, None] * gaps).sum(0), -jnp.inf)
    value = jax.nn.logsumexp(log_mass)
    mass = jnp.exp(log_mass - value)
    growth = value - found.value + (nodes.offset.sum() - coarse_offset)
    sizes = jnp.sqrt(gaps**2 @ mass) if exact else jnp.abs(gaps) @ mass
    rounding = 1e-15 * (jnp.abs(multipliers) @ sizes + jnp.abs(coarse_offset))
    excess = _MARGIN * (gaps @ mass) / sizes
    misses = jnp.abs(jnp.append(growth, excess)) - rounding
    error = misses.max(initial=0.0)
    shortfall = jnp.where(misses[:-1].max() <= 100 * tolerance, -excess[-1], 0.0)

    if exact:
        influence = mass * jnp.abs(gaps / sizes[:, None]).mean(0)
        reach = _on_own_nodes(fixed, found, nodes, mass, influence)
    else:
        # If the wider nodes find far more mass, it was finite only because Newton's nodes end.
        escapes = (growth > 1) & ~jnp.isfinite(box.high - box.low).all() & ~found.separated
        # Powers have passed an exact test, so for them the nodes are at fault.
        collapsed = found.independent & (found.noise > MAX_NOISE)
        outside = (found.separated | found.draining | collapsed) & isinstance(
            constraints, Functions
        )
        reach = first(
            unless(~escapes, Status.UNATTAINED_MOMENTS), unless(~outside, Status.INFEASIBLE_MOMENTS)
        )
    status = first(
        table.status,
        unless(jnp.all(box.low < box.high), Status.DISJOINT),
        constraints.check(box),
        unless(live.any(), Status.INVALID_DENSITY),
        unless(found.independent | found.separated, Status.REDUNDANT_MOMENTS),
        reach,
        unless(error <= tolerance, Status.INACCURATE),
    )
    multipliers, value = _differentiable(problem, table, mass, multipliers, found.basis, value)
    link = problem.constraints.moments.sum()
    value = void(value + nodes.offset.sum(), status, link)
    multipliers = void(multipliers, status, link)
    raw = problem.constraints.raw(multipliers)
    return Match(multipliers, raw, value, frame, error, status, shortfall)


def _on_own_nodes(
    problem: Problem, found: Minimum, nodes: Nodes, mass: Array, influence: Array
) -> Array:
    """Whether a grid or draws reach far enough. `influence` is each node's share in the moments."""
    prior, box, zero = problem.prior, problem.box, jnp.zeros(())
    inside = ~(found.separated | found.draining)
    if not isinstance(prior, Tabulated):
        return first(unless(inside, Status.FEW_DRAWS), nodes.check(mass, zero))
    low, high = (jnp.stack([axis[end] for axis in prior.mesh.axes]) for end in (0, -1))
    whole = jnp.all((box.low >= low) & (box.high <= high))
    return first(
        unless(inside | whole, Status.CUT_OFF),
        unless(inside, Status.INFEASIBLE_MOMENTS),
        nodes.check(mass, zero),
        nodes.check(influence, zero),
    )


def _search(problem: Problem, resolution: Resolution, free: ArrayLike) -> _CoarseAnswer:
    """Solve in a frame, and move the frame to the answer, until it stays."""
    prior, constraints = problem.prior, problem.constraints
    chart, size = problem.chart, prior.layout.size
    limit = jnp.inf if has_own_nodes(prior) else resolution.limit

    def solve(frame: MomentFrame) -> tuple[_CoarseAnswer, Array]:
        table = problem.tabulate(frame, resolution.coarse)
        nodes, rounding = table.nodes, constraints.rounding
        log_guide = nodes.log_weights + frame.log_guide(nodes.points, chart)
        found = minimize(
            table.gaps, table.log_base, log_guide, limit=limit, rounding=rounding, free=free
        )
        return _CoarseAnswer(frame, found, nodes.offset.sum()), released(nodes)

    start = _first_frame(problem)
    # These powers say where the answer lies, so the first frame is right.
    if (
        isinstance(constraints, Powers)
        and not has_own_nodes(prior)
        and (isinstance(prior, Flat) or (size == 1 and constraints.count > 1))
    ):
        return solve(start)[0]

    # Sobol's weights are exact for a normal density, but only in the frame of its own moments.
    final_passes = 0 if isinstance(resolution.coarse, Product) or has_own_nodes(prior) else 2

    def unfinished(state: _Reframing) -> Array:
        return (state.left > 0) & (state.passes < _MAX_PASSES)

    def advance(state: _Reframing) -> _Reframing:
        answer, points = solve(state.frame)
        found, before = answer.minimum, state.last.minimum
        new, moved = state.frame.refit(points, found.mass, constraints.moments.size + size + 1)
        # If the targets are out of reach, the frame shrinks to a point, where there is no basis.
        lost = ~found.independent & (before.separated | before.draining)
        answer = answer._replace(minimum=found._replace(separated=found.separated | lost))
        searching = moved & (state.left > final_passes)
        if final_passes:
            plain = state.frame.of_moments(points, found.mass)
            new = select(searching | ~jnp.isfinite(plain.scale).all(), new, plain)
        left = jnp.where(lost, 0, state.left - ~searching)
        return _Reframing(new, left, state.passes + 1, answer)

    state = _Reframing(start, jnp.int32(1 + final_passes), 0, blank(lambda: solve(start)[0]))
    return jax.lax.while_loop(unfinished, advance, state).last


def _first_frame(problem: Problem) -> MomentFrame:
    prior, constraints = problem.prior, problem.constraints
    if isinstance(prior, Tabulated | Sampled):
        points = prior.mesh.points() if isinstance(prior, Tabulated) else prior.points
        return MomentFrame.around(points.mean(0), points.std(0), None)
    if not isinstance(constraints, Powers):
        return _scout(problem)
    mean, sd = constraints.location()
    if constraints.count == 1:
        room = jnp.minimum(mean - problem.box.low, problem.box.high - mean)
        sd = jnp.where((room > 0) & (room < jnp.inf), room, 1.0)
    return MomentFrame.around(mean, sd, problem.chart)


def _scout(problem: Problem) -> MomentFrame:
    """Go along each axis, over all orders of magnitude, to where the functions near their means."""
    prior, domain, constraints = problem
    box, size = problem.box, prior.layout.size
    starts = [box.release(x[0]) for x in (domain.starts, prior.starts) if x is not None and len(x)]
    origin = jnp.nan_to_num(starts[0], posinf=0.0, neginf=0.0) if starts else jnp.zeros(size)
    free = jnp.isinf(box.low) & jnp.isinf(box.high)
    signed = np.stack([_PROBES, -_PROBES], -1).ravel()
    moves = jnp.where(free[:, None], signed, np.log(np.repeat(_PROBES, 2)))
    points = box.constrain(origin + moves[..., None] * jnp.eye(size)[:, None])
    gaps = jnp.abs(problem.gaps(points.reshape(-1, size)).T).reshape(size, len(signed), -1)
    misses = jnp.nan_to_num(gaps / (gaps + jnp.abs(constraints.moments).ravel()), nan=1.0)
    best = moves[jnp.arange(size), misses.sum(-1).argmin(-1)]
    return MomentFrame(origin + best, jnp.diag(jnp.where(free, jnp.abs(best), 1.0)))


def _differentiable(
    problem: Problem,
    table: _Tabulation,
    mass: Array,
    multipliers: Array,
    basis: Array,
    value: Array,
) -> tuple[Array, Array]:
    """The multipliers and the dual's value, with derivatives by the implicit function theorem."""
    live, points = mass > 1e-150, table.nodes.points
    gaps = problem.gaps(jnp.where(live[:, None], points, hold(points)[jnp.argmax(mass)]))

    def dual(move: Array) -> Array:
        log_mass = table.log_base - (multipliers + move @ basis) @ gaps
        return jax.nn.logsumexp(jnp.where(live, log_mass, -jnp.inf))

    move = implicit_optimum(dual, jnp.zeros_like(multipliers), jnp.linalg.solve)
    return multipliers + move @ basis, graft(value, lambda: dual(move))
