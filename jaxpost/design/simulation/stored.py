"""Read the folder in which a simulation is stored, without JAX. See `docs/design.md`."""

import collections
import io
import json
import math
import os
import re
import zipfile
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np

from jaxpost.design.simulation.results import Records, Simulation
from jaxpost.errors import JaxpostError

FORMAT, VERSION = "jaxpost-simulation", 1
MANIFEST = "study.json"
ANOTHER = "Give another directory."
_BLOCK = re.compile(r"block-(\d+)-(\d+)\.npz")

Span = tuple[int, int, int]
"""A block's scenario, its first trial, and the trial after its last."""


class Manifest(TypedDict):
    format: str
    version: int
    scenarios: list[int]
    trials: int
    seed: int
    fingerprint: str
    block: int
    software: NotRequired[str]


def load(folder: str | os.PathLike[str], *, skip_damaged: bool = False) -> Simulation:
    """The trials in a store from this or any earlier version. Nothing is run, or written.

    If the store is unfinished, the trials that it lacks are masked, and no summary counts them.

    Args:
        folder: the directory that `simulate` had as its `store`.
        skip_damaged: whether a damaged block counts as unfinished. Otherwise it is an error.

    Returns:
        The trials, as `simulate` gave them.

    Example:
        >>> trial = jp.design.OneArm(jp.models.Binomial(), None, None, n=30, margin=0.2)
        >>> _ = jp.design.simulate(trial, 4000, value=0.4, store="blocks")
        >>> print(jp.design.load("blocks").finished)
        4000
    """
    if not isinstance(folder, str | os.PathLike):
        raise JaxpostError(f"load takes the path of a store's directory, not {folder!r:.60}.")
    path, fix = Path(folder), "Give the directory that `simulate` had as store=."
    study = read_study(path, fix)
    try:
        sound, damaged = read_blocks(path, study)
    except OSError as error:
        raise refusal(path, f"cannot be used: {error.strerror}", fix) from None
    if damaged and not skip_damaged:
        more = f" and {len(damaged) - 3:,} more" * (len(damaged) > 3)
        raise refusal(
            path,
            f"has damaged or unreadable blocks: {', '.join(damaged[:3])}{more}",
            "Restore them from a copy, or give skip_damaged=True to read the rest.",
        )
    shape = math.prod(study["scenarios"]), study["trials"]
    values, missing = {"status": np.zeros(shape, np.int8)}, np.ones(shape, bool)
    while sound:
        (scenario, start, stop), found = sound.popitem()
        missing[scenario, start:stop] = False
        for name, value in found.items():
            if name not in values:
                values[name] = np.zeros(shape, value.dtype)
            values[name][scenario, start:stop] = value
    shaped = {name: values[name].reshape(*study["scenarios"], -1) for name in sorted(values)}
    if missing.any():
        shaped = {name: _masked(x, missing.reshape(x.shape)) for name, x in shaped.items()}
    return Simulation(shaped, study["seed"])


def read_study(path: Path, fix: str) -> Manifest:
    """The checked manifest. `fix` is the advice for a path that is no store."""
    try:
        study = json.loads((path / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        if not path.exists():
            raise refusal(path, "does not exist", fix) from None
        why = f"it has no {MANIFEST}" if path.is_dir() else "it is not a directory"
        raise refusal(path, f"is no store of a simulation: {why}", fix) from None
    except OSError as error:
        raise refusal(path, f"cannot be used: {error.strerror}", fix) from None
    except ValueError:
        study = {"format": FORMAT}
    if not isinstance(study, dict) or study.get("format") != FORMAT:
        raise refusal(path, f"is no store of a simulation: its {MANIFEST} is of other data", fix)
    if _at_least(VERSION + 1, study.get("version")):
        cause = f"has format version {study['version']}, and this jaxpost reads up to {VERSION}"
        raise refusal(path, cause, "Upgrade jaxpost.")
    if not (
        isinstance(study.get("scenarios"), list)
        and _at_least(1, *map(study.get, ("version", "trials", "block")), *study["scenarios"])
        and _at_least(0, study.get("seed"))
        and "fingerprint" in study
    ):
        cause = f"has a damaged {MANIFEST}, or is no store of a simulation"
        raise refusal(path, cause, "Restore that file from a copy, or give another directory.")
    return cast(Manifest, study)


def _at_least(lowest: int, *values: object) -> bool:
    return all(type(value) is int and value >= lowest for value in values)


def _list_blocks(path: Path, study: Manifest) -> list[Span]:
    """Each of the study's blocks that has a file, in order."""
    count, trials, size = math.prod(study["scenarios"]), study["trials"], study["block"]
    found = {(int(m[1]), int(m[2])) for m in map(_BLOCK.fullmatch, os.listdir(path)) if m}
    return [
        (scenario, start, min(start + size, trials))
        for scenario, start in sorted(found)
        if scenario < count and start in range(0, trials, size)
    ]


def read_blocks(path: Path, study: Manifest) -> tuple[dict[Span, Records], list[str]]:
    """The sound blocks in order, and the files of the damaged ones."""
    found = {block: _read_block(path, *block) for block in _list_blocks(path, study)}
    # A block with other arrays than the rest would leave holes in the results.
    counts = collections.Counter(frozenset(values) for values in found.values() if values)
    names = max(counts, key=lambda own: (counts[own], len(own)), default=None)
    sound = {block: values for block, values in found.items() if values and set(values) == names}
    return sound, [block_file(*block[:2]) for block in found if block not in sound]


def _read_block(path: Path, scenario: int, start: int, stop: int) -> Records | None:
    try:
        content = (path / block_file(scenario, start)).read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            values = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
    except Exception:  # A changed byte can select any decompressor, and each has its own errors.
        return None
    # No checksum covers an archive's index, where damage can hide arrays. Its end counts them.
    listed = len(values) == int.from_bytes(content[-12:-10], "little")
    whole = "status" in values and all(x.shape == (stop - start,) for x in values.values())
    return values if listed and whole else None


def _masked(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    values[missing] = np.nan if values.dtype.kind == "f" else 0
    return np.ma.MaskedArray(values, missing.copy())


def refusal(path: Path, cause: str, fix: str = ANOTHER) -> JaxpostError:
    return JaxpostError(f"The store {str(path)!r} {cause}. {fix}")


def block_file(scenario: int, start: int) -> str:
    return f"block-{scenario:05d}-{start:09d}.npz"
