"""Read an analyst's file into a data frame whose index holds the file's own row numbers."""

import contextlib
import csv
import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables import typed
from jaxpost.tables.decimals import ambiguous_mark, evident_mark, to_number
from jaxpost.tables.loading import MAX_BYTES, check_size, damaged, encoding_of, with_library
from jaxpost.tables.pool import Pool, Study
from jaxpost.tables.spelling import fold, key, listing, show, suggest, tidy

_HEAD = 100  # rows in which to look for the header, and from which to learn how numbers are spelt
_DELIMITERS = [",", ";", "\t", "|"]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "cp1252"]
_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average"}
_MISSING = "<NA>"  # as R and pandas print a missing label
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMATS = "CSV (also as .csv.gz), Excel, Parquet, SAS, Stata or SPSS"
_OTHER_FORMATS = {
    suffix: name
    for name, suffixes in {
        "R data": ".rds .rda .rdata",
        "JSON": ".json .jsonl .ndjson",
        "XML": ".xml",
        "Arrow (Feather)": ".arrow .feather .ipc",
        "HDF5": ".h5 .hdf5",
        "Python pickle": ".pkl .pickle",
        "NumPy": ".npy .npz",
        "MATLAB": ".mat",
        "JMP": ".jmp",
        "SPSS portable": ".por",
        "SAS catalog or CPORT": ".sas7bcat .cpt",
        "SQLite": ".sqlite .sqlite3",
        "Access": ".mdb .accdb",
        "dBase": ".dbf",
        "Apple Numbers": ".numbers",
        "Word": ".doc .docx",
        "PDF": ".pdf",
    }.items()
    for suffix in suffixes.split()
}
_ARCHIVES = {".zip": "ZIP", ".7z": "7-Zip", ".rar": "RAR", ".tar": "tar", ".tgz": "tar"}
_ARCHIVES |= {".bz2": "bzip2", ".xz": "xz", ".zst": "Zstandard"}


class _Grid(NamedTuple):
    """Cells before the header is known, without the empty rows."""

    rows: dict[int, Sequence[Any]]  # by the row number that an editor shows
    delimiter: str | None = None
    end: int = 0  # the number of the last row, empty or not
    bare_gaps: bool = False  # whether its text has quotes, and some NA has none


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, gzipped CSV, Excel, Parquet, SAS, Stata or SPSS file of at most 100 MB.

    Where the format declares types, columns of text and of labelled codes are categorical.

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
    codes, cells = pd.factorize(given := study.require(column))
    # The declared labels "1.1" and "1.10" are two studies, though they spell one number.
    alike = given.dtype == "category" and len(set(map(key, cells))) < len(set(map(fold, cells)))
    meaning = fold if alike else key
    keys = np.array([*map(meaning, cells), ""], object)
    row_keys = keys[codes]
    Pool([study]).refuse(
        row_keys == "", lambda _: f"{show(column)} is empty. Name the study on every row."
    )
    labels = {
        k: show(k) if isinstance(k, float) and not isinstance(cell, str) else tidy(cell)
        for k, cell in zip(keys[-2::-1], cells[::-1], strict=True)
    }
    if (now := meaning(current)) not in labels:
        hint = suggest(current, labels.values())
        raise JaxpostError(f"No row has {show(current)} in the column {show(column)}. {hint}")
    earlier = [k for k in dict.fromkeys(keys[:-1]) if k != now]
    if not earlier:
        raise JaxpostError(f"Every row has {column} = {current}, which leaves no historical study.")
    return [(labels[k], frame[row_keys == k]) for k in earlier], frame[row_keys == now]


def _read(
    path: Path, columns: Sequence[str], sheet: str | int | None, decimal: str | None
) -> pd.DataFrame:
    if decimal not in (None, ".", ","):
        raise JaxpostError(f"decimal= (--decimal) is '.' or ',', not {show(decimal)}.")
    check_size(path.stat().st_size)
    zipped = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if zipped else path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise JaxpostError(
            f"{_OTHER_FORMATS[suffix]} files are not read. Save the table as {_FORMATS}."
        )
    if suffix in _ARCHIVES:
        raise JaxpostError(f"{_ARCHIVES[suffix]} archives are not read. Unpack the table first.")
    if zipped and suffix in (*_WORKBOOKS, *typed.SUFFIXES):
        raise JaxpostError(
            f"only delimited text is read from gzip. Unpack the {suffix} file first."
        )
    if suffix in typed.SUFFIXES:
        return typed.read_typed(path)
    if suffix in _WORKBOOKS:
        return _to_frame(_worksheet(path, columns, sheet), columns, decimal)
    return _to_frame(_delimited(_text(path, zipped), columns), columns, decimal)


def _filled(rows: Iterable[tuple[int, Sequence[Any]]]) -> dict[int, Sequence[Any]]:
    return {number: row for number, row in rows if any(map(tidy, row))}


def _worksheet(path: Path, columns: Sequence[str], sheet: str | int | None) -> _Grid:
    def read(calamine: ModuleType) -> dict[str, _Grid]:
        with calamine.CalamineWorkbook.from_path(path) as book:
            cells = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            }
        return {
            name: _Grid(_filled(enumerate(rows, 1)), end=len(rows)) for name, rows in cells.items()
        }

    sheets = with_library("python_calamine", "excel", read)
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


def _text(path: Path, zipped: bool) -> str:
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # neither gzip nor a pipe tells its size beforehand
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(error) from None
    check_size(len(content), decompressed=zipped)
    encoding = encoding_of(content, _ENCODINGS)
    if encoding is None or "\0" in (text := content.decode(encoding)):
        raise JaxpostError(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or give it "
            f"its format's extension: {', '.join(['.csv.gz', '.xlsx', *typed.SUFFIXES])}."
        )
    return text


def _delimited(text: str, columns: Sequence[str]) -> _Grid:
    import clevercsv

    lines = io.StringIO(text, newline="").readlines() or [""]
    # A title would mislead the sniffer, so its sample starts where the columns are named.
    mentions = [sum(fold(name) in fold(line) for name in columns) for line in lines[:_HEAD]]
    start = mentions.index(max(mentions))
    candidates = [mark for mark in _DELIMITERS if mark in lines[start]]
    sample = "".join(lines[start : start + 30])
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates) if candidates else None
    delimiter = (dialect and dialect.delimiter) or "\0"  # a single column has none
    quotes_text = lines[start].startswith('"') and lines[start].rstrip().endswith('"')
    if not (quotes_text and "NA" in text):
        return _Grid(_filled(_rows(lines, delimiter)), delimiter, len(lines))
    rows = _filled(_rows_of_r(lines, delimiter))
    return _Grid(rows, delimiter, len(lines), any(_MISSING in row for row in rows.values()))


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _rows_of_r(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """R's `write.csv` quotes all text, so a bare NA is a missing value and "NA" is a label."""
    # The csv module does not say which cells had quotes, so those are marked on the way in.
    marked = (line.replace('"NA"', '"NA\u2060"') for line in lines)
    for number, row in _rows(marked, delimiter):
        yield number, [_MISSING if cell == "NA" else cell.replace("NA\u2060", "NA") for cell in row]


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
    if len(body) < grid.end - start and _only_flags(body.values()):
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
    _convert_numbers(frame, [j for j, n in enumerate(names) if fold(n) in wanted], grid, decimal)
    return frame.loc[:, [bool(name) for name in names]]


def _only_flags(rows: Iterable[Sequence[Any]]) -> bool:
    cells = (fold(cell) for row in rows for cell in row if cell != "")
    return next(cells, None) == "y" and all(cell == "y" for cell in cells)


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
            + " R's write.table needs row.names=FALSE."
            * (len(row) == width + 1)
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
        # In a flag of Y or blank, a missing value must stay apart from a blank.
        gaps = ("",) if _only_flags([[c for c in cells if c != _MISSING]]) else ("", _MISSING)
        values = [np.nan if cell in gaps else to_number(cell, mark or ".") for cell in cells]
        numeric = all(type(value) in (float, int) for value in values)
        column = np.array(values, float if numeric else object)[codes]
        # Where a file's missing values are bare, its quoted "NA" is a declared label.
        declared = grid.bare_gaps and "NA" in values
        frame.isetitem(j, typed.as_text(pd.Series(column)) if declared else column)
