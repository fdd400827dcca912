"""The reader for each format, chosen by a file's extension."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.files import typed
from jaxpost.tables.files.delimited import read_delimited
from jaxpost.tables.files.loading import check_size
from jaxpost.tables.files.sheets import read_worksheet, to_frame
from jaxpost.tables.spelling import show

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

    Returns:
        The table, indexed by the file's own row numbers, which error messages then quote.

    Example:
        >>> _ = Path("trial.csv").write_text("Trial 12\\ndose;y\\n0,5;1\\n1,25;0\\n")
        >>> read_table("trial.csv", ["y", "dose"])["dose"].to_dict()
        {3: 0.5, 4: 1.25}
    """
    path = Path(path)
    try:
        return _read(path, columns, sheet=sheet, decimal=decimal)
    except JaxpostError as error:
        raise JaxpostError(f"{path}: {error}") from None
    except OSError as error:
        raise JaxpostError(f"{path}: cannot be read: {error.strerror or error}.") from None
    except (csv.Error, UnicodeDecodeError) as error:
        raise JaxpostError(f"{path}: {error}. Check its quotes, and save it as UTF-8.") from None


def _read(
    path: Path, columns: Sequence[str], *, sheet: str | int | None, decimal: str | None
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
        return to_frame(read_worksheet(path, columns, sheet=sheet), columns, decimal=decimal)
    return to_frame(read_delimited(path, columns, zipped=zipped), columns, decimal=decimal)
