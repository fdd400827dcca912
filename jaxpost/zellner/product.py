"""Bayes' rule, the likelihood alone, and the quality-adjusted rule: g ∝ π^w₁ l^w₂."""

from collections.abc import Collection
from typing import Any, Self

from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.family import PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import broadcast_reals, common_shape, derived, namespace
from jaxpost.status import first, void
from jaxpost.zellner.inputs import VANISHING, Input, read, usable
from jaxpost.zellner.integral import Integral, integrate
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
        weights: Any,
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
        report, parts = integrate(inputs, weights, accuracy, _align, status)
        out = cls(*report, accuracy, throw, *parts)  # type: ignore[call-arg, arg-type]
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
    prior: Any,
    log_likelihood: Any,
    weights: tuple[ArrayLike, ArrayLike] = (1, 1),
    args: Any = (),
    *,
    init: Any = None,
    support: tuple[Any, Any] | None = None,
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
        tol, level, throw: as for `jaxpost.path`.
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
    inputs = read(prior, log_likelihood, args, None, init, support)
    return Update.of(
        inputs, qualities, Accuracy.of(tol, level), throw, usable(prior, log_likelihood)
    )


def _align(integral: Integral, status: Any) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
    """The report and the parts of an output, with the batch axes of all in line."""
    status = first(status, integral.status)
    inputs = tuple(given.padded(status.ndim) for given in integral.inputs)
    weights = xp.broadcast_to(integral.weights, (*status.shape, len(inputs)))
    report = status, integral.error, void(integral.log_value, status)
    return report, (inputs, weights, integral.family)
