"""A formula's text as a tree, under R's precedence. Nothing that the user wrote runs as Python."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold, quoted, show

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_UNARY = "unary sign"  # No token has this text.
_LADDER = (  # from the loosest operators to the tightest
    *(("~",), ("|", "||"), ("&", "&&"), ("!",), COMPARISONS, ("+", "-"), ("*", "/", "%", "//")),
    *(("%%", "%/%", "%in%"), (":",), (_UNARY,), ("**",)),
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
    value: float | bool | str = ""  # the constant, or the name of the column or of the function
    options: tuple[tuple[str, "Node"], ...] = ()

    def __repr__(self) -> str:
        return self.text

    @property
    def name(self) -> str:
        return str(self.value)

    def calls(self, function: str) -> bool:
        return self.kind == "call" and self.value == function

    @property
    def bare(self) -> "Node":
        """Without the parentheses around it."""
        return self.args[0].bare if self.kind == "(" else self


def tree(formula: str) -> Node:
    parser = _Parser(formula)
    node = parser.expression()
    parser.expect("")
    return node


class _Token(NamedTuple):
    kind: str  # a group of `_TOKEN`, or "end"
    text: str


def _tokens(formula: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(formula):
        kind = str(match.lastgroup)
        if kind == "other":
            raise JaxpostError(
                f"{show(match[0])} is not allowed. Name each column, in `back quotes` if need be."
            )
        yield _Token(kind, "**" if match[0] == "^" else match[kind])


class _Parser:
    """Precedence climbing, over the tokens that are still to be read, the next one last."""

    def __init__(self, formula: str) -> None:
        self.tokens = [_Token("end", ""), *reversed(list(_tokens(formula)))]
        self.spellings: dict[str, str] = {}

    def accept(self, token: str) -> bool:
        if found := self.tokens[-1].text == token:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected()

    def unexpected(self) -> JaxpostError:
        token = self.tokens[-1].text
        if sign := {"and": "&", "or": "|", "=": "==", "in": "%in%"}.get(token):
            return JaxpostError(f"{show(token)} is not an operator. Write {sign}.")
        return JaxpostError(
            f"{f'{show(token)} is out of place' if token else 'it ends too soon'}. Check its "
            "brackets and operators, and put a name with spaces or signs in `back quotes`."
        )

    def expression(self, lowest: int = 0) -> Node:
        left = self.operand()
        while _RANK.get(operator := self.tokens[-1].text, -1) >= lowest:
            if operator == "!":
                raise self.unexpected()
            self.tokens.pop()
            right = self.expression(_RANK[operator] + (operator != "**"))
            if operator in COMPARISONS and left.kind in COMPARISONS:
                raise JaxpostError(
                    f"comparisons cannot be chained. Write {left} & {left.args[1]} {operator} "
                    f"{right}."
                )
            space = "" if operator == ":" else " "
            text = space.join((_side(left, operator, left=True), operator, _side(right, operator)))
            left = Node(operator, text, (left, right))
        return left

    def operand(self) -> Node:
        kind, token = self.tokens[-1]
        if kind == "end" or (kind == "sign" and token not in ("+", "-", "!", *_CLOSING)):
            raise self.unexpected()
        self.tokens.pop()
        if token in ("+", "-", "!"):
            inner = self.expression(_RANK["!" if token == "!" else _UNARY])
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
            text = repr(int(token) if token.isdecimal() else float(token))
            return Node("constant", text, value=float(token))
        value = token[1:-1] if kind == "label" else _TRUTHS[token]
        return Node("constant", repr(value), value=value)

    def arguments(self, closing: str) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...], str]:
        """Those without a name, those with one, and the text of them all."""
        args, options, texts = [], [], []
        while not self.accept(closing):
            if self.tokens[-1].kind == "name" and self.tokens[-2].text == "=":
                name = self.tokens.pop().text
                self.tokens.pop()
                options.append((name, value := self.expression()))
                texts.append(f"{name}={value.bare}")
            else:
                args.append(self.expression())
                texts.append(args[-1].bare.text)
            if self.tokens[-1].text != closing:
                self.expect(",")
        return tuple(args), tuple(options), ", ".join(texts)


def _side(node: Node, operator: str, *, left: bool = False) -> str:
    """An operand's text, without parentheses that arithmetic does not need."""
    inner = node.bare
    if not inner.args or inner.kind == "call":
        return inner.text
    rank = _RANK.get(_UNARY if len(inner.args) == 1 and inner.kind in "+-" else inner.kind, -1)
    binds = rank > _RANK[operator] or (rank == _RANK[operator] and left and operator != "**")
    if rank == _RANK[_UNARY] and not binds:
        return f"({inner})"
    return inner.text if binds and rank >= _RANK["+"] else node.text
