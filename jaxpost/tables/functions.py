"""All that a formula can call. Each signature is R's, and no function writes to its inputs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxpost import limits
from jaxpost.tables import categories, splines
from jaxpost.tables.columns import Kind
from jaxpost.tables.values import Logical, Memory, Value, logical, numbers


class Function(NamedTuple):
    compute: Callable[..., Any]
    takes: Kind = "number"  # how a column is read when it is an argument


def _of_one(function: Callable[[np.ndarray], np.ndarray]) -> Function:
    return Function(lambda x: function(x))  # NumPy's own second argument is where to write


def _of_two(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Function:
    return Function(lambda x, y: function(x, y))


def _of_several(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Function:
    return Function(lambda x, y, *more: functools.reduce(function, (x, y, *more)))


def _condition(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Function:
    return Function(lambda x, y: logical(function(x, y), x, y))


def _statistic(function: Callable[[np.ndarray], Any]) -> Function:
    def compute(x: np.ndarray, *, memory: Memory) -> np.ndarray:
        if not memory:
            memory["value"] = function(x) if len(x) else np.nan
        return np.full(len(x), memory["value"])

    return Function(compute)


def _log(x: np.ndarray, base: np.ndarray | None = None) -> np.ndarray:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    condition = numbers(test)
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition, numbers(yes), numbers(no)))
    return Logical(chosen) if isinstance(yes, Logical) and isinstance(no, Logical) else chosen


def _spread(x: np.ndarray, ddof: float = 1) -> float:
    return np.sqrt(x @ x / np.float64(len(x) - ddof))


def _scale(
    x: np.ndarray, center: float = True, scale: float = True, ddof: float = 1, *, memory: Memory
) -> np.ndarray:
    if not memory:
        memory["center"] = x.sum() / len(x) if center is True else float(center)
        spread = _spread(x - memory["center"], ddof)
        memory["scale"] = spread if scale is True else 1.0 if scale is False else scale
    return (x - memory["center"]) / memory["scale"]


def _standardize(
    x: np.ndarray, center: bool = True, rescale: bool = True, ddof: float = 0, *, memory: Memory
) -> np.ndarray:
    return _scale(x, center, rescale, ddof, memory=memory)


_ELEMENTWISE = "log2 log10 log1p exp expm1 sqrt abs sin cos tanh floor ceil"
_MATH = {name: _of_one(getattr(np, name)) for name in _ELEMENTWISE.split()}
_MATH |= {"minimum": _of_several(np.minimum), "maximum": _of_several(np.maximum)}
_MATH |= {"log": Function(_log)}

FUNCTIONS: dict[str, Function] = {
    **_MATH,
    **{f"np.{name}": function for name, function in _MATH.items()},
    **{"ceiling": _MATH["ceil"], "pmin": _MATH["minimum"], "pmax": _MATH["maximum"]},
    "I": Function(lambda x: x, "either"),
    "as.numeric": Function(lambda x: x),
    "ifelse": Function(_ifelse),
    "mean": _statistic(np.mean),
    "median": _statistic(np.median),
    "sd": _statistic(lambda x: _spread(x - x.mean())),
    "center": Function(lambda x, *, memory: _scale(x, scale=False, memory=memory)),
    "scale": Function(_scale),
    "standardize": Function(_standardize),
    "poly": Function(splines.poly),
    "bs": Function(splines.bs),
    "ns": Function(splines.ns),
    "cr": Function(functools.partial(splines.cubic, False)),
    "cc": Function(functools.partial(splines.cubic, True)),
    "C": Function(categories.coded, "category"),
    "factor": Function(categories.factor, "category"),
    "as.factor": Function(lambda x, *, memory: categories.factor(x, memory=memory), "category"),
    "relevel": Function(categories.relevel, "category"),
}

# By the sign, and the number of operands.
OPERATORS: dict[tuple[str, int], Function] = {
    ("+", 1): _of_one(np.positive),
    ("-", 1): _of_one(np.negative),
    ("!", 1): Function(lambda x: logical(x == 0, x)),
    ("+", 2): _of_two(np.add),
    ("-", 2): _of_two(np.subtract),
    ("*", 2): _of_two(np.multiply),
    ("/", 2): _of_two(np.divide),
    ("**", 2): _of_two(np.power),
    **dict.fromkeys([("%%", 2), ("%", 2)], _of_two(np.mod)),
    **dict.fromkeys([("%/%", 2), ("//", 2)], _of_two(np.floor_divide)),
    ("<", 2): _condition(np.less),
    ("<=", 2): _condition(np.less_equal),
    (">", 2): _condition(np.greater),
    (">=", 2): _condition(np.greater_equal),
    ("&", 2): _condition(np.logical_and),
    ("|", 2): _condition(np.logical_or),
    ("==", 2): Function(categories.equal, "compared"),
    ("%in%", 2): Function(categories.among, "compared"),
}

# The arguments that hold a value for each row. Every other one is a constant, under a rule below.
DATA = frozenset({"x", "y", "more", "base", "test", "yes", "no"})
SYNONYMS = {
    "Boundary.knots": "boundary_knots",
    "include_intercept": "intercept",
    "contr": "contrasts",
}
# The options of each contrast, in order.
CONTRASTS = {
    "Treatment": ("reference",),
    "Sum": (),
    "Helmert": ("reverse", "scale"),
    "Poly": ("scores",),
    "Diff": ("backward",),
}

_Rule = tuple[Callable[[Any], bool], str]


def _whole(most: int) -> _Rule:
    return (
        lambda v: isinstance(v, float) and v.is_integer() and 0 <= v <= most,
        f"a whole number from 0 to the limit of {most:,}",
    )


def _one_of(*words: str) -> _Rule:
    return lambda v: v in words, f"one of {', '.join(map(repr, words))}"


def _are_numbers(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(v, float) for v in value)


_TRUTH: _Rule = (lambda v: isinstance(v, bool), "TRUE or FALSE")
_NUMBER: _Rule = (lambda v: isinstance(v, float), "a number")
_KNOTS: _Rule = (
    lambda v: isinstance(v, float) or (_are_numbers(v) and len(v) <= limits.COLUMNS.most),
    "numbers, as in c(1, 2)",
)
RULES: dict[str, _Rule] = {
    **dict.fromkeys(("raw", "intercept", "rescale", "reverse", "backward"), _TRUTH),
    **dict.fromkeys(("lower_bound", "upper_bound", "ddof"), _NUMBER),
    **dict.fromkeys(("knots", "boundary_knots"), _KNOTS),
    **dict.fromkeys(
        ("center", "scale"), (lambda v: isinstance(v, bool | float), "TRUE, FALSE or a number")
    ),
    **dict.fromkeys(
        ("levels", "labels", "table"), (lambda v: v != (), "values, as in c('a', 'b')")
    ),
    "df": _whole(limits.COLUMNS.most),
    "degree": _whole(50),
    "scores": (_are_numbers, "numbers, as in c(1, 2, 4)"),
    "reference": (lambda v: not isinstance(v, tuple), "one level"),
    # To R, a number here is a position among the levels.
    "ref": (lambda v: isinstance(v, str), "a level in quotes, such as '2'"),
    "extrapolation": _one_of("extend", "clip", "zero", "raise", "na"),
    "constraints": _one_of("center"),
}

_FIXED = "Give the groups fixed effects with C({x})."
_SPLINE = "There are no penalized or tensor smooths. Use a spline of fixed size: ns({x}, df=4)."
# What to write in place of the functions that R's packages have, and jaxpost has not.
ELSEWHERE = {
    "strata": "All rows share one baseline hazard. Write C({x}) to let its level differ, or fit "
    "each stratum by itself to let its shape differ too.",
    "cluster": "Rows are taken as independent, and there are no robust standard errors. " + _FIXED,
    **dict.fromkeys(
        ("frailty", "frailty.gamma", "frailty.gaussian", "frailty.t", "Error", "re", "mm", "gr"),
        "There are no random effects. " + _FIXED,
    ),
    **dict.fromkeys(("s", "te", "ti", "t2", "lo", "pspline", "gp"), _SPLINE),
    **dict.fromkeys(("rcs", "nsk"), "For a natural cubic spline, write ns({x}, df=4)."),
    "tt": "Effects cannot change with time. Write {x} for a constant hazard ratio.",
    "ridge": "Write {x} as a plain term, and shrink it with prior= (--prior).",
    "min": "For the least in each row, write pmin(a, b).",
    "max": "For the greatest in each row, write pmax(a, b).",
    "ordered": "For polynomial contrasts, write C({x}, contr.poly).",
    "interaction": "Write a*b for a coefficient for each combination.",
    "cut": "Add up comparisons, as in C(({x} > 50) + ({x} > 65)).",
    "is.na": "Missing values are refused or dropped. Make the indicator a column of the data.",
    "ln": "The natural logarithm is log({x}).",
    "offset": "An offset is a term by itself, on the right side.",
    **dict.fromkeys(("cbind", "Surv"), "It can only be the whole of the left side."),
    "c": "It lists constants. For categories, write C({x}).",
}
