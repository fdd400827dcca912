"""Mode plus Wald for a fixed a0, with many trials' Newton steps taken side by side."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Flat
from jaxpost.design.analysis import Analysis, Finding, Nearby, fixed_weights
from jaxpost.models.glm import RowLikelihood
from jaxpost.numerics.autodiff import derivative, value_and_slope
from jaxpost.numerics.module import static
from jaxpost.rules import Fixed, Rule
from jaxpost.rules.rule import HISTORY, Studies
from jaxpost.status import Status, unless

_MAX_COEFFICIENTS = 12
# After a step this short, in sds, the curvature has settled to about as many digits.
_SETTLED = 1e-4
_QUICK_STEPS, _PATIENT_STEPS = 5, 12


class Newton(Analysis):
    """Trials that have not settled in time go to a search that can tell whether a mode exists."""

    steps: int = static(default=_QUICK_STEPS)

    @staticmethod
    def suits(rule: Rule, studies: Studies) -> bool:
        concave = isinstance(studies.prior, Flat | GaussianKernel)
        small = studies.prior.layout.size <= _MAX_COEFFICIENTS
        return concave and small and isinstance(rule, Fixed) and isinstance(studies.current, RowLikelihood)

    @property
    def width(self) -> int:
        return 64

    def harder(self, studies: Studies) -> Analysis:
        if self.steps < _PATIENT_STEPS:
            return self.replace(steps=_PATIENT_STEPS)
        return Nearby.at_level(self, studies, 0)

    def __call__(self, studies: Studies, points: Array, guess: Array) -> Finding:
        weights, size = fixed_weights(self.rule, studies), len(guess)
        upper = np.triu_indices(size)
        position = np.zeros((size, size), int)
        position[upper] = position.T[upper] = np.arange(len(upper[0]))

        def derivatives(term: Any, x: Array, shared: bool) -> tuple[Array, Array]:
            rows = term.rows
            score = derivative(lambda eta: term.family.log_likelihood(rows, eta, x[-1]) * rows.weight)
            if shared:
                slope, bend = value_and_slope(score, rows.x @ x + rows.offset)
                return slope @ rows.x, (-bend @ (rows.x[:, upper[0]] * rows.x[:, upper[1]]))[position]
            columns = rows.x.T
            slope, bend = value_and_slope(score, sum(c * b for c, b in zip(columns, x, strict=True)) + rows.offset)
            both = jnp.concatenate([slope[None], -bend * columns]) @ rows.x
            return both[0], both[1:]

        def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
            x = state[0]
            slope, curvature = jax.grad(studies.prior.log_value)(x), -jax.hessian(studies.prior.log_value)(x)
            for k, term in enumerate(studies.terms[1:], 1):
                own_slope, own_curvature = derivatives(term, x, k > 1)
                slope, curvature = slope + weights[k] * own_slope, curvature + weights[k] * own_curvature
            covariance = _invert(curvature)
            move = (covariance * slope).sum(-1)
            return (x + move, jnp.diag(covariance), move, move @ slope), None

        zeros = jnp.zeros(size)
        mode, variance, move, decrement = jax.lax.scan(step, (guess, zeros, zeros, jnp.zeros(())), length=self.steps)[0]
        # Under separation the decrement vanishes too, but the linear predictors keep moving.
        shift = jnp.abs(studies.current.rows.x @ move).max()
        settled = (jnp.abs(decrement) < _SETTLED**2) & (shift < 1e-2) & (variance > 0).all()
        mode, sd = mode[self.index], jnp.sqrt(variance[self.index])
        a0 = weights[HISTORY]
        return Finding(ndtr((points - mode) / sd), mode, a0, 1 - a0.mean(), unless(settled, Status.INACCURATE))


def _invert(matrix: Array) -> Array:
    """By sweeps, which vectorize across trials where LAPACK would loop. NaN if it is singular."""
    diagonal, eye = jnp.diag(matrix), np.eye(len(matrix))
    for k in range(len(matrix)):
        pivot = jnp.where(matrix[k, k] > 1e-11 * diagonal[k], matrix[k, k], jnp.nan)
        row = matrix[k] - eye[k]
        matrix = jnp.where(np.add.outer(eye[k], eye[k]) == 2, -1 / pivot, matrix - jnp.outer(row, row) / pivot)
    return -matrix
