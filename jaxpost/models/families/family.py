"""What every regression family does, and the families by name."""

import abc
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self, get_args

import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Flat, Independent, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.families.priors import LOG_SHAPE_SD, CodedStudies, Scales, ShapePrior
from jaxpost.models.families.rowwise import (
    InFloat32,
    Rowwise,
    compact,
    in_precision,
    over_predictors,
)
from jaxpost.models.noise import Sigma
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import on_host
from jaxpost.runtime.boundary import Values, always, host_entry, run_on_host
from jaxpost.runtime.declarations import withdraw_stale_claims
from jaxpost.runtime.module import Module, static
from jaxpost.tables import identification
from jaxpost.tables.rows import Outcome, Rows

_BY_NAME: dict[str, type["Family"]] = {}
_ABOUT_THE_LIKELIHOOD = (
    *("ratio", "is_concave", "is_linear", "is_monotone", "is_light", "gains_in_float32"),
    *("simulate", "mean", "constant", "typical", "check", "totals", "shear", "weak_prior"),
)


class Family(Module, abc.ABC):
    """Subclasses set `outcome`, and implement `log_likelihood` and `simulate` with `jax.numpy`.

    Both work elementwise. `rows` has each row's `y`, `trials` and `event`; `eta` is the linear
    predictor, offset included; and `shape` is a positive parameter, if `shape_name` is set.

    All else is optional. A subclass that overrides `log_likelihood` inherits nothing that its
    parent declared or derived from its own: it gets the defaults here, which assume nothing.
    """

    name: ClassVar[str]
    """By which `named` finds it. The default is the class's name in snake case."""
    aliases: ClassVar[tuple[str, ...]] = ()
    outcome: ClassVar[Outcome]
    shape_name: ClassVar[str | None] = None
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called."""

    is_concave: ClassVar[bool] = False
    """Whether the likelihood is smooth and log-concave in eta, with one mode in any shape."""
    is_linear: ClassVar[bool] = False
    """Whether `log_likelihood` is linear in y, trials and event, so that rows merge into means."""
    is_monotone: ClassVar[bool] = False
    """Whether eta moves the outcome one way to its limits, as a logit, log or identity link does.

    Then separation or a perfect fit is known to leave no posterior under a flat prior.
    """
    is_light: ClassVar[bool] = False
    """Whether `log_likelihood` is a few steps of `runtime.arrays.xp`, which run well in NumPy."""
    gains_in_float32: ClassVar[bool] = False
    """Whether `totals` is quicker, and accurate, if the design is in float32."""

    def __init_subclass__(cls) -> None:
        # To unpickle a class, cloudpickle first makes one without a body, which must not register.
        has_body = any(name[0] != "_" for name in vars(cls))
        super().__init_subclass__()
        if final := next((x for x in cls.__bases__ if getattr(x, "__final__", False)), None):
            raise JaxpostError(
                f"{final.__name__} does not sum its `log_likelihood` row by row, so it cannot be "
                "changed by a subclass. Subclass Family."
            )
        cls._withdraw_claims()
        _register(cls, has_body)

    @classmethod
    def _withdraw_claims(cls) -> None:
        withdraw_stale_claims(cls, Family, about=["log_likelihood"], claims=_ABOUT_THE_LIKELIHOOD)

    @abc.abstractmethod
    def log_likelihood(self, rows: Rows, eta: Array, shape: Array) -> Array:
        """The log density of each row, less `constant`. A censored row has its log survival."""

    def simulate(self, key: Array, rows: Rows, eta: Array, shape: Array) -> Array:
        """An outcome for each eta; for survival, a time without censoring."""
        raise JaxpostError(
            f"The {self.name} family cannot draw outcomes. Define `simulate` in the class that "
            "defines its `log_likelihood`."
        )

    def constant(self, rows: Rows) -> Array | float:
        """What `log_likelihood` leaves out of each row. Only a predictive density needs it."""
        return 0.0

    def mean(self, eta: Array) -> Array | None:
        """The outcome's mean for one trial, if eta alone sets it."""
        return None

    def typical(self, rows: Rows) -> Array:
        """A linear predictor, less the offset, that suits the whole study."""
        raise JaxpostError(
            f"A weak prior is centered on a typical linear predictor, which the {self.name} family "
            "does not give. Define its `typical(rows)`, or give the prior as a density."
        )

    def check(self, rows: Rows, label: str) -> Rows:
        """The rows, after refusing any that its kind of outcome allows and the family does not."""
        if self.outcome != "survival":
            return rows
        # A row that is censored at once says nothing, and the log of its time would spoil the sum.
        return rows._replace(weight=rows.weight * ((rows.y > 0) | (rows.event > 0)))

    def totals(self, rows: Rows, points: Array) -> Array:
        """The weighted sum of `log_likelihood` at each point, where no derivative is needed."""
        rows = in_precision(rows, points.dtype)
        return over_predictors(
            lambda eta, x: self.log_likelihood(rows, eta.T, x[..., -1:]) @ rows.weight, rows, points
        )

    def shear(self, studies: Sequence[Rows]) -> Array | None:
        """The ridge that the coefficients form with the shape, if any. See `Term.shear`."""
        return None

    # The rest is what `Regression` and simulated trials ask. Few families need to change it.

    def try_out(self, rows: Rows, shape: float = 1.0) -> np.ndarray:
        """Each row's `log_likelihood` at an ordinary eta, to find mistakes in a user's own."""
        eta = np.full(len(rows.y), 0.5)
        try:
            return np.asarray(run_on_host(self.log_likelihood, rows, eta, np.array(shape)))
        except RecursionError:
            raise JaxpostError(
                f"The {self.name} family's `log_likelihood` calls a method that is derived from "
                "it. If it calls `probability`, define that in the same class."
            ) from None

    def check_definition(self) -> None:
        """Refuse a class of the user's that lacks a declaration."""
        if getattr(self, "outcome", None) not in get_args(Outcome):
            raise JaxpostError(
                f"Set the {self.name} family's `outcome` to one of {get_args(Outcome)}."
            )
        if self.shape_name or type(self).__module__.startswith("jaxpost.") or not on_host():
            return
        row = Rows(np.ones((1, 1)), *np.array([[2.0], [3.0], [1.0], [0.0], [1.0]]))
        if not np.array_equal(self.try_out(row), self.try_out(row, 2.0), equal_nan=True):
            raise JaxpostError(
                f"The {self.name} family's `log_likelihood` uses `shape`, so set its `shape_name`."
            )

    @property
    def estimates_shape(self) -> bool:
        return self.shape_name is not None

    def chances(self, x: Values, offset: Values, parameters: Array) -> Array | None:
        """Each row's chance of an event, if `simulate` does no more than toss such a coin."""
        return None

    def known_shape(self, study: int) -> Array | None:
        """The shape in the current study, numbered 0, or in a historical one, if it was given."""
        return None

    def settled(self, studies: Sequence[Rows], columns: Sequence[str]) -> Self:
        """The family with whatever it takes from the data filled in."""
        return self

    def expand(self, coded: CodedStudies) -> CodedStudies:
        """The studies with a column for each coefficient, if the formula's are not those."""
        return coded

    def likelihood(self, rows: Rows, study: int, label: str, ridge: Array | None = None) -> Term:
        """The term of the current study, numbered 0, or of a historical one."""
        limits.COORDINATES.check(rows.x.shape[-1], "The parameter")
        return RowLikelihood(compact(self.check(rows, label)), self, ridge)

    def draw(self, key: Array, rows: Rows, parameters: Array) -> Array:
        """An outcome for each row, for each vector of parameters."""
        return self.simulate(key, rows, predictor(rows, parameters), parameters[..., -1:])

    def with_shape(self, coefficients: Term) -> Term:
        """A prior of the coefficients, times that of the shape if it is estimated."""
        return Independent((coefficients, ShapePrior())) if self.shape_name else coefficients

    def flat_prior(self, size: int) -> Term:
        return self.with_shape(Flat(Layout.array(size)))

    @host_entry(always)
    def weak_prior(self, coded: CodedStudies) -> Term:
        scales = Scales.of(coded)
        return self.with_shape(scales.prior(scales.level(self.typical)))

    def pin(self, directions: np.ndarray) -> Term:
        """A term that is proper along these directions of the coefficients. See `Studies.pin`."""
        rows = np.pad(directions, [(0, 0), (0, int(self.estimates_shape))])
        if not len(rows):
            return Flat(Layout.array(rows.shape[1]))
        return GaussianKernel(np.zeros(()), rows, np.zeros(len(rows)))

    def assumptions(self) -> Iterator[str]:
        if self.shape_name:
            yield f"The prior of log {self.shape_name} is normal, mean 0 and sd {LOG_SHAPE_SD}."

    def explain(self, studies: Sequence[Rows], names: Sequence[str]) -> str | None:
        """Why these studies leave no posterior under a flat prior, if their rows show it."""
        if not self.is_monotone and studies:  # Then only a flaw of the columns is sure to.
            x = np.vstack([rows.x[rows.weight * rows.trials > 0] for rows in studies])
            if not identification.null_space(x).size:
                return None
        return identification.explain(studies, names, self.outcome)


class RowLikelihood(Rowwise):
    """The log-likelihood of a study: a function of the coefficients, then any shape."""

    family: Family
    ridge: Array | None = None
    normalized: bool = static(default=False)
    """Whether it includes the constants that only a predictive density needs."""

    def log_value(self, x: Array) -> Array:
        rows = self.rows
        value = self.family.log_likelihood(rows, predictor(rows, x), x[-1]) @ rows.weight
        return value + self._constant(rows)

    def totals(self, rows: Rows, points: Array) -> Array:
        return self.family.totals(rows, points) + self._constant(rows)

    def _constant(self, rows: Rows) -> Array | float:
        return (self.family.constant(rows) * rows.weight).sum() if self.normalized else 0.0

    def roughened(self, near: Array) -> Term:
        rough = self.family.gains_in_float32 and not self.normalized
        return InFloat32.of(self, near, 0) if rough else self

    @property
    def runs_on_host(self) -> bool:
        return self.family.is_light and not self.normalized and super().runs_on_host

    @property
    def smooth(self) -> bool:
        return self.family.is_concave

    @property
    def layout(self) -> Layout:
        return Layout.array(self.rows.x.shape[-1] + self.family.estimates_shape)

    @property
    def box(self) -> Box | None:
        low = np.append(np.full(self.rows.x.shape[-1], -np.inf), 0.0)
        return Box(low, np.inf) if self.family.estimates_shape else None

    @property
    def shear(self) -> Array | None:
        return self.ridge


def predictor(rows: Rows, parameters: Array) -> Array:
    return parameters[..., : rows.x.shape[-1]] @ rows.x.T + rows.offset


def spelling(name: object) -> str:
    """A family's name as it is registered."""
    return re.sub("[- ]", "_", str(name).strip().lower())


def _register(cls: type[Family], has_body: bool) -> None:
    """A later class takes an earlier one's name, as in a notebook, unless that one is jaxpost's."""
    cls.name = spelling(vars(cls).get("name") or re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__))
    if not has_body or inspect.isabstract(cls):
        return
    for name in map(spelling, [cls.name, *vars(cls).get("aliases", ())]):
        holder = _BY_NAME.get(name, cls).__module__
        if holder.startswith("jaxpost.") and holder != cls.__module__:
            raise JaxpostError(
                f"jaxpost has a family named {name!r} already. Give {cls.__name__} another `name`."
            )
        _BY_NAME[name] = cls


def names() -> tuple[str, ...]:
    """The names that `named` knows.

    Returns:
        Those of jaxpost's families, and then of any that you have defined.

    Example:
        >>> "cloglog" in jp.families.names()
        True
    """
    return tuple(_BY_NAME)


def named(
    name: str,
    *,
    sigma: Sigma = None,
    precision_prior: DensityLike | None = None,
    breaks: int | Sequence[float] | None = None,
) -> Family:
    """The family with this name. Letter case is ignored, and a hyphen or space is an underscore.

    Args:
        name: one of `names()`.
        sigma: for a family that takes it, as `Gaussian` does.
        precision_prior: likewise.
        breaks: for `PiecewiseHazard`. Other families ignore it.

    Returns:
        The family.

    Example:
        >>> jp.families.named("log-normal")
        LogNormalTime()
    """
    if (name := spelling(name)) not in _BY_NAME:
        raise JaxpostError(f"Unknown family {name!r}. Choose from {', '.join(_BY_NAME)}.")
    settings = {"sigma": sigma, "precision_prior": precision_prior, "breaks": breaks}
    settings = {key: value for key, value in settings.items() if value is not None}
    taken = inspect.signature(_BY_NAME[name]).parameters
    if refused := [key for key in settings if key not in taken and key != "breaks"]:
        raise JaxpostError(f"The {name} family has no σ to set. Leave `{refused[0]}` out.")
    if needed := [key for key, x in taken.items() if x.default is x.empty and key not in settings]:
        raise JaxpostError(
            f"The {name} family needs `{needed[0]}`. Give the family as an object, or give that "
            "field a default."
        )
    return _BY_NAME[name](**{key: value for key, value in settings.items() if key in taken})
