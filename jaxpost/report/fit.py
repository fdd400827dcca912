"""The report of a fit: the answer, and how much it depends on history."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.sensitivity_path import require_one_data_set
from jaxpost.borrowing.tipping import TippingPoint
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import require_probability
from jaxpost.estimands.hypothesis import Hypothesis, parse
from jaxpost.report import files, sentences, tables
from jaxpost.report.provenance import provenance
from jaxpost.report.results import (
    Result,
    as_frame,
    effects,
    ratio_kind,
    results,
)
from jaxpost.report.section import Section

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHOWN = 25


class Request(NamedTuple):
    """What a report is asked about."""

    hypothesis: Hypothesis | None
    threshold: float
    level: float

    @classmethod
    def of(
        cls, names: Sequence[str], claim: str | None, threshold: float, level: float
    ) -> "Request":
        require_probability(threshold, "threshold")
        require_probability(level, "level")
        return cls(None if claim is None else parse(claim, names), threshold, level)


class Report:
    """Made by `Fit.report`. Its parts are computed when they are first shown.

    Args:
        fits: of one model and data set. The first one gives the extremes and the plots.
        lead: how many of the first fit's members were added only to spare a compilation.
    """

    def __init__(self, fits: Sequence[DiagnosedFit], request: Request, lead: int = 0) -> None:
        require_one_data_set(fits[0])
        self.fits, self.fit, self.lead = fits, fits[0], lead
        self.hypothesis, self.threshold, self.level = request

    @functools.cached_property
    def _plain(self) -> list[list[Result]]:
        return [results(fit, self.level, self.hypothesis) for fit in self.fits]

    @functools.cached_property
    def _members(self) -> list[list[Result]]:
        return [[x.against(self.extremes[0]) for x in records] for records in self._plain]

    @property
    def chosen(self) -> list[Result]:
        """The results that the rules chose, in order."""
        return [record for records in self._members for record in records][self.lead :]

    @functools.cached_property
    def extremes(self) -> tuple[Result | None, Result]:
        """The results without borrowing, if there is one, and with full borrowing."""
        path = self.fit._paths.between_extremes
        own = {x.eta: x for x in reversed(self._plain[0])} if path.fit is self.fit else {}
        if not {0, 1} <= own.keys():
            ends = path.at(np.array([1.0, 0.0])) if path.fit is self.fit else path.fit
            records = results(ends, self.level, self.hypothesis, distances=False)
            own = dict(zip((1, 0), records, strict=True))
        none, full = (own[0], own[1]) if path.walk.names[1] == "current" else (own[1], own[0])
        if path.lack or (self.fit.solution and path.fit is not self.fit):
            # Their radii would be measured along another path than the fit's.
            none, full = (x._replace(r=math.nan, eta=math.nan) for x in (none, full))
        none = none._replace(borrowing="none", guarantee=None)
        full = full._replace(borrowing="full", r=np.minimum(full.r, self._reach), guarantee=None)
        if path.lack:
            return None, full
        return none._replace(r=np.minimum(none.r, self._reach)).against(none), full.against(none)

    @property
    def _reach(self) -> float:
        """r* of the path that joins the extremes."""
        path = self.fit._paths.between_extremes
        return math.nan if path.lack else float(np.max(path.fit.r_star))

    @property
    def r_star(self) -> float:
        return float(np.max(self.fit.r_star)) if self.fit.solution else self._reach

    @property
    def rows(self) -> list[Result]:
        """No, the chosen and full borrowing, with nothing twice."""
        none, full = self.extremes
        same = [x.parameters for x in (none, full) if x is not None]
        between = [
            x
            for records in (self._members[0][self.lead :], *self._members[1:])
            for x in sorted(records, key=lambda x: x.borrowed)
            if not any(x.parameters is parameters for parameters in same)
        ]
        return [x for x in (none, *between, full) if x is not None]

    @property
    def shown(self) -> Sequence[Result]:
        """`rows`, or of a long sweep a few."""
        return _some(self.rows)

    @property
    def tipping_points(self) -> list[TippingPoint]:
        """Those of the first rule."""
        return self._tipping_of(self.fit)

    def _tipping_of(self, fit: DiagnosedFit) -> list[TippingPoint]:
        claim = self.hypothesis
        return [] if claim is None else fit.tipping_points(claim.text, self.threshold)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each parameter under no, the chosen and full borrowing."""
        return as_frame(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """What `jaxpost fit --json` prints."""
        none, full = self.extremes
        record = {
            "r_star": self.r_star,
            "results": [x.as_dict() for x in self.chosen],
            "no_borrowing": none and none.as_dict(),
            "full_borrowing": full.as_dict(),
            "conflict": self.fit.conflict._asdict(),
            "history_conflict": self.fit.history_conflict._asdict(),
            "level": self.level,
            "ratio": ratio_kind(self.fit),
            "notes": [*sentences.extremes(self.fit._paths.between_extremes)],
            "assumptions": self.fit.assumptions,
        }
        if self.hypothesis is not None:
            record |= {"hypothesis": self.hypothesis.text, "threshold": self.threshold}
            first, *others = (
                [
                    {"borrowing": fit.rule.label} | x._asdict() | {"rule": repr(x.rule)}
                    for x in self._tipping_of(fit)
                ]
                for fit in self.fits
            )
            record["tipping_points"] = first
            record["compared_tipping_points"] = [x for points in others for x in points]
        return files.plain(record)

    def sections(self) -> list[Section]:
        fit, rows = self.fit, self.shown
        claim = self.hypothesis and self.hypothesis.text
        path = fit._paths.between_extremes
        notes = [*sentences.reading(self.fits, self.r_star), *sentences.extremes(path)]
        if any(x.r > self.r_star for x in rows if x.borrowing == "radius"):
            notes.append("A radius above r* sets no limit, so its result is the end of the path.")
        notes += _omissions(self.fits, len(rows), len(self.rows))
        subject = fit.names[self.hypothesis.estimand.index] if self.hypothesis else effects(fit)[0]
        conflicts = [*sentences.conflict(fit.conflict, fit.history_conflict)]
        found = [
            Section(fit.model.title, tables.weights_table(rows, claim), notes),
            _estimates(fit, rows, self.level),
            Section("Precision", notes=sentences.precision(subject, rows, path.lack)),
            Section("Conflict between the studies", notes=conflicts),
        ]
        if claim is not None:
            promises = sentences.guarantee(claim, rows, path.lack)
            found += [Section("Guarantee", notes=promises), self._tipping()]
        notes = [*fit.assumptions, *sentences.rules(self.fits), sentences.error(self.rows)]
        return [*found, Section("Assumptions and numerical error", notes=notes)]

    def _tipping(self) -> Section:
        assert self.hypothesis is not None
        found = [(fit, x) for fit in self.fits for x in self._tipping_of(fit)]
        notes = [
            sentences.tipping(x._sweep, self.hypothesis, self.threshold, len(self._tipping_of(x)))
            for x in self.fits
        ]
        table = tables.tipping_table(found, len(self.fits) > 1) if found else None
        return Section("Tipping points", table, notes)

    def to_html(self, data: Any = None, origin: Section | None = None) -> str:
        """One self-contained page. Given the current `data`, it shows fitted curves too."""
        from jaxpost.report import gallery, page

        sections = [*self.sections(), gallery.section(self, data), origin or provenance()]
        return page.page("Borrowing from historical data", sections)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.html`, `.csv` or `.json` file, whole or not at all."""
        writers = {
            ".html": self.to_html,
            ".csv": lambda: files.as_csv(self.to_frame()),
            ".json": lambda: files.as_json(self.to_dict()),
        }
        if (writer := writers.get(Path(path).suffix.lower())) is None:
            raise JaxpostError(f"{path}: end the name in {', '.join(writers)}.")
        files.write(path, writer())

    def __repr__(self) -> str:
        from jaxpost.report.terminal import as_text

        return as_text(self.sections())

    def _repr_html_(self) -> str:
        from jaxpost.report.page import fragment

        return fragment(self.sections())


def overview(fit: DiagnosedFit) -> list[Section]:
    """What a fit can say of itself without a path."""
    records = results(fit, 0.95, distances=False)
    gains = np.reshape(fit.posterior.layout.ravel(fit.precision_gain), (-1, len(fit.names)))
    records = [
        x._replace(precision_gain=dict(zip(fit.names, row, strict=True)))
        for x, row in zip(records, gains.tolist(), strict=True)
    ]
    shown = _some(records)
    return [
        Section(
            fit.model.title,
            tables.weights_table(shown),
            _omissions([fit], len(shown), len(records)),
        ),
        _estimates(fit, shown, 0.95),
        Section("Assumptions", notes=[*fit.assumptions, *sentences.rules([fit])]),
    ]


def _estimates(fit: DiagnosedFit, records: Sequence[Result], level: float) -> Section:
    kind = ratio_kind(fit)
    table = tables.estimates_table(records, level, kind)
    notes = [f"Each {kind} is exp(mean), with its interval."] if kind in table else []
    if "precision" in table:
        notes.append("Precision is the change in 1 / sd² from no borrowing.")
    return Section("Posterior means and equal-tailed intervals", table, notes)


def _some(records: Sequence[Result]) -> Sequence[Result]:
    if len(records) <= _MOST_SHOWN:
        return records
    return [records[round(k)] for k in np.linspace(0, len(records) - 1, 11)]


def _omissions(fits: Sequence[DiagnosedFit], shown: int, total: int) -> list[str]:
    some = [f"These are {shown} of {total:,} results."] if shown < total else []
    return [*some, *sentences.failures(fits)]
