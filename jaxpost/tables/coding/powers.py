"""Each column of a design as a product of powers, and so which columns divide which."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxpost.tables.language.expressions import Call, Expression, Variable

Powers = tuple[tuple[str, int], ...]
Margins = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
"""The columns of each product, with those of the terms that divide it."""

# These change no more than a column's origin, unit or labels.
_RECODINGS = {"I", "as.numeric", "unary +", "unary -", "center", "scale", "standardize"}
_RECODINGS |= {"C", "factor", "as.factor", "relevel"}


def powers_of(factors: Mapping[str, Expression], pick: Mapping[str, int]) -> Powers:
    """The powers in one column of a design. `pick` says which column of each factor it takes."""
    total = sum((_powers(factors[name], index) for name, index in pick.items()), Counter[str]())
    return tuple(sorted(total.items()))


def _powers(expression: Expression, index: int) -> Counter[str]:
    match expression:
        case Variable(column):
            return Counter([column])
        case Call(_, function, inputs) if function in _RECODINGS:
            return _powers(inputs[0], index)
        case (
            Call(_, "+" | "-" | "/", (inner, float()))
            | Call(_, "+" | "-", (float(), inner))
            | Call(_, "+" | "-" | "/", (inner, Call(_, "mean" | "median" | "sd")))
        ):
            return _powers(inner, index)
        case Call(_, "*", (left, right)):
            return _powers(left, index) + _powers(right, index)
        case Call(_, "**", (base, float(power))) if power in range(1, 10):
            return Counter({name: k * int(power) for name, k in _powers(base, index).items()})
        case Call(_, "poly", (base,), {"raw": True}):
            return Counter({name: k * (index + 1) for name, k in _powers(base, index).items()})
        case Call(text):
            return Counter([text])
    return Counter()


@functools.lru_cache(maxsize=32)
def margins(columns: Sequence[Powers]) -> Margins:
    """`a:x` is a product that `a` and `x` divide, and `I(x^2)` one that `x` does."""
    terms: dict[Powers, list[int]] = {}
    for index, powers in enumerate(columns):
        terms.setdefault(powers, []).append(index)
    counted = [(Counter(dict(term)), tuple(own)) for term, own in terms.items() if term]
    found = (
        (own, tuple(k for other, columns in counted if other < term for k in columns))
        for term, own in counted
        if term.total() > 1
    )
    return tuple(pair for pair in found if pair[1])
