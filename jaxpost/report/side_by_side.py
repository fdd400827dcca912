"""The results that a report and its plots show: those that rules chose, between two extremes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.sensitivity_path import SensitivityPath, require_one_data_set
from jaxpost.borrowing.tipping import TippingPoint
from jaxpost.report.members import FULL, NONE, members_of
from jaxpost.report.results import Request, Result, results

_MOST_SHOWN = 25


class _Extremes(NamedTuple):
    """A fit that holds no borrowing and full borrowing, and which members they are."""

    fit: BaseFit
    none: int
    full: int


class SideBySide:
    """Its parts are computed when they are first needed.

    Args:
        fits: of one model and data set. The first one gives the extremes and the plots.
        request: the level of the intervals, and any claim.
        lead: how many of the first fit's members were added only to spare a compilation.
    """

    def __init__(self, fits: Sequence[DiagnosedFit], request: Request, *, lead: int = 0) -> None:
        require_one_data_set(fits[0])
        self.fits, self.fit, self.request, self.lead = fits, fits[0], request, lead

    @property
    def _path(self) -> SensitivityPath:
        return self.fit._paths.between_extremes

    @functools.cached_property
    def _ends(self) -> _Extremes:
        path = self._path
        fit, center, target = path.fit, 0, 1
        if path.fit is self.fit:
            eta = np.ravel(fit.eta).tolist()
            if {0, 1} <= set(eta):
                center, target = eta.index(1), eta.index(0)
            else:
                fit = path.at(np.array([1.0, 0.0]))
        backward = path.walk.names[1] == "current"
        return _Extremes(fit, target, center) if backward else _Extremes(fit, center, target)

    @functools.cached_property
    def _sd_alone(self) -> np.ndarray:
        f = self._ends.fit.posterior
        sd = np.reshape(f.layout.ravel(f.sd), (-1, len(self.fit.names)))[self._ends.none]
        return sd * np.nan if self._path.lack else sd

    @functools.cached_property
    def _results(self) -> list[list[Result]]:
        return [
            results(fit, self.request, members=members, sd_alone=self._sd_alone)
            for fit, members in zip(self.fits, members_of(self.fits), strict=True)
        ]

    @property
    def chosen(self) -> list[Result]:
        """The results that the rules chose, in order."""
        return [record for records in self._results for record in records][self.lead :]

    @functools.cached_property
    def extremes(self) -> tuple[Result | None, Result]:
        """The results without borrowing, if there is one, and with full borrowing."""
        path, ends = self._path, self._ends
        if ends.fit is self.fit:
            records = self._results[0]
        else:  # It holds the two extremes alone.
            alone, both = self._sd_alone, [NONE, FULL]
            records = results(ends.fit, self.request, members=both, sd_alone=alone, distances=False)
        none, full = (
            x._replace(member=member, r=np.minimum(x.r, self._reach), guarantee=None)
            for x, member in [(records[ends.none], NONE), (records[ends.full], FULL)]
        )
        if path.lack or (self.fit.solution and path.fit is not self.fit):
            # Their radii would be measured along another path than the fit's.
            none, full = (x._replace(r=math.nan, eta=math.nan) for x in (none, full))
        return None if path.lack else none, full

    @property
    def _reach(self) -> float:
        """r* of the path that joins the extremes."""
        return math.nan if self._path.lack else float(np.max(self._path.fit.r_star))

    @property
    def r_star(self) -> float:
        """The radius that reaches the first rule's target, or else the one that pools the data."""
        return float(np.max(self.fit.r_star)) if self.fit.solution else self._reach

    @property
    def rows(self) -> list[Result]:
        """No, the chosen and full borrowing, with nothing twice."""
        none, full = self.extremes
        same = [x.parameters for x in (none, full) if x is not None]
        between = [
            x
            for records in (self._results[0][self.lead :], *self._results[1:])
            for x in sorted(records, key=lambda x: x.member.rank)
            if not any(x.parameters is parameters for parameters in same)
        ]
        return [x for x in (none, *between, full) if x is not None]

    @property
    def shown(self) -> Sequence[Result]:
        """`rows`, or of a long sweep a few."""
        return some(self.rows)

    @property
    def tipping_points(self) -> list[TippingPoint]:
        """Those of the first rule."""
        return self._tipping_of(self.fit)

    def _tipping_of(self, fit: DiagnosedFit) -> list[TippingPoint]:
        if (decision := self.request.decision) is None:
            return []
        return fit.tipping_points(decision.hypothesis.text, decision.threshold)


def some(records: Sequence[Result]) -> Sequence[Result]:
    """All of them, or eleven if they are too many to read."""
    if len(records) <= _MOST_SHOWN:
        return records
    return [records[round(k)] for k in np.linspace(0, len(records) - 1, 11)]
