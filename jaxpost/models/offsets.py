"""Tell an exposure whose logarithm was forgotten from an offset."""

from collections.abc import Sequence

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.tables.language.expressions import Call, Expression, walk
from jaxpost.tables.language.syntax import parse
from jaxpost.tables.rows import Rows

# No exposure is e^50 of its unit, or e^30 times another. Nor are logarithms all whole numbers.
_LARGEST, _WIDEST, _LARGEST_WHOLE = 50, 30, 5


def _takes_a_log(expression: Expression) -> bool:
    return any(isinstance(part, Call) and "log" in part.function for part in walk(expression))


def check_offset(formula: str, studies: Sequence[Rows]) -> None:
    offsets = parse(formula).offsets.items()
    bare = [text.removeprefix("offset")[1:-1] for text, x in offsets if not _takes_a_log(x)]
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
