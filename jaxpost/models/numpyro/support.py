"""Where a model's parameters can lie, given that one site's bounds may depend on another."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.warp import Warp
from jaxpost.errors import JaxpostError
from jaxpost.models.numpyro.sites import Dependence, Run, Site, bounds, support, weights
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import has_tracers, namespace, real
from jaxpost.runtime.staging import stage

_ORDERED = {"_OrderedVector": -np.inf, "_PositiveOrderedVector": 0.0}


def parameters(sites: Mapping[str, Site]) -> dict[str, Array]:
    """The values of the sites that are not observed."""
    found = {name: site for name, site in sites.items() if not site["is_observed"]}
    for name, site in found.items():
        if name.endswith("_unobserved") and name.replace("_unobserved", "_observed") in sites:
            raise JaxpostError(
                f"obs_mask makes the missing values parameters, {name!r}, which studies cannot "
                "share. Leave those rows out with numpyro.handlers.mask."
            )
        if support(site).is_discrete:
            raise JaxpostError(
                f"The site {name!r} is discrete and not observed. Give it `obs=`, or sum it out, "
                "as numpyro.distributions.MixtureSameFamily does."
            )
        if support(site).event_dim and not _is_ordered(site):
            raise JaxpostError(
                f"The site {name!r} has the support {support(site)}, which ties its elements "
                "together. Rewrite it in terms of parameters that each have their own bounds."
            )
    if not found:
        raise JaxpostError("The model has no parameters: no sample site that is not observed.")
    return {name: real(site["value"], name) for name, site in found.items()}


class Support(NamedTuple):
    """That of the prior. Its box holds it, and is all of it unless there is a warp."""

    layout: Layout
    box: Box
    warp: Warp | None
    moved: tuple[str, ...]
    """The sites that the warp is for."""

    @classmethod
    def of(cls, run: Run, sites: Mapping[str, Site], parts: Mapping[str, Dependence]) -> "Support":
        layout = Layout.of(theta := parameters(sites))
        moved = tuple(name for name in theta if parts[name].bounded_by or _is_ordered(sites[name]))

        def fixed(name: str, side: int) -> Array | float:
            if parts[name].bounds[side].inputs:
                return (-np.inf, np.inf)[side]
            lowest = _ORDERED.get(type(support(sites[name])).__name__)
            return lowest if side == 0 and lowest is not None else bounds(sites[name])[side]

        box = Box(*(layout.ravel({name: fixed(name, side) for name in theta}) for side in (0, 1)))
        if not moved:
            return cls(layout, box, None, moved)
        warp = Warp(
            stage(functools.partial(_constrain, run, layout), layout.size),
            stage(functools.partial(_release, run, layout), layout.size),
            layout.ravel({name: name in moved for name in theta}) > 0,
        )
        own = cls(layout, box, warp, moved)
        if has_tracers(box):
            return own
        # What lies above a parameter lies above that parameter's own bound.
        ends, places = np.array(box), layout.unravel(np.arange(layout.size))  # type: ignore[arg-type]
        for name, side, sources in own._copied_bounds(run, moved):
            place, copied = np.asarray(places[name], int), sources >= 0
            ends[side, place[copied]] = ends[side, sources[copied]]
        return own._replace(box=Box(*ends))

    def given(self, run: Run, sites: Mapping[str, Site], observed: tuple[str, ...]) -> Box:
        """The box once these sites are seen: y ~ Uniform(0, θ) puts θ above every y."""
        if not observed or has_tracers(self.box):
            return self.box
        low, high = np.array(self.box)
        for name, side, sources in self._copied_bounds(run, observed):
            value, sources, weight = np.broadcast_arrays(
                sites[name]["value"], sources, weights(sites[name])
            )
            counted = (sources >= 0) & (weight != 0)
            narrow, end = (np.maximum, low) if side else (np.minimum, high)
            narrow.at(end, sources[counted], value[counted])
        return Box(low, high)

    def _copied_bounds(
        self, run: Run, names: tuple[str, ...]
    ) -> Iterator[tuple[str, int, np.ndarray]]:
        """For each side of each site, the coordinate that each bound is, or -1 if it is none."""
        z = xp.asarray(np.random.default_rng(0).normal(size=self.layout.size))
        tried = [_walk(run, self.layout, sign * z)[0] for sign in (1, -1)]
        if has_tracers([(s["value"], bounds(s), weights(s)) for s in tried[0].values()]):
            return
        points = [self.layout.ravel(parameters(sites)) for sites in tried]
        for name in names:
            shape = np.shape(tried[0][name]["value"])
            for side in (0, 1):
                ends = [np.zeros(shape) + np.asarray(bounds(s[name])[side]) for s in tried]
                equal = (ends[0][..., None] == points[0]) & (ends[1][..., None] == points[1])
                yield name, side, np.where(equal.any(-1), equal.argmax(-1), -1)


def _is_ordered(site: Site) -> bool:
    return type(support(site)).__name__ in _ORDERED


def _walk(run: Run, layout: Layout, z: Array) -> tuple[dict[str, Site], list[Array]]:
    """The sites at z, each placed within the bounds that those before it set, and log slopes."""
    from numpyro.distributions import biject_to

    released, log_slopes = layout.unravel(z), []

    def place(site: Site) -> Array:
        own = released[site["name"]]
        if _is_ordered(site):
            transform = biject_to(support(site))
            log_slopes.append(transform.log_abs_det_jacobian(own, transform(own)).sum())
            return transform(own)
        box = Box(*(namespace(own, end).asarray(end, float) for end in bounds(site)))
        log_slopes.append(box.log_slope(own).sum())
        return box.constrain(own)

    sites = run.sites(place)
    return sites, log_slopes


def _constrain(run: Run, layout: Layout, z: Array) -> tuple[Array, Array]:
    sites, log_slopes = _walk(run, layout, z)
    # Far out a bound may overflow, or the room between two be lost. There is no mass there.
    x, log_slope = jnp.nan_to_num(layout.ravel(parameters(sites))), sum(log_slopes)
    return x, jnp.where(jnp.isfinite(log_slope), log_slope, -jnp.inf)


def _release(run: Run, layout: Layout, x: Array) -> Array:
    from numpyro.distributions import biject_to

    def release(site: Site) -> Array:
        if _is_ordered(site):
            return biject_to(support(site)).inv(site["value"])
        return Box(*jax.tree.map(jnp.asarray, bounds(site))).release(site["value"])

    sites = run.at(theta := layout.unravel(x))
    return layout.ravel({name: release(sites[name]) for name in theta})
