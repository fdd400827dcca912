"""The divergence KL(f‖h) at f ∝ g^t h^(1-t), by methods that share no code with jaxpost."""

from collections.abc import Sequence

import mpmath as mp
import numpy as np

Pair = Sequence[float]

DIGITS = 50
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(12)
# Panels are a quarter of a width at a landmark, and grow geometrically over power-law tails.
_PANEL_EDGES = np.sinh(np.linspace(-40, 40, 321))


def _mixed(g: Pair, h: Pair, t: float) -> list[mp.mpf]:
    return [mp.mpf(b) + mp.mpf(t) * (mp.mpf(a) - mp.mpf(b)) for a, b in zip(g, h, strict=True)]


def _above_tangent(x: mp.mpf, y: mp.mpf) -> mp.mpf:
    return mp.loggamma(y) - mp.loggamma(x) - (y - x) * mp.digamma(x)


@mp.workdps(DIGITS)
def of_normals(g: Pair, h: Pair, t: float) -> float:
    (mean, sd), (center, width), t = map(mp.mpf, g), map(mp.mpf, h), mp.mpf(t)
    precision = t / sd**2 + (1 - t) / width**2
    ratio, shift = 1 / (precision * width**2), t * (mean - center) / (sd**2 * precision * width)
    return float((ratio - 1 - mp.log(ratio) + shift**2) / 2)


@mp.workdps(DIGITS)
def of_gammas(g: Pair, h: Pair, t: float) -> float:
    (shape, rate), (a, b) = _mixed(g, h, t), map(mp.mpf, h)
    return float(_above_tangent(shape, a) + a * mp.log(rate / b) + shape * (b - rate) / rate)


@mp.workdps(DIGITS)
def of_betas(g: Pair, h: Pair, t: float) -> float:
    (p, q), (a, b) = _mixed(g, h, t), map(mp.mpf, h)
    return float(_above_tangent(p, a) + _above_tangent(q, b) - _above_tangent(p + q, a + b))


@mp.workdps(DIGITS)
def of_multivariate_normals(g: Sequence[np.ndarray], h: Sequence[np.ndarray], t: float) -> float:
    (mean, cov), (center, spread) = ([mp.matrix(x.tolist()) for x in side] for side in (g, h))
    pull, own = mp.mpf(t) * cov**-1, spread**-1
    mixed = (pull + (1 - mp.mpf(t)) * own) ** -1
    shift, ratio = mixed * (pull * (mean - center)), mixed * own
    trace = sum(ratio[k, k] - 1 for k in range(len(mean)))
    return float((trace - mp.log(mp.det(ratio)) + (shift.T * own * shift)[0]) / 2)


def on_nodes(log_g: np.ndarray, log_h: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The divergence and f's masses in extended precision, from log masses on the last axis."""
    t = np.asarray(t, np.longdouble)[..., None]
    log_f = _normalized(t * log_g + (1 - t) * log_h)
    log_h = _normalized(log_h.astype(np.longdouble))
    f, ratio = np.exp(log_f), np.maximum(log_h - log_f, -1e300)
    # Each term of this form is positive, so nothing cancels.
    near = f * (np.expm1(np.minimum(ratio, 1)) - np.minimum(ratio, 1))
    far = np.exp(log_h) - f * (1 + np.minimum(ratio, 1e300))
    return np.where(ratio < 1, near, far).sum(-1).astype(float), f.astype(float)


def _normalized(log_mass: np.ndarray) -> np.ndarray:
    lowered = log_mass - log_mass.max(-1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(-1, keepdims=True))


def panels(landmarks: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and log weights for the line, with a panel's edge at each landmark."""
    graded = (landmarks[:, None] + widths[:, None] * _PANEL_EDGES).ravel()
    between = np.linspace(landmarks.min(), landmarks.max(), 100)
    edges = np.unique(np.concatenate([graded, between]))
    halves = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + halves * (1 + _GAUSS_NODES)
    return nodes.ravel(), np.log(halves * _GAUSS_WEIGHTS).ravel()
