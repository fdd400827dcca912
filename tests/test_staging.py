"""A user's function compiles again exactly when it computes something else."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats

import jaxpost as jp
from jaxpost.runtime.staging import stage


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


def straight_through(slope, kind):
    """The identity, with a derivative that only its rule's closure knows."""
    fn = kind(lambda x: x)
    if kind is jax.custom_jvp:
        fn.defjvp(lambda primals, tangents: (fn(*primals), slope * tangents[0]))
    else:
        fn.defvjp(lambda x: (fn(x), None), lambda _, cotangent: (slope * cotangent,))
    return fn


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit])
@pytest.mark.usefixtures("x64")
def test_custom_rules_from_one_line_are_told_apart(kind, wrap):
    slope_of = jax.jit(lambda staged: jax.grad(lambda x: staged(x)[0])(jnp.ones(1)))
    staged = [stage(wrap(straight_through(slope, kind)), 1) for slope in (1.0, 5.0, 5.0)]
    assert [slope_of(one)[0] for one in staged] == [1, 5, 5]
    assert staged[1].program == staged[2].program


def student(theta, y):
    return stats.t.logpdf(y, 4, theta)


def test_a_fit_of_the_users_own_model_pickles():
    model = jp.models.Likelihood(student, 0.0)
    fit = jp.borrow(model, [0.5, 1.0, 2.5], [0.1, -0.4, 1.2], jp.rules.Fixed(0.5))
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.posterior.mean == fit.posterior.mean
    assert copy.log_predictive([0.3, 0.2, 1.0]) == fit.log_predictive([0.3, 0.2, 1.0])
    assert copy.refit(jp.rules.Fixed(1.0)).posterior.sd < fit.posterior.sd
