"""The rules that `jaxpost fit` was given."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxpost import rules
from jaxpost.cli import values
from jaxpost.cli.options import RULES
from jaxpost.errors import JaxpostError


def rules_of(given: SimpleNamespace, studies: int) -> tuple[list[rules.Rule], int]:
    """The rules in order, and how many members were put before the first one's own."""
    wanted = {values.choice(name, RULES, "--rule") for name in given.rule or ()}
    implied = {
        "radius": (given.r, given.fraction, given.center, given.target),
        "fixed": (given.a0,),
        "normalized": (given.a0_prior,),
        "robust-mixture": (given.vague_weight, given.vague),
    }
    wanted |= {k for k, options in implied.items() if any(x not in (None, []) for x in options)}
    weight = 0.2 if given.vague_weight is None else given.vague_weight
    makers = {
        "radius": lambda: _radius(given, studies),
        "fixed": lambda: _fixed(given.a0, studies),
        "empirical-bayes": rules.EmpiricalBayes,
        "normalized": lambda: _normalized(given.a0_prior),
        "robust-mixture": lambda: rules.RobustMixture(
            _share(weight, "--vague-weight"), vague=_density(given.vague, "--vague")
        ),
    }
    chosen = [makers[name]() for name in RULES if name in (wanted or {"radius"})]
    return chosen, 2 if given.r or given.fraction else 0


def _radius(given: SimpleNamespace, studies: int) -> rules.Radius:
    center = _end(given.center or "current", "--center", studies)
    target = _end(
        given.target or ("current" if center == "pooled" else "pooled"), "--target", studies
    )
    if center == target:
        raise JaxpostError(f"--center and --target are both {center}, which leaves no path.")
    if given.r and given.fraction:
        raise JaxpostError("Give the radius with --r or with --fraction, not both.")
    if bad := [r for r in given.r or () if not r >= 0]:
        raise JaxpostError(f"--r must be 0 or more, not {bad[0]:g}.")
    # With the path's ends in the same batch, one compiled program gives the whole comparison.
    if given.fraction:
        fractions = [0, 1, *(_share(x, "--fraction") for x in given.fraction)]
        return rules.Radius(None, center, target, fraction=np.array(fractions))
    return rules.Radius(np.array([0, np.inf, *given.r]) if given.r else None, center, target)


def _fixed(texts: list[str] | None, studies: int) -> rules.Fixed:
    if not texts:
        raise JaxpostError("--rule fixed needs a weight, such as --a0 0.5.")
    weights = np.array([_weights(text, "--a0", studies) for text in texts])
    return rules.Fixed(weights if studies > 1 else weights[:, 0])


def _normalized(text: str | None) -> rules.Normalized:
    prior = values.density_of_kind(text, "--a0-prior", "beta")
    if prior is not None and not min(prior.a, prior.b) > 0:
        raise JaxpostError(f"--a0-prior must be proper, with both shapes above 0, not {text}.")
    return rules.Normalized(prior)


def _end(text: str, option: str, studies: int) -> Any:
    if isinstance(values.word_or_numbers(text, option), str):
        return values.choice(text, ("current", "historical", "pooled"), option)
    return _weights(text, option, studies)


def _weights(text: str, option: str, studies: int) -> list[float]:
    weights = values.numbers(text, option)
    if len(weights) not in (1, studies):
        raise JaxpostError(
            f"{option} {text} has {len(weights)} weights for {studies} historical "
            f"{'study' if studies == 1 else 'studies'}. Give one in all or one for each, with a "
            "point for decimals; to compare weights, repeat --a0."
        )
    return [_share(x, option) for x in np.broadcast_to(weights, studies).tolist()]


def _share(value: float, option: str) -> float:
    if not 0 <= value <= 1:
        raise JaxpostError(f"{option} must be from 0 to 1, not {value:g}.")
    return value


def _density(text: str | None, option: str) -> object:
    if isinstance(density := values.density(text, option), str):
        raise JaxpostError(f"{option} must be a proper density, such as 'beta(1,1)'.")
    return density
