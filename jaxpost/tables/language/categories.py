"""The functions of a formula that compare labels, or make and code categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.labels import level_of, positions, truth
from jaxpost.tables.language.values import Contrast, Factor, Logical, Memory, Value, numbers
from jaxpost.tables.spelling import closest, listing, show, suggest

Labels = Sequence[object]


def equal(x: Value, y: Value) -> Logical:
    if not isinstance(x, Factor) and not isinstance(y, Factor):
        return Logical.of(numbers(x) == numbers(y), x, y)
    left, right = _as_factor(x).labels, _as_factor(y).labels
    found = np.append(positions(right.categories, left.categories), -1)
    return Logical.of(found[right.codes] == left.codes, x, y)


def among(x: Value, table: Labels, *, memory: Memory[pd.Index]) -> Logical:
    """`x %in% table`, and `x == label` too."""
    if not isinstance(x, Factor):
        values = numbers(x)
        if len(values) and (words := [w for w in table if isinstance(truth(w), str)]):
            raise JaxpostError(f"{show(words[0])} is a label, and the column holds numbers.")
        return Logical.of(np.isin(values, [truth(w) for w in table] if len(values) else []), x)
    levels = x.labels.categories
    found = positions(table, levels)
    # A misspelt label would match no row. A set may list a label that these studies never saw.
    if memory.setdefault("levels", levels) is levels and len(levels):
        two_valued = {truth(label) for label in (*table, *levels)} <= {0, 1}
        for label in (w for w, k in zip(table, found, strict=True) if k < 0 and not two_valued):
            if found.max() < 0 or closest(label, np.delete(levels, found[found >= 0]), cutoff=0.75):
                raise _not_a_level(label, x)
    return Logical.of(np.isin(x.labels.codes, found[found >= 0]), x)


def factor(
    x: Value,
    levels: Labels | None = None,
    labels: Labels | None = None,
    *,
    memory: Memory[pd.Index],
) -> Factor:
    source = _as_factor(x)
    column = source.labels
    if not memory:
        memory["levels"], memory["names"] = _listed(
            column.categories, levels, labels, source.control
        )
    found = positions(column.categories, memory["levels"])
    if len(new := column.categories[found < 0]):
        raise JaxpostError(f"the level {show(new[0])} is in none of the studies.")
    result = pd.Categorical.from_codes(np.append(found, -1)[column.codes], memory["names"])
    return Factor(result, source.column)


def _listed(
    present: pd.Index, levels: Labels | None, labels: Labels | None, control: object
) -> tuple[pd.Index, pd.Index]:
    """The levels that are present, as listed but with the control first, and their names."""
    if levels is None and labels is None:
        return present, present
    listed, names = levels or (), [level_of(label) for label in labels or ()]
    if labels is not None and not len(set(names)) == len(names) == len(listed):
        raise JaxpostError("labels= needs levels=, with a different label for each.")
    found = positions(listed, present)
    order = np.flatnonzero(found >= 0)
    if len(others := np.delete(present, found[order])):
        raise JaxpostError(f"the levels leave out {listing(others)}. List every value.")
    if len(order) > len(present):
        raise JaxpostError("a level is listed twice.")
    if control is not None:
        order = order[np.argsort(found[order] != positions([control], present)[0], kind="stable")]
    kept = present[found[order]]
    return kept, kept if labels is None else pd.Index(names, dtype=object)[order]


def coded(
    x: Value,
    contrasts: Contrast | None = None,
    *,
    levels: Labels | None = None,
    memory: Memory[pd.Index],
) -> Factor:
    """`C(x, contrasts)`."""
    if isinstance(x, Factor) and contrasts is not None and contrasts.name != "Treatment":
        x = x._replace(control=None)  # The others have no reference, and the order matters.
    result = factor(x, levels, memory=memory)
    if contrasts is None:
        return result
    if (reference := contrasts.options.get("reference")) is not None:
        return _with_reference(result, reference)
    return result._replace(contrast=contrasts)


def relevel(x: Value, ref: str, *, memory: Memory[pd.Index]) -> Factor:
    return _with_reference(factor(x, memory=memory), ref)


def _with_reference(x: Factor, reference: object) -> Factor:
    """The factor with this level before the others."""
    if not len(levels := x.labels.categories):
        return x
    if (k := positions([reference], levels)[0]) < 0:
        raise _not_a_level(reference, x)
    order = levels[[k, *np.delete(np.arange(len(levels)), k)]]
    return x._replace(labels=x.labels.reorder_categories(order))


def contrast_matrix(x: Factor) -> tuple[np.ndarray, list[str]]:
    """A row for each level and a column for each contrast, and the contrasts' names."""
    levels, (name, options) = list(x.labels.categories), x.contrast
    if name == "Treatment" or len(levels) < 2:
        return np.eye(len(levels))[:, 1:], [f"[T.{level}]" for level in levels[1:]]
    from formulaic.transforms import contrasts

    scores = options.get("scores")
    if isinstance(scores, tuple) and not len(set(scores)) == len(scores) == len(levels):
        raise JaxpostError(f"Poly needs a different score for each of {listing(levels)}.")
    coding = getattr(contrasts, f"{name}Contrasts")(**options)
    frame, pattern = coding.get_coding_matrix(levels), coding.get_factor_format(levels)
    names = [pattern.format(name="", field=k) for k in coding.get_coding_column_names(levels)]
    return frame.to_numpy(float), names


def _as_factor(x: Value) -> Factor:
    if isinstance(x, Factor):
        return x
    codes, distinct = pd.factorize(numbers(x), sort=True)
    levels = [bool(v) if isinstance(x, Logical) else level_of(v) for v in distinct.tolist()]
    return Factor(pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object)))


def _not_a_level(label: object, x: Factor) -> JaxpostError:
    hint = suggest(label, x.labels.categories)
    return JaxpostError(f"{show(label)} is not a level of {x.column or 'the factor'}. {hint}")
