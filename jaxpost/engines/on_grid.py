"""The engine for densities on a grid."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.grid import Mesh, Tabulated, cell_edges, without_floor
from jaxpost.densities.kernel import Kernel
from jaxpost.densities.marginals import Curve, Marginals
from jaxpost.densities.term import Term, box_of
from jaxpost.engines.nodes import Nodes, evaluate
from jaxpost.engines.numerical import OnFixedNodes
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.autodiff import hold
from jaxpost.status import Status, first, unless

MAX_CUT_OFF = 1e-6
_SKETCH_NODES = 700


class _ExactNodes(Nodes):
    exact = True


class _GridNodes(_ExactNodes):
    mesh: Mesh
    bounds: Box

    def marginal(self, mass: Array, axis: int) -> Array:
        shaped = mass.reshape(self.mesh.weights.shape)
        return shaped.sum([other for other in range(shaped.ndim) if other != axis])

    def check(self, mass: Array, error: Array) -> Array:
        """Extend each end exponentially as far as its bound, and see what mass that adds."""
        beyond, lumped = jnp.zeros(()), jnp.array(False)
        for index, axis in enumerate(self.mesh.axes):
            marginal = self.marginal(mass, index)
            # Under 2.4 effective nodes, the trapezoid rule is off by more than 1e-4.
            lumped |= (marginal @ marginal > 1 / 2.4) & (len(axis) >= 10)
            for end, inner, bound in ((0, 1, self.bounds.low), (-1, -2, self.bounds.high)):
                step, room = jnp.abs(axis[end] - axis[inner]), jnp.abs(bound[index] - axis[end])
                weights = self.marginal(self.mesh.weights, index)
                decay = jnp.log(marginal[inner] / weights[inner] * weights[end] / marginal[end])
                reach = jnp.minimum(step / jnp.maximum(decay, 0.0), axis[-1] - axis[0])
                density = marginal[end] / weights[end] * weights[inner] / step
                # A grid may stop a step short of its bound, as midpoint and Gauss rules do.
                open_end = (marginal[end] > 0) & (
                    room > jnp.where(self.mesh.discrete, 0, 1.001 * step)
                )
                beyond += jnp.where(open_end, density * jnp.minimum(reach, room), 0.0)
        resolved = unless(~lumped | self.mesh.discrete, Status.COARSE_GRID)
        return first(unless(beyond < MAX_CUT_OFF, Status.CUT_OFF), resolved)


class OnGrid(OnFixedNodes):
    """Terms on the mesh that the tabulated ones share. Others are evaluated there."""

    nodes: _GridNodes
    totals: Array
    """The log integral of each term that reaches past the grid's bounds, and NaN for the rest."""

    precision, roughness = 3e-9, 1e-6

    @classmethod
    def of(cls, terms: Sequence[Term], totals: Sequence[Array]) -> "OnGrid":
        grids = [term for term in terms if isinstance(term, Tabulated)]
        mesh = grids[0].mesh
        if len(shapes := {grid.log_values.shape for grid in grids}) > 1:
            raise JaxpostError(
                f"The grids have different shapes, {' and '.join(map(str, sorted(shapes)))}. "
                "Give both densities on the same grid."
            )
        same = [
            jnp.all(jnp.abs(mine - other) <= 1e-7 * jnp.abs(scale))
            for grid in grids[1:]
            for mine, other, scale in [
                (mesh.weights, grid.mesh.weights, mesh.weights),
                *(
                    (a, b, jnp.diff(a).min())
                    for a, b in zip(mesh.axes, grid.mesh.axes, strict=True)
                ),
            ]
        ]
        values = jnp.stack(
            [
                term.log_values.ravel()
                if isinstance(term, Tabulated)
                else evaluate(term, mesh.points())
                for term in terms
            ]
        )
        values = without_floor(values)
        boxes = [box_of(term) for term in terms]
        own = [box for box, term in zip(boxes, terms, strict=True) if isinstance(term, Tabulated)]
        lows, highs = (jnp.stack(side) for side in zip(*own, strict=True))
        # Nothing beyond a bound of any one grid can be part of a solution.
        bounds = Box(lows.max(0), highs.min(0))
        wider = jnp.stack([jnp.any((b.low < bounds.low) | (b.high > bounds.high)) for b in boxes])
        offset = hold(jnp.maximum(values.max(1), -1e300))
        valid = jnp.all(offset < jnp.inf) & ~jnp.isnan(values).any() & jnp.all(mesh.weights >= 0)
        status = first(
            unless(valid, Status.INVALID_DENSITY),
            unless(jnp.all(jnp.array([True, *same])), Status.DIFFERENT_GRIDS),
        )
        log_weights = jnp.log(mesh.weights.ravel())
        nodes = _GridNodes(
            mesh.points(), log_weights, values - offset[:, None], offset, mesh, bounds
        )
        known = jnp.where(wider & ~mesh.discrete, jnp.stack(totals), jnp.nan)
        return cls(status, tuple(terms), nodes, known)

    @property
    def cost(self) -> int:
        return self.nodes.log_weights.shape[-1]

    def sketch(self) -> "OnGrid | None":
        grid, stride = self.nodes, self.cost // _SKETCH_NODES | 1
        if stride < 4:
            return None
        log_weights = grid.log_weights[::stride] + math.log(stride)
        nodes = _ExactNodes(
            grid.points[::stride], log_weights, grid.terms[:, ::stride], grid.offset
        )
        return self.replace(nodes=nodes)

    def supports_are_alike(self) -> Array:
        return jnp.all(self.nodes.terms > -jnp.inf)

    def whole(self, weights: Array, log_normalizer: Array) -> tuple[Array, Array]:
        alone = (weights == 1) & (jnp.count_nonzero(weights) == 1)
        known = alone & ~jnp.isnan(self.totals)
        continuous = jnp.any(alone & np.array([isinstance(term, Kernel) for term in self.terms]))
        total = jnp.where(known.any(), jnp.where(known, self.totals, 0.0).sum(), log_normalizer)
        return total, unless(~(continuous & self.nodes.mesh.discrete), Status.DIFFERENT_GRIDS)

    def marginals(self, weights: Array) -> Marginals:
        mesh, mass = self.nodes.mesh, self.nodes.normalize(weights)[1]
        longest = max(map(len, mesh.axes))
        curves = [
            jax.tree.map(
                lambda x: jnp.pad(x, (0, longest - len(x)), "edge") if x.ndim else x,
                Curve.of_cells(axis, self.nodes.marginal(mass, index), mesh.discrete),
            )
            for index, axis in enumerate(mesh.axes)
        ]
        return Marginals(jax.tree.map(lambda *xs: jnp.stack(xs), *curves))

    def mode(self, weights: Array) -> tuple[Array, Array]:
        """The top of the quadratic that fits the highest node and its neighbours."""
        mesh = self.nodes.mesh
        shape, size = mesh.weights.shape, len(mesh.axes)
        heights = jnp.where(self.nodes.excluded(weights), -jnp.inf, self.nodes.statistic(weights))
        top = jnp.argmax(heights)
        stencil = np.array(list(itertools.product((-1, 0, 1), repeat=size)))
        index = jnp.stack(jnp.unravel_index(top, shape)) + stencil
        near = jnp.ravel_multi_index(tuple(index.T), shape, mode="clip")
        inside = (
            jnp.all((index >= 0) & (index < np.array(shape))) & jnp.isfinite(heights[near]).all()
        )
        offsets = self.nodes.points[near] - self.nodes.points[top]
        unit = jnp.abs(offsets).max(0)
        u = offsets / unit
        design = jnp.hstack([u[:, :1] ** 0, u, (u[:, :, None] * u[:, None]).reshape(len(u), -1)])
        fit = jnp.linalg.pinv(hold(design)) @ jnp.where(inside, heights[near], -(u**2).sum(1))
        covariance = jnp.linalg.inv(-2 * fit[size + 1 :].reshape(size, size))
        move = covariance @ fit[1 : size + 1]
        smooth = inside & ~mesh.discrete & jnp.all(jnp.abs(move) < 3)
        mode = self.nodes.points[top] + jnp.where(smooth, unit * move, 0.0)
        return mode, jnp.where(smooth, covariance * jnp.outer(unit, unit), jnp.nan)

    def sample(self, weights: Array, key: Array, count: int) -> Array:
        node_key, cell_key = jax.random.split(key)
        mesh, mass = self.nodes.mesh, self.nodes.normalize(weights)[1]
        shape = mesh.weights.shape
        cells = jnp.unravel_index(
            jax.random.choice(node_key, math.prod(shape), (count,), p=mass), shape
        )
        shares = jax.random.uniform(cell_key, (len(shape), count))
        columns = [
            jnp.where(
                mesh.discrete,
                axis[cell],
                cell_edges(axis)[cell] + share * jnp.diff(cell_edges(axis))[cell],
            )
            for axis, cell, share in zip(mesh.axes, cells, shares, strict=True)
        ]
        return jnp.stack(columns, -1)

    def term(self, weights: Array) -> Term:
        grid = self.nodes
        values = grid.statistic(weights) - grid.normalize(weights)[0]
        values = jnp.where(grid.excluded(weights), -jnp.inf, values)
        return Tabulated(
            values.reshape(grid.mesh.weights.shape), grid.mesh, grid.bounds, self.layout
        )
