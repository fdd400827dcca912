"""Time jaxpost through each interface, beside the fastest fair peer, and print Markdown tables."""

import argparse
import importlib
import os
import platform
import re
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Job, Timing, measure, time_interfaces

SUITES = ("solver", "densities", "borrowing", "regression", "zellner", "design", "report")
COLUMNS = (
    "job | eager | jit | grad | command | compile | memory | ten times the size | fastest peer | "
    "its time | ratio, eager | ratio, jit | aim | difference"
)


def duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:,.{1 if seconds < 10 * unit else 0}f} {name}"


def times(ratio: float) -> str:
    return f"{ratio:,.{1 if ratio < 10 else 0}f}×"


def cells(job: Job, ours: dict[str, Timing]) -> Iterator[str]:
    main = ours.get("jit") or ours["eager"]
    first = ours.get("eager", main)
    yield job.name
    for name in ("eager", "jit", "grad", "command"):
        yield duration(ours[name].seconds) if name in ours else ""
    yield f"{first.compile_seconds:.1f} s"
    yield f"{first.mib:,.0f} MiB"
    yield times(ours["tenfold"].seconds / main.seconds) if "tenfold" in ours else ""
    if not job.peers:
        yield from [""] * 6
        return
    timed = [(peer, measure(peer.run)) for peer in job.peers]
    peer, timing = min(timed, key=lambda pair: pair[0].scale * pair[1].seconds)
    seconds = peer.scale * timing.seconds
    ratios = {name: seconds / ours[name].seconds for name in ("eager", "jit") if name in ours}
    yield peer.name
    yield duration(seconds)
    yield from (times(ratios[name]) if name in ratios else "" for name in ("eager", "jit"))
    yield f"{job.aim:,.0f}×" + " **missed**" * (max(ratios.values()) < job.aim)
    differences = peer.difference and np.abs(peer.difference(first.value, timing.value))
    yield "" if differences is None else f"{np.nanmax(differences):.0e}"


def machine_limits() -> tuple[float, float]:
    """Exponentials a second on data in the cache, and bytes a second through main memory."""
    small, large = jnp.linspace(-1, 0, 2**17), jnp.zeros(2**25)
    repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: jnp.exp(-x), x))
    update = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: x * 0.5 + 1, x))
    return (
        50 * small.size / measure(lambda: repeat(small)).seconds,
        20 * 2 * large.nbytes / measure(lambda: update(large)).seconds,
    )


def print_limits(headlines: list[tuple[Job, float]]) -> None:
    exponentials, bandwidth = machine_limits()
    print(f"\n## The machine: {exponentials:.2g} exponentials and {bandwidth:.2g} bytes a second\n")
    print("| job | time | bound by | least time | distance |\n|---|--:|---|--:|--:|")
    for job, seconds in headlines:
        least, bound = max(
            (job.exponentials / exponentials, "exponentials"), (job.traffic / bandwidth, "memory")
        )
        row = job.name, duration(seconds), bound, duration(least), times(seconds / least)
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only jobs whose name matches")
    options = parser.parse_args()
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {machine}")
    headlines = []
    for suite in options.suites or SUITES:
        module = importlib.import_module(f"benchmarks.{suite}")
        print(f"\n## {module.__doc__}\n\n| {COLUMNS} |\n|{'---|' * (COLUMNS.count('|') + 1)}")
        for job in module.jobs():
            if re.search(options.k, job.name):
                ours = time_interfaces(job)
                print(f"| {' | '.join(cells(job, ours))} |", flush=True)
                if job.exponentials or job.traffic:
                    headlines.append((job, (ours.get("jit") or ours["eager"]).seconds))
    if headlines:
        print_limits(headlines)


if __name__ == "__main__":
    main()
