"""Tables of typed keys. msgspec checks them, and its findings are put in a user's words."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args, overload

import msgspec

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import show, suggest

T = TypeVar("T")

Listed = Annotated[list[T], msgspec.Meta(min_length=1)]
Number = int | float
Numbers = Number | Listed[Number]
Label = str | Number

_PLACE = re.compile(r" - at `\$([\w.\[\]]*)`$")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_WORDS = {
    "float": "a number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Keys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a study file, or a group of options. A key that was left out is None."""

    def given(self, *, but: str = "") -> dict[str, Any]:
        """The keys that have a value, as arguments."""
        values = msgspec.structs.asdict(self).items()
        return {key: value for key, value in values if value is not None and key != but}


@overload
def read(kind: type[T], value: object, where: str = "") -> T: ...
@overload
def read(kind: object, value: object, where: str = "") -> object: ...
def read(kind: object, value: object, where: str = "") -> object:
    """The value as this type, or an error that names the key, starting from `where`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise JaxpostError(_explain(str(error), kind, value, where)) from None


def read_keys(
    types: Mapping[str, object], value: object, where: str, *, required: Collection[str] = ()
) -> dict[str, Any]:
    """`read`, for a table whose keys a model or a rule declares. Returns those that were given."""
    fields = [(key, x) if key in required else (key, x, None) for key, x in types.items()]
    table = read(msgspec.defstruct("Declared", fields, bases=(Keys,), kw_only=True), value, where)
    assert isinstance(table, Keys)
    return table.given()


def _explain(finding: str, kind: object, value: Any, where: str) -> str:
    cause, path, *_ = *_PLACE.split(finding), ""
    for key, index in _STEP.findall(path):
        if key:
            kind, where = _types_of(kind)[key], f"{where}.{key}".lstrip(".")
        value = value[key or int(index)]
    where = f"Each value of {where}" if path.endswith("[...]") else where or "The file"
    if cause.startswith("Object contains"):
        known = _types_of(kind)
        key = next(key for key in value if key not in known)
        advice = suggest(key, known) if known else "It takes none."
        return f"{where} has an unknown key {show(key)}. {advice}"
    if cause.startswith("Object missing"):
        return f"{where} needs the key {show(cause.split('`')[1])}."
    if cause.startswith("Expected `array` of length"):
        return f"{where} is an empty list. Fill it, or leave it out."
    expected = [words for name, words in _WORDS.items() if name in cause.partition(", got")[0]]
    return f"{where} must be {' or '.join(expected)}, not {value!r:.60}."


def _types_of(kind: object) -> dict[str, object]:
    """Those of each key of the one table that this type may be."""
    return {field.name: field.type for field in msgspec.structs.fields(next(_tables_in(kind)))}


def _tables_in(kind: object) -> Iterator[type[Keys]]:
    if isinstance(kind, type) and issubclass(kind, Keys):
        yield kind
    for part in get_args(kind):
        yield from _tables_in(part)
