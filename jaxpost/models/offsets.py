"""Tell an exposure whose logarithm was forgotten from an offset."""

import re
from collections.abc import Sequence

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.models.pieces import offsets
from jaxpost.tables.rows import Rows

# No exposure is e^50 of its unit, or e^30 times another. Nor are logarithms all whole numbers.
_LARGEST, _WIDEST, _LARGEST_WHOLE = 50, 30, 5


def check_offset(formula: str, studies: Sequence[Rows]) -> None:
    if "offset" not in formula:
        return
    bare = [text for text in offsets(formula) if not re.search(r"\blog\w*\s*\(", text)]
    values = np.concatenate([rows.offset for rows in studies])
    if not bare or not len(values):
        return
    low, high = values.min(), values.max()
    whole = low >= 0 and high > _LARGEST_WHOLE and not np.any(values % 1)
    if whole or high > _LARGEST or high - low > _WIDEST:
        raise JaxpostError(
            f"offset({bare[0]}) runs from {low:g} to {high:g}. An offset is added to the linear "
            f"predictor, which is on a log scale, so an exposure needs offset(log({bare[0]})). "
            "If these are logarithms already, write their log(...) in the formula too."
        )
