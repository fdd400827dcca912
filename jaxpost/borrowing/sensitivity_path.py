"""The whole path that a fit lies on, for the questions that are asked along it."""

import functools

import numpy as np

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.failures import why_not_alone
from jaxpost.engines.combine import is_closed_form
from jaxpost.engines.family import FamilyPath
from jaxpost.errors import JaxpostError
from jaxpost.rules.choice import OnPath
from jaxpost.rules.radius import Radius
from jaxpost.rules.walk import WHOLE_WAY, paths_along
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import pad_batch
from jaxpost.runtime.boundary import entry
from jaxpost.solver.questions import QUESTIONS, ask
from jaxpost.status import Status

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

    def __init__(self, fit: BaseFit, *, lack: str | None = None) -> None:
        assert fit.rule.walk is not None
        require_one_data_set(fit)
        self.fit, self.walk, self.lack = fit, fit.rule.walk, lack
        if any(np.prod(end.shape[:-1]) > 1 for end in self.walk.line(fit.studies)):
            raise JaxpostError("Diagnostics follow one path. Give one center and one target.")

    @functools.cached_property
    def _path(self) -> FamilyPath:
        """The fit's own, unless that was made ready only as far as its radii."""
        fit = self.fit
        assert fit.solution is not None
        if np.all(fit.solution._path.reach == 1):
            return fit.solution._path
        path = paths_along(fit.studies.terms, fit.accuracy, self.walk.line(fit.studies), WHOLE_WAY)
        return pad_batch(path, path.batch_shape, 1)

    @classmethod
    def to_pooling(cls, fit: BaseFit, weights: np.ndarray | None = None) -> "SensitivityPath":
        """The power priors that give every study the same weight, or a share of its own."""
        ends, target = np.array([0, np.inf]), "pooled" if weights is None else weights
        whole = fit._under(Radius(ends, target=target))
        if whole.ok[0]:
            return cls(whole)
        lack = why_not_alone(fit, Status(int(whole.status[0])))
        for a0 in _LEAST_WEIGHTS[0 if is_closed_form(fit.studies.terms) else 2 :]:
            center = a0 if weights is None else a0 * weights
            if (whole := fit._under(Radius(ends, center, target))).ok.all():
                break
        return cls(whole, lack=lack)

    @functools.cached_property
    def sweep(self) -> BaseFit:
        """From the center to the target, in steps too fine for anything to hide between."""
        return self.at(ETAS)

    def at(self, eta: np.ndarray) -> BaseFit:
        """The fit at each of a vector of exponents of the center."""
        solution = ask(QUESTIONS["eta"], self._path, xp.asarray(eta))[0]
        return self.fit.replace(choice=_choice(solution, self.fit.studies, self.walk))


class SensitivityPaths:
    """Those of one fit, each solved when it is first needed."""

    def __init__(self, fit: BaseFit) -> None:
        self.fit = fit

    @functools.cached_property
    def own(self) -> SensitivityPath:
        """That of the rule's `walk`."""
        return SensitivityPath(self.fit)

    @functools.cached_property
    def to_pooling(self) -> SensitivityPath:
        return SensitivityPath.to_pooling(self.fit)

    @property
    def between_extremes(self) -> SensitivityPath:
        """The fit's own if it joins no borrowing to full borrowing, and else that to pooling."""
        names = set(walk.names) if (walk := self.fit.rule.walk) else set()
        is_own = names in ({"current", "pooled"}, {"current", "historical"})
        return self.own if is_own else self.to_pooling


def require_one_data_set(fit: BaseFit) -> None:
    if any(np.prod(term.batch_shape) > 1 for term in fit.studies.terms):
        raise JaxpostError("This needs one data set, not a batch. Fit its members one at a time.")


_choice = entry(OnPath.at, host=lambda solution, *_: solution._suits_host())
