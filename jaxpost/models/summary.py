"""Models whose data come down to a few numbers for each study."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model, StudyData
from jaxpost.models.sampling import Sampling, Summary
from jaxpost.rules.studies import Studies
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.boundary import (
    broadcast_reals,
    checked,
    common_shape,
    has_tracers,
    namespace,
    real,
)
from jaxpost.runtime.declarations import withdraw_stale_claims
from jaxpost.tables.spelling import listing

V = TypeVar("V", Array, np.ndarray)


SIGMA_ONLY_FOR_MEANS = "Give sigma if, and only if, the model is of a mean with no known σ."


@runtime_checkable
class DataFrame(Protocol):
    """A table from pandas or Polars."""

    @property
    def columns(self) -> Collection[str]: ...

    def __getitem__(self, name: str, /) -> ArrayLike: ...

    def __len__(self) -> int: ...


class SummaryModel(Model):
    """A study is a mapping of summaries, or its observations along a last axis. Both may be
    batched and traced. A table of summaries with a row for each study is a list of studies.
    """

    keys: ClassVar[tuple[str, ...]]
    """The names of the summaries."""
    size_key: ClassVar[str]
    """The summary that counts the subjects."""
    extent_key: ClassVar[str | None] = None
    """The summary that is 0 where a study holds no data, if that is not its size."""
    bounds: ClassVar[tuple[float, float]] = (-1e300, 1e300)
    """Of the true values that can be simulated."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        withdraw_stale_claims(
            cls, SummaryModel, about=["likelihood", "simulate"], claims=["sampling"]
        )
        withdraw_stale_claims(cls, SummaryModel, about=["simulate"], claims=["draw"])

    @property
    def required(self) -> tuple[str, ...]:
        return self.keys

    def empty(self) -> Summary:
        """A study without subjects."""
        return dict.fromkeys(self.keys, xp.zeros(()))

    @abc.abstractmethod
    def summarize(self, observations: Array, label: str) -> Mapping[str, ArrayLike]: ...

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

    def sampling(self, *, sigma: Array | None, exposure: Array | None) -> Sampling | None:
        """How one subject's outcome falls, if the model has exact designs.

        Args:
            sigma: the true sd of an observation, if the user gave one.
            exposure: each subject's, likewise.
        """
        return None

    def true_sds(self, sigma: float | None) -> tuple[Array, Array]:
        """Of an observation in the current study and in history, for `draw`."""
        if sigma is not None:
            raise JaxpostError(SIGMA_ONLY_FOR_MEANS)
        return xp.ones(()), xp.ones(())

    def draw(self, key: Array, parameters: Array, n: Array, sigma: Array) -> Summary:
        """The summaries of a simulated study of size n."""
        if len(others := set(self.keys) - {self.size_key}) != 1:
            raise JaxpostError(f"To be simulated, a {type(self).__name__} model needs `draw`.")
        return {self.size_key: n, others.pop(): self.simulate(key, parameters, n, self.describe())}

    def split(self, historical: object) -> Sequence[StudyData] | None:
        if isinstance(historical, DataFrame) and set(self.required) <= set(historical.columns):
            keys = [key for key in self.keys if key in historical.columns]
            rows = zip(*(np.asarray(historical[key]) for key in keys), strict=True)
            return [dict(zip(keys, row, strict=True)) for row in rows]
        return super().split(historical)

    def summary(self, data: Any, label: str) -> Summary:
        """One study's checked summaries, as arrays of one shape."""
        if data is None:
            return self.empty()
        if isinstance(data, DataFrame):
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

    def _from_table(self, table: DataFrame, label: str) -> StudyData:
        if (rows := self.split(table)) is not None and len(rows) == 1:
            return rows[0]
        if len(table.columns) != 1:
            raise JaxpostError(
                f"The {label} is a table of {listing(table.columns)}. Give the one column of "
                f"observations, or columns named {self.required}, with a row for each study."
            )
        return np.asarray(table)[:, 0]

    def read(self, data: Mapping[str, StudyData]) -> tuple[Studies, Description]:
        summaries = [self.summary(study, label) for label, study in data.items()]
        current, *historical = (self.likelihood(s, index) for index, s in enumerate(summaries))
        pin = self.likelihood(self.empty(), 0)
        sizes = tuple(summary[self.size_key] for summary in summaries[1:])
        extents = tuple(s[self.extent_key] for s in summaries[1:]) if self.extent_key else None
        studies = Studies(
            self.prior_term(), current, tuple(historical), pin, sizes, extents=extents
        )
        return studies, self.describe()

    def term(self, data: StudyData, description: Description) -> Term:
        return self.likelihood(self.summary(data, "new data"), 0)


def labels_of(data: object) -> Collection[object]:
    """The labels of a pandas Series; of anything else, none."""
    return data.index if hasattr(data, "to_dict") and hasattr(data, "index") else ()


def require(value: V, condition: ArrayLike, message: str) -> V:
    """The value. If the condition fails: an error, or NaN where the condition is traced."""
    if has_tracers(condition):
        return value * namespace(condition).where(condition, 1.0, np.nan)
    if not np.all(condition):
        raise JaxpostError(message)
    return value


def by_name(like: object) -> object:
    """A table as a mapping of its columns, and anything else as it is."""
    return {name: like[name] for name in like.columns} if isinstance(like, DataFrame) else like


def amount(like: object, key: str, parameters: Array) -> Array:
    """The sizes of future studies, against the batch: numbers, or the `key` of a mapping or table.

    The default is 1.
    """
    if isinstance(like := by_name(like), Mapping) and key not in like:
        raise JaxpostError(f"The new study needs {key!r}, but has {tuple(like)}.")
    given = like[key] if isinstance(like, Mapping) else like
    sizes = checked(1.0 if given is None else given, key, 0)
    shape = common_shape(**{key: sizes.shape, "the fit": parameters.shape[:-1]})
    return namespace(sizes).broadcast_to(sizes, shape)
