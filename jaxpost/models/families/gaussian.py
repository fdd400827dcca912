"""Linear regression with normal errors, whose terms have closed forms."""

from collections.abc import Iterator
from typing import NamedTuple, final

import jax
import numpy as np
from jax import Array

from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families.family import Family, predictor
from jaxpost.models.families.priors import CodedStudies, Scales
from jaxpost.models.noise import Noise, Sigma
from jaxpost.models.summary import require
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import Values, always, has_tracers, host_entry, namespace
from jaxpost.tables.rows import Rows


@final
class Gaussian(Family):
    """Linear regression: the outcome is normal, with mean eta and sd σ.

    Args:
        sigma: `None` for one unknown σ that the studies share; a number; a pair
            `(historical, current)`; or `"plug-in"` for each study's own residual sd.
        precision_prior: a `Gamma` for an unknown 1/σ². The default is Gamma(0, 0).

    Example:
        >>> model = jp.models.Regression("y ~ 1", jp.families.Gaussian(sigma=2.0))
        >>> fit = jp.borrow(model, {"y": [0, 2]}, {"y": [3, 5]}, jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        [3.]
    """

    noise: Noise
    outcome, shape_name = "real", "sigma"
    is_monotone = True

    def __init__(self, sigma: Sigma = None, *, precision_prior: DensityLike | None = None) -> None:
        self._set(noise=Noise(sigma, precision_prior))

    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        return -(((rows.y - eta) / shape) ** 2 + LOG_2PI) / 2 - xp.log(shape)

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        return eta + shape * jax.random.normal(key, eta.shape)

    def mean(self, eta: Array) -> Array:
        return eta

    @property
    def estimates_shape(self) -> bool:
        return self.noise.kind == "unknown"

    def known_shape(self, study: int) -> Array | None:
        return self.noise.sigma(study, None) if self.noise.known else None

    def likelihood(self, rows: Rows, study: int, label: str, ridge: Array | None = None) -> Term:
        squares, estimate = LeastSquares.of(rows), None
        if self.noise.kind == "plug-in":
            estimate = namespace(squares).where(squares.n > 0, squares.residual_sd(), 1.0)
            message = f"The {label} leaves no residual variance to plug in. Give `sigma`."
            estimate = require(estimate, estimate > 0, message)
        sigma = self.noise.sigma(study, estimate)
        if sigma is not None and np.shape(sigma):
            raise JaxpostError(
                "A regression takes one sigma for each side. Use `jax.vmap` for a sweep."
            )
        return squares.term(sigma)

    def draw(self, key: Array, rows: Rows, parameters: Array) -> Array:
        if parameters.shape[-1] > rows.x.shape[-1]:  # σ was estimated, or is a simulation's truth.
            return super().draw(key, rows, parameters)
        if (sigma := self.known_shape(0)) is None:
            raise JaxpostError(
                "With sigma='plug-in' each study has its own σ, and that of new rows is not known. "
                "To draw their outcomes, give sigma as a number or leave it unknown."
            )
        return self.simulate(key, rows, predictor(rows, parameters), sigma)

    def with_shape(self, coefficients: Term) -> Term:
        return self.noise.with_sigma(coefficients)

    def flat_prior(self, size: int) -> Term:
        flat = GaussianKernel(np.zeros(()), np.zeros((size, size)), np.zeros(size))
        return self._conjugate(flat, 0)

    def weak_prior(self, coded: CodedStudies) -> Term:
        sigma = LeastSquares.of(coded.studies[0]).residual_sd() if self.estimates_shape else 1.0
        known = self.known_shape(0)
        normal = _weak_normal(coded, sigma, 1.0 if known is None else known)
        return self._conjugate(normal, len(coded.names))

    def _conjugate(self, normal: GaussianKernel, rank: int) -> Term:
        if not self.estimates_shape:
            return normal
        return self.noise.conjugate_prior(normal, rank, normal.layout)

    def pin(self, directions: np.ndarray) -> Term:
        count, size = directions.shape
        rows = np.vstack([directions, np.zeros((size - count, size))])
        squares = LeastSquares(rows, np.zeros(size), np.array(float(count)))
        return squares.term(None if self.estimates_shape else 1.0)

    def assumptions(self) -> Iterator[str]:
        yield str(self.noise)


@host_entry(always)
def _weak_normal(
    coded: CodedStudies, sigma: Values | float, fallback: Values | float
) -> GaussianKernel:
    """In units of `sigma`, the rough size of a σ that will scale the prior.

    `fallback` stands for the sd of an outcome that never varies.
    """
    scales = Scales.of(coded)
    mean, sd = scales.spread(lambda rows: rows.y - rows.offset)
    sd = xp.where(sd > 0, sd, fallback)
    return scales.prior(mean, xp.where(sigma > 0, sd / sigma, 1.0))


class LeastSquares(NamedTuple):
    """A study as a few rows with the same sum of squared errors, whatever the coefficients."""

    x: Values
    y: Values
    n: Values

    @classmethod
    def of(cls, rows: Rows) -> "LeastSquares":
        xp = namespace(rows)
        table = xp.sqrt(rows.weight)[:, None] * xp.column_stack([rows.x, rows.y - rows.offset])
        if not has_tracers(table):  # QR has no derivative where a column is zero.
            table = np.linalg.qr(np.vstack([table, np.zeros((table.shape[1],) * 2)]), mode="r")
        return cls(table[:, :-1], table[:, -1], rows.weight.sum())

    def residual_sd(self) -> Values:
        """On n - rank degrees of freedom. NaN if there are none, or if the fit is perfect."""
        xp = namespace(self)
        norms = xp.linalg.norm(self.x, axis=0)
        scaled = self.x / xp.where(norms > 0, norms, 1.0)
        fit, _, rank, _ = xp.linalg.lstsq(scaled, self.y, rcond=1e-13)
        squares = ((self.y - scaled @ fit) ** 2).sum()
        known = (self.n > rank) & (squares > 1e-26 * (self.y @ self.y))
        return xp.sqrt(squares / xp.where(known, self.n - rank, np.nan))

    def term(self, sigma: Values | float | None) -> Term:
        """The likelihood, with σ as a further parameter if it is None."""
        xp, constant = namespace(self, sigma), -self.n * LOG_2PI / 2
        if sigma is not None:
            return GaussianKernel(constant - self.n * xp.log(sigma), self.x / sigma, self.y / sigma)
        gaussian = GaussianKernel(np.zeros(()), self.x, self.y)
        return NormalGammaKernel(constant, gaussian, self.n, gaussian.layout)
