"""The runner: random numbers, failures, stores and executors."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxpost as jp
from jaxpost.design import Custom, OneArm, TwoArm, load, simulate
from jaxpost.models import Binomial, Normal
from jaxpost.rules import Fixed, Radius

HISTORY = {"events": 30, "n": 100}


def z_test(cut=1.96):
    return Custom(
        lambda key, mean: mean + jax.random.normal(key),
        lambda z: {"claim": z > cut, "z": z, "failed": z < -1},
        width=32,
    )


def same(first, second):
    np.testing.assert_equal(first.values, second.values)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_failures_are_kept_and_counted():
    result = simulate(z_test(), 20_000, mean=[0.0, 2.0])
    value, se = result.power
    assert np.all(np.abs(value - special.ndtr([-1.96, 0.04])) < 4 * se)
    assert se == pytest.approx(np.sqrt(value * (1 - value) / 19_999))
    assert result.failed[0] / 20_000 == pytest.approx(special.ndtr(-1), abs=0.01)
    assert result.power_if_failures_claimed.value == pytest.approx(value + result.failed / 20_000)
    assert np.nanmax(np.abs(np.diff(result["z"], axis=0) - 2)) < 1e-12  # Shared random numbers.
    median = result.quantile("z", 0.5)
    assert median.se[1] == pytest.approx(1.2533 / np.sqrt(20_000), rel=0.25)
    assert list(result.summary()["failed"]) == list(result.failed)


@pytest.mark.parametrize(
    ("trial", "truth"),
    [
        (
            TwoArm(Binomial(), HISTORY, Radius(0.1), 40, 60),
            {"control": [0.3, 0.4], "treatment": 0.55},
        ),
        (
            OneArm(Binomial(), HISTORY, Fixed(0.5), 30, margin=0.4, direction="less"),
            {"value": jp.Beta(6, 14)},
        ),
        (
            TwoArm(Normal(1.0), {"mean": 0, "n": 50}, Fixed(0.5), 30, 30),
            {"control": 0.1, "treatment": 0.6},
        ),
    ],
)
def test_simulation_agrees_with_the_exact_answer(trial, truth):
    value, se = simulate(trial, 30_000, **truth).power
    assert np.all(np.abs(value - trial.power(**truth)) < 4 * se)


def test_an_improper_posterior_fails_its_own_trial_only():
    trial = TwoArm(Binomial(jp.Beta(0, 0)), HISTORY, Fixed(0.5), 10, 10)
    result = simulate(trial, 8000, control=0.3, treatment=0.9)
    assert result.failed / 8000 == pytest.approx(0.9**10, abs=0.02)
    assert not result["claim"][result["status"] != 0].any()
    assert result["claim"][result["status"] == 0].mean() > 0.95


def test_blocks_workers_and_the_count_change_no_trial(capsys):
    first = simulate(z_test(), 500, mean=1.0, progress=True)
    assert "500/500" in capsys.readouterr().err
    with futures.ThreadPoolExecutor(3) as threads:
        same(first, simulate(z_test(), 500, block=7, executor=threads, mean=1.0))
    np.testing.assert_equal(simulate(z_test(), 90, mean=1.0)["z"], first["z"][:90])
    assert not np.any(simulate(z_test(), 500, seed=1, mean=1.0)["z"] == first["z"])


def test_a_changed_closure_is_a_new_study():
    shift = np.zeros(3)
    trial = Custom(lambda key: jnp.sum(shift), lambda total: total > 1, width=1)
    assert simulate(trial, 2).power.value == 0
    shift = np.ones(3)
    assert simulate(trial, 2).power.value == 1


def test_a_store_mends_itself_and_refuses_other_studies(tmp_path):
    first = simulate(z_test(), 300, block=100, store=tmp_path, mean=1.0)
    blocks = sorted(tmp_path.glob("*.npz"))
    assert json.loads((tmp_path / "study.json").read_text())["version"] == 1
    np.testing.assert_equal(np.load(blocks[1], allow_pickle=False)["z"], first["z"][100:200])
    blocks[0].write_bytes(blocks[0].read_bytes()[:200])
    blocks[1].unlink()
    untouched = blocks[2].stat().st_ino
    same(first, simulate(z_test(), 300, block=17, store=tmp_path, mean=1.0))
    assert blocks[2].stat().st_ino == untouched
    before = contents(tmp_path)
    for trial, changes in [(z_test(2.0), {}), (z_test(), {"mean": 1.1}), (z_test(), {"seed": 1})]:
        with pytest.raises(jp.JaxpostError, match="different study"):
            simulate(trial, 300, store=tmp_path, **{"mean": 1.0} | changes)
    assert contents(tmp_path) == before
    (tmp_path / "study.json").unlink()
    with pytest.raises(jp.JaxpostError, match="no store"):
        simulate(z_test(), 300, store=tmp_path, mean=1.0)


def test_no_flipped_bit_changes_a_stored_trial(tmp_path):
    first = simulate(z_test(), 3, store=tmp_path, mean=1.0)
    (path,) = tmp_path.glob("*.npz")
    sound, damaged = path.read_bytes(), 0
    for bit in range(8 * len(sound)):
        path.write_bytes(
            (int.from_bytes(sound, "little") ^ 1 << bit).to_bytes(len(sound), "little")
        )
        found = load(tmp_path, skip_damaged=True)
        if found.finished:
            same(first, found)
        damaged += not found.finished
    assert damaged > 4 * len(sound)


@pytest.mark.parametrize("damage", ["hidden arrays", "compression", "lost array"])
def test_a_damaged_block_is_run_again(tmp_path, damage):
    first = simulate(z_test(), 200, block=100, store=tmp_path, mean=1.0)
    path = min(tmp_path.glob("*.npz"))
    content = bytearray(path.read_bytes())
    entry = content.rindex(b"status.npy") - 46  # In the archive's index.
    if damage == "lost array":
        np.savez(path, status=first["status"][:100])
    else:
        offset, value = {"hidden arrays": (33, 1), "compression": (10, 14)}[damage]
        content[entry + offset] = value
        path.write_bytes(content)
    same(first, simulate(z_test(), 200, store=tmp_path, mean=1.0))
    same(first, load(tmp_path))


@pytest.mark.parametrize("unit", [1e-6, 1.0])
def test_a_store_whose_estimates_differ_is_not_finished(tmp_path, unit):
    trial = Custom(jax.random.normal, lambda z: {"claim": z > 2, "error": unit * z}, width=32)
    simulate(trial, 64, block=32, store=tmp_path)
    as_other_software(tmp_path)
    kept, last = sorted(tmp_path.glob("*.npz"))
    last.unlink()
    with np.load(kept) as block:
        values = dict(block)
    np.savez(kept, **values | {"error": values["error"] + 0.01 * unit})
    with pytest.raises(jp.JaxpostError, match="does not repeat"):
        simulate(trial, 64, store=tmp_path)


def test_a_store_from_other_software_is_judged_by_its_trials(tmp_path):
    first = simulate(z_test(), 300, block=100, store=tmp_path, mean=[1.0, 2.0])
    manifest = json.loads((tmp_path / "study.json").read_text())
    del manifest["software"]
    (tmp_path / "study.json").write_text(json.dumps(manifest | {"fingerprint": "0" * 64}))
    min(tmp_path.glob("*.npz")).unlink()
    before = contents(tmp_path)
    for trial, mean in [(z_test(2.0), [1.0, 2.0]), (z_test(), [1.0, 2.01])]:
        with pytest.raises(jp.JaxpostError, match="different study"):
            simulate(trial, 300, store=tmp_path, mean=mean)
    assert contents(tmp_path) == before
    same(first, simulate(z_test(), 300, store=tmp_path, mean=[1.0, 2.0]))
    assert before.items() < contents(tmp_path).items()


def as_other_software(folder, **changes):
    manifest = json.loads((folder / "study.json").read_text())
    (folder / "study.json").write_text(json.dumps(manifest | {"software": "other"} | changes))


def test_a_matching_fingerprint_opens_old_trials_but_adds_none_unlike_them(tmp_path):
    simulate(z_test(), 300, block=100, store=tmp_path, mean=1.0)
    as_other_software(tmp_path)
    for path in tmp_path.glob("*.npz"):
        with np.load(path) as block:
            values = dict(block)
        np.savez(path, **values | {"z": values["z"] + 0.001})
    same(load(tmp_path), simulate(z_test(), 300, store=tmp_path, mean=1.0))
    max(tmp_path.glob("*.npz")).unlink()
    before = contents(tmp_path)
    with pytest.raises(jp.JaxpostError, match=r"holds this study.*design\.load"):
        simulate(z_test(), 300, store=tmp_path, mean=1.0)
    assert contents(tmp_path) == before


def test_a_scenario_that_other_software_never_began_belongs_to_the_call_that_does(tmp_path):
    simulate(z_test(), 100, block=100, store=tmp_path, mean=[1.0, 2.0])
    as_other_software(tmp_path)
    max(tmp_path.glob("*.npz")).unlink()
    result = simulate(z_test(), 100, store=tmp_path, mean=[1.0, 3.0])
    same(result, simulate(z_test(), 100, mean=[1.0, 3.0]))
    with pytest.raises(jp.JaxpostError, match="different study"):
        simulate(z_test(), 100, store=tmp_path, mean=[1.0, 2.0])


def wait_for_blocks(folder, count):
    deadline = time.monotonic() + 120
    while len(list(folder.glob("*.npz"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


STUDY = """
import sys, jaxpost as jp
history = {"events": 30, "n": 100}
trial = jp.design.OneArm(jp.models.Binomial(), history, jp.rules.Fixed(0.5), 30, margin=0.3)
assert not {"pandas", "rich", "matplotlib", "dask"} & set(sys.modules)
def run(store): return jp.design.simulate(trial, 20_000, block=100, store=store, value=0.5)
"""


def test_a_killed_study_resumes_to_the_same_result(tmp_path):
    with subprocess.Popen([sys.executable, "-c", STUDY + "run(sys.argv[1])", tmp_path]) as child:
        wait_for_blocks(tmp_path, 5)
        child.kill()
    assert len(list(tmp_path.glob("*.npz"))) < 200
    trial = OneArm(Binomial(), HISTORY, Fixed(0.5), 30, margin=0.3)
    same(simulate(trial, 20_000, store=tmp_path, value=0.5), simulate(trial, 20_000, value=0.5))


def test_dask_survives_the_death_of_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        victim, finished = min(client.run(os.getpid).values()), []

        def kill():
            wait_for_blocks(tmp_path, 3)
            os.kill(victim, signal.SIGKILL)
            finished.append(len(list(tmp_path.glob("*.npz"))))

        killer = threading.Thread(target=kill)
        killer.start()
        result = simulate(
            z_test(), 9600, block=32, store=tmp_path, executor=client.get_executor(), mean=1.0
        )
        killer.join()
    assert 3 <= finished[0] < 300
    same(result, simulate(z_test(), 9600, mean=1.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"trials": 10**7, "mean": [1, 2, 3]}, "over the limit"),
        ({"trials": 1, "mean": np.zeros(100_001)}, "limit is 100,000"),
        ({"seed": 0.5}, "whole"),
        ({"block": 0}, "block"),
        ({"executor": 4}, "Executor"),
        ({"mean": np.nan}, "NaN"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jp.JaxpostError, match=message):
        simulate(z_test(), **{"mean": 1.0} | options)


@pytest.mark.skipif(sys.platform == "win32", reason="There is no fork.")
def test_a_forking_pool_is_refused():
    pool = futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(jp.JaxpostError, match="spawn"):
        simulate(z_test(), executor=pool, mean=1.0)
