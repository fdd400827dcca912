"""The terms of a linear regression with normal errors."""

from typing import Any, NamedTuple

import numpy as np

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import LOG_2PI
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.runtime.boundary import has_tracers, namespace
from jaxpost.tables.rows import Rows


class LeastSquares(NamedTuple):
    """A study as a few rows with the same sum of squared errors, whatever the coefficients."""

    x: Any
    y: Any
    n: Any

    @classmethod
    def of(cls, rows: Rows) -> "LeastSquares":
        xp = namespace(rows)
        table = xp.sqrt(rows.weight)[:, None] * xp.column_stack([rows.x, rows.y - rows.offset])
        if not has_tracers(table):  # QR has no derivative where a column is zero.
            table = np.linalg.qr(np.vstack([table, np.zeros((table.shape[1],) * 2)]), mode="r")
        return cls(table[:, :-1], table[:, -1], rows.weight.sum())

    def residual_sd(self) -> Any:
        """On n - rank degrees of freedom. NaN if there are none, or if the fit is perfect."""
        xp = namespace(self)
        norms = xp.linalg.norm(self.x, axis=0)
        scaled = self.x / xp.where(norms > 0, norms, 1.0)
        fit, _, rank, _ = xp.linalg.lstsq(scaled, self.y, rcond=1e-13)
        squares = ((self.y - scaled @ fit) ** 2).sum()
        known = (self.n > rank) & (squares > 1e-26 * (self.y @ self.y))
        return xp.sqrt(squares / xp.where(known, self.n - rank, np.nan))

    def term(self, sigma: Any) -> Term:
        """The likelihood, with σ as a further parameter if it is None."""
        xp, constant = namespace(self, sigma), -self.n * LOG_2PI / 2
        if sigma is not None:
            return GaussianKernel(constant - self.n * xp.log(sigma), self.x / sigma, self.y / sigma)
        gaussian = GaussianKernel(np.zeros(()), self.x, self.y)
        return NormalGammaKernel(constant, gaussian, self.n, gaussian.layout)
