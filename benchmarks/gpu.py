"""The GPU-to-CPU ratio of large closed-form batches, grid sweeps and regression simulations."""

import argparse
import dataclasses
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor

LARGE = r"200,000 \w+ pairs|100,000 radii|logistic"


def run(platform, cores, pattern):
    """The device's name, and the time of each job at its largest size."""
    # JAX picks its devices and threads once, so each platform needs a process of its own.
    os.environ["JAX_PLATFORMS"] = platform
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax

    from benchmarks import design, solver
    from benchmarks.harness import time_interfaces

    name, times = f"{jax.device_count()} × {jax.devices()[0].device_kind}", {}
    for job in (job for suite in (solver, design) for job in suite.jobs()):
        if re.search(pattern, job.name):
            interface = "jit" if "jit" in job.interfaces else "eager"
            largest = dataclasses.replace(
                job,
                inputs=job.tenfold or job.inputs,
                tenfold=(),
                command=(),
                interfaces=(interface,),
            )
            label = job.name + ", ten times over" * bool(job.tenfold)
            times[label] = time_interfaces(largest)[interface].seconds
    return name, times


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--platform", default="cuda", help="what to compare with two CPU cores")
    parser.add_argument("-k", default=LARGE, metavar="PATTERN", help="the jobs whose name matches")
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        name, theirs = pool.submit(run, options.platform, None, options.k).result()
        _, ours = pool.submit(run, "cpu", 2, options.k).result()
    print(f"| job | two CPU cores | {name} | ratio |\n|---|--:|--:|--:|")
    for job, seconds in ours.items():
        print(f"| {job} | {seconds:.3g} s | {theirs[job]:.3g} s | {seconds / theirs[job]:.1f}× |")


if __name__ == "__main__":
    main()
