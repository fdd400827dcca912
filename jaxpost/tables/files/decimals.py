"""Numbers as files spell them: with a decimal point or comma, and perhaps grouped digits."""

import re
from collections.abc import Iterable

from jaxpost.tables.spelling import tidy

_SPELLINGS = {
    mark: re.compile(
        rf"[-+−]?(\d*[{mark}]\d+|\d+[{mark}]?)([eE][-+]?\d+)?"
        rf"|[-+−]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-", **dict.fromkeys(f"{other} '’")})
    for mark, other in (".,", ",.")
}


def to_number(cell: object, decimal: str) -> object:
    """The number that a cell spells, or else the cell."""
    if isinstance(cell, str) and _SPELLINGS[decimal].fullmatch(text := tidy(cell)):
        return float(text.translate(_TO_PYTHON[decimal]))
    return cell


def ambiguous_mark(cell: object) -> str | None:
    """The mark in a cell such as 1.234, which could set off decimals or thousands."""
    match = _AMBIGUOUS.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return match[1] if match else None


def evident_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    texts = [tidy(cell) for cell in cells if isinstance(cell, str)]
    point, comma = (sum(map(bool, map(_SPELLINGS[mark].fullmatch, texts))) for mark in ".,")
    return None if point == comma else "." if point > comma else ","
