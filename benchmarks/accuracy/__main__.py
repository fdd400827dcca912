"""Solve random problems whose answers are known, and count the right, refused and wrong.

A result is right if its η is within its reported error of the truth, give or take 1e-9.
"""

import argparse
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator

import jaxpost as jp
from benchmarks.accuracy import problems, truth
from benchmarks.accuracy.problems import Problem
from benchmarks.accuracy.shapes import Kind

ROUNDING = 1e-9


class Family(NamedTuple):
    name: str
    calls: int
    make: Callable[[Generator], Problem]


def groups() -> Iterator[list[Family]]:
    """The families of one group share compiled programs."""
    yield [
        Family(f"{name} pairs", 50, partial(problems.conjugate, family=family, exact=exact))
        for name, family, exact in (
            ("normal", jp.Normal, truth.of_normals),
            ("beta", jp.Beta, truth.of_betas),
            ("gamma", jp.Gamma, truth.of_gammas),
        )
    ]
    yield [
        Family("multivariate normal pairs", 4, problems.multivariate_normals),
        Family("discrete pairs", 50, problems.discrete),
        Family("grids", 500, partial(problems.continuous_grid, radii=2)),
        Family("grids, 500 radii each", 40, partial(problems.continuous_grid, radii=500)),
    ]
    yield [
        Family(name, 200, partial(problems.normal_and_gamma, gamma_is_target=flag))
        for name, flag in (("normal from gamma", False), ("gamma from normal", True))
    ]
    yield [
        Family(f"draws of {sampled}", 500, partial(problems.draws, sampled=sampled))
        for sampled in ("h", "g", "g and h")
    ]
    for size, calls, kinds in (
        (1, 200, list(Kind)),
        (2, 20, [Kind.SKEWED, Kind.HEAVY_TAILED, Kind.MIXTURE]),
        (3, 20, [Kind.SKEWED, Kind.HEAVY_TAILED]),
        (5, 20, list(Kind)),
        (12, 40, [Kind.NORMAL, Kind.SKEWED, Kind.HEAVY_TAILED]),
        (50, 10, [Kind.SKEWED]),
    ):
        yield [
            Family(
                f"{kind.name.lower().replace('_', '-')}, d = {size}",
                calls,
                partial(problems.disguised, kind=kind, size=size),
            )
            for kind in kinds
        ]
    yield [
        Family(f"bounded, d = {size}", calls, partial(problems.bounded, size=size))
        for size, calls in ((1, 200), (2, 40), (5, 40))
    ]


def outcomes(problem: Problem) -> np.ndarray:
    """Three rows: the error in η, the reported error, and that of the means in sds."""
    solution = jp.solve(problem.g, problem.h, problem.r, throw=False)
    of_means = np.full(len(problem.t), np.nan)
    if problem.moments is not None:
        mean, sd = problem.moments
        gaps = np.abs(solution.posterior.mean - mean) / sd
        of_means = np.fmax.reduce(gaps.reshape(len(gaps), -1), 1)
    miss = np.where(
        solution.ok, np.nan_to_num(np.abs(solution.eta - (1 - problem.t)), nan=1), np.nan
    )
    return np.stack([miss, solution.error, of_means])


def counts(found: np.ndarray) -> str:
    refused, right = np.isnan(found[0]), found[0] <= found[1] + ROUNDING
    numbers = len(right), right.sum(), refused.sum(), (~right & ~refused).sum()
    return " | ".join(f"{number:,}" for number in numbers)


def largest(errors: np.ndarray) -> str:
    return "" if np.isnan(errors).all() else f"{np.nanmax(errors):.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only families that match")
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of problems")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    print("| problems | count | right | refused | wrong | worst η | worst mean, in sds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    everything = []
    for group in groups():
        for name, calls, make in group:
            if re.search(options.k, name):
                rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
                repeats = max(round(calls * options.scale), 1)
                everything.append(found := np.hstack([outcomes(make(rng)) for _ in range(repeats)]))
                row = name, counts(found), largest(found[0]), largest(found[2])
                print(f"| {' | '.join(row)} |", flush=True)
        jax.clear_caches()
    print(f"| all | {counts(np.hstack(everything))} | | |")


if __name__ == "__main__":
    main()
