"""What a report says in words."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxpost.borrowing.conflict import Conflict
from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.failures import explain
from jaxpost.borrowing.sensitivity_path import SensitivityPath
from jaxpost.borrowing.sweep import Sweep
from jaxpost.estimands.decision import Decision
from jaxpost.estimands.estimand import Parameter
from jaxpost.report.members import NONE, has_weights
from jaxpost.report.results import Result
from jaxpost.report.section import chance, measured, number
from jaxpost.report.tables import describe, lower_bound, percent, share
from jaxpost.rules.walk import Walk
from jaxpost.status import Status

_ENDS = {
    "current": "the current data alone",
    "historical": "the historical data alone",
    "pooled": "the pooled data",
}


def reading(fits: Sequence[DiagnosedFit], r_star: float) -> Iterator[str]:
    """How to read the table of weights."""
    fit = fits[0]
    if any(map(has_weights, fits)):
        total = number(float(sum(map(np.sum, fit.studies.sizes))), 6)
        unit = fit.model.size_unit
        yield f"a0 is history's weight; borrowed is its share of the {total} historical {unit}."
    walk = fit.rule.walk
    center, target = _ends(walk) if walk else (_ENDS["current"], _ENDS["pooled"])
    if not math.isnan(r_star):
        yield f"r is the KL divergence from the posterior of {center}."
        yield f"The path reaches that of {target} at r* = {number(r_star, 7)}."
    others = [x.rule.walk for x in fits[1:]]
    if center != _ENDS["current"] and None in others:
        yield "For the other rules, r is from the posterior of the current data alone."
    if any(other and _ends(other)[0] != center for other in others):
        yield "A radius that has another center is measured from that one."


def extremes(path: SensitivityPath) -> Iterator[str]:
    if path.lack:
        yield path.lack
    elif "historical" in path.walk.names:
        yield "On this path history displaces the current data: full borrowing is history alone."


def rules(fits: Sequence[DiagnosedFit]) -> Iterator[str]:
    """The settings that the tables do not show."""
    return filter(None, (fit.rule.describe() for fit in fits))


def failures(fits: Sequence[DiagnosedFit]) -> Iterator[str]:
    for fit in fits:
        codes = np.asarray(fit.status)
        for code in np.unique(codes[codes != 0]):
            members = np.argwhere(codes == code)
            why = explain(fit, Status(code), tuple(members[0]))
            yield f"{len(members)} of {codes.size} results failed. {why}"


def conflict(current: Conflict, history: Conflict) -> Iterator[str]:
    if current.df == 0:
        yield "No parameter is informed by both the current study and history: none can conflict."
    else:
        question = "Does the current study agree with history?"
        yield _test(question, current, "borrowing may bias the result")
    if history.df > 0:
        question = "Do the historical studies agree with one another?"
        yield _test(question, history, "pooling overstates what they know, in the test above too")


def _test(question: str, test: Conflict, consequence: str) -> str:
    if math.isnan(test.p_value):
        return f"{question} They are too small for a test, or a likelihood has no maximum."
    verdict = (
        f"They differ by more than chance, so {consequence}."
        if test.p_value < 0.05
        else "That shows no conflict, but does not rule one out."
    )
    p = chance(test.p_value)
    return (
        f"{question} Test statistic {number(test.statistic, 3)} on {test.df} df, "
        f"p {'' if p[0] in '<>' else '= '}{p}. {verdict}"
    )


def guarantee(claim: str, records: Sequence[Result], lack: str | None) -> list[str]:
    if lack:
        return ["There is none, because the current data alone have no posterior to compare with."]
    said = [
        f"{describe(x)}: P({claim}) is {chance(x.probability)}. Given how far borrowing moved the "
        f"posterior, the current data alone must give it at least {lower_bound(x.guarantee)}."
        if x.guarantee >= 0
        else f"{describe(x)}: none, as the divergence from no borrowing cannot be computed."
        for x in records
        if x.guarantee is not None
    ]
    general = f"The guarantee is the least that P({claim}) can be without borrowing."
    return [*(said if 0 < len(said) <= 6 else [general]), "It is not a bound on type I error."]


def precision(name: str, records: Sequence[Result], lack: str | None) -> list[str]:
    if lack:
        return [f"It has no measure here, as {name} has no posterior without borrowing."]
    alone = next(x.parameters[name]["sd"] for x in records if x.member is NONE)
    chosen = [x for x in records if not x.member.is_extreme]
    said = []
    for x in chosen if 0 < len(chosen) <= 6 else records[-1:]:
        gain, sd = x.precision_gain[name], x.parameters[name]["sd"]
        change = (
            f"borrowing {'gained' if gain >= 0 else 'cost'} {percent(abs(gain))} in precision"
            if math.isfinite(gain)
            else "the gain in precision has no measure"
        )
        sds = f"{measured(sd, sd)}, against {measured(alone, sd)} without it"
        said.append(f"{describe(x)}: {change}. The sd of {name} is {sds}.")
    if any(x.precision_gain[name] < -0.0005 for x in chosen if x.member.has_weights):
        said.append("Subjects count as borrowed even where they widen the posterior.")
    return said


def tipping(sweep: Sweep, decision: Decision[Parameter], *, tips: bool) -> str:
    claim, threshold = decision.hypothesis, decision.threshold
    if sweep.path is not None:
        center, end = _ends(sweep.path.walk)
        start = f"with {center}"
    else:
        first, end = map(share, sweep.span)
        start = f"where the {sweep.dial.label} is {first}"
    holds = np.ravel(decision.claims(claim.probability(sweep.start.posterior)))[0]
    said = f"the claim P({claim.text}) > {threshold:g} {'holds' if holds else 'fails'} {start}"
    rest = (
        f"changes as shown above on the way to {end}."
        if tips
        else f"all the way to {end}. There is no tipping point."
    )
    return f"{said}, and {rest} {sweep.dial.note or ''}".rstrip()


def error(records: Sequence[Result]) -> str:
    worst = np.nanmax([0, *(x.error for x in records)])
    if worst < 1e-13:
        return "The numerical error is no more than rounding."
    return (
        f"The numerical error is estimated at {number(worst, 1)} or less: of η for a radius, and "
        "otherwise of the means in sds."
    )


def _ends(walk: Walk) -> list[str]:
    return [
        _ENDS[end.name] if end.name else f"a0 = {', '.join(map(number, np.ravel(end.a0)))}"
        for end in (walk.center, walk.target)
    ]
