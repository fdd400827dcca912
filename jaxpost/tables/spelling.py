"""When two names or cells are the same, and how a message quotes them."""

import ast
import difflib
import functools
import numbers
import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")
_PRINTED_BYTES = re.compile(r"b'([ -&(-\[\]-~]|\\x[0-9a-f]{2})*'")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
# Curly quotes and full-width characters. NFKC would go too far, and read 10² as 102.
_PLAIN = str.maketrans("‘’“”", "''\"\"") | {0xFEE0 + code: code for code in range(0x21, 0x7F)}

Key = float | str


def _text(cell: object) -> str:
    if isinstance(cell, str) and cell[:2] == "b'" and _PRINTED_BYTES.fullmatch(cell):
        cell = ast.literal_eval(cell)  # from a frame of bytes that was saved as CSV
    if not isinstance(cell, bytes):
        return str(cell)
    try:  # pandas.read_sas leaves text undecoded.
        return cell.decode()
    except UnicodeDecodeError:
        return cell.decode("cp1252", "backslashreplace")


def tidy(text: object) -> str:
    """The text without stray spaces."""
    return " ".join(unicodedata.normalize("NFC", _text(text)).translate(_INVISIBLE).split())


def fold(text: object) -> str:
    """The text in a form where letter case, spaces and typography do not matter."""
    return _fold(_text(text))


@functools.lru_cache(4096)
def _fold(text: str) -> str:
    return tidy(text).translate(_PLAIN).casefold()


def key(cell: object) -> Key:
    """What a cell says: a number if it spells one, and otherwise its folded text."""
    if isinstance(cell, numbers.Real):
        return float(cell)
    text = fold(cell)
    signed = text.replace("−", "-")
    if _NUMBER.fullmatch(signed):
        return float(signed)
    return _BOOLEANS.get(text, text.removesuffix(".") or text)


def sort_key(cell: object) -> tuple[bool, Key]:
    """Numbers by size, and then words."""
    return isinstance(meaning := key(cell), str), meaning


def show(cell: object) -> str:
    """A cell or a name, quoted for a message."""
    return f"{cell:.15g}" if isinstance(cell, float | int) else repr(_text(cell)[:60])


def quoted(column: str) -> str:
    """A column's name as a formula must write it."""
    return column if re.fullmatch(r"[^\W\d][\w.]*", column) else f"`{column}`"


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, quoted for a message."""
    shown = [show(item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def closest(wanted: object, choices: Iterable[object], *, cutoff: float = 0.6) -> object:
    """The choice that `wanted` may be a misspelling of, or None."""
    spellings = {fold(choice): choice for choice in choices}
    close = difflib.get_close_matches(fold(wanted), spellings, 1, cutoff)
    return spellings[close[0]] if close else None


def suggest(wanted: object, choices: Iterable[object]) -> str:
    """A sentence that offers the closest choice, or all of them if none is close."""
    choices = list(dict.fromkeys(choice for choice in choices if fold(choice)))
    if (close := closest(wanted, choices)) is not None:
        return f"Did you mean {show(close)}?"
    return f"Found: {listing(choices) or 'nothing'}."
