"""The data of the two worked examples in Bhattacharya (2009), split by period."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Dataset", "market_share", "train_accidents"]


class Dataset(NamedTuple):
    """An earlier and a later period of the same measurements.

    Attributes:
        historical: the earlier period's rows.
        current: the later period's rows.
    """

    historical: pd.DataFrame
    current: pd.DataFrame


def market_share() -> Dataset:
    """A packaged food's monthly sales: 16 months of 1999–2000, then 20 of 2001–2002.

    The columns are `year`, `month`, `share` (of the market, in percent), `price` (in dollars),
    `nielsen_points` (a measure of advertising), the 0/1 flags `discount` and `promotion`, and
    `period`.

    The figures are data set C.3 of Kutner, Nachtsheim, Neter and Li (2005), *Applied Linear
    Statistical Models*, 5th edition, McGraw-Hill, by way of a public transcription.

    Returns:
        A data frame for each period.

    Example:
        >>> historical, current = jp.datasets.market_share()
        >>> len(historical), len(current)
        (16, 20)
    """
    return _load("market_share.csv")


def train_accidents() -> Dataset:
    """British rail collisions by year: 19 years from 1975, then 10 from 1994.

    The columns are `year`, `train_km` (in millions), `collisions` (between trains),
    `road_collisions` (with road vehicles), `distance` (in hundreds of millions of km), `accident`
    (whether the year had a collision between trains), and `period`.

    The figures are from page 83 of Agresti (2007), *An Introduction to Categorical Data Analysis*,
    2nd edition, Wiley, by way of a public transcription.

    Returns:
        A data frame for each period.

    Example:
        >>> historical, current = jp.datasets.train_accidents()
        >>> len(historical), len(current)
        (19, 10)
    """
    return _load("train_accidents.csv")


def _load(name: str) -> Dataset:
    import pandas as pd

    with files(__name__).joinpath(name).open("rb") as file:
        frame = pd.read_csv(file)
    return Dataset(*(frame[frame["period"] == p].reset_index(drop=True) for p in Dataset._fields))
