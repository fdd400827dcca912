"""Many densities of one exponential family at many points, on the host."""

from collections.abc import Sequence

import numpy as np

_LEAST_EXPONENT = -45.0


def exp_of_product(left: Sequence[np.ndarray], right: np.ndarray) -> np.ndarray:
    """`exp(Σ left[k][:, None] * right[k])`, whose many negligible entries are left at 0."""
    factors = np.array(left).T
    result = np.zeros((len(factors), right.shape[1]))
    # Small blocks stay in the cache, and BLAS starts no threads for them to compete with XLA's.
    size = max(2**17 // right.size, 1)
    for start in range(0, len(factors), size):
        block = factors[start : start + size] @ right
        np.exp(block, out=result[start : start + size], where=block > _LEAST_EXPONENT)
    return result
