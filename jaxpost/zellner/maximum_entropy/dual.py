"""Newton's method on the dual of maximum entropy, on fixed nodes. Nothing here is differentiated.

The dual is log Σ exp(log_base - λ @ gaps), where a gap is a moment function less its target.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpost.numerics.damped_newton import Iterate, descend
from jaxpost.numerics.linalg import solve

_MAX_STEPS = 500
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


class _Orthogonalization(NamedTuple):
    rows: Array
    basis: Array


def _orthonormalize(gaps: Array, mass: Array) -> Array:
    """The basis, by modified Gram-Schmidt."""
    rows = (gaps - (gaps @ mass)[:, None]) * jnp.sqrt(mass)
    index = jnp.arange(len(gaps))

    def project(k: Array, state: _Orthogonalization) -> _Orthogonalization:
        products = state.rows @ state.rows[k]
        shares = jnp.where(index > k, products / products[k], 0.0)[:, None]
        unit = jax.lax.rsqrt(products[k])
        return jax.tree.map(
            lambda x: jnp.where(index[:, None] == k, x[k] * unit, x - shares * x[k]), state
        )

    start = _Orthogonalization(rows, jnp.eye(len(gaps)))
    return jax.lax.fori_loop(0, len(gaps), project, start).basis


def _newton(features: Array, log_base: Array, start: Array) -> tuple[Iterate, Array]:
    """The last iterate, and whether the dual fell so far that it can have no minimum."""
    live = log_base > -jnp.inf
    features = jnp.where(live, features, 0.0)
    size = 1 + (features**2).sum(0)
    ceiling, size = -jnp.log(size), jnp.sqrt(size)
    # No mixture of the nodes is farther from the base than its lightest node is.
    floor = jnp.where(live, log_base, jnp.inf).min() - 1

    def dual(point: Array) -> Array:
        return jax.nn.logsumexp(log_base - point @ features)

    def unfinished(best: Iterate) -> Array:
        return (best.error > _CONVERGED) & (best.length > 1e-100) & (best.value > floor)

    def expand(point: Array) -> Iterate:
        (value, slope), along = jax.linearize(jax.value_and_grad(dual), point)
        curvature = jax.vmap(along)(jnp.eye(len(point)))[1]
        # The ridge matters only where the mass has collapsed on to a few nodes.
        ridge = (jnp.abs(jnp.diag(curvature)) + slope**2) * _ROUNDING + 1e-30
        step = -solve(curvature + jnp.diag(ridge), slope)
        # The Hessian is blind to nodes without mass, so stop before one of them takes over.
        log_mass, rise = log_base - point @ features - value, -step @ features
        room = jnp.maximum(ceiling - log_mass, 0.0) + _HEADROOM
        return Iterate(
            point=point,
            value=value,
            noise=_ROUNDING * (1 + jnp.abs(value) + jnp.abs(point).sum()),
            step=step,
            length=1 / jnp.maximum((rise / room).max(), 1.0),
            least_gain=0.1 * jnp.abs(slope @ step),
            # About how far from their targets a whole step would leave the moments.
            error=(jnp.exp(log_mass) * size * rise**2).sum(),
        )

    end = descend(expand, start, unfinished=unfinished, shrink=1 / 3, max_steps=_MAX_STEPS)
    return end, end.value <= floor


class _Widening(NamedTuple):
    window: Array
    """The largest size of a node's features that Newton has seen."""
    too_narrow: Array
    end: Iterate
    separated: Array


def minimize(
    gaps: Array,
    log_base: Array,
    log_guide: Array,
    *,
    limit: float,
    rounding: Array,
    free: ArrayLike,
) -> Minimum:
    """Find the multipliers.

    Args:
        gaps: of shape (moment, node).
        log_base: the log mass of each node under the prior.
        log_guide: that under a rough guess of the answer, which gives the basis and the start.
        limit: nodes with an orthonormal function larger than this are left out.
        rounding: the rounding error of each target.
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

    # A spurious mode at the outermost node would take Newton many steps to remove. So it sees the
    # far nodes only once the answer without them has put mass there.
    def widen(state: _Widening) -> _Widening:
        window = state.window * _WIDENING
        end, separated = _newton(features, within(window), start)
        log_mass = jnp.where(size > window, within(limit) - end.point @ features, -jnp.inf)
        spills = (size * jnp.exp(log_mass - end.value)).max() > 1e-16
        too_narrow = (log_mass.max() > -jnp.inf) & (spills | separated)
        return _Widening(window, too_narrow, end, separated)

    window = jnp.array(_FIRST_WINDOW / _WIDENING)
    state = _Widening(window, jnp.array(True), Iterate.blank(start), jnp.array(False))
    state = jax.lax.while_loop(lambda state: state.too_narrow, widen, state)
    end = state.end
    mass = jax.nn.softmax(within(state.window) - end.point @ features)
    # At a boundary the dual flattens out, but the steps that drain the other nodes do not shrink.
    change = jnp.where(mass > 0, jnp.abs(end.step @ features), 0.0)
    flat = end.error <= _CONVERGED
    draining = flat & (mass @ change**3 > 0.1 * (mass @ change**2) + 1e-60)
    multipliers = (end.point + jnp.where(flat, end.move, 0.0)) @ basis
    noise = (jnp.abs(basis) @ rounding).max()
    if limit < jnp.inf:  # Otherwise there are no tails beyond the nodes.
        doubt = _NEGLIGIBLE / spreads + (noise + _CONVERGED) * jnp.abs(basis).sum(0)
        multipliers = _snap(multipliers, jnp.abs(multipliers) < doubt, gaps, mass)
    separated = state.separated & independent
    return Minimum(multipliers, end.value, mass, basis, noise, independent, separated, draining)


def _snap(multipliers: Array, idle: Array, gaps: Array, mass: Array) -> Array:
    """Zero the idle multipliers, and adjust the others to keep their own moments.

    One that should be 0, as the normal's fourth, would otherwise rule the far tails.
    """
    covariance = gaps * mass @ gaps.T
    free = jnp.where(idle[:, None] | idle, jnp.eye(len(idle)), covariance)
    change = solve(free, jnp.where(idle, 0.0, covariance @ (idle * multipliers)))
    return jnp.where(idle, 0.0, multipliers + jnp.where(jnp.isfinite(change), change, 0.0))
