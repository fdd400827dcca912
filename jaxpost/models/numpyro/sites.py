"""The sample sites of a NumPyro model for one study, and what each one holds."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import as_jax
from jaxpost.errors import JaxpostError
from jaxpost.models.model import StudyData
from jaxpost.runtime.boundary import has_tracers, namespace
from jaxpost.runtime.dependence import TracedOutput, outputs_of

if TYPE_CHECKING:
    from numpyro import distributions

Site = dict[str, Any]
"""NumPyro's record of one sample statement."""

_SPREADS = ("scale", "scale_tril", "concentration", "concentration1")


class Dependence(NamedTuple):
    """What a site's parts are computed from."""

    log_density: TracedOutput
    bounds: tuple[TracedOutput, TracedOutput]
    spreads: list[TracedOutput]

    @property
    def bounded_by(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for side in self.bounds for name in side.inputs))


class Run(NamedTuple):
    """A model, with one study as its arguments."""

    model: Callable[..., object]
    study: StudyData

    def sites(self, value_of: Callable[[Site], Array] | None = None) -> dict[str, Site]:
        """With `value_of(site)` for each parameter, or else with values inside their supports."""
        from numpyro import handlers, infer

        def substitute(site: Site) -> Array | None:
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise JaxpostError(
                    f"The plate {site['name']!r} draws a subsample, which makes the likelihood "
                    "random. Remove its subsample_size."
                )
            is_parameter = site["type"] == "sample" and not site["is_observed"]
            return (value_of or infer.init_to_feasible)(site) if is_parameter else None

        def trace(study: StudyData) -> dict[str, Site]:
            model = self.model if value_of else handlers.seed(self.model, 0)
            call = handlers.trace(handlers.substitute(model, substitute_fn=substitute)).get_trace
            if isinstance(study, Mapping):
                return call(**study)
            return call(*study) if isinstance(study, tuple) else call(study)

        with jax.enable_x64(True):
            try:
                sites = trace(as_jax(self.study))
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                sites = trace(self.study)  # NumPyro lets a model work on its data in NumPy.
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def at(self, theta: Mapping[str, Array]) -> dict[str, Site]:
        return self.sites(lambda site: theta[site["name"]])

    def dependence(self, theta: Mapping[str, Array]) -> dict[str, Dependence]:
        def parts(theta: Mapping[str, Array]) -> object:
            return {
                name: Dependence._make([log_density(site), bounds(site), _spreads(site["fn"])])
                for name, site in self.at(theta).items()
            }

        return outputs_of(parts, theta)

    def total(
        self, names: Collection[str], checked: Collection[str], theta: Mapping[str, Array]
    ) -> Array:
        """The log density of some sites. It is -inf beyond the supports of the `checked` ones."""
        total = jnp.zeros(())
        for name, site in self.at(theta).items():
            if name in names:
                total = total + log_density(site)
            if name in checked:
                inside = support(site)(site["value"])
                absent = weights(site) == 0 if site["is_observed"] else False
                total = jnp.where(jnp.all(inside | absent), total, -jnp.inf)
        return total


def log_density(site: Site) -> Array:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return jnp.sum(scale * site["fn"].log_prob(site["value"]))


def support(site: Site) -> "distributions.constraints.Constraint":
    """That of one element."""
    constraint = site["fn"].support
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def is_impossible(site: Site) -> bool:
    """Whether a discrete site is known to hold a value outside its support."""
    if is_factor(site) or not support(site).is_discrete:
        return False
    with jax.enable_x64(True):
        fine = support(site)(site["value"]) | (weights(site) == 0)
    return not has_tracers(fine) and not np.asarray(fine).all()


def bounds(site: Site) -> tuple[Array | float, Array | float]:
    own = support(site)
    return getattr(own, "lower_bound", -np.inf), getattr(own, "upper_bound", np.inf)


def _spreads(fn: object) -> list[Array]:
    own = [x for name, x in vars(fn).items() if name in _SPREADS and isinstance(x, jax.Array)]
    return own + (_spreads(vars(fn)["base_dist"]) if "base_dist" in vars(fn) else [])


def is_factor(site: Site) -> bool:
    from numpyro import distributions

    return isinstance(_unwrapped(site)[0], distributions.Unit)


def weights(site: Site) -> Array | float:
    """How many times each element counts, after masks and scales."""
    return _unwrapped(site)[1]


def _unwrapped(site: Site) -> tuple["distributions.Distribution", Array | float]:
    """The distribution inside any masks, plates and `to_event`, and `weights`."""
    from numpyro import distributions

    fn, weight = site["fn"], 1.0 if site["scale"] is None else site["scale"]
    while True:
        if isinstance(fn, distributions.MaskedDistribution):
            weight = weight * fn._mask
        elif isinstance(fn, distributions.Independent):
            weight = namespace(weight).asarray(weight)[
                (..., *[None] * fn.reinterpreted_batch_ndims)
            ]
        elif not isinstance(fn, distributions.ExpandedDistribution):
            return fn, weight
        fn = fn.base_dist


def subjects(site: Site) -> Array | None:
    """The trials of an observed site, or else its rows. None for a factor that is one total."""
    base, weight = _unwrapped(site)
    kind, shape = type(base).__name__, np.shape(site["value"])
    counts = hasattr(base, "total_count") and "Negative" not in kind
    trials = base.total_count if counts else 1.0
    xp = namespace(weight, trials)
    rows = np.broadcast_shapes(shape[: len(shape) - base.event_dim], base.batch_shape)
    each = xp.ones(rows) * xp.asarray(weight) * xp.asarray(trials)
    if counts:
        return each.sum()
    if each.ndim:  # Further axes hold several readings of one subject.
        return each.max(tuple(range(1, each.ndim)), initial=0).sum()
    return None if is_factor(site) else each * (shape[0] if shape else 1)
