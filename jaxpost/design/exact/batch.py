"""A batch of exact designs, and true values that broadcast against it."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeGuard

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpost.borrowing.reading import read
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.term import Term
from jaxpost.design.arguments import batch_of, check_rule, finite, named, pick, rule_for, single
from jaxpost.design.exact.arms import Arm
from jaxpost.design.exact.single import Design
from jaxpost.engines.combine import is_closed_form
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision
from jaxpost.estimands.estimand import Estimand
from jaxpost.limits import Limit
from jaxpost.models.model import Model
from jaxpost.models.sampling import Sampling, Truth
from jaxpost.models.summary import SummaryModel
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.rule import Rule
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, take
from jaxpost.runtime.boundary import common_shape

VALUES = Limit(10_000_000, "pairs of a design and true values", "Ask for fewer at a time.")
_VAGUE_SUBJECTS = 2  # What Beta(1, 1) is worth.


@dataclasses.dataclass(frozen=True)
class DesignBatch:
    members: list[Design]
    shape: Shape
    truth_names: tuple[str, ...]
    """One for each arm."""

    @classmethod
    def of(
        cls,
        model: Model,
        historical: object,
        rule: Rule | None,
        sizes: Mapping[str, np.ndarray],
        decision: Decision[Estimand],
        *,
        sigma: ArrayLike | None,
        exposure: ArrayLike | None,
        treatment_prior: DensityLike | None = None,
    ) -> Self:
        """Check the arguments, and take their batch apart."""
        model, sampling = _sampled(model, sigma, exposure)
        studies, _ = read(model, historical, None)
        rule, shapes = check_rule(rule_for(rule, historical), model, studies)
        prior = (
            studies.prior if treatment_prior is None else model.as_prior(treatment_prior, studies)
        )
        if not is_closed_form([prior, *rule.terms(studies)]):
            raise JaxpostError(
                f"An exact design needs conjugate priors, here {sampling.family.__name__}. For a "
                "mixture use rules.RobustMixture, and for any other prior simulate a Custom trial."
            )
        if len(sizes) == 2 and treatment_prior is None:
            _refuse_a_shared_prior(prior, sampling)
        margin = decision.hypothesis.margin
        _check_margin(np.asarray(margin), sampling.bounds, len(sizes))
        shapes |= {name: size.shape for name, size in sizes.items()}
        shapes |= {f"term {k}": term.batch_shape for k, term in enumerate((prior, *studies.terms))}
        shapes |= {"threshold": np.shape(decision.threshold), "margin": np.shape(margin)}
        shape = batch_of(shapes | {"sigma": np.shape(sampling.unit)}, "designs")
        # A foreign prior cannot pass through jit, and `studies` has its term already.
        given = model.replace(prior=None), studies, prior, sampling, list(sizes.values()), decision
        names = ("control", "treatment")[-len(sizes) :]

        def member(index: Shape) -> Design:
            model, own, prior, sampling, counts, decision = pick(given, shape, index)
            alone = own.replace(prior=prior, historical=(own.pin,), sizes=(np.zeros(()),))
            sides = [
                (own, rule.member(studies, shape, index)),
                (alone.replace(listed=False, extents=None), Fixed(0.0)),
            ]
            arms = tuple(
                Arm(name, model, *side, sampling).resized(np.float64(n))
                for name, side, n in zip(names, sides, counts, strict=False)
            )
            return Design(arms, jax.tree.map(float, decision))

        return cls(list(map(member, np.ndindex(shape))), shape, names if names[1:] else ("value",))

    def only(self, task: str) -> Design:
        if self.shape:
            raise JaxpostError(f"{task} takes one design, not a batch of shape {self.shape}.")
        return self.members[0]

    def drifted(self, drift: ArrayLike) -> dict[str, np.ndarray]:
        """The drifts and their true values, as columns."""
        shifts = finite(drift, "drift").ravel()
        center = self.only("against_drift").historical_estimate()
        values, possible = self.within(center + shifts)
        if not possible.all():
            raise JaxpostError(
                f"A drift of {shifts[~possible][0]:g} from the historical {center:g} is "
                "impossible. Narrow its range."
            )
        return {"drift": shifts, self.truth_names[0]: values}

    def within(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values moved into the parameter's range, and which were there but for rounding."""
        clipped = np.clip(values, *self.members[0].sampling.bounds)
        return clipped, np.abs(clipped - values) < 1e-12

    def for_each(self, fn: Callable[[Design], float | Sequence[float]]) -> np.ndarray:
        results = np.array([fn(design) for design in self.members]).T
        return results.reshape(results.shape[:-1] + self.shape)[()]

    def check_truth(self, value: object, name: str) -> Truth:
        """True values as an array, or a sampling prior."""
        sampling = self.members[0].sampling
        if isinstance(value, Mapping) or not isinstance(prior := translate(value), Distribution):
            return finite(value, f"The true {name}", *np.clip(sampling.bounds, -1e300, 1e300))
        if not isinstance(prior, sampling.family) or not np.isfinite(prior.sd).all():
            raise JaxpostError(
                f"The sampling prior of the {name} must be a proper {sampling.family.__name__}, "
                f"which this {type(prior).__name__} is not. For any other, give draws from it to "
                "`assurance`."
            )
        return prior

    def checked(self, truth: Mapping[str, object]) -> list[Truth]:
        """True values that were given by name, in the order of the arms."""
        truth = named(truth, self.truth_names, "true values")
        return [self.check_truth(truth[name], name) for name in self.truth_names]

    def scenario(self, truth: Mapping[str, object]) -> list[Truth]:
        """Numbers, sampling priors or draws for each arm, as vectors of one length."""
        shape, truths = self._broadcast(self.checked(truth))
        if 0 in shape:
            raise JaxpostError("The true values are empty. Give at least one.")
        return jax.tree.map(np.ravel, truths)

    def point(self, truth: Mapping[str, object]) -> list[float]:
        """One number for each arm."""
        given = zip(self.checked(truth), self.truth_names, strict=True)
        return [single(finite(value, name), name) for value, name in given]

    def _broadcast(self, truths: list[Truth]) -> tuple[Shape, list[Truth]]:
        shapes = (np.shape(jax.tree.leaves(truth)[0]) for truth in truths)
        shape = common_shape(**dict(zip(self.truth_names, shapes, strict=False)), design=self.shape)
        VALUES.check(math.prod(shape), f"A call of shape {shape}")
        return shape, jax.tree.map(lambda x: np.broadcast_to(x, shape), truths)

    def evaluate(
        self, fn: Callable[..., np.ndarray], given: Sequence[object], size: Shape = ()
    ) -> np.ndarray:
        """`fn(design, *vectors of truths)`, broadcast over the designs and the truths.

        `size` is the shape of what it gives for each truth.
        """
        shape, truths = self._broadcast(list(map(self.check_truth, given, self.truth_names)))
        result = np.empty((*size, math.prod(shape)))
        if result.size:
            owners = np.broadcast_to(np.arange(len(self.members)).reshape(self.shape), shape)
            places = np.argsort(owners, None, stable=True).reshape(len(self.members), -1)
            truths = jax.tree.map(np.ravel, truths)
            for design, own in zip(self.members, places, strict=True):
                result[..., own] = fn(design, *take(truths, own))
        return result.reshape(size + shape)[()]

    def assurance(self, *truths: object) -> np.ndarray:
        """Arrays hold draws, which must not broadcast against the designs."""
        checked = list(map(self.check_truth, truths, self.truth_names))
        if not any(map(_holds_draws, checked)):
            return self.evaluate(Design.power, checked)
        batch = (1,) * len(self.shape)
        checked = [x.reshape(-1, *batch) if _holds_draws(x) else x for x in checked]
        return self.evaluate(Design.power, checked).mean(0)


def _holds_draws(truth: Truth) -> TypeGuard[np.ndarray]:
    return isinstance(truth, np.ndarray) and truth.ndim > 0


def _sampled(
    model: Model, sigma: ArrayLike | None, exposure: ArrayLike | None
) -> tuple[SummaryModel, Sampling]:
    given = {"sigma": sigma, "exposure": exposure}
    units = {
        name: None if x is None else xp.asarray(finite(x, name, 1e-150))
        for name, x in given.items()
    }
    if isinstance(model, SummaryModel) and (sampling := model.sampling(**units)):
        return model, sampling
    raise JaxpostError(
        "An exact design needs a Binomial, Poisson or Estimate model, or a Normal with a known "
        f"sigma, but this model is {type(model).__name__}. For any other, simulate a "
        "RegressionTrial or a Custom one."
    )


def _check_margin(margin: np.ndarray, bounds: tuple[float, float], arms: int) -> None:
    low, high = bounds
    if arms == 1 and np.any((margin <= low) | (margin >= high)):
        raise JaxpostError(
            "With one arm, margin is the null value, as 0.2 is in the claim value > 0.2. Give "
            f"a margin above {low:g}{f' and below {high:g}' if high < np.inf else ''}."
        )
    if np.any(np.abs(margin) >= high - low):
        raise JaxpostError("The margin of a proportion must lie between -1 and 1.")


def _refuse_a_shared_prior(prior: Term, sampling: Sampling) -> None:
    """What is known of controls may or may not hold of the treated, so the user must say."""
    subjects, vague = sampling.worth(prior)
    if np.any(subjects > _VAGUE_SUBJECTS + 1e-9):
        raise JaxpostError(
            f"The model's prior is worth {np.max(subjects):.3g} subjects, and would pull the "
            f"treated arm as well as the controls. Give treatment_prior=: a vague one such as "
            f"{vague} or, if both arms are meant to have it, the same prior."
        )
