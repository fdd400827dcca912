"""Timing, peak memory and a results table, shared by the benchmarks."""

import os
import platform
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import psutil

jax.config.update("jax_enable_x64", True)


@dataclass
class Timing:
    value: Any
    seconds: float
    """The best warm run."""
    compile_seconds: float
    """How much longer the first run took."""
    peak_mib: float
    """The most resident memory that the process added during a warm run, or the first if only."""
    total_mib: float
    """The process's resident memory at that peak."""


def measure(job: Callable[[], Any], repeats: int = 5, *, warm_up: bool = True) -> Timing:
    """Run `job` once to compile it, once while memory is watched, and then `repeats` times."""
    first = _once(job)[1] if warm_up else 0.0
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        value, watched = _once(job)
    finally:
        done.set()
        watcher.join()
    best = min([watched, *(_once(job)[1] for _ in range(repeats))])
    peak = max(samples)
    return Timing(value, best, max(first - best, 0.0), (peak - samples[0]) / 2**20, peak / 2**20)


def _once(job: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    value = jax.block_until_ready(job())
    return value, time.perf_counter() - start


def heading(title: str) -> None:
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(f"\n## {title}\n")
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {machine}\n")
    print("| job | by | time | ratio | compile | added memory | process | error |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")


def row(
    job: str, by: str, timing: Timing, *, against: Timing | None = None, error: float | None = None
) -> None:
    """One line. The ratio is this time divided by that of `against`, which is jaxpost's."""
    seconds = timing.seconds
    cells = [
        job,
        by,
        f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms",
        "" if against is None else f"{seconds / against.seconds:,.1f}×",
        f"{timing.compile_seconds:.1f} s",
        f"{timing.peak_mib:,.0f} MiB",
        f"{timing.total_mib:,.0f} MiB",
        "" if error is None else f"{error:.0e}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
