"""The information balance: what a rule takes in, against what a density puts out."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.term import Term
from jaxpost.engines.closed_form import ClosedFormPath
from jaxpost.engines.family import FamilyPath
from jaxpost.engines.node_path import NodePath
from jaxpost.errors import JaxpostError
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.boundary import common_shape, entry
from jaxpost.solver.solution import Solution
from jaxpost.status import void
from jaxpost.zellner.information.expectations import (
    MEMBER_COST,
    as_distribution,
    cumulant_function,
    expect_heights,
    member_cost,
    terms_behind,
)
from jaxpost.zellner.inputs import Input, map_inputs
from jaxpost.zellner.output import Output


class Balance(NamedTuple):
    """Information in nats, as expected log heights under the candidate c.

    Attributes:
        input: w₁ E ln π + w₂ E ln l.
        output: E ln c + ln m, where m is the evidence.
        delta: output less input. It is 0 for the rule's own density, and otherwise the divergence
            from c to it: infinite if c has mass where the rule allows none.
    """

    input: Array
    output: Array
    delta: Array


def balance(rule: Output | Solution, candidate: object = None) -> Balance:
    """Score a density against a rule, by integration under that density.

    Args:
        rule: the result of `update`, `maxent` or `sequential`; or of `jaxpost.solve`, whose
            inputs are g and h with the weights 1 - η and η.
        candidate: any density, such as a Laplace or variational approximation. Its batch
            broadcasts against the rule's. The default is the rule's own posterior.

    Returns:
        The `Balance`, whose `delta` is the divergence from the candidate to the rule's posterior.

    Example:
        >>> rule = jp.zellner.update(jp.Normal(0, 1), jp.Normal(2, 1))
        >>> print(jp.zellner.balance(rule, jp.Normal(1, 1)).delta.round(3))
        0.153
    """
    if not isinstance(rule, Output | Solution):
        raise JaxpostError(
            f"rule must be the result of update, maxent, sequential or solve, not {rule!r:.60}."
        )
    own = as_distribution(rule.posterior, "The rule")
    density = own if candidate is None else as_distribution(candidate, "The candidate")
    if density.layout != own.layout:
        raise JaxpostError(
            f"The candidate has a parameter {density.layout}, and the rule one "
            f"{own.layout}. Give them the same parameter."
        )
    common_shape(rule=rule.status.shape, candidate=density.batch_shape)
    if isinstance(rule, Solution):
        return _of_solution(rule, density)
    return _of_output(rule._inputs, rule._weights, rule._log_integral, rule.log_evidence, density)


@entry
def _of_output(
    inputs: Sequence[Input], weights: Array, total: Array, evidence: Array, density: Distribution
) -> Balance:
    def one(terms: Sequence[Term], given: tuple[Array, ...], density: Distribution) -> Balance:
        weights, total, evidence = given
        if cumulants := cumulant_function(density, terms):
            means = jax.jacfwd(cumulants)(jnp.zeros(1 + len(terms)))
            found = _balance(weights @ means[1:], means[0] + total)
        else:
            found = _weigh(density, [term.log_value for term in terms], weights, total, terms)
        # The evidence has the constants that the terms lack.
        return Balance(
            found.input + (evidence - total), found.output + (evidence - total), found.delta
        )

    others = ((weights, total, evidence), total.shape), (density, density.batch_shape)
    return map_inputs(one, inputs, *others, cost=member_cost(density, inputs))


@entry
def _of_solution(solution: Solution, density: Distribution) -> Balance:
    def one(path: FamilyPath, point: tuple[Array, Array], density: Distribution) -> Balance:
        (t, eta), (logs, terms) = point, _ends(path)
        overlap = path.overlap(t, eta).log_normalizer
        return _weigh(density, logs, jnp.stack([eta, t]), overlap, terms)

    trees = solution._path.completed(), (solution._t, solution.eta), density
    shapes = solution._path.batch_shape, solution.status.shape, density.batch_shape
    found = map_batch(one, trees, shapes, MEMBER_COST)
    return jax.tree.map(lambda x: void(x, solution.status), found)


def _ends(path: FamilyPath) -> tuple[list[Callable[[Array], Array]], Sequence[Term]]:
    """ln h and ln g, and any terms behind them."""
    if isinstance(path, ClosedFormPath):
        return [end.distribution()._log_prob for end in (path.center, path.target)], ()

    assert isinstance(path, NodePath)
    log_h, log_g = (functools.partial(path.family.log_kernel, weights) for weights in path.line)
    h_total = path.near.level + path.near.offset + path.ends.r_min
    g_total = path.far.level + path.far.offset + path.lost
    return [lambda x: log_h(x) - h_total, lambda x: log_g(x) - g_total], path.family.terms


def _weigh(
    density: Distribution,
    logs: Sequence[Callable[[Array], Array]],
    weights: Array,
    log_evidence: Array,
    terms: Sequence[Term],
) -> Balance:
    def present(x: Array) -> Array:
        return jnp.where(weights == 0, 0.0, jnp.stack([log(x) for log in logs]))

    means, strays = expect_heights(lambda heights: heights, density, present, terms)
    # Probabilities of points and densities between them are not on one scale.
    apart = strays.any() | (_is_discrete(terms_behind(density)) != _is_discrete(terms))
    return _balance(jnp.where(apart, -jnp.inf, weights @ means[1:]), means[0] + log_evidence)


def _balance(taken: Array, given: Array) -> Balance:
    return Balance(taken, given, given - taken)


def _is_discrete(terms: Sequence[Term]) -> Array:
    return jnp.array([False, *(t.mesh.discrete for t in terms if isinstance(t, Tabulated))]).any()
