"""Models of events: proportions and rates."""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.beta import Beta, BetaKernel
from jaxpost.densities.gamma import Gamma, GammaKernel
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.count_sampling import BinomialSampling, PoissonSampling
from jaxpost.models.model import Because, Description, Model, StudyData, as_prior_term
from jaxpost.models.sampling import Summary, refuse_given
from jaxpost.models.summary import SummaryModel, amount, labels_of, require
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.rules.studies import Studies
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import checked, has_tracers

_IMPROPER = (
    "The posterior is improper: the prior is improper, and {lack} to make up for that. "
    "Use a proper prior, such as {fix}."
)
_UNIFORM, _JEFFREYS, _RECIPROCAL = Beta(1, 1), Gamma(0.5, 0), Gamma(0, 0)


class _Events(SummaryModel):
    prior: DensityLike

    def prior_term(self) -> Term:
        return as_prior_term(self.prior)


class Binomial(_Events):
    """A probability. A study is 0/1 observations, or `{"events", "n"}`.

    Args:
        prior: a density of the probability. The default is Beta(1, 1).

    Example:
        >>> old, new = {"events": 36, "n": 70}, [0, 1, 0]
        >>> fit = jp.borrow(jp.models.Binomial(), old, new, jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        0.5
    """

    keys, size_key = ("events", "n"), "n"
    bounds = (0.0, 1.0)

    def __init__(self, prior: DensityLike | None = None) -> None:
        self._set(prior=_UNIFORM if prior is None else prior)

    def describe(self) -> Description:
        why = _IMPROPER.format(lack="the data lack either events or non-events", fix="Beta(1, 1)")
        return Description(("probability",), (f"The prior is {self.prior}.",), Because(why))

    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]:
        binary = (observations == 0) | (observations == 1)
        events = require(observations, binary, f"The {label} must be 0 or 1, or {{'events', 'n'}}.")
        return {"events": events.sum(-1), "n": events.shape[-1]}

    def check(self, summary: Summary, label: str) -> Summary:
        events, n = (
            checked(summary[key], f"'{key}' in the {label}", 0, 1e300) for key in self.keys
        )
        return {
            "events": require(events, events <= n, f"The {label} has more events than n."),
            "n": n,
        }

    def likelihood(self, summary: Summary, study: int) -> Term:
        return _multinomial((summary["events"], summary["n"] - summary["events"]), SCALAR)

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        return jax.random.binomial(key, amount(like, "n", parameters), parameters[..., 0])

    def sampling(self, *, sigma: Array | None, exposure: Array | None) -> BinomialSampling:
        refuse_given(sigma, exposure)
        return BinomialSampling(xp.ones(()), xp.ones(()))


class _RateModel(_Events):
    keys, extent_key = ("events", "exposure"), "exposure"

    def describe(self) -> Description:
        why = _IMPROPER.format(lack="there are no events or no exposure", fix="Gamma(0.5, 0.001)")
        return Description(("rate",), (f"The prior is {self.prior}.",), Because(why))

    def check(self, summary: Summary, label: str) -> Summary:
        events, exposure = (
            checked(summary[key], f"'{key}' in the {label}", 0, 1e300) for key in self.keys
        )
        possible = (exposure > 0) | (events == 0)
        return {
            "events": require(events, possible, f"The {label} has events but no exposure."),
            "exposure": exposure,
        }


class Poisson(_RateModel):
    """A rate. A study is counts, each with one unit of exposure, or `{"events", "exposure"}`.

    Args:
        prior: a density of the rate. The default is Jeffreys's, Gamma(0.5, 0).

    Example:
        >>> old, new = {"events": 9, "exposure": 4}, [3, 2]
        >>> fit = jp.borrow(jp.models.Poisson(), old, new, jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        2.5
    """

    size_key, size_unit = "exposure", "units of exposure"
    bounds = (0.0, 1e300)

    def __init__(self, prior: DensityLike | None = None) -> None:
        self._set(prior=_JEFFREYS if prior is None else prior)

    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]:
        whole = (observations >= 0) & (observations % 1 == 0)
        counts = require(observations, whole, f"The {label} must be counts: 0, 1, 2 and so on.")
        return {"events": counts.sum(-1), "exposure": counts.shape[-1]}

    def likelihood(self, summary: Summary, study: int) -> Term:
        return _poisson(summary["events"], summary["exposure"])

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        return jax.random.poisson(key, amount(like, "exposure", parameters) * parameters[..., 0])

    def sampling(self, *, sigma: Array | None, exposure: Array | None) -> PoissonSampling:
        refuse_given(sigma)
        return PoissonSampling(xp.ones(()), xp.ones(()) if exposure is None else exposure)


class Exponential(_RateModel):
    """A hazard. A study is event times, or `{"events", "exposure"}`, which allows censoring.

    Args:
        prior: a density of the hazard. The default is 1 / rate, Gamma(0, 0).

    Example:
        >>> fit = jp.borrow(jp.models.Exponential(), [2.0, 6.0], [1.0, 3.0], jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        0.375
    """

    size_key = size_unit = "events"
    bounds = (1e-300, 1e300)

    def __init__(self, prior: DensityLike | None = None) -> None:
        self._set(prior=_RECIPROCAL if prior is None else prior)

    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]:
        times = checked(observations, f"A time in the {label}", 0)
        return {"events": times.shape[-1], "exposure": times.sum(-1)}

    def likelihood(self, summary: Summary, study: int) -> Term:
        return GammaKernel(0 * summary["events"], summary["events"] + 1, summary["exposure"])

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        """The time until the given number of `events`."""
        return jax.random.gamma(key, amount(like, "events", parameters)) / parameters[..., 0]


class Multinomial(Model):
    """The probabilities of several categories.

    A study is a count for each category along a last axis, or a mapping from category to count.

    Args:
        prior: a `Dirichlet`. The default is uniform.

    Example:
        >>> fit = jp.borrow(jp.models.Multinomial(), [4, 2, 2], [1, 2, 0], jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        [0.4 0.4 0.2]
    """

    prior: DensityLike | None = None

    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        given = {label: _named(study) for label, study in data.items() if study is not None}
        named = [study for study in given.values() if isinstance(study, Mapping)]
        categories = tuple(dict.fromkeys(name for study in named for name in study))
        counts = {label: _counts(study, categories, label) for label, study in given.items()}
        if len(sizes := {study.shape[-1] for study in counts.values()}) != 1:
            raise JaxpostError(
                f"Every study needs the same categories, but they have {sorted(sizes)}."
            )
        none = xp.zeros(sizes.pop())
        prior = _uniform(len(none)) if self.prior is None else as_prior_term(self.prior)
        studies = [counts.get(label, none) for label in data]
        current, *historical, pin = map(_categorical, [*studies, none])
        names = tuple(map(str, categories)) or tuple(f"probability[{k}]" for k in range(len(none)))
        subjects = tuple(study.sum(-1) for study in studies[1:])
        return Studies(prior, current, tuple(historical), pin, subjects), Description(
            names, shared=categories
        )

    def term(self, data: StudyData, description: Description) -> Term:
        assert isinstance(description.shared, tuple)
        return _categorical(_counts(_named(data), description.shared, "new data"))

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        n = amount(like, "n", parameters)
        chances = jax.numpy.broadcast_to(parameters, (*n.shape, parameters.shape[-1]))
        return jax.random.multinomial(key, n, chances)


def _named(study: Any) -> Any:
    """A Series, or a table of one row, keeps its labels as the categories."""
    if hasattr(study, "columns"):
        if len(study) != 1:
            raise JaxpostError(
                "A table of counts must have one row. Give several studies as a list."
            )
        return dict(zip(study.columns, np.asarray(study)[0], strict=True))
    return study.to_dict() if len(labels_of(study)) else study


def _counts(study: StudyData, categories: Sequence[object], label: str) -> Array:
    if isinstance(study, Mapping):
        if unknown := set(study) - set(categories):
            raise JaxpostError(f"The {label} has categories that no study had: {unknown}.")
        study = [study.get(name, 0) for name in categories]
    counts = checked(study, f"A count in the {label}", 0, 1e300)
    if counts.ndim == 0:
        raise JaxpostError(f"The {label} must have a count for each category.")
    return counts


def _categorical(counts: Array) -> BetaKernel:
    size = counts.shape[-1]
    return _multinomial(tuple(counts[..., k] for k in range(size)), Layout.array(size))


def _uniform(size: int) -> BetaKernel:
    return BetaKernel(np.array(math.lgamma(size)), (np.ones(()),) * size, Layout.array(size))


def _special(*values: object) -> ModuleType:
    """Concrete data stay in NumPy, where a compiled call would cost more than their arithmetic."""
    if has_tracers(values):
        return jax.scipy.special
    from scipy import special  # It is slow to load, and only these models need it.

    return special


def _multinomial(counts: tuple[Array, ...], layout: Layout) -> BetaKernel:
    gammaln = _special(counts).gammaln
    orderings = gammaln(sum(counts) + 1) - sum(gammaln(count + 1) for count in counts)
    return BetaKernel(orderings, tuple(count + 1 for count in counts), layout)


def _poisson(events: Array, exposure: Array) -> GammaKernel:
    special = _special(events, exposure)
    log_scale = special.xlogy(events, exposure) - special.gammaln(events + 1)
    return GammaKernel(log_scale, events + 1, exposure)
