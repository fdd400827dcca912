"""First and later calls against NUTS, each side in a new process, on data with few events."""

import json
import subprocess
import sys
import time

import jax
import numpy as np

import jaxpost as jp
from benchmarks import trials

# Each job's rule, and the runs of NUTS that it needs: a sweep reweights 7, and path sampling 21.
RULES = {
    "one radius": (jp.rules.Radius(0.1), 1),
    "101 weights": (jp.rules.Fixed(np.linspace(0, 1, 101)), 7),
    "normalized prior": (jp.rules.Normalized(), 21),
    "empirical Bayes": (jp.rules.EmpiricalBayes(), 21),
    "robust mixture": (jp.rules.RobustMixture(), 2),
}


def times(call):
    """The first, and the best of the later ones."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:])


def measure(family, job):
    frames = trials.rare_studies()
    if job == "NUTS":
        jax.config.update("jax_enable_x64", True)
        sample = trials.power_prior_sampler(family, frames)
        return times(lambda: sample(0.3))
    model = trials.model_of(family, frames[0])

    def answer():
        fit = jp.borrow(model, *frames, RULES[job][0])
        f = fit.posterior
        return fit.a0, f.mean, f.sd, f.interval(), fit.probability("x0 < 0")

    return times(answer)


def in_new_process(*arguments):
    command = [sys.executable, "-m", "benchmarks.first_calls", *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(*sys.argv[1:])))
elif __name__ == "__main__":
    print("| model | job | first call | against NUTS | later calls | against NUTS |")
    print("|---|---|--:|--:|--:|--:|")
    for family in ("binomial", "piecewise_exponential"):
        for job, (_, runs) in RULES.items():
            (first, later), (cold, warm) = (in_new_process(family, x) for x in (job, "NUTS"))
            print(
                f"| {family} | {job} | {first:.2f} s | {(cold + (runs - 1) * warm) / first:.1f}× "
                f"| {later * 1e3:.0f} ms | {runs * warm / later:.1f}× |",
                flush=True,
            )
