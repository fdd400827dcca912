"""Special functions in forms that do not cancel.

Log-gamma is split as `x log x - x + stirling(x)`. In a divergence the first part turns into
`log_gap`, and the second is small however large the shape is.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import with_slope

_SHIFT = 8.0
# B(2k) / (2k (2k - 1)): at arguments from 8 the next term is below 1e-15.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_NEAR = 0.01
# Nodes and weights for the weight 1 - v on [0, 1], and the relative step that they serve to 1e-10.
_GAUSS_JACOBI = (
    (0.08858795951270393, 0.2009319137389596),
    (0.40946686444073477, 0.2292411063595862),
    (0.787659461760847, 0.06982697990145417),
)
_GAUSS_JACOBI_REACH = 0.06


def horner(coefficients: Sequence[float] | np.ndarray, x: Array) -> Array:
    """A polynomial, lowest power first. JAX's own is a loop, which XLA does not fuse."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[:-2][::-1]:
        total = total * x + coefficient
    return total


def log_gap(excess: Array, ratio: Array) -> Array:
    """`ratio - 1 - log(ratio)`, given also `excess = ratio - 1` without rounding."""
    near = xp.abs(excess) < _NEAR
    small = xp.where(near, excess, 0.0)
    series = small**2 * horner([(-1) ** k / (k + 2) for k in range(7)], small)
    return xp.where(near, series, excess - xp.log(ratio))


def _shifted(x: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Where to shift, the shifted argument, and x (x + 1) ... (x + 7) with two derivatives."""
    shift = x < _SHIFT
    small = xp.where(shift, x, 1.0)
    # Pairing the factors as (x + k) (x + 7 - k) leaves a quartic in q.
    q, dq = small * (small + 7), 2 * small + 7
    product = q * horner((720, 252, 28, 1), q)
    slope = horner((720, 504, 84, 4), q)
    curvature = horner((504, 168, 12), q) * dq**2 + 2 * slope
    return shift, xp.where(shift, x + _SHIFT, x), product, slope * dq, curvature


@with_slope(lambda x: stirling_slope(x))  # type: ignore[has-type]
def stirling(x: Array) -> Array:
    """`lgamma(x) - x log x + x`."""
    shift, z, product, _, _ = _shifted(x)
    log_z, inverse = xp.log(z), 1 / z
    moved = _SHIFT * (log_z - 1) + x * xp.log(z / x) - xp.log(product)
    series = inverse * horner(_SERIES, inverse**2)
    return (math.log(2 * math.pi) - log_z) / 2 + series + xp.where(shift, moved, 0.0)


@with_slope(lambda x: stirling_curvature(x))
def stirling_slope(x: Array) -> Array:
    """`digamma(x) - log x`."""
    shift, z, product, slope, _ = _shifted(x)
    inverse = 1 / z
    series = horner([-(2 * k + 1) * c for k, c in enumerate(_SERIES)], inverse**2)
    moved = xp.log(z / x) - slope / product
    return inverse * (inverse * series - 0.5) + xp.where(shift, moved, 0.0)


def stirling_curvature(x: Array) -> Array:
    """`trigamma(x) - 1 / x`."""
    shift, z, product, slope, curvature = _shifted(x)
    inverse = 1 / z
    series = horner([(2 * k + 1) * (2 * k + 2) * c for k, c in enumerate(_SERIES)], inverse**2)
    moved = (slope**2 - curvature * product) / product**2 - _SHIFT * inverse / x
    return inverse**2 * (inverse * series + 0.5) + xp.where(shift, moved, 0.0)


def log_gamma(x: Array) -> Array:
    """Several times faster than XLA's, and so are its derivatives."""
    return x * (xp.log(x) - 1) + stirling(x)


def log_gamma_wave(shapes: Array, t: Array, axis: int) -> Array:
    """The mean of `exp(i Σ t (log G - E log G))` over independent gammas on an axis, to 1e-5."""
    moved = shapes + 2
    ratio = t / moved
    squares, angle = 1 + ratio**2, xp.arctan(ratio)
    half_log, inverse = xp.log(squares) / 2, (1 - 1j * ratio) * (1 / (moved * squares))
    size = (moved - 0.5) * half_log - t * angle
    turn = (moved - 0.5) * angle + t * (
        half_log - 1 + xp.log(moved / shapes) - stirling_slope(shapes)
    )
    series = inverse * horner(_SERIES[:2], inverse**2) - horner(_SERIES[:2], moved**-2) / moved
    back = 1 + (2j * shapes + 1j - t) * (t / (shapes * (shapes + 1)))
    return xp.exp(size.sum(axis) + 1j * turn.sum(axis) + series.sum(axis)) / back.prod(axis)


def stirling_gap(x: Array, y: Array, step: Array) -> Array:
    """How far `stirling(y)` lies above its tangent at x, given `step = y - x` without rounding."""
    near = xp.abs(step) < _GAUSS_JACOBI_REACH * x
    small = xp.where(near, step, 0.0)
    # Taylor's remainder is the integral of (1 - v) f''(x + v step).
    remainder = small**2 * sum(w * stirling_curvature(x + v * small) for v, w in _GAUSS_JACOBI)
    return xp.where(near, remainder, stirling(y) - stirling(x) - step * stirling_slope(x))


@with_slope(jax.nn.sigmoid)
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))` to an absolute 1e-16, at a third of the cost of `jax.nn.softplus`."""
    return xp.maximum(x, 0.0) + xp.log(1 + xp.exp(-xp.minimum(xp.abs(x), 700.0)))
