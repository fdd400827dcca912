"""Records as tables for people."""

import math
from collections.abc import Sequence

import numpy as np

from jaxpost.borrowing.tipping import TippingPoint
from jaxpost.report.members import NONE, shown
from jaxpost.report.results import RATIOS, Result
from jaxpost.report.section import chance, measured, number
from jaxpost.rules.dial import Dial
from jaxpost.rules.rule import Rule


def weights_table(
    records: Sequence[Result], hypothesis: str | None = None, *, weighted: bool
) -> dict[str, list[str]]:
    """How much each record borrows, and what that does to the hypothesis.

    Unless some rule is `weighted`, the weights of the extremes are left out too.
    """
    has_path = any(x.member.known_by == "r" for x in records)
    on_path = [has_path and (x.member.known_by == "r" or x.member.is_extreme) for x in records]
    etas = np.ravel([x.eta if on else math.nan for x, on in zip(records, on_path, strict=True)])
    table = {
        "borrowing": [x.member.qualified(x.member.borrowing) for x in records],
        "r": [number(x.r) for x in records],
        "η": list(map(weight, etas)),
    }
    if weighted:
        table |= _weight_columns(records)
    if hypothesis is not None:
        table[f"P({hypothesis})"] = [chance(x.probability) for x in records]
        table["guarantee"] = [lower_bound(x.guarantee) for x in records]
    return _without_blanks(table)


def estimates_table(
    records: Sequence[Result], level: float, ratio: str | None
) -> dict[str, list[str]]:
    """Each parameter under every record. Its decimals follow its sd."""
    lower, upper = interval_headings(level)
    rows = []
    for name in records[0].parameters:
        sds = [x.parameters[name]["sd"] for x in records]
        unit = min((sd for sd in sds if sd > 0), default=math.nan)
        for index, record in enumerate(records):
            x = record.parameters[name]
            row = {"parameter": "" if index else name, "borrowing": describe(record)}
            for key, heading in {
                "mean": "mean",
                "sd": "sd",
                "lower": lower,
                "upper": upper,
            }.items():
                row[heading] = measured(x[key], unit)
            gain = math.nan if record.member is NONE else record.precision_gain[name]
            row["precision"] = "" if math.isnan(gain) else percent(gain, signed=True)
            if ratio is not None:
                digits = 3 + (math.ceil(-math.log10(unit)) - 1 if unit < 0.1 else 0)
                point, low, high = (number(x.get(key, math.nan), digits) for key in RATIOS)
                row[ratio] = f"{point} ({low} to {high})" if "ratio" in x else ""
            rows.append(row)
    return _without_blanks({heading: [row[heading] for row in rows] for heading in rows[0]})


def tipping_table(found: Sequence[tuple[str, Dial[Rule], TippingPoint]]) -> dict[str, list[str]]:
    """A column for each rule's own setting, before those that all of them share.

    Args:
        found: the name of a rule, its dial, and a point.
    """
    points = [x for _, _, x in found]
    settings = {
        dial.label: [share(x.value) if own.label == dial.label else "" for _, own, x in found]
        for _, dial, _ in found
        if not dial.is_a_result
    }
    shared = {"r": [number(x.r) for x in points]} | _weight_columns(points)
    return _without_blanks(
        {
            "borrowing": [name for name, _, _ in found],
            "claim": ["gained" if x.gained else "lost" for x in points],
        }
        | settings
        | _without_blanks(shared)
    )


def interval_headings(level: float) -> tuple[str, str]:
    return f"{50 * (1 - level):.6g}%", f"{50 * (1 + level):.10g}%"


def describe(record: Result) -> str:
    """A short name that tells a record from the others."""
    member = record.member
    key = member.known_by
    return member.qualified(f"{key} = {shown(getattr(record, key))}" if key else member.borrowing)


def _weight_columns(records: Sequence[Result | TippingPoint]) -> dict[str, list[str]]:
    """One column of a0, or one for each study if their weights differ, and the subjects."""
    columns = np.reshape(np.array([x.a0 for x in records], float), (len(records), -1)).T
    if np.allclose(columns, columns[0], rtol=1e-9, atol=0, equal_nan=True):
        table = {"a0": list(map(weight, columns[0]))}
    else:
        table = {f"a0[{k}]": list(map(weight, column)) for k, column in enumerate(columns, 1)}
    return table | {"borrowed": [subjects(x.borrowed) for x in records]}


def weight(value: float) -> str:
    return number(value, 3) if 0 < value < 1e-4 else measured(value, 5e-4)


def share(value: float) -> str:
    """A number from 0 to 1, with three digits of its distance from the nearer end."""
    return number(value, 3) if value < 0.9 or value >= 1 else f"{value:.{_decimals(1 - value)}f}"


def _decimals(unit: float) -> int:
    return min(2 - math.floor(math.log10(unit)), 16)


def percent(gain: float, *, signed: bool = False) -> str:
    if math.isinf(gain):
        return "∞"
    return f"{100 * gain:{'+' * signed}z,.{int(abs(gain) < 0.0995)}f}%"


def subjects(count: float) -> str:
    return number(count, 2) if 0 < count < 1 else measured(count, 10)


def lower_bound(probability: float | None) -> str:
    """Rounded down, so that it stays true."""
    floor = np.floor(np.minimum(np.float64(probability), 0.9999) * 1e4) / 1e4
    return measured(floor, 0.05)


def _without_blanks(table: dict[str, list[str]]) -> dict[str, list[str]]:
    keep = ("mean", "sd")
    return {k: cells for k, cells in table.items() if k in keep or set(cells) - {"", "–"}}
