"""The subjects of a simulated regression study: covariates resampled, outcomes drawn."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.design.arguments import finite, named, single
from jaxpost.design.simulation.analysis import Analyzed
from jaxpost.design.simulation.jobs import Job, TrueValue, as_truth, extremes
from jaxpost.errors import JaxpostError
from jaxpost.models import Regression
from jaxpost.models.families.family import Family
from jaxpost.models.families.priors import CodedStudies
from jaxpost.models.model import StudyData
from jaxpost.rules.studies import Studies
from jaxpost.runtime.module import Module, static
from jaxpost.tables.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

    from jaxpost.tables.coding.powers import Powers

MAX_SUBJECTS, _FEWEST_ROWS = 100_000, 128


class Population(Module):
    """A regression's family, and the coded covariates that each arm's subjects are drawn from."""

    family: Family
    x: np.ndarray
    """Shape (arm, row, column)."""
    offset: np.ndarray
    censoring: np.ndarray
    """The shortest and the longest follow-up, and the rate of dropout."""
    columns: tuple[str, ...] = static()
    powers: tuple["Powers", ...] = static()
    names: tuple[str, ...] = static()
    """Of the true parameters."""
    has_weak_prior: bool = static()
    """Whether each trial's data scale its prior."""

    def truth(self, given: object, study: int = 0) -> dict[str, TrueValue]:
        """Checked true values. A shape that the model knows needs none."""
        shape, known = self.family.shape_name, self.family.known_shape(study)
        if isinstance(given, Mapping) and known is not None:
            given = {shape: known, **given}
        values = named(given, self.names, "a mapping of true values")
        truth = {name: as_truth(value, name) for name, value in values.items()}
        if shape:
            finite(extremes(truth[shape]), f"The true {shape}", 1e-300)
        return truth

    def vector(self, truth: Mapping[str, Array]) -> Array:
        return jnp.stack([truth[name] for name in self.names])

    def draw(self, key: Array, parameters: Array, ends: Array, size: int) -> tuple[Rows, Array]:
        """`size` rows and their origins. Arm k ends at `ends[k]`, and later rows weigh nothing."""
        row_key, outcome_key, stay_key, leave_key = jax.random.split(key, 4)
        arms, count = self.offset.shape
        subject, ones = jnp.arange(size), jnp.ones(size)
        position = jax.random.uniform(row_key, (size,)) * count
        row = jnp.floor(position)
        index = row.astype(jnp.int32) + count * (subject >= ends[0]) * (arms > 1)
        x, offset = jnp.reshape(self.x, (arms * count, -1)), jnp.ravel(self.offset)
        rows = Rows(x[index], ones, ones, ones, offset[index], 1.0 * (subject < ends[-1]))
        if (chances := self.family.chances(self.x, self.offset, parameters)) is not None:
            # What is left of the draw that picked the row is itself uniform, and costs nothing.
            return rows._replace(y=1.0 * (position - row < chances.ravel()[index])), index
        y = self.family.draw(outcome_key, rows, parameters)
        if self.family.outcome != "survival":
            return rows._replace(y=y), index
        shortest, longest, dropout = self.censoring
        end = jnp.minimum(
            jax.random.uniform(stay_key, (size,), minval=shortest, maxval=longest),
            jax.random.exponential(leave_key, (size,)) / dropout,
        )
        return rows._replace(y=jnp.minimum(y, end), event=1.0 * (y <= end)), index

    def studies(
        self, template: Studies, rows: Rows, history: Sequence[Rows], *, study: int = 0
    ) -> Studies:
        """The template with these rows as its current study, and with the prior that they scale."""
        family, weak = self.family, self.has_weak_prior
        studies = [rows, *history] if weak else [rows]
        coded = family.expand(CodedStudies.of(studies, self.columns, self.powers))
        current = family.likelihood(rows, study, "current data", family.shear(coded.studies))
        prior = family.weak_prior(coded) if weak else template.prior
        return template.replace(prior=prior, current=current)


class WithRows(Analyzed):
    """A job whose subjects are rows of a population."""

    @abc.abstractmethod
    def resized(self, rows: Callable[[int], int]) -> Job:
        """The job with `rows(n)` rows for each study that has n."""

    def padded(self) -> Job:
        # Only a doubling of the subjects compiles another program.
        return self.resized(lambda n: max(1 << (n - 1).bit_length(), _FEWEST_ROWS))


class Coded(NamedTuple):
    population: Population
    template: Studies
    """The terms of a study that has every row of the population."""
    history: list[Rows]


def code(
    model: Regression,
    historical: object,
    covariates: StudyData,
    arms: Mapping[str, Sequence[object]],
    follow_up: ArrayLike | None,
    dropout: float,
) -> Coded:
    """Code the covariates, once for each value of the one column in `arms`, along with history."""
    several = model.split(historical)
    past = list(several or ([] if historical is None or several is not None else [historical]))
    table = _candidates(model, past, covariates, arms)
    control = dict(model.control) | {name: values[0] for name, values in arms.items()}
    model = model.replace(control=tuple(control.items()))
    labelled = {f"historical study {k}": study for k, study in enumerate(past, 1)}
    coding, (pool, *history) = model.encode({"covariates": table} | (labelled or {"none": None}))
    family = model.glm.settled(history if past else [], coding.names)
    censoring = _censoring(model, follow_up, dropout)
    noise = np.random.default_rng(0).random(len(pool.y))  # A plug-in σ needs an imperfect fit.
    stand_in = pool._replace(y=pool.y + noise * (family.outcome == "real"))
    twice = Rows(*(np.concatenate([a, b]) for a, b in zip(pool, stand_in, strict=True)))
    # Without arms, history is simulated as well, and so is like the current study.
    studies = [twice, *(history if arms else [twice])]
    labels = ["current data", *["historical data"] * (len(studies) - 1)]
    template, description = model.replace(glm=family).from_rows(studies, coding, labels)
    names = description.names
    if family.shape_name and names == coding.names:  # It is known, or integrated out.
        names = (*names, family.shape_name)
    x, offset = (a.reshape(1 + len(arms), -1, *a.shape[1:]) for a in (pool.x, pool.offset))
    population = Population(
        family, x, offset, censoring, coding.names, coding.powers, names, model.prior_kind == "weak"
    )
    return Coded(population, template.replace(listed=bool(several)), history)


def _candidates(
    model: Regression,
    past: Sequence[StudyData],
    covariates: StudyData,
    arms: Mapping[str, Sequence[object]],
) -> "pd.DataFrame":
    """A table with a row for each subject who may be drawn, in each arm."""
    import pandas as pd

    from jaxpost.tables.formula import columns_of
    from jaxpost.tables.language.syntax import parse
    from jaxpost.tables.pooled import StudyTable
    from jaxpost.tables.spelling import fold, suggest

    outcomes = {variable.column for variable in parse(model.formula).left}
    needed = [name for name in columns_of(model.formula) if name not in outcomes]
    for name in arms:
        if fold(name) not in map(fold, needed):
            raise JaxpostError(f"treatment={name!r} is not in the formula. {suggest(name, needed)}")
    needed = [name for name in needed if fold(name) not in map(fold, arms)]
    sources = [
        StudyTable("covariates", table) for table in (past if covariates is None else [covariates])
    ]
    if needed and not sources:
        raise JaxpostError(
            f"Give covariates, a table of {', '.join(needed)} to draw subjects from."
        )
    table = pd.DataFrame(
        {name: pd.concat([s.require(name) for s in sources], ignore_index=True) for name in needed},
        None if needed else [0],
    )
    if not len(table):
        raise JaxpostError("The covariates have no rows to draw subjects from.")
    # Coding needs outcomes, though any will do that are spelt as history's are.
    for name in outcomes:
        known = np.asarray(
            StudyTable("historical data", past[0]).require(name).dropna() if past else []
        )
        table[name] = np.resize(known, len(table)) if len(known) else 1.0
    if model.weights:
        table[model.weights] = 1.0
    for name, values in arms.items():
        arm = pd.Series(list(values)).repeat(len(table)).to_numpy()
        table = pd.concat([table] * len(values), ignore_index=True).assign(**{name: arm})
    return table


def rows_for(subjects: np.ndarray) -> int:
    """Rows for the largest of a batch of sizes, so that all of them share their random numbers."""
    if subjects.max() > MAX_SUBJECTS:
        raise JaxpostError(f"A simulated regression stops at {MAX_SUBJECTS:,} subjects. Use fewer.")
    return int(subjects.max())


def _censoring(model: Regression, follow_up: ArrayLike | None, dropout: float) -> np.ndarray:
    if model.outcome != "survival" and (follow_up is not None or dropout):
        raise JaxpostError("follow_up and dropout are only for survival families. Leave them out.")
    times = finite(1e300 if follow_up is None else follow_up, "follow_up", 0)
    if times.shape not in ((), (2,)) or times.flat[0] > times.flat[-1] or not times.max() > 0:
        raise JaxpostError("follow_up must be a positive time, or a pair (shortest, longest).")
    return np.append(np.broadcast_to(times, 2), single(finite(dropout, "dropout", 0), "dropout"))
