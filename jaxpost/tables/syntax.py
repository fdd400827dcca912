"""Parse a formula, and refuse whatever is not a column, a literal or a listed transform.

formulaic evaluates its factors as Python. So every name and string that the user wrote is replaced
by an alias before formulaic sees it, and what remains must pass an allow-list of syntax.
"""

import ast
import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Term

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, show, suggest

_MATH: tuple[str, ...] = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "expm1",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tanh",
)
_MATH += ("floor", "ceil", "minimum", "maximum")
_TRANSFORMS = ("I", "C", "center", "scale", "standardize", "poly", "bs", "cr", "cc", "offset")
_CONTRASTS: tuple[str, ...] = ("Treatment", "Sum", "Helmert", "Poly", "Diff")
_CONTRASTS += tuple(f"contr.{name.lower()}" for name in _CONTRASTS)
_FUNCTIONS = (*_MATH, *_TRANSFORMS, *_CONTRASTS, *(f"np.{name}" for name in _MATH))
_RESPONSES = ("cbind", "Surv")
_R_SPELLINGS = {"factor": "C", "as.factor": "C", "TRUE": "True", "FALSE": "False"}

# What a formula can call besides formulaic's own transforms.
CONTEXT: dict[str, Any] = {name: getattr(np, name) for name in _MATH} | {"offset": lambda x: x}

_TOKEN = re.compile(
    r"""(?P<string>"[^"]*"|'[^']*') | (?P<quoted>`[^`]+`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>[^\W\d][\w.]*) | (?P<operator>[-+*/^%:~(){}\[\],<>=!&|\s]) | (?P<other>\w+|.)""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"_v\d+_")
_SYNTAX = (ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Constant, ast.List, ast.Tuple)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


class Variable(NamedTuple):
    """A column as the formula reads it: `C(site)` and `site` are different variables."""

    column: str
    categorical: bool


class Label(NamedTuple):
    """A quoted label, which belongs to the variable before it."""

    text: str
    variable: str


@dataclass(frozen=True)
class Syntax:
    """A checked formula. Its expressions are written in aliases."""

    response: str
    wrapper: str | None  # "cbind" or "Surv"
    arguments: tuple[str, ...]  # the wrapper's arguments, or the response alone
    terms: SimpleFormula
    variables: dict[str, Variable]
    labels: dict[str, Label]

    def variables_in(self, expression: object) -> dict[str, Variable]:
        used = _ALIAS.findall(str(expression))
        return {alias: variable for alias, variable in self.variables.items() if alias in used}

    def spell(self, text: object) -> str:
        """The text with the user's names in place of aliases."""

        def restore(match: re.Match[str]) -> str:
            if label := self.labels.get(match[0]):
                return repr(label.text)
            if (variable := self.variables.get(match[0])) is None:
                return match[0]
            before = match.string[: match.start()]
            plain = re.fullmatch(r"[\w.]+", variable.column)
            in_call = before.count("(") > before.count(")")
            return f"`{variable.column}`" if in_call and not plain else variable.column

        return _ALIAS.sub(restore, str(text))


def is_offset(term: Term) -> bool:
    return any(factor.expr.startswith("offset(") for factor in term.factors)


def parse(formula: str) -> Syntax:
    """Check a formula, without evaluating any of it."""
    if not isinstance(formula, str):
        raise JaxpostError(f"A formula is text such as 'y ~ x', not a {type(formula).__name__}.")
    try:
        return _parse(formula)
    except JaxpostError as error:
        raise JaxpostError(f"In the formula {formula!r}: {error}") from None
    except (FormulaicError, SyntaxError, ValueError, TypeError, RecursionError):
        raise JaxpostError(
            f"The formula {formula!r} cannot be read. Check its brackets and operators, write "
            "arithmetic inside I(...), and put a name with spaces or signs in `back quotes`."
        ) from None


@functools.lru_cache(maxsize=128)
def _parse(formula: str) -> Syntax:
    text, aliases = _alias(formula)
    left, *rest = (side.strip() for side in text.split("~"))
    if len(rest) != 1 or not left or not rest[0]:
        raise JaxpostError("it needs one '~' between an outcome and terms, as in y ~ x or y ~ 1.")

    response = ast.parse(left.replace("{", "(").replace("}", ")"), mode="eval").body
    wrapper, arguments = None, [response]
    if isinstance(response, ast.Call) and ast.unparse(response.func) in _RESPONSES:
        wrapper, arguments = ast.unparse(response.func), response.args
        if response.keywords or len(arguments) not in ((1, 2) if wrapper == "Surv" else (2,)):
            raise JaxpostError("write cbind(successes, failures) or Surv(time, event).")
    elif not isinstance(response, ast.Name | ast.Call) and not left.startswith("{"):
        raise JaxpostError("the outcome is one column. Write arithmetic inside I(...).")
    for argument in arguments:
        _check(argument)

    terms = Formula(rest[0], _ordering="none") if not re.search(r"\(\s*1\s*\|", rest[0]) else None
    if not isinstance(terms, SimpleFormula):
        raise JaxpostError("'|' is not supported. Give groups fixed effects with C(group).")
    for term in terms:
        if is_offset(term) and len(term.factors) > 1:
            raise JaxpostError("offset(...) cannot be part of an interaction.")
        for factor in term.factors:
            _check(ast.parse(factor.expr, mode="eval").body)
    if all(is_offset(term) for term in terms):
        raise JaxpostError("there is no coefficient to estimate. Write y ~ 1 for an intercept.")

    return Syntax(
        response=ast.unparse(response),
        wrapper=wrapper,
        arguments=tuple(ast.unparse(argument) for argument in arguments),
        terms=SimpleFormula(sorted(terms, key=lambda term: str(term) != "1"), _ordering="none"),
        variables={alias: it for it, alias in aliases.items() if isinstance(it, Variable)},
        labels={alias: it for it, alias in aliases.items() if isinstance(it, Label)},
    )


def _alias(formula: str) -> tuple[str, dict[Variable | Label, str]]:
    """The formula with an alias for each column and label, and what the aliases stand for."""
    aliases: dict[Variable | Label, str] = {}
    spellings: dict[str, str] = {}
    text = variable = ""

    def alias(item: Variable | Label) -> str:
        return aliases.setdefault(item, f"_v{len(aliases)}_")

    for match in _TOKEN.finditer(formula):
        kind, token = match.lastgroup, match[0]
        before, after = text.rstrip(), formula[match.end() :].lstrip()
        known = _R_SPELLINGS.get(token, token)
        if kind == "other":
            raise JaxpostError(
                f"{show(token)} is not allowed. Name each column, in `back quotes` if need be."
            )
        if kind == "string":
            text += alias(Label(token[1:-1], variable))
        elif kind in ("number", "operator"):
            text += {"^": "**"}.get(token, " " if token.isspace() else token)
        elif after.startswith("("):
            if known not in _FUNCTIONS + _RESPONSES:
                hint = suggest(token, _FUNCTIONS + _RESPONSES)
                raise JaxpostError(f"{show(token)} is not an allowed transform. {hint}")
            text += known
        elif known in ("True", "False") or (known in _CONTRASTS and _is_contrast(before)):
            text += known
        elif re.fullmatch("[a-z][a-z_]*", token) and re.match("=[^=]", after):
            text += token  # the name of an option
        elif token == "in" and before.endswith("%"):
            text += token
        else:
            column = token.strip("`")
            categorical = before.endswith("C(") and after.startswith((",", ")"))
            variable = alias(Variable(spellings.setdefault(fold(column), column), categorical))
            text += variable
    return text, aliases


def _is_contrast(before: str) -> bool:
    """Whether the next name is C's second argument. Elsewhere, Treatment is a column."""
    return bool(re.search(r"C\(\w+\s*,\s*(contrasts\s*=)?$", before))


def _check(expression: ast.expr) -> None:
    for node in ast.walk(expression):
        allowed = isinstance(node, _SYNTAX + _OPERATIONS) and not isinstance(node, ast.LShift)
        if isinstance(node, ast.Call | ast.Attribute):
            allowed = ast.unparse(getattr(node, "func", node)) in _FUNCTIONS
        elif isinstance(node, ast.BinOp) and not _ALIAS.search(ast.unparse(node)):
            # Python's integers have no bound, so a tower of constant powers would never finish.
            allowed = ast.unparse(node).count("**") <= 1 and not re.search(
                r"\*\* [^-]*\d{3}", ast.unparse(node)
            )
        if not allowed:
            raise JaxpostError(
                "only columns, literals, arithmetic, comparisons and the listed transforms are "
                "allowed, with cbind and Surv around the outcome alone."
            )
