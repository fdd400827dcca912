"""Densities given by their values on a grid."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike

from jaxpost import limits
from jaxpost.densities.custom import as_box
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout
from jaxpost.runtime.batching import broadcast_batch
from jaxpost.runtime.boundary import has_tracers, namespace, real
from jaxpost.runtime.module import Module, static


class Grid(Module):
    """Unnormalized log density values on an axis, or on the product of a tuple of axes.

    Args:
        x: increasing nodes, or a tuple of such axes.
        log_density: one value for each node, after any batch axes. `-inf` means zero density,
            and so does a floor such as -1e20.
        weights: quadrature weights, of the grid's shape or as one array for each axis. The
            default is the trapezoid rule. Ones make a discrete distribution.
        support: `(low, high)`, the true bounds, with `None` or an infinity where there is none.
            At any other end the density must be negligible. By default a discrete distribution
            ends where its grid does, and a continuous one has no bounds.

    Example:
        >>> x = np.linspace(-8, 8, 161)
        >>> two_normals = jp.Grid(x, -((x - np.array([[0], [1]])) ** 2) / 2)
        >>> two_normals.log_density.shape
        (2, 161)
    """

    x: Array | tuple[Array, ...]
    log_density: Array
    weights: Array | None
    support: Box | None

    def __init__(
        self,
        x: ArrayLike | Sequence[ArrayLike],
        log_density: ArrayLike,
        weights: ArrayLike | Sequence[ArrayLike] | None = None,
        support: tuple[object, object] | None = None,
    ) -> None:
        several = _arrays_in(x)
        axes = tuple(map(_axis, several)) or (_axis(x),)
        shape = tuple(map(len, axes))
        limits.NODES.check(math.prod(shape), "The grid")
        values = real(log_density, "log_density")
        factors = _arrays_in(weights)
        if len(factors) == len(several) > 0 and np.ndim(factors[0]) == 1:
            weights = _outer([real(factor, "weights") for factor in factors])
        weights = None if weights is None else real(weights, "weights")
        for name, given in (
            ("log_density", values.shape[-len(shape) :]),
            ("weights", shape if weights is None or weights.ndim == 0 else weights.shape),
        ):
            if given != shape:
                raise JaxpostError(f"The grid has shape {shape}, but {name} has shape {given}.")
        box = as_box(support, Layout.array(len(axes)))
        if box is not None and not has_tracers((axes, box, values)):
            _refuse_mass_outside(axes, box, values)
        self._set(x=axes if several else axes[0], log_density=values, weights=weights, support=box)

    def _term(self) -> "Tabulated":
        axes = self.x if isinstance(self.x, tuple) else (self.x,)
        shape = self.log_density.shape[-len(axes) :]
        if self.weights is None:
            weights = _outer([jnp.diff(cell_edges(axis)) for axis in axes])
            discrete = jnp.array(False)
        else:
            weights, discrete = jnp.broadcast_to(self.weights, shape), jnp.all(self.weights == 1)
        ends = Box(*(jnp.stack([axis[i] for axis in axes]) for i in (0, -1)))
        box = self.support or Box(
            jnp.where(discrete, ends.low, -jnp.inf), jnp.where(discrete, ends.high, jnp.inf)
        )
        mesh = Mesh(axes, weights, discrete)
        batch = self.log_density.shape[: -len(axes)]
        mesh, box = broadcast_batch((mesh, box), (), batch)
        layout = Layout.array(len(axes)) if isinstance(self.x, tuple) else SCALAR
        return Tabulated(self.log_density, mesh, box, layout)


def _arrays_in(given: object) -> Sequence[ArrayLike]:
    """The items of a tuple or list of arrays. Anything else has none."""
    return given if isinstance(given, tuple | list) and given and np.ndim(given[0]) > 0 else ()


def _axis(nodes: object) -> Array:
    axis = real(nodes, "x")
    if axis.ndim != 1 or len(axis) < 2:
        raise JaxpostError(
            f"A grid's axis must be a vector of 2 or more nodes, not shape {axis.shape}. "
            "For several axes, give a tuple of vectors."
        )
    if isinstance(axis, np.ndarray) and not (np.all(np.diff(axis) > 0) & np.isfinite(axis).all()):
        raise JaxpostError("A grid's nodes must be finite and strictly increasing. Sort them.")
    return axis


class Mesh(Module):
    """The nodes of a grid, and their weights."""

    axes: tuple[Array, ...]
    weights: Array
    discrete: Array

    def points(self) -> Array:
        return jnp.stack(jnp.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(self.axes))

    def interpolate(self, log_values: Array, x: Array) -> Array:
        """Multilinear in the logs; zero density off the grid, and between discrete nodes."""
        index = jnp.stack(
            [
                jnp.interp(x[i], axis, jnp.arange(len(axis) * 1.0))
                for i, axis in enumerate(self.axes)
            ]
        )
        live = log_values > -jnp.inf
        value = map_coordinates(jnp.where(live, log_values, 0.0), list(index), 1, "nearest")
        all_live = map_coordinates(live * 1.0, list(index), 1, "nearest") > 1 - 1e-9
        inside = jnp.stack([(a[0] <= x[i]) & (x[i] <= a[-1]) for i, a in enumerate(self.axes)])
        on_node = jnp.abs(index - jnp.round(index)) < 1e-9
        return jnp.where(all_live & jnp.all(inside & (on_node | ~self.discrete)), value, -jnp.inf)


class Tabulated(Term):
    """A log density on a mesh."""

    log_values: Array
    mesh: Mesh
    support: Box
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        return self.mesh.interpolate(self.log_values, x)

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.mesh.discrete)

    @property
    def box(self) -> Box:
        return self.support

    @property
    def cost(self) -> int:
        return 1


def without_floor(log_values: Array) -> Array:
    """With -inf for a very low number that stands for a density of zero, along the last axis.

    Such a floor would swamp every sum. It lies far below all other values, whereas a steep tail
    falls by degrees. A tail is kept as long as its square is in range.
    """
    xp = namespace(log_values)
    depths = log_values.max(-1, keepdims=True) - log_values
    gradual = xp.any((depths > 1e6) & (depths <= 1e12), -1, keepdims=True)
    vanishes = (depths > xp.where(gradual, 1e60, 1e12)) | (log_values < -1e200)
    return xp.where(vanishes & (log_values.max(-1, keepdims=True) < np.inf), -np.inf, log_values)


def _refuse_mass_outside(axes: tuple[Array, ...], box: Box, log_density: Array) -> None:
    slack = [1e-6 * np.diff(axis).min() for axis in axes]
    inside = [
        (low - s <= a) & (a <= high + s) for a, s, low, high in zip(axes, slack, *box, strict=True)
    ]
    outside = ~_outer(inside).ravel()
    if not outside.any():
        return
    with np.errstate(invalid="ignore"):
        has_mass = without_floor(log_density.reshape(-1, outside.size)) > -np.inf
    if np.any(has_mass & outside):
        raise JaxpostError(
            "The grid has mass at nodes outside its support. End the grid at the bounds, or set "
            "the log density to -inf beyond them."
        )


def cell_edges(axis: Array) -> Array:
    """The ends of an axis and the midpoints between its nodes."""
    return jnp.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])


def _outer(vectors: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: a[..., None] * b, vectors)
