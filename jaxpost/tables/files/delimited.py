"""Delimited text as rows of cells, whatever its encoding and its delimiter."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxpost.errors import JaxpostError
from jaxpost.tables.files import typed
from jaxpost.tables.files.loading import encoding_of, read_bytes
from jaxpost.tables.files.sheets import HEAD, MISSING, Sheet, filled
from jaxpost.tables.spelling import fold

_DELIMITERS = [",", ";", "\t", "|"]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "cp1252"]


def read_delimited(path: Path, columns: Sequence[str], *, zipped: bool) -> Sheet:
    import clevercsv

    text = _decode(read_bytes(path, zipped=zipped))
    lines = io.StringIO(text, newline="").readlines() or [""]
    # A title would mislead the sniffer, so its sample starts where the columns are named.
    mentions = [sum(fold(name) in fold(line) for name in columns) for line in lines[:HEAD]]
    start = mentions.index(max(mentions))
    candidates = [mark for mark in _DELIMITERS if mark in lines[start]]
    sample = "".join(lines[start : start + 30])
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates) if candidates else None
    delimiter = (dialect and dialect.delimiter) or "\0"  # a single column has none
    quotes_text = lines[start].startswith('"') and lines[start].rstrip().endswith('"')
    if not (quotes_text and "NA" in text):
        return Sheet(filled(_rows(lines, delimiter)), delimiter, len(lines))
    rows = filled(_rows_of_r(lines, delimiter))
    return Sheet(
        rows, delimiter, len(lines), bare_gaps=any(MISSING in row for row in rows.values())
    )


def _decode(content: bytes) -> str:
    encoding = encoding_of(content, _ENCODINGS)
    if encoding is None or "\0" in (text := content.decode(encoding)):
        raise JaxpostError(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or give it "
            f"its format's extension: {', '.join(['.csv.gz', '.xlsx', *typed.SUFFIXES])}."
        )
    return text


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _rows_of_r(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """R's `write.csv` quotes all text, so a bare NA is a missing value and "NA" is a label."""
    # The csv module does not say which cells had quotes, so those are marked on the way in.
    marked = (line.replace('"NA"', '"NA\u2060"') for line in lines)
    for number, row in _rows(marked, delimiter):
        yield number, [MISSING if cell == "NA" else cell.replace("NA\u2060", "NA") for cell in row]
