"""What a model needs to know of the text of a checked formula, and of its columns' names."""

import collections
import functools
import re
from collections.abc import Sequence

Margins = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
"""The columns of each product, with those of the terms that divide it."""

_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", re.DOTALL)


def split(text: str, separator: str) -> list[str]:
    """At a character, outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
    return [part.strip() for part in parts]


def outcome_arguments(formula: str, wrapper: str) -> list[str]:
    """Those of `cbind` or `Surv`, or none if the outcome is not such a call."""
    call = re.fullmatch(rf"{wrapper}\s*\((.*)\)", split(formula, "~")[0], re.DOTALL)
    arguments = split(call[1], ",") if call else []
    arguments.sort(key=lambda text: bool(re.match(r"event\s*=[^=]", text)))
    return [re.sub(r"^\w+\s*=(?!=)", "", text) for text in arguments]


def offsets(formula: str) -> list[str]:
    """The argument of each `offset`."""
    return [split(rest, ")")[0] for rest in re.split(r"\boffset\s*\(", formula)[1:]]


@functools.lru_cache(maxsize=32)
def margins(names: Sequence[str]) -> Margins:
    """`a:x` is a product that `a` and `x` divide, and `I(x^2)` one that `x` does."""
    terms: dict[frozenset[tuple[str, int]], list[int]] = {}
    for index, name in enumerate(names):
        powers = sum(map(_powers, split(name, ":")), collections.Counter[str]())
        terms.setdefault(frozenset(powers.items()), []).append(index)
    counted = [(collections.Counter(dict(term)), tuple(own)) for term, own in terms.items()]
    found = (
        (own, tuple(k for other, columns in counted if other < term for k in columns))
        for term, own in counted
        if term.total() > 1
    )
    return tuple(pair for pair in found if pair[1])


def _powers(factor: str) -> collections.Counter[str]:
    stem, *level = split(re.sub(r"[\s`]", "", factor), "[")
    if "raw=T" in stem and level and level[0][:-1].isdigit():
        return collections.Counter({stem: int(level[0][:-1])})
    powers: collections.Counter[str] = collections.Counter()
    for part in split(re.sub(r"^I\((.*)\)$", r"\1", stem).replace("**", "^"), "*"):
        power = re.fullmatch(r"(.+)\^([1-9])", part)
        powers[power[1] if power else part] += int(power[2]) if power else 1
    return powers
