"""Read a design study from TOML. It is data: each key has a type, and nothing is evaluated."""

import dataclasses
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxpost import design, models
from jaxpost.cli import values
from jaxpost.cli.models import check_arguments, model_of
from jaxpost.cli.options import MODELS, ModelKeys
from jaxpost.cli.rules import rule_of
from jaxpost.cli.running import located
from jaxpost.cli.schema import Keys, Label, Listed, Number, Numbers, read, read_keys
from jaxpost.design.exact.trial import ExactTrial
from jaxpost.design.simulation.run import Simulable
from jaxpost.errors import JaxpostError
from jaxpost.models.model import StudyData
from jaxpost.models.summary import SummaryModel
from jaxpost.rules import Rule

_MAX_BYTES = 2**20
_MODELS = [name for name in (*MODELS, "regression") if name != "multinomial"]
_TRIALS = {
    "one-arm": "OneArm",
    "two-arm": "TwoArm",
    "regression": "RegressionTrial",
    "two-studies": "TwoStudies",
}

Open = dict[str, object]
"""A table whose keys depend on the model, the rule or the trial, and so are checked later."""


class DataFile(Keys, frozen=True):
    file: str
    sheet: Label | None = None
    decimal: str | None = None


class TrialKeys(Keys, frozen=True):
    """The arguments of every kind of trial."""

    kind: str | None = None
    n: Numbers | None = None
    n_control: Numbers | None = None
    n_treatment: Numbers | None = None
    n_historical: Numbers | None = None
    n_current: Numbers | None = None
    threshold: Number | None = None
    margin: Number | None = None
    direction: str | None = None
    sigma: Number | None = None
    exposure: Number | None = None
    treatment_prior: str | None = None
    treatment: str | None = None
    arms: Listed[Label] | None = None
    coefficient: str | None = None
    parameter: str | None = None
    covariates: str | DataFile | None = None
    decision: str | None = None
    follow_up: Numbers | None = None
    dropout: Number | None = None
    level: Number | None = None


class RangeKeys(Keys, frozen=True, kw_only=True):
    """Where the worst type I error is sought."""

    drift: Listed[Number] | None = None
    between: Listed[Number] | None = None


class OptimizeKeys(RangeKeys, frozen=True):
    cap: Number
    settings: Listed[str] | None = None


class CalibrateKeys(RangeKeys, frozen=True):
    cap: Number
    setting: str = "threshold"


class CompareKeys(RangeKeys, frozen=True):
    rules: Open | None = None


class SampleSizeKeys(Keys, frozen=True):
    power: Number = 0.8
    up_to: Number | None = None


class DriftKeys(Keys, frozen=True):
    low: Number
    high: Number
    points: Number = 21


class SimulateKeys(Keys, frozen=True):
    trials: Number = 10_000
    seed: Number = 0
    block: Number | None = None


class StudyKeys(Keys, frozen=True):
    model: ModelKeys
    trial: TrialKeys
    truth: Open
    title: str | None = None
    historical: Open | Listed[Open] | None = None
    rule: Open | None = None
    sampling_priors: Open | None = None
    optimize: OptimizeKeys | None = None
    calibrate: CalibrateKeys | None = None
    sample_size: SampleSizeKeys | None = None
    drift: DriftKeys | None = None
    compare: CompareKeys | None = None
    simulate: SimulateKeys | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyFile:
    """A file's tables, and the objects that they describe."""

    keys: StudyKeys
    title: str
    trial: ExactTrial | Simulable
    truth: dict[str, Any]
    sampling_priors: dict[str, Any] | None
    compared: dict[str, Rule]
    inputs: list[Path]
    """The file itself, and then those that it names."""


def read_study(path: Path) -> StudyFile:
    with located(path):
        keys, inputs = read(StudyKeys, _parse(path)), [path]
        rules = (keys.compare and keys.compare.rules) or {}
        priors = keys.sampling_priors
        return StudyFile(
            keys=keys,
            title=f"Design study: {path.name}" if keys.title is None else keys.title,
            trial=_trial(keys, inputs),
            truth=_truth(keys.truth, "truth"),
            sampling_priors=None if priors is None else _truth(priors, "sampling_priors"),
            compared={name: rule_of(x, f"compare.rules.{name}") for name, x in rules.items()},
            inputs=inputs,
        )


def _parse(path: Path) -> Open:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise JaxpostError("is over 1 MB, which is too large for a study file.")
        return tomllib.loads(content.decode("utf-8-sig"), parse_float=_unless_nan)
    except OSError as error:
        raise JaxpostError(f"cannot be read: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise JaxpostError(f"is not TOML in UTF-8: {error}") from None


def _unless_nan(text: str) -> float | str:
    """NaN stays text, so that no key takes it for a number."""
    return text if math.isnan(float(text)) else float(text)


def _truth(table: Mapping[str, object], where: str) -> Open:
    """Each value is numbers, a sampling prior, or a table of them."""
    truth: Open = {}
    for name, given in table.items():
        key = f"{where}.{name}"
        if isinstance(given, dict):
            truth[name] = _truth(given, key)
        elif isinstance(given, str):
            truth[name] = values.density(given, key)
        else:
            truth[name] = read(Numbers, given, key)
    return truth


def _trial(keys: StudyKeys, inputs: list[Path]) -> ExactTrial | Simulable:
    """The trial. Each file that it reads is added to the inputs."""
    model_name = values.choice(keys.model.kind, _MODELS, "model.kind")
    model = model_of(model_name, keys.model, "model.{}".format)
    name = values.choice(keys.trial.kind, _TRIALS, "trial.kind")
    rule = None if keys.rule is None else rule_of(keys.rule, "rule")
    arguments = keys.trial.given(but="kind") | {"model": model, "rule": rule}
    past = keys.historical
    if name == "two-studies":
        if past is not None:
            raise JaxpostError(
                "A two-studies trial simulates its own history. Remove [historical]."
            )
    elif isinstance(past, list):
        arguments["historical"] = [_study(x, model, inputs) for x in past]
    else:
        arguments["historical"] = past and _study(past, model, inputs)
    if rule is None and past is not None:
        raise JaxpostError("To say how much of [historical] is borrowed, add a [rule] table.")
    if rule is not None and rule.walk and rule.walk.length.ndim:
        raise JaxpostError("rule needs the key 'r' or 'fraction'. There is no default radius.")
    kind = getattr(design, _TRIALS[name])
    check_arguments(kind, arguments, f"a {name} trial", "trial.{}".format)
    if (prior := keys.trial.treatment_prior) is not None:
        arguments["treatment_prior"] = values.density(prior, "trial.treatment_prior")
    if (covariates := keys.trial.covariates) is not None:
        source = DataFile(covariates) if isinstance(covariates, str) else covariates
        arguments["covariates"] = _table(source, model, inputs, "trial.covariates")
    with located("trial"):
        trial = kind(**arguments)
    if isinstance(trial, ExactTrial) and trial.shape:
        raise JaxpostError(
            "rule and trial must make one design: one number for each size, and for a setting "
            "one in all or one for each [[historical]] study. To try several rules, list them in "
            "[compare]."
        )
    return trial


def _study(given: Open, model: models.Model, inputs: list[Path]) -> StudyData:
    if not isinstance(model, SummaryModel):
        return _table(read(DataFile, given, "historical"), model, inputs, "historical")
    return read_keys(
        dict.fromkeys(model.keys, Number), given, "historical", required=model.required
    )


def _table(source: DataFile, model: models.Model, inputs: list[Path], where: str) -> StudyData:
    from jaxpost.tables.files import read_table
    from jaxpost.tables.formula import columns_of

    if not isinstance(model, models.Regression):
        raise JaxpostError(f"{where} is only for a regression.")
    inputs.append(inputs[0].parent / source.file)
    return read_table(inputs[-1], columns_of(model.formula), **source.given(but="file"))
