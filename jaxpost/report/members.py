"""What a report calls each member of a fit, from what its rule declares."""

import collections
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.report.section import number
from jaxpost.rules.settings import Setting

SettingValue = float | list[float] | str


class Member(NamedTuple):
    """Which posterior a record is of."""

    borrowing: str
    """The label of its rule, or that of an extreme."""
    settings: dict[str, SettingValue]
    differs_in: dict[str, str]
    """The label of each setting that tells it from others of its rule, if r and a0 do not."""
    known_by: str | None = None
    """`"r"` or `"a0"`, if that is what its rule was given."""
    has_weights: bool = False
    rank: float = 0.0
    """It grows with the borrowing, among the members of one fit."""

    @property
    def is_extreme(self) -> bool:
        return self is NONE or self is FULL

    def qualified(self, name: str) -> str:
        """The name, followed by the settings that set this member apart."""
        own = (f"{label} = {shown(self.settings[key])}" for key, label in self.differs_in.items())
        return f"{name} ({', '.join(own)})" if self.differs_in else name


NONE, FULL = Member("none", {}, {}), Member("full", {}, {})


def members_of(fits: Sequence[BaseFit]) -> list[list[Member]]:
    """Those of each fit, in C order. Two fits may have one rule with different settings."""
    columns = [
        {x.name: _values(fit, x) for x in fit.rule.settings.values() if _has(fit, x)}
        for fit in fits
    ]
    seen: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for fit, own in zip(fits, columns, strict=True):
        for name, setting in fit.rule.settings.items():
            if not (setting.swept and _known_by(fit)):
                seen[fit.rule.label, name] |= set(map(str, own.get(name, [None])))
    varied = {key for key, values in seen.items() if len(values) > 1}
    return [_members(fit, own, varied) for fit, own in zip(fits, columns, strict=True)]


def rule_names(fits: Sequence[BaseFit]) -> list[str]:
    """The label of each fit's rule, with its first member's settings if another fit shares it."""
    labels = [fit.rule.label for fit in fits]
    if len(set(labels)) == len(labels):
        return labels
    return [
        members[0].qualified(label) if labels.count(label) > 1 else label
        for label, members in zip(labels, members_of(fits), strict=True)
    ]


def has_weights(fit: BaseFit) -> bool:
    return fit.choice.a0 is not None


def by_member(fit: BaseFit, values: ArrayLike, *event: int) -> list[Any]:
    """Values that broadcast to the fit's batch, as a list with an entry for each member."""
    return np.broadcast_to(values, np.shape(fit.status) + event).reshape(-1, *event).tolist()


def shown(value: SettingValue) -> str:
    return value if isinstance(value, str) else ", ".join(map(number, np.ravel(value)))


def _members(
    fit: BaseFit, columns: dict[str, list[SettingValue]], varied: set[tuple[str, str]]
) -> list[Member]:
    label, settings = fit.rule.label, fit.rule.settings
    differs_in = {name: settings[name].label for name in columns if (label, name) in varied}
    shared = differs_in, _known_by(fit), has_weights(fit)
    return [
        Member(label, {name: values[k] for name, values in columns.items()}, *shared, rank)
        for k, rank in enumerate(_ranks(fit, columns))
    ]


def _ranks(fit: BaseFit, columns: dict[str, list[SettingValue]]) -> list[float]:
    """The borrowed subjects, or else the first setting that says which way it borrows."""
    tunable = [fit.rule.settings[name] for name in columns if fit.rule.settings[name].borrows]
    if has_weights(fit) or not tunable:
        return by_member(fit, fit.borrowed)
    sign = 1 if tunable[0].borrows == "more" else -1
    return [sign * np.sum(np.asarray(x, float)) for x in columns[tunable[0].name]]


def _known_by(fit: BaseFit) -> str | None:
    """A rule with nothing to describe says that the tables show its settings."""
    if fit.solution is not None:
        return "r"
    return "a0" if has_weights(fit) and fit.rule.describe() is None else None


def _has(fit: BaseFit, setting: Setting) -> bool:
    return getattr(fit.rule, setting.name) is not None


def _values(fit: BaseFit, setting: Setting) -> list[SettingValue]:
    value, studies, batch = getattr(fit.rule, setting.name), fit.studies, np.shape(fit.status)
    if setting.kind == "number":
        each = [len(studies.historical)] * (setting.per_study and studies.listed)
        return by_member(fit, value, *each)
    if not setting.batch_shape(value, studies):
        return [_plain(setting, value)] * np.size(fit.status)
    return [_plain(setting, setting.member(value, studies, batch, k)) for k in np.ndindex(batch)]


def _plain(setting: Setting, value: object) -> SettingValue:
    """A density or a word as text. A rule may hold a word or a number in a class of its own."""
    text = str(value).strip("'")
    if setting.kind == "word or number" and re.search(r"\d", text) and not isinstance(value, str):
        return np.asarray(jax.tree.leaves(value)[0]).tolist()
    return text
