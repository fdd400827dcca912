"""Models whose data come down to a few numbers for each study."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model
from jaxpost.rules.studies import Studies
from jaxpost.runtime.boundary import (
    broadcast_reals,
    checked,
    common_shape,
    has_tracers,
    namespace,
    real,
)
from jaxpost.tables.spelling import listing

Summary = dict[str, Any]


class SummaryModel(Model):
    """A study is a mapping of summaries, or its observations along a last axis. Both may be
    batched and traced. A table of summaries with a row for each study is a list of studies.
    """

    keys: ClassVar[tuple[str, ...]]
    """The names of the summaries."""
    size_key: ClassVar[str]
    """The summary that counts the subjects."""

    @property
    def required(self) -> tuple[str, ...]:
        return self.keys

    def empty(self) -> Summary:
        """A study without subjects."""
        return dict.fromkeys(self.keys, np.zeros(()))

    @abc.abstractmethod
    def summarize(self, observations: Array, label: str) -> Summary: ...

    @abc.abstractmethod
    def check(self, summary: Summary, label: str) -> Summary:
        """Refuse impossible summaries, with `require`."""

    @abc.abstractmethod
    def likelihood(self, summary: Summary, study: int) -> Term:
        """The term of the current study, numbered 0, or of a historical one."""

    @abc.abstractmethod
    def prior_term(self) -> Term: ...

    @abc.abstractmethod
    def describe(self) -> Description: ...

    def split(self, historical: Any) -> Sequence[Any] | None:
        if set(self.required) <= set(getattr(historical, "columns", ())):
            columns = {
                key: np.asarray(historical[key]) for key in self.keys if key in historical.columns
            }
            return [
                {key: column[row] for key, column in columns.items()}
                for row in range(len(historical))
            ]
        return super().split(historical)

    def summary(self, data: Any, label: str) -> Summary:
        """One study's checked summaries, as arrays of one shape."""
        if data is None:
            return self.empty()
        if hasattr(data, "columns"):
            data = self._from_table(data, label)
        elif set(self.required) <= set(labels_of(data)):  # A row of a table.
            data = {key: data[key] for key in self.keys if key in labels_of(data)}
        if not isinstance(data, Mapping):
            observations = real(data, f"The {label}")
            if observations.ndim == 0:
                raise JaxpostError(
                    f"The {label} must be observations, or a mapping of {self.keys}."
                )
            finite = namespace(observations).isfinite(observations)
            data = self.summarize(
                require(
                    observations,
                    finite,
                    f"The {label} has missing or infinite values. Remove them first.",
                ),
                label,
            )
        elif not set(self.required) <= set(data) <= set(self.keys):
            raise JaxpostError(
                f"The {label} has the keys {tuple(data)}, but needs {self.required}."
            )
        return self.check(broadcast_reals(**data), label)

    def _from_table(self, table: Any, label: str) -> Any:
        if (rows := self.split(table)) is not None and len(rows) == 1:
            return rows[0]
        if len(table.columns) != 1:
            raise JaxpostError(
                f"The {label} is a table of {listing(table.columns)}. Give the one column of "
                f"observations, or columns named {self.required}, with a row for each study."
            )
        return np.asarray(table)[:, 0]

    def read(self, data: Mapping[str, Any]) -> tuple[Studies, Description]:
        summaries = [self.summary(study, label) for label, study in data.items()]
        current, *historical = (self.likelihood(s, index) for index, s in enumerate(summaries))
        pin = self.likelihood(self.empty(), 0)
        sizes = tuple(summary[self.size_key] for summary in summaries[1:])
        extents = tuple(s["exposure"] for s in summaries[1:]) if "exposure" in self.keys else None
        studies = Studies(
            self.prior_term(), current, tuple(historical), pin, sizes, extents=extents
        )
        return studies, self.describe()

    def term(self, data: Any, description: Description) -> Term:
        return self.likelihood(self.summary(data, "new data"), 0)


def labels_of(data: Any) -> Sequence[Any]:
    """The labels of a pandas Series; of anything else, none."""
    return data.index if hasattr(data, "to_dict") and hasattr(data, "index") else ()


def require(value: Any, condition: Any, message: str) -> Any:
    """The value. If the condition fails: an error, or NaN where the condition is traced."""
    if has_tracers(condition):
        return value * namespace(condition).where(condition, 1.0, np.nan)
    if not np.all(condition):
        raise JaxpostError(message)
    return value


def by_name(like: Any) -> Any:
    """A table as a mapping of its columns, and anything else as it is."""
    return {name: like[name] for name in like.columns} if hasattr(like, "columns") else like


def amount(like: Any, key: str, parameters: Array) -> Any:
    """The sizes of future studies, against the batch: numbers, or the `key` of a mapping or table.

    The default is 1.
    """
    if isinstance(like := by_name(like), Mapping) and key not in like:
        raise JaxpostError(f"The new study needs {key!r}, but has {tuple(like)}.")
    given = like[key] if isinstance(like, Mapping) else like
    sizes = checked(1.0 if given is None else given, key, 0)
    shape = common_shape(**{key: sizes.shape, "the fit": parameters.shape[:-1]})
    return namespace(sizes).broadcast_to(sizes, shape)
