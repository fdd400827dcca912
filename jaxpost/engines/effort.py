"""How hard the adaptive engine works, and what to try next when that was not enough."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend import core

from jaxpost import limits
from jaxpost.densities.custom import Function
from jaxpost.densities.term import Term
from jaxpost.engines import surrogate
from jaxpost.numerics.module import Module, static
from jaxpost.numerics.quadrature import Product, Rule, sobol
from jaxpost.status import Status

MAX_MODES = 8
_MAX_NUMBERS = 2**25
_KINKS = {"abs", "max", "min", "clamp"}

# For each dimension and level: nodes on an axis, and the knee, a and b of the sinh map.
_PRODUCT_RULES = {
    # Smooth densities seldom get past 513 nodes. The next level crowds the middle, for kinks.
    1: [
        (65, 2.0, 2.6, 1.5),
        (513, 1.0, 8.0, 60.0),
        (8193, 1.0, 4.0, 64.0),
        (65537, 1.0, 8.0, 60.0),
    ],
    2: [
        (33, 8.0, 0.75, 0.05),
        (81, 1.5, 4.2, 8.0),
        (161, 1.5, 6.0, 24.0),
        (385, 1.0, 7.0, 40.0),
        (1025, 1.0, 7.0, 40.0),
    ],
    3: [(25, 3.0, 1.7, 0.5), (33, 2.0, 2.8, 2.5), (57, 1.5, 4.0, 8.0), (105, 1.5, 4.5, 14.0)],
}
# For each level: Sobol points, the degrees of freedom if they are from a t, and else their knee.
_FEW_PARAMETERS: list[tuple[Any, ...]] = [
    (2**10,),
    (2**14, None, 2.6),
    (2**16, None, 1.8),
    (2**18, None, 1.5),
    (2**19, 2.5),
]
_MANY_PARAMETERS: list[tuple[Any, ...]] = [(2**10,), (2**13,), (2**15,), (2**17, 6.0), (2**19, 2.5)]


class Effort(Module):
    """The adaptive engine's settings. Each distinct effort compiles its own program."""

    rule: Rule
    level: int = static()
    modes: int = static()
    """How many separate peaks get nodes."""
    shared: bool = static()
    """Whether a few sets of nodes serve all weights, in place of a new set for each."""
    tolerance: float = static()
    surrogate: bool = static(default=False)
    """Whether a polynomial stands in for terms with very many rows."""

    @classmethod
    def first(
        cls, terms: Sequence[Term], tol: float | None, level: int | None, *, final: bool
    ) -> "Effort":
        """Where to start. A `final` effort cannot be followed by another, so it is generous."""
        size, cost = terms[0].layout.size, sum(term.cost for term in terms)
        limits.COORDINATES.check(size, "The parameter")
        usual = 1e-6 if size <= 2 else 1e-3 if size <= 6 else 1e-2
        tolerance = usual if tol is None else tol
        product = size <= 2 or (size == 3 and (cost < 100 or tolerance < 1e-4))
        smooth = all(term.smooth for term in terms)
        large = max(term.cost for term in terms) >= surrogate.MIN_COST
        polynomial = large and not final and level is None and bool(surrogate.degree_for(size))
        if level is None:
            tighter = max(round(math.log(usual / tolerance, 100 if product else 3)), 0)
            generous = final and (size > 1 or any(map(_may_have_a_kink, terms)))
            level = 0 if polynomial and product else 1 + tighter + generous
        modes = max(1 + (size == 1 and not smooth), *(term.start_count for term in terms))
        level = min(level, 4)
        while (rule := _rule(size, level, product)) is None:
            level -= 1
        shared = not final and rule.count * cost > 10**6
        return cls(rule, level, modes, shared, tolerance, polynomial)

    @property
    def cost(self) -> int:
        """About how many numbers one set of nodes holds."""
        return 32 * self.rule.count * self.modes

    def after(self, size: int, statuses: np.ndarray, error: float) -> "Effort | None":
        """The next effort to try, if more could mend these statuses."""
        if np.any(statuses == Status.MULTIMODAL) and self.modes < MAX_MODES:
            return self.replace(modes=min(2 * self.modes, MAX_MODES), shared=False)
        if not np.any(statuses == Status.INACCURATE):
            return None
        aligned = self.rule.aligned
        finer = _rule(size, self.level + 1, aligned)
        # Far from the tolerance, the densities are too unlike one another to share nodes.
        near = finer is not None and error < (1000 if aligned else 8) * self.tolerance
        if self.surrogate and not (near and error > self.tolerance and not aligned):
            plain = self.replace(rule=_rule(size, 1, aligned), level=1, surrogate=False)
            return self.replace(shared=False) if self.shared else plain
        if self.shared and not near:
            return self.replace(shared=False)
        # Each level is a new compilation, so skip one that would surely not be enough.
        if (
            not aligned
            and error > 6 * self.tolerance
            and (finest := _rule(size, self.level + 2, aligned))
        ):
            return self.replace(rule=finest, level=self.level + 2)
        return None if finer is None else self.replace(rule=finer, level=self.level + 1)


def _may_have_a_kink(term: Term) -> bool:
    """A guess from the operations in a user's function. A wrong one costs time, or a refusal."""

    def bends(jaxpr: core.Jaxpr) -> bool:
        # Functions with their own derivative rule, as softplus, use `max` only against overflow.
        plain = [eqn for eqn in jaxpr.eqns if not eqn.primitive.name.startswith("custom_")]
        inner = (nested for eqn in plain for nested in core.jaxprs_in_params(eqn.params))
        return any(eqn.primitive.name in _KINKS for eqn in plain) or any(map(bends, inner))

    return isinstance(term, Function) and bends(term.staged.program.jaxpr)


def _rule(size: int, level: int, product: bool) -> Rule | None:
    """The rule of a level, or None past the last one that fits in memory."""
    if product:
        if level >= len(_PRODUCT_RULES[size]):
            return None
        count, *shape = _PRODUCT_RULES[size][level]
        return Product((count,) * size, *shape)
    levels = _FEW_PARAMETERS if size <= 6 else _MANY_PARAMETERS
    fits = level < len(levels) and size * levels[level][0] <= _MAX_NUMBERS
    return sobol(size, *levels[level]) if fits else None
