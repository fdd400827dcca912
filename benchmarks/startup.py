"""How long `jaxpost fit` takes on the train data, against importing JAX and pandas."""

from benchmarks.harness import time_process
from benchmarks.report import TRAINS

if __name__ == "__main__":
    imports = time_process(["-c", "import jax.numpy, pandas"]).seconds
    fit = time_process(["-m", "jaxpost", *TRAINS])
    for name, seconds in {
        "import jax.numpy, pandas": imports,
        "--help": time_process(["-m", "jaxpost", "--help"]).seconds,
        "first fit (at most 8×)": fit.seconds + fit.compile_seconds,
        "later fit (at most 3×)": fit.seconds,
    }.items():
        print(f"{name:26}{seconds:6.2f} s {seconds / imports:5.1f}×")
