"""A batch of maximum-entropy problems, read from the user's arguments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Function, as_box
from jaxpost.densities.grid import Grid
from jaxpost.densities.inputs import as_term
from jaxpost.densities.term import Flat, Term
from jaxpost.errors import JaxpostError
from jaxpost.limits import COORDINATES, Limit
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import SCALAR, Layout, as_arrays
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, broadcast_batch, take
from jaxpost.runtime.boundary import Values, is_traced, real
from jaxpost.runtime.staging import Staged, stage
from jaxpost.zellner.inputs import Batched, Input, map_inputs, read_starts
from jaxpost.zellner.maximum_entropy.constraints import Functions, Powers, Tilt
from jaxpost.zellner.maximum_entropy.matching import Problem

T = TypeVar("T")

# Higher powers than these are too nearly combinations of the lower ones for float64.
POWERS = Limit(32, "powers", "Give fewer. One problem's moments lie along the last axis.")
FUNCTIONS = Limit(256, "moment functions", "Give fewer.")


class Specification(NamedTuple):
    """What the moments are of."""

    domain: Function
    functions: Staged | None
    """The user's functions, if they are not powers."""
    about: Array
    """The origin of the powers."""


class Problems(NamedTuple):
    """A batch of problems, in three parts whose batches broadcast."""

    prior: Input
    moments: Batched[Array]
    specification: Batched[Specification]

    @property
    def event_shape(self) -> Shape:
        """That of one problem's moments."""
        return self.moments.tree.shape[len(self.moments.shape) :]

    @property
    def size(self) -> int:
        """How many coordinates the parameter has."""
        return self.prior.term.layout.size

    @property
    def of_powers(self) -> bool:
        return self.specification.tree.functions is None

    def padded(self, ndim: int) -> "Problems":
        return Problems._make(part.padded(ndim) for part in self)

    def by_coordinate(self) -> "Problems":
        """Powers without a prior, as scalar problems along a last batch axis."""
        size, given = self.size, self.specification.tree
        box = given.domain.box
        box = box and Box(*(xp.broadcast_to(x, (size,))[:, None] for x in box))
        domain = _domain(np.zeros((size, 0, 1)), box, SCALAR)
        return Problems(
            self.prior.replace(tree=Flat(SCALAR)),
            self.moments.replace(mark=np.zeros((*self.moments.shape, size))),
            Batched(Specification(domain, None, given.about[:, None]), np.zeros(size)),
        )

    def map(self, fn: Callable[..., T], *others: tuple[object, Shape], cost: int = 0) -> T:
        """`fn(problem, *others)` for each member."""

        def one(priors: Sequence[Term], moments: Array, given: Specification, *others: object) -> T:
            domain, functions, about = given
            stated = Powers(moments, about) if functions is None else Functions(moments, functions)
            return fn(Problem(priors[0], domain, stated), *others)

        parts = [(part.tree, part.shape) for part in (self.moments, self.specification)]
        return map_inputs(one, [self.prior], *parts, *others, cost=cost)

    def take(self, shape: Shape, members: tuple[np.ndarray, ...]) -> "Problems":
        """Some members of a concrete batch of this shape."""
        return Problems._make(
            take(broadcast_batch(part, part.shape, shape), members) if part.shape else part
            for part in self
        )


def read_problems(
    moments: Array,
    support: object,
    prior: object,
    *,
    functions: object,
    about: object,
    init: object,
) -> Problems:
    absent = prior is None
    if isinstance(support, np.ndarray | Array) and support.shape[:1] == (2,):
        support = tuple(support)
    if support is not None and not (isinstance(support, tuple | list) and len(support) == 2):
        if prior is not None:
            raise JaxpostError(
                "With a prior, support must be a pair (low, high). For a discrete support give "
                "the prior as Grid(points, log_probabilities, weights=1)."
            )
        prior, support = _points(support), None
    term = Flat(_layout(support, init)) if prior is None else as_term(prior, "prior")
    layout, box = term.layout, as_box(support, term.layout)
    if box is not None and not is_traced() and np.isinf(box).all():
        box = None
    starts = read_starts(init, layout)
    event: Shape
    if functions is None:
        staged, event = None, () if layout == SCALAR else (layout.size,)
        moments = moments[None] if moments.ndim == 0 else moments
        event += moments.shape[-1:]
    else:
        staged, event = _stage(functions, layout)
        moments = moments[None] if moments.ndim == 0 and event == (1,) else moments
    if moments.shape[moments.ndim - len(event) :] != event or 0 in moments.shape:
        wanted = "the powers of each coordinate" if functions is None else "one for each function"
        raise JaxpostError(
            f"moments has shape {moments.shape}, but must end in shape {event} and not be empty: "
            f"{wanted}, for a parameter {layout}."
        )
    COORDINATES._replace(fix="Use fewer.").check(layout.size, "The parameter")
    (POWERS if functions is None else FUNCTIONS).check(event[-1], "One problem")
    origin = xp.zeros(layout.size) if about is None else layout.ravel(about, "about")
    if origin.ndim != 1 or not (about is None or functions is None):
        raise JaxpostError(f"about must be one parameter {layout}, and goes only with powers.")
    return Problems(
        Input.of(term, absent=absent),
        Batched(moments, np.zeros(moments.shape[: -len(event)])),
        Batched(Specification(_domain(starts, box, layout), staged, origin), np.zeros(())),
    )


def _domain(starts: Values, box: Box | None, layout: Layout) -> Function:
    return Function(Tilt(), starts, box, layout)  # type: ignore[arg-type]


def _layout(support: Sequence[ArrayLike] | None, init: object) -> Layout:
    if init is not None:
        return Layout.of(as_arrays(init, "init"))
    shapes = [np.shape(side) for side in support or ()]
    return Layout.array(*max(shapes, key=len)) if any(shapes) else SCALAR


def _points(support: object) -> Term:
    """Counting measure on the points."""
    points = real(list(support) if isinstance(support, set | frozenset) else support, "support")
    if points.ndim != 1 or len(points) < 2:
        raise JaxpostError(
            "support must be a tuple (low, high), or a range, a set or a vector of 3 or more "
            f"points, not {support!r:.60}."
        )
    points = np.unique(points) if isinstance(points, np.ndarray) else jnp.sort(points)
    return as_term(Grid(points, np.zeros(len(points)), weights=1.0), "support")


def _stage(functions: object, layout: Layout) -> tuple[Staged, Shape]:
    """The functions as one that gives a flat vector, and the shape of their moments."""
    given = functions if isinstance(functions, list | tuple) else [functions]
    listed = [fn for fn in given if callable(fn)]
    if not listed or len(listed) < len(given):
        raise JaxpostError(
            f"functions must be a function or a list of them, not {functions!r:.60}."
        )
    shapes = []

    def flat(x: Array) -> Array:
        values = jax.tree.leaves([fn(layout.unravel(x)) for fn in listed])
        vector = jnp.concatenate([jnp.ravel(value) for value in values]).astype(jnp.float64)
        shapes.append(vector.shape)
        return vector

    try:
        return stage(flat, layout.size), shapes[0]
    except (jax.errors.JAXTypeError, IndexError) as error:
        raise JaxpostError(
            f"JAX cannot trace the moment functions at a parameter {layout}. Write them with "
            "jax.numpy, and give the parameter's shape with `init=`."
        ) from error
