"""Read a design study from TOML. It is data: each key has a type, and nothing is evaluated."""

import dataclasses
import inspect
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxpost import design, models, rules
from jaxpost.cli import values
from jaxpost.cli.options import MODELS, RULES
from jaxpost.design.exact.trial import ExactTrial
from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import show, suggest

_MAX_BYTES = 2**20
# A reader checks one value and converts it. Its second argument names the key for messages.
Reader = Callable[[Any, str], Any]


def _of_type(what: str, *kinds: type) -> Reader:
    def read(value: Any, where: str) -> Any:
        if type(value) not in kinds or value != value:
            raise JaxpostError(f"{where} must be {what}, not {value!r:.60}.")
        return value

    return read


number, text = _of_type("a number", int, float), _of_type("text in quotes", str)
label, table = _of_type("text or a number", str, int, float), _of_type("a table", dict)


def list_of(reader: Reader) -> Reader:
    def read(value: Any, where: str) -> list[Any]:
        if not _of_type("a list", list)(value, where):
            raise JaxpostError(f"{where} is an empty list. Fill it, or leave it out.")
        return [reader(item, where) for item in value]

    return read


def one_or_more(reader: Reader) -> Reader:
    return lambda value, where: (list_of(reader) if isinstance(value, list) else reader)(
        value, where
    )


def any_keys(reader: Reader) -> Reader:
    return lambda value, where: {
        k: reader(x, f"{where}.{k}") for k, x in table(value, where).items()
    }


def keys(*required: str, **readers: Reader) -> Reader:
    def read(value: Any, where: str) -> dict[str, Any]:
        for name in table(value, where):
            if name not in readers:
                raise JaxpostError(
                    f"{where or 'The file'} has an unknown key {show(name)}. "
                    f"{suggest(name, readers)}"
                )
        for name in required:
            if name not in value:
                raise JaxpostError(f"{where or 'The file'} needs the key {show(name)}.")
        return {name: readers[name](x, f"{where}.{name}".lstrip(".")) for name, x in value.items()}

    return read


def density(value: Any, where: str) -> Any:
    return values.density(text(value, where), where)


def word_or_numbers(value: Any, where: str) -> Any:
    return value if isinstance(value, str) else numbers(value, where)


def true_value(value: Any, where: str) -> Any:
    """Numbers, a sampling prior, or a table of them."""
    if isinstance(value, dict):
        return any_keys(true_value)(value, where)
    return density(value, where) if isinstance(value, str) else numbers(value, where)


def of_kind(kinds: Mapping[str, Callable[..., Any]], **readers: Reader) -> Reader:
    """A table whose `kind` picks a class, and whose other keys are that class's arguments."""

    def read(value: Any, where: str) -> Any:
        settings = dict(table(value, where))
        kind = text(settings.pop("kind", ""), f"{where}.kind")
        return construct(
            kinds[values.choice(kind, kinds, f"{where}.kind")], settings, where, readers
        )

    return read


def construct(
    make: Callable[..., Any], settings: Any, where: str, readers: Mapping[str, Reader], **known: Any
) -> Any:
    wanted = {k: x for k, x in inspect.signature(make).parameters.items() if k not in known}
    required = (name for name, x in wanted.items() if x.default is x.empty)
    arguments = keys(*required, **{k: readers[k] for k in wanted if k in readers})(settings, where)
    try:
        return make(**known, **arguments)
    except JaxpostError as error:
        raise JaxpostError(f"{where}: {error}") from None


numbers = one_or_more(number)
_model = of_kind(
    {
        name: getattr(models, name.title())
        for name in (*MODELS, "regression")
        if name != "multinomial"
    },
    **dict.fromkeys(["formula", "family", "weights"], text),
    **dict.fromkeys(["prior", "precision_prior"], density),
    sigma=word_or_numbers,
    control=any_keys(label),
    event=label,
    breaks=numbers,
    dropna=_of_type("true or false", bool),
)
_rule = of_kind(
    {name: getattr(rules, name.title().replace("-", "")) for name in RULES},
    **dict.fromkeys(["r", "fraction", "weight"], number),
    **dict.fromkeys(["center", "target"], word_or_numbers),
    **dict.fromkeys(["prior", "vague"], density),
    a0=numbers,
)
_TRIALS = {
    "one-arm": design.OneArm,
    "two-arm": design.TwoArm,
    "regression": design.RegressionTrial,
    "two-studies": design.TwoStudies,
}
_range = {"drift": list_of(number), "between": list_of(number)}
_file = keys(
    "model",
    "trial",
    "truth",
    title=text,
    model=_model,
    historical=one_or_more(table),
    rule=_rule,
    trial=table,
    truth=any_keys(true_value),
    sampling_priors=any_keys(true_value),
    calibrate=keys("cap", setting=text, cap=number, **_range),
    optimize=keys("cap", settings=list_of(text), cap=number, **_range),
    sample_size=keys(power=number, up_to=number),
    drift=keys("low", "high", low=number, high=number, points=number),
    compare=keys(rules=any_keys(_rule), **_range),
    simulate=keys(trials=number, seed=number, block=number),
)


@dataclasses.dataclass(frozen=True)
class StudyFile:
    title: str
    trial: Any
    settings: dict[str, Any]
    """Every table of the file, converted."""
    inputs: list[Path]


def read_study(path: Path) -> StudyFile:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise JaxpostError("is over 1 MB, which is too large for a study file.")
        return _build(_file(tomllib.loads(content.decode("utf-8-sig")), ""), path)
    except OSError as error:
        raise JaxpostError(f"{path}: cannot be read: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise JaxpostError(f"{path}: is not TOML in UTF-8: {error}") from None
    except JaxpostError as error:
        raise JaxpostError(f"{path}: {error}") from None


def _build(settings: dict[str, Any], path: Path) -> StudyFile:
    model, inputs = settings["model"], [path]

    def data_file(value: Any, where: str) -> Any:
        from jaxpost.tables.files import read_table
        from jaxpost.tables.formula import columns_of

        if not isinstance(model, models.Regression):
            raise JaxpostError(f"{where} is only for a regression.")
        given = value if isinstance(value, dict) else {"file": text(value, where)}
        options = keys("file", file=text, sheet=label, decimal=text)(given, where)
        inputs.append(path.parent / options.pop("file"))
        return read_table(inputs[-1], columns_of(model.formula), **options)

    def study(given: dict[str, Any]) -> Any:
        if isinstance(model, models.Regression):
            return data_file(given, "historical")
        return keys(*model.required, **dict.fromkeys(model.keys, number))(given, "historical")

    own = dict(settings["trial"])
    kind = values.choice(text(own.pop("kind", ""), "trial.kind"), _TRIALS, "trial.kind")
    known = {"model": model, "rule": settings.get("rule")}
    past = settings.get("historical")
    if kind != "two-studies":
        known["historical"] = (
            list(map(study, past)) if isinstance(past, list) else past and study(past)
        )
    elif past is not None:
        raise JaxpostError("A two-studies trial simulates its own history. Remove [historical].")
    rule = known["rule"]
    if rule is None and past is not None:
        raise JaxpostError("To say how much of [historical] is borrowed, add a [rule] table.")
    if rule is not None and rule.walk and rule.walk.length.ndim:
        raise JaxpostError("rule needs the key 'r' or 'fraction'. There is no default radius.")
    sizes = number if kind.endswith("arm") else numbers
    readers = {
        **dict.fromkeys(["n", "n_control", "n_treatment", "n_historical", "n_current"], sizes),
        **dict.fromkeys(["threshold", "margin", "sigma", "exposure", "dropout", "level"], number),
        **dict.fromkeys(["direction", "treatment", "coefficient", "decision", "parameter"], text),
        "treatment_prior": density,
        "arms": list_of(label),
        "follow_up": numbers,
        "covariates": data_file,
    }
    trial = construct(_TRIALS[kind], own, "trial", readers, **known)
    if isinstance(trial, ExactTrial) and trial.shape:
        raise JaxpostError(
            "rule must make one design, with one a0 in all or one for each [[historical]] study. "
            "To try several rules, list them in [compare]."
        )
    return StudyFile(settings.get("title", f"Design study: {path.name}"), trial, settings, inputs)
