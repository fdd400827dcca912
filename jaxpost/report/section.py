"""A report is a list of sections, which a terminal and a page each show in their own way."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, SupportsFloat, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Draw: TypeAlias = Callable[["Axes"], object]

_NUMBER = re.compile(r"([<>] )?[-+]?[\d.,]+(e[-+]\d+|%)?|-?∞|–|")


@dataclasses.dataclass(frozen=True)
class Section:
    """Everything in it is plain text, never markup.

    Attributes:
        table: columns by their headings. Numbers get four significant digits, unless they
            are given as text.
        notes: sentences that go under the table.
        plots: by caption, functions that draw on Matplotlib axes. Only a page calls them.
        command: a command line, which only a page shows.
    """

    title: str
    table: Mapping[str, Iterable[object]] | None = None
    notes: Sequence[str] = ()
    plots: Mapping[str, Draw] = dataclasses.field(default_factory=dict)
    command: str | None = None

    def columns(self) -> list["Column"]:
        given = self.table or {}
        return [Column(printable(name), [_cell(x) for x in cells]) for name, cells in given.items()]


@dataclasses.dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]

    @property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.cells))


def printable(text: object) -> str:
    """The text with its control characters spelt out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in str(text))


def number(given: SupportsFloat, digits: int = 4) -> str:
    """A number to so many significant digits. One that does not exist is a dash."""
    if not math.isfinite(value := float(given)):
        return "–" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def measured(given: SupportsFloat, unit: float) -> str:
    """A number with the decimals that show three digits of `unit`, such as its sd."""
    if not (math.isfinite(value := float(given)) and 1e-7 < unit < 1e9):
        ratio = abs(value) / unit if 0 < unit < math.inf else 1
        return number(value, 4 + int(math.log10(ratio)) if 1 < ratio < 1e12 else 4)
    return f"{value:z.{max(2 - math.floor(math.log10(unit)), 0)}f}"


def chance(probability: float | None) -> str:
    """A probability, which is never rounded to a certainty."""
    if probability is None:
        return "–"
    if probability > 0.9999:
        return "> 0.9999"
    return "< 0.0001" if probability < 0.0001 else measured(probability, 0.05)


def _cell(value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return number(value)
    return printable(value)
