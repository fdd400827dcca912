"""One table that holds every study, divided by a column of their labels."""

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.pooled import PooledRows, StudyTable
from jaxpost.tables.spelling import fold, key, show, suggest, tidy


def split_studies(
    frame: pd.DataFrame, column: str, current: object
) -> tuple[list[tuple[str, pd.DataFrame]], pd.DataFrame]:
    """Divide a table into the historical studies and the current one.

    Args:
        frame: the rows of all studies.
        column: the column that names each row's study.
        current: the current study's label.

    Returns:
        The historical studies with their labels, in order of appearance, and the current study.

    Example:
        >>> frame = pd.DataFrame({"trial": ["A", "B", "A", "C"], "y": [1, 2, 3, 4]})
        >>> history, current = split_studies(frame, "trial", "C")
        >>> [(label, len(study)) for label, study in history], len(current)
        ([('A', 2), ('B', 1)], 1)
    """
    study = StudyTable("data", frame)
    codes, cells = pd.factorize(given := study.require(column))
    # The declared labels "1.1" and "1.10" are two studies, though they spell one number.
    alike = given.dtype == "category" and len(set(map(key, cells))) < len(set(map(fold, cells)))
    meaning = fold if alike else key
    keys = np.array([*map(meaning, cells), ""], object)
    row_keys = keys[codes]
    PooledRows([study]).refuse(
        row_keys == "", lambda _: f"{show(column)} is empty. Name the study on every row."
    )
    labels = {  # Backwards, so that each study keeps its first spelling.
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
