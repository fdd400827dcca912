"""Whether the studies agree: a likelihood-ratio test of one parameter against one for each.

It uses the likelihoods alone, so it does not depend on the prior or the rule, and it exists where
a study has no proper posterior, as when history holds only controls.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpost.arrays import xp
from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import NormalKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive import Adaptive
from jaxpost.models.glm import RowLikelihood
from jaxpost.numerics.batching import take
from jaxpost.numerics.boundary import run_on_host

_MAX_STEPS = 200


class Conflict(NamedTuple):
    """A small `p_value` says that the studies differ by more than chance.

    Attributes:
        statistic: twice the log-likelihood gained by giving each study its own parameters, to be
            held against χ². With an unknown σ it is Chow's F times `df`, and the test is exact.
        df: how many parameters that adds. If none, the studies cannot conflict: `p_value` is NaN.
    """

    statistic: float
    df: int
    p_value: float


def conflict(likelihoods: Sequence[Any], start: np.ndarray) -> Conflict:
    """`start` is a plausible parameter. A regression's shape parameter stays at its value."""
    from scipy import special  # It is slow to load, and `borrow` does not need it.

    *own, (height, rank) = run_on_host(
        lambda: [_peak(x, start) for x in (*zip(likelihoods), likelihoods)]
    )
    heights, ranks = np.transpose(own)
    gain, df = float(np.maximum(2 * (heights.sum() - height), 0)), int(ranks.sum() - rank)
    if df <= 0:
        return Conflict(0.0, 0, np.nan)
    if not isinstance(likelihoods[0], NormalGammaKernel):
        return Conflict(gain, df, float(special.chdtrc(df, gain)))
    spare = np.sum([np.sum(term.power) for term in likelihoods]) - ranks.sum()
    with np.errstate(all="ignore"):
        statistic = float(gain * spare / np.abs(2 * heights.sum())) if spare > 0 else np.nan
    return Conflict(statistic, df, float(special.fdtrc(df, spare, statistic / df)))


def _peak(terms: Sequence[Any], start: np.ndarray) -> tuple[float, int]:
    """The greatest joint log-likelihood, less constants, and how many parameters it determines."""
    match terms[0]:
        case BetaKernel():
            counts = np.sum([np.ravel(term.shapes) - 1 for term in terms], 0)
            n = float(counts.sum())
            return _xlog(counts, n), (np.size(counts) - 1) * (n > 0)
        case GammaKernel():
            events, time = np.sum([np.ravel([t.shape - 1, t.rate]) for t in terms], 0)
            return _xlog(events, time) - events, int(time > 0)
        case NormalKernel():
            roots, means = np.transpose([np.ravel([t.precision**0.5, t.mean]) for t in terms])
            return _least_squares(roots[:, None], roots * means)
        case GaussianKernel():
            rows = np.vstack([term.rows.reshape(term.rows.shape[-2:]) for term in terms])
            height, rank = _least_squares(rows, np.hstack([t.targets.ravel() for t in terms]))
            return height + sum(np.sum(term.log_scale) for term in terms), rank
        case NormalGammaKernel():
            return _peak([term.gaussian for term in terms], start)
        case RowLikelihood():
            basis = _whiten(np.vstack([t.rows.x * np.sqrt(t.rows.weight)[:, None] for t in terms]))
            held = len(start) - len(basis)
            return _climb(terms, start, np.pad(basis, (0, held))), basis.any(0).sum()
    curvature = _expansion(terms, start, np.eye(len(start)))(np.zeros(len(start)))[2]
    if not np.isfinite(curvature).all():
        return np.nan, len(start)
    basis = _whiten(np.diag(np.abs(np.diag(curvature)) ** 0.5))
    return _climb(terms, start, basis), np.linalg.matrix_rank(basis.T @ curvature @ basis, 1e-10)


def _xlog(counts: Any, total: float) -> float:
    """Σ counts log(counts / total), in which a count of 0 adds nothing."""
    some = np.extract(counts > 0, counts)
    return some @ np.log(some / total)


def _whiten(rows: np.ndarray) -> np.ndarray:
    """A square matrix that makes the columns orthonormal, and zero beyond their rank."""
    norms = np.linalg.norm(rows, axis=0)
    norms[norms == 0] = 1
    padded = np.vstack([rows / norms, np.zeros((len(norms),) * 2)])
    _, sizes, axes = np.linalg.svd(padded, full_matrices=False)
    return axes.T / norms[:, None] / np.where(sizes > 1e-13 * sizes[0], sizes, np.inf)


def _least_squares(rows: np.ndarray, targets: np.ndarray) -> tuple[float, int]:
    basis = _whiten(rows)
    residuals = targets - rows @ basis @ np.linalg.lstsq(rows @ basis, targets)[0]
    return -residuals @ residuals / 2, basis.any(0).sum()


def _climb(terms: Sequence[Term], start: np.ndarray, basis: np.ndarray) -> float:
    """Newton's method with step halving. It also nears a supremum that separation puts at ∞."""
    best, at, step, expand = -np.inf, 0 * start, 0 * start, _expansion(terms, start, basis)
    promised = np.inf
    for _ in range(_MAX_STEPS):
        value, slope, hessian = expand(at + step)
        if not (value >= best and np.isfinite(hessian).all()):
            if promised < 1e-7:  # Rounding in columns far from 0 can hide so small a gain.
                return best
            step = step / 2
            continue
        bends, axes = np.linalg.eigh(hessian)
        best, at = value, at + step
        step = axes @ (slope @ axes / (np.abs(bends) + 1e-14 * np.abs(bends).max() + 1e-300))
        if (promised := slope @ step) < 1e-10 + 1e-13 * abs(best):
            return best
    return np.nan


def _expansion(
    terms: Sequence[Term], start: np.ndarray, basis: np.ndarray
) -> Callable[[np.ndarray], Any]:
    """The value, slope and curvature at a step from `start`, in coordinates without bounds."""
    ones = xp.ones(len(terms))
    # These are the engine's own coordinates, so its compiled kernels serve.
    landscape = Adaptive.of(terms, Accuracy()).landscape(ones)
    surface, origin = (
        landscape.surface(ones, jacobian=False),
        landscape.coordinates.release(xp.asarray(start)),
    )

    def expand(u: np.ndarray) -> tuple[Any, ...]:
        z = (origin + basis @ u)[None]
        return take((surface.heights(z), *surface.expand(z, xp.asarray(basis)[None])), 0)

    return expand
