"""The interface that every engine implements."""

import abc
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.numerics.boundary import Values
from jaxpost.numerics.module import Module
from jaxpost.status import Status

# Up to this many points, evaluating each is cheaper than building a table.
TABLE_FROM = 24


class Measure(NamedTuple):
    log_normalizer: Array
    error: Array
    """Of the log-normalizer, and of the means and sds in units of an sd."""
    status: Array


class Probe(NamedTuple):
    """The path at one point."""

    divergence: Array
    """KL(f‖h), less the smallest feasible radius."""
    variance: Array
    """K″(t). The slope of the divergence is t times this. It may carry no derivatives."""
    error: Array
    """Of the η that this divergence implies."""
    status: Array


class Ends(NamedTuple):
    """What the two ends of a path settle."""

    r_min: Array
    span: Array
    """How far the divergence rises above `r_min` along the path."""
    r_star: Array
    """KL(g‖h). It exceeds `r_min + span` if h is zero somewhere that g is not."""
    variance: Array
    """K″(0)."""
    far_variance: Array
    """K″(1)."""
    status: Array
    far_status: Array
    """Whether the target's end is known. Small radii may have an answer when it is not."""
    error: Array
    doubt: Array
    """How far η may be above 0 where the radius is `r_min + span`."""


class Line(NamedTuple):
    """Weights `eta * start + t * end`, where eta = 1 - t."""

    start: Values
    end: Values

    def at(self, t: Values, eta: Values) -> Array:
        mixed = eta[..., None] * self.start + t[..., None] * self.end
        # A term that counts at one end keeps its support all along the line.
        return mixed + jnp.where((self.start != 0) | (self.end != 0), 1e-300, 0.0)


class Engine(Module):
    @property
    def cost(self) -> int:
        """About how many numbers one evaluation makes; 0 if too few to be worth a table."""
        return 0

    @property
    def precision(self) -> float:
        """The accuracy that tables of this engine's results need."""
        return 1e-11

    @property
    def tolerance(self) -> float:
        """The largest error that is not a failure."""
        return jnp.inf

    @property
    def follows(self) -> bool:
        """Whether nodes move with the weights, which makes results as rough as their error."""
        return False


class Segment(Engine, abc.ABC):
    """The densities g^t h^η between two members of a family.

    Methods see one segment, except `posterior`.
    """

    ends: Ends

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.ends.status)

    @abc.abstractmethod
    def probe(self, t: Array, eta: Array) -> Probe: ...

    def sketch(self) -> "Segment | None":
        """A segment whose `probe` is much cheaper, and usually near enough for a first guess."""
        return None

    @abc.abstractmethod
    def objective(self, t: Array, eta: Array) -> Array:
        """KL(f‖g)."""

    @abc.abstractmethod
    def overlap(self, t: Array, eta: Array) -> Measure:
        """log ∫ g^t h^η, with g and h normalized."""

    @abc.abstractmethod
    def posterior(self, t: Array, eta: Array) -> Distribution:
        """The densities at t, which broadcasts against the batch of segments."""


class Family(Engine, abc.ABC):
    """The densities proportional to exp(Σ w T), for a fixed list of terms T.

    A term of weight 0 is absent. Methods see one family, except `posterior`.
    """

    status: Array
    """Whether the terms themselves are in order."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.status)

    def anchors(self, line: Line) -> Array:
        """The weights to `cover` for a whole line."""
        return line.at(jnp.array([0.0, 1.0]), jnp.array([1.0, 0.0]))

    def cover(self, anchors: Array) -> Self:
        """Get ready for weights near and between the rows of `anchors`."""
        return self

    @abc.abstractmethod
    def measure(self, weights: Array, *, moments: bool = True) -> Measure:
        """Without `moments`, the error and the status are those of the log-normalizer alone."""

    def estimate(self, weights: Array) -> Array:
        """The log-normalizer up to a constant, quickly and roughly. NaN if it is infinite."""
        measure = self.measure(weights, moments=False)
        return jnp.where(measure.status == Status.IMPROPER, jnp.nan, measure.log_normalizer)

    @abc.abstractmethod
    def segment(self, center: Array, target: Array) -> Segment: ...

    @abc.abstractmethod
    def posterior(self, weights: Array, along: tuple[Line, Array] | None = None) -> Distribution:
        """The members at `weights`, which broadcast against the batch of families.

        `along` says that they are `line.at(t, 1 - t)`, so that summaries can be tabulated.
        """
