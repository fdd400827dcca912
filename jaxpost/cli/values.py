"""Text as numbers, densities, summaries and calls. It is parsed, and never evaluated."""

import ast
import math
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import closest, fold, key, show, suggest

if TYPE_CHECKING:
    from jaxpost.densities.distribution import Distribution

_DENSITIES = "beta(a, b), gamma(shape, rate), normal(mean, sd) or dirichlet(a, b, ...)"


def numbers(text: str, option: str) -> list[float]:
    """Numbers with commas between them."""
    parts = text.split(",")
    values = [value for value in map(key, parts) if isinstance(value, float)]
    if len(values) < len(parts):
        raise JaxpostError(f"{option} takes numbers such as 0.5 or 0.2,0.8, not {show(text)}.")
    return values


def word_or_numbers(text: str, option: str) -> str | float | list[float]:
    """A word as it is, one number alone, or several as a list."""
    if re.fullmatch(r"[a-z][a-z -]*", fold(text)):
        return fold(text)
    values = numbers(text, option)
    return values if len(values) > 1 else values[0]


def count_or_times(text: str, option: str) -> int | list[float]:
    return int(text) if text.strip().isdecimal() else numbers(text, option)


def controls(texts: Sequence[str], option: str) -> dict[str, str]:
    """Each column's value, from `COLUMN=VALUE`."""
    found: dict[str, str] = {}
    for text in texts:
        column, sign, value = text.partition("=")
        if not (column and sign and value):
            raise JaxpostError(f"{option} is COLUMN=VALUE, such as arm=placebo, not {show(text)}.")
        if fold(column) in map(fold, found):
            raise JaxpostError(f"{option} names {show(column)} twice. Give one value for it.")
        found[column.strip()] = value.strip()
    return found


def density(text: str, option: str) -> "Distribution":
    """Such as `beta(1, 1)`."""
    import jaxpost as jp

    if call := re.fullmatch(r"(beta|gamma|normal|dirichlet) ?\((.*)\)", fold(text)):
        kind, values = getattr(jp, call[1].title()), numbers(call[2], option)
        positive = values[1:] if call[1] == "normal" else values
        if any(x < 0 for x in positive) or not all(map(math.isfinite, values)):
            raise JaxpostError(f"{option} {show(text)} has a negative or infinite parameter.")
        if call[1] == "dirichlet" or len(values) == 2:
            return kind(values) if call[1] == "dirichlet" else kind(*values)
    raise JaxpostError(f"{option} is written as {_DENSITIES}, not {show(text)}.")


def summary(text: str, keys: tuple[str, ...]) -> dict[str, float]:
    """A study as `events=30,n=50`, or for a model of events as `30/50`. Without keys, any do."""
    if keys[:1] == ("events",) and text.count("/") == 1 and "=" not in text:
        pairs = list(zip(keys, text.split("/"), strict=True))
    else:
        pairs = [part.rpartition("=")[::2] for part in re.split(r"[,;]", text)]
    study = {fold(name): x for name, value in pairs if isinstance(x := key(value), float)}
    if "" in study or len(study) < len(pairs):
        form = ",".join(f"{name}=NUMBER" for name in keys or ("CATEGORY", "CATEGORY"))
        raise JaxpostError(f"The study {show(text)} cannot be read. Write it as {form}.")
    for name in study.keys() - keys if keys else ():
        raise JaxpostError(f"In {show(text)}, {show(name)} is unknown. {suggest(name, keys)}")
    if keys == ("events", "n") and 0 < study.get("events", 0) < 1:
        raise JaxpostError(
            f"In {show(text)}, the events look like a proportion. Give their count, as in 6/20."
        )
    return study


def choice(text: str | None, choices: Collection[str], option: str) -> str:
    """One of the choices, whatever its letter case and joining signs."""
    spellings = {_joined(name): name for name in choices}
    if text is None:
        raise JaxpostError(f"{option} is missing. It is one of {', '.join(choices)}.")
    if _joined(text) not in spellings:
        hint = f" {suggest(text, choices)}" if closest(text, choices) else ""
        raise JaxpostError(f"{option} is one of {', '.join(choices)}, not {show(text)}.{hint}")
    return spellings[_joined(text)]


def _joined(name: str) -> str:
    return re.sub("[_ ]", "-", fold(name))


def call(text: str, option: str) -> tuple[str, dict[str, object]]:
    """`name`, or `name(key=value, ...)`, whose values are as a study file would give them."""
    name, bracket, rest = text.partition("(")
    try:
        tree = ast.parse(f"f({rest.strip() if bracket else ')'}", mode="eval").body
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and not tree.args:
            arguments = {x.arg: _literal(x.value) for x in tree.keywords if x.arg}
            if len(arguments) == len(tree.keywords):
                return name, arguments
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise JaxpostError(
        f"{option} {show(text)} cannot be read. Name each setting once, as in "
        "'robust-mixture(weight=0.5, a0=[1, 0.5], vague=beta(1,1))'."
    )


def _literal(node: ast.expr) -> object:
    """A list or a number. Anything else, such as a word or a density, stays text."""
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_literal, node.elts))
    if isinstance(node, ast.Constant):
        return node.value
    text = ast.unparse(node).replace(" - ", "-")
    return value if isinstance(value := key(text), float) else text
