"""Whether the studies agree: likelihood-ratio tests of one parameter against one for each group.

They use the likelihoods alone, so they do not depend on the prior or the rule, and they exist where
a study has no proper posterior, as when history holds only controls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import NormalKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.landscape import Coordinates, Landscape
from jaxpost.engines.adaptive.warped import Warped
from jaxpost.models.families.family import RowLikelihood
from jaxpost.numerics.laplace import Surface, climb
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import run_on_host


class Conflict(NamedTuple):
    """A small `p_value` says that the studies differ by more than chance.

    Attributes:
        statistic: twice the log-likelihood gained by giving each group its own parameters, to be
            held against χ². With an unknown σ it is Chow's F times `df`, and the test is exact.
        df: how many parameters that adds. If none, the studies cannot conflict: `p_value` is NaN.
    """

    statistic: float
    df: int
    p_value: float


def conflict(likelihoods: Sequence[Term], start: np.ndarray) -> Conflict:
    """The current study, which is the first, against the pooled history."""
    return _compare([likelihoods[:1], likelihoods[1:]], start)


def history_conflict(likelihoods: Sequence[Term], start: np.ndarray) -> Conflict:
    """The historical studies against one another."""
    return _compare([[study] for study in likelihoods[1:]], start)


def _compare(groups: Sequence[Sequence[Term]], start: np.ndarray) -> Conflict:
    """`start` is a plausible parameter. A regression's shape parameter stays at its value."""
    from scipy import special  # It is slow to load, and `borrow` does not need it.

    if len(groups) < 2:
        return Conflict(0.0, 0, np.nan)
    likelihoods = [study for group in groups for study in group]
    *own, (height, rank) = run_on_host(lambda: [_peak(x, start) for x in (*groups, likelihoods)])
    heights, ranks = np.transpose(own)
    gain, df = float(np.maximum(2 * (heights.sum() - height), 0)), int(ranks.sum() - rank)
    if df <= 0:
        return Conflict(0.0, 0, np.nan)
    if not (powers := [x.power for x in likelihoods if isinstance(x, NormalGammaKernel)]):
        return Conflict(gain, df, float(special.chdtrc(df, gain)))
    spare = np.sum(list(map(np.sum, powers))) - ranks.sum()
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
            basis = basis[:, basis.any(0)]
            return _top(terms, start, np.pad(basis, [(0, len(start) - len(basis)), (0, 0)]))
    origin, unit = xp.zeros((1, len(start))), np.eye(len(start))
    curvature = np.asarray(_surface(terms, start, unit).expand(origin, xp.asarray([unit]))[1][0])
    if not np.isfinite(curvature).all():
        return np.nan, len(start)
    basis = _whiten(np.diag(np.abs(np.diag(curvature)) ** 0.5))
    bends, axes = np.linalg.eigh(basis.T @ curvature @ basis)
    return _top(terms, start, basis @ axes[:, np.abs(bends) > 1e-10])


def _xlog(counts: np.ndarray, total: float) -> float:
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


def _top(terms: Sequence[Term], start: np.ndarray, basis: np.ndarray) -> tuple[float, int]:
    """The supremum along the basis, and its number of columns."""
    surface, rank = _surface(terms, start, basis), basis.shape[1]
    origin, unit = xp.zeros((1, rank)), xp.eye(rank)
    if rank == 0:
        return float(surface.heights(origin)[0]), 0
    peak = climb(surface, origin, unit, smooth=True, gain=1e-10)
    height = float(peak.height[0])
    if not peak.found[0]:
        # Separation puts the top at infinity but levels off, as an unbounded likelihood does not.
        further = climb(surface, peak.center, peak.scale, smooth=True, gain=1e-10).height[0]
        # Rounding can also stall the climb, but then on a spike, which a tiny step falls off.
        beside = surface.heights(peak.center[:, None] + 1e-6 * np.vstack([unit, -unit])).min()
        height = height if abs(further - height) < 1e-6 and beside > height - 1 else np.nan
    return height, rank


def _surface(terms: Sequence[Term], start: np.ndarray, basis: np.ndarray) -> Surface:
    """The log-likelihood at steps from `start` along the basis, in coordinates without bounds."""
    ones, (size, rank) = xp.ones(len(terms)), basis.shape
    # These are the engine's own coordinates and square scales, so its compiled kernels serve.
    landscape = Adaptive.of(terms, Accuracy()).landscape(ones)
    if isinstance(landscape.coordinates, Warped):  # Such bounds are the prior's.
        landscape = Landscape(terms, Coordinates(landscape.coordinates.box, None))
    whole = landscape.surface(ones, jacobian=False)
    origin = landscape.coordinates.release(xp.asarray(start))

    def expand(steps: Array, scales: Array) -> tuple[Array, Array]:
        square = xp.pad(basis @ scales, [(0, 0), (0, 0), (0, size - rank)])
        slope, curvature = whole.expand(origin + steps @ basis.T, square)
        return slope[:, :rank], curvature[:, :rank, :rank]

    return Surface(lambda steps: whole.heights(origin + steps @ basis.T), expand)
