"""A job simulates one scenario. A trial's result depends only on the seed and the trial's index."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.densities.distribution import Distribution
from jaxpost.densities.foreign import translate
from jaxpost.densities.parametric import Parametric
from jaxpost.design.arguments import batch_of, finite, pick
from jaxpost.design.simulation.results import Records
from jaxpost.errors import JaxpostError
from jaxpost.runtime.batching import Shape, blocked_map, reshape_batch, take
from jaxpost.runtime.boundary import entry
from jaxpost.runtime.devices import block_elements, devices
from jaxpost.runtime.module import Module
from jaxpost.runtime.refine import refine
from jaxpost.status import Status

T = TypeVar("T")
Record: TypeAlias = dict[str, Array]
"""One trial's scalars by name, or a group's, while they are traced."""
TrueValue: TypeAlias = np.ndarray | Distribution | dict[str, "TrueValue"]

# One call of the compiled program takes up to this many steps. In each, every lane runs one group.
_STEPS = 16
# What a group counts for in a block. Jobs choose their widths so that one group keeps a CPU busy.
_GROUP_COST = 2**21


class Job(Module, abc.ABC):
    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many trials run side by side, as a group. It is the same on every device."""

    @property
    def block(self) -> int:
        """The trials of one call: few enough to share out, and to lose little in a kill."""
        return _STEPS * _lanes() * self.padded().width

    @abc.abstractmethod
    def trial(self, key: Array) -> Record:
        """One trial's scalars, with its `status`. This is traced."""

    def padded(self) -> "Job":
        """The job as it is compiled: with spare rows, so that its program serves other sizes."""
        return self

    def harder(self) -> "Job | None":
        """The job that redoes the trials for which this one was not accurate."""
        return None

    def finish(self, values: Records) -> Records:
        """Any work on a group's results that is not traced."""
        return values

    def run(self, seed: int, start: int, stop: int) -> Records:
        """Groups begin at multiples of `width`, so that no block size can change a rounding."""
        job = self.padded()
        skip = start % job.width
        values = job._groups(seed, np.arange(start - skip, stop, job.width), job.width)
        values = take(values, slice(skip, skip + stop - start))

        def inaccurate(values: Records) -> np.ndarray:
            return np.flatnonzero(values["status"] == Status.INACCURATE)

        def redo(values: Records, job: Job) -> Records:
            rows = inaccurate(values)
            for name, value in job._groups(seed, start + rows, 1).items():
                values[name][rows] = value
            return values

        refine(values, job._harder_ones(), retry=redo, unsolved=lambda x: len(inaccurate(x)) > 0)
        failed = values["status"] != 0
        for name, value in values.items():
            if name != "status":
                value[failed] = False if name == "claim" else np.nan
        return values

    def _harder_ones(self) -> Iterator["Job"]:
        job: Job | None = self
        while job and (job := job.harder()):
            yield job

    def _groups(self, seed: int, firsts: np.ndarray, width: int) -> Records:
        """The results of `width` trials from each of these on."""
        room, groups = _STEPS * _lanes(), []
        for some in np.split(firsts, range(room, len(firsts), room)):
            found = _run(self, seed, np.resize(some, (_STEPS, _lanes())), len(some), width)
            groups += [self.finish(take(found, k)) for k in range(len(some))]
        return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}


def _lanes() -> int:
    """How many groups the devices take on at once."""
    return len(devices()) * max(block_elements() // _GROUP_COST, 1)


@functools.partial(entry, static_argnums=4)
def _run(job: Job, seed: int, firsts: np.ndarray, count: int, width: int) -> Records:
    """A row for each group. Only the steps that the first `count` groups need are taken."""

    def advance(step: Array, values: Records) -> Records:
        found = _step(job, seed, firsts[step], width)
        return jax.tree.map(lambda whole, part: whole.at[step].set(part), values, found)

    shapes = _step.eval_shape(job, seed, firsts[0], width)
    blank = jax.tree.map(lambda x: jnp.zeros((len(firsts), *x.shape), x.dtype), shapes)
    values = jax.lax.fori_loop(0, -(-count // firsts.shape[1]), advance, blank)
    return reshape_batch(values, firsts.shape, (firsts.size,))


@functools.partial(jax.jit, static_argnums=3)
def _step(job: Job, seed: int, firsts: Array, width: int) -> Record:
    def one(index: Array) -> Record:
        values = job.trial(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index))
        kinds = {"status": jnp.int8, "claim": jnp.bool}
        return {name: jnp.asarray(x, kinds.get(name, jnp.float64)) for name, x in values.items()}

    return blocked_map(
        lambda first: blocked_map(one, first + jnp.arange(width), 0), firsts, _GROUP_COST
    )


def as_truth(value: object, name: str) -> TrueValue:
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


def extremes(truth: TrueValue) -> object:
    """The numbers, or the ends of all but a negligible part of a sampling prior."""
    return truth.interval(1 - 1e-9) if isinstance(truth, Distribution) else truth


def realize(truth: object, key: Array) -> Any:
    """The truth of one trial, with a draw in place of each sampling prior."""
    leaves, tree = jax.tree.flatten(truth, lambda x: isinstance(x, Distribution))
    drawn = [
        leaf._sample(jax.random.fold_in(key, k), ())[0] if isinstance(leaf, Distribution) else leaf
        for k, leaf in enumerate(leaves)
    ]
    return jax.tree.unflatten(tree, drawn)


def scenarios(
    truth: T, shapes: dict[str, Shape], build: Callable[[Shape, Shape, T], Job]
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
