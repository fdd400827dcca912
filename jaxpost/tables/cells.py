"""One column of all studies, with each study's repeated cells listed once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Cells(NamedTuple):
    name: str
    codes: np.ndarray  # for each row, a position in the lists below
    values: list[Any]  # "" where there is none
    study: list[int]
    counts: np.ndarray
    nulls: list[int]  # the positions of nulls, in studies whose type tells those from blanks

    @classmethod
    def of(cls, name: str, parts: Sequence[pd.Series]) -> "Cells":
        codes, study, nulls = [np.zeros(0, int)], [], []
        values: list[Any] = []
        for k, part in enumerate(parts):
            local, distinct = pd.factorize(part)
            found = distinct.tolist()
            codes.append(np.where(local < 0, len(found), local) + len(values))
            if (local < 0).any():
                if part.dtype.name == "category" and "" in found:
                    nulls.append(len(values) + len(found))
                found.append("")
            values += found
            study += [k] * len(found)
        rows = np.concatenate(codes)
        return cls(name, rows, values, study, np.bincount(rows, minlength=len(values)), nulls)

    def by_study(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, study in enumerate(self.study):
            found.setdefault(study, []).append(i)
        return found
