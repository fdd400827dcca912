"""Bayes' rule, the likelihood alone, and the quality-adjusted rule: g ∝ π^w₁ l^w₂."""

from collections.abc import Collection
from typing import Self

from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.family import PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import broadcast_reals, common_shape, derived, namespace
from jaxpost.status import void
from jaxpost.zellner.inputs import VANISHING, Input, read_inputs, remedies
from jaxpost.zellner.normalizers import integrate
from jaxpost.zellner.output import Output


class Update(Output):
    """The output of a rule that has a likelihood."""

    _given: tuple[Input, ...]
    _qualities: Array
    _family: PowerFamily

    @classmethod
    def of(
        cls,
        inputs: tuple[Input, Input],
        weights: Array,
        *,
        accuracy: Accuracy,
        throw: bool,
        arguments: Collection[str],
        status: ArrayLike = 0,
    ) -> Self:
        """The output for these inputs. `status` is that of whatever produced them.

        `arguments` are those that the advice for a failure may name.
        """
        prior, likelihood = (given.shape for given in inputs)
        common_shape(prior=prior, likelihood=likelihood, weights=weights.shape[:-1])
        found = integrate(inputs, weights, accuracy, status)
        out = cls(
            status=found.measure.status,
            error=found.measure.error,
            _log_integral=found.measure.log_normalizer,
            _accuracy=accuracy,
            _throw=throw,
            _given=found.inputs,
            _qualities=found.weights,
            _family=found.family,
        )
        out._check(out.status, arguments)
        return out

    def _suits_host(self) -> bool:
        return self._family._suits_host(self.status.shape)

    @derived
    def posterior(self) -> Distribution:
        return self._family.posterior(void(self._qualities, self.status[..., None]))

    @property
    def _inputs(self) -> tuple[Input, ...]:
        return self._given

    @property
    def _weights(self) -> Array:
        return self._qualities


def update(
    prior: object,
    log_likelihood: object,
    weights: tuple[ArrayLike, ArrayLike] = (1, 1),
    args: object = (),
    *,
    init: object = None,
    support: tuple[object, object] | None = None,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Output:
    """Combine a prior and a likelihood, each to the power of its quality.

    Args:
        prior: any density or posterior, proper or not, or `None` for the likelihood alone.
        log_likelihood: `log_likelihood(θ, *args)`, a scalar, written in JAX. Or a density of θ
            that equals the likelihood, such as `Normal(estimate, se)`, which gives a closed form
            with a prior of its family.
        weights: the qualities `(w₁, w₂)` of prior and likelihood, each 0 or more. Arrays
            broadcast, so `(w[:, None], w)` sweeps both. A prior of weight 0 keeps its support.
        args: data or parameters of the function.
        init: a point where the function is finite. Without a prior, θ has its shape, and is a
            scalar by default.
        support: `(low, high)`, where the function is defined, if the prior does not say.
        tol: the quadrature's tolerance, as for `jaxpost.path`.
        level: from 0 to 4, how many nodes it starts with and has room for.
        throw: whether an eager call raises if a member fails, or leaves it NaN with a status.

    Returns:
        The `Output`, whose `posterior` is proportional to π^w₁ l^w₂.

    Example:
        >>> out = jp.zellner.update(jp.Normal(0, 1), jp.Normal(2, 1), weights=(1, [1, 0.25]))
        >>> print(out.posterior.mean.round(3))
        [1.  0.4]
    """
    try:
        w1, w2 = weights
    except (TypeError, ValueError):
        raise JaxpostError(
            f"weights must be a pair (w1, w2), for prior and likelihood, not {weights!r:.60}."
        ) from None
    w1, w2 = broadcast_reals(w1=w1, w2=w2).values()
    xp = namespace(w1, w2)
    qualities = xp.stack([w1 + xp.where(w1 == 0, VANISHING, 0.0), w2], -1)
    inputs = read_inputs(prior, log_likelihood, args=args, init=init, support=support)
    accuracy, arguments = Accuracy.of(tol, level), remedies(prior, log_likelihood)
    return Update.of(inputs, qualities, accuracy=accuracy, throw=throw, arguments=arguments)
