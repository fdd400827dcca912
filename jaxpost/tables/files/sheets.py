"""From the untyped cells of a worksheet or of delimited text to a frame with a header."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.files.decimals import ambiguous_mark, evident_mark, to_number
from jaxpost.tables.files.loading import with_library
from jaxpost.tables.files.typed import as_text
from jaxpost.tables.spelling import fold, key, listing, show, suggest, tidy

HEAD = 100  # rows in which to look for the header, and from which to learn how numbers are spelt
MISSING = "<NA>"  # as R and pandas print a missing label
_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}

_Row = Sequence[str]  # A workbook, which has no delimiter, gives numbers and dates too.


class Sheet(NamedTuple):
    """Cells before the header is known, without the empty rows."""

    rows: dict[int, _Row]  # by the row number that an editor shows
    delimiter: str | None = None
    end: int = 0  # the number of the last row, empty or not
    bare_gaps: bool = False  # whether its text has quotes, and some NA has none


class _Header(NamedTuple):
    matches: int  # how many of the wanted columns it names
    row: int


def filled(rows: Iterable[tuple[int, _Row]]) -> dict[int, _Row]:
    return {number: row for number, row in rows if any(map(tidy, row))}


def read_worksheet(path: Path, columns: Sequence[str], *, sheet: str | int | None) -> Sheet:
    """The sheet that was asked for, or else the one that has the columns."""

    def read(calamine: ModuleType) -> dict[str, Sheet]:
        with calamine.CalamineWorkbook.from_path(path) as book:
            cells = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            }
        return {
            name: Sheet(filled(enumerate(rows, 1)), end=len(rows)) for name, rows in cells.items()
        }

    sheets = with_library("python_calamine", "excel", read)
    if sheet is not None:
        choices = {str(i): name for i, name in enumerate(sheets, 1)} | {fold(n): n for n in sheets}
        if fold(sheet) not in choices:
            raise JaxpostError(f"there is no sheet {show(sheet)}. {suggest(sheet, sheets)}")
        return sheets[choices[fold(sheet)]]
    scores = {name: _header(cells, columns).matches for name, cells in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise JaxpostError(
            f"the sheets {listing(best)} all have these columns. Choose one with sheet= (--sheet)."
        )
    return sheets[best[0]]


def _header(sheet: Sheet, columns: Sequence[str]) -> _Header:
    """The first row that names the most of the columns."""
    wanted = set(map(fold, columns))
    head = itertools.islice(sheet.rows.items(), HEAD)
    found = (_Header(len(wanted.intersection(map(fold, row))), number) for number, row in head)
    return max(found, key=lambda header: header.matches, default=_Header(0, 0))


def to_frame(sheet: Sheet, columns: Sequence[str], *, decimal: str | None) -> pd.DataFrame:
    """The rows below the header, with numbers in those of `columns` that spell them."""
    if not sheet.rows:
        raise JaxpostError("the file is empty.")
    matches, start = _header(sheet, columns)
    if not matches and columns:
        head = itertools.islice(sheet.rows.values(), 10)
        texts = [cell for row in head for cell in row if isinstance(key(cell), str)]
        raise JaxpostError(
            f"no row names any of the columns {listing(columns)}. {suggest(columns[0], texts)} "
            "The file needs a header, with commas, semicolons or tabs between its names."
        )
    names = [tidy(cell) for cell in sheet.rows[start]]
    while not names[-1]:
        names.pop()
    body = {number: row for number, row in sheet.rows.items() if number > start}
    for number, row in body.items():
        _check_row(number, row, len(names), sheet.delimiter)
    if len(body) < sheet.end - start and _only_flags(body.values()):
        raise JaxpostError(
            "its cells are all Y or blank, so an empty row could be a subject or a gap. Add a "
            "column that names the subjects, or write N in the blank cells."
        )
    frame = pd.DataFrame(
        [row[: len(names)] for row in body.values()],
        pd.Index(body, dtype=int, name="row"),
        names,
        dtype=object,
    )
    wanted = set(map(fold, columns))
    numeric = [j for j, name in enumerate(names) if fold(name) in wanted]
    _convert_numbers(frame, numeric, sheet, decimal=decimal)
    return frame.loc[:, [bool(name) for name in names]]


def _only_flags(rows: Iterable[_Row]) -> bool:
    cells = (fold(cell) for row in rows for cell in row if cell != "")
    return next(cells, None) == "y" and all(cell == "y" for cell in cells)


def _check_row(number: int, row: _Row, width: int, delimiter: str | None) -> None:
    if fold(row[0]).rstrip(":") in _SUMMARIES:
        raise JaxpostError(
            f"row {number} starts with {show(row[0])}, so it looks like a summary of other rows. "
            "Remove it, or change that label if it is an observation."
        )
    if delimiter is None:
        return
    quoted = row if "\n" in "".join(row) else ()
    if any("\n" in c and c.partition("\n")[2].count(delimiter) >= width - 1 for c in quoted):
        raise JaxpostError(f"a cell that ends on row {number} holds whole rows. Close its quote.")
    if len(row) < width or any(map(tidy, row[width:])):
        raise JaxpostError(
            f"row {number} has {len(row)} cell(s) and the header has {width}: {listing(row, 4)}. "
            "Remove it if it is a note. Otherwise look for a lost or unquoted separator."
            + " R's write.table needs row.names=FALSE."
            * (len(row) == width + 1)
        )


def _convert_numbers(
    frame: pd.DataFrame, wanted: Sequence[int], sheet: Sheet, *, decimal: str | None
) -> None:
    """Turn each cell that spells a number into one. The rest stay, for a later error to quote."""
    distinct = {j: pd.factorize(frame.iloc[:, j].to_numpy()) for j in wanted}
    mark = (
        decimal
        or evident_mark(cell for _, cells in distinct.values() for cell in cells[: 10 * HEAD])
        or evident_mark(frame.head(HEAD).to_numpy().flat)
        or (None if sheet.delimiter == ";" else ".")
    )
    for j, (codes, cells) in distinct.items():
        if sheet.delimiter and mark == "." and "_" not in "".join(cells):  # float reads 1_2 as 12
            with contextlib.suppress(ValueError):
                frame.isetitem(j, cells.astype(float)[codes])  # a clean column, all at once
                continue
        for code, cell in enumerate(cells if decimal is None else ()):
            if ambiguous_mark(cell) not in (None, mark):
                raise JaxpostError(
                    f"row {frame.index[codes == code][0]}: the mark in {show(cell)}, in column "
                    f"{show(frame.columns[j])}, could set off decimals or thousands. Give the "
                    "decimal mark with decimal= (--decimal . or --decimal ,)."
                )
        # In a flag of Y or blank, a missing value must stay apart from a blank.
        gaps = ("",) if _only_flags([[c for c in cells if c != MISSING]]) else ("", MISSING)
        values = [np.nan if cell in gaps else to_number(cell, mark or ".") for cell in cells]
        numeric = all(type(value) in (float, int) for value in values)
        column = np.array(values, float if numeric else object)[codes]
        # Where a file's missing values are bare, its quoted "NA" is a declared label.
        declared = sheet.bare_gaps and "NA" in values
        frame.isetitem(j, as_text(pd.Series(column)) if declared else column)
