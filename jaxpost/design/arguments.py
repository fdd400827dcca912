"""Check a design's settings, and take a batch of them apart into single designs."""

import math
from collections.abc import Mapping
from typing import TypeVar, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision, require_probability
from jaxpost.estimands.estimand import Estimand
from jaxpost.estimands.hypothesis import Hypothesis, sign_of
from jaxpost.limits import Limit
from jaxpost.models import Model
from jaxpost.rules import Fixed, Rule
from jaxpost.rules.rule import require_rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.boundary import checked, common_shape, has_tracers

MEMBERS = Limit(100_000, "members", "Split it among several calls.")
T = TypeVar("T")
E = TypeVar("E", bound=Estimand)


def batch_of(shapes: Mapping[str, Shape], what: str) -> Shape:
    """The shape that these broadcast to. Each member becomes an object, so they must be few."""
    shape = common_shape(**{name: shape for name, shape in shapes.items() if shape})
    MEMBERS.check(math.prod(shape), f"The batch of {what}, of shape {shape},")
    return shape


def pick(tree: T, shape: Shape, index: Shape) -> T:
    """One member of a tree whose leaves broadcast to `shape`."""
    if not shape:
        return tree
    return jax.tree.map(lambda leaf: np.asarray(np.broadcast_to(leaf, shape)[index]), tree)


def rule_for(rule: Rule | None, historical: object) -> Rule:
    """The rule of a design. Without history every rule comes to the same."""
    absent = historical is None or (isinstance(historical, list) and not historical)
    rule = require_rule(Fixed(0.0) if rule is None and absent else rule)
    return Fixed(0.0) if absent else rule


def check_rule(rule: Rule, model: Model, studies: Studies) -> tuple[Rule, dict[str, Shape]]:
    """The rule, ready for tracing, and its batch shapes. A bad setting would fail every trial."""
    for name in rule.settings:
        _refuse_tracers(getattr(rule, name), name)
    rule.check()
    prepared = rule.prepare(studies, lambda density: model.as_prior(density, studies))
    return prepared, prepared.batch_shapes(studies)


def decision_of(
    estimand: E, threshold: ArrayLike, margin: ArrayLike, direction: str
) -> Decision[E]:
    """The threshold and the margin may be arrays, until one decision is picked from them."""
    needed, margin = probability(threshold, "threshold"), finite(margin, "margin")
    hypothesis = Hypothesis(estimand, cast(float, margin), sign_of(direction))
    return Decision(hypothesis, cast(float, needed))


def _refuse_tracers(value: object, name: str) -> None:
    if has_tracers(value):
        raise JaxpostError(
            f"A design cannot run under jit, vmap or grad. Give {name} as an array, and use "
            "`design.optimize` to follow gradients."
        )


def finite(value: object, name: str, low: float = -1e300, high: float = 1e300) -> np.ndarray:
    _refuse_tracers(value, name)
    return np.asarray(checked(value, name, low, high))


def whole(value: object, name: str, low: int, high: float = 1e9) -> np.ndarray:
    array = finite(value, name, low, high)
    if np.any(array % 1):
        raise JaxpostError(f"{name} must be a whole number, not {array[array % 1 > 0][0]:g}.")
    return array


def probability(value: object, name: str) -> np.ndarray:
    require_probability(array := finite(value, name), name)
    return array


def single(value: np.ndarray, name: str) -> float:
    if value.ndim:
        raise JaxpostError(f"{name} must be one number, not an array of shape {value.shape}.")
    return float(value)


def named(truth: object, names: tuple[str, ...], what: str) -> dict[str, object]:
    """A mapping that has exactly these names."""
    if not isinstance(truth, Mapping) or set(truth) != set(names):
        given = ", ".join(map(str, truth)) if isinstance(truth, Mapping) else f"{truth!r:.60}"
        raise JaxpostError(f"Give {what} for {', '.join(names)}, not for {given or 'nothing'}.")
    return dict(truth)
