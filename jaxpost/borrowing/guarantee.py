"""What a radius guarantees of a claim's probability."""

import numpy as np
from jax.typing import ArrayLike


def least_probability(probability: ArrayLike, distance: ArrayLike) -> np.ndarray:
    """The least q for which a coin of bias `probability` is within `distance` of one of bias q.

    No event tells two densities apart better than their divergence does, so this bounds the
    event's probability under any density from which the posterior is no further than that.
    """
    from scipy.special import rel_entr

    p, distance = np.broadcast_arrays(np.clip(probability, 0, 1), np.maximum(distance, 0))
    low, high = 0 * (p + np.minimum(distance, 1)), p
    for _ in range(60):
        q = (low + high) / 2
        too_far = rel_entr(p, q) + rel_entr(1 - p, 1 - q) >= distance
        low, high = np.where(too_far, np.maximum(q, low), low), np.where(too_far, high, q)
    return low[()]
