"""Mode plus Wald for a fixed a0, with many trials' Newton steps taken side by side.

Subjects are drawn from one table of covariates, so a trial comes down to totals for its distinct
rows. All trials then share one design matrix, and each step is a few matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import DTypeLike

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Flat
from jaxpost.design.simulation.analysis import Analysis, Finding, Simulated
from jaxpost.design.simulation.subjects import Population
from jaxpost.design.simulation.tail_quadrature import TailQuadrature
from jaxpost.estimands.estimand import Parameter
from jaxpost.models.families.family import RowLikelihood
from jaxpost.numerics.linalg import invert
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


class _NewtonStep(NamedTuple):
    u: Array
    move: Array
    """The step that led to u. The slope and the covariance are those at its start."""
    slope: Array
    covariance: Array


class Newton(Analysis):
    """Trials that do not settle in time go to a search that can tell whether a mode exists."""

    x: np.ndarray
    """The distinct rows, in coordinates u that whiten them: the coefficients are `basis @ u`."""
    basis: np.ndarray
    offset: np.ndarray
    slots: np.ndarray
    """The distinct row of each row of the population."""
    history: np.ndarray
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
        """None unless rows merge, the log posterior is concave, and it is small enough to gain."""
        size, family = len(population.columns), population.family
        concave = family.is_concave and isinstance(template.prior, Flat | GaussianKernel)
        plain = family.is_linear and population.names == population.columns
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
        return TailQuadrature.at_level(self, studies, 0)

    def __call__(self, trial: Simulated, points: Array) -> Finding:
        current, weights = trial.studies.current, self.rule.fixed_weights(trial.studies)
        assert isinstance(current, RowLikelihood) and weights is not None
        a0, slots = weights[HISTORY], self.slots[trial.origins]
        weight, *totals = (
            (a0 @ past).at[slots].add(own, mode="promise_in_bounds")
            for past, own in zip(self.history, _summands(current.rows), strict=True)
        )
        # The likelihood is linear in the outcomes, so equal rows merge into their means.
        y, trials, event = (total / jnp.where(weight > 0, weight, 1.0) for total in totals)
        rows = Rows(self.x, y, trials, event, self.offset, weight)
        size = len(self.basis)
        upper, place = np.triu_indices(size), np.zeros((size, size), int)
        place[upper] = place.T[upper] = np.arange(len(upper[0]))

        def log_prior(u: Array) -> Array:
            return trial.studies.prior.log_value(self.basis @ u)

        def climb(u: Array, steps: int, precision: DTypeLike) -> _NewtonStep:
            data = jax.tree.map(lambda column: column.astype(precision), rows)
            products = data.x[:, upper[0]] * data.x[:, upper[1]]
            score = derivative(
                lambda eta: current.family.log_likelihood(data, eta, eta) * data.weight
            )

            def step(state: _NewtonStep, _: None) -> tuple[_NewtonStep, None]:
                u = state.u
                slopes, bends = value_and_slope(score, u.astype(precision) @ data.x.T + data.offset)
                slope = slopes @ data.x + jax.grad(log_prior)(u)
                covariance = invert(-(bends @ products)[place] - jax.hessian(log_prior)(u))
                move = (covariance * slope).sum(-1)
                return _NewtonStep(u + move, move, slope, covariance), None

            return jax.lax.scan(step, _NewtonStep(u, u, u, jnp.eye(size)), length=steps)[0]

        rough, exact = self.steps
        start = climb(jnp.linalg.inv(self.basis) @ trial.parameters, rough, jnp.float32)
        end = climb(start.u, exact, jnp.float64)
        # Under separation the gain vanishes too, but the linear predictors keep moving.
        settled = (jnp.abs(end.move @ end.slope) < _SETTLED**2) & (end.move @ end.move < 1e-2)
        along = self.basis[self.index]
        mode, sd = along @ end.u, jnp.sqrt(along @ end.covariance @ along)
        status = unless(settled & (sd > 0), Status.INACCURATE)
        return Finding(ndtr((points - mode) / sd), mode, a0, 1 - a0.mean(), status)


def _summands(rows: Rows) -> list[Array]:
    return [rows.weight, *(rows.weight * column for column in (rows.y, rows.trials, rows.event))]
