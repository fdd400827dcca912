"""The multivariate normal distribution, and the algebra of least squares behind it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.kernel import Kernel, weighted_sum
from jaxpost.densities.normal import LOG_2PI, GaussianForm, Normal
from jaxpost.densities.parametric import Parametric
from jaxpost.errors import JaxpostError
from jaxpost.numerics.layout import Layout
from jaxpost.numerics.special import log_gap
from jaxpost.runtime.arrays import cholesky, inverse, on_host, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.boundary import Values, common_shape, namespace, real


class MultivariateNormal(Parametric):
    """A normal distribution of a vector.

    Args:
        mean: of shape (..., d).
        cov: the covariance matrix, of shape (..., d, d). Leading axes broadcast to a batch.

    Example:
        >>> print(jp.MultivariateNormal([0, 1], [[4, 1], [1, 9]]).sd)
        [2. 3.]
    """

    mean: Array
    cov: Array

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        center, matrix = real(mean, "mean"), real(cov, "cov")
        if center.ndim == 0 or matrix.shape[-2:] != center.shape[-1:] * 2:
            raise JaxpostError(
                f"A mean of shape {center.shape} does not match a covariance of shape "
                f"{matrix.shape}. Give shapes (..., d) and (..., d, d)."
            )
        batch = common_shape(mean=center.shape[:-1], cov=matrix.shape[:-2])
        self._set(
            mean=namespace(center).broadcast_to(center, batch + center.shape[-1:]),
            cov=namespace(matrix).broadcast_to(matrix, batch + matrix.shape[-2:]),
        )

    @property
    def layout(self) -> Layout:
        return Layout.array(self.mean.shape[-1])

    def _is_valid(self) -> Array:
        sd = self._mean_and_sd()[1]
        skew = xp.abs(self.cov - self.cov.mT) / (sd[..., None] * sd[..., None, :])
        return xp.all(skew < 1e-6, (-2, -1)) & xp.isfinite(self.mean).all(-1) & (sd > 0).all(-1)

    def _mean_and_sd(self) -> tuple[Array, Array]:
        return self.mean, xp.sqrt(_diagonal(self.cov))

    _mode_and_wald_sd = _mean_and_sd

    def _cov(self) -> Array:
        return self.cov

    def _cdf(self, x: Array) -> Array:
        return Normal(*self._mean_and_sd())._cdf(x[..., None])[..., 0]

    def _quantile(self, q: Array) -> Array:
        return Normal(*self._mean_and_sd())._quantile(q[..., None])[..., 0]

    def _log_prob(self, x: Array) -> Array:
        return self._term().log_value(x)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self._from_standard(jax.random.normal(key, shape + self.mean.shape))[0]

    def _from_standard(self, z: Array) -> tuple[Array, Array]:
        return self.mean + apply(cholesky(self.cov), z), -(z**2).sum(-1) / 2

    def _term(self) -> "GaussianKernel":
        root = _invert_lower(cholesky(self.cov)) * self._mask()[..., None, None]
        log_scale = _log_diagonal(root) - self.layout.size * LOG_2PI / 2
        return GaussianKernel(log_scale, root, apply(root, self.mean))


class GaussianKernel(Kernel):
    """`exp(log_scale - |rows @ x - targets|² / 2)`, which is flat where the rows say nothing."""

    rows: Array
    targets: Array

    if TYPE_CHECKING:  # Models make it from NumPy arrays.

        def __init__(self, log_scale: Values, rows: Values, targets: Values): ...

    def squared_error(self, x: Array) -> Array:
        return ((apply(self.rows, x) - self.targets) ** 2).sum(-1)

    def log_value(self, x: Array) -> Array:
        return self.log_scale - self.squared_error(x) / 2

    def held_values(self, points: Array) -> Array:
        residuals = self.rows @ points.T - self.targets[:, None]
        return self.log_scale - xp.einsum("kn,kn->n", residuals, residuals) / 2

    @property
    def runs_on_host(self) -> bool:
        return True

    @property
    def layout(self) -> Layout:
        return Layout.array(self.rows.shape[-1])

    @property
    def starts(self) -> Array:
        return _Frame.around([self]).origin[None]

    @property
    def smooth(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return self.rows.shape[-2]

    @classmethod
    def conjugates(cls, kernels: Sequence["GaussianKernel"]) -> Sequence["Quadratic"]:
        frame = _Frame.around(kernels)

        def convert(kernel: GaussianKernel) -> Quadratic:
            rows, residuals = kernel.rows @ frame.basis, kernel.targets - kernel.rows @ frame.origin
            return Quadratic(kernel.log_value(frame.origin), residuals @ rows, rows.T @ rows, frame)

        return [convert(kernel) for kernel in kernels]


class _Frame(NamedTuple):
    """Coordinates u, with `x = origin + basis @ u`, that whiten the product of some kernels.

    Normal equations in u are well conditioned whatever the units and origins of x.
    """

    origin: Array
    basis: Array

    @classmethod
    def around(cls, kernels: Sequence[GaussianKernel]) -> "_Frame":
        size = kernels[0].rows.shape[-1]
        stacked = [xp.column_stack([kernel.rows, kernel.targets]) for kernel in hold(kernels)]
        upper = xp.linalg.qr(xp.vstack([*stacked, xp.zeros((size + 1, size + 1))]), mode="r")
        upper, targets = upper[:size, :size], upper[:size, size]
        norms = xp.linalg.norm(upper, axis=0)
        # A column that adds nothing keeps its own scale, and shows later as zero precision.
        idle = xp.abs(xp.diag(upper)) <= 1e-13 * norms
        upper = xp.where(xp.diag(idle), xp.where(norms > 0, norms, 1.0), upper)
        basis = _invert_lower(upper.T).T
        return cls(basis @ xp.where(idle, 0.0, targets), basis)


class Quadratic(GaussianForm):
    """`exp(height + slope @ u - u @ precision @ u / 2)` in the coordinates u of a frame."""

    height: Array
    slope: Array
    precision: Array
    frame: _Frame

    @classmethod
    def product(cls, factors: Sequence[Self], weights: Sequence[Array]) -> Self:
        height, slope, precision = (
            weighted_sum([xp.asarray(w)[(..., *[None] * ndim)] for w in weights], parts)
            for ndim, parts in enumerate(
                zip(*((f.height, f.slope, f.precision) for f in factors), strict=True)
            )
        )
        return cls(height, slope, precision, factors[0].frame)

    @property
    def cost(self) -> int:
        return 8 * self.slope.shape[-1] ** 2

    def peak(self) -> tuple[Array, Array, Array]:
        """The mode, the log height there, and C such that the covariance is `C.T @ C`."""
        root = _invert_lower(cholesky(self.precision))
        whitened = apply(root, self.slope)
        return apply(root.mT, whitened), self.height + (whitened**2).sum(-1) / 2, root

    def log_peak(self) -> Array:
        return self.peak()[1]

    def peak_rounding(self) -> Array:
        size = xp.sum((inverse(self.frame.basis) @ self.frame.origin) ** 2)
        return 1e-14 * xp.abs(self.height) + 1e-29 * size

    def height_at(self, member: Self) -> Array:
        mode = member.peak()[0]
        return self.height + (mode * (self.slope - apply(self.precision, mode) / 2)).sum(-1)

    def divergence_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        center, _, own_root = self.peak()
        # Whitened by self, the precision is the identity plus a step that does not cancel.
        precision = own_root @ other.precision @ own_root.T
        mixed = eta[..., None, None] * xp.eye(len(center)) + t[..., None, None] * precision
        root = _invert_lower(cholesky(mixed))
        pull = own_root @ (other.slope - other.precision @ center)
        shift = t[..., None] * apply(root.mT, apply(root, pull))
        ratios = _diagonal(root) ** 2
        spread = log_gap(ratios - 1, ratios).sum(-1) + (xp.tril(root, -1) ** 2).sum((-2, -1))
        return spread / 2, (shift**2).sum(-1) / 2

    def variance_parts(self, other: Self, t: Array, eta: Array) -> tuple[Array, Array]:
        center, _, root = self.between(other, t, eta).peak()
        step = other.precision - self.precision
        pace = apply(root, other.slope - self.slope - apply(step, center))
        return ((root @ step @ root.mT) ** 2).sum((-2, -1)) / 2, (pace**2).sum(-1)

    def log_volume(self) -> Array:
        log_determinant = _log_diagonal(self.peak()[2]) + _log_diagonal(self.frame.basis)
        return self.slope.shape[-1] * LOG_2PI / 2 + log_determinant

    def scaled(self, variance: Array) -> MultivariateNormal:
        normal = self.distribution()
        return normal.replace(cov=normal.cov * variance[..., None, None])

    def is_proper(self) -> Array:
        pivots = _diagonal(cholesky(self.precision)) ** 2
        return xp.all(pivots > 1e-12 * _diagonal(self.precision) + 1e-24, -1)

    def distribution(self) -> MultivariateNormal:
        center, _, root = self.peak()
        scale = self.frame.basis @ root.mT
        mean = self.frame.origin + apply(self.frame.basis, center)
        return MultivariateNormal(mean, scale @ scale.mT)


def apply(matrix: Array, vector: Array) -> Array:
    return xp.einsum("...ij,...j->...i", matrix, vector)


def _invert_lower(lower: Array) -> Array:
    if on_host():  # Elimination on an upper triangle swaps no rows, and so is a substitution.
        return inverse(lower.mT).mT
    identity = xp.broadcast_to(xp.eye(lower.shape[-1]), lower.shape)
    return jax.scipy.linalg.solve_triangular(lower, identity, lower=True)


def _log_diagonal(matrix: Array) -> Array:
    return xp.log(xp.abs(_diagonal(matrix))).sum(-1)


def _diagonal(matrix: Array) -> Array:
    return xp.diagonal(matrix, axis1=-2, axis2=-1)
