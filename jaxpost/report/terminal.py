"""Sections as text."""

import io
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxpost.report.section import Section, printable


def show(sections: Iterable[Section], console: Console | None = None) -> None:
    """Print the sections, by default on stdout."""
    console = console or Console()
    for index, section in enumerate(s for s in sections if s.table is not None or s.notes):
        console.line(min(index, 1))
        console.print(Text(printable(section.title), "bold"), soft_wrap=True)
        if section.table is not None:
            console.print(_table(section), crop=False)
        for note in section.notes:
            console.print(Text(printable(note)), soft_wrap=not console.is_terminal)


def as_text(sections: Iterable[Section]) -> str:
    text = io.StringIO()
    show(sections, Console(file=text, force_terminal=False, force_jupyter=False))
    return text.getvalue().rstrip()


def _table(section: Section) -> Table:
    columns = section.columns()
    widths = [max(map(cell_len, [column.heading, *column.cells])) for column in columns]
    # Left to fit a narrow terminal, rich would cut digits off.
    width = sum(widths) + 2 * (len(widths) - 1)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.width = width
    for column in columns:
        table.add_column(Text(column.heading), justify="right" if column.is_numeric else "left")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(Text, row))
    return table
