"""When two names, or two cells, are the same."""

import difflib
import functools
import numbers
import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
# Curly quotes and full-width characters. NFKC would go too far, and read 10² as 102.
_PLAIN = str.maketrans("‘’“”", "''\"\"") | {0xFEE0 + code: code for code in range(0x21, 0x7F)}

Key = float | str


def tidy(text: object) -> str:
    """The text without stray spaces."""
    return " ".join(unicodedata.normalize("NFC", str(text)).translate(_INVISIBLE).split())


def fold(text: object) -> str:
    """The text in a form where letter case, spaces and typography do not matter."""
    return _fold(str(text))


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


def show(cell: object) -> str:
    """A cell or a name, quoted for a message."""
    return f"{cell:.15g}" if isinstance(cell, float | int) else repr(str(cell)[:60])


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, quoted for a message."""
    shown = [show(item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def suggest(wanted: object, choices: Iterable[object]) -> str:
    """A sentence that offers the closest choice, or all of them if none is close."""
    spellings = {fold(choice): choice for choice in choices if fold(choice)}
    if close := difflib.get_close_matches(fold(wanted), spellings, n=1):
        return f"Did you mean {show(spellings[close[0]])}?"
    return f"Found: {listing(spellings.values()) or 'nothing'}."
