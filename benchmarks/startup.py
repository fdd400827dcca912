"""How long whole commands take, against importing JAX and pandas."""

import tempfile
from pathlib import Path

from benchmarks import trials
from benchmarks.harness import time_process


def commands(folder):
    typed = "fit --model binomial --historical 36/404 --current 7/94 --r 0.1 --rule normalized"
    yield (
        "typed counts, three rules",
        [
            *typed.split(),
            *("--rule", "empirical-bayes", "--hypothesis", "probability < 0.1"),
        ],
    )
    frames, paths = trials.rare_studies(), [folder / "old.csv", folder / "new.csv"]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    for family in ("binomial", "weibull"):
        model = ["--formula", trials.model_of(family, frames[0]).formula, "--family", family]
        page = ["--r", "0.1", "--hypothesis", "x0 < 0", "--report", folder / "fit.html"]
        yield f"a {family} regression's report", ["fit", *paths, *model, *page]
    yield (
        "the hybrid-control design",
        [
            "design",
            Path(__file__).parents[1] / "examples" / "hybrid_control.toml",
        ],
    )


if __name__ == "__main__":
    imports = time_process(["-c", "import jax.numpy, pandas"]).seconds
    print(f"Importing takes {imports:.2f} s.\n\n| command | time | in imports |")
    print("|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in commands(Path(folder)):
            seconds = time_process(["-m", "jaxpost", *arguments]).seconds
            print(f"| {name} | {seconds:.1f} s | {seconds / imports:.1f} |")
