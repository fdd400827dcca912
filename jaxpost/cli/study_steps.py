"""Carry out a study file: check every step, and only then run them in order."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxpost import design
from jaxpost.cli.study_file import StudyFile
from jaxpost.design.arguments import probability, whole
from jaxpost.design.exact.trial import ExactTrial
from jaxpost.design.search.comparison import ALONE
from jaxpost.design.search.knob import knob_of
from jaxpost.design.search.sizing import LARGEST
from jaxpost.design.search.tuning import free_settings, keeps_cap
from jaxpost.design.simulation.jobs import as_truth
from jaxpost.design.simulation.run import plan
from jaxpost.errors import JaxpostError

_EXACT_STEPS = ("sampling_priors", "calibrate", "optimize", "sample_size", "drift", "compare")
_CHOSEN = "chosen"
Tables = dict[str, pd.DataFrame]


def check(study: StudyFile) -> None:
    for name, settings in study.settings.items():
        try:
            _check_step(study, name, settings)
        except JaxpostError as error:
            raise JaxpostError(f"{study.inputs[0]}: {name}: {error}") from None


def simulates(study: StudyFile) -> bool:
    return "simulate" in study.settings or not isinstance(study.trial, ExactTrial)


def _check_step(study: StudyFile, name: str, settings: Any) -> None:
    trial, truth = study.trial, study.settings["truth"]
    if name == "simulate":
        whole(settings.get("seed", 0), "seed", 0, 2**53)
        whole(settings.get("block", 1), "block", 1)
        plan(trial, int(whole(settings.get("trials", 10_000), "trials", 1)), truth)
    elif not isinstance(trial, ExactTrial):
        if name in _EXACT_STEPS:
            raise JaxpostError("This step needs a one-arm or a two-arm trial. Remove it.")
        if name == "truth":
            plan(trial, 1, truth)
    elif name == "truth":
        trial.batch.point(truth)
    elif name == "sampling_priors":
        trial.batch.scenario(settings)
    elif name == "sample_size":
        probability(settings.get("power", 0.8), "power")
        whole(settings.get("up_to", 1), "up_to", 1, LARGEST)
    elif name == "drift":
        trial.batch.drifted(_drifts(settings))
    elif name in _EXACT_STEPS:
        trial.batch.only(name).search_range(settings.get("drift"), settings.get("between"))
        probability(settings.get("cap", 0.5), "cap")
        if name == "calibrate":
            knob_of(trial, settings.get("setting", "threshold"))
        if name == "optimize":
            free_settings(trial, settings.get("settings"))
        for label, rule in settings.get("rules", {}).items():
            if label in (_CHOSEN, ALONE):
                raise JaxpostError(f"The table has its own row {label!r}. Rename that rule.")
            trial.replace(rule=rule).batch.only(name)


def exact_steps(study: StudyFile, say: Callable[[str], None]) -> tuple[Any, Tables]:
    """The design that the steps arrive at, and their tables."""
    trial, settings, truth, tables = study.trial, study.settings, study.settings["truth"], {}
    if not isinstance(study.trial, ExactTrial):
        return trial, {}
    priors = settings.get("sampling_priors")
    if "optimize" in settings:
        say("Optimizing")
        trial = design.optimize(trial, **settings["optimize"], **truth).trial
    if "sample_size" in settings:
        say("Searching the sample sizes")
        options = settings["sample_size"] | _cap(trial, settings)
        size = design.sample_size(trial, **options, **(priors or truth))
        names = ("first", "stable", "checked_to", "total", "saved")
        tables["sample_size"] = pd.DataFrame([{name: getattr(size, name) for name in names}])
        trial = size.trial
    elif "calibrate" in settings:
        say("Calibrating")
        trial = design.calibrate(trial, **settings["calibrate"]).trial
    say("Computing the operating characteristics")
    tables["design"] = pd.DataFrame([_describe(trial, settings)])
    if "drift" in settings:
        effect = {"effect": truth["treatment"] - truth["control"]} if "control" in truth else {}
        tables["drift"] = trial.against_drift(_drifts(settings["drift"]), **effect)
    if "compare" in settings:
        say("Comparing the rules")
        options = dict(settings["compare"])
        rules = ({_CHOSEN: trial.rule} if trial.rule else {}) | options.pop("rules", {})
        tables["compare"] = design.compare(trial, rules, **options, **truth).reset_index()
    return trial, tables


def simulation_step(study: StudyFile, trial: Any, **where: Any) -> Tables:
    truth = study.settings["truth"]
    result = design.simulate(trial, **study.settings.get("simulate", {}), **where, **truth)
    given = dict(_flat(as_truth(truth, ""))) | dict(_flat(study.settings["trial"]))
    shape = np.shape(result.failed)
    varied = {
        name: np.broadcast_to(value, shape).ravel()
        for name, value in given.items()
        if name not in ("arms", "follow_up")
        and isinstance(value, list | np.ndarray)
        and np.ndim(value)
    }
    summary = result.summary().assign(seed=result.seed)
    columns = {f"true {name}" if name in summary else name: x for name, x in varied.items()}
    return {"simulation": pd.concat([pd.DataFrame(columns, summary.index), summary], axis=1)}


def _cap(trial: ExactTrial, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The cap of an earlier step, which a new size would otherwise break."""
    if "calibrate" in settings or "optimize" not in settings:
        return settings.get("calibrate", {})
    options = dict(settings["optimize"])
    free = free_settings(trial, options.pop("settings", None))
    return options | {"setting": keeps_cap(free)}


def _describe(trial: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    truth, rule, member = settings["truth"], trial.rule, trial.batch.members[0]
    ranged: Any = next(
        (settings[k] for k in ("calibrate", "optimize", "compare") if k in settings), {}
    )
    worst = trial.worst_type_one_error(drift=ranged.get("drift"), between=ranged.get("between"))
    row: dict[str, Any] = {name: int(getattr(trial, name)) for name in trial.size_names}
    row |= {
        "rule": repr(rule) if trial.historical else "no history",
        "threshold": member.decision.threshold,
    }
    row |= {"margin": member.margin, "direction": trial.direction} | truth
    row |= trial.characteristics(**truth)._asdict()
    if "sampling_priors" in settings:
        row["assurance"] = trial.assurance(**settings["sampling_priors"])
    row["type_one_error"] = trial.type_one_error(*[truth["control"]] if "control" in truth else [])
    names = ("worst_type_one_error", "worst_at", "searched_from", "searched_to")
    return row | dict(zip(names, worst, strict=True))


def _drifts(settings: Mapping[str, Any]) -> np.ndarray:
    if not -np.inf < settings["low"] < settings["high"] < np.inf:
        raise JaxpostError("low must be a finite number below high.")
    points = int(whole(settings.get("points", 21), "points", 2, 1001))
    drifts = np.linspace(settings["low"], settings["high"], points)
    return np.where(np.abs(drifts) < 1e-12 * np.ptp(drifts), 0.0, drifts)


def _flat(tree: Mapping[str, Any], lead: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, "" if name == "coefficients" else f"{name} ")
        else:
            yield lead + name, value
