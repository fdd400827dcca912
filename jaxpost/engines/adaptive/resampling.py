"""Draws from a density that is known on nodes."""

from typing import NamedTuple

import jax
from jax import Array

from jaxpost.engines.adaptive.nodes import AdaptiveNodes
from jaxpost.numerics.laplace import Peak, Surface
from jaxpost.numerics.quadrature import log_student
from jaxpost.runtime.arrays import cholesky, fold, log_sum_exp, select, xp

_STEPS, _DOF = 10, 5


class _Chain(NamedTuple):
    z: Array
    log_ratio: Array


def resample(nodes: AdaptiveNodes, mass: Array, key: Array, count: int) -> tuple[Array, Peak]:
    """Released nodes, drawn by their mass, and normals that together resemble the density."""
    uniform = xp.asarray(jax.random.uniform(key, (count,)))
    z = nodes.released[xp.minimum(xp.searchsorted(xp.cumsum(mass), uniform), len(mass) - 1)]
    if not nodes.pooled:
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

    def step(chain: _Chain, index: Array) -> _Chain:
        keys = jax.random.split(jax.random.fold_in(key, index))
        normal = xp.asarray(jax.random.normal(keys[0], (len(z), z.shape[1] + _DOF)))
        choice, accept = xp.asarray(jax.random.uniform(keys[1], (2, len(z))))
        standard = normal[:, _DOF:] / xp.sqrt((normal[:, :_DOF] ** 2).mean(1, keepdims=True))
        peak = (choice * len(peaks.center)).astype(int)
        proposal = peaks.center[peak] + xp.einsum("nij,nj->ni", peaks.scale[peak], standard)
        proposed = _Chain(proposal, log_ratio(proposal))
        return select(xp.log(accept) < proposed.log_ratio - chain.log_ratio, proposed, chain)

    return fold(step, _Chain(z, log_ratio(z)), xp.arange(_STEPS)).z
