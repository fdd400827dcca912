"""Densities that the user gives as a function, with or without draws from them."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import limits
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout, as_arrays
from jaxpost.numerics.quadrature import PARTS
from jaxpost.runtime.boundary import namespace
from jaxpost.runtime.module import Module, static
from jaxpost.runtime.staging import Staged, stage

T = TypeVar("T")

MIN_DRAWS = 200


class Density(Module):
    """An unnormalized density, integrated by adaptive quadrature.

    Args:
        log_prob: `log_prob(x, *args)`, a scalar, written in JAX.
        init: a point where it is finite: a scalar, an array or a pytree. x has its shape.
        support: `(low, high)`, each like `init`, or one number for all coordinates. `None` or
            an infinity means no bound. The density must be smooth between the bounds.
        args: data or parameters. What `log_prob` closes over works just as well.
        starts: more points like `init`, one near each further mode.

    Example:
        >>> half_normal = jp.Density(lambda x: -(x**2) / 2, 1.0, support=(0, None))
        >>> print(half_normal.log_prob(3.0))
        -4.5
    """

    log_prob: Callable[..., Array]
    init: object
    support: object
    args: object
    starts: tuple[object, ...]

    def __init__(
        self,
        log_prob: Callable[..., Array],
        init: object,
        support: tuple[object, object] | None = None,
        args: object = (),
        *,
        starts: Sequence[object] = (),
    ) -> None:
        self._set(
            log_prob=_as_pytree(log_prob),
            init=as_arrays(init, "init"),
            support=support,
            args=args,
            starts=tuple(starts),
        )

    def _term(self) -> "Function":
        layout = Layout.of(self.init)
        points = [layout.ravel(point, "a starting point") for point in (self.init, *self.starts)]
        if any(point.ndim != 1 for point in points):
            raise JaxpostError(f"Each starting point must be one parameter {layout}.")
        staged = stage_log_density(self.log_prob, self.args, layout)
        return Function(
            staged, namespace(points).stack(points), as_box(self.support, layout), layout
        )


class Draws(Module):
    """MCMC output, reweighted along the path.

    Args:
        samples: the draws along the first axis of an array, or of each leaf of a pytree, in the
            order in which they were made. Put chains end to end.
        log_prob: `log_prob(x, *args)`, the unnormalized log density that they were drawn from.
        args: data or parameters.

    Example:
        >>> samples = np.random.default_rng(0).normal(size=(4000, 2))
        >>> draws = jp.Draws(samples, lambda x: -(x @ x) / 2)
        >>> draws.samples.shape
        (4000, 2)
    """

    samples: object
    log_prob: Callable[..., Array]
    args: object

    def __init__(self, samples: object, log_prob: Callable[..., Array], args: object = ()) -> None:
        for leaf in jax.tree.leaves(samples):
            limits.DRAWS.check(sum(np.shape(leaf)[:1]), "`samples`")
        self._set(samples=as_arrays(samples, "samples"), log_prob=_as_pytree(log_prob), args=args)

    def _term(self) -> "Sampled":
        counts = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(self.samples)}
        if len(counts) != 1 or (count := sum(counts.pop())) < MIN_DRAWS:
            raise JaxpostError(
                f"Too few draws: give at least {MIN_DRAWS} along the first axis of every array "
                "in `samples`, with chains end to end."
            )
        layout = Layout.of(jax.tree.map(lambda leaf: leaf[0], self.samples))
        points = layout.ravel(self.samples, "samples")[count % PARTS :]
        return Sampled(stage_log_density(self.log_prob, self.args, layout), points, None, layout)


class Function(Term):
    """A user's log density, with points near its modes."""

    staged: Staged
    points: Array
    support: Box | None
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        value = self.staged(x)
        if self.support is None:
            return value
        return jnp.where(self.support.contains(x).all(), value, -jnp.inf)

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def box(self) -> Box | None:
        return self.support

    @property
    def starts(self) -> Array:
        return self.points

    @property
    def cost(self) -> int:
        return self.staged.cost


class Sampled(Function):
    """A user's log density whose `points` were drawn from it."""

    @property
    def starts(self) -> Array:
        return self.points[:1]


def stage_log_density(log_prob: Callable[..., Array], args: object, layout: Layout) -> Staged:
    args = args if isinstance(args, tuple) else (args,)
    return stage(functools.partial(_of_vector, log_prob, args, layout), layout.size)


def _of_vector(
    log_prob: Callable[..., Array], args: tuple[object, ...], layout: Layout, x: Array
) -> Array:
    value = jnp.asarray(log_prob(layout.unravel(x), *as_jax(args)), jnp.float64)
    if value.size != 1:
        raise JaxpostError(
            f"The log density returned shape {value.shape} for one parameter {layout}. "
            "It must return a scalar: sum over the data and the coordinates."
        )
    return value.reshape(())


def log_one(x: object) -> Array:
    """A flat log density."""
    return jnp.zeros(())


def as_jax(data: T) -> T:
    """With JAX arrays in place of others, so that traced values can index them."""

    def convert(leaf: object) -> object:
        numeric = hasattr(leaf, "__array__") and not isinstance(leaf, jax.Array)
        return jnp.asarray(np.array(leaf)) if numeric else leaf

    return jax.tree.map(convert, data)


def as_box(support: object, layout: Layout) -> Box | None:
    """The bounds in a `support` argument, as two vectors."""
    if support is None:
        return None
    if not isinstance(support, tuple | list) or len(support) != 2:
        raise JaxpostError(f"support must be a pair (low, high), not {support!r:.60}.")
    low, high = (
        layout.ravel(
            jax.tree.map(lambda x, b=unbounded: b if x is None else x, side, is_leaf=_is_none),
            "support",
        )
        for side, unbounded in zip(support, (-np.inf, np.inf), strict=True)
    )
    if low.ndim != 1 or high.ndim != 1 or (namespace(low, high) is np and not np.all(low < high)):
        raise JaxpostError(
            f"support must be (low, high) with low < high, each like one parameter {layout}, "
            f"not {support!r:.80}."
        )
    return Box(low, high)


def _is_none(node: object) -> bool:
    return node is None


def _as_pytree(fn: Callable[..., Array]) -> Callable[..., Array]:
    if not callable(fn):
        raise JaxpostError(f"log_prob must be a function, not {fn!r:.60}.")
    return jax.tree_util.Partial(fn) if jax.tree_util.all_leaves([fn]) else fn
