"""Let a command take its options in groups, each of which is declared as a table of keys."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, NamedTuple, get_args

from jaxpost.cli.schema import Keys


class Typed(NamedTuple):
    """Marks a key that is text on a command line, whatever a study file gives for it."""

    read: Callable[..., object] = lambda text, option: text
    """From the text and the option's name to the value."""
    repeated: bool = False


def option_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with an argument for each key of each group."""
    parameters = inspect.signature(command).parameters
    groups = {name: x.annotation for name, x in parameters.items() if _is_group(x.annotation)}
    options = [
        option
        for name, x in parameters.items()
        for option in (
            _options(groups[name]) if name in groups else [x.replace(kind=x.KEYWORD_ONLY)]
        )
    ]

    @functools.wraps(command)
    def run(**given: object) -> None:
        made = {name: _filled(group, given) for name, group in groups.items()}
        command(**{name: given[name] for name in parameters if name not in groups}, **made)

    run.__dict__["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Keys)


def _options(group: type[Keys]) -> Iterator[inspect.Parameter]:
    defaults = group()
    for name, annotation in group.__annotations__.items():
        if typed := _typed(annotation):
            text = list[str] if typed.repeated else str
            annotation = Annotated[text | None, get_args(annotation)[1]]
        kind, default = inspect.Parameter.KEYWORD_ONLY, getattr(defaults, name)
        yield inspect.Parameter(name, kind, default=default, annotation=annotation)


def _filled(group: type[Keys], given: Mapping[str, object]) -> Keys:
    values = {}
    for name, annotation in group.__annotations__.items():
        if (value := given[name]) not in (None, []):
            typed = _typed(annotation)
            values[name] = typed.read(value, option_of(name)) if typed else value
    return group(**values)


def _typed(annotation: object) -> Typed | None:
    return next((mark for mark in get_args(annotation) if isinstance(mark, Typed)), None)
