"""Operating characteristics of means, by quadrature over the mean of the arm that borrows.

A rule has kinks, as where a radius stops binding, so panels split until they resolve them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from jaxpost.design.exact.arms import Arm
from jaxpost.design.exact.sums import Exceeds, average, over_truths
from jaxpost.errors import JaxpostError
from jaxpost.estimands.two_arms import mean_needed
from jaxpost.models.sampling import MeanSampling, Truth
from jaxpost.numerics.chebyshev import lobatto

_POINTS, _TO_SERIES = lobatto(16)
_WEIGHTS = np.diff(chebyshev.chebval([-1, 1], chebyshev.chebint(_TO_SERIES)))[:, 0]
_REACH, _TOLERANCE, _MAX_SPLITS, _MAX_PANELS = 7.0, 5e-8, 12, 20_000


class _Panels(NamedTuple):
    """Functions of the outcome, at Chebyshev points."""

    points: np.ndarray
    values: np.ndarray
    """Shape (function, panel, point)."""

    def mass(self, sampling: MeanSampling, truth: Truth) -> np.ndarray:
        """Quadrature weights, with shape (truth, node)."""
        mean, sd = (x[:, None] for x in sampling.mean_and_sd(truth))
        weights = np.outer(self.points[:, -1] - self.points[:, 0], _WEIGHTS).ravel()
        z = (self.points.ravel() - mean) / sd
        mass = np.exp(-0.5 * z**2, out=np.zeros_like(z), where=np.abs(z) < _REACH + 1)
        mass *= weights
        mass *= 1 / mass.sum(1, keepdims=True)
        return mass

    def positive(self, function: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and ends of the stretches on which a function is positive."""
        pieces = []
        for (left, right), values in zip(
            self.points[:, [0, -1]], self.values[function], strict=True
        ):
            series = _TO_SERIES @ values
            cuts = np.array([-1.0, 1.0])
            if np.abs(series[1:]).sum() >= abs(series[0]):
                roots = chebyshev.chebroots(chebyshev.chebtrim(series, 1e-12))
                cuts = np.unique(np.append(cuts, np.clip(roots.real, -1, 1)))
            inside = chebyshev.chebval((cuts[1:] + cuts[:-1]) / 2, series) > 0
            cuts = left + (right - left) * (cuts + 1) / 2
            pieces.append(np.stack([cuts[:-1][inside], cuts[1:][inside]]))
        starts, ends = np.hstack(pieces)
        return starts, ends


def tabulate(arms: Sequence[Arm[MeanSampling]], span: Sequence[Truth], margin: float) -> Exceeds:
    """As `sums.tabulate`. Here the panels depend on the level, and so nothing is shared."""
    return functools.partial(_exceeds, arms, margin)


def _exceeds(
    arms: Sequence[Arm[MeanSampling]],
    margin: float,
    truths: Sequence[Truth],
    levels: Sequence[float],
) -> np.ndarray:
    if len(arms) == 1:
        return np.array([_one_arm(arms[0], truths[0], margin, level) for level in levels])
    control, treatment = arms
    # The treatment arm's posterior is a normal of fixed sd, whose mean is linear in the outcome.
    origin = treatment.sampling.mean_and_sd(truths[1])[0].mean()
    found = treatment.posteriors(origin + np.array([0.0, treatment.sampling.se()]))
    sd = float(found.density.second[0, 0])
    slope = (sd / treatment.sampling.assumed_se) ** 2

    def needed(outcomes: np.ndarray) -> np.ndarray:
        """The treatment mean that reaches each level, in standard errors from the origin."""
        posteriors = control.posteriors(outcomes).density
        means = np.array([mean_needed(posteriors, sd, margin, level) for level in levels])
        return (means - found.mean[0]) / (slope * treatment.sampling.se())

    panels = _resolve(needed, control, truths[0], max_rise=5.0)
    boundaries = origin + treatment.sampling.se() * panels.values.reshape(len(levels), 1, -1)

    def total(truths: Sequence[Truth]) -> np.ndarray:
        mean, spread = (x[:, None] for x in treatment.sampling.mean_and_sd(truths[1]))
        mass = panels.mass(control.sampling, truths[0])
        z, likely = (mean - boundaries) / spread, mass > 0
        z[:, likely] = special.ndtr(z[:, likely])  # With `where=`, SciPy 1.17 corrupts memory.
        return np.vecdot(mass, z)

    return over_truths(total, list(truths), cost=boundaries.size)


def moments(arm: Arm[MeanSampling], values: np.ndarray) -> np.ndarray:
    """As `sums.moments`."""
    subjects = sum(arm.studies.sizes) + 1.0

    def summaries(outcomes: np.ndarray) -> np.ndarray:
        found = arm.posteriors(outcomes)
        return np.array([found.mean / arm.sampling.se(), found.borrowed / subjects])

    panels = _resolve(summaries, arm, values)
    mean, borrowed = panels.values.reshape(2, -1)
    return over_truths(
        lambda x: average(
            panels.mass(arm.sampling, x), mean * arm.sampling.se(), borrowed * subjects, x
        ),
        values,
        cost=len(mean),
    )


def _one_arm(arm: Arm[MeanSampling], truth: Truth, margin: float, level: float) -> np.ndarray:
    def excess(outcomes: np.ndarray) -> np.ndarray:
        """How far the posterior's quantile is above the margin."""
        density = arm.posteriors(outcomes).density
        return mean_needed(density, 0.0, -margin, 1 - level)[None] / arm.sampling.se()

    starts, ends = _resolve(excess, arm, truth, pointwise=True).positive(0)

    def total(truth: Truth) -> np.ndarray:
        mean, sd = (x[:, None] for x in arm.sampling.mean_and_sd(truth))
        return (special.ndtr((ends - mean) / sd) - special.ndtr((starts - mean) / sd)).sum(1)

    return over_truths(total, truth, cost=len(starts) + 1)


def _resolve(
    fn: Callable[[np.ndarray], np.ndarray],
    arm: Arm[MeanSampling],
    truth: Truth,
    *,
    max_rise: float = np.inf,
    pointwise: bool = False,
) -> _Panels:
    """`fn`, in units where 1 matters, wherever the outcome is likely under some truth.

    Unless its values are wanted `pointwise`, a panel's error counts in proportion to its width.
    """
    mean, sd = arm.sampling.mean_and_sd(truth)
    width = 2.5 * arm.sampling.se()
    ends = np.floor([(mean - _REACH * sd) / width, (mean + _REACH * sd) / width])
    _refuse_beyond(np.max(ends[1] - ends[0]))
    spans = set(zip(*ends.tolist(), strict=True))
    left = np.unique(np.concatenate([np.arange(a, b + 1) for a, b in spans])) * width
    done: list[_Panels] = []
    for splits in range(_MAX_SPLITS + 1):
        _refuse_beyond(len(left))
        points = left[:, None] + width * _POINTS
        values = fn(points.ravel()).reshape(-1, *points.shape)
        tail = np.abs(values @ _TO_SERIES[-2:].T).max(-1)
        rounding = 1e-14 * (np.abs(values).max(-1) + np.abs(left) / arm.sampling.se())
        allowed = _TOLERANCE * (1 if pointwise else 4**splits) + rounding
        # A rule without weights borrows NaN subjects, in which there is nothing to resolve.
        resolved = ((tail < allowed) & (np.ptp(values, -1) < max_rise) | np.isnan(tail)).all(0)
        if not arm.rule.continuous:
            # A jump there and back could hide between two points. Tests make such windows around
            # history's estimates.
            beside = np.abs(left[:, None] + width / 2 - _estimates(arm)) <= width
            resolved &= (splits > 0) & ~beside.any(1)
        # The narrowest panels hold too little probability to matter, even across a jump.
        resolved |= splits == _MAX_SPLITS
        done.append(_Panels(points[resolved], values[:, resolved]))
        width /= 4
        left = (left[~resolved, None] + width * np.arange(4)).ravel()
        if not len(left):
            break
    return _Panels(*(np.concatenate(parts, -2) for parts in zip(*done, strict=True)))


def _estimates(arm: Arm[MeanSampling]) -> np.ndarray:
    """Each historical study's, and their pool's."""
    totals, sizes = arm.history()
    with np.errstate(invalid="ignore"):
        return np.append(totals / sizes, totals.sum() / sizes.sum())


def _refuse_beyond(panels: float) -> None:
    if panels > _MAX_PANELS:
        raise JaxpostError(
            f"The quadrature needs more than {_MAX_PANELS:,} panels. Ask for fewer true values at "
            "once, or give a narrower sampling prior."
        )
