"""A whole formula, checked without any data."""

import functools
from dataclasses import dataclass

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.reading import Kind
from jaxpost.tables.language.expressions import (
    Expression,
    Variable,
    bind,
    labels_in,
    resolve,
    variables_in,
)
from jaxpost.tables.language.grammar import Node, tree
from jaxpost.tables.language.terms import expand
from jaxpost.tables.spelling import quoted


@dataclass(frozen=True)
class Syntax:
    """A formula's checked parts, each under the name that coefficients and messages show."""

    response: str
    wrapper: str | None  # "cbind" or "Surv"
    arguments: tuple[tuple[str, Expression], ...]  # the wrapper's, or the response alone
    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    factors: dict[str, Expression]
    offsets: dict[str, Expression]

    @functools.cached_property
    def left(self) -> tuple[Variable, ...]:
        return variables_in(*(expression for _, expression in self.arguments))

    @functools.cached_property
    def right(self) -> tuple[Variable, ...]:
        return variables_in(*self.factors.values(), *self.offsets.values())

    def written(self, wrapper: str) -> list[str]:
        """The arguments of `cbind` or `Surv` as text, or none if the outcome is not such a call."""
        texts = (quoted(name) if isinstance(x, Variable) else name for name, x in self.arguments)
        return list(texts) if wrapper == self.wrapper else []

    @functools.cached_property
    def labels(self) -> dict[str, tuple[object, ...]]:
        """The labels that the formula names, for each column."""
        found: dict[str, tuple[object, ...]] = {}
        for _, expression in (*self.arguments, *self.factors.items(), *self.offsets.items()):
            for column, label in labels_in(expression):
                found[column] = (*found.get(column, ()), label)
        return found


def parse(formula: str) -> Syntax:
    """The parts of a formula, or an error that says what to write instead."""
    if not isinstance(formula, str):
        raise JaxpostError(f"A formula is text such as 'y ~ x', not a {type(formula).__name__}.")
    shown = formula if len(formula) < 300 else f"{formula[:200]} ..."
    try:
        return _parse(formula)
    except JaxpostError as error:
        raise JaxpostError(f"In the formula {shown!r}: {error}") from None
    except RecursionError:
        raise JaxpostError(
            f"The formula {shown!r} is nested too deeply. Compute part of it as a column."
        ) from None


@functools.lru_cache(maxsize=128)
def _parse(formula: str) -> Syntax:
    whole = tree(formula) if "~" in formula.strip()[1:-1] else None
    if whole is None or whole.kind != "~" or whole.args[0].kind == "~":
        raise JaxpostError("it needs one '~' between an outcome and terms, as in y ~ x or y ~ 1.")
    response = whole.args[0].bare
    wrapper, arguments = _outcome(response)
    intercept, terms, factors, offsets = expand(whole.args[1])
    if not (intercept or terms):
        raise JaxpostError("there is no coefficient to estimate. Write y ~ 1 for an intercept.")
    if response.text in factors:
        raise JaxpostError(f"{response} is on both sides. Remove it from the right.")

    # Until the family is known, a lone outcome may be two labels.
    kinds: list[Kind] = ["number", "flag"] if wrapper == "Surv" else ["number", "number"]
    return Syntax(
        response=_name(response),
        wrapper=wrapper,
        arguments=tuple(
            (_name(node), resolve(node, kind if wrapper else "flag"))
            for node, kind in zip(arguments, kinds, strict=False)
        ),
        intercept=intercept,
        terms=tuple(tuple(_name(factors[text]) for text in term) for term in terms),
        factors=_factors(list(factors.values())),
        offsets={
            node.text: resolve(bind(node, ["x"], required=1, positional=1)["x"], "number")
            for node in offsets
        },
    )


def _outcome(node: Node) -> tuple[str | None, list[Node]]:
    if node.calls("cbind"):
        if len(node.args) + len(node.options) != 2 or (node.args and node.options):
            raise JaxpostError("write cbind(successes, failures).")
        return "cbind", [*node.args, *(value for _, value in node.options)]  # names are only names
    if node.calls("Surv"):
        options = tuple((k, x) for k, x in node.options if (k, x.value) != ("type", "right"))
        if len(node.args) + len(options) > 2 or dict(options).keys() - {"time", "event"}:
            raise JaxpostError(
                "only right censoring is supported, with no delayed entry or intervals. Write "
                "Surv(time, event)."
            )
        given = bind(node._replace(options=options), ["time", "event"], required=1, positional=2)
        return "Surv", list(given.values())
    if node.kind == "+":
        raise JaxpostError(f"the outcome is one column. For a sum, write I({node}).")
    return None, [node]


def _factors(nodes: list[Node]) -> dict[str, Expression]:
    factors = {_name(node): resolve(node, "either") for node in nodes}
    if len(factors) < len(nodes):
        raise JaxpostError("a column has the name of another term. Rename that column.")
    for name, expression in factors.items():
        if not variables_in(expression):
            raise JaxpostError(f"{name} has no column in it. Write 1 for an intercept.")
    return factors


def _name(node: Node) -> str:
    node = node.args[0] if node.kind == "{" else node.bare
    return node.name if node.kind == "name" else node.text
