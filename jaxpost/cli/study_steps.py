"""Carry out a study file: check every step, and only then run them in order."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpost import design
from jaxpost.cli.running import located
from jaxpost.cli.study_file import DriftKeys, RangeKeys, SimulateKeys, StudyFile, StudyKeys
from jaxpost.design.arguments import probability, whole
from jaxpost.design.exact.trial import ExactTrial
from jaxpost.design.search.comparison import ALONE
from jaxpost.design.search.knob import knob_of
from jaxpost.design.search.sizing import LARGEST
from jaxpost.design.search.tuning import free_settings, keeps_cap
from jaxpost.design.simulation.run import Simulable, plan
from jaxpost.errors import JaxpostError

_EXACT_STEPS = ("sampling_priors", "calibrate", "optimize", "sample_size", "drift", "compare")
_CHOSEN = "chosen"
Tables = dict[str, pd.DataFrame]


def check(study: StudyFile) -> None:
    trial, keys = study.trial, study.keys
    with located(study.inputs[0]):
        if isinstance(trial, ExactTrial):
            _check_exact(study, trial)
        else:
            for name in (name for name in _EXACT_STEPS if name in keys.given()):
                raise JaxpostError(
                    f"{name}: This step needs a one-arm or a two-arm trial. Remove it."
                )
            with located("truth"):
                plan(trial, 1, study.truth)
        if step := keys.simulate:
            with located("simulate"):
                whole(step.seed, "seed", 0, 2**53)
                whole(1 if step.block is None else step.block, "block", 1)
                plan(trial, int(whole(step.trials, "trials", 1)), study.truth)


def simulates(study: StudyFile) -> bool:
    return study.keys.simulate is not None or not isinstance(study.trial, ExactTrial)


def _check_exact(study: StudyFile, trial: ExactTrial) -> None:
    keys = study.keys
    with located("truth"):
        trial.batch.point(study.truth)
    if study.sampling_priors is not None:
        with located("sampling_priors"):
            trial.batch.scenario(study.sampling_priors)
    for name, step in keys.given().items():
        if isinstance(step, RangeKeys):
            with located(name):
                trial.batch.only(name).search_range(**_range_of(step))
    if optimize := keys.optimize:
        with located("optimize"):
            probability(optimize.cap, "cap")
            free_settings(trial, optimize.settings)
    if calibrate := keys.calibrate:
        with located("calibrate"):
            probability(calibrate.cap, "cap")
            knob_of(trial, calibrate.setting)
    if size := keys.sample_size:
        with located("sample_size"):
            probability(size.power, "power")
            whole(1 if size.up_to is None else size.up_to, "up_to", 1, LARGEST)
    if keys.drift:
        with located("drift"):
            trial.batch.drifted(_drifts(keys.drift))
    for label, rule in study.compared.items():
        with located("compare"):
            if label in (_CHOSEN, ALONE):
                raise JaxpostError(f"The table has its own row {label!r}. Rename that rule.")
            trial.replace(rule=rule).batch.only("compare")


def exact_steps(
    study: StudyFile, say: Callable[[str], None]
) -> tuple[ExactTrial | Simulable, Tables]:
    """The design that the steps arrive at, and their tables."""
    if not isinstance(study.trial, ExactTrial):
        return study.trial, {}
    # The checks have matched the trial's kind to the steps and to the names of its true values.
    trial: Any = study.trial
    keys, truth, tables = study.keys, study.truth, {}
    if keys.optimize:
        say("Optimizing")
        trial = design.optimize(trial, **keys.optimize.given(), **truth).trial
    if keys.sample_size:
        say("Searching the sample sizes")
        options = keys.sample_size.given() | _cap(trial, keys)
        size = design.sample_size(trial, **options, **(study.sampling_priors or truth))
        names = ("first", "stable", "checked_to", "total", "saved")
        tables["sample_size"] = pd.DataFrame([{name: getattr(size, name) for name in names}])
        trial = size.trial
    elif keys.calibrate:
        say("Calibrating")
        trial = design.calibrate(trial, **keys.calibrate.given()).trial
    say("Computing the operating characteristics")
    tables["design"] = pd.DataFrame([_describe(trial, study)])
    if keys.drift:
        effect = {"effect": truth["treatment"] - truth["control"]} if "control" in truth else {}
        tables["drift"] = trial.against_drift(_drifts(keys.drift), **effect)
    if keys.compare:
        say("Comparing the rules")
        rules = ({_CHOSEN: trial.rule} if trial.rule else {}) | study.compared
        table = design.compare(trial, rules, **_range_of(keys.compare), **truth)
        tables["compare"] = table.reset_index()
    return trial, tables


def simulation_step(
    study: StudyFile,
    trial: ExactTrial | Simulable,
    *,
    store: Path | None,
    executor: Executor | None,
) -> Tables:
    options = (study.keys.simulate or SimulateKeys()).given()
    result = design.simulate(trial, **options, store=store, executor=executor, **study.truth)
    given = dict(_flat(study.truth)) | study.keys.trial.given()
    if not isinstance(study.keys.historical, list):  # Then a rule's list is a sweep.
        given = (study.keys.rule or {}) | given
    shape = np.shape(result.failed)
    varied = {
        name: np.broadcast_to(value, shape).ravel()
        for name, value in given.items()
        if name not in ("arms", "follow_up") and isinstance(value, list)
    }
    summary = result.summary().assign(seed=result.seed)
    columns = {f"true {name}" if name in summary else name: x for name, x in varied.items()}
    return {"simulation": pd.concat([pd.DataFrame(columns, summary.index), summary], axis=1)}


def _range_of(step: RangeKeys) -> dict[str, Any]:
    return {"drift": step.drift, "between": step.between}


def _cap(trial: ExactTrial, keys: StudyKeys) -> dict[str, Any]:
    """The cap of an earlier step, which a new size would otherwise break."""
    if keys.calibrate:
        return keys.calibrate.given()
    if keys.optimize is None:
        return {}
    free = free_settings(trial, keys.optimize.settings)
    return keys.optimize.given(but="settings") | {"setting": keeps_cap(free)}


def _describe(trial: "design.OneArm | design.TwoArm", study: StudyFile) -> dict[str, object]:
    keys, truth, decision = study.keys, study.truth, trial.batch.members[0].decision
    ranged = keys.calibrate or keys.optimize or keys.compare or RangeKeys()
    worst = trial.worst_type_one_error(**_range_of(ranged))
    row: dict[str, object] = {name: int(getattr(trial, name)) for name in trial.size_names}
    row |= {
        "rule": repr(trial.rule) if trial.historical else "no history",
        "threshold": decision.threshold,
        "margin": decision.hypothesis.margin,
        "direction": trial.direction,
    }
    row |= truth | trial.characteristics(**truth)._asdict()
    if study.sampling_priors is not None:
        row["assurance"] = trial.assurance(**study.sampling_priors)
    row["type_one_error"] = trial.type_one_error(*[truth["control"]] if "control" in truth else [])
    names = ("worst_type_one_error", "worst_at", "searched_from", "searched_to")
    return row | dict(zip(names, worst, strict=True))


def _drifts(step: DriftKeys) -> np.ndarray:
    if not -np.inf < step.low < step.high < np.inf:
        raise JaxpostError("low must be a finite number below high.")
    drifts = np.linspace(step.low, step.high, int(whole(step.points, "points", 2, 1001)))
    return np.where(np.abs(drifts) < 1e-12 * np.ptp(drifts), 0.0, drifts)


def _flat(tree: Mapping[str, object], lead: str = "") -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, "" if name == "coefficients" else f"{name} ")
        else:
            yield lead + name, list(map(float, value)) if isinstance(value, list) else value
