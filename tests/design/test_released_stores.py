"""Stores that released versions wrote open whole, and never take trials unlike their own.

Version 0.1.0 wrote `jax-0.10` and `jax-0.12` with `counts`. Version 0.2.0 wrote the other two with
`logistic` and `assurance`, and the second then lost its last scenario and its middle one's start.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpost as jp
from jaxpost.design import load
from jaxpost.design.simulation.jobs import Job

STORES = Path(__file__).parent / "stores"
FINISHED, UNFINISHED = "0.2.0-finished", "0.2.0-unfinished"
AGE = np.arange(60) % 7 - 3.0


def counts(store, effect=0.1, n=20):
    model = jp.models.Regression("y ~ treat + age", "poisson")
    history = {"age": AGE, "y": 10.0 + np.arange(60) % 9}
    trial = jp.design.RegressionTrial(model, history, jp.rules.Fixed(0.5), n, n, decision="wald")
    truth = {"Intercept": 2.6, "treat": effect, "age": 0.02}
    return jp.design.simulate(trial, 20, block=10, store=store, coefficients=truth)


def logistic(store):
    model = jp.models.Regression("y ~ treat + age", "binomial")
    history = {"age": AGE, "y": np.arange(60) % 3 == 0}
    trial = jp.design.RegressionTrial(model, history, jp.rules.Fixed(0.5), [[9], [25]], 9)
    truth = {"Intercept": -0.7, "treat": [0.0, 2.0], "age": 0.1}
    return jp.design.simulate(trial, 20, seed=3, block=12, store=store, coefficients=truth)


def assurance(store):
    history, rule = {"events": 30, "n": 100}, jp.rules.Fixed(0.5)
    trial = jp.design.OneArm(jp.models.Binomial(), history, rule, 30, margin=[0.25, 0.3, 0.35])
    return jp.design.simulate(trial, 25, seed=3, block=10, store=store, value=jp.Beta(8, 8))


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(STORES / name, tmp_path / name)


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("name", sorted(path.name for path in STORES.iterdir()))
def test_load_gives_every_stored_trial_and_no_other(name, copy):
    store = copy(name)
    (store / "cut-short.partial").write_bytes(b"PK")
    before, result, count = contents(store), load(store), 0
    for path in store.glob("*.npz"):
        scenario, start = map(int, path.stem.split("-")[1:])
        with np.load(path) as block:
            assert sorted(block) == list(result.values)
            count += len(block["status"])
            for key, written in block.items():
                found = result[key].reshape(-1, result.trials)[scenario, start:][: len(written)]
                assert not np.ma.is_masked(found)
                np.testing.assert_array_equal(np.asarray(found), written, strict=True)
    assert result.finished.sum() == count > 0
    assert contents(store) == before


def test_load_gives_the_summaries_that_were_printed_then():
    result = load(STORES / FINISHED)
    assert (result.trials, result.seed, result.failed.tolist()) == (20, 3, [[0, 2], [0, 4]])
    assert result.power.value.tolist() == [[0.0, 0.75], [0.05, 0.5]]
    assert type(result["claim"]) is np.ndarray


def test_load_imports_nothing_heavy():
    program = "import sys, jaxpost as jp; repr(jp.design.load(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, STORES / FINISHED], text=True)
    assert {"jax", "scipy", "pandas", "numpy"} & set(loaded.split()) == {"numpy"}


def test_unfinished_trials_count_for_nothing():
    result = load(STORES / UNFINISHED)
    assert (result.trials, result.finished.tolist()) == (25, [25, 15, 0])
    assert "finished=[25 15  0]" in repr(result)
    own = {name: np.asarray(x)[1, 10:] for name, x in result.values.items()}
    alone, table = jp.design.Simulation(own, 3), result.summary()
    assert 0 < alone.power.value < 1
    assert table.iloc[1].to_dict() == pytest.approx(alone.summary().iloc[0].to_dict())
    assert np.array(result.quantile("error", 0.3))[:, 1] == pytest.approx(
        alone.quantile("error", 0.3)
    )
    assert result["claim"].mean(-1)[1] == alone.power.value
    assert table.iloc[2].dropna().to_dict() == {"trials": 0, "failed": 0}


def test_a_store_with_no_block_has_no_trial(tmp_path):
    shutil.copy(STORES / FINISHED / "study.json", tmp_path)
    assert load(tmp_path).summary().to_dict("list") == {"trials": [0] * 4, "failed": [0] * 4}


@pytest.mark.parametrize("damage", ["cut", "changed", "short", "array lost"])
def test_a_damaged_block_is_named_and_can_be_skipped(damage, copy):
    store = copy(FINISHED)
    path, whole = store / "block-00000-000000000.npz", load(store)
    data, block = path.read_bytes(), {name: x[0, 0, :12] for name, x in whole.values.items()}
    if damage == "cut":
        path.write_bytes(data[:200])
    elif damage == "changed":
        path.write_bytes(data.replace(block["error"].tobytes(), bytes(96)))
    elif damage == "short":
        np.savez(path, **{name: x[:5] for name, x in block.items()})
    else:
        np.savez(path, status=block["status"])
    with pytest.raises(jp.JaxpostError, match=f"damaged.*{path.name}.*skip_damaged=True"):
        load(store)
    rest = load(store, skip_damaged=True)
    assert rest.finished.tolist() == [[8, 20], [20, 20]]
    np.testing.assert_array_equal(rest["error"].compressed(), whole["error"].ravel()[12:])
    np.testing.assert_array_equal(rest.failed, whole.failed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "trials": None}, "format version 2.*Upgrade"),
        ({"format": "other"}, "no store"),
        ({"block": 0}, "damaged study.json"),
        ({"scenarios": 4}, "damaged study.json"),
        ({"seed": "3"}, "damaged study.json"),
        (None, "damaged study.json"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(change, message, copy):
    store = copy(UNFINISHED)
    text = (store / "study.json").read_text()
    (store / "study.json").write_text(json.dumps(json.loads(text) | change) if change else text[:9])
    before = contents(store)
    for call in (load, assurance):
        with pytest.raises(jp.JaxpostError, match=message):
            call(store)
    assert contents(store) == before


def test_load_refuses_what_is_no_store(tmp_path):
    for folder, message in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "has no study.json"),
        (STORES / FINISHED / "study.json", "not a directory"),
        (None, "takes the path"),
    ]:
        with pytest.raises(jp.JaxpostError, match=message):
            load(folder)
    assert not contents(tmp_path)


def test_a_finished_store_opens_through_its_call(copy):
    store = copy(FINISHED)
    before = contents(store)
    np.testing.assert_equal(logistic(store).values, load(store).values)
    assert contents(store) == before


def test_a_finished_store_whose_fingerprint_matches_runs_no_trial(copy, monkeypatch):
    store = copy(FINISHED)
    # A fingerprint covers the engine's settings, and those have changed since this release.
    written = json.loads((store / "study.json").read_text())["fingerprint"]
    monkeypatch.setattr("jaxpost.design.simulation.store.fingerprint", lambda jobs: written)
    monkeypatch.delattr(Job, "_groups")
    np.testing.assert_equal(logistic(store).values, load(store).values)


def test_an_unfinished_store_whose_draws_changed_is_refused(copy):
    store = copy(UNFINISHED)
    before = contents(store)
    with pytest.raises(jp.JaxpostError, match=r"jaxpost 0\.2\.0.*not repeat.*design\.load"):
        assurance(store)
    assert contents(store) == before


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="Spare rows change its Poisson draws.")
def test_an_unfinished_store_whose_trials_repeat_resumes(copy):
    store = copy("jax-0.12")
    (store / "block-00000-000000010.npz").unlink()
    with pytest.raises(jp.JaxpostError, match=r"different study.*design\.load"):
        counts(store, 0.2)
    resumed = counts(store)
    for name, written in load(STORES / "jax-0.12").values.items():
        np.testing.assert_allclose(resumed[name], written, rtol=1e-6, atol=1e-9)


def test_other_sizes_of_counts_compile_nothing(compilations):
    counts(None)
    compilations.clear()
    assert counts(None, n=60).failed == 0
    assert not compilations
