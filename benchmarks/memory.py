"""The peak memory of a whole process that finds 10 million radii and their posterior means."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import jaxpost as jp

X = np.linspace(-14, 16, 20_000)
COUNTS = {"events": 30, "n": 50}, {"events": 6, "n": 20}
SHARE = jp.models.Regression("share ~ price + discount + promotion")
TRAINS = jp.models.Regression("accident ~ distance", "binomial")


def borrow(model, studies, r):
    return jp.borrow(model, *studies, jp.rules.Radius(r))


SWEEPS = {
    "beta densities": lambda r: jp.solve(jp.Beta(7, 15), jp.Beta(37, 35), r),
    "a grid": lambda r: jp.solve(jp.Grid(X, -((X - 3) ** 2)), jp.Grid(X, -(X**2) / 4), r),
    "a function": lambda r: jp.solve(jp.Normal(3, 1), jp.Density(lambda x: -(x**4), 0.0), r),
    "binomial counts": lambda r: borrow(jp.models.Binomial(), COUNTS, r),
    "logistic, 2 coefficients": lambda r: borrow(TRAINS, jp.datasets.train_accidents(), r),
    "gaussian, 4 coefficients": lambda r: borrow(SHARE, jp.datasets.market_share(), r),
}


def run(name):
    start = time.perf_counter()
    assert np.isfinite(SWEEPS[name](np.linspace(0, 3, 10**7)).posterior.mean).all()
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


if __name__ == "__main__":
    print("| 10 million radii and means | time, with compilation | peak |\n|---|--:|--:|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, (seconds, mib) in zip(SWEEPS, pool.map(run, SWEEPS), strict=True):
            print(f"| {name} | {seconds:.0f} s | {mib:,.0f} MiB |", flush=True)
