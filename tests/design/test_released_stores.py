"""A store that version 0.1.0 wrote opens whole, and resumes with the trials that it would have."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpost as jp

# JAX's Poisson draws differ from one version to another.
STORE = Path(__file__).parent / "stores" / "jax-{}.{}".format(*jax.__version_info__)


def simulate(store, effect=0.1):
    age = np.arange(60) % 7 - 3.0
    trial = jp.design.RegressionTrial(
        jp.models.Regression("y ~ treat + age", "poisson"),
        {"age": age, "y": 10.0 + np.arange(60) % 9},
        jp.rules.Fixed(0.5),
        20,
        20,
        decision="wald",
    )
    truth = {"Intercept": 2.6, "treat": effect, "age": 0.02}
    return jp.design.simulate(trial, 20, block=10, store=store, coefficients=truth)


@pytest.mark.skipif(not STORE.exists(), reason="no store was written with this version of JAX")
def test_a_released_store_resumes(tmp_path):
    store, name = shutil.copytree(STORE, tmp_path / "store"), "block-00000-000000010.npz"
    (store / name).unlink()
    with pytest.raises(jp.JaxpostError, match="different study"):
        simulate(store, 0.2)
    simulate(store)
    with np.load(STORE / name) as written, np.load(store / name) as resumed:
        assert written.keys() == resumed.keys()
        for key in written:
            np.testing.assert_allclose(resumed[key], written[key], rtol=1e-6, atol=1e-9)
