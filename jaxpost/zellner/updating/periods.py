"""Sequential updating: gₜ ∝ gₜ₋₁^δ lₜ.

One scan finds every period's prior gₜ₋₁^δ. From there each period is Bayes' rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.custom import Sampled
from jaxpost.densities.grid import Tabulated
from jaxpost.densities.kernel import Conjugate
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.term import Term, box_of
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import check_terms, is_closed_form
from jaxpost.engines.nodes import evaluate
from jaxpost.errors import JaxpostError
from jaxpost.limits import Limit
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import take
from jaxpost.runtime.boundary import common_shape, entry, lazy, real
from jaxpost.status import Status, first, unless
from jaxpost.zellner.inputs import VANISHING, Input, is_function, map_inputs, read_inputs, remedies
from jaxpost.zellner.output import Output
from jaxpost.zellner.updating.quality_weights import Update

T = TypeVar("T", bound=Term)

HELD = Limit(
    10**8, "numbers to hold", "Take fewer at a time, with the last posterior as the next prior."
)
_USE_A_GRID = "Give the prior as a Grid, on which a period does not revisit the past."
_NO_PERIODS = (
    "There are no periods. Give `data` with a log-likelihood function, or densities whose last "
    "batch axis runs over the periods."
)


class Periods(Update):
    """The outputs of successive periods, along the last batch axis."""

    @lazy
    def _constants(self) -> tuple[Array, Array]:
        # Only the first prior is the user's, whose constant stands if it is improper.
        return self._normalizers(given=np.arange(self.status.shape[-1]) == 0)


def sequential(
    prior: object,
    log_likelihood: object,
    data: object = None,
    *,
    discount: ArrayLike = 1.0,
    args: object = (),
    init: object = None,
    support: tuple[object, object] | None = None,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Output:
    """Update period by period. The last batch axis of the output runs over the periods.

    A period's `log_evidence` is the predictive density of its data given the periods before.
    Each period costs the same in closed form and on a `Grid`. Otherwise it revisits the past.

    Args:
        prior: any density or posterior, proper or not, or `None` for the likelihoods alone.
        log_likelihood: `log_likelihood(θ, datum, *args)` of one period, or densities of θ whose
            last batch axis runs over the periods, such as `Normal(estimates, errors)`.
        data: for a function, an array or a tuple or dict of arrays, with the periods first.
        discount: the power δ, from 0 to 1, to which each period raises all earlier information,
            the prior included. An array is a sweep.
        args: data or parameters of the function that all periods share.
        init: a point where the function is finite. Without a prior, θ has its shape.
        support: `(low, high)`, where the function is defined, if the prior does not say.
        tol: the quadrature's tolerance, as for `jaxpost.path`.
        level: from 0 to 4, how many nodes it starts with and has room for.
        throw: whether an eager call raises if a member fails, or leaves it NaN with a status.

    Returns:
        An `Output` that holds what is known after each period.

    Example:
        >>> out = jp.zellner.sequential(jp.Normal(0, 1), jp.Normal([2.0, 4.0], 1))
        >>> print(out.posterior.mean.round(3))
        [1. 2.]
    """
    if data is None and is_function(log_likelihood):
        raise JaxpostError(_NO_PERIODS)
    start, periods = read_inputs(
        prior, log_likelihood, args=args, each=data, init=init, support=support
    )
    if not periods.shape or not periods.shape[-1]:
        raise JaxpostError(_NO_PERIODS)
    if isinstance(start.term, Sampled):
        raise JaxpostError(
            "Draws wear out as periods pass. Give the prior as a Density, or on a Grid."
        )
    accuracy, discount = Accuracy.of(tol, level), real(discount, "discount")
    check_terms([start.term, periods.term])
    batch = common_shape(prior=start.shape, likelihood=periods.shape[:-1], discount=discount.shape)
    _check_size(start, periods, math.prod(batch))
    priors, status = _priors(start, periods, discount)
    arguments = remedies(prior, log_likelihood)
    return Periods.of(
        (priors, periods),
        xp.ones(2),
        accuracy=accuracy,
        throw=throw,
        arguments=arguments,
        status=status,
    )


def _check_size(start: Input, periods: Input, members: int) -> None:
    """Every period keeps its own prior, which without a grid or a closed form is the whole past."""
    count = periods.shape[-1]
    own, each = (
        sum(map(np.size, jax.tree.leaves(x.term))) // max(x.mark.size, 1) for x in (start, periods)
    )
    fixed = is_closed_form([start.term, periods.term]) or isinstance(start.term, Tabulated)
    revisits = not (fixed or isinstance(periods.term, Tabulated))
    if revisits:
        each *= count
    limit = HELD._replace(fix=_USE_A_GRID) if revisits else HELD
    limit.check(members * count * (own + each), f"A series of {count:,} periods")


@entry
def _priors(start: Input, periods: Input, discount: Array) -> tuple[Input, Array]:
    def one(terms: Sequence[Term], periods: Input, discount: Array) -> tuple[Input, Array]:
        valid = (discount >= 0) & (discount <= 1)
        # A period without a likelihood spoils all that follow.
        sound = jnp.cumprod(jax.vmap(lambda p: p.term.is_valid())(periods)) & terms[0].is_valid()
        status = first(unless(valid, Status.INVALID_QUALITY), unless(sound, Status.INVALID_DENSITY))
        return Input(_accumulate(terms[0], periods.term, discount), periods.mark), status

    return map_inputs(one, [start], (periods, periods.shape[:-1]), (discount, discount.shape))


def _accumulate(prior: Term, likelihoods: Term, discount: Array) -> Term:
    """The prior of every period, unnormalized."""

    def scan(absorb: Callable[..., T], start: T) -> T:
        def step(old: T, likelihood: Term) -> tuple[T, T]:
            return absorb(old, likelihood, discount), old

        return jax.lax.scan(step, absorb(start, None, discount), likelihoods)[1]

    closed = is_closed_form([prior, likelihoods])
    if closed and isinstance(prior, Conjugate):
        return _conjugate_priors(prior, likelihoods, discount)
    if closed and isinstance(prior, GaussianKernel):
        return scan(_absorb_rows, prior)
    if isinstance(prior, Tabulated):
        return scan(_absorb_on_grid, prior)
    if isinstance(likelihoods, Tabulated):
        grid = take(likelihoods, 0)
        return scan(_absorb_on_grid, grid.replace(log_values=_on_mesh(prior, grid)))
    return _Past.of(prior, likelihoods, discount)


def _conjugate_priors(prior: Any, likelihoods: Any, discount: Array) -> Term:
    """Constants stay out of the scan, since XLA runs a loop many times faster if it is tiny."""

    def step(old: Any, new: Any) -> tuple[Term, Term]:
        factors = [kernel.replace(log_scale=jnp.zeros(())) for kernel in (old, new)]
        return old.product(factors, [discount] * 2).replace(log_scale=None), old

    start = prior.product([prior], [discount])
    found = jax.lax.scan(step, *(k.replace(log_scale=None) for k in (start, likelihoods)))[1]
    return found.replace(log_scale=jnp.zeros_like(likelihoods.log_scale).at[0].set(start.log_scale))


# Each of these gives (old × new)^power up to a constant, or old^power if nothing is new.


def _absorb_rows(old: GaussianKernel, new: GaussianKernel | None, power: Array) -> GaussianKernel:
    """A square-root information filter: rotate the stacked rows into a square."""
    size = old.layout.size
    rows = jnp.vstack(
        [jnp.column_stack([k.rows, k.targets]) for k in (old, new) if k is not None]
        + [jnp.zeros((size, size + 1))]
    )
    rows = jnp.linalg.qr(rows[:, :size])[0].T @ rows * jnp.sqrt(power)
    return GaussianKernel(jnp.zeros(()), rows[:, :size], rows[:, size])


def _absorb_on_grid(old: Tabulated, new: Term | None, power: Array) -> Tabulated:
    values = old.log_values if new is None else old.log_values + _on_mesh(new, old)
    dead = values == -jnp.inf
    values = jnp.where(dead, 0.0, values - (0.0 if new is None else hold(values.max())))
    return old.replace(log_values=jnp.where(dead, -jnp.inf, power * values))


def _on_mesh(term: Term, grid: Tabulated) -> Array:
    return evaluate(term, grid.mesh.points()).reshape(grid.log_values.shape)


class _Past(Term):
    """The first prior and the likelihoods so far, each to its power."""

    prior: Term
    likelihoods: Term
    powers: Array
    """The prior's, and then one for each period."""

    @classmethod
    def of(cls, prior: Term, likelihoods: Term, discount: Array) -> "_Past":
        periods = jnp.arange(len(jax.tree.leaves(likelihoods)[0]))

        def before(now: Array) -> _Past:
            ages = jnp.append(now + 1, now - periods)
            powers = jnp.where(ages > 0, discount ** jnp.maximum(ages, 1) + VANISHING, 0.0)
            # Stand-ins for the future keep its bad data out of this period's gradients.
            seen = take(likelihoods, jnp.where(periods < now, periods, 0))
            return cls(prior, seen, powers)

        return jax.vmap(before)(periods)

    def log_value(self, x: Array) -> Array:
        values = jax.vmap(lambda term: term.log_value(x))(self.likelihoods)
        values = jnp.append(self.prior.log_value(x), values)
        finite = jnp.isfinite(values)
        total = self.powers @ jnp.where(finite, values, 0.0)
        return jnp.where(jnp.all(finite | (self.powers == 0)), total, -jnp.inf)

    @property
    def layout(self) -> Layout:
        return self.prior.layout

    @property
    def bounded(self) -> bool:
        return self.prior.bounded or self.likelihoods.bounded

    @property
    def box(self) -> Box | None:
        if not self.bounded:
            return None
        own, others = box_of(self.prior), jax.vmap(box_of)(self.likelihoods)
        seen = self.powers[1:, None] > 0
        return Box(
            jnp.maximum(own.low, jnp.where(seen, others.low, -jnp.inf).max(0)),
            jnp.minimum(own.high, jnp.where(seen, others.high, jnp.inf).min(0)),
        )

    @property
    def starts(self) -> Array | None:
        own = self.prior.starts
        return take(self.likelihoods, 0).starts if own is None else own

    @property
    def cost(self) -> int:
        return self.prior.cost + self.powers.shape[-1] * max(self.likelihoods.cost, 1)
