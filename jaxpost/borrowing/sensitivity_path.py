"""The whole path that a fit lies on, for the questions that are asked along it."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.borrowing.distance import paths_along
from jaxpost.borrowing.failures import why_not_alone
from jaxpost.engines.combine import is_closed_form
from jaxpost.engines.family import FamilyPath, WeightLine
from jaxpost.errors import JaxpostError
from jaxpost.rules.choice import Choice, OnLine
from jaxpost.rules.radius import Radius
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import pad_batch
from jaxpost.runtime.boundary import always, host_entry
from jaxpost.solver.questions import QUESTIONS, ask
from jaxpost.solver.solution import Solution
from jaxpost.status import Status

if TYPE_CHECKING:
    from jaxpost.borrowing.fit import Fit

# A posterior changes evenly in the log odds of η, however unequal the studies' sizes.
ETAS = np.concatenate([[1], 1 / (1 + np.exp(np.linspace(-17, 17, 1022))), [0]])
# Where to start if the current data alone have no posterior. The first two are beyond quadrature.
_LEAST_WEIGHTS = (1e-6, 1e-3, 0.01, 0.1, 0.5)


class SensitivityPath:
    """A path that is already solved, so that a further point of it costs little.

    Attributes:
        lack: why the current data alone have no posterior, if they have none. The path then
            starts from a small a0, and its radii mean nothing.
    """

    def __init__(self, fit: "Fit", lack: str | None = None) -> None:
        assert isinstance(fit.rule, Radius) and fit.solution is not None
        require_one_data_set(fit)
        if any(np.prod(fit.rule.batch_shapes(fit.studies)[k]) > 1 for k in ("center", "target")):
            raise JaxpostError("Diagnostics follow one path. Give one center and one target.")
        self.fit, self.rule, self.lack = fit, fit.rule, lack

    @functools.cached_property
    def _path(self) -> FamilyPath:
        """The fit's own, unless that was made ready only as far as its radii."""
        fit = self.fit
        assert fit.solution is not None
        if np.all(fit.solution._path.reach == 1):
            return fit.solution._path
        path = paths_along(fit.studies, fit.accuracy, _line(self.rule, fit.studies), np.inf)
        return pad_batch(path, path.batch_shape, 1)

    @classmethod
    def to_pooling(cls, fit: "Fit", weights: np.ndarray | None = None) -> "SensitivityPath":
        """The power priors that give every study the same weight, or a share of its own."""
        ends, target = np.array([0, np.inf]), "pooled" if weights is None else weights
        whole = fit.refit(Radius(ends, target=target), throw=False)
        if whole.ok[0]:
            return cls(whole)
        lack = why_not_alone(fit, Status(int(whole.status[0])))
        for a0 in _LEAST_WEIGHTS[0 if is_closed_form(fit.studies.terms) else 2 :]:
            center = a0 if weights is None else a0 * weights
            if (whole := fit.refit(Radius(ends, center, target), throw=False)).ok.all():
                break
        return cls(whole, lack)

    @functools.cached_property
    def sweep(self) -> "Fit":
        """From the center to the target, in steps too fine for anything to hide between."""
        return self.at(ETAS)

    def at(self, eta: Any) -> "Fit":
        """The fit at each of a vector of exponents of the center."""
        solution = ask(QUESTIONS["eta"], self._path, eta)[0]
        return self.fit.replace(choice=_choice(self.rule, self.fit.studies, solution))


def require_one_data_set(fit: "Fit") -> None:
    if any(np.prod(term.batch_shape) > 1 for term in fit.studies.terms):
        raise JaxpostError("This needs one data set, not a batch. Fit its members one at a time.")


@host_entry(always)
def _line(rule: Radius, studies: Studies) -> WeightLine:
    return rule.line(studies)


@host_entry(lambda rule, studies, solution: solution._suits_host())
def _choice(rule: Radius, studies: Studies, solution: Solution) -> Choice:
    return OnLine.of(solution, studies.terms, rule.line(studies))
