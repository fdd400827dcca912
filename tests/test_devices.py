"""Several devices and several threads give the answers of one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd

import jaxpost as jp

ON_THREE_DEVICES = """
import jax, numpy as np, jaxpost as jp
from jaxpost.runtime import batching

shared = []
spread = batching.spread
batching.spread = lambda *given: shared.append(1) or spread(*given)
rng = np.random.default_rng(0)
count = 100_001
pairs = [jp.Normal(rng.normal(size=count), rng.uniform(0.5, 2, count)) for _ in range(2)]
x = np.linspace(-12, 12, 2001)
grids = jp.Grid(x, -(x**2)), jp.Grid(x, -np.abs(x - 1) * 3)
fraction = rng.random(count)


def answers():
    on_grid = jp.solve(*grids, fraction=fraction)
    return jp.solve(*pairs, fraction=fraction).eta, on_grid.eta, on_grid.posterior.mean


with jax.default_device(jax.devices()[1]):
    alone = answers()
assert not shared
np.testing.assert_allclose(answers(), alone, rtol=0, atol=1e-12)
assert len(shared) >= 3

# Batched linear algebra on several CPU devices must not hang.
g, h = (jp.MultivariateNormal(np.full(4, k), np.eye(4) + k) for k in (0.0, 1.0))
assert np.isfinite(jp.solve(g, h, fraction=fraction[:40_000]).posterior.mean).all()

# A caller's own jit may be given arrays that are already sharded.
jax.config.update("jax_enable_x64", True)
r, sharding = fraction[:300], jax.NamedSharding(jax.make_mesh((3,), ("i",)), jax.P("i"))
eta = lambda r: jp.solve(jp.Normal(0, 1), jp.Normal(1, 2), r).eta
np.testing.assert_allclose(jax.jit(eta)(jax.device_put(r, sharding)), eta(r), atol=1e-12)
"""


def test_sweeps_are_shared_among_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run(
        [sys.executable, "-c", ON_THREE_DEVICES], env=environment, check=True, timeout=300
    )


def test_threads_get_the_answers_of_one():
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.normal(size=(40, 3)), columns=list("yab")) for _ in range(2)]
    model = jp.models.Regression("y ~ a + b")
    path = jp.path(jp.Normal(0, 1), jp.Normal(2, 3))

    def work(seed):
        # Half of the threads have float64 on, which must not reach the others.
        with jax.enable_x64(seed % 2 == 0):
            r = np.random.default_rng(seed).uniform(0, 0.3, 3000)
            fit = jp.borrow(model, *frames, jp.rules.Radius(r))
            return np.column_stack([fit.a0, fit.posterior.mean, path.solve(r).eta])

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, range(24)))
    np.testing.assert_array_equal(together, list(map(work, range(24))))
