"""The offset, weights or column behind a regression that is identified and still fails."""

from collections.abc import Iterator

import numpy as np

from jaxpost.models.model import Description
from jaxpost.models.regression import Regression
from jaxpost.tables.rows import Rows
from jaxpost.tables.spelling import listing, show

# Past these, a square overflows, or a sum loses the digits that are needed.
_LARGEST_VALUE, _FURTHEST, _LEAST_APART = 1e100, 1e4, 1e-6
_LEAST_WEIGHT, _MOST_WEIGHT = 0.1, 1e9


def suspects(model: Regression, description: Description) -> Iterator[str]:
    """Sentences, from the likeliest cause on."""
    assert description.coding is not None
    rows = Rows(*map(np.concatenate, zip(*description.rows, strict=True)))
    rows = Rows(*(array[rows.weight > 0] for array in rows))
    coding, columns = description.coding, dict(zip(description.coding.names, rows.x.T, strict=True))
    if not len(rows.y):
        return
    counted = model.glm.check(rows, "data")
    if (bad := np.isnan(model.glm.try_out(rows)) & (counted.weight > 0)).any():
        yield (
            f"The {model.family} family's `log_likelihood` is NaN for {bad.sum()} of the rows, "
            f"such as one whose outcome is {rows.y[bad][0]:g}. Change or remove those rows."
        )
    # History is often weighted far down on purpose, which harms nothing.
    current = description.rows[0].weight
    least, most = current[current > 0].mean() if current.any() else 1.0, rows.weight.max()
    if least < _LEAST_WEIGHT or most > _MOST_WEIGHT:
        yield (
            f"The weights {show(model.weights)} are of the order of "
            f"{least if least < _LEAST_WEIGHT else most:.1g}, and a row counts as that many "
            "subjects. Scale them to sum to the number of subjects."
        )
    if model.outcome in ("real", "positive") and np.ptp(rows.y) == 0:
        yield f"{show(coding.response)} never varies, so its spread cannot be estimated."
    for name, x in ({coding.response: rows.y, "the offset": rows.offset} | columns).items():
        if (most := np.abs(x).max()) > _LARGEST_VALUE or 0 < most < 1 / _LARGEST_VALUE:
            yield f"The values of {show(name)} reach {most:.3g}. Give them in other units."
        gaps = np.abs(x - np.median(x))
        if gaps.any() and gaps.max() > _FURTHEST * np.median(gaps[gaps > 0]):
            yield (
                f"{show(name)} has the value {x[gaps.argmax()]:.6g}, far from its others. Check "
                "that it is not a code for a missing value, or transform the column."
            )
    if tangled := _nearly_collinear(columns):
        yield (
            f"The columns {listing(tangled)} are nearly collinear. Remove one, or center a column "
            "before taking its powers or products."
        )


def _nearly_collinear(columns: dict[str, np.ndarray]) -> list[str]:
    x = np.column_stack(list(columns.values()))
    x = x / np.maximum(np.abs(x).max(0), 1e-300)
    _, sizes, axes = np.linalg.svd(x, full_matrices=False)
    involved = np.abs(axes[sizes < _LEAST_APART * sizes[0]]).max(0, initial=0) > 0.01
    return [name for name, flag in zip(columns, involved, strict=True) if flag]
