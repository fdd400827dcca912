"""Priors and likelihoods, as batches of terms."""

from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Function, as_box, stage_log_density
from jaxpost.densities.inputs import as_term
from jaxpost.densities.kernel import Conjugate
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Flat, Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.layout import Layout, as_arrays
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, map_batch, pad_batch, reshape_batch, take
from jaxpost.runtime.boundary import Values, entry, is_traced, namespace
from jaxpost.runtime.module import Module, static
from jaxpost.solver.path import makers
from jaxpost.status import arguments_of

T = TypeVar("T")

# A power this small flattens a term but keeps its support.
VANISHING = 1e-300
# Inside the unit interval, the half line and the real line alike.
_USUAL_START = 0.5


class Batched(Generic[T], Module):
    """A batched tree. `mark` has the batch shape, which a user's function cannot tell."""

    tree: T
    mark: Values

    @property
    def shape(self) -> Shape:
        return np.shape(self.mark)

    def padded(self, ndim: int) -> Self:
        return pad_batch(self, self.shape, ndim)

    def with_axis(self) -> Self:
        """With a last batch axis of length 1."""
        return reshape_batch(self, self.shape, (*self.shape, 1))


class Input(Batched[Term]):
    """A batch of priors or of likelihoods."""

    absent: bool = static(default=False)
    """Whether it stands in for no prior at all, and so is never normalized."""

    @classmethod
    def of(cls, term: Term, *, absent: bool = False) -> Self:
        return cls(term, np.zeros(term.batch_shape), absent)

    @property
    def term(self) -> Term:
        return self.tree


def map_inputs(
    fn: Callable[..., T], inputs: Sequence[Input], *others: tuple[object, Shape], cost: int = 0
) -> T:
    """`fn(terms, *others)` for each member of the broadcast batch. Others come with a shape."""
    trees, shapes = zip(*[(given.term, given.shape) for given in inputs], *others, strict=True)
    count = len(inputs)
    return map_batch(lambda *one: fn(one[:count], *one[count:]), trees, shapes, cost)


def read_inputs(
    prior: object,
    log_likelihood: object,
    *,
    args: object,
    each: object = None,
    init: object,
    support: object,
) -> tuple[Input, Input]:
    """The two inputs of a rule. No prior is a flat one."""
    known = None if prior is None else Input.of(as_term(prior, "prior"))
    layout = None if known is None else known.term.layout
    likelihood = read_likelihood(
        log_likelihood, layout, args=args, each=each, init=init, support=support
    )
    return known or Input.of(_flat(likelihood), absent=True), likelihood


def remedies(prior: object, log_likelihood: object) -> set[str]:
    """The arguments with which a user could mend a failure of these inputs."""
    own = ["init", "support"] if is_function(log_likelihood) else []
    return {"tol", "throw", *own, *arguments_of(*makers(prior, log_likelihood))}


def is_function(given: object) -> TypeGuard[Callable[..., Array]]:
    """Whether it is a function and not a density, which in NumPyro is callable too."""
    return callable(given) and not hasattr(given, "log_prob")


def read_likelihood(
    given: object,
    layout: Layout | None,
    *,
    args: object,
    each: object,
    init: object = None,
    support: object = None,
) -> Input:
    """A density as it stands, or a function of a parameter with this layout.

    With `each`, the function's second argument runs over its first axis, which is the batch.
    """
    if not is_function(given):
        if jax.tree.leaves((args, each, init, support)):
            raise JaxpostError(
                "Data, `args`, `init` and `support` go with a log-likelihood function. A "
                "likelihood given as a density already has its own."
            )
        return Input.of(as_term(given, "log_likelihood, unless it is a function,"))
    if layout is None:
        init = as_arrays(_USUAL_START if init is None else init, "init")
        layout = Layout.of(init)
    starts = read_starts(init, layout)
    box, args = as_box(support, layout), args if isinstance(args, tuple) else (args,)

    def term(*datum: object) -> Function:
        try:
            staged = stage_log_density(given, (*datum, *args), layout)
        except IndexError as error:
            raise JaxpostError(
                f"The log-likelihood cannot take a parameter {layout}: {error} Give the "
                "parameter's shape with a prior or with `init=`."
            ) from error
        return Function(staged, starts, box, layout)

    if each is None:
        return Input.of(term())
    each = _rows(each)
    is_traced()  # Refuses a caller's float32 trace, which switching float64 on would hide.
    with jax.enable_x64(True):
        return Input(jax.vmap(term)(each), np.zeros(len(jax.tree.leaves(each)[0])))


def read_starts(init: object, layout: Layout) -> Array:
    """The starting points of a `Function`: one, or none."""
    starts = xp.zeros((0, layout.size)) if init is None else layout.ravel(init, "init")[None]
    if starts.ndim != 2:
        raise JaxpostError(f"init must be one parameter {layout}.")
    return starts


def _rows(data: object) -> object:
    """Arrays with one length. A list is an array, and a tuple or a dict holds several."""
    try:
        data = jax.tree.map(
            lambda leaf: namespace(leaf).asarray(leaf), data, is_leaf=lambda x: type(x) is list
        )
        usable = all(leaf.dtype.kind in "biuf" for leaf in jax.tree.leaves(data))
    except ValueError:
        usable = False
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(data)} if usable else set()
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise JaxpostError(
            "The data must be an array of numbers, or a tuple or dict of such arrays, with one "
            "common first axis. Pad periods of unequal size, and pass a mask with them."
        )
    return data


@entry
def _flat(likelihood: Input) -> Term:
    """The constant 1, in the likelihood's own family if that keeps the closed form."""
    term = take(likelihood.term, (0,) * len(likelihood.shape))
    if isinstance(term, Conjugate):
        return term.product([jax.tree.map(jnp.ones_like, term)], [jnp.zeros(())])
    if isinstance(term, GaussianKernel):
        return jax.tree.map(jnp.zeros_like, term)
    return Flat(term.layout)
