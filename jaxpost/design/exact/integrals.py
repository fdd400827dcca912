"""Operating characteristics of means, by quadrature over the mean of the arm that borrows.

A rule has kinks, as where a radius stops binding, so panels split until they resolve them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import special

from jaxpost.densities.mixture import Mixture
from jaxpost.densities.normal import Normal
from jaxpost.design.exact.arms import Mean, Posteriors, Truth, in_chunks
from jaxpost.design.exact.sums import Exceeds, average, in_blocks
from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import entry

_POINTS = chebyshev.chebpts2(17)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, 16))
_WEIGHTS = np.diff(chebyshev.chebval([-1, 1], chebyshev.chebint(_TO_SERIES)))[:, 0]
_REACH, _TOLERANCE, _MAX_SPLITS, _MAX_PANELS = 7.0, 5e-8, 12, 20_000


class _Panels(NamedTuple):
    """Functions of the outcome, at Chebyshev points."""

    points: np.ndarray
    values: np.ndarray
    """Shape (function, panel, point)."""

    def mass(self, arm: Mean, truth: Truth) -> np.ndarray:
        """Quadrature weights, with shape (truth, node)."""
        mean, sd = (x[:, None] for x in arm.sampling(truth))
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


def tabulate(arms: Sequence[Mean], span: Sequence[Truth], margin: float) -> Exceeds:
    """As `sums.tabulate`. Here the panels depend on the level, and so nothing is shared."""
    return functools.partial(_exceeds, arms, margin)


def _exceeds(
    arms: Sequence[Mean], margin: float, truths: Sequence[Truth], levels: Sequence[float]
) -> np.ndarray:
    if len(arms) == 1:
        return np.array([_one_arm(arms[0], truths[0], margin, level) for level in levels])
    control, treatment = arms
    # The treatment arm's posterior is a normal of fixed sd, whose mean is linear in the outcome.
    origin = treatment.sampling(truths[1])[0].mean()
    found = treatment.posteriors(origin + np.array([0.0, treatment.se()]))
    sd, slope = found.second[0, 0], (found.second[0, 0] / treatment.likelihood_sd()) ** 2

    def needed(outcomes: np.ndarray) -> np.ndarray:
        """The treatment mean that reaches each level, in standard errors from the origin."""
        posteriors = control.posteriors(outcomes)
        means = np.array([_quantile(posteriors, sd, level) for level in levels]) + margin
        return (means - found.mean[0]) / (slope * treatment.se())

    panels = _resolve(needed, control, truths[0], max_rise=5.0)
    boundaries = origin + treatment.se() * panels.values.reshape(len(levels), 1, -1)

    def total(truths: Sequence[Truth]) -> np.ndarray:
        mean, spread = (x[:, None] for x in treatment.sampling(truths[1]))
        mass = panels.mass(control, truths[0])
        z, likely = (mean - boundaries) / spread, mass > 0
        z[:, likely] = special.ndtr(z[:, likely])  # With `where=`, SciPy 1.17 corrupts memory.
        return np.vecdot(mass, z)

    return in_blocks(total, list(truths), boundaries.size)


def moments(arm: Mean, values: np.ndarray) -> np.ndarray:
    """As `sums.moments`."""
    subjects = sum(arm.studies.sizes) + 1.0

    def summaries(outcomes: np.ndarray) -> np.ndarray:
        found = arm.posteriors(outcomes)
        return np.array([found.mean / arm.se(), found.borrowed / subjects])

    panels = _resolve(summaries, arm, values)
    mean, borrowed = panels.values.reshape(2, -1)
    return in_blocks(
        lambda x: average(panels.mass(arm, x), mean * arm.se(), borrowed * subjects, x),
        values,
        len(mean),
    )


def _one_arm(arm: Mean, truth: Truth, margin: float, level: float) -> np.ndarray:
    def excess(outcomes: np.ndarray) -> np.ndarray:
        return (_quantile(arm.posteriors(outcomes), 0.0, 1 - level)[None] - margin) / arm.se()

    starts, ends = _resolve(excess, arm, truth, pointwise=True).positive(0)

    def total(truth: Truth) -> np.ndarray:
        mean, sd = (x[:, None] for x in arm.sampling(truth))
        return (special.ndtr((ends - mean) / sd) - special.ndtr((starts - mean) / sd)).sum(1)

    return in_blocks(total, truth, len(starts) + 1)


def _quantile(posteriors: Posteriors, noise: float, level: float) -> np.ndarray:
    """Of each posterior plus independent normal noise of the given sd."""
    parts = posteriors.weights, posteriors.first, np.hypot(posteriors.second, noise)
    if posteriors.weights.shape[1] == 1:
        return (parts[1] + parts[2] * special.ndtri(level))[:, 0]
    return in_chunks(lambda chunk: _mixture_quantile(chunk, level), parts)


@entry
def _mixture_quantile(parts: Sequence[Array], level: float) -> Array:
    weights, means, sds = parts
    return Mixture(weights, Normal(means, sds))._quantile(jnp.full(1, level))[:, 0]


def _resolve(
    fn: Callable[[np.ndarray], np.ndarray],
    arm: Mean,
    truth: Truth,
    *,
    max_rise: float = np.inf,
    pointwise: bool = False,
) -> _Panels:
    """`fn`, in units where 1 matters, wherever the outcome is likely under some truth.

    Unless its values are wanted `pointwise`, a panel's error counts in proportion to its width.
    """
    mean, sd = arm.sampling(truth)
    width = 2.5 * arm.se()
    ends = np.unique(np.floor([(mean - _REACH * sd) / width, (mean + _REACH * sd) / width]), axis=1)
    _refuse_beyond(np.max(ends[1] - ends[0]))
    left = np.unique(np.concatenate([np.arange(a, b + 1) for a, b in ends.T])) * width
    done: list[_Panels] = []
    for splits in range(_MAX_SPLITS + 1):
        _refuse_beyond(len(left))
        points = left[:, None] + width * (_POINTS + 1) / 2
        values = fn(points.ravel()).reshape(-1, *points.shape)
        tail = np.abs(values @ _TO_SERIES[-2:].T).max(-1)
        rounding = 1e-14 * (np.abs(values).max(-1) + np.abs(left) / arm.se())
        allowed = _TOLERANCE * (1 if pointwise else 4**splits) + rounding
        resolved = ((tail < allowed) & (np.ptp(values, -1) < max_rise)).all(0)
        # The narrowest panels hold too little probability to matter, even across a jump.
        resolved |= splits == _MAX_SPLITS
        done.append(_Panels(points[resolved], values[:, resolved]))
        width /= 4
        left = (left[~resolved, None] + width * np.arange(4)).ravel()
        if not len(left):
            break
    return _Panels(*(np.concatenate(parts, -2) for parts in zip(*done, strict=True)))


def _refuse_beyond(panels: float) -> None:
    if panels > _MAX_PANELS:
        raise JaxpostError(
            f"The quadrature needs more than {_MAX_PANELS:,} panels. Ask for fewer true values at "
            "once, or give a narrower sampling prior."
        )
