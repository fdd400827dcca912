"""Regression and survival models from a formula."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.kernel import Kernel
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families.family import Family, RowLikelihood, named, spelling
from jaxpost.models.families.priors import WIDTH, CodedStudies, on_coefficients
from jaxpost.models.model import Description, Model, StudyData, as_prior_term
from jaxpost.models.noise import Sigma
from jaxpost.rules.studies import Studies
from jaxpost.runtime.batching import take
from jaxpost.runtime.module import static
from jaxpost.tables.identification import null_space
from jaxpost.tables.rows import Outcome, Rows

if TYPE_CHECKING:
    from jaxpost.tables.formula import Coding


class Regression(Model):
    """A regression on data frames, or on mappings of columns. The studies share all parameters.

    Args:
        formula: such as `"y ~ x + site"`, `"cbind(events, others) ~ x"`,
            `"count ~ x + offset(log(time))"` or `"Surv(time, event) ~ x"`.
        family: one from `jaxpost.families` or of your own, or its name: `"gaussian"`,
            `"binomial"` (logistic), `"probit"`, `"cloglog"`, `"poisson"`, `"negative_binomial"`,
            `"gamma"`, `"exponential"`, `"weibull"`, `"lognormal"` or `"piecewise_exponential"`.
        sigma: for the name `"gaussian"`, as in `families.Gaussian`.
        prior: of the coefficients: `"flat"`; `"weak"`, which is normal and scaled to the current
            data; a density of the vector; or a scalar density, for each coefficient.
        weights: a column that multiplies each row's log-likelihood, such as propensity weights.
        control: `{column: value}` for a treatment column: its reference level, and its value in
            a historical study that lacks it.
        event: which of a binary outcome's two labels is the event.
        dropna: whether to drop rows with missing values. Otherwise they are an error.
        breaks: for the name `"piecewise_exponential"`, as in `families.PiecewiseHazard`.
        precision_prior: for the name `"gaussian"`, as in `families.Gaussian`.

    Example:
        >>> old, new = {"x": [0, 1], "y": [1, 2]}, {"x": [0, 1], "y": [1, 5]}
        >>> fit = jp.borrow(jp.models.Regression("y ~ x", sigma=1), old, new, jp.rules.Fixed(0.5))
        >>> print(fit.names, fit.posterior.mean.round(3))
        ('Intercept', 'x') [1. 3.]
    """

    formula: str = static()
    family: str = static()
    """The name of `glm`, as it was given."""
    glm: Family
    prior_kind: str = static()
    prior: DensityLike | None
    weights: str | None = static()
    control: tuple[tuple[str, object], ...] = static()
    event: object = static()
    dropna: bool = static()

    def __init__(
        self,
        formula: str,
        family: Family | str = "gaussian",
        sigma: Sigma = None,
        prior: DensityLike | str = "flat",
        *,
        weights: str | None = None,
        control: Mapping[str, object] | None = None,
        event: object = None,
        dropna: bool = False,
        breaks: int | Sequence[float] | None = None,
        precision_prior: DensityLike | None = None,
    ) -> None:
        if isinstance(family, type):
            raise JaxpostError(f"family must be an object or a name. Give {family.__name__}().")
        if not isinstance(family, Family):
            glm = named(family, sigma=sigma, precision_prior=precision_prior, breaks=breaks)
            self._set(family=spelling(family), glm=glm)
        elif sigma is None and precision_prior is None and breaks is None:
            self._set(family=family.name, glm=family)
        else:
            raise JaxpostError(
                "sigma, precision_prior and breaks go with a family's name. An object takes its "
                "own, as in families.Gaussian(sigma=1.0)."
            )
        self.glm.check_definition()
        if isinstance(prior, str) and prior not in ("flat", "weak"):
            raise JaxpostError(f"prior must be 'flat', 'weak' or a density, not {prior!r}.")
        if not isinstance(control or {}, Mapping):
            raise JaxpostError(f"control must name its column, as in {{'arm': {control!r}}}.")
        self._set(
            formula=formula,
            prior_kind=prior if isinstance(prior, str) else "density",
            prior=None if isinstance(prior, str) else prior,
            weights=weights,
            control=tuple((control or {}).items()),
            event=event,
            dropna=dropna,
        )

    def __repr__(self) -> str:
        prior = self.prior or self.prior_kind
        return f"Regression({self.formula!r}, family={self.family!r}, prior={prior!r})"

    @property
    def title(self) -> str:
        return f"{self.formula} ({self.family.replace('_', ' ')})"

    @property
    def ratio(self) -> str | None:
        return self.glm.ratio

    @property
    def outcome(self) -> Outcome:
        return self.glm.outcome

    def encode(self, data: Mapping[str, StudyData]) -> tuple["Coding", list[Rows]]:
        """The coding of the formula's columns over these studies, and each one's rows."""
        from jaxpost.models.offsets import check_offset
        from jaxpost.tables.formula import encode  # It loads pandas.

        given = {label: table for label, table in data.items() if table is not None}
        coding, encoded = encode(
            self.formula,
            given,
            outcome=self.outcome,
            weights=self.weights,
            control=dict(self.control),
            event=self.event,
            dropna=self.dropna,
        )
        if self.outcome != "real":
            check_offset(self.formula, encoded)
        rows = dict(zip(given, encoded, strict=True))
        return coding, [rows.get(label, take(encoded[0], slice(0))) for label in data]

    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        coding, rows = self.encode(data)
        return self.from_rows(rows, coding, list(data))

    def from_rows(
        self, rows: Sequence[Rows], coding: "Coding", labels: Sequence[str]
    ) -> tuple[Studies, Description]:
        """`read` for coded studies, the current one first."""
        family = self.glm.settled(rows, coding.names)
        coded = family.expand(CodedStudies.of(rows, coding.names, coding.powers))
        size, ridge = len(coded.names), family.shear(coded.studies)
        current, *historical = (
            family.likelihood(rows[k], k, label, ridge) for k, label in enumerate(labels)
        )
        prior, free = self._prior(family, coded), self._left_free(coded)
        apart = 0 < len(free) < size and size - len(_uninformed(coded.studies[:1])) == len(free)
        studies = Studies(
            prior,
            current,
            tuple(historical),
            family.pin(free),
            tuple((own.weight * own.trials).sum() for own in rows[1:]),
            pinned=len(free) > 0,
            unrelated=apart and not family.estimates_shape,  # A shape is common to the studies.
        )
        # A closed form integrates σ out, and so its posterior has no coordinate for it.
        shape = family.shape_name if family.estimates_shape else None
        names = (*coded.names, shape) if shape and not isinstance(prior, Kernel) else coded.names
        return studies, Description(
            names,
            (self._prior_in_words(), *family.assumptions(), *coding.assumptions),
            functools.partial(self._explain, coded),
            coding,
            rows,
            self.replace(glm=family),
        )

    def _prior(self, family: Family, coded: CodedStudies) -> Term:
        if self.prior_kind == "density":
            return family.with_shape(on_coefficients(as_prior_term(self.prior), len(coded.names)))
        if self.prior_kind == "weak":
            return family.weak_prior(coded)
        return family.flat_prior(len(coded.names))

    def _prior_in_words(self) -> str:
        weak = f"weak: normal, with an sd of {WIDTH} for each current sd of a column"
        prior = {"flat": "flat", "weak": weak, "density": self.prior}[self.prior_kind]
        return f"The prior of the coefficients is {prior}."

    def _left_free(self, coded: CodedStudies) -> np.ndarray:
        """A row for each direction that neither history nor the prior informs.

        It measures that roughly as the linear predictor does, whatever the columns' units.
        """
        if self.prior_kind != "flat":
            return np.zeros((0, len(coded.names)))
        if not len(directions := _uninformed(coded.studies[1:])):
            return directions
        sizes = np.abs(coded.studies[0].x).max(0, initial=0)
        sizes = 1024 ** np.round(np.log2(np.where(sizes > 0, sizes, 1)) / 10)
        scaled = directions * sizes
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True) * sizes

    def _explain(self, coded: CodedStudies, present: np.ndarray) -> str | None:
        chosen = list(itertools.compress(coded.studies, present))
        return self.glm.explain(chosen, coded.names) if self.prior_kind == "flat" else None

    def as_prior(self, density: DensityLike, studies: Studies) -> Term:
        size = studies.current.layout.size - self.glm.estimates_shape
        return self.glm.with_shape(on_coefficients(as_prior_term(density), size))

    def term(self, data: StudyData, description: Description) -> Term:
        assert description.coding is not None
        term = self.glm.likelihood(description.coding.rows(data), 0, "new data")
        return term.replace(normalized=True) if isinstance(term, RowLikelihood) else term

    def simulate(
        self, key: Array, parameters: Array, like: StudyData, description: Description
    ) -> Array:
        """An outcome for each row of the table `like`."""
        from jaxpost.models.new_rows import new_rows  # It loads pandas.

        assert description.coding is not None
        rows = new_rows(self.formula, description.coding, like)
        outcomes = self.glm.draw(key, rows, parameters)
        if self.outcome != "survival":
            return outcomes
        return jnp.minimum(outcomes, np.where(rows.event > 0, np.inf, rows.y))


def _uninformed(studies: Sequence[Rows]) -> np.ndarray:
    """A row for each direction of the coefficients that these studies do not inform."""
    return null_space(np.vstack([rows.x[rows.weight > 0] for rows in studies])).T
