"""The right side of a formula as a list of terms, by the algebra of R's `terms`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxpost import limits
from jaxpost.errors import JaxpostError
from jaxpost.tables.language.grammar import Node

# A term is a set of factors. It maps to their texts in the order written, which is its name.
_Terms = dict[frozenset[str], tuple[str, ...]]
_PRODUCTS = (":", "*", "/", "%in%", "**")
_TERMS = limits.COLUMNS._replace(
    unit="terms or more", fix="Keep to interactions of low order, as in (a + b + c)^2."
)


class Expansion(NamedTuple):
    intercept: bool
    terms: list[tuple[str, ...]]  # main effects, then pairs, and so on
    factors: dict[str, Node]  # by their text, in order of first appearance
    offsets: list[Node]


def expand(node: Node) -> Expansion:
    if node.kind not in ("+", "-", "(", "{", "name", "call", "constant", *_PRODUCTS):
        _refuse_groups(node)
        raise JaxpostError(f"write {node} inside I(...), around just the part that is one term.")
    expander = _Expander()
    terms = sorted(expander.terms(node, 1).values(), key=len)
    used = {text for term in terms for text in term}
    factors = {text: factor for text, factor in expander.factors.items() if text in used}
    return Expansion(expander.intercept, terms, factors, list(expander.offsets.values()))


class _Expander:
    def __init__(self) -> None:
        self.intercept = True
        self.factors: dict[str, Node] = {}
        self.offsets: dict[str, Node] = {}

    def terms(self, node: Node, sign: int) -> _Terms:
        """`sign` is 1 where the node is added, −1 where it is removed, and 0 in an interaction."""
        node = node.bare
        if node.kind in ("+", "-"):
            return self.sum(node, sign)
        if node.kind in _PRODUCTS:
            return self.product(node)
        if node.kind == "constant":
            if not sign or node.value not in (0, 1):
                raise JaxpostError(
                    f"{node} is not a term. Only 0 and 1 can be added, for the intercept. Write "
                    "arithmetic inside I(...), and a column's name in `back quotes` if need be."
                )
            self.intercept = (node.value == 1) == (sign > 0)
            return {}
        if node.calls("offset"):
            if sign != 1:
                raise JaxpostError(
                    f"{node} can only be added. Write any sign or product inside it."
                )
            self.offsets[node.text] = node
            return {}
        _refuse_groups(node)
        self.factors.setdefault(node.text, node)
        return {frozenset([node.text]): (node.text,)}

    def sum(self, node: Node, sign: int) -> _Terms:
        steps = []  # A loop, since a sum can be longer than the stack is deep.
        while node.kind in ("+", "-") and len(node.args) == 2:
            steps.append(node)
            node = node.args[0]
        found: _Terms = {}
        if node.kind in ("+", "-"):
            steps.append(node)
        else:
            found = self.terms(node, sign)
        for step in reversed(steps):
            if step.kind == "+":
                _add(found, self.terms(step.args[-1], sign).values())
                continue
            removed = self.terms(step.args[-1], -sign)
            # R ignores these, but whoever writes post - pre wants a difference.
            if any(len(term) == 1 and not any(term <= t for t in found) for term in removed):
                raise JaxpostError(
                    f"'-' removes terms, and {step.args[-1]} is not among those before it. For "
                    f"arithmetic, write I(a - {step.args[-1]})."
                )
            found = {factors: term for factors, term in found.items() if factors not in removed}
        return found

    def product(self, node: Node) -> _Terms:
        first, second = (side.bare for side in node.args)
        arithmetic = JaxpostError(
            f"between terms, {node.kind.replace('**', '^')} makes interactions. For arithmetic, "
            f"write I({node.text.replace(' ** ', '^').replace(':', ' * ')})."
        )
        if first.kind == "constant" or (second.kind == "constant") != (node.kind == "**"):
            raise arithmetic
        try:
            left = self.terms(first, 0)
        except JaxpostError:
            if first.kind in ("+", "-") and first.args[-1].kind == "constant":
                raise arithmetic from None
            raise
        if node.kind == "**":
            order = second.value
            if len(left) < 2 or isinstance(order, str) or order % 1 or order < 1:
                raise arithmetic
            found = left
            for _ in range(min(int(order), len(left)) - 1):
                found = _cross(left.values(), list(found.values()))
            return found
        right = self.terms(second, 0)
        if len(left) == 1 and left.keys() == right.keys():
            raise arithmetic
        if node.kind == "%in%":
            return _cross([_union(right.values())], list(left.values()))
        if node.kind == "/":
            return _add(left, _cross([_union(left.values())], list(right.values())).values())
        crossed = _cross(left.values(), list(right.values()))
        return crossed if node.kind == ":" else _add(left, [*right.values(), *crossed.values()])


def _add(found: _Terms, terms: Iterable[tuple[str, ...]]) -> _Terms:
    for term in terms:
        found.setdefault(frozenset(term), term)
    _TERMS.check(len(found), "it")
    return found


def _union(terms: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for term in terms for text in term))


def _cross(left: Iterable[tuple[str, ...]], right: Sequence[tuple[str, ...]]) -> _Terms:
    found: _Terms = {}
    for a in left:
        _add(found, (_union((a, b)) for b in right))
    return found


def _refuse_groups(node: Node) -> None:
    if node.kind in ("|", "||"):
        raise JaxpostError(
            f"there are no random effects such as ({node}). Give the groups fixed effects with "
            f"C({node.args[1]}). For 'or', write I(a | b)."
        )
