"""Regression by the Bayesian method of moments (BMOM), which assumes no likelihood.

Least squares gives E β, Var(β | σ²) and E σ². Maximum entropy then makes β given σ² normal, and
σ² exponential.
"""

import dataclasses
import math

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from scipy import special

from jaxpost.densities.gamma import Gamma
from jaxpost.densities.multivariate_normal import MultivariateNormal
from jaxpost.densities.normal import LOG_2PI, Normal
from jaxpost.densities.student import StudentT
from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import Values, always, checked, entry, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.tables.formula import Coding, encode
from jaxpost.tables.identification import explain
from jaxpost.tables.rows import Rows
from jaxpost.zellner.method_of_moments.laplace import Laplace, log_mixture

_log_mixture = entry(log_mixture, static_argnums=1, host=always)


@dataclasses.dataclass(frozen=True)
class _MatrixCoding:
    """Stands where a formula has its `Coding`, for data that are numbers already."""

    names: tuple[str, ...]
    assumptions: tuple[str, ...] = ()

    def matrix(self, new: object) -> tuple[Values, float]:
        x = _finite(new, "The design matrix")
        if x.ndim != 2 or x.shape[1] != len(self.names) or not self.names:
            raise JaxpostError(
                f"The design matrix has shape {x.shape}, but needs a row for each observation and "
                "a column for each coefficient."
            )
        return x, 0.0

    def rows(self, new: object) -> Rows:
        if not isinstance(new, tuple | list) or len(new) != 2:
            raise JaxpostError("This fit had no formula, so give the new data as a pair (x, y).")
        x, y = self.matrix(new[0])[0], _finite(new[1], "The response")
        if y.shape != x.shape[:1]:
            raise JaxpostError(f"The response has shape {y.shape}, but needs {x.shape[:1]}.")
        ones = np.ones(len(y))
        return Rows(x, y, ones, ones, 0 * ones, ones)


def _finite(value: object, name: str) -> Values:
    return checked(value, name, -1e300, 1e300)


class BMOM(Module):
    """A fit by `bmom`.

    Attributes:
        s2: E σ², the residual variance.
        dof: its degrees of freedom, n - k.

    Example:
        >>> x = np.vander([0.0, 1.0, 2.0, 3.0], 2)
        >>> fit = jp.zellner.bmom(x, [0.1, 0.9, 2.2, 2.8])
        >>> print(fit.summary()["mean"].round(2).tolist(), fit.forecast([[4, 1]]).mean.round(2))
        [0.94, 0.09] [3.85]
        >>> new = [[4, 1]], [4.0]
        >>> print(fit.log_predictive(new).round(2), fit.log_predictive_odds(new).round(2))
        0.13 0.19
    """

    s2: Values
    dof: int = static()
    _coefficients: Values
    _root: Values
    """R such that (X′X)⁻¹ is `R @ R.T`."""
    _coding: Coding | _MatrixCoding = static()
    _formula: str = static()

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
        """Tabulate the coefficients.

        Args:
            level: the probability in each equal-tailed interval.

        Returns:
            A row for each, with its mean, sd and interval, and the ordinary Bayesian interval.
        """
        posterior = self.posterior
        columns = (
            posterior.mean,
            posterior.sd,
            *posterior.interval(level),
            *self.bayes.interval(level),
        )
        labels = "mean", "sd", "lower", "upper", "bayes_lower", "bayes_upper"
        return pd.DataFrame(dict(zip(labels, columns, strict=True)), index=list(self.names))

    def forecast(self, new: object) -> Laplace:
        """Predict the response.

        Args:
            new: a table of covariates or, for a fit without a formula, a design matrix.

        Returns:
            The distribution of each row's response.
        """
        x, offset = self._coding.matrix(new)
        variance = self.s2 * (1 + ((x @ self._root) ** 2).sum(1))
        return Laplace(Normal(x @ self._coefficients + offset, variance**0.5))

    def log_predictive(self, new: object) -> Values:
        """Score the fit on new data.

        Args:
            new: a table with the responses or, for a fit without a formula, a pair `(x, y)`.

        Returns:
            The joint log predictive density of the responses.
        """
        log_scale, squared_error, count = self._surprise(new)
        return log_scale + _log_mixture(squared_error, count)

    def log_predictive_odds(self, new: object) -> Values:
        """Compare the fit with the ordinary Bayesian one on new data.

        Args:
            new: a table with the responses or, for a fit without a formula, a pair `(x, y)`.

        Returns:
            The log Bayes factor in favor of BMOM.
        """
        _, squared_error, count = self._surprise(new)
        half = self.dof / 2
        student = (
            special.gammaln(half + count / 2)
            - special.gammaln(half)
            - count / 2 * math.log(half)
            - (half + count / 2) * namespace(squared_error).log1p(squared_error / self.dof)
        )
        return _log_mixture(squared_error, count) - student

    def _surprise(self, new: object) -> tuple[Values, Values, int]:
        """The log height at the peak, and the squared distance from it, if σ² were s²."""
        rows = self._coding.rows(new)
        x, y = rows.x, rows.y - rows.offset
        if not len(y):
            raise JaxpostError("The new data have no rows. Give at least one.")
        errors, spread = y - x @ self._coefficients, x @ self._root
        # By Woodbury's identity, this ridge regression stands in for the covariance of all rows.
        size, xp = len(self.names), namespace(errors, spread)
        stacked = xp.vstack([xp.column_stack([spread, errors]), np.eye(size, size + 1)])
        diagonal = xp.abs(xp.diag(xp.linalg.qr(stacked, mode="r")))
        log_scale = -xp.log(diagonal[:-1]).sum() - len(y) / 2 * (LOG_2PI + xp.log(self.s2))
        return log_scale, diagonal[-1] ** 2 / self.s2, len(y)

    def __repr__(self) -> str:
        return f"BMOM fit of {self._formula}\n{self.summary()}"


def bmom(formula: str | ArrayLike, data: object, *, dropna: bool = False) -> BMOM:
    """Fit a linear regression from two assumptions on its realized errors.

    Args:
        formula: such as `y ~ x + C(site)`. Or a design matrix, which may be traced. New data are
            then a matrix too, or with their responses a pair.
        data: a data frame, or a dict of columns. With a matrix, the response.
        dropna: whether to drop a table's rows with missing values rather than refuse them.

    Returns:
        The `BMOM` fit, whose `posterior` is the Laplace distribution of the coefficients.

    Example:
        >>> fit = jp.zellner.bmom("y ~ x", {"x": [0, 1, 2, 3], "y": [0.1, 0.9, 2.2, 2.8]})
        >>> print(fit.posterior.mean.round(2))
        [0.09 0.94]
    """
    coding: Coding | _MatrixCoding
    if np.ndim(formula):
        coding = _MatrixCoding(tuple(f"x{k}" for k in range(np.shape(formula)[-1])))
        rows, formula = coding.rows((formula, data)), "a design matrix"
    else:
        coding, (rows,) = encode(str(formula), {"the data": data}, outcome="real", dropna=dropna)
    (count, size), xp = rows.x.shape, namespace(rows)
    if xp is np and (flaw := explain([rows], coding.names, "real", has_prior=False)):
        raise JaxpostError(flaw)
    if count <= size:
        raise JaxpostError(f"{count} rows are too few for {size} coefficients. Add data.")
    upper = xp.linalg.qr(xp.column_stack([rows.x, rows.y - rows.offset]), mode="r")
    root = xp.linalg.inv(upper[:size, :size])
    if xp is not np:  # A trace cannot refuse collinear columns.
        apart = xp.abs(xp.diag(upper)[:size]) > 1e-13 * xp.linalg.norm(rows.x, axis=0)
        root *= xp.where(apart.all(), 1.0, np.nan)
    s2 = upper[size, size] ** 2 / (count - size)
    return BMOM(s2, count - size, root @ upper[:size, size], root, coding, str(formula))
