"""A formula's text as a tree, under R's precedence. Nothing that the user wrote runs as Python."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, show

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LADDER = (
    *(("~",), ("|", "||"), ("&", "&&"), ("!",), COMPARISONS, ("+", "-"), ("*", "/", "%", "//")),
    *(("%%", "%/%", "%in%"), (":",), ("sign",), ("**",)),
)
_RANK = {operator: rank for rank, rung in enumerate(_LADDER) for operator in rung}
_TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    r"""(?P<label>"[^"]*"|'[^']*') | (?P<quoted>`[^`]+`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?:(?:base|stats|splines|survival|mgcv)::)?(?P<name>[^\W\d][\w.]*)
    | (?P<sign>%in%|%/%|%%|\*\*|//|&&|\|\||[=!<>]=|[-+*/^%:~(){}\[\],<>=!&|])
    | (?P<other>\w+|\S)""",
    re.VERBOSE,
)


class Node(NamedTuple):
    """An operator, a "call", a "name", a "constant", a "list", or one pair of brackets."""

    kind: str
    text: str  # the same however it was spaced, so it serves as a name
    args: tuple["Node", ...] = ()
    value: Any = None  # the constant, or the name of the column or of the function
    options: tuple[tuple[str, "Node"], ...] = ()

    def __repr__(self) -> str:
        return self.text

    @property
    def bare(self) -> "Node":
        """Without the parentheses around it."""
        return self.args[0].bare if self.kind == "(" else self


def tree(formula: str) -> Node:
    reader = _Reader(formula)
    node = reader.expression()
    reader.expect("")
    return node


def quoted(column: str) -> str:
    """A column's name as a formula must write it."""
    return column if re.fullmatch(r"[^\W\d][\w.]*", column) else f"`{column}`"


def _tokens(formula: str) -> Iterator[tuple[str, str]]:
    for match in _TOKEN.finditer(formula):
        kind = str(match.lastgroup)
        if kind == "other":
            raise JaxpostError(
                f"{show(match[0])} is not allowed. Name each column, in `back quotes` if need be."
            )
        yield kind, "**" if match[0] == "^" else match[kind]


class _Reader:
    """Precedence climbing, over the tokens that are still to be read, the next one last."""

    def __init__(self, formula: str) -> None:
        self.tokens = [("end", ""), *reversed(list(_tokens(formula)))]
        self.spellings: dict[str, str] = {}

    def accept(self, token: str) -> bool:
        if found := self.tokens[-1][1] == token:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected()

    def unexpected(self) -> JaxpostError:
        token = self.tokens[-1][1]
        if sign := {"and": "&", "or": "|", "=": "==", "in": "%in%"}.get(token):
            return JaxpostError(f"{show(token)} is not an operator. Write {sign}.")
        return JaxpostError(
            f"{f'{show(token)} is out of place' if token else 'it ends too soon'}. Check its "
            "brackets and operators, and put a name with spaces or signs in `back quotes`."
        )

    def expression(self, lowest: int = 0) -> Node:
        left = self.operand()
        while (token := self.tokens[-1])[0] == "sign" and _RANK.get(token[1], -1) >= lowest:
            if (operator := token[1]) == "!":
                raise self.unexpected()
            self.tokens.pop()
            right = self.expression(_RANK[operator] + (operator != "**"))
            if operator in COMPARISONS and left.kind in COMPARISONS:
                raise JaxpostError(
                    f"comparisons cannot be chained. Write {left} & {left.args[1]} {operator} "
                    f"{right}."
                )
            space = "" if operator == ":" else " "
            text = space.join((_side(left, operator, True), operator, _side(right, operator)))
            left = Node(operator, text, (left, right))
        return left

    def operand(self) -> Node:
        kind, token = self.tokens[-1]
        if kind == "end" or (kind == "sign" and token not in ("+", "-", "!", *_CLOSING)):
            raise self.unexpected()
        self.tokens.pop()
        if token in ("+", "-", "!"):
            inner = self.expression(_RANK["!" if token == "!" else "sign"])
            return Node(token, f"{token}{inner}", (inner,))
        if token in _CLOSING:
            args, options, inside = self.arguments(_CLOSING[token])
            if options:
                raise JaxpostError(f"in {token}{inside}{_CLOSING[token]}, write == to compare.")
            if token == "[" or len(args) != 1:
                return Node("list", f"{token}{inside}{_CLOSING[token]}", args)
            return Node(token, f"({args[0].bare})", args)
        if kind == "name" and self.accept("("):
            args, options, inside = self.arguments(")")
            # factor(site) and C(site) are one term. Their later arguments differ.
            shown = "C" if token in ("factor", "as.factor") and len(args) == 1 else token
            return Node("call", f"{shown}({inside})", args, token, options)
        if kind in ("name", "quoted") and token not in _TRUTHS:
            name = self.spellings.setdefault(fold(token.strip("`")), token.strip("`"))
            return Node("name", quoted(name), value=name)
        if kind == "number":
            return Node(
                "constant",
                repr(int(token) if token.isdecimal() else float(token)),
                (),
                float(token),
            )
        value = token[1:-1] if kind == "label" else _TRUTHS[token]
        return Node("constant", repr(value), value=value)

    def arguments(self, closing: str) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...], str]:
        """Those without a name, those with one, and the text of them all."""
        args, options, texts = [], [], []
        while not self.accept(closing):
            if self.tokens[-1][0] == "name" and self.tokens[-2][1] == "=":
                name = self.tokens.pop()[1]
                self.tokens.pop()
                options.append((name, self.expression()))
                texts.append(f"{name}={options[-1][1].bare}")
            else:
                args.append(self.expression())
                texts.append(args[-1].bare.text)
            if self.tokens[-1][1] != closing:
                self.expect(",")
        return tuple(args), tuple(options), ", ".join(texts)


def _side(node: Node, operator: str, left: bool = False) -> str:
    """An operand's text, without parentheses that arithmetic does not need."""
    inner = node.bare
    if not inner.args or inner.kind == "call":
        return inner.text
    rank = _RANK.get("sign" if len(inner.args) == 1 and inner.kind in "+-" else inner.kind, -1)
    binds = rank > _RANK[operator] or (rank == _RANK[operator] and left and operator != "**")
    if rank == _RANK["sign"] and not binds:
        return f"({inner})"
    return inner.text if binds and rank >= _RANK["+"] else node.text
