"""Regression by the Bayesian method of moments (BMOM), which assumes no likelihood.

Least squares gives E β, Var(β | σ²) and E σ². Maximum entropy then makes β given σ² normal, and
σ² exponential.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from jaxpost.densities.gamma import Gamma
from jaxpost.densities.multivariate_normal import MultivariateNormal
from jaxpost.densities.normal import LOG_2PI, Normal
from jaxpost.densities.student import StudentT
from jaxpost.errors import JaxpostError
from jaxpost.numerics.boundary import entry
from jaxpost.tables.formula import Coding, encode
from jaxpost.tables.identification import explain
from jaxpost.zellner.laplace import Laplace, log_mixture

_log_mixture = entry(log_mixture, static_argnums=1)


@dataclasses.dataclass(frozen=True, repr=False)
class BMOM:
    """A fit by `bmom`.

    Attributes:
        s2: E σ², the residual variance.
        dof: its degrees of freedom, n - k.
    """

    s2: float
    dof: int
    _coefficients: np.ndarray
    _root: np.ndarray
    """R such that (X′X)⁻¹ is `R @ R.T`."""
    _coding: Coding
    _formula: str

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients, in order."""
        return self._coding.names

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was decided in reading the data, such as reference categories."""
        return self._coding.assumptions

    @property
    def posterior(self) -> Laplace:
        """The coefficients, with σ² integrated out."""
        return Laplace(self.normal)

    @property
    def normal(self) -> MultivariateNormal:
        """The coefficients by maximum entropy from their mean and covariance alone."""
        return MultivariateNormal(self._coefficients, self.s2 * self._root @ self._root.T)

    @property
    def variance(self) -> Gamma:
        """σ², which is exponential."""
        return Gamma(1.0, 1 / self.s2)

    @property
    def bayes(self) -> StudentT:
        """The coefficients by Bayes' rule, with normal errors and the prior 1/σ."""
        normal = self.normal
        return StudentT(Gamma(self.dof / 2, self.dof * self.s2 / 2), normal, normal.layout)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's mean, sd and equal-tailed interval, and the ordinary Bayesian one."""
        posterior = self.posterior
        columns = (
            posterior.mean,
            posterior.sd,
            *posterior.interval(level),
            *self.bayes.interval(level),
        )
        labels = "mean", "sd", "lower", "upper", "bayes_lower", "bayes_upper"
        return pd.DataFrame(dict(zip(labels, columns, strict=True)), index=list(self.names))

    def forecast(self, new: Any) -> Laplace:
        """The response of each row of `new`, which needs only the covariates."""
        x, offset = self._coding.matrix(new)
        variance = self.s2 * (1 + ((x @ self._root) ** 2).sum(1))
        return Laplace(Normal(x @ self._coefficients + offset, np.sqrt(variance)))

    def log_predictive(self, new: Any) -> float:
        """The joint log density of the responses in `new`."""
        log_scale, squared_error, count = self._surprise(new)
        return log_scale + float(_log_mixture(squared_error, count))

    def log_predictive_odds(self, new: Any) -> float:
        """The log Bayes factor from `new`, in favor of BMOM against the ordinary Bayesian fit."""
        _, squared_error, count = self._surprise(new)
        half = self.dof / 2
        student = (
            special.gammaln(half + count / 2)
            - special.gammaln(half)
            - count / 2 * math.log(half)
            - (half + count / 2) * math.log1p(squared_error / self.dof)
        )
        return float(_log_mixture(squared_error, count) - student)

    def _surprise(self, new: Any) -> tuple[float, float, int]:
        """The log height at the peak, and the squared distance from it, if σ² were s²."""
        rows = self._coding.rows(new)
        x, y = rows.x, rows.y - rows.offset
        if not len(y):
            raise JaxpostError("The new data have no rows. Give at least one.")
        errors, spread = y - x @ self._coefficients, x @ self._root
        # By Woodbury's identity, this ridge regression stands in for the covariance of all rows.
        size = len(self.names)
        stacked = np.block([[spread, errors[:, None]], [np.eye(size), np.zeros((size, 1))]])
        diagonal = np.abs(np.diag(np.linalg.qr(stacked, mode="r")))
        log_scale = -np.log(diagonal[:-1]).sum() - len(y) / 2 * (LOG_2PI + math.log(self.s2))
        return float(log_scale), float(diagonal[-1] ** 2 / self.s2), len(y)

    def __repr__(self) -> str:
        return f"BMOM fit of {self._formula}\n{self.summary()}"


def bmom(formula: str, data: Any, *, dropna: bool = False) -> BMOM:
    """Fit a linear regression from two assumptions on its realized errors.

    Args:
        formula: such as `y ~ x + C(site)`.
        data: a data frame, or a dict of columns.
        dropna: whether to drop rows with missing values rather than refuse them.
    """
    coding, (rows,) = encode(formula, {"the data": data}, outcome="real", dropna=dropna)
    if (flaw := explain([rows], coding.names, "real")) is not None:
        # BMOM has no prior, so that remedy does not apply.
        raise JaxpostError(flaw.partition(", or use prior=")[0].rstrip(".") + ".")
    count, size = rows.x.shape
    upper = np.linalg.qr(np.column_stack([rows.x, rows.y - rows.offset]), mode="r")
    root = linalg.solve_triangular(upper[:size, :size], np.eye(size))
    s2 = float(upper[size, size] ** 2 / (count - size))
    return BMOM(s2, count - size, root @ upper[:size, size], root, coding, formula)
