"""The lower tail of a beta distribution to about 1e-12, at one cost for all shapes.

A series about the normal serves near the mode of large shapes, and a continued fraction elsewhere.
Either shape may be all but infinite, so a gamma's two tails are cases of this one.
"""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.numerics.special import horner
from jaxpost.runtime.arrays import fold, special, xp
from jaxpost.runtime.autodiff import hold

# The fraction serves up to x = (a + REACH) / (a + b + 2 REACH). Beyond, take the other tail.
REACH = 3.0
_FRACTION_TERMS, _TERMS_IN_A_PASS = 30, 10
# The series serves from this a b / (a + b), and down to this drop in the log density.
_LARGE, _NEAR, _SERIES_TERMS = 24.0, -7.0, 16


class _PartialSum(NamedTuple):
    """Horner's rule from the last term of the series, with the two coefficients after this one."""

    total: Array
    following: Array
    next_but_one: Array


class BetaTail(NamedTuple):
    """The part of a Beta(a, b) below x, described through the density of its logit."""

    a: Array
    bx: Array
    x: Array
    slope: Array
    """Of the log density: a - (a + b) x, formed without cancellation."""
    size: Array
    """a b / (a + b)."""
    skew: Array
    """(b - a) / (a + b)."""

    def log_area(self, drop: Array, log_peak: Array, *, unrolled: bool = True) -> Array:
        """The log density is `log_peak` at the mode, and that plus `drop` at x.

        Unrolled, the sums run twice as fast, but XLA breaks their derivatives into hundreds of
        fusions.
        """
        central = (self.size > _LARGE) & (drop > _NEAR)
        # Each method is given harmless values where it does not serve.
        near = self._replace(
            slope=xp.where(central, self.slope, 0.0), size=xp.where(central, self.size, _LARGE)
        )
        area = near._series(xp.where(central, drop, 0.0), log_peak, unrolled)
        far = self._replace(slope=xp.where(central, 1.0, self.slope))
        hazard = far._hazard(_TERMS_IN_A_PASS if unrolled else 1)
        log_density = xp.where(central, 0.0, drop + log_peak)
        return xp.log(xp.where(central, area, 1 / hazard)) + log_density

    def _hazard(self, stride: int) -> Array:
        """The density over the area: the even part of the usual fraction, from its last term."""
        a, bx, x, slope = self[:4]
        # In these units nothing overflows within a pass.
        scale = 1 / (a + 1)
        unit = hold(1 + xp.abs(slope) + xp.sqrt(bx))
        shrink = 1 / unit

        def width(n: Array) -> Array:
            return 1 + 2 * n * scale

        def spare(n: Array) -> Array:
            return n * (bx - n * x)

        def descend(above: Array, top: Array | np.ndarray) -> Array:
            # Divisions would wait for one another, so a pass keeps a ratio and divides once.
            below = xp.ones(())
            for k in range(1, stride + 1):
                after, n, earlier = top - (k - 1), top - k, top - (k + 1)
                shape, before = (a + n) * scale, width(earlier)
                before = before if k < stride else xp.where(n > 0, before, 1.0)
                own = width(n) * (n * before + spare(n) * scale)
                own = own + shape * before * (slope + 1 + n * (2 - x))
                link = shape * (x * shrink**2) + bx * scale * shrink**2
                link = link * (shape * before * width(after) * spare(after))
                above, below = own * shrink * above + link * below, above
            return above / below

        tops = np.arange(_FRACTION_TERMS, 0.0, -stride)
        return unit * fold(descend, xp.array(1e20), tops)

    def _series(self, drop: Array, log_peak: Array, unrolled: bool) -> Array:
        """Temme's expansion: in the signed root of the drop, the density is a normal's times a
        power series, which is integrated by parts.
        """
        inverse = 1 / self.size
        shift = self.slope * inverse
        # At the mode the root is smooth, but the drop does not show it.
        close, gap = xp.abs(shift) < 0.01, 2 / np.arange(2.0, 9)
        p, q = (1 + self.skew) / 2, (1 - self.skew) / 2
        ratio = p * horner(gap, p * shift) + q * horner(gap, -q * shift)
        ratio = xp.where(close, ratio, -2 * drop * inverse / xp.where(close, 1.0, shift) ** 2)
        root = -shift * xp.sqrt(ratio)

        def add(state: _PartialSum, row: tuple[np.ndarray, np.ndarray]) -> _PartialSum:
            power, polynomial = row
            own = horner(polynomial[::-1], self.skew**2) * xp.where(power % 2, self.skew, 1.0)
            own = own + (power + 1) * inverse * state.next_but_one
            return _PartialSum(state.total * root + own, own, state.following)

        rows = np.arange(_SERIES_TERMS, 0, -1), _coefficients()[::-1]
        zero = 0 * root
        total = fold(add, _PartialSum(zero, zero, zero), rows, unroll=unrolled).total
        return normal_cdf(root * xp.sqrt(self.size)) - xp.exp(drop + log_peak) * inverse * total


def normal_cdf(z: Array) -> Array:
    """Twice as fast as JAX's `ndtr`, which computes both erf and erfc."""
    return special.erfc(z * -(0.5**0.5)) / 2


@functools.cache
def _coefficients() -> np.ndarray:
    """The Taylor coefficients of t / v from the first, as polynomials in the squared skew k².

    The odd ones have a further factor k.

    t is the signed root and v minus the slope, each scaled by the size. They obey
    v v′ = t (1 + k v - (1 - k²) v² / 4), and t / v is the derivative of the logit in t.
    """
    count = _SERIES_TERMS + 1
    one, k = np.eye(count)[:2]

    def times(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        return np.convolve(p, q)[:count]

    # The coefficients of v / t, of its square and of its reciprocal.
    v, square, reciprocal = [one], [0 * one, one], [one]
    for j in range(1, count):
        square.append(2 / (j + 2) * (times(k, v[-1]) - times(one - times(k, k), square[-2]) / 4))
        v.append((square[-1] - np.sum([times(v[i], v[j - i]) for i in range(1, j)], 0)) / 2)
        reciprocal.append(-np.sum([times(v[i], reciprocal[j - i]) for i in range(1, j + 1)], 0))
    return np.array([np.append(c, 0.0)[j % 2 :: 2][::-1] for j, c in enumerate(reciprocal)][1:])
