"""Draws from a density that is known on nodes."""

import jax
import numpy as np
from jax import Array

from jaxpost.engines.adaptive.nodes import AdaptiveNodes
from jaxpost.numerics.laplace import Peak, Surface
from jaxpost.numerics.quadrature import log_student
from jaxpost.runtime.arrays import cholesky, fold, log_sum_exp, xp

_STEPS, _DOF = 10, 5


def resample(nodes: AdaptiveNodes, mass: Array, key: Array, count: int) -> tuple[Array, Peak]:
    """Released nodes, drawn by their mass, and normals that together resemble the density."""
    uniform = xp.asarray(jax.random.uniform(key, (count,)))
    z = nodes.released[xp.minimum(xp.searchsorted(xp.cumsum(mass), uniform), len(mass) - 1)]
    if not nodes.shared:
        return z, nodes.peaks
    mean = mass @ nodes.released
    offsets = nodes.released - mean
    scale = cholesky(offsets.T * mass @ offsets)
    return z, Peak(mean[None], scale[None], xp.zeros(1), xp.ones(1, bool))


def metropolis(surface: Surface, z: Array, peaks: Peak, key: Array) -> Array:
    """Move resampled nodes off their lattice, by independence steps that keep their law."""

    def log_ratio(z: Array) -> Array:
        proposals = log_student(peaks.whiten(z), _DOF) - peaks.log_volume[:, None]
        return surface.heights(z) - log_sum_exp(proposals, 0)

    def step(state: tuple[Array, Array], index: Array) -> tuple[Array, Array]:
        z, current = state
        keys = jax.random.split(jax.random.fold_in(key, index))
        normal = xp.asarray(jax.random.normal(keys[0], (len(z), z.shape[1] + _DOF)))
        choice, accept = xp.asarray(jax.random.uniform(keys[1], (2, len(z))))
        standard = normal[:, _DOF:] / xp.sqrt((normal[:, :_DOF] ** 2).mean(1, keepdims=True))
        peak = (choice * len(peaks.center)).astype(int)
        proposal = peaks.center[peak] + xp.einsum("nij,nj->ni", peaks.scale[peak], standard)
        proposed = log_ratio(proposal)
        moves = xp.log(accept) < proposed - current
        return xp.where(moves[:, None], proposal, z), xp.where(moves, proposed, current)

    return fold(step, (z, log_ratio(z)), np.arange(_STEPS))[0]
