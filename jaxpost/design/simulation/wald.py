"""Mode plus Wald for a fixed a0, with many trials' Newton steps taken side by side.

Subjects are drawn from one table of covariates, so a trial comes down to totals for its distinct
rows. All trials then share one design matrix, and each step is a few matrix products.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Flat
from jaxpost.design.simulation.analysis import Analysis, Finding, Simulated
from jaxpost.design.simulation.subjects import Population
from jaxpost.design.simulation.tail_quadrature import Sliced
from jaxpost.estimands.estimand import Parameter
from jaxpost.rules import Rule
from jaxpost.rules.studies import HISTORY, Studies
from jaxpost.runtime.autodiff import derivative, value_and_slope
from jaxpost.runtime.module import static
from jaxpost.status import Status, unless
from jaxpost.tables.rows import Rows

_MAX_COEFFICIENTS, _MAX_ROWS = 12, 10_000
# After a step this short, in sds, the curvature has settled to more digits than that.
_SETTLED = 1e-4
# Steps in float32, which only find a start, and then in float64.
_QUICK, _PATIENT = (4, 1), (0, 14)


class Newton(Analysis):
    """Trials that do not settle in time go to a search that can tell whether a mode exists."""

    x: Any
    """The distinct rows, in coordinates u that whiten them: the coefficients are `basis @ u`."""
    basis: Any
    offset: Any
    slots: Any
    """The distinct row of each row of the population."""
    history: Any
    """Shape (total, study, distinct row)."""
    steps: tuple[int, int] = static(default=_QUICK)

    @classmethod
    def of(
        cls,
        rule: Rule,
        estimand: Parameter,
        population: Population,
        template: Studies,
        history: Sequence[Rows],
    ) -> "Newton | None":
        """None unless the log posterior is concave, and is small enough to gain by this."""
        size, family = len(population.columns), population.model.family
        concave = isinstance(template.prior, Flat | GaussianKernel)
        plain = population.names == population.columns and family != "piecewise_exponential"
        fixed = rule.fixed_weights(template) is not None
        if not (fixed and concave and plain and size <= _MAX_COEFFICIENTS):
            return None
        tables = [np.column_stack([population.x.reshape(-1, size), population.offset.ravel()])]
        tables += [np.column_stack([rows.x, rows.offset]) for rows in history]
        distinct, inverse = np.unique(np.vstack(tables), axis=0, return_inverse=True)
        x, offset = distinct[:, :-1], distinct[:, -1]
        if len(x) > _MAX_ROWS or np.linalg.matrix_rank(x) < size:
            return None
        slots, *own = np.split(inverse.astype(np.int32), np.cumsum([len(t) for t in tables[:-1]]))
        totals = [
            [np.bincount(where, column, len(x)) for column in _summands(rows)]
            for where, rows in zip(own, history, strict=True)
        ]
        basis = np.linalg.inv(np.linalg.qr(x, mode="r"))
        return cls(
            rule,
            estimand,
            True,
            x @ basis,
            basis,
            offset,
            slots,
            np.array(totals, float).swapaxes(0, 1),
        )

    @property
    def width(self) -> int:
        return max(min(64, 2**17 // len(self.x)), 1)

    def harder(self, studies: Studies) -> Analysis:
        if self.steps == _QUICK:
            return self.replace(steps=_PATIENT)
        return Sliced.at_level(self, studies, 0)

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        current: Any = trial.studies.current
        a0, slots = self.rule.fixed_weights(trial.studies)[HISTORY], self.slots[trial.origins]
        weight, *totals = (
            (a0 @ past).at[slots].add(own, mode="promise_in_bounds")
            for past, own in zip(self.history, _summands(current.rows), strict=True)
        )
        # These likelihoods are linear in the outcomes, so equal rows merge into their means.
        y, trials, event = (total / jnp.where(weight > 0, weight, 1.0) for total in totals)
        rows = Rows(self.x, y, trials, event, self.offset, weight)  # type: ignore[arg-type]
        size = len(self.basis)
        upper, place = np.triu_indices(size), np.zeros((size, size), int)
        place[upper] = place.T[upper] = np.arange(len(upper[0]))

        def log_prior(u: Array) -> Array:
            return trial.studies.prior.log_value(self.basis @ u)

        def climb(u: Array, steps: int, precision: Any) -> Any:
            data = jax.tree.map(lambda column: column.astype(precision), rows)
            products = data.x[:, upper[0]] * data.x[:, upper[1]]
            score = derivative(
                lambda eta: current.family.log_likelihood(data, eta, eta) * data.weight
            )

            def step(state: Any, _: None) -> tuple[Any, None]:
                u = state[0]
                slopes, bends = value_and_slope(score, u.astype(precision) @ data.x.T + data.offset)
                slope = slopes @ data.x + jax.grad(log_prior)(u)
                covariance = _invert(-(bends @ products)[place] - jax.hessian(log_prior)(u))
                move = (covariance * slope).sum(-1)
                return (u + move, move, slope, covariance), None

            return jax.lax.scan(step, (u, u, u, jnp.eye(size)), length=steps)[0]

        start = climb(jnp.linalg.inv(self.basis) @ trial.parameters, self.steps[0], jnp.float32)[0]
        u, move, slope, covariance = climb(start, self.steps[1], jnp.float64)
        # Under separation the gain vanishes too, but the linear predictors keep moving.
        settled = (jnp.abs(move @ slope) < _SETTLED**2) & (move @ move < 1e-2)
        along = self.basis[self.index]
        mode, sd = along @ u, jnp.sqrt(along @ covariance @ along)
        status = unless(settled & (sd > 0), Status.INACCURATE)
        return Finding(ndtr((points - mode) / sd), mode, a0, 1 - a0.mean(), status)


def _summands(rows: Rows) -> list[Any]:
    return [rows.weight, *(rows.weight * column for column in (rows.y, rows.trials, rows.event))]


def _invert(matrix: Array) -> Array:
    """By sweeps, which vectorize across trials where LAPACK would loop. NaN if it is singular."""
    diagonal, eye = jnp.diag(matrix), jnp.eye(len(matrix))

    def sweep(k: Array, matrix: Array) -> Array:
        pivot = jnp.where(matrix[k, k] > 1e-11 * diagonal[k], matrix[k, k], jnp.nan)
        own, row = eye[k], matrix[k] / pivot
        rest = (matrix - jnp.outer(matrix[k], row)) * jnp.outer(1 - own, 1 - own)
        row *= 1 - own
        return rest + jnp.outer(own, row) + jnp.outer(row - own / pivot, own)

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)
