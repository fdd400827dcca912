"""A NumPyro model as terms."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.densities.custom import Function, stage_log_density
from jaxpost.densities.term import Flat, Term
from jaxpost.densities.warp import WarpedFunction
from jaxpost.errors import JaxpostError
from jaxpost.models.custom import as_data, coordinate_names, longest, refuse_missing
from jaxpost.models.model import Description, Model, StudyData
from jaxpost.models.numpyro.roles import ROLES, prior_factors
from jaxpost.models.numpyro.sites import (
    Dependence,
    Run,
    Site,
    is_factor,
    is_impossible,
    subjects,
    support,
)
from jaxpost.models.numpyro.support import Support, parameters
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.layout import Layout
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import Values, entry, is_traced, namespace
from jaxpost.runtime.module import static


class _StudyTrace(NamedTuple):
    label: str
    run: Run
    sites: dict[str, Site]
    parts: dict[str, Dependence]


class _Shared(NamedTuple):
    """What all studies share, new ones included."""

    start: dict[str, Array]
    support: Support
    in_prior: tuple[str, ...]

    def term(
        self, run: Run, names: Collection[str], checked: Collection[str], box: Box
    ) -> Function:
        layout, warp = self.support.layout, self.support.warp
        total = functools.partial(run.total, tuple(names), (*self.support.moved, *checked))
        parts = stage_log_density(total, (), layout), layout.ravel(self.start)[None], box, layout
        return Function(*parts) if warp is None else WarpedFunction(*parts, warp)

    def observed(self, study: _StudyTrace) -> list[str]:
        return [name for name in study.sites if name not in self.in_prior]

    def likelihood(self, study: _StudyTrace) -> Term:
        names = self.observed(study)
        bounded = tuple(name for name in names if study.parts[name].bounded_by)
        box = self.support.given(study.run, study.sites, bounded)
        term = self.term(study.run, names, bounded, box)
        # A model may mask what is missing, so that is an error only if it reaches the density.
        refuse_missing(
            study.run.study, study.label, lambda: is_traced() or _is_finite_at_start(term)
        )
        return term

    def size(self, study: _StudyTrace) -> Values:
        counts = [subjects(study.sites[name]) for name in self.observed(study)]
        known = [count for count in counts if count is not None]
        if not known:
            return longest(study.run.study) * bool(counts)
        return namespace(known).stack(known).max()


class NumPyro(Model):
    """A NumPyro model. A study is a mapping of its keyword arguments, or a tuple of arguments.

    The sample sites that are not observed are the parameters, which must be continuous and have
    the same shapes in every study. An observed site or a factor is likelihood if it depends on
    the study, and otherwise is part of the prior.

    Args:
        model: the function with the sample sites.
        factors: `{name: "prior"}` or `{name: "likelihood"}`, to say which a factor is.

    Example:
        >>> def coin(y):
        ...     import numpyro.distributions as dist
        ...     from numpyro import sample
        ...
        ...     sample("y", dist.Bernoulli(sample("p", dist.Beta(2, 3))), obs=y)
        >>> jp.models.NumPyro(coin).title
        'NumPyro model'
    """

    model: Callable[..., object] = static()
    factors: tuple[tuple[str, str], ...] = static()

    def __init__(
        self, model: Callable[..., object], factors: Mapping[str, str] | None = None
    ) -> None:
        if not callable(model):
            raise JaxpostError(f"model must be a NumPyro function, not {type(model).__name__}.")
        factors = factors or {}
        if not isinstance(factors, Mapping) or any(x not in ROLES for x in factors.values()):
            raise JaxpostError("factors must map each factor's name to 'prior' or 'likelihood'.")
        self._set(model=model, factors=tuple(factors.items()))

    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        read: dict[str, _StudyTrace] = {}
        start = None
        for label, given in data.items():
            if given is not None:
                read[label] = self._study(given, label, start)
                start = start or parameters(read[label].sites)
        if start is None:
            raise JaxpostError("A NumPyro model needs the arguments of at least one study.")
        studies = list(read.values())
        first = studies[0]
        observed = {name for study in studies for name in study.sites} - set(start)
        if unknown := [name for name, _ in self.factors if name not in observed]:
            raise JaxpostError(
                f"factors names {unknown[0]!r}, but the model has {sorted(observed)}."
            )
        parts = [study.parts for study in studies]
        factors = prior_factors(first.run, first.sites, parts, start, dict(self.factors))
        if observed <= set(factors):
            raise JaxpostError(
                "No observed site or factor of the model depends on the study. Take the data as "
                "the model's arguments, and pass them to `obs=`."
            )
        support = Support.of(first.run, first.sites, first.parts)
        shared, flat = _Shared(start, support, (*start, *factors)), Flat(support.layout)
        bounded = [name for name in factors if first.parts[name].bounded_by]
        prior = shared.term(first.run, shared.in_prior, bounded, support.box)
        current, *historical = (shared.likelihood(read[k]) if k in read else flat for k in data)
        sizes = tuple(shared.size(read[k]) if k in read else np.zeros(()) for k in list(data)[1:])
        description = Description(
            coordinate_names(start),
            tuple(_assumptions(studies, shared)),
            shared=shared,
            obstacle=next(_obstacles(first, shared), None),
        )
        return Studies(prior, current, tuple(historical), flat, sizes), description

    def term(self, data: StudyData, description: Description) -> Term:
        shared = description.shared
        assert isinstance(shared, _Shared)
        return shared.likelihood(self._study(data, "new data", shared.start))

    def _study(self, data: StudyData, label: str, start: Mapping[str, Array] | None) -> _StudyTrace:
        run = Run(self.model, as_data(data))
        sites = run.sites()
        own = parameters(sites)
        if start and Layout.of(own) != Layout.of(start):
            raise JaxpostError(
                f"The model has other parameters for the {label} than for the current data, "
                f"where they are {Layout.of(start)}. Give every study the same sample sites."
            )
        parts = run.dependence(own)
        for name, site in sites.items():
            if site["is_observed"] and not parts[name].bounded_by and is_impossible(site):
                raise JaxpostError(
                    f"The {label} has values that the site {name!r} cannot take: its support is "
                    f"{support(site)}. Recode them, or mask those that are missing."
                )
        return _StudyTrace(label, run, sites, parts)


@entry
def _is_finite_at_start(term: Function) -> Array:
    value, slope = jax.value_and_grad(term.staged)(term.points[0])
    return ~jax.numpy.isnan(jax.numpy.append(slope, value)).any()


def _assumptions(studies: Sequence[_StudyTrace], shared: _Shared) -> Iterator[str]:
    for name, site in studies[0].sites.items():
        if name in shared.start:
            if len({study.parts[name].log_density.outline for study in studies}) > 1:
                yield f"The prior of {name!r} reads the study, and is the {studies[0].label}'s."
        elif name in shared.in_prior:
            yield f"{name!r} is part of the prior, so it counts once."
        elif is_factor(site):
            yield f"The factor {name!r} is likelihood, so each study has its own."


def _obstacles(study: _StudyTrace, shared: _Shared) -> Iterator[str]:
    """Forms of a model that can defeat quadrature, though with enough data they need not."""
    for name in shared.start:
        parents = {parent for spread in study.parts[name].spreads for parent in spread.inputs}
        if parents and name not in shared.support.moved:
            yield (
                f"The model is a centred hierarchy: the spread of {name!r} depends on "
                f"{', '.join(map(repr, sorted(parents)))}. Its posterior narrows to a funnel as "
                "that spread nears 0, which quadrature cannot follow. Write it non-centred, as "
                f"numpyro.handlers.reparam(model, {{{name!r}: LocScaleReparam(0)}}) does for a "
                "location and a scale."
            )
    for name in shared.observed(study):
        if parents := set(study.parts[name].bounded_by):
            yield (
                f"The bounds of the observed site {name!r} depend on "
                f"{', '.join(map(repr, sorted(parents)))}, so the likelihood jumps to zero, which "
                "quadrature cannot cross. Make each such bound a sample site of its own, with a "
                "prior whose bounds are fixed and leave room for every observation."
            )
