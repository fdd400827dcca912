"""Gamma variates for a whole array at once. On a CPU, JAX's own are drawn one at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.numerics.tails import LogGamma
from jaxpost.runtime.autodiff import hold

# So few proposals are rejected that this many draws can share each further one.
_GROUP = 16


class _Proposals(NamedTuple):
    attempt: Array
    draws: Array
    """Infinite where the last proposal was rejected."""


def log_gamma_draws(key: Array, shape: Array, size: tuple[int, ...]) -> Array:
    """The logs of Gamma(shape, 1) draws, differentiable in the shape."""
    flat = jnp.broadcast_to(hold(shape), size).ravel()
    group = min(max(len(flat), 1), _GROUP)
    shapes = jnp.pad(flat, (0, -len(flat) % group), constant_values=1.0).reshape(group, -1)
    rows, columns = jnp.arange(group)[:, None], jnp.arange(shapes.shape[1])

    def retry(state: _Proposals) -> _Proposals:
        attempt, draws = state
        # A column with no rejection points past its end, and is left alone.
        chosen = jnp.where(draws == jnp.inf, rows, group).min(0), columns
        proposals = _propose(jax.random.fold_in(key, attempt), shapes.at[chosen].get(mode="clip"))
        draws = draws.at[chosen].set(proposals, mode="drop", unique_indices=True)
        return _Proposals(attempt + 1, draws)

    first = _Proposals(jnp.array(1), _propose(jax.random.fold_in(key, 0), shapes))
    draws = jax.lax.while_loop(lambda state: jnp.any(state.draws == jnp.inf), retry, first).draws
    return LogGamma(shape).follow(draws.ravel()[: len(flat)].reshape(size))


def _propose(key: Array, shape: Array) -> Array:
    """Marsaglia and Tsang's method: a log draw, infinity if it is rejected, or NaN."""
    normal_key, uniform_key = jax.random.split(key)
    normal = jax.random.normal(normal_key, shape.shape)
    uniform = 1 - jax.random.uniform(uniform_key, shape.shape)
    small = shape < 1
    scale = shape + small - 1 / 3
    step = normal * jnp.sqrt(1 / (9 * scale))
    log_cube = 3 * jnp.log1p(step)
    margin = normal**2 / 2 + scale * (log_cube - step * (3 + step * (3 + step))) - jnp.log(uniform)
    # A small shape is drawn as that plus 1, times a power of a uniform. Given acceptance, the
    # margin is exponential, and so serves as minus that uniform's log.
    draw = jnp.log(scale) + log_cube - jnp.where(small, margin / shape, 0.0)
    return jnp.where((shape > 0) & (shape < jnp.inf), jnp.where(margin > 0, draw, jnp.inf), jnp.nan)
