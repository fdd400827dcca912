"""What the readers of every format share: the size limit, optional libraries and encodings."""

import gzip
import importlib
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import tidy

MAX_BYTES = 100_000_000

T = TypeVar("T")


def check_size(size: int, *, decompressed: bool = False) -> None:
    if size > MAX_BYTES:
        when = " once it is decompressed" * decompressed
        raise JaxpostError(
            f"the file is too large{when}: the limit is {MAX_BYTES / 1e6:.0f} MB. Keep only the "
            "columns that the formula needs, or read it in Python and pass the data frame."
        )


def read_bytes(path: Path, *, zipped: bool) -> bytes:
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # neither gzip nor a pipe tells its size beforehand
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _damaged(error) from None
    check_size(len(content), decompressed=zipped)
    return content


def with_library(module: str, extra: str, read: Callable[[ModuleType], T]) -> T:
    """What `read` gets from a library that comes with one of jaxpost's extras."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise JaxpostError(f"this format needs an extra: pip install 'jaxpost[{extra}]'.") from None
    try:
        return read(library)
    except JaxpostError:
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise _damaged(error) from None


def _damaged(cause: Exception) -> JaxpostError:
    return JaxpostError(f"the file is damaged, or is not what its extension says ({tidy(cause)}).")


def encoding_of(content: bytes, choices: list[str]) -> str | None:
    import chardet

    return chardet.detect(content, include_encodings=choices, max_bytes=MAX_BYTES)["encoding"]
