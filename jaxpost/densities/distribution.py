"""What every normalized density offers, posteriors included."""

import abc
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost import limits
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.runtime.arrays import special, xp
from jaxpost.runtime.boundary import (
    always,
    checked,
    common_shape,
    derived,
    host_entry,
    lazy,
)
from jaxpost.runtime.module import Module
from jaxpost.runtime.staging import Staged, stage

T = TypeVar("T")


class HasMarginals(Protocol):
    def _cdf(self, x: Array) -> Array: ...

    def _quantile(self, q: Array) -> Array: ...


class Distribution(Module, abc.ABC):
    """A batch of densities. Batch axes lead and broadcast; event axes trail.

    Summaries are computed when asked for and are differentiable. They are NaN for a member
    that is invalid, and for a moment that does not exist (an infinite sd is `inf`).

    Subclasses implement the private methods, in which an event is always a trailing vector.

    Example:
        >>> f = jp.Normal(1, 2)
        >>> print(f.cdf(3).round(3), f.quantile(0.9).round(3), f.log_prob(1).round(3))
        0.841 3.563 -1.612
        >>> print(np.round(f.interval(0.9), 2), np.round(f.wald_interval(0.9), 2))
        [-2.29  4.29] [-2.29  4.29]
        >>> print(f.expect(lambda x: x**2).round(3), f.sample(jax.random.key(0), 100).shape)
        5.0 (100,)
    """

    @property
    def layout(self) -> Layout:
        """How one parameter is shaped, and how it maps to a flat vector."""
        return SCALAR

    @property
    @abc.abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch; `()` for one density."""

    @lazy
    def mean(self) -> Any:
        """The mean of each coordinate."""
        return self._location[0]

    @lazy
    def sd(self) -> Any:
        """The standard deviation of each coordinate."""
        return self._location[1]

    @derived
    def cov(self) -> Array:
        """The covariance matrix of the flattened parameter; for a scalar, its variance."""
        cov = self._cov() * self._mask()[..., None, None]
        return cov[..., 0, 0] if self.layout == SCALAR else cov

    @lazy
    def mode(self) -> Any:
        """The joint mode, in the parameter's own coordinates."""
        return self._laplace[0]

    @lazy
    def wald_sd(self) -> Any:
        """The standard error from the curvature at the mode. It is not the posterior's sd."""
        return self._laplace[1]

    def cdf(self, x: Any) -> Any:
        """Marginal probabilities.

        Args:
            x: like the parameter, or one number for all coordinates. It broadcasts against the
                batch.

        Returns:
            The probability that each coordinate is at most x, shaped like the parameter.
        """
        return _cdf(self, self._points(x))

    def quantile(self, q: ArrayLike) -> Any:
        """Marginal quantiles.

        Args:
            q: a probability from 0 to 1. It broadcasts against the batch.

        Returns:
            The quantile of each coordinate, shaped like the parameter.
        """
        return _quantile(self, self._probabilities(q, "q"))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Equal-tailed credible intervals.

        Args:
            level: the probability inside each interval.

        Returns:
            The lower and the upper ends, each shaped like the parameter.
        """
        return _interval(self, self._probabilities(level, "level"))

    def wald_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The intervals of a normal approximation at the mode. They are not the posterior's.

        Args:
            level: the probability inside each interval, under that approximation.

        Returns:
            The lower and the upper ends, each shaped like the parameter.
        """
        mode, sd = map(self.layout.ravel, self._laplace)
        return _wald_interval(self, mode, sd, self._probabilities(level, "level"))

    def log_prob(self, x: Any) -> Array:
        """The normalized joint log density.

        Args:
            x: a value of the parameter. Leading axes broadcast against the batch.

        Returns:
            One log density for each point.
        """
        return _log_prob(self, self._points(x))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Random draws.

        Args:
            key: a JAX key, such as `jax.random.key(0)`.
            shape: how many draws to make from each member of the batch.

        Returns:
            Draws of shape `shape + batch + event`.
        """
        return _sample(self, key, draw_shape(key, shape))

    def expect(self, fn: Callable[[Any], object]) -> Any:
        """An expectation, by quadrature. For the chance of an event, use `cdf`.

        Args:
            fn: a smooth function of the parameter, written in JAX. It may return a pytree.

        Returns:
            The mean of `fn`, with the batch axes in front.
        """
        layout = self.layout
        return _expect(self, stage(lambda x: fn(layout.unravel(x)), layout.size))

    @abc.abstractmethod
    def _mean_and_sd(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _mode_and_wald_sd(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _cdf(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _quantile(self, q: Array) -> Array: ...

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array: ...

    @abc.abstractmethod
    def _expect(self, fn: Staged) -> Any: ...

    def _suits_host(self, shape: tuple[int, ...] = ()) -> bool:
        """Whether NumPy should find eager summaries, at points with this batch shape."""
        return False

    def _always_on_host(self) -> bool:
        """Whether NumPy should also find modes, log densities, draws and expectations."""
        return False

    def _cov(self) -> Array:
        return self._mean_and_sd()[1][..., None] ** 2

    def _is_valid(self) -> Array:
        return xp.array(True)

    def _box(self) -> Box | None:
        return None

    def _marginals(self) -> HasMarginals:
        """The marginals, made ready for many calls."""
        return self

    def _sample_jointly(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws, followed by any parameters that were integrated out."""
        return self._sample(key, shape)

    def _sample_picks(self, key: Array, shape: tuple[int, ...], picks: Array) -> Array:
        """A draw for each of `picks`, from that member along the last batch axis."""
        draws = self._sample_jointly(key, shape)
        return xp.take_along_axis(draws, picks[..., None, None], -2)[..., 0, :]

    def _term(self) -> Term:
        """The density as an engine's input."""
        return _LogProb(self)

    def _mask(self) -> Array:
        return xp.where(self._is_valid(), 1.0, np.nan)

    def _present(self, flat: Array) -> object:
        return self.layout.unravel(flat * self._mask()[..., None])

    def _probabilities(self, values: ArrayLike, name: str) -> Array:
        array = checked(values, name, 0, 1)
        common_shape(**{name: array.shape, "the density": self.batch_shape})
        return array

    def _points(self, x: object) -> Array:
        flat = self.layout.ravel(x)
        common_shape(x=flat.shape[:-1], **{"the density": self.batch_shape})
        return flat

    @derived
    def _location(self) -> tuple[object, ...]:
        return tuple(map(self._present, self._mean_and_sd()))

    @lazy
    def _laplace(self) -> tuple[object, ...]:
        return _laplace(self)


class _LogProb(Term):
    density: Distribution

    def log_value(self, x: Array) -> Array:
        return self.density._log_prob(x)

    @property
    def layout(self) -> Layout:
        return self.density.layout

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.density.batch_shape

    @property
    def box(self) -> Box | None:
        return self.density._box()

    @property
    def starts(self) -> Array:
        return self.density._quantile(xp.array([0.5]))[None]


def average(fn: Callable[[Array], T], points: Array, mass: Array) -> T:
    """The weighted mean of `fn`, which may be undefined at points without mass."""
    points = where_massive(points, mass)
    return jax.tree.map(lambda y: xp.tensordot(mass, y * 1.0, 1), jax.vmap(fn)(points))


def where_massive(points: Array, mass: Array) -> Array:
    """The points, with the heaviest in place of those that have no mass."""
    return xp.where(mass[:, None] > 1e-200, points, points[xp.argmax(mass)])


def draw_shape(key: Array, shape: int | tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a request for draws, once its key is checked."""
    if not isinstance(key, jax.Array | np.ndarray):
        raise JaxpostError(f"Draws need a JAX key first, such as jax.random.key(0), not {key!r}.")
    return tuple(map(int, np.ravel(shape)))


def _always_on_host(density: Distribution, *_: object) -> bool:
    return density._always_on_host()


def _suits_host(density: Distribution, values: Array) -> bool:
    return density._suits_host(values.shape)


@host_entry(_always_on_host)
def _laplace(density: Distribution) -> tuple[object, ...]:
    return tuple(map(density._present, density._mode_and_wald_sd()))


@host_entry(lambda density, x: density._suits_host(x.shape[:-1]))
def _cdf(density: Distribution, x: Array) -> object:
    return density._present(density._cdf(x))


@host_entry(_suits_host)
def _quantile(density: Distribution, q: Array) -> object:
    return density._present(density._quantile(q[..., None]))


@host_entry(_suits_host)
def _interval(density: Distribution, level: Array) -> tuple[object, object]:
    level = level.reshape((1,) * (len(density.batch_shape) - level.ndim) + level.shape)
    lower, upper = density._quantile(xp.stack([1 - level, 1 + level])[..., None] / 2)
    return density._present(lower), density._present(upper)


@host_entry(always)
def _wald_interval(
    density: Distribution, mode: Array, sd: Array, level: Array
) -> tuple[object, object]:
    reach = special.ndtri((1 + level[..., None]) / 2) * sd
    return density._present(mode - reach), density._present(mode + reach)


@host_entry(_always_on_host)
def _log_prob(density: Distribution, x: Array) -> Array:
    return density._log_prob(x) * density._mask()


@host_entry(_always_on_host, static_argnums=2)
def _sample(density: Distribution, key: Array, shape: tuple[int, ...]) -> object:
    count = math.prod((*shape, *density.batch_shape, density.layout.size))
    limits.NUMBERS.check(count, "The sample")
    return density._present(density._sample(key, shape))


@host_entry(_always_on_host)
def _expect(density: Distribution, fn: Staged) -> object:
    mask = xp.broadcast_to(density._mask(), density.batch_shape)
    return jax.tree.map(lambda y: (y.T * mask.T).T, density._expect(fn))
