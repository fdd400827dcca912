"""A fit with its diagnostics: why it failed, whether the studies conflict, and where claims tip."""

import functools
from collections.abc import Callable
from typing import Self

import numpy as np
from jax import Array

from jaxpost.borrowing import failures
from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.conflict import Conflict, conflict, history_conflict
from jaxpost.borrowing.guarantee import least_probability
from jaxpost.borrowing.sensitivity_path import SensitivityPaths, require_one_data_set
from jaxpost.borrowing.sweep import Sweep, sweep_of
from jaxpost.borrowing.tipping import TippingPoint, decision_on, tipping_points
from jaxpost.estimands.hypothesis import parse
from jaxpost.rules.rule import Rule
from jaxpost.runtime.boundary import is_traced, lazy
from jaxpost.status import raise_on_failure


class DiagnosedFit(BaseFit):
    @lazy
    def conflict(self) -> Conflict:
        """A test of the current study against the pooled history. The rule plays no part in it."""
        return conflict(self.studies.terms[1:], self._typical)

    @lazy
    def history_conflict(self) -> Conflict:
        """The same test of the historical studies against one another."""
        return history_conflict(self.studies.terms[1:], self._typical)

    @property
    def _typical(self) -> np.ndarray:
        require_one_data_set(self)
        means = np.reshape(self.posterior.layout.ravel(self.posterior.mean), (-1, len(self.names)))
        return means[np.isfinite(means).all(1).argmax()]

    def probability(self, hypothesis: str) -> Array:
        """The posterior probability of a hypothesis.

        Args:
            hypothesis: such as `"treat < 0"`, `"exp(treat) < 0.8"` or `"-0.5 < treat < 0.5"`.

        Returns:
            A probability for each member.
        """
        return parse(hypothesis, self.names).probability(self.posterior)

    def guarantee(self, hypothesis: str) -> np.ndarray:
        """The least that `probability` can be without borrowing, given `distance`.

        Args:
            hypothesis: as for `probability`.

        Returns:
            A lower bound for each member.
        """
        return least_probability(self.probability(hypothesis), self.distance)

    def tipping_points(self, hypothesis: str, threshold: float = 0.975) -> list[TippingPoint]:
        """Every value of the rule's own setting at which `probability` crosses the threshold.

        That is the radius, the fixed a0, a robust mixture's vague weight, or the prior mean of a0
        under `Normalized`. A rule without a setting has the weights that it chose varied.

        Args:
            hypothesis: as for `probability`.
            threshold: the probability above which the claim is made.

        Returns:
            The points, in order along the setting. There may be none.
        """
        return list(self._find_tipping(parse(hypothesis, self.names).text, threshold))

    @lazy
    def _find_tipping(self) -> Callable[[str, float], list[TippingPoint]]:
        sweep, names = self._sweep, self.names
        return functools.cache(lambda *x: tipping_points(sweep, decision_on(names, *x)))

    @lazy
    def _sweep(self) -> Sweep:
        return sweep_of(self._paths)

    @lazy
    def _paths(self) -> SensitivityPaths:
        return SensitivityPaths(self)

    def refit(self, rule: Rule, *, throw: bool = True) -> Self:
        """The same model and data under another rule.

        Args:
            rule: from `jaxpost.rules`.
            throw: whether a member that fails is an error. Otherwise it is NaN, with a `status`.

        Returns:
            A new fit.
        """
        fit = self._under(rule)
        return fit._checked(can_keep=True) if throw else fit

    def _checked(self, *, can_keep: bool) -> Self:
        """Raise if an eager fit has failed. `can_keep` says whether the call takes `throw`."""
        if not is_traced():
            explain = functools.partial(failures.explain, self)
            raise_on_failure(self.status, explain, arguments=["throw"] * can_keep)
        return self
