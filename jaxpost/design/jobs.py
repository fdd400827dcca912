"""A job simulates one scenario. A trial's result depends only on the seed and the trial's index."""

import abc
import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.parametric import Parametric
from jaxpost.design.settings import batch_of, finite, pick
from jaxpost.errors import JaxpostError
from jaxpost.numerics.batching import Shape
from jaxpost.numerics.boundary import entry
from jaxpost.numerics.module import Module
from jaxpost.status import Status

Values = dict[str, Any]

# A batched LAPACK call waits for XLA's thread pool from inside it, so several at once can deadlock.
_ONE_AT_A_TIME = threading.Lock()


class Job(Module, abc.ABC):
    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many trials one call of the compiled program runs."""

    @property
    def block(self) -> int:
        """Few enough trials to share out evenly, and to lose little when a run is killed."""
        return 16 * self.width

    @property
    def concurrent(self) -> bool:
        """Whether the program is sure to have no batched LAPACK call."""
        return False

    @abc.abstractmethod
    def trial(self, key: Array) -> Values:
        """One trial's scalars, with its `status`. This is traced."""

    def harder(self) -> "Job | None":
        """The job that redoes, one by one, the trials for which this one was not accurate."""
        return None

    def finish(self, values: Values) -> Values:
        """Any work on `width` trials that is not traced."""
        return values

    def run(self, seed: int, start: int, stop: int) -> Values:
        """Calls begin at multiples of `width`, so that no block size can change a rounding."""
        width, skip = self.width, start % self.width
        firsts = range(start - skip, stop, width)
        parts = [self.finish(self._call(seed, first, width)) for first in firsts]
        values = {
            name: np.concatenate([part[name] for part in parts])[skip : skip + stop - start]
            for name in parts[0]
        }
        job: Job | None = self
        while len(rows := np.flatnonzero(values["status"] == Status.INACCURATE)) and (
            job := job and job.harder()
        ):
            for row in rows:
                for name, value in job._call(seed, start + int(row), 1).items():
                    values[name][row] = value[0]
        failed = values["status"] != 0
        for name, value in values.items():
            if name != "status":
                value[failed] = False if name == "claim" else np.nan
        return values

    def _call(self, seed: int, first: int, width: int) -> Values:
        with contextlib.nullcontext() if self.concurrent else _ONE_AT_A_TIME:
            return _trials(self, seed, first, width)


@functools.partial(entry, static_argnums=3)
def _trials(job: Job, seed: int, first: int, width: int) -> Values:
    def one(index: Array | int) -> Values:
        values = job.trial(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index))
        kinds = {"status": jnp.int8, "claim": jnp.bool}
        return {name: jnp.asarray(x, kinds.get(name, jnp.float64)) for name, x in values.items()}

    if width == 1:  # Unbatched loops and branches compile to less.
        return jax.tree.map(lambda x: x[None], one(first))
    return jax.vmap(one)(first + jnp.arange(width))


def as_truth(value: Any, name: str) -> Any:
    """Numbers as an array, a sampling prior as a density, and a mapping of them likewise."""
    if isinstance(value, Mapping):
        return {key: as_truth(each, str(key)) for key, each in value.items()}
    if not isinstance(prior := translate(value), Distribution):
        return finite(value, f"The true {name}")
    scalar = isinstance(prior, Parametric) and prior.layout.shapes == ((),)
    if not scalar or not np.isfinite(prior.sd).all():
        raise JaxpostError(
            f"The sampling prior of {name} must be a proper Normal, Beta or Gamma, not "
            f"{prior!r:.60}. For any other, draw the value in a Custom trial."
        )
    return prior


def extremes(truth: Any) -> Any:
    """The numbers, or the ends of all but a negligible part of a sampling prior."""
    return truth.interval(1 - 1e-9) if isinstance(truth, Distribution) else truth


def realize(truth: Any, key: Array) -> Any:
    """The truth of one trial, with a draw in place of each sampling prior."""
    leaves, tree = jax.tree.flatten(truth, lambda x: isinstance(x, Distribution))
    drawn = [
        leaf._sample(jax.random.fold_in(key, k), ())[0] if isinstance(leaf, Distribution) else leaf
        for k, leaf in enumerate(leaves)
    ]
    return jax.tree.unflatten(tree, drawn)


def scenarios(
    truth: Any, shapes: dict[str, Shape], build: Callable[[Shape, Shape, Any], Job]
) -> np.ndarray:
    """`build(shape, index, truth)` for each member of the truth broadcast against `shapes`."""
    paths = jax.tree.leaves_with_path(truth)
    named = {
        jax.tree_util.keystr(path, simple=True, separator=" "): np.shape(x) for path, x in paths
    }
    shape = batch_of(named | shapes, "scenarios")
    if 0 in shape:
        raise JaxpostError(f"The scenarios are an empty batch of shape {shape}. Give at least one.")
    jobs = np.empty(shape, object)
    for index in np.ndindex(shape):
        jobs[index] = build(shape, index, pick(truth, shape, index))
    return jobs
