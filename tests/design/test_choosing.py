"""Sample size, calibration, tuning and comparison."""

import numpy as np
import pytest
from scipy import special

import jaxpost as jp
from jaxpost.design import Custom, OneArm, TwoArm, calibrate, compare, optimize, sample_size
from jaxpost.models import Binomial, Normal, Poisson
from jaxpost.rules import Fixed, Radius

DRIFT = (-0.1, 0.1)


def binary(rule=None, n_control=40, n_treatment=40):
    return TwoArm(Binomial(), {"events": 30, "n": 100}, rule or Radius(0.1), n_control, n_treatment)


def mean(rule):
    return TwoArm(Normal(1.0), {"mean": 0, "n": 100}, rule, 50, 50)


def test_power_is_saw_toothed():
    trial = OneArm(Binomial(), {"events": 6, "n": 20}, Fixed(0.5), n=[30, 31, 32, 33], margin=0.2)
    assert trial.power(0.4) == pytest.approx([0.823714, 0.754602, 0.795411, 0.831026], abs=1e-6)
    size = sample_size(trial.replace(n=1), 0.8, value=0.4, up_to=399)
    assert (size.first, size.stable, size.checked_to) == (30, 33, 399)
    assert size.trial.type_one_error() == pytest.approx(0.050837, abs=1e-6)
    alone = sample_size(OneArm(Binomial(), None, None, 1, margin=0.2), 0.8, value=0.4)
    assert size.saved == alone.stable - 33


@pytest.mark.parametrize("seed", range(4))
def test_skipping_sizes_changes_no_answer(seed):
    rng = np.random.default_rng(seed)
    margin, power = rng.uniform(0.02, 0.6), rng.uniform(0.5, 0.95)
    trial = OneArm(Binomial(), {"events": 12, "n": 40}, Fixed(rng.random()), 1, margin=margin)
    quick = sample_size(trial, power, value=margin + 0.1)
    full = sample_size(trial, power, value=margin + 0.1, up_to=quick.checked_to)
    assert (quick.first, quick.stable) == (full.first, full.stable)


def test_the_size_of_a_z_test():
    size = sample_size(TwoArm(Normal(1.0), None, None, 1, 1), 0.9, control=0.0, treatment=0.1)
    assert size.first == size.stable == np.ceil(200 * special.ndtri([0.975, 0.9]).sum() ** 2)
    assert (size.total, size.saved) == (2 * size.stable, 0)


def test_a_size_that_keeps_both_the_power_and_the_cap():
    truth = {"control": 0.3, "treatment": 0.65}
    trial = sample_size(binary(None, 20, 40), cap=0.05, drift=DRIFT, **truth).trial
    assert trial.n_control == np.ceil(trial.n_treatment / 2)
    assert trial.power(**truth) >= 0.8 and trial.worst_type_one_error(drift=DRIFT).error <= 0.05


def test_other_sizes_and_data_compile_nothing(compilations):
    def plan(n, events):
        trial = binary(None, n, n + 7).replace(historical={"events": events, "n": 3 * n})
        trial.characteristics(0.3, 0.5)
        sample_size(trial, control=0.3, treatment=0.7)
        mean(Radius(0.1)).replace(n_control=n).power(0.0, 0.4)

    plan(20, 18)
    compilations.clear()
    for n in (33, 250, 900):
        plan(n, n)
    assert not compilations


def test_under_a_cap_no_borrowing_has_its_own_threshold():
    size = sample_size(mean(Fixed(0.5)), cap=0.025, drift=(-0.5, 0.5), control=0.0, treatment=1.0)
    z_test = 2 * np.ceil(2 * special.ndtri([0.975, 0.8]).sum() ** 2)
    assert size.saved == z_test - size.total < 0


@pytest.mark.parametrize("task", [sample_size, calibrate, compare, optimize])
def test_a_simulated_trial_is_pointed_to_simulate(task):
    truth = {} if task is calibrate else {"control": 0.3, "treatment": 0.5}
    with pytest.raises(jp.JaxpostError, match="`simulate`"):
        task(Custom(lambda key: key, lambda _: {"claim": True}), **truth)


def test_the_threshold_of_a_fixed_weight_has_a_formula():
    # The control estimate is the average of history's 0 and the arm's own mean.
    z = (0.05 + special.ndtri(0.975) * np.sqrt(1 / 50 + 1 / 200)) / np.sqrt(1 / 50 + 1 / 100)
    found = calibrate(mean(Fixed(0.5)), "threshold", 0.025, drift=DRIFT)
    assert found.value == pytest.approx(special.ndtr(z), abs=1e-6)
    assert found.worst.at == pytest.approx(0.1) and found.worst.error <= 0.025


@pytest.mark.parametrize(("rule", "setting"), [(Radius, "radius"), (Fixed, "a0")])
def test_a_little_more_borrowing_would_break_the_cap(rule, setting):
    found = calibrate(binary(rule(0.5)), setting, 0.05, drift=DRIFT)
    beyond = binary(rule(found.value * 1.0001)).worst_type_one_error(drift=DRIFT)
    assert found.worst.error <= 0.05 < beyond.error


def test_a_slightly_lower_threshold_would_break_the_cap():
    drift = -0.2, 0.3
    found = calibrate(binary(None, 70, 55), cap=0.03, drift=drift)
    pair = found.trial.replace(threshold=[found.value, found.value - 2e-7])
    kept, broken = pair.worst_type_one_error(drift=drift).error
    assert found.worst.error == kept <= 0.03 < broken


def test_a_cap_that_never_binds_or_cannot_be_kept():
    assert calibrate(binary(), "radius", 0.5, drift=(-0.01, 0.01)).value == np.inf
    with pytest.raises(jp.JaxpostError, match="No radius keeps"):
        calibrate(binary(), "radius", 0.001)


def test_borrowing_gains_nothing_at_the_same_worst_error():
    table = compare(mean(Radius(0.1)), {"radius": Radius(0.1)}, control=0.0, treatment=0.5)
    row = table.loc["radius"]
    z_test = special.ndtr(2.5 + special.ndtri(row["worst_type_one_error"]))
    assert row["matched_power"] == pytest.approx(z_test, abs=1e-5)
    assert table.loc["no borrowing", "power"] < row["power"] < row["matched_power"]


def test_tuning_finds_the_best_of_a_grid():
    truth, trial = {"control": 0.0, "treatment": 0.5}, mean(Radius(0.001))
    best = optimize(trial, cap=0.05, drift=(-0.05, 0.05), **truth)
    assert best.worst.error <= 0.05 and best.trial.n_control + best.trial.n_treatment == 100
    grid = [
        trial.replace(rule=Radius(r), n_control=n, n_treatment=100 - n)
        for r in (0.01, 0.3, 10.0)
        for n in (12, 25, 50)
    ]
    powers = [calibrate(x, cap=0.05, drift=(-0.05, 0.05)).trial.power(**truth) for x in grid]
    assert best.power > max(powers) - 0.002


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample_size(binary(), control=0.3, treatment=0.3), "cannot stay above"),
        (lambda: sample_size(binary(), control=0.3, treatment=0.35, up_to=5), "short of"),
        (lambda: sample_size(binary(), control=0.3), "control, treatment"),
        (lambda: sample_size(binary(n_control=[5, 6]), control=0.3, treatment=0.5), "one design"),
        (lambda: sample_size(binary(), setting="bogus", control=0.3, treatment=0.5), "'bogus'"),
        (lambda: sample_size(binary(), setting="radius", control=0.3, treatment=0.5), "cap too"),
        (lambda: OneArm(Binomial(), None, None, 30), "null value"),
        (lambda: OneArm(Poisson(), None, None, 30, margin=-0.1), "null value"),
        (lambda: binary().against_drift([0, 0.1], effect=[0.1, 0.2, 0.3]), "one number"),
        (lambda: calibrate(binary(Fixed(0.5)), "radius"), "Cannot calibrate"),
        (lambda: calibrate(binary(), drift=(0.1, -0.1)), "pair"),
        (lambda: calibrate(binary().replace(historical=None), drift=DRIFT), "Without history"),
        (lambda: optimize(binary(), ["allocation"], control=0.3, treatment=0.5), "alone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jp.JaxpostError, match=message):
        call()
