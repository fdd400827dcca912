"""Results as CSV and JSON, and files that are written whole or not at all."""

import json
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpost.errors import JaxpostError
from jaxpost.tables.atomic import replace_whole

if TYPE_CHECKING:
    import pandas as pd


def write(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Put the content in a file. After a failure, any earlier file is as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if Path(path).exists() and not Path(path).is_file():  # A pipe or device is not replaced.
            Path(path).write_bytes(data)
            return
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(prefix=".jaxpost-", dir=target.parent) as folder:
            replace_whole(target, data, Path(folder, target.name))
    except OSError as error:
        raise JaxpostError(f"{path}: cannot be written: {error.strerror}.") from None


def as_csv(frame: "pd.DataFrame") -> str:
    """The columns, with an apostrophe before any text that a spreadsheet would run."""

    def inert(cell: object) -> object:
        runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if runs else cell

    return frame.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def as_json(value: object) -> str:
    """Strict JSON, in which a number that is NaN or infinite is null."""
    return json.dumps(plain(value), indent=2, allow_nan=False)


def plain(value: object) -> object:
    """The value in JSON's own types."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
