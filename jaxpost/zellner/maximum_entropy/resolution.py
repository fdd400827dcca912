"""How many nodes a maximum-entropy problem gets at each level, and how far they reach."""

import functools

import numpy as np
from scipy import special

from jaxpost.densities.normal import LOG_2PI
from jaxpost.numerics.quadrature import Product, Quadrature, Sobol, sobol
from jaxpost.runtime.module import Module, static

# For each dimension and level: nodes on an axis, and the knee, a and b of the sinh map.
_PRODUCT_RULES = {
    1: [(65, 3.0, 1.7, 0.9), (257, 2.0, 2.8, 1.6), (16385, 1.0, 8.0, 22.0),
        (2**19 + 1, 1.0, 8.0, 22.0)],
    2: [(49, 3.0, 1.9, 1.1), (97, 2.0, 2.8, 1.6), (257, 1.5, 4.0, 3.0), (641, 1.0, 7.0, 20.0)],
    3: [(29, 6.0, 1.1, 0.3), (37, 3.0, 1.8, 1.0), (65, 2.0, 2.8, 1.6), (101, 2.0, 2.8, 1.6)],
}  # fmt: skip
_SOBOL_COUNTS = [2**13, 2**15, 2**17, 2**18]
# Newton ignores nodes where a moment function is this many sds out, as rounding would swamp it.
_LIMITS = [1e5, 1e7, 1e11, 1e11]
LEVELS, MAX_PRODUCT = len(_LIMITS), max(_PRODUCT_RULES)


class Resolution(Module):
    """The nodes on which Newton runs, and finer, wider ones that check it and serve the answer."""

    coarse: Quadrature
    fine: Quadrature
    limit: float = static()
    tolerance: float = static()

    @classmethod
    @functools.lru_cache(maxsize=32)
    def at(cls, level: int, size: int, tolerance: float) -> "Resolution":
        if size not in _PRODUCT_RULES:
            coarse, fine = (_whitened(sobol(size, k * _SOBOL_COUNTS[level])) for k in (1, 2))
            return cls(coarse, fine, _LIMITS[level], tolerance)
        count, knee, a, b = _PRODUCT_RULES[size][level]
        # The same map, followed farther, in shorter steps.
        farther = (1 + (20, 10, 3)[size - 1] / b) ** (1 / 7)
        fine_count = int(count * farther * (1.3, 1.2, 1.1)[size - 1]) | 1
        return cls(
            Product((count,) * size, knee, a, b),
            Product((fine_count,) * size, knee, a * farther, b * farther**7),
            _LIMITS[level],
            tolerance,
        )


def _whitened(rule: Sobol) -> Sobol:
    """The rule, stretched a little so that it gives a standard normal's covariance exactly."""
    points = np.asarray(rule.points)
    mass = special.softmax(rule.log_weights - (points**2).sum(1) / 2)
    points = points @ np.linalg.inv(np.linalg.cholesky(points.T * mass @ points)).T
    return rule.replace(points=points, log_weights=np.log(mass) + (points**2 + LOG_2PI).sum(1) / 2)
