"""Any rule from its name and its declared settings, for `jaxpost fit` and for study files."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import get_args

import numpy as np

from jaxpost.cli import values
from jaxpost.cli.groups import option_of
from jaxpost.cli.options import RULES, Alias, RuleOptions
from jaxpost.cli.running import located
from jaxpost.cli.schema import Listed, Number, Numbers, read, read_keys
from jaxpost.errors import JaxpostError
from jaxpost.rules.rule import KNOWN, Rule
from jaxpost.rules.settings import Setting
from jaxpost.tables.spelling import fold, show

_DENSITIES = ("density", "prior")
_BY_AXES = (Number, Numbers, Number | Listed[Numbers])


@dataclasses.dataclass
class _Wanted:
    """A rule as the user wrote it."""

    kind: type[Rule]
    settings: dict[str, object]
    where: str
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each setting that a short option gave, that option."""

    def make(self, *, sweeps: bool) -> Rule:
        declared = self.kind.settings
        types = {name: _type_of(x, sweeps=sweeps) for name, x in declared.items()}
        given = read_keys(types, self.settings, self.where)
        arguments = {}
        for name, setting in declared.items():
            if (value := given.get(name)) is not None:
                where = self.options.get(name, f"{self.where}.{name}")
                arguments[name] = (
                    values.density(value, where) if setting.kind in _DENSITIES else value
                )
            elif setting.required:
                how = f" Write '{self.kind.name}({name}=VALUE)'." * sweeps
                raise JaxpostError(f"{self.where} needs {show(name)}: {setting.help}.{how}")
        with located(self.source):
            rule = self.kind(**arguments)
            rule.check()
        return rule

    @property
    def source(self) -> str:
        """What to blame for a value that the rule refuses."""
        by_name = len(self.settings) > len(self.options) or not self.options
        return ", ".join([self.where] * by_name + list(self.options.values()))


def rule_of(table: object, where: str) -> Rule:
    """From a study file's table, whose `kind` is the rule's name."""
    settings = dict(read(dict[str, object], table, where))
    name = read(str, settings.pop("kind"), f"{where}.kind") if "kind" in settings else None
    return _Wanted(_named(name, f"{where}.kind"), settings, where).make(sweeps=False)


def rules_of(options: RuleOptions, studies: int) -> tuple[list[Rule], int]:
    """The rules in order, and how many members were put before the first one's own."""
    wanted = _wanted(options, studies)
    rules = [x.make(sweeps=True) for x in wanted]
    for rule, x in zip(rules, wanted, strict=True):
        with located(x.source):
            _check_against(rule, x.settings, studies)
    first, lead = _with_ends(rules[0], wanted[0].settings)
    return [first, *rules[1:]], lead


def _named(name: str | None, where: str) -> type[Rule]:
    known = sorted((x for x in KNOWN.values() if not inspect.isabstract(x)), key=_place)
    return KNOWN[values.choice(name, [x.name for x in known], where)]


def _place(kind: type[Rule]) -> int:
    return (*RULES, kind.name).index(kind.name)


def _type_of(setting: Setting, *, sweeps: bool) -> object:
    """A study file holds one design, so a list there can only be of the studies' values."""
    if setting.kind in _DENSITIES:
        return str
    numbers = _BY_AXES[setting.per_study + sweeps]
    return numbers if setting.kind == "number" else numbers | str


def _wanted(options: RuleOptions, studies: int) -> list[_Wanted]:
    """A short option fills in each `--rule` of its rule's name, or else adds one."""
    wanted: list[_Wanted] = []

    def add(name: str, settings: dict[str, object]) -> None:
        kind = _named(name, "--rule")
        if (new := _Wanted(kind, settings, f"--rule {kind.name}")) not in wanted:
            wanted.append(new)

    for text in options.rule or ():
        add(*values.call(text, "--rule"))
    for (name, setting), option, value in _aliases(options, studies):
        if not any(x.kind.name == name for x in wanted):
            add(name, {})
        for x in (x for x in wanted if x.kind.name == name):
            if setting in x.settings:
                raise JaxpostError(f"{option} and {x.where} both give {setting}. Give it once.")
            x.settings[setting], x.options[setting] = value, option
    if not wanted:
        add(RULES[0], {})
    return sorted(wanted, key=lambda x: _place(x.kind))


def _aliases(options: RuleOptions, studies: int) -> Iterator[tuple[Alias, str, object]]:
    """Each short option that was given, with its value as `--rule` would have it."""
    given = options.given(but="rule")
    if fold(given.get("center")) == "pooled":
        given.setdefault("target", "current")
    for key, value in given.items():
        alias, option = get_args(RuleOptions.__annotations__[key])[-1], option_of(key)
        setting = KNOWN[alias.rule].settings[alias.setting]
        if setting.kind == "word or number":
            word = values.word_or_numbers(value, option)
            value = word if isinstance(word, str) else _weights(value, option, studies)
        elif setting.kind == "number" and setting.per_study:
            value = [_weights(text, option, studies) for text in value]
        yield alias, option, value


def _weights(text: str, option: str, studies: int) -> float | list[float]:
    weights = values.numbers(text, option)
    if len(weights) not in (1, studies):
        raise JaxpostError(
            f"{option} {text} has {len(weights)} weights for {studies} historical "
            f"{'study' if studies == 1 else 'studies'}. Give one in all or one for each, with a "
            "point for decimals; to compare weights, repeat --a0."
        )
    return np.broadcast_to(weights, studies).tolist() if studies > 1 else weights[0]


def _check_against(rule: Rule, given: Mapping[str, object], studies: int) -> None:
    """Refuse what a report could not show, or what the library would explain in Python's terms."""
    if (walk := rule.walk) and repr(walk.center) == repr(walk.target):
        raise JaxpostError("The center and the target are the same, which leaves no path.")
    for name, value in given.items():
        count = np.shape(value)[-1] if isinstance(value, list) else 1
        if rule.settings[name].per_study and studies > 1 and count not in (1, studies):
            raise JaxpostError(
                f"{name} has {count} values for {studies} historical studies. Give one in all "
                f"or one for each. To compare values, nest them, as in {name}=[[0.2], [0.5]]."
            )


def _with_ends(rule: Rule, given: Mapping[str, object]) -> tuple[Rule, int]:
    """With a path's ends in the same batch, one compiled program gives the whole comparison."""
    swept = [rule.settings[name] for name in given if rule.settings[name].swept]
    if rule.walk is None or len(swept) != 1:
        return rule, 0
    (setting,) = swept
    members = np.append([setting.low, setting.high], getattr(rule, setting.name))
    return rule.replace(**{setting.name: members}), 2
