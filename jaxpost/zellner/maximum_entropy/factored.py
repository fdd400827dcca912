"""A posterior whose coordinates are independent."""

import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.node_posterior import NodePosterior


class Factored(NodePosterior):
    """Only a function of several coordinates needs the joint nodes, which are far less accurate."""

    margins: Distribution
    """Scalar densities, with a last batch axis for the coordinates."""

    def _mean_and_sd(self) -> tuple[Array, Array]:
        mean, sd = self.margins._mean_and_sd()
        return mean[..., 0], sd[..., 0]

    def _cov(self) -> Array:
        return self.margins._cov()[..., 0] * jnp.eye(self.layout.size)

    def _mode_and_wald_sd(self) -> tuple[Array, Array]:
        mode, sd = self.margins._mode_and_wald_sd()
        return mode[..., 0], sd[..., 0]

    def _cdf(self, x: Array) -> Array:
        return self.margins._cdf(x[..., None])[..., 0]

    def _quantile(self, q: Array) -> Array:
        return self.margins._quantile(q[..., None])[..., 0]

    def _log_prob(self, x: Array) -> Array:
        return self.margins._log_prob(x[..., None]).sum(-1)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self.margins._sample(key, shape)[..., 0]
