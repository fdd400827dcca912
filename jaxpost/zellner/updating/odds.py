"""Bayes factors between rules, and posterior odds between hypotheses."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Sampled
from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import common_shape, computed, entry, is_traced, real
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status, first, raise_on_failure, unless, void
from jaxpost.zellner.output import Output, is_endless
from jaxpost.zellner.updating.quality_weights import Update


class Odds(Module):
    """Hypotheses weighed against the data. They run along the last axis, or the last two.

    Attributes:
        log_marginals: the log density of the data under each hypothesis.
        log_priors: their log prior probabilities.
        status: a `Status` code. Where it is not 0, values and gradients are NaN.
        exhaustive: whether one of the hypotheses must be true.
    """

    log_marginals: Array
    log_priors: Array
    status: Array
    exhaustive: bool = static()

    @computed
    def log_bayes_factors(self) -> Array:
        """At [i, j], in favor of hypothesis i against j."""
        return _differences(self.log_marginals)

    @computed
    def log_odds(self) -> Array:
        """At [i, j], the posterior odds of i against j: prior odds times the Bayes factor."""
        return _differences(self.log_priors + self.log_marginals)

    @computed
    def log_evidence(self) -> Array:
        """The log density of the data, averaged over exhaustive hypotheses."""
        if not self.exhaustive:
            raise JaxpostError(
                "Hypotheses that are not exhaustive have odds, but no probabilities and no "
                "evidence. Use `log_odds`, or add the missing hypotheses."
            )
        return jax.nn.logsumexp(self.log_priors + self.log_marginals, -1)

    @computed
    def log_probabilities(self) -> Array:
        """Of exhaustive hypotheses, given the data."""
        return self.log_priors + self.log_marginals - self.log_evidence[..., None]

    @computed
    def probabilities(self) -> Array:
        return jnp.exp(self.log_probabilities)


def log_bayes_factor(
    one: Output,
    other: Output,
    log_likelihood: object = None,
    args: object = (),
    *,
    throw: bool = True,
) -> Array:
    """The log Bayes factor in favor of one rule against another.

    Args:
        one: the result of `update`, `maxent` or `sequential`.
        other: another such result.
        log_likelihood: `log_likelihood(θ, *args)` of new data, or a density of θ that equals it.
            Without it, the data are those that the rules took in, which needs proper priors and
            one weight for both likelihoods.
        args: data or parameters of the function.
        throw: whether an eager call raises if a member fails, or leaves it NaN.

    Returns:
        The log of the density that `one` gives the data, less that which `other` does.

    Example:
        >>> one, other = (jp.zellner.update(jp.Normal(0, sd), jp.Normal(2, 1)) for sd in (2, 1))
        >>> print(jp.zellner.log_bayes_factor(one, other).round(3))
        0.142
    """
    if not (isinstance(one, Output) and isinstance(other, Output)):
        raise JaxpostError("Give two results of update, maxent or sequential.")
    if log_likelihood is None:
        return posterior_odds([one, other], throw=throw).log_bayes_factors[..., 0, 1][()]
    common_shape(one=np.shape(one.status), other=np.shape(other.status))
    top, bottom = (
        out.replace(_throw=throw).log_predictive(log_likelihood, args) for out in (one, other)
    )
    return top - bottom


def posterior_odds(
    hypotheses: Sequence[Output | ArrayLike],
    probabilities: ArrayLike | None = None,
    *,
    exhaustive: bool = True,
    throw: bool = True,
) -> Odds:
    """Weigh hypotheses by how well each predicted the data.

    Args:
        hypotheses: for each, the result of `update` on the same data, or the log density that it
            gave them: a `log_predictive`, or the log-likelihood of a point hypothesis.
        probabilities: their prior probabilities, along the last axis. By default they are equal.
        exhaustive: whether one of them must be true. If not, the probabilities may sum to less
            than 1, and only odds follow.
        throw: whether an eager call raises if a member fails, or leaves it NaN with a status.

    Returns:
        The `Odds` of every pair, and the `probabilities` of exhaustive hypotheses.

    Example:
        >>> print(jp.zellner.posterior_odds(np.log([0.3, 0.1])).probabilities.round(3))
        [0.75 0.25]
    """
    count = len(hypotheses) if hasattr(hypotheses, "__len__") else 0
    priors = real(
        np.ones(count) / max(count, 1) if probabilities is None else probabilities, "probabilities"
    )
    if count < 2 or priors.shape[-1:] != (count,):
        raise JaxpostError("Give a list of 2 or more hypotheses, and a prior probability for each.")
    marginals = [_marginal(hypothesis) for hypothesis in hypotheses]
    shapes = {f"hypothesis {k}": np.shape(x.log_density) for k, x in enumerate(marginals)}
    common_shape(**shapes, probabilities=priors.shape[:-1])
    odds = _odds(marginals, priors, exhaustive)
    if throw and not is_traced():
        raise_on_failure(odds.status, arguments=["throw"])
    return odds


class _Marginal(NamedTuple):
    log_density: ArrayLike
    weight: ArrayLike = 1.0
    """The power to which the likelihood was raised."""
    own_status: ArrayLike = 0
    prior_status: ArrayLike = 0
    drawn: ArrayLike = False
    """Whether the likelihood is known only by draws."""

    def status(self) -> Array:
        known = jnp.logical_not(is_endless(self.prior_status) | self.drawn)
        return first(self.own_status, unless(known, Status.ARBITRARY_CONSTANT), self.prior_status)


def _marginal(hypothesis: Output | ArrayLike) -> _Marginal:
    if not isinstance(hypothesis, Output):
        return _Marginal(real(hypothesis, "A hypothesis"))
    if not isinstance(hypothesis, Update):
        raise JaxpostError(
            "Maximum entropy has no likelihood, so it gives the data no density. Compare "
            "predictive densities of new data: pass their log-likelihood, or `log_predictive`."
        )
    # A prior to a power is another prior, with its own normalizer.
    total, status = hypothesis._prior_total(hypothesis._weights[..., :1])
    drawn = isinstance(hypothesis._inputs[1].term, Sampled)
    weight = hypothesis._weights[..., 1]
    return _Marginal(hypothesis._log_integral - total, weight, hypothesis.status, status, drawn)


@functools.partial(entry, static_argnums=2)
def _odds(marginals: Sequence[_Marginal], priors: Array, exhaustive: bool) -> Odds:
    value = jnp.stack(jnp.broadcast_arrays(*(x.log_density for x in marginals)), -1)
    weight = jnp.stack(jnp.broadcast_arrays(*(x.weight for x in marginals)), -1)
    log_priors, shortfall = jnp.log(priors), 1 - priors.sum(-1)
    sound = (shortfall > -1e-6) & ((shortfall < 1e-6) | (not exhaustive))
    sound &= jnp.isfinite(jax.nn.logsumexp(log_priors + value, -1))
    status = first(
        *(marginal.status() for marginal in marginals),
        unless(jnp.all(weight == weight[..., :1], -1), Status.ARBITRARY_CONSTANT),
        unless(sound, Status.INVALID_PROBABILITY),
    )
    value = void(value, status[..., None])
    return Odds(value, jnp.broadcast_to(log_priors, value.shape), status, exhaustive)


def _differences(values: Array) -> Array:
    return values[..., :, None] - values[..., None, :]
