"""One arm of a trial, and its posterior after each outcome."""

import functools
from typing import Generic, NamedTuple, Self, TypeVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import is_elementwise
from jaxpost.errors import JaxpostError
from jaxpost.estimands.conjugates import Conjugates
from jaxpost.estimands.two_arms import ROWS_AT_ONCE
from jaxpost.models.sampling import Sampling
from jaxpost.models.summary import SummaryModel
from jaxpost.rules.choice import Choice
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, in_blocks
from jaxpost.runtime.boundary import Values, host_entry
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status

S = TypeVar("S", bound=Sampling, covariant=True)


class Posteriors(NamedTuple):
    """A row for each outcome."""

    density: Conjugates
    mean: Values
    borrowed: Values
    status: Values


class Arm(Module, Generic[S]):
    name: str = static()
    model: SummaryModel
    studies: Studies
    rule: Rule
    sampling: S

    @property
    def n(self) -> float:
        return float(self.sampling.n)

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Each historical study's estimate times its size, and that size."""
        return self.sampling.history(self.studies.historical)

    def resized(self, n: Array | float) -> Self:
        return self.replace(sampling=self.sampling.replace(n=n))

    def term(self, outcomes: Array) -> Term:
        return self.model.term(self.sampling.summary(outcomes), self.model.describe())

    def choose(self, outcomes: Array) -> Choice:
        return self.rule.evaluate(self.studies.replace(current=self.term(outcomes)), Accuracy())

    def attempt(self, outcomes: np.ndarray) -> Posteriors:
        """The rule is solved anew for each outcome. Some may fail."""
        weights = self.rule.fixed_weights(self.studies)
        if (
            weights is not None
            and not weights[HISTORY].any()
            and (found := self._unaided(outcomes))
        ):
            return found
        fit = _remembered_fit if _suits_host(self, outcomes) else _fit
        return in_blocks(lambda chunk: fit(self, chunk), outcomes, size=ROWS_AT_ONCE, pad=True)

    def _unaided(self, outcomes: np.ndarray) -> Posteriors | None:
        """The rule would cost many times these few sums. It is left to explain failures."""
        with np.errstate(all="ignore"):
            first, second, mean = self.sampling.update(self.studies.prior, xp.asarray(outcomes))
        low, zeros = self.sampling.bounds[0], np.zeros(len(outcomes))
        if not np.all((second > 0) & xp.isfinite(second + mean) & (first > low)):
            return None
        ones, a, b = (np.add(x, zeros)[:, None] for x in (1.0, first, second))
        density = Conjugates(ones, a, b, self.sampling.family)
        return Posteriors(density, mean, zeros, np.zeros(len(outcomes), np.int32))

    def posteriors(self, outcomes: np.ndarray) -> Posteriors:
        found = self.attempt(outcomes)
        if found.status.any():
            row = np.flatnonzero(found.status)[0]
            cause = Status(int(found.status[row]))
            why = cause == Status.IMPROPER and self.model.describe().explain(np.ones(1, bool))
            raise JaxpostError(
                f"The {self.name} arm has no posterior if its outcome is {outcomes[row]:g}. "
                f"{why or cause.message}"
            )
        return found


def _suits_host(arm: Arm[Sampling], _: object) -> bool:
    return arm.rule.elementwise and is_elementwise(arm.rule.terms(arm.studies))


@host_entry(_suits_host)
def _fit(arm: Arm[Sampling], outcomes: Values) -> Posteriors:
    choice = arm.choose(xp.asarray(outcomes))
    density = Conjugates.of(choice.posterior, arm.sampling.family, len(outcomes))
    mean = choice.posterior._mean_and_sd()[0][:, 0]
    return Posteriors(density, mean, choice.borrowed(arm.studies), choice.status)


def _remembered_fit(arm: Arm[Sampling], outcomes: np.ndarray) -> Posteriors:
    """A search for a size or a threshold meets the same arm many times."""
    leaves, tree = jax.tree.flatten((arm, outcomes))
    return _fit_numbers(tree, tuple((np.shape(x), np.float64(x).tobytes()) for x in leaves))


@functools.lru_cache(512)
def _fit_numbers(tree: PyTreeDef, leaves: tuple[tuple[Shape, bytes], ...]) -> Posteriors:
    return _fit(*tree.unflatten([np.frombuffer(data).reshape(shape) for shape, data in leaves]))
