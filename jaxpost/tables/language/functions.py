"""All that a formula can call. Each signature is R's, and no function writes to its inputs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpost import limits
from jaxpost.tables.columns.reading import Kind
from jaxpost.tables.language import categories, splines
from jaxpost.tables.language.values import Logical, Memory, Option, Value, numbers

_Binary = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Builtin(NamedTuple):
    """A function or an operator of formulas. If it takes `memory`, new data reuse what it keeps."""

    compute: Callable[..., Value]
    takes: Kind = "number"  # how a column is read when it is an argument


def _of_one(function: Callable[[np.ndarray], np.ndarray]) -> Builtin:
    return Builtin(lambda x: function(x))  # NumPy's own second argument is where to write


def _of_several(function: _Binary) -> Builtin:
    return Builtin(lambda x, y, *more: functools.reduce(function, (x, y, *more)))


def _condition(function: _Binary) -> Builtin:
    return Builtin(lambda x, y: Logical.of(function(x, y), x, y))


def _statistic(function: Callable[[np.ndarray], float]) -> Builtin:
    def compute(x: np.ndarray, *, memory: Memory[float]) -> np.ndarray:
        if not memory:
            memory["value"] = function(x) if len(x) else np.nan
        return np.full(len(x), memory["value"])

    return Builtin(compute)


def _log(x: np.ndarray, base: np.ndarray | None = None) -> np.ndarray:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    condition = numbers(test)
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition, numbers(yes), numbers(no)))
    return Logical(chosen) if isinstance(yes, Logical) and isinstance(no, Logical) else chosen


def _spread(x: np.ndarray, ddof: float = 1) -> float:
    return np.sqrt(x @ x / np.float64(len(x) - ddof))


def _scale(
    x: np.ndarray,
    center: float = True,
    scale: float = True,
    ddof: float = 1,
    *,
    memory: Memory[float],
) -> np.ndarray:
    if not memory:
        memory["center"] = x.sum() / len(x) if center is True else float(center)
        spread = _spread(x - memory["center"], ddof)
        memory["scale"] = spread if scale is True else 1.0 if scale is False else scale
    return (x - memory["center"]) / memory["scale"]


def _standardize(
    x: np.ndarray,
    center: bool = True,
    rescale: bool = True,
    ddof: float = 0,
    *,
    memory: Memory[float],
) -> np.ndarray:
    return _scale(x, center, rescale, ddof, memory=memory)


_ELEMENTWISE = "log2 log10 log1p exp expm1 sqrt abs sin cos tanh floor ceil"
_MATH = {name: _of_one(getattr(np, name)) for name in _ELEMENTWISE.split()}
_MATH |= {"minimum": _of_several(np.minimum), "maximum": _of_several(np.maximum)}
_MATH |= {"log": Builtin(_log)}

FUNCTIONS: dict[str, Builtin] = {
    **_MATH,
    **{f"np.{name}": function for name, function in _MATH.items()},
    **{"ceiling": _MATH["ceil"], "pmin": _MATH["minimum"], "pmax": _MATH["maximum"]},
    "I": Builtin(lambda x: x, "either"),
    "as.numeric": Builtin(lambda x: x),
    "ifelse": Builtin(_ifelse),
    "mean": _statistic(np.mean),
    "median": _statistic(np.median),
    "sd": _statistic(lambda x: _spread(x - x.mean())),
    "center": Builtin(lambda x, *, memory: _scale(x, scale=False, memory=memory)),
    "scale": Builtin(_scale),
    "standardize": Builtin(_standardize),
    "poly": Builtin(splines.poly),
    "bs": Builtin(splines.bs),
    "ns": Builtin(splines.ns),
    "cr": Builtin(functools.partial(splines.cubic, False)),
    "cc": Builtin(functools.partial(splines.cubic, True)),
    "C": Builtin(categories.coded, "category"),
    "factor": Builtin(categories.factor, "category"),
    "as.factor": Builtin(lambda x, *, memory: categories.factor(x, memory=memory), "category"),
    "relevel": Builtin(categories.relevel, "category"),
}

_ARITHMETIC: dict[str, _Binary]
_CONDITIONS: dict[str, _Binary]
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_ARITHMETIC |= {"%%": np.mod, "%": np.mod, "%/%": np.floor_divide, "//": np.floor_divide}
_CONDITIONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_CONDITIONS |= {"&": np.logical_and, "|": np.logical_or}
OPERATORS: dict[str, Builtin] = {
    **{sign: _of_several(function) for sign, function in _ARITHMETIC.items()},
    **{sign: _condition(function) for sign, function in _CONDITIONS.items()},
    "unary +": _of_one(np.positive),
    "unary -": _of_one(np.negative),
    "unary !": Builtin(lambda x: Logical.of(x == 0, x)),
    "==": Builtin(categories.equal, "compared"),
    "%in%": Builtin(categories.among, "compared"),
}
BUILTINS = FUNCTIONS | OPERATORS

# The arguments that hold a value for each row. Every other one is a constant, under a rule below.
DATA = frozenset({"x", "y", "more", "base", "test", "yes", "no"})
# The constants that list values. One value by itself is passed as a list of one.
LISTS = frozenset({"table", "levels", "labels", "knots", "boundary_knots"})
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

# A test of a constant, and what a message says that the constant must be.
_Rule = tuple[Callable[[Option], bool], str]


def _whole(most: int) -> _Rule:
    return (
        lambda v: isinstance(v, float) and v.is_integer() and 0 <= v <= most,
        f"a whole number from 0 to the limit of {most:,}",
    )


def _one_of(*words: str) -> _Rule:
    return lambda v: v in words, f"one of {', '.join(map(repr, words))}"


def _are_numbers(value: Option) -> bool:
    return isinstance(value, tuple) and all(isinstance(v, float) for v in value)


_TRUTH: _Rule = (lambda v: isinstance(v, bool), "TRUE or FALSE")
_NUMBER: _Rule = (lambda v: isinstance(v, float), "a number")
_KNOTS: _Rule = (
    lambda v: isinstance(v, tuple) and len(v) <= limits.COLUMNS.most and _are_numbers(v),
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
