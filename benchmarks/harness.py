"""What a job is, and how it is timed through each interface."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import psutil

jax.config.update("jax_enable_x64", True)

_PATIENCE_SECONDS = 0.4


@dataclass(frozen=True)
class Peer:
    """Another way to the same numbers, at the same accuracy."""

    name: str
    run: Callable[[], Any]
    scale: float = 1.0
    """How many times its work the whole job is, where the whole would take too long."""
    difference: Callable[[Any, Any], Any] | None = np.subtract
    """Of jaxpost's result and then this one's. None if the peer does only a part of the job."""


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[..., Any]
    """From `inputs`, which are NumPy values, to one array or a tuple of them."""
    inputs: tuple[Any, ...] = ()
    peers: Sequence[Peer] = ()
    interfaces: tuple[str, ...] = ("eager", "jit", "grad")
    """The gradient is that of the results' sum, in all the inputs."""
    command: Sequence[str] = ()
    """Arguments with which `jaxpost` does the same job."""
    tenfold: tuple[Any, ...] = ()
    """Inputs for ten times the work."""
    aim: float = 2.0
    """The ratio to the fastest peer that the job should reach."""
    exponentials: float = 0.0
    """For a headline job: how many exps, logs and the like its method cannot do without."""
    traffic: float = 0.0
    """For a headline job: the bytes that it must read and write."""


@dataclass(frozen=True)
class Timing:
    value: Any
    seconds: float
    """The best warm run."""
    compile_seconds: float
    """How much longer the first run took."""
    mib: float
    """The most resident memory that a warm run added to the process."""


def measure(run: Callable[[], Any]) -> Timing:
    """Run once to compile, once while memory is watched, and then for as long as is affordable."""
    first = _once(run)[1]
    if sys.platform == "linux":  # Or memory that was freed and not given back would hide the peak.
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        value, watched = _once(run)
    finally:
        done.set()
        watcher.join()
    samples.append(process.memory_info().rss)
    times = [watched]
    while sum(times) < _PATIENCE_SECONDS or (len(times) < 3 and sum(times) < 3):
        times.append(_once(run)[1])
    best = min(times)
    return Timing(value, best, max(first - best, 0.0), (max(samples) - samples[0]) / 2**20)


def time_interfaces(job: Job) -> dict[str, Timing]:
    inputs = jax.device_put(job.inputs) if job.interfaces != ("eager",) else ()
    compiled = jax.jit(job.run)

    def total(inputs: tuple[Any, ...]) -> jax.Array:
        return sum(leaf.sum() for leaf in jax.tree.leaves(job.run(*inputs)))

    gradient = jax.jit(jax.grad(total))
    calls = {
        "eager": lambda: job.run(*job.inputs),
        "jit": lambda: compiled(*inputs),
        "grad": lambda: gradient(inputs),
    }
    timings = {name: measure(calls[name]) for name in job.interfaces}
    if job.tenfold and "jit" in timings:
        tenfold = jax.device_put(job.tenfold)
        timings["tenfold"] = measure(lambda: compiled(*tenfold))
    elif job.tenfold:
        timings["tenfold"] = measure(lambda: job.run(*job.tenfold))
    if job.command:
        timings["command"] = time_process(["-m", "jaxpost", *job.command])
    return timings


def time_process(arguments: Sequence[str]) -> Timing:
    """The best of three new Python processes."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}

    def run() -> None:
        command = [sys.executable, *arguments]
        subprocess.run(command, env=environment, check=True, capture_output=True)

    return Timing(None, min(_once(run)[1] for _ in range(3)), 0.0, 0.0)


def _once(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    value = jax.block_until_ready(run())
    return value, time.perf_counter() - start
