"""Regression and survival models from a formula."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Flat, Term
from jaxpost.errors import JaxpostError
from jaxpost.models import piecewise
from jaxpost.models.families import FAMILIES, Family
from jaxpost.models.glm import LOG_SHAPE_SD, RowLikelihood, compact
from jaxpost.models.least_squares import LeastSquares
from jaxpost.models.model import Description, Model, as_prior_term
from jaxpost.models.noise import Noise
from jaxpost.models.priors import (
    WIDTH,
    Columns,
    on_coefficients,
    weak_gaussian,
    weak_glm,
    with_shape,
)
from jaxpost.models.summary import require
from jaxpost.numerics.layout import Layout
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import has_tracers, namespace
from jaxpost.runtime.module import static
from jaxpost.tables import identification
from jaxpost.tables.rows import Outcome, Rows


class Regression(Model):
    """A regression on data frames, or on mappings of columns. The studies share all parameters.

    Args:
        formula: such as `"y ~ x + site"`, `"cbind(events, others) ~ x"`,
            `"count ~ x + offset(log(time))"` or `"Surv(time, event) ~ x"`.
        family: `"gaussian"`, `"binomial"` (logistic), `"probit"`, `"poisson"`,
            `"negative_binomial"`, `"gamma"`, `"exponential"`, `"weibull"` or
            `"piecewise_exponential"`.
        sigma: for a gaussian family, as in `Normal`.
        prior: of the coefficients: `"flat"`; `"weak"`, which is normal and scaled to the current
            data; a density of the vector; or a scalar density, for each coefficient.
        weights: a column that multiplies each row's log-likelihood, such as propensity weights.
        control: `{column: value}` for a treatment column: its reference level, and its value in
            a historical study that lacks it.
        event: which of a binary outcome's two labels is the event.
        dropna: whether to drop rows with missing values. Otherwise they are an error.
        breaks: for a piecewise exponential family, the times at which the hazard changes, or a
            number of intervals with equally many current events in each.
        precision_prior: as in `Normal`.
    """

    formula: str = static()
    family: str = static()
    noise: Noise
    prior_kind: str = static()
    prior: Any
    breaks: int | tuple[float, ...] = static()
    reading: tuple[tuple[str, Any], ...] = static()

    def __init__(
        self,
        formula: str,
        family: str = "gaussian",
        sigma: Any = None,
        prior: Any = "flat",
        *,
        weights: str | None = None,
        control: Mapping[str, Any] | None = None,
        event: Any = None,
        dropna: bool = False,
        breaks: int | Sequence[float] = 5,
        precision_prior: Any = None,
    ) -> None:
        family = str(family).strip().lower().replace("-", "_").replace(" ", "_")
        if family != "gaussian" and family not in FAMILIES:
            raise JaxpostError(
                f"Unknown family {family!r}. Choose from gaussian, {', '.join(FAMILIES)}."
            )
        if family != "gaussian" and not (sigma is None and precision_prior is None):
            given = "precision_prior" if sigma is None else "sigma"
            raise JaxpostError(f"The {family} family has no σ. Leave `{given}` out.")
        if isinstance(prior, str) and prior not in ("flat", "weak"):
            raise JaxpostError(f"prior must be 'flat', 'weak' or a density, not {prior!r}.")
        if not isinstance(control or {}, Mapping):
            raise JaxpostError(f"control must name its column, as in {{'arm': {control!r}}}.")
        control_items = tuple((control or {}).items())
        self._set(
            formula=formula,
            family=family,
            noise=Noise(sigma, precision_prior),
            prior_kind=prior if isinstance(prior, str) else "density",
            prior=None if isinstance(prior, str) else prior,
            breaks=int(breaks)
            if isinstance(breaks, int | np.integer)
            else tuple(np.ravel(breaks).tolist()),
            reading=(
                ("weights", weights),
                ("control", control_items),
                ("event", event),
                ("dropna", dropna),
            ),
        )

    def __repr__(self) -> str:
        prior = self.prior or self.prior_kind
        return f"Regression({self.formula!r}, family={self.family!r}, prior={prior!r})"

    @property
    def title(self) -> str:
        return f"{self.formula} ({self.family.replace('_', ' ')})"

    @property
    def ratio(self) -> str | None:
        return None if self.glm is None else self.glm.ratio

    @property
    def glm(self) -> Family | None:
        """The family, unless it is gaussian."""
        return FAMILIES.get(self.family)

    @property
    def outcome(self) -> Outcome:
        return "real" if self.glm is None else self.glm.outcome

    def encode(self, data: Mapping[str, Any]) -> tuple[Any, list[Rows]]:
        """The coding of the formula's columns over these studies, and each one's rows."""
        from jaxpost.models.offsets import check_offset
        from jaxpost.tables.formula import encode  # It loads pandas.

        options = dict(self.reading)
        options["control"] = dict(options["control"])
        given = {label: table for label, table in data.items() if table is not None}
        coding, encoded = encode(self.formula, given, outcome=self.outcome, **options)
        if self.glm is not None:
            check_offset(self.formula, encoded)
        rows = dict(zip(given, encoded, strict=True))
        return coding, [rows.get(label, take(encoded[0], slice(0))) for label in data]

    def read(self, data: Mapping[str, Any]) -> tuple[Studies, Description]:
        coding, rows = self.encode(data)
        studies, description = self.from_rows(rows, coding.names, coding.powers, list(data))
        notes = (*description.assumptions, *coding.assumptions)
        described = dataclasses.replace(description, assumptions=notes, coding=coding, rows=rows)
        return studies, described

    def from_rows(
        self,
        studies: Sequence[Rows],
        columns: Sequence[str],
        powers: tuple[Any, ...],
        labels: Sequence[str] = (),
    ) -> tuple[Studies, Description]:
        """`read` for coded studies, the current one first. That one's rows may be traced."""
        labels = labels or ["current data", *["historical data"] * (len(studies) - 1)]
        sizes = tuple((rows.weight * rows.trials).sum() for rows in studies[1:])
        names, baselines, model = tuple(columns), int(tuple(columns[:1]) == ("Intercept",)), self
        subjects = studies
        if self.family == "piecewise_exponential":
            breaks = piecewise.choose_breaks(self.breaks, studies)
            model = self.replace(breaks=tuple(breaks.tolist()))
            subjects = [_slopes(rows, columns) for rows in studies]
            studies = [piecewise.split_rows(rows, breaks) for rows in subjects]
            powers = ((),) * (len(breaks) + 1) + powers[baselines:]
            names, baselines = piecewise.interval_names(breaks) + names[baselines:], len(breaks) + 1
        if self.glm is not None:
            limits.COORDINATES.check(len(names), "The parameter")
        current, *historical = map(model._likelihood, subjects, range(len(studies)), labels)
        if isinstance(current, RowLikelihood):
            ridge = current.family.shear(studies)
            current, *historical = (term.replace(ridge=ridge) for term in (current, *historical))
        free = np.zeros((0, len(names)))
        if self.prior_kind == "flat":
            past = np.vstack([rows.x[rows.weight > 0] for rows in studies[1:]])
            free = _in_units_of(studies[0].x, identification.null_space(past).T)
        prior = self._prior(studies, powers, baselines)
        pin, pinned = self._pin(free, current), len(free) > 0
        # A σ or a shape would be common to the studies.
        only_slopes = current.layout.size == len(names) and not isinstance(
            current, NormalGammaKernel
        )
        unrelated = only_slopes and 0 < len(free) < len(names) and _rank(studies[0]) == len(free)
        terms = Studies(
            prior, current, tuple(historical), pin, sizes, pinned=pinned, unrelated=unrelated
        )
        shape = (
            self.glm.shape_name
            if self.glm
            else "sigma"
            if self.noise.kind == "unknown" and self.prior
            else None
        )
        explain = functools.partial(self._explain, studies, names)
        names = (*names, shape) if shape else names
        return terms, Description(names, self._assumptions(), explain, model=model)

    def _explain(
        self, studies: Sequence[Rows], names: Sequence[str], present: np.ndarray
    ) -> str | None:
        if self.prior_kind != "flat":
            return None
        chosen = list(itertools.compress(studies, present))
        return identification.explain(chosen, names, self.outcome)

    def _likelihood(self, rows: Rows, study: int, label: str) -> Term:
        if self.family == "weibull":
            message = (
                f"The {label} has an event at time 0, which a Weibull cannot fit. Give such rows "
                "half the smallest recorded time, or use the piecewise_exponential family."
            )
            rows = rows._replace(
                y=require(rows.y, (rows.y > 0) | (rows.event * rows.weight == 0), message)
            )
        if self.family == "piecewise_exponential":
            return piecewise.PiecewiseLikelihood(compact(rows), np.array(self.breaks, float))
        if self.glm is not None:
            return RowLikelihood(compact(rows), self.glm)
        squares, estimate = LeastSquares.of(rows), None
        if self.noise.kind == "plug-in":
            estimate = namespace(squares).where(squares.n > 0, squares.residual_sd(), 1.0)
            message = f"The {label} leaves no residual variance to plug in. Give `sigma`."
            estimate = require(estimate, estimate > 0, message)
        sigma = self.noise.sigma(study, estimate)
        if np.ndim(sigma):
            raise JaxpostError(
                "A regression takes one sigma for each side. Use `jax.vmap` for a sweep."
            )
        return squares.term(sigma)

    def _prior(self, studies: Sequence[Rows], powers: tuple[Any, ...], baselines: int) -> Term:
        from jaxpost.tables.powers import margins

        size = studies[0].x.shape[-1]
        if self.prior_kind == "density":
            return self._complete(on_coefficients(as_prior_term(self.prior), size))
        if self.glm is not None and self.prior_kind == "flat":
            return self._complete(Flat(Layout.array(size)))
        if self.glm is not None:
            return weak_glm(self.glm, studies, Columns(baselines, margins(powers)))
        gaussian, rank = GaussianKernel(np.zeros(()), np.zeros((size, size)), np.zeros(size)), 0
        if self.prior_kind == "weak":
            sigma = (
                LeastSquares.of(studies[0]).residual_sd() if self.noise.kind == "unknown" else 1.0
            )
            known = self.noise.known[1] if self.noise.known else 1.0
            columns = Columns(baselines, margins(powers))
            gaussian, rank = weak_gaussian(studies, sigma, known, columns), size
        if self.noise.kind == "unknown":
            return self.noise.conjugate_prior(gaussian, rank, gaussian.layout)
        return gaussian

    def _complete(self, coefficients: Term) -> Term:
        """Add the prior of the family's other parameter, if it has one."""
        if self.glm is None:
            return self.noise.with_sigma(coefficients)
        return with_shape(self.glm, coefficients)

    def _pin(self, directions: np.ndarray, like: Term) -> Term:
        count, size = directions.shape
        if isinstance(like, NormalGammaKernel | GaussianKernel):
            rows = np.vstack([directions, np.zeros((size - count, size))])
            squares = LeastSquares(rows, np.zeros(size), np.float64(count))
            return squares.term(None if isinstance(like, NormalGammaKernel) else 1.0)
        rows = np.pad(directions, [(0, 0), (0, like.layout.size - size)])
        return GaussianKernel(np.zeros(()), rows, np.zeros(count)) if count else Flat(like.layout)

    def _assumptions(self) -> tuple[str, ...]:
        prior = {
            "flat": "flat",
            "weak": f"weak: normal, with an sd of {WIDTH} for each current sd of a column",
            "density": f"{self.prior}",
        }[self.prior_kind]
        notes = [f"The prior of the coefficients is {prior}."]
        if self.glm is None:
            notes.append(str(self.noise))
        elif self.glm.shape_name:
            notes.append(
                f"The prior of log {self.glm.shape_name} is normal, mean 0 and sd {LOG_SHAPE_SD}."
            )
        return tuple(notes)

    def as_prior(self, density: Any, studies: Studies) -> Term:
        extra = bool(self.glm.shape_name) if self.glm else self.noise.kind == "unknown"
        return self._complete(
            on_coefficients(as_prior_term(density), studies.current.layout.size - extra)
        )

    def term(self, data: Any, description: Description) -> Term:
        coding = description.coding
        rows = coding.rows(data)
        if self.family == "piecewise_exponential":
            rows = _slopes(rows, coding.names)
        term = self._likelihood(rows, 0, "new data")
        return term.replace(normalized=True) if isinstance(term, RowLikelihood) else term

    def simulate(self, key: Array, parameters: Array, like: Any, description: Description) -> Array:
        """An outcome for each row of the table `like`, or of coded `Rows`."""
        if not isinstance(rows := like, Rows):
            from jaxpost.models.new_rows import new_rows  # It loads pandas.

            rows = new_rows(self.formula, description.coding, like)
            if self.outcome == "survival":
                times = self.simulate(key, parameters, rows, description)
                return jax.numpy.minimum(times, np.where(rows.event > 0, np.inf, rows.y))
        size = rows.x.shape[-1]
        if self.family == "piecewise_exponential":
            count = len(np.array(self.breaks)) + 1
            slopes = rows.x[:, size - (parameters.shape[-1] - count) :]
            eta = parameters[..., count:] @ slopes.T + rows.offset
            return piecewise.simulate_times(
                key, parameters[..., :count], eta, np.array(self.breaks)
            )
        eta, last = parameters[..., :size] @ rows.x.T + rows.offset, parameters[..., -1:]
        if self.glm is not None:
            return self.glm.simulate(key, rows, eta, last)
        if self.noise.kind == "plug-in":
            raise JaxpostError(
                "With sigma='plug-in' each study has its own σ, and that of new rows is not known. "
                "To draw their outcomes, give sigma as a number or leave it unknown."
            )
        sigma = last if self.noise.kind == "unknown" else self.noise.sigma(0, None)
        return eta + sigma * jax.random.normal(key, eta.shape)


def _in_units_of(x: Any, directions: np.ndarray) -> np.ndarray:
    """Rows that measure the directions roughly as the linear predictor does, whatever the units."""
    if not len(directions) or has_tracers(x):
        return directions
    sizes = np.abs(x).max(0, initial=0)
    sizes = 1024 ** np.round(np.log2(np.where(sizes > 0, sizes, 1)) / 10)
    scaled = directions * sizes
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True) * sizes


def _rank(rows: Rows) -> int | None:
    if has_tracers(rows):
        return None
    return rows.x.shape[1] - identification.null_space(rows.x[rows.weight > 0]).shape[1]


def _slopes(rows: Rows, columns: Sequence[str]) -> Rows:
    return rows._replace(x=rows.x[:, int(tuple(columns[:1]) == ("Intercept",)) :])
