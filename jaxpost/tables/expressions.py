"""One factor or outcome of a formula: checked before there are data, and then computed."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns import Kind
from jaxpost.tables.functions import (
    CONTRASTS,
    DATA,
    ELSEWHERE,
    FUNCTIONS,
    OPERATORS,
    RULES,
    SYNONYMS,
    Function,
)
from jaxpost.tables.grammar import Node
from jaxpost.tables.spelling import closest, show
from jaxpost.tables.values import Contrast, Logical, Memory, Value, numbers


class Variable(NamedTuple):
    """A column as the formula reads it: `C(site)` and `site` are different variables."""

    column: str
    kind: Kind


class Call(NamedTuple):
    text: str
    function: str | tuple[str, int]  # a name, and not the function, so that a fit can be pickled
    inputs: tuple["Expression", ...]
    options: dict[str, Any]


Expression: TypeAlias = Variable | Call | float | bool


def resolve(node: Node, kind: Kind) -> Expression:
    """The checked expression, with any column that it is by itself read as `kind`."""
    if node.kind in ("(", "{"):
        return resolve(node.args[0], kind)
    if node.kind == "name":
        return Variable(node.value, kind)
    if node.kind == "constant" and not isinstance(node.value, str):
        return node.value
    if node.kind == "!=":
        return Call(node.text, ("!", 1), (resolve(node._replace(kind="=="), kind),), {})
    if node.kind == "==":
        for column, other in (node.args, node.args[::-1]):
            if other.bare.kind == "constant":
                return _call(node._replace(args=(column, other)), ("%in%", 2), kind)
    if node.kind == "call" and node.value not in FUNCTIONS:
        raise _unknown(node)
    name = node.value if node.kind == "call" else (node.kind, len(node.args))
    if node.kind != "call" and name not in OPERATORS:
        advice = {
            "constant": "A label goes with == or %in%, as in I(arm %in% c('low', 'high')). A "
            "column's name goes in `back quotes`.",
            "&&": "Write &.",
            "||": "Write |.",
        }.get(node.kind, "It does not give one number for each row.")
        raise JaxpostError(f"{node} cannot stand here. {advice}")
    return _call(node, name, kind)


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    for inner in expression.inputs if isinstance(expression, Call) else ():
        yield from walk(inner)


def labels_in(expression: Expression) -> Iterator[tuple[str, object]]:
    """Each label that the expression names, with its column."""
    for call in walk(expression):
        if isinstance(call, Call) and isinstance(column := call.inputs[0], Variable):
            options = call.options | dict(call.options.get("contrasts", Contrast()).options)
            for name in ("table", "levels", "ref", "reference"):
                given = options.get(name, ())
                for label in given if isinstance(given, tuple) else (given,):
                    yield column.column, label


def compute(
    expression: Expression, data: Mapping[Variable, Value], rows: int, memory: dict[str, Memory]
) -> Value:
    """The value on each row. `memory` is filled by the first call, and later ones follow it."""
    if isinstance(expression, Variable):
        return data[expression]
    if not isinstance(expression, Call):
        column = np.full(rows, float(expression))
        return Logical(column) if isinstance(expression, bool) else column
    text, name, inputs, options = expression
    values = [compute(inner, data, rows, memory) for inner in inputs]
    function = _function(name)
    if "memory" in _signature(function.compute).parameters:
        options = options | {"memory": memory.setdefault(text, {})}
    try:
        if function.takes == "number" and name != "ifelse":
            values = list(map(numbers, values))
            # What a function learns from all rows would hide which one is at fault.
            if "memory" in options and not (finite := np.isfinite(numbers(values[0]))).all():
                return np.where(finite, 0, np.nan)
        with np.errstate(all="ignore"):
            return function.compute(*values, **options)
    except JaxpostError as error:
        raise JaxpostError(f"{text} cannot be computed: {error}") from None


def bind(node: Node, names: Sequence[str], required: int, positional: int) -> dict[str, Node]:
    """A call's arguments by name. As in R, named ones go first and the rest fill the gaps."""
    given = {SYNONYMS.get(name, name): value for name, value in node.options}
    free = [name for name in names[:positional] if name not in given]
    spelt = {"boundary_knots": "Boundary.knots", "more": "..."}
    usage = f"{node.value}({', '.join(spelt.get(name, name) for name in names)})"
    if unknown := [name for name in given if name not in names]:
        raise JaxpostError(f"{node} has an unknown argument, {unknown[0]}=. It takes {usage}.")
    if len(node.args) > len(free) or len(given) < len(node.options):
        raise JaxpostError(f"{node} has too many arguments. It takes {usage}.")
    given |= zip(free, node.args, strict=False)
    if any(name not in given for name in names[:required]):
        raise JaxpostError(f"{node} has too few arguments. It takes {usage}.")
    return {name: given[name] for name in names if name in given}


def _function(name: str | tuple[str, int]) -> Function:
    return FUNCTIONS[name] if isinstance(name, str) else OPERATORS[name]


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _call(node: Node, name: str | tuple[str, int], kind: Kind) -> Call:
    function = _function(name)
    parameters = [p for p in _signature(function.compute).parameters.values() if p.name != "memory"]
    more: tuple[Node, ...] = ()
    if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        parameters.pop()
        more = node.args[len(parameters) :]
    given = bind(
        node._replace(args=node.args[: len(node.args) - len(more)]),
        [p.name for p in parameters],
        sum(p.default is p.empty for p in parameters),
        sum(p.kind is not p.KEYWORD_ONLY for p in parameters),
    )
    takes = kind if name == "I" else function.takes
    inputs = [resolve(x, takes) for x in (*(given[k] for k in given if k in DATA), *more)]
    options = {k: _option(node, k, value) for k, value in given.items() if k not in DATA}
    call = Call(node.text, name, tuple(inputs), options)
    if not any(isinstance(part, Variable) for part in walk(call)):
        value = compute(call, {}, 1, {})
        if isinstance(value, np.ndarray) and not np.isfinite(value).all():
            raise JaxpostError(f"{node} is not a finite number.")
    return call


def _option(call: Node, name: str, node: Node) -> Any:
    if name == "contrasts":
        return _contrast(node)
    value, (valid, rule) = _constant(node), RULES[name]
    if value is None or not valid(value):
        subject = "the right side" if name == "table" else name
        raise JaxpostError(f"in {call}, {subject} must be {rule}, not {node}.")
    return int(value) if name in ("df", "degree") else value


def _constant(node: Node) -> Any:
    """A number, a label, a truth or a tuple of them. None, if the node is none of these."""
    node = node.bare
    if node.kind == "constant":
        return node.value
    if node.kind == "name":
        return {"T": True, "F": False}.get(node.value)
    if node.kind in ("list", ":") or (node.kind == "call" and node.value == "c"):
        parts = [_constant(part) for part in node.args]
        if None in parts or node.options:
            return None
        if node.kind != ":":
            return tuple(x for part in parts for x in (part if isinstance(part, tuple) else [part]))
        if not all(isinstance(part, float) for part in parts) or abs(parts[1] - parts[0]) > 1e5:
            return None
        step = 1 if parts[0] <= parts[1] else -1
        return tuple(parts[0] + step * k for k in range(int(abs(parts[1] - parts[0])) + 1))
    if node.kind == "call" and node.value not in FUNCTIONS:
        return None
    expression = resolve(node, "number")
    if any(isinstance(part, Variable) for part in walk(expression)):
        return None
    return float(numbers(compute(expression, {}, 1, {}))[0])


def _contrast(node: Node) -> Contrast:
    written = str(node.value)
    name = written.removeprefix("contr.").capitalize()
    if name not in CONTRASTS:
        raise JaxpostError(
            f"{node} is not a contrast. Use {', '.join(CONTRASTS)}, or Treatment('B') for a "
            "reference level."
        )
    named = tuple(("reference" if k == "base" else k, value) for k, value in node.options)
    given = bind(node._replace(options=named), CONTRASTS[name], 0, len(CONTRASTS[name]))
    options = {k: _option(node, k, value) for k, value in given.items()}
    if written.startswith("contr.") and isinstance(options.get("reference"), float):
        raise JaxpostError(
            f"to R, the number in {node} counts levels. Name the reference, as in Treatment('B')."
        )
    return Contrast(name, tuple(options.items()))


def _unknown(node: Node) -> JaxpostError:
    if node.value in ELSEWHERE:
        advice = ELSEWHERE[node.value].format(x=node.args[0] if node.args else "x")
        return JaxpostError(f"{node} is not supported. {advice}")
    names = [name for name in FUNCTIONS if not name.startswith("np.")]
    close = closest(node.value, [*names, "offset", "cbind", "Surv"], 0.8)
    hint = f"Did you mean {show(close)}?" if close else f"Use {', '.join(names)} or offset."
    return JaxpostError(f"{show(node.value)} is not an allowed transform. {hint}")
