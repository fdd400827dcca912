"""The interface that every engine implements."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.distribution import Distribution
from jaxpost.engines.adaptive.nodes import Examiner
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import blocked_map
from jaxpost.runtime.boundary import Values
from jaxpost.runtime.declarations import withdraw_stale_claims
from jaxpost.runtime.module import Module, static
from jaxpost.status import Status

# Up to this many points, evaluating each is cheaper than building a table.
TABLE_FROM = 24
_MOST_ROWS = 128
ALONG = np.concatenate([[0], 1 / (1 + np.exp(-1.2 * np.sinh(np.linspace(-3.3, 3.3, 94)))), [1]])
"""The points that stand for a whole line. A density may change as much in each decade of t."""


class Measure(NamedTuple):
    log_normalizer: Array
    error: Array
    """Of the log-normalizer, and of the means and sds in units of an sd."""
    status: Array


class Probe(NamedTuple):
    """The path at one point."""

    divergence: Array
    """What the radius bounds, such as KL(f‖h), less the smallest feasible radius."""
    slope: Array
    """Its derivative in t. It guides searches, and so need carry no derivatives of its own."""
    error: Array
    """Of the η that this divergence implies."""
    status: Array


class Ends(NamedTuple):
    """What the two ends of a path settle."""

    r_min: Array
    """The divergence at t = 0."""
    span: Array
    """How far it is above `r_min` at t = 1."""
    r_star: Array
    """The target's own. It exceeds `r_min + span` if h is zero somewhere that g is not."""
    curvature: Array
    """The divergence's second derivative at t = 0, where its slope is 0."""
    far_slope: Array
    """Its slope at t = 1."""
    status: Array
    far_status: Array
    """Whether the target's end is known. Small radii may have an answer when it is not."""
    doubt: Array
    """How far η may be above 0 where the radius is `r_min + span`."""


class WeightLine(NamedTuple):
    """Weights `eta * start + t * end`, where eta = 1 - t."""

    start: Array
    end: Array

    def at(self, t: Values, eta: Values) -> Array:
        mixed = eta[..., None] * self.start + t[..., None] * self.end
        # A term that counts at one end keeps its support all along the line.
        return mixed + xp.where((self.start != 0) | (self.end != 0), 1e-300, 0.0)


class Demand(Module):
    """The members of a family that are about to be asked for."""

    rows: Array
    """Their weights."""
    care: Array
    """How much each one's errors count, from 0 to 1."""
    radius: ArrayLike | None = None
    """Rows that are further than this from the first row, in KL, will not be needed."""
    whole: bool = static(default=False)
    """Whether all that lies between consecutive rows is needed too."""
    insists: bool = static(default=False)
    """Whether the rows must share nodes, even poor ones, because they are so many."""
    mixed: bool = static(default=False)
    """Whether only their mixture matters, with `care` as its probabilities."""
    keeps_nodes: bool = static(default=True)
    """False if each is asked for only once, and so only the search for modes is worth sharing."""
    examine: Examiner | None = static(default=None)
    """What must be accurate, if it is not the posterior's summaries."""

    @classmethod
    def of(cls, rows: Array, care: Array | None = None, **options: Any) -> "Demand":
        """Of very many rows, a sample stands for all."""
        care = xp.ones(len(rows)) if care is None else care / care.max()
        if len(rows) > _MOST_ROWS:
            spread = np.linspace(0, 1, _MOST_ROWS) * ((care > 0).sum() - 1)
            chosen = xp.argsort(-care, stable=True)[spread.astype(int)]
            rows, care = rows[chosen], care[chosen]
        return cls(rows, care, **options)


class Engine(Module):
    """What a family or a path says of its cost and its accuracy."""

    wide: ClassVar[bool] = False
    """Whether methods take many weights or points at once, along leading axes."""

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        """Whether NumPy should answer an eager question with this batch shape."""
        return False

    @property
    def elementwise(self) -> bool:
        """Whether its leaves are scalars, so that its methods serve a whole batch as well."""
        return False

    @property
    def cost(self) -> int:
        """About how many numbers one evaluation makes; 0 for a cheap formula that cannot fail."""
        return 0

    @property
    def precision(self) -> float:
        """The accuracy that tables of this engine's results need."""
        return 1e-11

    @property
    def tolerance(self) -> float:
        """The largest error that is not a failure."""
        return np.inf

    @property
    def follows(self) -> bool:
        """Whether nodes move with the weights, which makes results as rough as their error."""
        return False


class FamilyPath(Engine, abc.ABC):
    """The densities g^t h^η between two members of a family, and a divergence along them.

    The radius solve knows the divergence only through `ends` and `probe`. It is usually KL(f‖h),
    but may be any smooth function of t that is least at 0. Methods see one path, except
    `posterior`.
    """

    ends: Ends

    monotone: ClassVar[bool] = False
    """Whether the divergence only rises. If not, a radius stops the path where it is first met."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        withdraw_stale_claims(cls, FamilyPath, about=["probe"], claims=["monotone"])

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.ends.status)

    @abc.abstractmethod
    def probe(self, t: Array, eta: Array) -> Probe:
        """The divergence at t = 1 - eta, differentiably."""

    @property
    def reach(self) -> Array:
        """The t up to which the path was made ready. Beyond that it is not accurate."""
        return xp.ones(())

    def completed(self) -> "FamilyPath":
        """The path with its far end known, even if that is out of `reach`."""
        return self

    def sketch(self) -> "FamilyPath | None":
        """A path whose `probe` is much cheaper, and usually near enough for a first guess."""
        return None

    @abc.abstractmethod
    def objective(self, t: Array, eta: Array) -> Array:
        """KL(f‖g)."""

    @abc.abstractmethod
    def overlap(self, t: Array, eta: Array) -> Measure:
        """log ∫ g^t h^η, with g and h normalized."""

    @abc.abstractmethod
    def posterior(self, t: Array, eta: Array) -> Distribution:
        """The densities at t, which broadcasts against the batch of paths."""


class PowerFamily(Engine, abc.ABC):
    """The densities proportional to exp(Σ w T), for a fixed list of terms T.

    A term of weight 0 is absent. Methods see one family, except `posterior`.
    """

    status: Array
    """Whether the terms themselves are in order."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return xp.shape(self.status)

    def cover(self, demand: Demand) -> Self:
        """Get ready for these members."""
        return self

    @abc.abstractmethod
    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        """Without `moments`, the error and the status are those of the log-normalizer alone."""

    def measures(self, rows: Array, *, moments: bool = True) -> Measure:
        measure = functools.partial(self.measure, moments=moments)
        return blocked_map(measure, rows, self.cost, wide=self.wide)

    def near(self, weights: Array) -> Self:
        """Get ready for `estimates` around this member."""
        return self

    def estimates(self, rows: Array) -> Array:
        """Log-normalizers up to one constant, quickly and roughly. NaN where they are infinite."""
        value, _, status = self.measures(rows, moments=False)
        return xp.where(status == Status.IMPROPER, np.nan, value)

    @abc.abstractmethod
    def moments_of_terms(self, weights: Array) -> tuple[Measure, Array, Array]:
        """The log-normalizer, its gradient and its Hessian, for a search."""

    @abc.abstractmethod
    def path(self, center: Array, target: Array, radius: ArrayLike | None = np.inf) -> FamilyPath:
        """The path between two members, ready up to `radius`, or if None at its ends alone."""

    @abc.abstractmethod
    def posterior(
        self, weights: Array, along: tuple[WeightLine, Array] | None = None
    ) -> Distribution:
        """The members at `weights`, which broadcast against the batch of families.

        `along` says that they are `line.at(t, 1 - t)`, so that summaries can be tabulated.
        """
