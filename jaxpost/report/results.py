"""A fit's members as plain records, which tables, JSON and data frames all draw on."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.distance import precision_gain
from jaxpost.borrowing.guarantee import least_probability
from jaxpost.borrowing.treatment import is_main_effect
from jaxpost.estimands.hypothesis import Hypothesis

if TYPE_CHECKING:
    import pandas as pd

RATIOS = ("ratio", "ratio_lower", "ratio_upper")


class Result(NamedTuple):
    """One posterior. `borrowing` is "none", "full", or the name of the rule that chose it."""

    borrowing: str
    r: float
    eta: Any
    a0: Any
    borrowed: float
    error: float
    parameters: dict[str, dict[str, float]]
    precision_gain: dict[str, float]
    probability: float | None = None
    guarantee: float | None = None

    def against(self, alone: "Result | None") -> "Result":
        """With the precision that it has gained over the result without borrowing."""
        if alone is None:
            return self
        sds = (np.array([x["sd"] for x in y.parameters.values()]) for y in (self, alone))
        gains = zip(self.parameters, precision_gain(*sds).tolist(), strict=True)
        return self._replace(precision_gain=dict(gains))

    def as_dict(self) -> dict[str, Any]:
        unasked = ("probability", "guarantee") if self.probability is None else ()
        return {key: value for key, value in self._asdict().items() if key not in unasked}


def results(
    fit: DiagnosedFit, level: float, hypothesis: Hypothesis | None = None, *, distances: bool = True
) -> list[Result]:
    """A record for each member. Without `distances`, those that would cost work are left out."""
    f, shape, size = fit.posterior, np.shape(fit.status), len(fit.names)

    def flat(values: Any, *event: int) -> list[Any]:
        return np.broadcast_to(values, shape + event).reshape(-1, *event).tolist()

    summaries = map(f.layout.ravel, (f.mean, f.sd, *f.interval(level)))
    estimates = zip(*(flat(x, size) for x in summaries), strict=True)
    ratios = ratio_names(fit)
    parameters = [
        {name: _estimate(name in ratios, *row) for name, *row in zip(fit.names, *x, strict=True)}
        for x in estimates
    ]
    columns = [
        flat(fit.r if fit.solution else fit.distance if distances else np.nan),
        *(flat(x, *np.shape(x)[len(shape) :]) for x in (fit.eta, fit.a0)),
        flat(fit.borrowed),
        flat(fit.error),
        parameters,
        [dict.fromkeys(fit.names, np.nan)] * len(parameters),
    ]
    if hypothesis is not None:
        probability = hypothesis.probability(f)
        columns.append(flat(probability))
        if distances:
            columns.append(flat(least_probability(probability, fit.distance)))
    return [Result(fit.rule.label, *row) for row in zip(*columns, strict=True)]


def _estimate(ratio: bool, mean: float, sd: float, lower: float, upper: float) -> dict[str, float]:
    estimate = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    if ratio:
        with np.errstate(over="ignore"):
            ratios = np.exp([mean, lower, upper]).tolist()
        estimate |= zip(RATIOS, ratios, strict=True)
    return estimate


def ratio_kind(fit: DiagnosedFit) -> str | None:
    """What the exponential of a coefficient is called, if anything."""
    return getattr(getattr(fit.model, "glm", None), "ratio", None)


def ratio_names(fit: DiagnosedFit) -> list[str]:
    """The coefficients that compare something, which leaves out baselines and shapes."""
    columns = fit.description.coding.names if ratio_kind(fit) else ()
    # Without an intercept, the levels of a category are each a baseline.
    baseline = "Intercept" if "Intercept" in columns else r"[^:]*\[(?!T\.)[^:]*\]"
    return [name for name in columns if not re.fullmatch(baseline, name)]


def effects(fit: DiagnosedFit) -> list[str]:
    """The parameters most worth plotting: a regression's slopes, the treatment's first, or all."""
    columns = getattr(fit.description.coding, "names", ())
    slopes = [name for name in columns if name != "Intercept"]
    treatments = getattr(fit.description.coding, "treatments", ())
    slopes.sort(key=lambda name: not any(is_main_effect(name, x) for x in treatments))
    return slopes or list(fit.names)


def as_frame(records: Sequence[Result]) -> "pd.DataFrame":
    """A row for each record and parameter. A list of studies has a column of a0 for each."""
    import pandas as pd

    rows = []
    for record in records:
        shared: dict[str, Any] = {}
        for key, value in record.as_dict().items():
            if isinstance(value, list):
                shared |= {f"{key}[{k}]": x for k, x in enumerate(value, 1) if key == "a0"}
            elif not isinstance(value, dict):
                shared[key] = value
        rows += [
            shared | {"parameter": name} | x | {"precision_gain": record.precision_gain[name]}
            for name, x in record.parameters.items()
        ]
    return pd.DataFrame(rows)
