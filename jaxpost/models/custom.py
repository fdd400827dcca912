"""The user's own likelihood."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.custom import Density, log_one
from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.term import Flat, Term
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model, StudyData, as_prior_term
from jaxpost.numerics.layout import Layout, as_arrays
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import Values, has_tracers
from jaxpost.runtime.module import static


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

    Example:
        >>> def log_likelihood(location, y):
        ...     return jax.scipy.stats.t.logpdf(y, 4, location)
        >>> model = jp.models.Likelihood(log_likelihood, init=0.0, prior=jp.Normal(0, 10))
        >>> model.title
        'Likelihood model'
    """

    log_likelihood: Callable[..., Array] = static()
    init: object
    prior: DensityLike | None
    support: tuple[object, object] | None
    starts: Sequence[object]
    weights: str | None = static()

    def __init__(
        self,
        log_likelihood: Callable[..., Array],
        init: object,
        prior: DensityLike | None = None,
        support: tuple[object, object] | None = None,
        *,
        starts: Sequence[object] = (),
        weights: str | None = None,
    ) -> None:
        self._set(log_likelihood=log_likelihood, init=as_arrays(init, "init"), prior=prior)
        self._set(support=support, starts=starts, weights=weights)

    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        layout = Layout.of(self.init)
        studies = list(map(as_data, data.values()))
        if self.weights and all(self._row_weights(study) is None for study in studies):
            raise JaxpostError(f"No study is a mapping with the weights {self.weights!r}.")
        current, *historical = (
            Flat(layout) if study is None else self._term(study, label)
            for label, study in zip(data, studies, strict=True)
        )
        prior = Flat(layout) if self.prior is None else as_prior_term(self.prior)
        pin = Density(log_one, self.init, self.support)._term()
        sizes = tuple(self._size(study) for study in studies[1:])
        return Studies(prior, current, tuple(historical), pin, sizes), Description(
            coordinate_names(self.init)
        )

    def term(self, data: StudyData, description: Description) -> Term:
        return self._term(as_data(data), "new data")

    def _row_weights(self, study: StudyData) -> Values | None:
        return study.get(self.weights) if self.weights and isinstance(study, Mapping) else None

    def _size(self, study: StudyData) -> Values:
        if (weights := self._row_weights(study)) is not None:
            return weights.sum() * 1.0
        return longest(study)

    def _term(self, data: StudyData, label: str) -> Term:
        refuse_missing(data, label)
        return Density(self._total, self.init, self.support, (data,), starts=self.starts)._term()

    def _total(self, theta: object, study: StudyData) -> Array:
        values, weights = jnp.asarray(self.log_likelihood(theta, study)), self._row_weights(study)
        if weights is not None and values.shape != weights.shape:
            raise JaxpostError(
                "With `weights`, the log-likelihood must return a value for each row."
            )
        return values.sum() if weights is None else values @ weights


def as_data(study: StudyData) -> StudyData:
    """With NumPy copies of its arrays, and a table as a mapping of its numeric columns."""
    if hasattr(study, "columns") and hasattr(study, "__getitem__"):
        columns = {name: np.asarray(study[name]) for name in study.columns}
        study = {name: column for name, column in columns.items() if column.dtype.kind in "biuf"}

    def is_array(node: object) -> bool:
        return hasattr(node, "__array__") or (
            isinstance(node, list) and all(map(np.isscalar, node))
        )

    def convert(leaf: object) -> object:
        return leaf if has_tracers(leaf) or not is_array(leaf) else np.array(leaf)

    return jax.tree.map(convert, study, is_leaf=is_array)


def refuse_missing(study: StudyData, label: str, harmless: Callable[[], object] = bool) -> None:
    for path, x in jax.tree.leaves_with_path(study):
        missing = isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isnan(x).any()
        if missing and not harmless():
            raise JaxpostError(
                f"The {label}{jax.tree_util.keystr(path)} has missing values. Remove them first."
            )


def longest(study: StudyData) -> Values:
    """The rows of a study's longest array."""
    lengths = (len(x) if np.ndim(x) else 1 for x in jax.tree.leaves(study))
    return np.array(max(lengths, default=0), float)


def coordinate_names(example: object) -> tuple[str, ...]:
    return tuple(
        (jax.tree_util.keystr(path, simple=True, separator=".") or "theta")
        + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(example)
        for index in np.ndindex(np.shape(leaf))
    )
