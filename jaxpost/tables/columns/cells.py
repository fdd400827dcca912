"""One column of all studies, with each study's repeated cells listed once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpost.tables.spelling import Key, key


class Cells(NamedTuple):
    name: str
    codes: np.ndarray  # for each row, a position in `values`, `keys` and `study`
    values: list[object]  # "" where there is none
    keys: list[Key | None]  # what each value says, or None once it is taken as missing
    study: list[int]
    declared: set[int]  # the studies in which the column has a categorical type
    nulls: list[int]  # the positions of nulls, in studies whose type tells those from blanks

    @classmethod
    def of(cls, name: str, parts: Sequence[pd.Series]) -> "Cells":
        declared = {
            k for k, part in enumerate(parts) if len(part) and part.dtype.name == "category"
        }
        codes, study, nulls = [np.zeros(0, int)], [], []
        values: list[object] = []
        for k, part in enumerate(parts):
            local, distinct = pd.factorize(part)
            found = distinct.tolist()
            codes.append(np.where(local < 0, len(found), local) + len(values))
            if (local < 0).any():
                if k in declared and "" in found:
                    nulls.append(len(values) + len(found))
                found.append("")
            values += found
            study += [k] * len(found)
        keys: list[Key | None] = [key(value) for value in values]
        return cls(name, np.concatenate(codes), values, keys, study, declared, nulls)

    @property
    def words(self) -> set[str]:
        return {k for k in self.keys if isinstance(k, str)}

    @property
    def numbers(self) -> set[float]:
        return {k for k in self.keys if isinstance(k, float)}

    def by_study(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, study in enumerate(self.study):
            found.setdefault(study, []).append(i)
        return found
