"""The user's own models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Density
from jaxpost.densities.foreign import numpyro_bounds
from jaxpost.densities.term import Flat, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model, as_prior_term
from jaxpost.numerics.boundary import has_tracers
from jaxpost.numerics.layout import Layout, as_arrays
from jaxpost.numerics.module import static
from jaxpost.rules.rule import Studies


class Likelihood(Model):
    """A log-likelihood written in JAX.

    Args:
        log_likelihood: `log_likelihood(theta, data)`, a total or a value for each row. A study's
            data is any pytree of arrays; a data frame arrives as a mapping of its columns.
        init: a point like theta, where the log-likelihood is finite.
        prior: a density of theta. The default is flat.
        support: the bounds of theta, as for `Density`.
        starts: points near further modes, as for `Density`.
        weights: the key in a study's data of a weight for each row.
    """

    log_likelihood: Callable[..., Array] = static()
    init: Any
    prior: Any
    support: Any
    starts: Sequence[Any]
    weights: str | None = static()

    def __init__(
        self,
        log_likelihood: Callable[..., Array],
        init: Any,
        prior: Any = None,
        support: tuple[Any, Any] | None = None,
        *,
        starts: Sequence[Any] = (),
        weights: str | None = None,
    ) -> None:
        self._set(log_likelihood=log_likelihood, init=as_arrays(init, "init"), prior=prior)
        self._set(support=support, starts=starts, weights=weights)

    def read(self, data: Mapping[str, Any]) -> tuple[Studies, Description]:
        layout = Layout.of(self.init)
        studies = [_as_data(study, label) for label, study in data.items()]
        if self.weights and all(self._row_weights(study) is None for study in studies):
            raise JaxpostError(f"No study is a mapping with the weights {self.weights!r}.")
        current, *historical = (
            Flat(layout) if study is None else self._term(study) for study in studies
        )
        prior = Flat(layout) if self.prior is None else as_prior_term(self.prior)
        pin = Density(lambda _: jnp.zeros(()), self.init, self.support)._term()
        sizes = tuple(self._size(study) for study in studies[1:])
        return Studies(prior, current, tuple(historical), pin, sizes), Description(
            _names(self.init)
        )

    def term(self, data: Any, description: Description) -> Term:
        return self._term(_as_data(data, "new data"))

    def _row_weights(self, study: Any) -> Any:
        return study.get(self.weights) if self.weights and isinstance(study, Mapping) else None

    def _size(self, study: Any) -> Any:
        if (weights := self._row_weights(study)) is not None:
            return weights.sum() * 1.0
        return np.float64(
            max((len(x) if np.ndim(x) else 1 for x in jax.tree.leaves(study)), default=0)
        )

    def _term(self, study: Any) -> Term:
        def total(theta: Any, study: Any) -> Array:
            values, weights = (
                jnp.asarray(self.log_likelihood(theta, study)),
                self._row_weights(study),
            )
            if weights is not None and values.shape != weights.shape:
                raise JaxpostError(
                    "With `weights`, the log-likelihood must return a value for each row."
                )
            return values.sum() if weights is None else values @ weights

        return Density(total, self.init, self.support, (study,), starts=self.starts)._term()


class NumPyro(Model):
    """A NumPyro model. A study is a mapping of its keyword arguments, or a tuple of arguments.

    Observed sites and factors make the likelihood, and the other sample sites the prior. Those
    must be continuous, with fixed bounds, and have the same shapes in every study.
    """

    model: Callable[..., Any] = static()

    def read(self, data: Mapping[str, Any]) -> tuple[Studies, Description]:
        studies = [_as_data(study, label) for label, study in data.items()]
        latent = self._latent(studies[0])
        shapes = Layout.of(latent[0])
        for label, study in zip(data, studies, strict=True):
            if study is not None and Layout.of(self._latent(study)[0]) != shapes:
                raise JaxpostError(
                    f"The model has other parameters for the {label} than for the current data, "
                    f"where they are {shapes}. Give every study the same sample sites."
                )
        current, *historical = (
            Flat(shapes) if s is None else self._term(s, latent, observed=True) for s in studies
        )
        sizes = tuple(
            np.float64(0 if study is None else self._subjects(study)) for study in studies[1:]
        )
        prior = self._term(studies[0], latent, observed=False)
        terms = Studies(prior, current, tuple(historical), Flat(shapes), sizes)
        return terms, Description(_names(latent[0]), coding=latent)

    def term(self, data: Any, description: Description) -> Term:
        return self._term(_as_data(data, "new data"), description.coding, observed=True)

    def _sites(self, study: Any, theta: Any = None) -> dict[str, Any]:
        from numpyro import handlers, infer

        model = handlers.substitute(
            handlers.seed(self.model, 0), substitute_fn=infer.init_to_feasible
        )
        model = model if theta is None else handlers.substitute(self.model, theta)
        traced = handlers.trace(model).get_trace
        with jax.enable_x64(True):
            sites = (
                traced(**study)
                if isinstance(study, Mapping)
                else traced(*study)
                if isinstance(study, tuple)
                else traced(study)
            )
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def _latent(self, study: Any) -> tuple[Any, Any]:
        """A starting point and the support."""
        sites = {name: site for name, site in self._sites(study).items() if not site["is_observed"]}
        bounds = {
            name: numpyro_bounds(site["fn"].support, f"The site {name!r}")
            for name, site in sites.items()
        }
        init = as_arrays({name: site["value"] for name, site in sites.items()}, "init")
        low, high = (
            {name: np.broadcast_to(b[k], init[name].shape) for name, b in bounds.items()}
            for k in (0, 1)
        )
        return init, (low, high)

    def _subjects(self, study: Any) -> int:
        observed = [site["value"] for site in self._sites(study).values() if site["is_observed"]]
        return max((len(x) if np.ndim(x) else 1 for x in observed), default=0) or 1

    def _term(self, study: Any, latent: tuple[Any, Any], *, observed: bool) -> Term:
        def total(theta: Any, study: Any) -> Array:
            sites = [s for s in self._sites(study, theta).values() if s["is_observed"] == observed]
            scaled = (
                s["fn"].log_prob(s["value"]) * (1.0 if s["scale"] is None else s["scale"])
                for s in sites
            )
            return sum(map(jnp.sum, scaled), jnp.zeros(()))

        return Density(total, *latent, (study,))._term()


def _as_data(study: Any, label: str) -> Any:
    if hasattr(study, "columns"):
        columns = {name: np.asarray(study[name]) for name in study.columns}
        study = {name: column for name, column in columns.items() if column.dtype.kind in "biuf"}

    def is_array(node: Any) -> bool:
        return hasattr(node, "__array__") or (
            isinstance(node, list) and all(map(np.isscalar, node))
        )

    def convert(path: Any, leaf: Any) -> Any:
        if has_tracers(leaf) or not is_array(leaf):
            return leaf
        array = np.array(leaf)
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise JaxpostError(
                f"The {label}{jax.tree_util.keystr(path)} has missing values. Remove them first."
            )
        return array

    return jax.tree_util.tree_map_with_path(convert, study, is_leaf=is_array)


def _names(example: Any) -> tuple[str, ...]:
    return tuple(
        (jax.tree_util.keystr(path, simple=True, separator=".") or "theta")
        + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(example)
        for index in np.ndindex(np.shape(leaf))
    )
