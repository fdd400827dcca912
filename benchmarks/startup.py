"""How long `jaxpost fit` takes on the train data, against importing JAX and pandas."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from importlib.resources import files

DATA = files("jaxpost.datasets") / "train_accidents.csv"
BASELINE = ["-c", "import jax.numpy, pandas"]
FIT = ["-m", "jaxpost", "fit", str(DATA), "--study", "period", "--current", "current"]
FIT += ["--formula", "accident ~ distance", "--family", "binomial", "--target", "historical"]
FIT += ["--r", "0.3"]


def seconds(arguments: list[str], cache: str) -> tuple[float, float]:
    """Wall-clock and CPU time, with a cache of its own."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": cache, "HOME": cache}
    start = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    end = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return end[0] - start[0], end[1] - start[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        base = min(seconds(BASELINE, cache) for _ in range(3))
        runs = {
            "import jax.numpy, pandas": base,
            "--help": seconds(["-m", "jaxpost", "--help"], cache),
            "first fit (at most 8×)": seconds(FIT, cache),
            "later fit (at most 3×)": min(seconds(FIT, cache) for _ in range(2)),
        }
    for name, (wall, cpu) in runs.items():
        print(
            f"{name:26}{wall:6.2f} s {wall / base[0]:5.1f}× CPU {cpu:6.2f} s {cpu / base[1]:5.1f}×"
        )


if __name__ == "__main__":
    main()
