"""The subjects of a simulated regression study: covariates resampled, outcomes drawn."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.design.arguments import finite, named, single
from jaxpost.design.simulation.analysis import Analyzed
from jaxpost.design.simulation.jobs import Job, as_truth, extremes
from jaxpost.errors import JaxpostError
from jaxpost.models import Regression, piecewise
from jaxpost.models.families import Logit
from jaxpost.models.model import Description
from jaxpost.models.noise import Noise
from jaxpost.rules.studies import Studies
from jaxpost.runtime.module import Module, static
from jaxpost.tables.rows import Rows

MAX_SUBJECTS, _FEWEST_ROWS = 100_000, 128


class Population(Module):
    """A regression model, and the coded covariates that each arm's subjects are drawn from."""

    model: Regression
    x: np.ndarray
    """Shape (arm, row, column)."""
    offset: np.ndarray
    censoring: np.ndarray
    """The shortest and the longest follow-up, and the rate of dropout."""
    columns: tuple[str, ...] = static()
    powers: tuple[Any, ...] = static()
    names: tuple[str, ...] = static()
    """Of the true parameters."""

    def truth(self, given: Any, study: int = 0) -> dict[str, Any]:
        """Checked true values. A known σ needs none."""
        if isinstance(given, Mapping) and self.model.noise.kind == "known":
            given = {"sigma": self.model.noise.sigma(study, None), **given}
        truth = as_truth(named(given, self.names, "a mapping of true values"), "")
        if self.model.glm is None or self.model.glm.shape_name:
            finite(extremes(truth[self.names[-1]]), f"The true {self.names[-1]}", 1e-300)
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
        x, offset = (
            jnp.reshape(a, (arms * count, *a.shape[2:]))[index] for a in (self.x, self.offset)
        )
        rows = Rows(x, ones, ones, ones, offset, 1.0 * (subject < ends[-1]))  # type: ignore[arg-type]
        if isinstance(family := self.model.glm, Logit):
            # What is left of the draw that picked the row is itself uniform, and costs nothing.
            chance = family.probability(self.x @ parameters + self.offset).ravel()[index]
            return rows._replace(y=1.0 * (position - row < chance)), index  # type: ignore[arg-type]
        model = self.model if family else self.model.replace(noise=Noise(None, None))
        y: Any = model.simulate(outcome_key, parameters, rows, Description(self.names))
        if model.outcome != "survival":
            return rows._replace(y=y), index
        shortest, longest, dropout = self.censoring
        end = jnp.minimum(
            jax.random.uniform(stay_key, (size,), minval=shortest, maxval=longest),
            jax.random.exponential(leave_key, (size,)) / dropout,
        )
        return rows._replace(y=jnp.minimum(y, end), event=1.0 * (y <= end)), index  # type: ignore[arg-type]

    def studies(
        self, template: Studies, rows: Rows, history: Sequence[Rows], study: int = 0
    ) -> Studies:
        """The template with these rows as its current study, and with the prior that they scale."""
        model = self.model
        if study and model.noise.known:
            model = model.replace(noise=model.noise.replace(known=model.noise.known[::-1]))
        if model.prior_kind != "weak":
            history = [Rows(np.zeros((0, len(self.columns))), *np.zeros((5, 0)))]
        found = model.from_rows([rows, *history], self.columns, self.powers)[0]
        prior = found.prior if model.prior_kind == "weak" else template.prior
        return template.replace(prior=prior, current=found.current)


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
    historical: Any,
    covariates: Any,
    arms: Mapping[str, Sequence[Any]],
    follow_up: Any,
    dropout: Any,
) -> Coded:
    """Code the covariates, once for each value of the one column in `arms`, along with history."""
    import pandas as pd

    from jaxpost.tables.formula import columns_of
    from jaxpost.tables.pool import Study
    from jaxpost.tables.spelling import fold, suggest
    from jaxpost.tables.syntax import parse

    several = model.split(historical)
    past = list(several or ([] if historical is None or several is not None else [historical]))
    outcomes = {variable.column for variable in parse(model.formula).left}
    needed = [name for name in columns_of(model.formula) if name not in outcomes]
    for name in arms:
        if fold(name) not in map(fold, needed):
            raise JaxpostError(f"treatment={name!r} is not in the formula. {suggest(name, needed)}")
    needed = [name for name in needed if fold(name) not in map(fold, arms)]
    sources = [
        Study("covariates", table) for table in (past if covariates is None else [covariates])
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
        known: Any = Study("historical data", past[0]).require(name).dropna() if past else []
        table[name] = np.resize(np.asarray(known), len(table)) if len(known) else 1.0
    reading = dict(model.reading)
    if reading["weights"]:
        table[reading["weights"]] = 1.0
    for name, values in arms.items():
        table = pd.concat([table.assign(**{name: value}) for value in values], ignore_index=True)
        reading["control"] = tuple((dict(reading["control"]) | {name: values[0]}).items())
    model = model.replace(reading=tuple(reading.items()))
    labelled = {f"historical study {k}": study for k, study in enumerate(past, 1)}
    coding, (pool, *history) = model.encode({"covariates": table} | (labelled or {"none": None}))
    if model.family == "piecewise_exponential":
        if isinstance(model.breaks, int) and not past:
            raise JaxpostError("Give the breaks as times, since there is no history to place them.")
        model = model.replace(breaks=tuple(piecewise.choose_breaks(model.breaks, history).tolist()))
    censoring = _censoring(model, follow_up, dropout)
    noise = np.random.default_rng(0).random(len(pool.y))  # A plug-in σ needs an imperfect fit.
    stand_in = pool._replace(y=pool.y + noise * (model.glm is None))
    twice = Rows(*(np.concatenate([a, b]) for a, b in zip(pool, stand_in, strict=True)))
    # Without arms, history is simulated as well, and so is like the current study.
    template, description = model.from_rows(
        [twice, *(history if arms else [twice])], coding.names, coding.powers
    )
    names = description.names
    names += ("sigma",) * (model.glm is None and len(names) == len(coding.names))
    if model.prior_kind == "density":  # The template has it already.
        model = model.replace(prior_kind="flat", prior=None)
    x, offset = (a.reshape(1 + len(arms), -1, *a.shape[1:]) for a in (pool.x, pool.offset))
    population = Population(model, x, offset, censoring, coding.names, coding.powers, names)
    return Coded(population, template.replace(listed=bool(several)), history)


def rows_for(subjects: np.ndarray) -> int:
    """Rows for the largest of a batch of sizes, so that all of them share their random numbers."""
    if subjects.max() > MAX_SUBJECTS:
        raise JaxpostError(f"A simulated regression stops at {MAX_SUBJECTS:,} subjects. Use fewer.")
    return int(subjects.max())


def _censoring(model: Regression, follow_up: Any, dropout: Any) -> np.ndarray:
    if model.outcome != "survival" and (follow_up is not None or dropout):
        raise JaxpostError("follow_up and dropout are only for survival families. Leave them out.")
    times = finite(1e300 if follow_up is None else follow_up, "follow_up", 0)
    if times.shape not in ((), (2,)) or times.flat[0] > times.flat[-1] or not times.max() > 0:
        raise JaxpostError("follow_up must be a positive time, or a pair (shortest, longest).")
    return np.append(np.broadcast_to(times, 2), single(finite(dropout, "dropout", 0), "dropout"))
