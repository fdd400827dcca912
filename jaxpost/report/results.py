"""A fit's members as plain records, which tables, JSON and data frames all draw on."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.distance import precision_gain
from jaxpost.borrowing.guarantee import least_probability
from jaxpost.borrowing.tipping import decision_on
from jaxpost.borrowing.treatment import is_main_effect
from jaxpost.estimands.decision import Decision, require_probability
from jaxpost.estimands.estimand import Parameter
from jaxpost.report.members import Member, by_member, members_of

if TYPE_CHECKING:
    import pandas as pd

RATIOS = ("ratio", "ratio_lower", "ratio_upper")


class Request(NamedTuple):
    """What a report is asked about."""

    decision: Decision[Parameter] | None = None
    level: float = 0.95

    @classmethod
    def of(cls, names: Sequence[str], claim: str | None, threshold: float, level: float) -> Self:
        require_probability(threshold, "threshold")
        require_probability(level, "level")
        return cls(None if claim is None else decision_on(names, claim, threshold), level)


class Result(NamedTuple):
    """One posterior. A number that it does not have is NaN, and one not asked for is None."""

    member: Member
    r: float
    eta: float | list[float]
    a0: float | list[float]
    borrowed: float
    error: float
    parameters: dict[str, dict[str, float]]
    precision_gain: dict[str, float]
    probability: float | None = None
    guarantee: float | None = None

    def as_dict(self) -> dict[str, object]:
        left_out = ("member", *("probability", "guarantee") * (self.probability is None))
        numbers = {key: value for key, value in self._asdict().items() if key not in left_out}
        return {"borrowing": self.member.borrowing, "settings": self.member.settings} | numbers


def results(
    fit: BaseFit,
    request: Request,
    *,
    members: Sequence[Member] | None = None,
    sd_alone: np.ndarray | None = None,
    distances: bool = True,
) -> list[Result]:
    """A record for each member.

    Args:
        fit: a batch of posteriors.
        request: the level, and any claim.
        members: their names, if they must be told from those of other fits.
        sd_alone: the sds without borrowing, if they are at hand. That spares a fit.
        distances: whether to work out those that the fit does not hold, and the guarantees.
    """
    f, ratios = fit.posterior, ratio_names(fit)

    def by_parameter(values: ArrayLike) -> list[list[float]]:
        return by_member(fit, values, len(fit.names))

    mean, sd, lower, upper = map(f.layout.ravel, (f.mean, f.sd, *f.interval(request.level)))
    gains = (
        f.layout.ravel(fit.precision_gain)
        if sd_alone is None
        else precision_gain(np.asarray(sd), sd_alone)
    )
    parameters = [
        {name: _estimate(name in ratios, *row) for name, *row in zip(fit.names, *x, strict=True)}
        for x in zip(*map(by_parameter, (mean, sd, lower, upper)), strict=True)
    ]
    columns = [
        members or members_of([fit])[0],
        by_member(fit, fit.r if fit.solution or distances else np.nan),
        *(by_member(fit, x, *np.shape(x)[np.ndim(fit.status) :]) for x in (fit.eta, fit.a0)),
        by_member(fit, fit.borrowed),
        by_member(fit, fit.error),
        parameters,
        [dict(zip(fit.names, row, strict=True)) for row in by_parameter(gains)],
    ]
    if request.decision is not None:
        probability = request.decision.hypothesis.probability(f)
        columns.append(by_member(fit, probability))
        if distances:
            columns.append(by_member(fit, least_probability(probability, fit.distance)))
    return [Result(*row) for row in zip(*columns, strict=True)]


def _estimate(ratio: bool, mean: float, sd: float, lower: float, upper: float) -> dict[str, float]:
    estimate = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    if ratio:
        with np.errstate(over="ignore"):
            ratios = np.exp([mean, lower, upper]).tolist()
        estimate |= zip(RATIOS, ratios, strict=True)
    return estimate


def ratio_names(fit: BaseFit) -> list[str]:
    """The coefficients that compare something, which leaves out baselines and shapes."""
    coding = fit.description.coding
    columns = coding.names if coding and fit.model.ratio else ()
    # Without an intercept, the levels of a category are each a baseline.
    baseline = "Intercept" if "Intercept" in columns else r"[^:]*\[(?!T\.)[^:]*\]"
    return [name for name in columns if not re.fullmatch(baseline, name)]


def effects(fit: BaseFit) -> list[str]:
    """The parameters most worth plotting: a regression's slopes, the treatment's first, or all."""
    if (coding := fit.description.coding) is None:
        return list(fit.names)
    slopes = [name for name in coding.names if name != "Intercept"]
    slopes.sort(key=lambda name: not any(is_main_effect(name, x) for x in coding.treatments))
    return slopes or list(fit.names)


def as_frame(records: Sequence[Result]) -> "pd.DataFrame":
    """A row for each record and parameter. A list of studies has a column of a0 for each."""
    import pandas as pd

    rows = []
    for record in records:
        own = record.as_dict()
        if isinstance(record.eta, list):
            del own["eta"]
        for name in record.member.differs_in:
            own[f"rule {name}" if name in own else name] = record.member.settings[name]
        shared: dict[str, object] = {}
        for key, value in own.items():
            if isinstance(value, list):
                shared |= {f"{key}[{k}]": x for k, x in enumerate(value, 1)}
            elif not isinstance(value, dict):
                shared[key] = value
        rows += [
            shared | {"parameter": name} | x | {"precision_gain": record.precision_gain[name]}
            for name, x in record.parameters.items()
        ]
    return pd.DataFrame(rows)
