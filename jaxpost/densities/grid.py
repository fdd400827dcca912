"""Densities given by their values on a grid."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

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
    """

    x: Any
    log_density: Array
    weights: Any
    support: Box | None

    def __init__(self, x: Any, log_density: Any, weights: Any = None, support: Any = None) -> None:
        several = isinstance(x, tuple | list) and len(x) > 0 and np.ndim(x[0]) > 0
        axes = tuple(real(axis, "x") for axis in (x if several else (x,)))
        for axis in axes:
            if axis.ndim != 1 or len(axis) < 2:
                raise JaxpostError(
                    f"A grid's axis must be a vector of 2 or more nodes, not shape {axis.shape}. "
                    "For several axes, give a tuple of vectors."
                )
            if not has_tracers(axis) and not np.all(np.diff(axis) > 0) & np.isfinite(axis).all():
                raise JaxpostError(
                    "A grid's nodes must be finite and strictly increasing. Sort them."
                )
        shape = tuple(map(len, axes))
        limits.NODES.check(math.prod(shape), "The grid")
        values = real(log_density, "log_density")
        if (
            isinstance(weights, tuple | list)
            and several
            and np.ndim(weights[0]) == 1
            and len(weights) == len(axes)
        ):
            weights = _outer([real(weight, "weights") for weight in weights])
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
        several = isinstance(self.x, tuple)
        axes = self.x if several else (self.x,)
        shape = self.log_density.shape[-len(axes) :]
        if self.weights is None:
            weights, discrete = (
                _outer([jnp.diff(cell_edges(axis)) for axis in axes]),
                jnp.array(False),
            )
        else:
            weights, discrete = jnp.broadcast_to(self.weights, shape), jnp.all(self.weights == 1)
        ends = Box(*(jnp.stack([axis[i] for axis in axes]) for i in (0, -1)))
        box = self.support or Box(
            jnp.where(discrete, ends.low, -jnp.inf), jnp.where(discrete, ends.high, jnp.inf)
        )
        mesh = Mesh(axes, weights, discrete)
        batch = self.log_density.shape[: -len(axes)]
        mesh, box = broadcast_batch((mesh, box), (), batch)
        return Tabulated(
            self.log_density, mesh, box, Layout.array(len(axes)) if several else SCALAR
        )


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


def without_floor(log_values: Any) -> Any:
    """With -inf for a very low number that stands for a density of zero, along the last axis.

    Sums would lose every other digit to it. A floor lies far below all else, where a steep tail
    falls by degrees, and is kept as long as its square is in range.
    """
    xp = namespace(log_values)
    depths = log_values.max(-1, keepdims=True) - log_values
    gradual = xp.any((depths > 1e6) & (depths <= 1e12), -1, keepdims=True)
    vanishes = (depths > xp.where(gradual, 1e60, 1e12)) | (log_values < -1e200)
    return xp.where(vanishes & (log_values.max(-1, keepdims=True) < np.inf), -np.inf, log_values)


def _refuse_mass_outside(axes: tuple[Any, ...], box: Box, log_density: Any) -> None:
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


def _outer(vectors: list[Any]) -> Any:
    return functools.reduce(lambda a, b: a[..., None] * b, vectors)
