"""A user's function compiles again exactly when it computes something else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats

from jaxpost.numerics.staging import stage


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (doubled(x), None), lambda _, cotangent: (2 * cotangent,))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, c: jnp.logaddexp(c * x, 1) + jax.nn.relu(x),
        lambda x, c: stats.t.logpdf(x, c) + special.log_ndtr(x),
        lambda x, c: jnp.linalg.solve(c * np.eye(2), x)[np.array([0, 1, 1])],
        lambda x, c: c * jax.lax.cond(x[0] > 0, jax.checkpoint(jnp.sin), doubled, x),
    ],
)
def test_new_values_give_the_same_program(fn):
    one, other = (stage(lambda x, c=c: fn(x, c), 2).program for c in (1.5, 2.5))
    assert one == other and hash(one) == hash(other)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, k: x**k,
        lambda x, k: x ** (k + 0.5),
        lambda x, k: x[k - 2],
        lambda x, k: x[0] - x[1] if k == 2 else x[1] - x[0],
        lambda x, k: jax.jit(lambda y: y * np.array([1.0, k]))(x),
        lambda x, k: jax.lax.scan(lambda total, y: (total * k + y, None), 0.0, x)[0],
    ],
)
def test_what_is_built_into_a_program_tells_it_apart(fn):
    one, other = (stage(lambda x, k=k: fn(x, k), 2).program for k in (2, 3))
    assert one != other
