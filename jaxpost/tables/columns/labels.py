"""Which spellings are one level, in what order the levels come, and what they are called."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.cells import Cells
from jaxpost.tables.spelling import Key, fold, key, listing, quoted, show, tidy

YES_NO: dict[Key, float] = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}
_ALLELES = re.compile(r"(([a-z]\d?)[/|]?\2 ?)+")  # as in Aa, B/b and AaBb


def truth(cell: object) -> Key:
    """The cell's key, with yes and no as 1 and 0."""
    return YES_NO.get(meaning := key(cell), meaning)


def level_of(cell: object) -> object:
    """How a level appears in a coefficient's name: 2 rather than 2.0, and text as written."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer):
        return int(cell)
    if isinstance(cell, float | np.floating):
        return int(cell) if float(cell).is_integer() else float(cell)
    return tidy(cell)


def positions(labels: Iterable[object], levels: Iterable[object]) -> np.ndarray:
    """Where each label is among the levels, or −1. The closest spelling wins, if it is only one."""
    labels, levels = list(labels), list(levels)
    found = [-1] * len(labels)
    for form in (_spelling, key, truth):
        if -1 not in found:
            break
        known: dict[object, int] = {}
        for k, level in enumerate(map(form, levels)):
            known[level] = -1 if level in known else k
        found = [known.get(form(x), -1) if k < 0 else k for x, k in zip(labels, found, strict=True)]
    return np.array(found, int)


def categorical(
    cells: Cells, *, first: Sequence[object], named: Sequence[object]
) -> tuple[pd.Categorical, list[str]]:
    """The rows' levels, with those in `first` before the sorted rest, and what was merged."""
    groups: dict[Key, list[int]] = {}
    for i, k in enumerate(cells.keys):
        if k is not None:
            groups.setdefault(k, []).append(i)
    members, notes = [], []
    for k in sorted(groups, key=lambda k: (isinstance(k, str), k)):
        spellings = sorted({_spelling(cells.values[i]) for i in groups[k]})
        if len(spellings) > 1 and _are_distinct(cells, groups[k], named, alone=len(groups) == 1):
            members += [
                [i for i in groups[k] if _spelling(cells.values[i]) == s] for s in spellings
            ]
            notes.append(f"In {cells.name}, {listing(spellings)} are different levels.")
        else:
            members.append(groups[k])

    levels, merged = [], []
    rows = np.bincount(cells.codes, minlength=len(cells.values))
    for group in members:  # A level is called by its commonest spelling.
        counts: Counter[object] = Counter()
        for i in group:
            counts[level_of(cells.values[i])] += int(rows[i])
        levels.append(counts.most_common(1)[0][0])
        if len(group) > 1:
            written = dict.fromkeys(_as_written(cells.values[i]) for i in group)
            merged += [f"{' and '.join(written)} as {show(levels[-1])}"] * (len(written) > 1)
    if merged:
        notes.append(f"In {cells.name}, spellings are merged: {'; '.join(merged)}.")

    leading = (k for k in positions(first, levels).tolist() if k >= 0)
    order = list(dict.fromkeys([*leading, *range(len(levels))]))
    codes = np.full(len(cells.keys), -1)
    for code, k in enumerate(order):
        codes[members[k]] = code
    names = pd.Index([levels[k] for k in order], dtype=object)
    return pd.Categorical.from_codes(codes[cells.codes], names, validate=False), notes


def _spelling(cell: object) -> str:
    return str(level_of(cell))


def _as_written(cell: object) -> str:
    return repr(
        cell if isinstance(cell, bytes) else str(cell if isinstance(cell, str) else level_of(cell))
    )


def _are_distinct(
    cells: Cells, group: Sequence[int], named: Sequence[object], *, alone: bool
) -> bool:
    """Whether spellings that read alike are different levels. It is an error if none can tell."""
    written = {(cells.study[i], _spelling(cells.values[i])) for i in group}
    spellings = sorted({spelling for _, spelling in written})
    meaning = key(spellings[0])
    listed = {_spelling(label) for label in named if key(label) == meaning}
    if listed >= set(spellings):
        return True
    side_by_side = len(written) > len({study for study, _ in written})
    if isinstance(meaning, float):  # 01 and 1, or 1.1 and 1.10
        doubtful = side_by_side and not any(fold(s)[0].isalpha() for s in spellings)
    elif meaning in YES_NO or len({fold(s) for s in spellings}) == len(spellings):
        doubtful = False  # They differ, but not by letter case.
    else:
        alleles = bool(_ALLELES.fullmatch(meaning))
        if alone and side_by_side and (alleles or len(meaning) == 1):
            return True  # Nothing else tells the rows apart.
        mixed = [s for s in spellings if s not in (s.lower(), s.upper())]
        odd = len(meaning) <= 3 and any(s != s.capitalize() for s in mixed)  # mM and MM
        doubtful = (alleles and bool(alone or mixed or side_by_side)) or (odd and side_by_side)
    if doubtful:
        raise JaxpostError(
            f"The column {show(cells.name)} has the spellings {listing(spellings)}, which may be "
            "one level or several. If they are one, spell them alike. If not, list all levels, as "
            f"in factor({quoted(cells.name)}, levels=c({listing(spellings)}, ...))."
        )
    return False
