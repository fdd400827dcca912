"""Past a limit, the refusal names it, and comes before the memory is taken."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxpost as jp

NORMAL = jp.Normal(0, 1)
AXIS = np.arange(10_000.0)
PEOPLE = pd.DataFrame({"y": AXIS % 2, "id": [f"p{k}" for k in range(10_000)], "x": AXIS % 300})


def vast(*shape):
    return np.broadcast_to(0.5, shape)


def regression(formula, table, family="gaussian", **options):
    return jp.borrow(jp.models.Regression(formula, family, **options), None, table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.solve(NORMAL, NORMAL, vast(10**5, 10**5)), "r has 10,000,000,000 numbers"),
        (lambda: jp.solve(jp.Normal(vast(10**5, 1), 1), NORMAL, vast(10**5)), "0 members"),
        (lambda: jp.Normal(vast(10**5, 1), vast(10**5)), "10,000,000,000 members"),
        (lambda: jp.Normal(vast(10**5), 1).cdf(vast(10**5, 1)), "10,000,000,000 members"),
        (lambda: NORMAL.sample(jax.random.key(0), 10**11), "sample has 100,000,000,000"),
        (lambda: jp.Grid((AXIS, AXIS), vast(10**4, 10**4)), "100,000,000 nodes"),
        (lambda: jp.kl(jp.Draws(vast(10**8), jnp.sin), NORMAL), "100,000,000 draws"),
        (lambda: jp.kl(*[jp.Density(jnp.sum, np.zeros(201))] * 2), "201 coordinates"),
        (lambda: regression("y ~ 1", {"y": vast(10**8)}), "100,000,000 rows"),
        (lambda: regression("y ~ x + id", PEOPLE), "widest term is id, has 10,001 columns"),
        (lambda: regression("y ~ C(x):C(id)", PEOPLE), "2,989,702 columns"),
        (lambda: regression("y ~ C(x)", PEOPLE[:900], "binomial"), "300 coordinates"),
        (
            lambda: regression("Surv(x, y) ~ 1", PEOPLE, "piecewise_exponential", breaks=AXIS),
            "10,000 coordinates",
        ),
    ],
)
def test_a_refusal_takes_little_memory(call, message):
    jp.models.Regression("y ~ x").encode({"imports come first": PEOPLE[:5]})
    tracemalloc.start()
    try:
        with pytest.raises(jp.JaxpostError, match=f"{message}.*the limit is"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
