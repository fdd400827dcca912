"""Models of a mean."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI, NormalKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Because, Description, StudyData, as_prior_term
from jaxpost.models.noise import Noise
from jaxpost.models.sampling import EstimateSampling, MeanSampling, Summary, refuse_given
from jaxpost.models.summary import SIGMA_ONLY_FOR_MEANS, SummaryModel, amount, by_name, require
from jaxpost.numerics.layout import SCALAR
from jaxpost.rules.studies import Studies
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import checked, namespace

_FLAT = NormalKernel(*np.zeros(3))


class Normal(SummaryModel):
    """A mean. A study is observations, or `{"n", "mean", "sd"}`; a known σ needs no `sd`.

    Args:
        sigma: `None` for one unknown σ that the studies share; a number; a pair
            `(historical, current)`; or `"plug-in"` for each study's own sample sd.
        prior: `"flat"` or a density. With a density and an unknown σ there is no closed form,
            and σ becomes the posterior's second coordinate.
        precision_prior: a `Gamma` for an unknown 1/σ². The default is Gamma(0, 0).

    Example:
        >>> old, new = {"n": 40, "mean": 1.0}, {"n": 20, "mean": 2.0}
        >>> print(jp.borrow(jp.models.Normal(1.0), old, new, jp.rules.Fixed(0.5)).posterior.mean)
        1.5
    """

    noise: Noise
    prior: DensityLike | None
    keys, size_key = ("n", "mean", "sd"), "n"

    def __init__(
        self,
        sigma: ArrayLike | Sequence[ArrayLike] | str | None = None,
        *,
        prior: DensityLike | str = "flat",
        precision_prior: DensityLike | None = None,
    ) -> None:
        self._set(noise=Noise(sigma, precision_prior), prior=flat_as_none(prior))

    @property
    def required(self) -> tuple[str, ...]:
        return self.keys[:2] if self.noise.kind == "known" else self.keys

    def describe(self) -> Description:
        names = ("mean", "sigma") if self.noise.kind == "unknown" and self.prior else ("mean",)
        why = (
            "The posterior is improper: a flat prior needs one observation, and an unknown σ "
            "needs two that differ. Add data, or give `sigma` or a proper prior."
        )
        return Description(
            names, (f"The prior is {self.prior or 'flat'}.", str(self.noise)), Because(why)
        )

    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]:
        n = observations.shape[-1]
        mean = observations.sum(-1) / max(n, 1)
        squares = ((observations - mean[..., None]) ** 2).sum(-1)
        return {"n": n, "mean": mean, "sd": (squares / max(n - 1, 1)) ** 0.5}

    def check(self, summary: Summary, label: str) -> Summary:
        n = checked(summary["n"], f"'n' in the {label}", 0, 1e300)
        xp = namespace(summary)
        # An empty study has no mean, and one observation has no sd.
        mean = checked(
            xp.where(n > 0, summary["mean"], 0.0), f"'mean' in the {label}", -1e300, 1e300
        )
        result = {"n": n, "mean": mean}
        if "sd" in summary:
            sd = xp.where(n > (self.noise.kind != "plug-in"), summary["sd"], 0.0)
            result["sd"] = checked(sd, f"'sd' in the {label}", 0, 1e300)
        if self.noise.kind == "plug-in":
            message = (
                f"The {label} has no positive sd to plug in. Give `sigma`, or leave it unknown."
            )
            result["sd"] = require(xp.where(n > 0, sd, 1.0), (n == 0) | (sd > 0), message)
        return result

    def likelihood(self, summary: Summary, study: int) -> Term:
        return _likelihood(summary, self.noise.sigma(study, summary.get("sd")))

    def empty(self) -> Summary:
        return super().empty() | {"sd": xp.ones(())}

    def prior_term(self) -> Term:
        if self.noise.kind == "unknown" and self.prior is None:
            return self.noise.conjugate_prior(
                GaussianKernel(np.zeros(()), np.zeros((1, 1)), np.zeros(1)), 0, SCALAR
            )
        return _FLAT if self.prior is None else self.as_prior(self.prior, None)

    def as_prior(self, density: object, studies: Studies | None) -> Term:
        return self.noise.with_sigma(as_prior_term(density))

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        """The mean of `n` new observations."""
        has_sd = isinstance(like := by_name(like), Mapping) and "sd" in like
        given = amount(like, "sd", parameters) if has_sd and self.noise.kind == "plug-in" else None
        sigma = parameters[..., 1] if self.noise.kind == "unknown" else self.noise.sigma(0, given)
        assert sigma is not None
        se = sigma / jnp.sqrt(amount(like, "n", parameters))
        return parameters[..., 0] + se * jax.random.normal(key, se.shape)

    def sampling(self, *, sigma: Array | None, exposure: Array | None) -> MeanSampling:
        if self.noise.known is None:
            raise JaxpostError(
                "An exact design needs a known σ, and this Normal model estimates it. Give the "
                "sd of one observation, as in models.Normal(sigma=1.0), or simulate a "
                "RegressionTrial."
            )
        refuse_given(exposure)
        assumed = self.noise.known[1]
        return MeanSampling(xp.ones(()), assumed if sigma is None else sigma, assumed)

    def true_sds(self, sigma: float | None) -> tuple[Array, Array]:
        if sigma is None and self.noise.known:
            return self.noise.known[::-1]
        return _both(sigma)

    def draw(self, key: Array, parameters: Array, n: Array, sigma: Array) -> Summary:
        mean_key, sd_key = jax.random.split(key)
        mean = parameters[0] + sigma / jnp.sqrt(n) * jax.random.normal(mean_key)
        if self.noise.kind == "known":
            return {"mean": mean, "n": n}
        freedom = jnp.maximum(n - 1, 1.0)
        sd = sigma * jnp.sqrt(jax.random.chisquare(sd_key, freedom) / freedom)
        return {"mean": mean, "n": n, "sd": sd}


class Estimate(SummaryModel):
    """An effect that each study estimates with a normal error: `{"estimate", "se"}`.

    A study may also give its subjects as `"n"`; otherwise it counts as one subject.

    Args:
        prior: `"flat"` or a density of the effect.

    Example:
        >>> old, new = {"estimate": 1.0, "se": 0.5}, {"estimate": 2.0, "se": 1.0}
        >>> print(jp.borrow(jp.models.Estimate(), old, new, jp.rules.Fixed(0.25)).posterior.mean)
        1.5
    """

    prior: DensityLike | None
    keys, size_key = ("estimate", "se", "n"), "n"
    size_unit = "subjects (a study without n counts as one)"

    def __init__(self, prior: DensityLike | str = "flat") -> None:
        self._set(prior=flat_as_none(prior))

    @property
    def required(self) -> tuple[str, ...]:
        return self.keys[:2]

    def describe(self) -> Description:
        borrowed = "If the estimates compare two arms, the treatment effect itself is borrowed."
        return Description(("effect",), (f"The prior is {self.prior or 'flat'}.", borrowed))

    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]:
        raise JaxpostError(f"The {label} must be a mapping of 'estimate' and 'se'.")

    def empty(self) -> Summary:
        return super().empty() | {"se": xp.ones(())}

    def check(self, summary: Summary, label: str) -> Summary:
        se = summary["se"]
        return {
            "estimate": checked(summary["estimate"], f"'estimate' in the {label}", -1e300, 1e300),
            "se": require(
                se, (se > 0) & (se < np.inf), f"'se' in the {label} must be a positive number."
            ),
            "n": checked(summary.get("n", 1 + 0 * se), f"'n' in the {label}", 0),
        }

    def likelihood(self, summary: Summary, study: int) -> Term:
        as_mean = {"n": (summary["n"] > 0) + 0 * summary["n"], "mean": summary["estimate"]}
        return _likelihood(as_mean, summary["se"])

    def prior_term(self) -> Term:
        return _FLAT if self.prior is None else as_prior_term(self.prior)

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        se = amount(like, "se", parameters)
        return parameters[..., 0] + se * jax.random.normal(key, se.shape)

    def sampling(self, *, sigma: Array | None, exposure: Array | None) -> EstimateSampling:
        refuse_given(exposure)
        if sigma is None:
            raise JaxpostError("Give sigma, so that an arm's standard error is sigma / √n.")
        return EstimateSampling(xp.ones(()), sigma, sigma)

    def true_sds(self, sigma: float | None) -> tuple[Array, Array]:
        return _both(sigma)

    def draw(self, key: Array, parameters: Array, n: Array, sigma: Array) -> Summary:
        se = sigma / jnp.sqrt(n)
        estimate = parameters[0] + se * jax.random.normal(jax.random.split(key)[0])
        return {"estimate": estimate, "se": se, "n": n}


def _both(sigma: float | None) -> tuple[Array, Array]:
    if sigma is None:
        raise JaxpostError(SIGMA_ONLY_FOR_MEANS)
    return xp.asarray(sigma), xp.asarray(sigma)


def flat_as_none(prior: DensityLike | str) -> DensityLike | None:
    if isinstance(prior, str) and prior != "flat":
        raise JaxpostError(f"The prior of a mean must be 'flat' or a density, not {prior!r}.")
    return None if isinstance(prior, str) else prior


def _likelihood(summary: Summary, sigma: Array | None) -> Term:
    n, mean = summary["n"], summary["mean"]
    xp = namespace(summary, sigma)
    if sigma is None:
        root = xp.sqrt(n)
        squares = xp.maximum(n - 1, 0.0) * summary["sd"] ** 2
        gaussian = GaussianKernel(-squares / 2, root[..., None, None], (root * mean)[..., None])
        return NormalGammaKernel(-n * LOG_2PI / 2, gaussian, n, SCALAR)
    if "sd" in summary:
        log_scale = -n * (xp.log(sigma) + LOG_2PI / 2)
        log_scale -= xp.maximum(n - 1, 0.0) * (summary["sd"] / sigma) ** 2 / 2
    else:  # Then the data are the mean alone.
        log_scale = xp.where(n > 0, xp.log(xp.where(n > 0, n, 1.0) / sigma**2) - LOG_2PI, 0.0) / 2
    return NormalKernel(*xp.broadcast_arrays(log_scale, mean, n / sigma**2))
