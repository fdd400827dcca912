"""What Equinox's `Module` would cost in place of jaxpost's own."""

import subprocess
import sys
import timeit

import equinox
import jax
import numpy as np

import jaxpost as jp
from jaxpost.runtime.module import Module

IMPORT = "import jax, time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def least(run, number):
    return min(timeit.repeat(run, number=number, repeat=7)) / number


def costs(base, source):
    def define():
        return type(base)("Pair", (base,), {"__annotations__": {"a": object, "b": object}})

    pair, x = define(), np.zeros(())
    leaves, tree = jax.tree.flatten(one := pair(x, x))
    loads = [subprocess.check_output([sys.executable, "-c", IMPORT.format(source)]) for _ in "abc"]
    return {
        "import, after JAX": min(map(float, loads)),
        "define a class": least(define, 20),
        "construct": least(lambda: pair(x, x), 2000),
        "flatten": least(lambda: jax.tree.flatten(one), 2000),
        "unflatten": least(lambda: tree.unflatten(leaves), 2000),
    }


def main():
    ours, theirs = costs(Module, "jaxpost.runtime.module"), costs(equinox.Module, "equinox")
    print("| step | jaxpost, µs | Equinox, µs |\n|---|--:|--:|")
    for step in ours:
        print(f"| {step} | {1e6 * ours[step]:,.1f} | {1e6 * theirs[step]:,.1f} |")
    old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
    seconds = least(lambda: jp.borrow(jp.models.Binomial(), old, new, jp.rules.Fixed(0.5)), 50)
    print(f"\nA small eager `borrow` takes {1e6 * seconds:,.0f} µs.")


if __name__ == "__main__":
    main()
