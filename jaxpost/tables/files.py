"""Read an analyst's file into a data frame whose index holds the file's own row numbers."""

import contextlib
import csv
import importlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.decimals import ambiguous_mark, evident_mark, to_number
from jaxpost.tables.pool import Pool, Study
from jaxpost.tables.spelling import fold, key, listing, show, suggest, tidy

MAX_BYTES = 100_000_000
_HEAD = 100  # rows in which to look for the header, and from which to learn how numbers are spelt
_DELIMITERS = [",", ";", "\t", "|"]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "cp1252"]
_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}


class _Grid(NamedTuple):
    """Cells before the header is known, without the empty rows."""

    rows: dict[int, Sequence[Any]]  # by the row number that an editor shows
    delimiter: str | None = None


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or SAS file of at most 100 MB.

    Args:
        path: the file. Its extension gives the format; an unknown one means delimited text.
        columns: the names that identify the header. The file need not have all of them, and its
            other columns come back too, with their cells as written.
        sheet: a worksheet's name, or its position from 1. By default, the one with the columns.
        decimal: "." or ",", for a file whose numbers do not show which it uses.
    """
    path = Path(path)
    try:
        return _read(path, columns, sheet, decimal)
    except JaxpostError as error:
        raise JaxpostError(f"{path}: {error}") from None
    except OSError as error:
        raise JaxpostError(f"{path}: cannot be read: {error.strerror or error}.") from None
    except (csv.Error, UnicodeDecodeError) as error:
        raise JaxpostError(f"{path}: {error}. Check its quotes, and save it as UTF-8.") from None


def split_studies(
    frame: pd.DataFrame, column: str, current: object
) -> tuple[list[tuple[str, pd.DataFrame]], pd.DataFrame]:
    """The historical studies with their labels, in order of appearance, and the current study."""
    study = Study("data", frame)
    codes, cells = pd.factorize(study.require(column))
    keys = np.array([*map(key, cells), ""], object)
    row_keys = keys[codes]
    Pool([study]).refuse(
        row_keys == "", lambda _: f"{show(column)} is empty. Name the study on every row."
    )
    labels = {
        k: show(k) if isinstance(k, float) and not isinstance(cell, str) else tidy(cell)
        for k, cell in zip(keys[-2::-1], cells[::-1], strict=True)
    }
    if key(current) not in labels:
        hint = suggest(current, labels.values())
        raise JaxpostError(f"No row has {show(current)} in the column {show(column)}. {hint}")
    earlier = [k for k in dict.fromkeys(keys[:-1]) if k != key(current)]
    if not earlier:
        raise JaxpostError(f"Every row has {column} = {current}, which leaves no historical study.")
    return [(labels[k], frame[row_keys == k]) for k in earlier], frame[row_keys == key(current)]


def _read(
    path: Path, columns: Sequence[str], sheet: str | int | None, decimal: str | None
) -> pd.DataFrame:
    if decimal not in (None, ".", ","):
        raise JaxpostError(f"decimal= (--decimal) is '.' or ',', not {show(decimal)}.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise JaxpostError(_too_large(f"{size / 1e6:.0f} MB"))
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return _to_frame(_worksheet(path, columns, sheet), columns, decimal)
    if suffix in (".parquet", ".pq"):
        frame = _load("pyarrow.parquet", "parquet", lambda m: m.read_table(path).to_pandas())
        if any(frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
    elif suffix in (".sas7bdat", ".xpt"):
        reader = "read_xport" if suffix == ".xpt" else "read_sas7bdat"
        frame = _load("pyreadstat", "sas", lambda m: getattr(m, reader)(str(path))[0])
    else:
        return _to_frame(_delimited(path, columns), columns, decimal)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _too_large(size: str) -> str:
    return (
        f"the file has {size}, and the limit is {MAX_BYTES / 1e6:.0f} MB. Keep only the columns "
        "that the formula needs, or read it in Python and pass the data frame."
    )


def _load(module: str, extra: str, read: Callable[[ModuleType], Any]) -> Any:
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise JaxpostError(f"this format needs an extra: pip install 'jaxpost[{extra}]'.") from None
    try:
        return read(library)
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise JaxpostError(
            f"the file is damaged, or is not what its extension says ({tidy(error)})."
        ) from None


def _filled(rows: Iterable[tuple[int, Sequence[Any]]]) -> dict[int, Sequence[Any]]:
    return {number: row for number, row in rows if any(map(tidy, row))}


def _worksheet(path: Path, columns: Sequence[str], sheet: str | int | None) -> _Grid:
    def read(calamine: ModuleType) -> dict[str, _Grid]:
        with calamine.CalamineWorkbook.from_path(path) as book:
            cells = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            }
        return {name: _Grid(_filled(enumerate(rows, 1))) for name, rows in cells.items()}

    sheets: dict[str, _Grid] = _load("python_calamine", "excel", read)
    if sheet is not None:
        choices = {str(i): name for i, name in enumerate(sheets, 1)} | {fold(n): n for n in sheets}
        if fold(sheet) not in choices:
            raise JaxpostError(f"there is no sheet {show(sheet)}. {suggest(sheet, sheets)}")
        return sheets[choices[fold(sheet)]]
    scores = {name: _header(grid, columns)[0] for name, grid in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise JaxpostError(
            f"the sheets {listing(best)} all have these columns. Choose one with sheet= (--sheet)."
        )
    return sheets[best[0]]


def _delimited(path: Path, columns: Sequence[str]) -> _Grid:
    import chardet
    import clevercsv

    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)  # a pipe does not tell its size beforehand
    if len(content) > MAX_BYTES:
        raise JaxpostError(_too_large("more"))
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)[
        "encoding"
    ]
    if encoding is None or "\0" in (text := content.decode(encoding)):
        raise JaxpostError(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or give it "
            "its format's extension: .xlsx, .parquet, .sas7bdat or .xpt."
        )
    lines = io.StringIO(text, newline="").readlines() or [""]
    # A title would mislead the sniffer, so its sample starts where the columns are named.
    mentions = [sum(fold(name) in fold(line) for name in columns) for line in lines[:_HEAD]]
    start = mentions.index(max(mentions))
    candidates = [mark for mark in _DELIMITERS if mark in lines[start]]
    sample = "".join(lines[start : start + 30])
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates) if candidates else None
    delimiter = (dialect and dialect.delimiter) or "\0"  # a single column has none
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return _Grid(_filled((reader.line_num, row) for row in reader), delimiter)


def _header(grid: _Grid, columns: Sequence[str]) -> tuple[int, int]:
    """How many of the columns the best row names, and the number of the first such row."""
    wanted = set(map(fold, columns))
    head = itertools.islice(grid.rows.items(), _HEAD)
    scores = [(len(wanted.intersection(map(fold, row))), number) for number, row in head]
    return max(scores, key=lambda score: score[0], default=(0, 0))


def _to_frame(grid: _Grid, columns: Sequence[str], decimal: str | None) -> pd.DataFrame:
    if not grid.rows:
        raise JaxpostError("the file is empty.")
    score, start = _header(grid, columns)
    if not score and columns:
        head = itertools.islice(grid.rows.values(), 10)
        texts = [cell for row in head for cell in row if isinstance(key(cell), str)]
        raise JaxpostError(
            f"no row names any of the columns {listing(columns)}. {suggest(columns[0], texts)} "
            "The file needs a header, with commas, semicolons or tabs between its names."
        )
    names = [tidy(cell) for cell in grid.rows[start]]
    while not names[-1]:
        names.pop()
    body = {number: row for number, row in grid.rows.items() if number > start}
    for number, row in body.items():
        _check_row(number, row, len(names), grid.delimiter)
    frame = pd.DataFrame(
        [row[: len(names)] for row in body.values()],
        pd.Index(body, dtype=int, name="row"),
        names,
        dtype=object,
    )
    wanted = set(map(fold, columns))
    _convert_numbers(frame, [j for j, n in enumerate(names) if fold(n) in wanted], grid, decimal)
    return frame.loc[:, [bool(name) for name in names]]


def _check_row(number: int, row: Sequence[Any], width: int, delimiter: str | None) -> None:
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
        )


def _convert_numbers(
    frame: pd.DataFrame, wanted: Sequence[int], grid: _Grid, decimal: str | None
) -> None:
    """Turn each cell that spells a number into one. The rest stay, for a later error to quote."""
    distinct = {j: pd.factorize(frame.iloc[:, j].to_numpy()) for j in wanted}
    mark = (
        decimal
        or evident_mark(cell for _, cells in distinct.values() for cell in cells[: 10 * _HEAD])
        or evident_mark(frame.head(_HEAD).to_numpy().flat)
        or (None if grid.delimiter == ";" else ".")
    )
    for j, (codes, cells) in distinct.items():
        if grid.delimiter and mark == "." and "_" not in "".join(cells):  # float reads 1_2 as 12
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
        values = [np.nan if cell == "" else to_number(cell, mark or ".") for cell in cells]
        numeric = all(type(value) in (float, int) for value in values)
        frame.isetitem(j, np.array(values, float if numeric else object)[codes])
