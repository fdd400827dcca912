"""Options' text as numbers, densities and summaries."""

import math
import re
from typing import Any

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, key, show, suggest

_DENSITIES = "beta(a, b), gamma(shape, rate), normal(mean, sd) or dirichlet(a, b, ...)"


def numbers(text: str, option: str = "An option") -> list[float]:
    """Numbers with commas between them."""
    values = [key(part) for part in text.split(",")]
    if not all(isinstance(value, float) for value in values):
        raise JaxpostError(f"{option} takes numbers such as 0.5 or 0.2,0.8, not {show(text)}.")
    return values  # type: ignore[return-value]


def word_or_numbers(text: str | None, option: str) -> Any:
    """A word as it is, one number alone, or several as a list."""
    if text is None or re.fullmatch(r"[a-z][a-z -]*", fold(text)):
        return text and fold(text)
    values = numbers(text, option)
    return values if len(values) > 1 else values[0]


def density(text: str | None, option: str = "A prior") -> Any:
    """Such as `beta(1, 1)`. The words `flat` and `weak` are left for the model."""
    import jaxpost as jp

    if text is None or fold(text) in ("flat", "weak"):
        return text and fold(text)
    if call := re.fullmatch(r"(beta|gamma|normal|dirichlet) ?\((.*)\)", fold(text)):
        kind, values = getattr(jp, call[1].title()), numbers(call[2], option)
        positive = values[1:] if call[1] == "normal" else values
        if any(x < 0 for x in positive) or not all(map(math.isfinite, values)):
            raise JaxpostError(f"{option} {show(text)} has a negative or infinite parameter.")
        if call[1] == "dirichlet" or len(values) == 2:
            return kind(values) if call[1] == "dirichlet" else kind(*values)
    raise JaxpostError(f"{option} is written as {_DENSITIES}, not {show(text)}.")


def density_of_kind(text: str | None, option: str, kind: str) -> Any:
    """A density that has to be of one family, such as `"beta"`."""
    found = density(text, option)
    if text is not None and type(found).__name__.lower() != kind:
        raise JaxpostError(f"{option} is written as '{kind}(1,1)', not {show(text)}.")
    return found


def summary(text: str, model: Any) -> dict[str, float]:
    """A study as `events=30,n=50`, or for a model of events as `30/50`."""
    keys = getattr(model, "keys", ())
    if keys[:1] == ("events",) and text.count("/") == 1 and "=" not in text:
        pairs = list(zip(keys, text.split("/"), strict=True))
    else:
        pairs = [part.rpartition("=")[::2] for part in re.split(r"[,;]", text)]
    study = {fold(name): key(value) for name, value in pairs}
    if "" in study or len(study) < len(pairs) or any(isinstance(x, str) for x in study.values()):
        form = ",".join(f"{name}=NUMBER" for name in keys or ("CATEGORY", "CATEGORY"))
        raise JaxpostError(f"The study {show(text)} cannot be read. Write it as {form}.")
    for name in study.keys() - keys if keys else ():
        raise JaxpostError(f"In {show(text)}, {show(name)} is unknown. {suggest(name, keys)}")
    if keys == ("events", "n") and 0 < float(study.get("events", 0)) < 1:
        raise JaxpostError(
            f"In {show(text)}, the events look like a proportion. Give their count, as in 6/20."
        )
    return study  # type: ignore[return-value]


def choice(text: str, choices: Any, option: str) -> str:
    """One of the choices, whatever its letter case and joining signs."""
    if (name := re.sub("[_ ]", "-", fold(text))) not in choices:
        raise JaxpostError(f"{option} is one of {', '.join(choices)}, not {show(text)}.")
    return name
