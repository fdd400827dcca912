"""Files that declare each column's type. Their text and their labelled codes are categories."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pandas as pd

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.files.loading import check_size, encoding_of, with_library
from jaxpost.tables.spelling import key, show, sort_key


class _StatisticalFormat(NamedTuple):
    extra: str
    reader: str  # in pyreadstat
    cell_bytes: int = 1  # the least that a cell takes without compression


_PARQUET = (".parquet", ".pq")
_STATISTICAL = {
    ".sas7bdat": _StatisticalFormat("sas", "read_sas7bdat"),
    ".xpt": _StatisticalFormat("sas", "read_xport"),
    ".dta": _StatisticalFormat("stata", "read_dta"),
    **dict.fromkeys([".sav", ".zsav"], _StatisticalFormat("spss", "read_sav", cell_bytes=8)),
}
SUFFIXES = (*_PARQUET, *_STATISTICAL)


def read_typed(path: Path) -> pd.DataFrame:
    """The table in a file with one of the `SUFFIXES`, with its rows numbered from 1."""
    if (suffix := path.suffix.lower()) in _PARQUET:
        frame = with_library("pyarrow.parquet", "parquet", lambda m: _parquet(m, path))
    else:
        kind = _STATISTICAL[suffix]
        frame = with_library("pyreadstat", kind.extra, lambda m: _statistical(m, path, kind))
    for j in range(frame.shape[1]):
        if pd.api.types.infer_dtype(column := frame.iloc[:, j]) in ("string", "bytes"):
            frame.isetitem(j, as_text(column))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _parquet(parquet: ModuleType, path: Path) -> pd.DataFrame:
    dataset = parquet.ParquetDataset(path)
    rows = sum(part.count_rows() for part in dataset.fragments)
    check_size(rows * len(dataset.schema), decompressed=True)
    frame = dataset.read().to_pandas()
    return frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame


def _statistical(pyreadstat: ModuleType, path: Path, kind: _StatisticalFormat) -> pd.DataFrame:
    read = getattr(pyreadstat, kind.reader)
    encoding = None
    if kind.reader == "read_xport":
        _check_transport(path.read_bytes())
        # It declares no encoding. Latin-1 gives each byte a character, and so loses nothing.
        encoding = "ISO-8859-1"
    _, about = read(str(path), encoding=encoding, metadataonly=True)
    check_size((about.number_rows or 0) * about.number_columns * kind.cell_bytes, decompressed=True)
    frame, about = read(str(path), encoding=encoding)
    for name, storage in about.readstat_variable_types.items():
        if storage != "string":
            # Integers come as objects if any is missing.
            column = frame[name].infer_objects()
            column = column.astype("float32") if storage == "float" else column
            frame[name] = _labelled(column, about.variable_value_labels.get(name, {}))
        elif encoding:
            frame[name] = frame[name].map(_decoded(frame[name].unique(), f"column {show(name)}"))
    return frame.rename(columns=_decoded(frame.columns, "the header")) if encoding else frame


def _check_transport(content: bytes) -> None:
    """The format does not count its rows, so pyreadstat takes whatever follows the header."""
    if len(content) % 80:
        raise JaxpostError(
            "the file is damaged or cut short, since a SAS transport file has whole records of 80 "
            "bytes. Copy or export it again."
        )
    if (count := content.count(b"HEADER RECORD*******MEMB")) > 1:
        raise JaxpostError(f"the file holds {count} data sets. Export each to a file of its own.")


def _decoded(texts: Iterable[str], where: str) -> dict[str, str]:
    """What each text says, given as its bytes in Latin-1."""
    raw = {text: text.encode("latin-1") for text in texts}
    unusual = b"\n".join(content for content in raw.values() if not content.isascii())
    encoding = encoding_of(unusual, ["utf-8", "cp1252"]) if unusual else "ascii"
    try:
        return {text: content.decode(encoding or "utf-8") for text, content in raw.items()}
    except UnicodeDecodeError:
        raise JaxpostError(
            f"{where} is not in UTF-8 or Windows-1252. Export the file in UTF-8."
        ) from None


def _labelled(column: pd.Series, labels: Mapping[float | str, str]) -> pd.Series:
    """Categories in the order of their codes, unless the labels only annotate some of a scale."""
    # Stata keys the labels of its missing values, .a to .z, by their letters.
    codes = sorted(code for code in labels if not isinstance(code, str))
    if not codes or not column.dropna().isin(codes).all():
        return column
    uses = Counter(key(labels[code]) for code in codes)
    names = [labels[c] if uses[key(labels[c])] == 1 else f"{labels[c]} ({show(c)})" for c in codes]
    found = pd.Index(codes).get_indexer(pd.Index(column))
    return pd.Series(pd.Categorical.from_codes(found, pd.Index(names), ordered=True), column.index)


def as_text(column: pd.Series) -> pd.Categorical:
    """The cells as written. A blank is the category "", and only a null is missing."""
    text = pd.Categorical(column)
    if len(text.categories) > limits.COLUMNS.most:  # An identifier: its order is of no use.
        return text
    levels = sorted(text.categories, key=sort_key)
    return text.reorder_categories(levels)
