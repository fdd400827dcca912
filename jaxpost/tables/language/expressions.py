"""One factor or outcome of a formula: checked before there are data, and then computed."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxpost.errors import JaxpostError
from jaxpost.tables.columns.reading import Kind
from jaxpost.tables.language import functions
from jaxpost.tables.language.functions import BUILTINS, CONTRASTS, DATA, FUNCTIONS
from jaxpost.tables.language.grammar import Node
from jaxpost.tables.language.values import Contrast, Logical, Memory, Option, Value, numbers
from jaxpost.tables.spelling import closest, show


class Variable(NamedTuple):
    """A column as the formula reads it: `C(site)` and `site` are different variables."""

    column: str
    kind: Kind


class Call(NamedTuple):
    text: str
    function: str  # a name, and not the function, so that a fit can be pickled
    inputs: tuple["Expression", ...]
    options: dict[str, Option | Contrast]


Expression: TypeAlias = Variable | Call | float | bool


def resolve(node: Node, kind: Kind) -> Expression:
    """The checked expression. If it is only a column, that column is read as `kind`."""
    if node.kind in ("(", "{"):
        return resolve(node.args[0], kind)
    if node.kind == "name":
        return Variable(node.name, kind)
    if node.kind == "constant" and not isinstance(node.value, str):
        return node.value
    if node.kind == "!=":
        return Call(node.text, "unary !", (resolve(node._replace(kind="=="), kind),), {})
    if node.kind == "==":
        for column, other in (node.args, node.args[::-1]):
            if other.bare.kind == "constant":
                return _call(node._replace(args=(column, other)), "%in%", kind)
    if node.kind == "call":
        if node.name not in FUNCTIONS:
            raise _unknown(node)
        return _call(node, node.name, kind)
    name = node.kind if len(node.args) == 2 else f"unary {node.kind}"
    if name not in functions.OPERATORS:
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


def variables_in(*expressions: Expression) -> tuple[Variable, ...]:
    """Each variable once, in order of appearance."""
    parts = (part for expression in expressions for part in walk(expression))
    return tuple(dict.fromkeys(part for part in parts if isinstance(part, Variable)))


def labels_in(expression: Expression) -> Iterator[tuple[str, object]]:
    """Each label that the expression names, with its column."""
    for call in walk(expression):
        if isinstance(call, Call) and isinstance(column := call.inputs[0], Variable):
            for name in ("table", "levels", "ref", "contrasts"):
                given = call.options.get(name, ())
                given = given.options.get("reference", ()) if isinstance(given, Contrast) else given
                yield from ((column.column, label) for label in _listed(given))


def compute(
    expression: Expression,
    data: Mapping[Variable, Value],
    rows: int,
    memory: dict[str, Memory[object]],
) -> Value:
    """The value on each row. `memory` is filled by the first call, and later ones follow it."""
    if isinstance(expression, Variable):
        return data[expression]
    if not isinstance(expression, Call):
        column = np.full(rows, float(expression))
        return Logical(column) if isinstance(expression, bool) else column
    text, function = expression.text, BUILTINS[expression.function]
    values = [compute(inner, data, rows, memory) for inner in expression.inputs]
    options: dict[str, object] = dict(expression.options)
    if learns := "memory" in _signature(function.compute).parameters:
        options["memory"] = memory.setdefault(text, {})
    try:
        # `ifelse` alone keeps a truth as a truth.
        if function.takes == "number" and expression.function != "ifelse":
            values = list(map(numbers, values))
            # A mean or a knot of all rows would spread one row's NaN, and hide which is at fault.
            if learns and not (finite := np.isfinite(numbers(values[0]))).all():
                return np.where(finite, 0, np.nan)
        with np.errstate(all="ignore"):
            return function.compute(*values, **options)
    except JaxpostError as error:
        raise JaxpostError(f"{text} cannot be computed: {error}") from None


def bind(node: Node, names: Sequence[str], *, required: int, positional: int) -> dict[str, Node]:
    """A call's arguments by name. As in R, named ones go first and the rest fill the gaps."""
    given = {functions.SYNONYMS.get(name, name): value for name, value in node.options}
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


@functools.cache
def _signature(function: Callable[..., Value]) -> inspect.Signature:
    return inspect.signature(function)


def _call(node: Node, name: str, kind: Kind) -> Call:
    function = BUILTINS[name]
    parameters = [p for p in _signature(function.compute).parameters.values() if p.name != "memory"]
    more: tuple[Node, ...] = ()
    if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        parameters.pop()
        more = node.args[len(parameters) :]
    given = bind(
        node._replace(args=node.args[: len(node.args) - len(more)]),
        [p.name for p in parameters],
        required=sum(p.default is p.empty for p in parameters),
        positional=sum(p.kind is not p.KEYWORD_ONLY for p in parameters),
    )
    takes = kind if name == "I" else function.takes
    inputs = [resolve(x, takes) for x in (*(given[k] for k in given if k in DATA), *more)]
    options = {
        k: _contrast(value) if k == "contrasts" else _option(node, k, value)
        for k, value in given.items()
        if k not in DATA
    }
    call = Call(node.text, name, tuple(inputs), options)
    if not variables_in(call):
        value = compute(call, {}, 1, {})
        if isinstance(value, np.ndarray) and not np.isfinite(value).all():
            raise JaxpostError(f"{node} is not a finite number.")
    return call


def _option(call: Node, name: str, node: Node) -> Option:
    value, (valid, rule) = _constant(node), functions.RULES[name]
    if value is not None and name in functions.LISTS:
        value = _listed(value)
    if value is None or not valid(value):
        subject = "the right side" if name == "table" else name
        raise JaxpostError(f"in {call}, {subject} must be {rule}, not {node}.")
    return int(value) if isinstance(value, float) and name in ("df", "degree") else value


def _listed(value: Option) -> tuple[float | bool | str, ...]:
    return value if isinstance(value, tuple) else (value,)


def _constant(node: Node) -> Option | None:
    """A number, a label, a truth or a tuple of them. None, if the node is none of these."""
    node = node.bare
    if node.kind == "constant":
        return node.value
    if node.kind == "name":
        return {"T": True, "F": False}.get(node.name)
    if node.kind == ":":
        low, high = map(_constant, node.args)
        if not (isinstance(low, float) and isinstance(high, float)) or abs(high - low) > 1e5:
            return None
        step = 1 if low <= high else -1
        return tuple(low + step * k for k in range(int(abs(high - low)) + 1))
    if node.kind == "list" or node.calls("c"):
        parts = [part for part in map(_constant, node.args) if part is not None]
        if len(parts) < len(node.args) or node.options:
            return None
        return tuple(x for part in parts for x in _listed(part))
    if node.kind == "call" and node.value not in FUNCTIONS:
        return None
    expression = resolve(node, "number")
    if variables_in(expression):
        return None
    return float(numbers(compute(expression, {}, 1, {}))[0])


def _contrast(node: Node) -> Contrast:
    name = node.name.removeprefix("contr.").capitalize()
    if name not in CONTRASTS:
        raise JaxpostError(
            f"{node} is not a contrast. Use {', '.join(CONTRASTS)}, or Treatment('B') for a "
            "reference level."
        )
    named = tuple(("reference" if k == "base" else k, value) for k, value in node.options)
    names = CONTRASTS[name]
    given = bind(node._replace(options=named), names, required=0, positional=len(names))
    options = {k: _option(node, k, value) for k, value in given.items()}
    if node.name.startswith("contr.") and isinstance(options.get("reference"), float):
        raise JaxpostError(
            f"to R, the number in {node} counts levels. Name the reference, as in Treatment('B')."
        )
    return Contrast(name, options)


def _unknown(node: Node) -> JaxpostError:
    if advice := functions.ELSEWHERE.get(node.name):
        advice = advice.format(x=node.args[0] if node.args else "x")
        return JaxpostError(f"{node} is not supported. {advice}")
    names = [name for name in FUNCTIONS if not name.startswith("np.")]
    close = closest(node.value, [*names, "offset", "cbind", "Surv"], cutoff=0.8)
    hint = f"Did you mean {show(close)}?" if close else f"Use {', '.join(names)} or offset."
    return JaxpostError(f"{show(node.value)} is not an allowed transform. {hint}")
