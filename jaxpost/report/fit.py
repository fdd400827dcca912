"""The report of a fit: the answer, and how much it depends on history."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.errors import JaxpostError
from jaxpost.estimands.decision import Decision
from jaxpost.estimands.estimand import Parameter
from jaxpost.models.model import StudyData
from jaxpost.report import files, sentences, tables
from jaxpost.report.members import has_weights, rule_names
from jaxpost.report.provenance import provenance
from jaxpost.report.results import Request, Result, as_frame, effects, results
from jaxpost.report.section import Section
from jaxpost.report.side_by_side import SideBySide, some

if TYPE_CHECKING:
    import pandas as pd


class Report(SideBySide):
    """Made by `Fit.report`. Print it, or export it.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15}, {"estimate": -0.3, "se": 0.2}
        >>> report = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Fixed(0.5)).report()
        >>> print(report.to_frame()[["borrowing", "mean"]].round(2))
          borrowing  mean
        0      none -0.30
        1     fixed -0.35
        2      full -0.36
        >>> report.to_dict()["results"][0]["a0"]
        0.5
        >>> report.sections()[0].title
        'Estimate model'
        >>> report.to_html()[:15]
        '<!doctype html>'
        >>> report.save("fit.csv")
    """

    def to_frame(self) -> "pd.DataFrame":
        """The results as a tidy table.

        Returns:
            A row for each parameter under no, the chosen and full borrowing.
        """
        return as_frame(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """The results and diagnostics in JSON's own types.

        Returns:
            What `jaxpost fit --json` prints. A number that is infinite or does not exist is None.
        """
        none, full = self.extremes
        record: dict[str, object] = {
            "r_star": self.r_star,
            "results": [x.as_dict() for x in self.chosen],
            "no_borrowing": none and none.as_dict(),
            "full_borrowing": full.as_dict(),
            "conflict": self.fit.conflict._asdict(),
            "history_conflict": self.fit.history_conflict._asdict(),
            "level": self.request.level,
            "ratio": self.fit.model.ratio,
            "notes": [*sentences.extremes(self._path)],
            "assumptions": self.fit.assumptions,
        }
        if (decision := self.request.decision) is not None:
            record |= {"hypothesis": decision.hypothesis.text, "threshold": decision.threshold}
            first, *others = (
                [
                    {"borrowing": fit.rule.label} | x._asdict() | {"rule": repr(x.rule)}
                    for x in self._tipping_of(fit)
                ]
                for fit in self.fits
            )
            record["tipping_points"] = first
            record["compared_tipping_points"] = [x for points in others for x in points]
        return {key: files.plain(value) for key, value in record.items()}

    def sections(self) -> list[Section]:
        """What is printed.

        Returns:
            The titles, tables and notes, as plain text.
        """
        fit, rows, lack, decision = self.fit, self.shown, self._path.lack, self.request.decision
        claim = decision.hypothesis.text if decision else None
        notes = [*sentences.reading(self.fits, self.r_star), *sentences.extremes(self._path)]
        if any(x.r > self.r_star for x in rows if x.member.known_by == "r"):
            notes.append("A radius above r* sets no limit, so its result is the end of the path.")
        notes += _omissions(self.fits, len(rows), len(self.rows))
        table = tables.weights_table(rows, claim, weighted=any(map(has_weights, self.fits)))
        subject = decision.hypothesis.estimand.name if decision else effects(fit)[0]
        conflicts = [*sentences.conflict(fit.conflict, fit.history_conflict)]
        found = [
            Section(fit.model.title, table, notes),
            _estimates(fit, rows, self.request.level),
            Section("Precision", notes=sentences.precision(subject, rows, lack)),
            Section("Conflict between the studies", notes=conflicts),
        ]
        if decision is not None:
            promises = sentences.guarantee(decision.hypothesis.text, rows, lack)
            found += [Section("Guarantee", notes=promises), self._tipping(decision)]
        notes = [*fit.assumptions, *sentences.rules(self.fits), sentences.error(self.rows)]
        return [*found, Section("Assumptions and numerical error", notes=notes)]

    def _tipping(self, decision: Decision[Parameter]) -> Section:
        found, notes = [], []
        for name, fit in zip(rule_names(self.fits), self.fits, strict=True):
            points = self._tipping_of(fit)
            found += [(name * (len(self.fits) > 1), fit._sweep.dial, x) for x in points]
            notes.append(f"{name}: {sentences.tipping(fit._sweep, decision, tips=bool(points))}")
        return Section("Tipping points", tables.tipping_table(found) if found else None, notes)

    def to_html(self, data: StudyData = None, origin: Section | None = None) -> str:
        """The tables, the notes and the plots on one page.

        Args:
            data: a regression's current table, to show fitted curves too.
            origin: the last section, on how to reproduce the page. By default it lists versions.

        Returns:
            HTML that needs no other file.
        """
        from jaxpost.report import gallery, page

        sections = [*self.sections(), gallery.section(self, data), origin or provenance()]
        return page.page("Borrowing from historical data", sections)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, whole or not at all.

        Args:
            path: its name, which ends in `.html`, `.csv` or `.json`.
        """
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
    request = Request()
    shown = some(records := results(fit, request, distances=False))
    table = tables.weights_table(shown, weighted=has_weights(fit))
    return [
        Section(fit.model.title, table, _omissions([fit], len(shown), len(records))),
        _estimates(fit, shown, request.level),
        Section("Assumptions", notes=[*fit.assumptions, *sentences.rules([fit])]),
    ]


def _estimates(fit: DiagnosedFit, records: Sequence[Result], level: float) -> Section:
    ratio = fit.model.ratio
    table = tables.estimates_table(records, level, ratio)
    notes = [f"Each {ratio} is exp(mean), with its interval."] if ratio in table else []
    if "precision" in table:
        notes.append("Precision is the change in 1 / sd² from no borrowing.")
    return Section("Posterior means and equal-tailed intervals", table, notes)


def _omissions(fits: Sequence[DiagnosedFit], shown: int, total: int) -> list[str]:
    part = [f"These are {shown} of {total:,} results."] if shown < total else []
    return [*part, *sentences.failures(fits)]
