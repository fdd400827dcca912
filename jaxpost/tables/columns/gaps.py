"""Which cells are missing, and when a blank or an NA is a value after all."""

import math
from collections.abc import Collection

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.cells import Cells
from jaxpost.tables.columns.labels import YES_NO
from jaxpost.tables.pooled import PooledRows
from jaxpost.tables.spelling import Key, fold, show, tidy

# What software writes for a missing value, and then what people write, which can also be a label.
MARKERS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", ".", "?"})
GAPS = MARKERS | {"none", "-", "–", "—"}
# Beside one of these, NA is North America.
_REGIONS = frozenset({"eu", "europe", "apac", "asia", "emea", "latam", "row"})


def blanks_that_say_no(pool: PooledRows, cells: Cells, *, known: bool | None) -> list[int]:
    """The blank cells of a flag that is Y or nothing, as CDISC ADaM writes them.

    For new data, `known` says whether the studies' column was such a flag.
    """
    if "" not in (keys := cells.keys):
        return []
    # Controls that were filled in for a study without the column are no evidence.
    given = [any(fold(name) == fold(cells.name) for name in s.names) for s in pool.studies]
    said = {k for k, study in zip(keys, cells.study, strict=True) if given[study]} - GAPS - {""}
    yes = {word for word in said if word is not None and YES_NO.get(word)}
    if not (yes if known is None else known) or not said <= {*YES_NO, 0, 1}:
        return []
    blanks = []
    for study, members in cells.by_study().items():
        own = {keys[i] for i in members} - GAPS
        if "" not in own or not own <= yes | {""}:
            continue
        if said == yes or fold(cells.name).endswith("fl"):
            blanks += [i for i in members if keys[i] == "" and i not in cells.nulls]
        elif own & yes:
            raise JaxpostError(
                f"{pool.studies[study].label}: {show(cells.name)} is only yes or blank, while "
                "another study writes its noes out, so a blank may be no or missing. Write N or NA "
                "in the blank cells."
            )
    return blanks


def mark_missing(cells: Cells, named: Collection[Key], *, as_labels: bool, compared: bool) -> Cells:
    """The cells with None as the key of each that is missing.

    Args:
        cells: one column of all studies.
        named: the keys of labels that the formula names, which are never missing.
        as_labels: whether the column is read as labels, even if it holds numbers.
        compared: whether labels are put on two sides, where a marker would pass for a non-event.
    """
    words, declared = cells.words - GAPS - {""}, cells.declared
    has_numbers = any(map(math.isfinite, cells.numbers))
    regions = bool(words & _REGIONS) and "north america" not in words

    def is_missing(cell: object, k: Key | None, study: int) -> bool:
        if k in named:
            return False
        if isinstance(k, float):  # Among words, INF is one too.
            return not (math.isfinite(k) or (words and isinstance(cell, str | bytes)))
        if k not in GAPS:
            return k == ""
        if has_numbers or words <= YES_NO.keys():
            return k in MARKERS or not (as_labels and study in declared)
        if study in declared or (k == "na" and regions):
            return False
        return k in MARKERS if compared else tidy(cell) == "NA"

    lost = map(is_missing, cells.values, cells.keys, cells.study)
    return cells._replace(
        keys=[None if gap else k for k, gap in zip(cells.keys, lost, strict=True)]
    )
