"""P(treatment − control > margin) for every pair of beta, or of gamma, posteriors.

All posteriors are laid on one grid, uniform in a coordinate in which each is smooth and about as
wide as the others. A Fourier transform then integrates them all, to within 1e-10.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Its submodules are slow to load, and wait until they are used.

from jaxpost.densities.beta import Beta
from jaxpost.errors import JaxpostError
from jaxpost.estimands.conjugates import Conjugates
from jaxpost.numerics.products import exp_of_product

_MAX_NUMBERS = 2**25
_STEP = 0.17
# The root of the expected events at which the grid turns from a log scale to a root scale.
_KNEE = 1.5
# Beyond this distance on the root scale, or this many e-folds on the log scale, there is no mass.
_ROOT_REACH, _LOG_REACH = 5.8, 32.0


class Overlap(NamedTuple):
    """The probability after outcomes i and j is `control[i] @ treatment[j]`."""

    control: np.ndarray
    treatment: np.ndarray

    def at(self, rows: np.ndarray | slice, columns: np.ndarray) -> np.ndarray:
        return np.vecdot(self.control[rows], self.treatment[columns])


def overlap(control: Conjugates, treatment: Conjugates, margin: float) -> Overlap:
    bounded = control.family is Beta
    if bounded and abs(margin) >= 1:
        return Overlap(np.full((len(control), 1), 1.0 * (margin < 0)), treatment.weights)
    # The grid covers the values at which the two can differ by the margin, and `lower` is the arm
    # whose values there start at 0.
    lower, upper = (control, treatment) if margin >= 0 else (treatment, control)
    grids = _grids(lower, upper, abs(margin), bounded=bounded)
    masses = [_masses(*pair, bounded=bounded) for pair in zip((lower, upper), grids, strict=True)]
    on_control, on_treatment = masses if margin >= 0 else masses[::-1]
    below = _accumulate(on_control)
    if margin >= 0:
        return Overlap(below, on_treatment)
    # Under a negative margin, the claim holds wherever either arm is off the grid.
    sure = [np.ones((len(arm), 1)) for arm in (on_control, on_treatment)]
    below -= on_control.sum(1, keepdims=True)
    return Overlap(np.hstack([below, sure[0]]), np.hstack([on_treatment, sure[1]]))


def _accumulate(masses: np.ndarray) -> np.ndarray:
    """The integral up to each node, of rows that vanish at both ends and so are periodic."""
    count = masses.shape[1]
    period = scipy.fft.next_fast_len(count, real=True)
    spectrum = scipy.fft.rfft(masses, period)
    total = spectrum[:, :1].real.copy()
    spectrum *= np.append(0.0, period / (2j * np.pi * np.arange(1, spectrum.shape[1])))
    waves = scipy.fft.irfft(spectrum, period)[:, :count]
    integrals = total * (np.arange(count) / period)
    integrals += waves
    integrals -= waves[:, :1]
    return integrals


def _masses(posteriors: Conjugates, grid: np.ndarray, *, bounded: bool) -> np.ndarray:
    total = None
    for weight, a, b in zip(
        posteriors.weights.T, posteriors.first.T, posteriors.second.T, strict=True
    ):
        if weight.max() > 1e-16:
            scale = (
                scipy.special.betaln(a, b) if bounded else scipy.special.gammaln(a) - a * np.log(b)
            )
            factors = [a - 1, b - bounded, np.log(weight + 1e-300) - scale, np.ones_like(a)]
            part = exp_of_product(factors, grid)
            total = part if total is None else np.add(total, part, out=total)
    return np.asarray(total)


def _grids(lower: Conjugates, upper: Conjugates, gap: float, *, bounded: bool) -> list[np.ndarray]:
    """For each arm, rows of log x, of log(1 - x) or -x, of ones, and of log quadrature weights."""
    width = 1 - gap * bounded
    # Where the margin cuts a density off, it ends as one of shape 1 does.
    size, shape, reaches = 10.0 * bounded, 1.0 if gap else np.inf, []
    for arm, shift in ((lower, 0.0), (upper, gap)):
        present = arm.weights > 1e-16
        a, b = arm.first[present], arm.second[present]
        total = a + b if bounded else b
        size, shape = max(size, total.max()), min(shape, a.min(), b.min() if bounded else np.inf)
        root = np.arcsin(np.sqrt(a / total)) if bounded else np.sqrt(a / total)
        spread = _ROOT_REACH / np.sqrt(total)
        ends = np.array([max((root - spread).min(), 0.0), (root + spread).max()])
        values = np.sin(np.minimum(ends, np.pi / 2)) ** 2 if bounded else ends**2
        reaches.append(np.maximum(values - shift, 0.0) / width)
    low, high = min(reach[0] for reach in reaches), max(reach[1] for reach in reaches)
    most = _MAX_NUMBERS // max(len(lower), len(upper))
    log_u, log_rest, log_weights = _nodes(size, shape, gap, (low, high), most, bounded=bounded)
    log_gap, log_width = np.log(gap) if gap else -np.inf, np.log(width)
    x, rest = log_u + log_width, log_rest + log_width
    rows = (
        [(x, np.logaddexp(rest, log_gap)), (np.logaddexp(x, log_gap), rest)]
        if bounded
        else [(x, -np.exp(x)), (np.logaddexp(x, log_gap), -np.exp(x) - gap)]
    )
    return [np.array([*pair, np.ones_like(x), log_weights + log_width]) for pair in rows]


def _nodes(
    size: float, shape: float, gap: float, ends: tuple[float, float], most: int, *, bounded: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log u, log(1 - u) and log weights, at up to `most` nodes between the `ends` of u.

    The root of u, or its arcsine, is a softplus of g. Toward a bound g runs off exponentially, but
    only once it has passed the scale of a small margin.
    """
    unit = _KNEE / np.sqrt(size)
    turn = 3.0 - min(np.log(gap / unit**2) / 2, 0.0) if gap else 3.0
    tail = turn + np.log1p(_LOG_REACH / (2 * shape))
    first, last = (np.arcsin(np.sqrt(min(u, 1))) if bounded else np.sqrt(u) for u in ends)
    span = np.pi / 2 / unit if bounded else np.inf
    start = first / unit - 1 if first > 3 * unit else -tail
    stop = last / unit + 1 if last / unit < span - 3 else span + tail
    if (stop - start) / _STEP > most:
        raise JaxpostError(
            "The posteriors are too narrow, beside the range of outcomes, for an exact sum. "
            "Narrow the range of true values, or use a Normal model."
        )
    v = np.arange(start, stop + _STEP, _STEP)
    left, right = np.exp(-v - turn), np.exp(v - span - turn)
    g, log_step = v - left + right, np.log(_STEP * (1 + left + right))
    log_step += (
        scipy.special.log_expit(g)
        + scipy.special.log_expit(span - g)
        + np.log(-unit * np.expm1(-span))
    )
    log_root = _log_ramp(g, span) + np.log(unit)
    if not bounded:
        return 2 * log_root, 0 * g, np.log(2) + log_root + log_step
    log_sin, log_cos = (
        angle + np.log(np.sinc(np.exp(angle) / np.pi))
        for angle in (log_root, _log_ramp(span - g, span) + np.log(unit))
    )
    return 2 * log_sin, 2 * log_cos, np.log(2) + log_sin + log_cos + log_step


def _log_ramp(g: np.ndarray, span: float) -> np.ndarray:
    """The log of `softplus(g) - softplus(g - span)`, however small that is."""
    q = g + np.log(-np.expm1(-span)) - np.logaddexp(0.0, g - span)
    return np.where(q < -36, q, np.log(np.logaddexp(0.0, np.maximum(q, -36))))
