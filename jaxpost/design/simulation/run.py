"""Run a design's trials in blocks: here or on an executor, from the start or from a store."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent import futures
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

from jaxpost.design.arguments import single, whole
from jaxpost.design.exact.trial import ExactTrial
from jaxpost.design.simulation.jobs import Job
from jaxpost.design.simulation.results import Records, Simulation
from jaxpost.design.simulation.sampled import sampled_jobs
from jaxpost.design.simulation.store import Store
from jaxpost.errors import JaxpostError
from jaxpost.runtime.devices import devices

MAX_TRIALS = 20_000_000
_IN_FLIGHT, _MAX_THREADS = 256, 8


@runtime_checkable
class Simulable(Protocol):
    def _jobs(self, truth: Mapping[str, object]) -> np.ndarray:
        """A `Job` for each scenario."""


class _Task(NamedTuple):
    scenario: int
    start: int
    stop: int


def simulate(
    trial: ExactTrial | Simulable,
    trials: int = 10_000,
    *,
    seed: int = 0,
    block: int | None = None,
    store: str | os.PathLike[str] | None = None,
    executor: futures.Executor | None = None,
    progress: bool | None = None,
    **truth: object,
) -> Simulation:
    """Simulate `trials` trials of each scenario. The scenarios share their random numbers.

    Args:
        trial: a `RegressionTrial`, `TwoStudies`, `Custom`, `OneArm` or `TwoArm`.
        trials: how many.
        seed: of the random numbers.
        block: the trials that are stored, or sent to a worker, together. It changes no result.
        store: a directory for finished blocks. The same call resumes from it, and `load` reads it.
        executor: such as Dask's `client.get_executor()`. It changes no result either.
        progress: whether to draw a bar on standard error. By default, if that is a terminal.
        truth: the true values that the trial names. Arrays broadcast into scenarios, and a
            density is a sampling prior, from which each trial draws its own value.

    Returns:
        Every trial's results, and the estimates from them.

    Example:
        >>> trial = jp.design.OneArm(jp.models.Binomial(), None, None, n=30, margin=0.2)
        >>> found = jp.design.simulate(trial, 4000, value=0.4)
        >>> print(abs(found.power.value - trial.power(0.4)) < 4 * found.power.se)
        True
    """
    trials = int(single(whole(trials, "trials", 1, MAX_TRIALS), "trials"))
    seed = int(single(whole(seed, "seed", 0, 2**53), "seed"))
    _check_executor(executor)
    jobs = plan(trial, trials, truth)
    size = jobs.flat[0].block if block is None else int(single(whole(block, "block", 1), "block"))
    kept = None if store is None else Store(store, jobs, trials, seed, size)
    size = size if kept is None else kept.block
    results: Records = {}
    with _progress_bar(trials * jobs.size, progress) as advance:

        def record(block: _Task, values: Records) -> None:
            for name, value in values.items():
                if name not in results:
                    results[name] = np.empty((jobs.size, trials), value.dtype)
                results[name][block.scenario, block.start : block.stop] = value
            advance(block.stop - block.start)

        def unfinished() -> Iterator[_Task]:
            for start, scenario in itertools.product(range(0, trials, size), range(jobs.size)):
                block = _Task(scenario, start, min(start + size, trials))
                if values := kept and kept.take(block):
                    record(block, values)
                else:
                    yield block

        with contextlib.closing(_execute(jobs.ravel(), seed, unfinished(), executor)) as finished:
            for done, values in finished:
                if kept:
                    kept.save(done.scenario, done.start, values)
                record(done, values)
    return Simulation({k: results[k].reshape(*jobs.shape, trials) for k in sorted(results)}, seed)


def plan(trial: ExactTrial | Simulable, trials: int, truth: Mapping[str, object]) -> np.ndarray:
    """A job for each scenario. Everything is checked, and nothing is simulated yet."""
    if not isinstance(trial, ExactTrial | Simulable):
        raise JaxpostError(f"simulate takes a trial from jaxpost.design, not {trial!r:.60}.")
    jobs = sampled_jobs(trial.batch, truth) if isinstance(trial, ExactTrial) else trial._jobs(truth)
    if trials * jobs.size > MAX_TRIALS:
        raise JaxpostError(
            f"{jobs.size:,} scenarios of {trials:,} trials are over the limit of {MAX_TRIALS:,} in "
            "all. Split the scenarios among several calls with one seed."
        )
    return jobs


def _execute(
    jobs: np.ndarray,
    seed: int,
    blocks: Iterable[_Task],
    executor: futures.Executor | None,
    run: Callable[..., Records] = Job.run,
) -> Generator[tuple[_Task, Records], None, None]:
    if executor is None:
        # One compiled call is too small for XLA to spread over a CPU's cores, but several can run
        # side by side. One that is shared among devices has them all.
        count = 1 if len(devices()) > 1 else min(os.cpu_count() or 1, _MAX_THREADS)
        with futures.ThreadPoolExecutor(count) as threads:
            run = functools.partial(_run_on, jax.default_device.value)
            yield from _execute(jobs, seed, blocks, threads, run)
        return
    waiting = iter(blocks)
    running: dict[futures.Future[Records], _Task] = {}
    try:
        while True:
            for block in itertools.islice(waiting, _IN_FLIGHT - len(running)):
                running[executor.submit(run, jobs[block.scenario], seed, *block[1:])] = block
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()


def _run_on(device: "jax.Device | None", job: Job, *arguments: int) -> Records:
    """A thread does not inherit its caller's choice of device."""
    with jax.default_device(device):
        return job.run(*arguments)


def _check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, futures.Executor):
        raise JaxpostError(
            "executor must be a concurrent.futures.Executor, as Dask's `client.get_executor()` "
            f"is, not {executor!r:.60}."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise JaxpostError(
            "A forked process hangs in JAX. Make the pool with "
            'mp_context=multiprocessing.get_context("spawn").'
        )


@contextlib.contextmanager
def _progress_bar(total: int, wanted: bool | None) -> Iterator[Callable[[int], None]]:
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Trials", total=total)
        yield lambda count: bar.advance(task, count)
