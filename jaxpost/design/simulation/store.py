"""A directory of finished blocks, from which a simulation resumes. See `docs/design.md`."""

import collections
import functools
import hashlib
import io
import itertools
import json
import math
import os
import re
import uuid
import zipfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.design.simulation.results import Simulation
from jaxpost.errors import JaxpostError
from jaxpost.tables.atomic import replace_whole

# `load` needs no JAX, so nothing that imports it is imported here.
if TYPE_CHECKING:
    from jaxpost.design.simulation.jobs import Job, Values

FORMAT, VERSION = "jaxpost-simulation", 1
_MANIFEST, _PARTIAL = "study.json", ".partial"
_BLOCK = re.compile(r"block-(\d+)-(\d+)\.npz")
_LOAD, _ANOTHER = "Python's `jaxpost.design.load`", "Give another directory."
# Rounding can tip a rare trial over a threshold, or on to finer nodes.
_REPEATED, _ONE_IN = 2000, 1000

# A block's scenario, its first trial, and the trial after its last.
Span = tuple[int, int, int]


def load(folder: str | os.PathLike[str], *, skip_damaged: bool = False) -> Simulation:
    """The trials in a store from this or any earlier version. Nothing is run, or written.

    If the store is unfinished, the trials that it lacks are masked, and no summary counts them.

    Args:
        skip_damaged: whether a damaged block counts as unfinished. Otherwise it is an error.
    """
    if not isinstance(folder, str | os.PathLike):
        raise JaxpostError(f"load takes the path of a store's directory, not {folder!r:.60}.")
    path, fix = Path(folder), "Give the directory that `simulate` had as store=."
    study = _read_study(path, fix)
    try:
        sound, damaged = _read_blocks(path, study)
    except OSError as error:
        raise _refusal(path, f"cannot be used: {error.strerror}", fix) from None
    if damaged and not skip_damaged:
        more = f" and {len(damaged) - 3:,} more" * (len(damaged) > 3)
        raise _refusal(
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


class Store:
    """One that is refused, or that is finished, is left as it is."""

    def __init__(
        self, path: str | os.PathLike[str], jobs: np.ndarray, trials: int, seed: int, block: int
    ) -> None:
        self.path = Path(path)
        study = {
            "format": FORMAT,
            "version": VERSION,
            "scenarios": list(jobs.shape),
            "trials": trials,
            "seed": seed,
            "fingerprint": fingerprint(jobs.flat),
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if all(entry.suffix == _PARTIAL for entry in self.path.iterdir()):
                self._describe(study, block)
            found = _read_study(self.path, _ANOTHER)
            self.block: int = found["block"]
            different = [name for name in study if found[name] != study[name]]
            foreign = found.get("software") != _software()
            if different and not (foreign and different == ["fingerprint"]):
                what = different[0].replace("fingerprint", "design, data or true values")
                raise _refusal(
                    self.path,
                    f"holds a different study (other {what})",
                    f"Give another directory, or read this one with {_LOAD}.",
                )
            self._sound, _ = _read_blocks(self.path, found)
            if foreign:
                self._adopt(found, study, jobs)
        except OSError as error:
            raise _refusal(self.path, f"cannot be used: {error.strerror}") from None

    def _adopt(self, found: dict[str, Any], study: dict[str, Any], jobs: np.ndarray) -> None:
        """Refuse what other software wrote, unless it is this study and new trials cannot clash."""
        blocks = list(self._sound)
        finished = sum(stop - start for _, start, stop in blocks) == jobs.size * study["trials"]
        # A fingerprint holds roundings and an engine's settings, so one that differs proves little.
        # One that matches proves the study, but not that its trials would come out the same.
        known = found["fingerprint"] == study["fingerprint"]
        if known and finished:
            return
        if not ((known or blocks) and self._repeats(jobs, study["seed"], blocks)):
            what = "this study" if known else "a different study, or this one"
            raise _refusal(
                self.path,
                f"was written by other software ({found.get('software', 'an early jaxpost')}). It "
                f"holds {what} with trials that this software does not repeat"
                + ", and so cannot be finished here"
                * (not finished),
                f"Read its finished trials with {_LOAD}, or give another directory to start anew.",
            )
        # A scenario with no trials to check is about to be this call's, and this software's.
        if len({scenario for scenario, _, _ in blocks}) < jobs.size:
            self._describe(study, self.block)

    def _repeats(self, jobs: np.ndarray, seed: int, blocks: list[Span]) -> bool:
        """Whether the first stored trials of each scenario come out the same."""
        for scenario, own in itertools.groupby(blocks, lambda block: block[0]):
            count = unlike = 0
            for _, start, stop in own:
                some = min(stop - start, _REPEATED - count)
                fresh = jobs.flat[scenario].run(seed, start, start + some)
                unlike += _count_unlike(self._sound[scenario, start, stop], fresh)
                count += some
                if count == _REPEATED or unlike > _REPEATED // _ONE_IN:
                    break
            if unlike > count // _ONE_IN:
                return False
        return True

    def take(self, block: Span) -> "Values | None":
        """A finished block, once. A damaged one counts as unfinished, and so is computed again."""
        return self._sound.pop(block, None)

    def save(self, scenario: int, start: int, values: "Values") -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **values)
        try:
            self._write(_name(scenario, start), buffer.getvalue())
        except OSError as error:
            raise _refusal(self.path, f"cannot be written: {error.strerror}") from None

    def _describe(self, study: dict[str, Any], block: int) -> None:
        manifest = study | {"block": block, "software": _software()}
        self._write(_MANIFEST, json.dumps(manifest, indent=1).encode())

    def _write(self, name: str, content: bytes) -> None:
        replace_whole(self.path / name, content, self.path / f"{uuid.uuid4().hex}{_PARTIAL}")


def fingerprint(jobs: Iterable["Job"]) -> str:
    """A digest of every setting and number that the results depend on."""
    import jax

    from jaxpost.design.simulation.subjects import WithRows
    from jaxpost.runtime.staging import Staged

    digest = hashlib.sha256()
    for given in jobs:
        # Format 1 counts rows in sixteens. This only names the study: no trial is run that way.
        job = given.resized(lambda n: n + -n % 16) if isinstance(given, WithRows) else given
        leaves, structure = jax.tree.flatten(job)
        # A user's log density shows up as an address. Its program's own digest replaces that.
        digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", str(structure)).encode())
        staged: Any = jax.tree.leaves(job, lambda x: isinstance(x, Staged))
        digest.update(repr([x.program.key for x in staged if isinstance(x, Staged)]).encode())
        for leaf in map(np.asarray, leaves):
            digest.update(repr(leaf.shape).encode() + leaf.astype("<f8").tobytes())
    return digest.hexdigest()


def _read_study(path: Path, fix: str) -> dict[str, Any]:
    """The checked manifest. `fix` is the advice for a path that is no store."""
    try:
        study = json.loads((path / _MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        if not path.exists():
            raise _refusal(path, "does not exist", fix) from None
        why = f"it has no {_MANIFEST}" if path.is_dir() else "it is not a directory"
        raise _refusal(path, f"is no store of a simulation: {why}", fix) from None
    except OSError as error:
        raise _refusal(path, f"cannot be used: {error.strerror}", fix) from None
    except ValueError:
        study = {"format": FORMAT}
    if not isinstance(study, dict) or study.get("format") != FORMAT:
        raise _refusal(path, f"is no store of a simulation: its {_MANIFEST} is of other data", fix)
    if _at_least(VERSION + 1, study.get("version")):
        cause = f"has format version {study['version']}, and this jaxpost reads up to {VERSION}"
        raise _refusal(path, cause, "Upgrade jaxpost.")
    if not (
        isinstance(study.get("scenarios"), list)
        and _at_least(1, *map(study.get, ("version", "trials", "block")), *study["scenarios"])
        and _at_least(0, study.get("seed"))
        and "fingerprint" in study
    ):
        cause = f"has a damaged {_MANIFEST}, or is no store of a simulation"
        raise _refusal(path, cause, "Restore that file from a copy, or give another directory.")
    return study


def _at_least(lowest: int, *values: Any) -> bool:
    return all(type(value) is int and value >= lowest for value in values)


def _list_blocks(path: Path, study: dict[str, Any]) -> list[Span]:
    """Each of the study's blocks that has a file, in order."""
    count, trials, size = math.prod(study["scenarios"]), study["trials"], study["block"]
    found = {(int(m[1]), int(m[2])) for m in map(_BLOCK.fullmatch, os.listdir(path)) if m}
    return [
        (scenario, start, min(start + size, trials))
        for scenario, start in sorted(found)
        if scenario < count and start in range(0, trials, size)
    ]


def _read_blocks(path: Path, study: dict[str, Any]) -> tuple[dict[Span, "Values"], list[str]]:
    """The sound blocks in order, and the files of the damaged ones."""
    found = {block: _read_block(path, *block) for block in _list_blocks(path, study)}
    # A block with other arrays than the rest would leave holes in the results.
    counts = collections.Counter(frozenset(values) for values in found.values() if values)
    names = max(counts, key=lambda own: (counts[own], len(own)), default=None)
    sound = {block: values for block, values in found.items() if values and set(values) == names}
    return sound, [_name(*block[:2]) for block in found if block not in sound]


def _read_block(path: Path, scenario: int, start: int, stop: int) -> "Values | None":
    try:
        content = (path / _name(scenario, start)).read_bytes()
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


def _count_unlike(stored: "Values", fresh: "Values") -> int:
    count = len(fresh["status"])
    if stored.keys() != fresh.keys():
        return count
    slack = dict.fromkeys(fresh, 1e-5)
    if "error" in fresh:
        # An estimate is accurate to a share of its spread, however near to the truth it falls.
        finite = fresh["error"][np.isfinite(fresh["error"])]
        slack["error"] = 1e-3 * np.abs(finite).mean() if len(finite) else 0.0
    alike = [np.isclose(stored[k][:count], fresh[k], 1e-4, slack[k], equal_nan=True) for k in fresh]
    return int(np.count_nonzero(~np.all(alike, 0)))


@functools.cache
def _software() -> str:
    """With a digest of the source, since a checkout changes while its installed version stays."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[2].rglob("[!.]*.py")):
        digest.update(source.read_bytes())
    versions = [f"{name} {version(name)}" for name in ("jaxpost", "jax", "numpy", "scipy")]
    return ", ".join([*versions, f"source {digest.hexdigest()[:12]}"])


def _refusal(path: Path, cause: str, fix: str = _ANOTHER) -> JaxpostError:
    return JaxpostError(f"The store {str(path)!r} {cause}. {fix}")


def _name(scenario: int, start: int) -> str:
    return f"block-{scenario:05d}-{start:09d}.npz"
