"""Check a design's settings, and take a batch of them apart into single designs."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxpost.borrowing.hypothesis import require_probability
from jaxpost.errors import JaxpostError
from jaxpost.limits import Limit
from jaxpost.models import Model
from jaxpost.rules import Fixed, Normalized, Radius, RobustMixture, Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import Shape
from jaxpost.runtime.boundary import checked, common_shape, has_tracers

MEMBERS = Limit(100_000, "members", "Split it among several calls.")
# The settings of a rule whose last axis indexes a list of studies.
_PER_STUDY = ("a0", "a0_at_ends", "prior")


def batch_of(shapes: Mapping[str, Shape], what: str) -> Shape:
    """The shape that these broadcast to. Each member becomes an object, so they must be few."""
    shape = common_shape(**{name: shape for name, shape in shapes.items() if shape})
    MEMBERS.check(math.prod(shape), f"The batch of {what}, of shape {shape},")
    return shape


def pick(tree: Any, shape: Shape, index: Shape, event_ndim: int = 0) -> Any:
    """One member of a tree whose leaves broadcast to `shape`, before their event axes."""

    def member(leaf: Any) -> np.ndarray:
        event = np.shape(leaf)[max(np.ndim(leaf) - event_ndim, 0) :]
        return np.asarray(np.broadcast_to(leaf, shape + event)[index])

    return jax.tree.map(member, tree) if shape else tree


def pick_rule(rule: Rule, studies: Studies, shape: Shape, index: Shape) -> Rule:
    settings = {
        name: pick(value, shape, index, studies.listed and name in _PER_STUDY)
        for name, value in rule._fields().items()
        if name not in ("given_as", "names", "vague")
    }
    return rule.replace(**settings)


def rule_for(rule: Any, historical: Any) -> Rule:
    """The rule of a design. Without history every rule comes to the same."""
    absent = historical is None or (isinstance(historical, list) and not historical)
    rule = Fixed(0.0) if rule is None and absent else rule
    if not isinstance(rule, Rule):
        raise JaxpostError(
            f"rule must come from jaxpost.rules, as Radius(0.1) does, not {rule!r:.60}."
        )
    return Fixed(0.0) if absent else rule


def check_rule(rule: Rule, model: Model, studies: Studies) -> tuple[Rule, dict[str, Shape]]:
    """The rule, ready for tracing, and its batch shapes. A bad setting would fail every trial."""
    for name, value in rule._fields().items():
        if name in ("a0", "weight"):
            finite(value, name, 0, 1)
    if isinstance(rule, Radius):
        checked(rule.value, rule.given_as, 0, np.inf if rule.given_as == "r" else 1)
    if isinstance(rule, Normalized):
        finite([rule.prior.a, rule.prior.b], "A shape in the prior of a0", 1e-300)
    prepared = rule.prepare(studies, lambda density: model.as_prior(density, studies))
    if prepared.terms(studies)[-1].batch_shape and isinstance(rule, RobustMixture) and rule.vague:
        raise JaxpostError("A design takes one vague prior, not a batch of them.")
    return prepared, rule.batch_shapes(studies)


def finite(value: Any, name: str, low: float = -1e300, high: float = 1e300) -> np.ndarray:
    if has_tracers(value):
        raise JaxpostError(
            f"A design cannot run under jit, vmap or grad. Give {name} as an array, and use "
            "`design.optimize` to follow gradients."
        )
    return checked(value, name, low, high)


def whole(value: Any, name: str, low: int, high: float = 1e9) -> np.ndarray:
    array = finite(value, name, low, high)
    if np.any(array % 1):
        raise JaxpostError(f"{name} must be a whole number, not {array[array % 1 > 0][0]:g}.")
    return array


def probability(value: Any, name: str) -> np.ndarray:
    require_probability(array := finite(value, name), name)
    return array


def single(value: np.ndarray, name: str) -> float:
    if value.ndim:
        raise JaxpostError(f"{name} must be one number, not an array of shape {value.shape}.")
    return float(value)


def sign_of(direction: str) -> int:
    if direction not in ("greater", "less"):
        raise JaxpostError(f"direction must be 'greater' or 'less', not {direction!r}.")
    return 1 if direction == "greater" else -1


def named(truth: Any, names: tuple[str, ...], what: str) -> dict[str, Any]:
    """A mapping that has exactly these names."""
    if not isinstance(truth, Mapping) or set(truth) != set(names):
        given = ", ".join(map(str, truth)) if isinstance(truth, Mapping) else f"{truth!r:.60}"
        raise JaxpostError(f"Give {what} for {', '.join(names)}, not for {given or 'nothing'}.")
    return dict(truth)
