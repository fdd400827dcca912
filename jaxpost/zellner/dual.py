"""Newton's method on the dual of maximum entropy, on fixed nodes. Nothing here is differentiated.

The dual is log Σ exp(log_base - λ @ gaps), where a gap is a moment function less its target.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_MAX_STEPS, _MAX_UNROLLED = 500, 6
_CONVERGED = 1e-12
_ROUNDING = 1e-13
_NEGLIGIBLE = 1e-10
# How many nats a step may lift a node above the height at which it starts to matter.
_HEADROOM = 3.0
_FIRST_WINDOW, _WIDENING = 3e4, 8.0


class Minimum(NamedTuple):
    multipliers: Array
    value: Array
    mass: Array
    basis: Array
    """Rows that combine the gaps into orthonormal functions."""
    noise: Array
    """The rounding error of the targets in that basis."""
    independent: Array
    """Whether there is a basis."""
    separated: Array
    """Whether the targets are beyond what these nodes can give."""
    draining: Array
    """Whether they seem to be on its boundary."""


def eliminate(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Solve a positive definite system, and give its pivots.

    Unlike LAPACK, which takes a batch of tiny systems one by one, this vectorizes over it.
    """
    index = jnp.arange(len(vector))

    def sweep(rows: Array, k: Any) -> tuple[Array, Array]:
        row = rows[k] / rows[k, k]
        return jnp.where(index[:, None] == k, row, rows - rows[:, k, None] * row), rows[k, k]

    rows, pivots = jnp.column_stack([matrix, vector]), []
    if len(vector) > _MAX_UNROLLED:
        rows, stacked = jax.lax.scan(sweep, rows, index)
        return rows[:, -1], stacked
    for k in range(len(vector)):
        rows, pivot = sweep(rows, k)
        pivots.append(pivot)
    return rows[:, -1], jnp.stack(pivots)


def _orthonormalize(gaps: Array, mass: Array) -> Array:
    """The basis, by modified Gram-Schmidt."""
    rows = (gaps - (gaps @ mass)[:, None]) * jnp.sqrt(mass)
    index = jnp.arange(len(gaps))

    def project(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, basis = state
        products = rows @ rows[k]
        shares = jnp.where(index > k, products / products[k], 0.0)[:, None]
        unit = jax.lax.rsqrt(products[k])
        return tuple(  # type: ignore[return-value]
            jnp.where(index[:, None] == k, x[k] * unit, x - shares * x[k]) for x in (rows, basis)
        )

    return jax.lax.fori_loop(0, len(gaps), project, (rows, jnp.eye(len(gaps))))[1]


class _Search(NamedTuple):
    point: Array
    value: Array
    step: Array
    decrement: Array
    """Squared: the slope of the dual along the step, negated."""
    remainder: Array
    """About how far from their targets a whole step would leave the moments."""
    length: Array
    taken: Array


def _newton(features: Array, log_base: Array, start: Array) -> tuple[_Search, Array]:
    """The last state, and whether the dual fell so far that it can have no minimum."""
    live = log_base > -jnp.inf
    features = jnp.where(live, features, 0.0)
    size = 1 + (features**2).sum(0)
    ceiling, size = -jnp.log(size), jnp.sqrt(size)
    # No mixture of the nodes is farther from the base than its lightest node is.
    floor = jnp.where(live, log_base, jnp.inf).min() - 1

    def dual(point: Array) -> Array:
        return jax.nn.logsumexp(log_base - point @ features)

    def unfinished(state: _Search) -> Array:
        moving = (state.remainder > _CONVERGED) & (state.length > 1e-100)
        return moving & (state.value > floor) & (state.taken < _MAX_STEPS)

    def advance(state: _Search) -> _Search:
        point = state.point + state.length * state.step
        (value, slope), along = jax.linearize(jax.value_and_grad(dual), point)
        curvature = jax.vmap(along)(jnp.eye(len(point)))[1]
        # The ridge matters only where the mass has collapsed on to a few nodes.
        ridge = (jnp.abs(jnp.diag(curvature)) + slope**2) * _ROUNDING + 1e-30
        step = -eliminate(curvature + jnp.diag(ridge), slope)[0]
        # The Hessian is blind to nodes without mass, so stop before one of them takes over.
        log_mass, rise = log_base - point @ features - value, -step @ features
        room = jnp.maximum(ceiling - log_mass, 0.0) + _HEADROOM
        length = 1 / jnp.maximum((rise / room).max(), 1.0)
        remainder = (jnp.exp(log_mass) * size * rise**2).sum()
        goal = state.value - 0.1 * state.length * state.decrement
        noise = _ROUNDING * (1 + jnp.abs(value) + jnp.abs(point).sum())
        return jax.tree.map(
            lambda taken, refused: jnp.where(value <= goal + noise, taken, refused),
            _Search(point, value, step, jnp.abs(slope @ step), remainder, length, state.taken + 1),
            state._replace(length=state.length / 3, taken=state.taken + 1),
        )

    end = jax.lax.while_loop(unfinished, advance, _begin(start))
    return end, end.value <= floor


def _begin(start: Array) -> _Search:
    one = jnp.ones(())
    return _Search(start, one * jnp.inf, jnp.zeros_like(start), one, one, one, jnp.int32(0))


def minimize(
    gaps: Array, log_base: Array, log_guide: Array, limit: float, rounding: Array, free: Array
) -> Minimum:
    """Find the multipliers.

    Args:
        gaps: of shape (moment, node).
        log_base: the log mass of each node under the prior.
        log_guide: that under a rough guess of the answer, which gives the basis and the start.
        limit: nodes with an orthonormal function larger than this are left out.
        rounding: how far it has left each target uncertain.
        free: how many of the multipliers are sought. The later ones stay 0.
    """
    live = jnp.isfinite(log_base) & jnp.all(jnp.abs(gaps) < 1e100, 0)
    gaps = jnp.where(live, gaps, 0.0)
    guide = jax.nn.softmax(jnp.where(live, log_guide, -jnp.inf))
    basis, spreads = _orthonormalize(gaps, guide), jnp.sqrt(gaps**2 @ guide)
    independent = jnp.all(jnp.abs(basis) @ spreads < 1e12)
    features = basis * (jnp.arange(len(gaps)) < free)[:, None] @ gaps
    size = jnp.sqrt(((features - (features @ guide)[:, None]) ** 2).sum(0))
    # Start from the multipliers that imitate the guide best, by least squares.
    excess = jnp.where(live & (guide > 0), log_base - log_guide, 0.0)
    start = features @ (guide * (excess - guide @ excess))

    def within(window: ArrayLike) -> Array:
        return jnp.where(live & (size <= jnp.minimum(window, limit)), log_base, -jnp.inf)

    # Newton parks a stray mode at the outermost node and is slow to walk it back. So it sees the
    # far nodes only once the answer without them has put mass there.
    def widen(state: tuple[Array, Array, _Search, Array]) -> tuple[Array, Array, _Search, Array]:
        window = state[0] * _WIDENING
        end, separated = _newton(features, within(window), start)
        log_mass = jnp.where(size > window, within(limit) - end.point @ features, -jnp.inf)
        spills = (size * jnp.exp(log_mass - end.value)).max() > 1e-16
        return window, (log_mass.max() > -jnp.inf) & (spills | separated), end, separated

    state = (jnp.array(_FIRST_WINDOW / _WIDENING), jnp.array(True), _begin(start), jnp.array(False))
    window, _, end, separated = jax.lax.while_loop(lambda state: state[1], widen, state)
    mass = jax.nn.softmax(within(window) - end.point @ features)
    # At a boundary the dual flattens out, but the steps that drain the other nodes do not shrink.
    change = jnp.where(mass > 0, jnp.abs(end.step @ features), 0.0)
    flat = end.remainder <= _CONVERGED
    draining = flat & (mass @ change**3 > 0.1 * (mass @ change**2) + 1e-60)
    multipliers = (end.point + jnp.where(flat, end.length * end.step, 0.0)) @ basis
    noise = (jnp.abs(basis) @ rounding).max()
    if limit < jnp.inf:  # Otherwise there are no tails beyond the nodes.
        doubt = _NEGLIGIBLE / spreads + (noise + _CONVERGED) * jnp.abs(basis).sum(0)
        multipliers = _snap(multipliers, jnp.abs(multipliers) < doubt, gaps, mass)
    separated &= independent
    return Minimum(multipliers, end.value, mass, basis, noise, independent, separated, draining)


def _snap(multipliers: Array, idle: Array, gaps: Array, mass: Array) -> Array:
    """Zero the idle multipliers, and adjust the others to keep their own moments.

    One that should be 0, as the normal's fourth, would otherwise rule the far tails.
    """
    covariance = gaps * mass @ gaps.T
    free = jnp.where(idle[:, None] | idle, jnp.eye(len(idle)), covariance)
    change = eliminate(free, jnp.where(idle, 0.0, covariance @ (idle * multipliers)))[0]
    return jnp.where(idle, 0.0, multipliers + jnp.where(jnp.isfinite(change), change, 0.0))
