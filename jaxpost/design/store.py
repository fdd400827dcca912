"""A directory of finished blocks, from which a simulation resumes. See `docs/design.md`."""

import functools
import hashlib
import io
import json
import os
import re
import uuid
import zipfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpost.design.jobs import Job, Values
from jaxpost.errors import JaxpostError
from jaxpost.numerics.batching import take
from jaxpost.numerics.staging import Staged
from jaxpost.tables.atomic import replace_whole

FORMAT, VERSION = "jaxpost-simulation", 1
_MANIFEST, _PARTIAL = "study.json", ".partial"
# Rounding can tip a rare trial over a threshold, or on to finer nodes.
_REPEATED, _ONE_IN = 2000, 1000


class Store:
    """Opening one changes nothing unless the directory is new or empty."""

    def __init__(
        self, path: str | os.PathLike[str], jobs: np.ndarray, trials: int, seed: int, block: int
    ) -> None:
        self.path = Path(path)
        study = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": fingerprint(jobs.flat),
            "scenarios": list(jobs.shape),
            "trials": trials,
            "seed": seed,
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if all(entry.suffix == _PARTIAL for entry in self.path.iterdir()):
                manifest = study | {"block": block, "software": _software()}
                self._write(_MANIFEST, json.dumps(manifest, indent=1).encode())
            found = json.loads((self.path / _MANIFEST).read_bytes())
            different = [name for name in study if found[name] != study[name]]
            self.block: int = found["block"]
            if not (isinstance(self.block, int) and self.block > 0):
                raise ValueError
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise self._refusal("is not empty, and is no store of a simulation") from None
        except OSError as error:
            raise self._refusal(f"cannot be used: {error.strerror}") from None
        # A fingerprint holds roundings and paddings, and so only its own software can repeat it.
        foreign = different == ["fingerprint"] and found.get("software") != _software()
        if different and not (foreign and self._repeats(jobs, trials, seed)):
            what = {"fingerprint": "design, data or true values", "version": "format version"}
            raise self._refusal(
                f"holds a different study (other {what.get(different[0], different[0])})"
            )

    def _repeats(self, jobs: np.ndarray, trials: int, seed: int) -> bool:
        """Whether there are stored trials, and each scenario's first ones come out the same."""
        checked = False
        for scenario, job in enumerate(jobs.flat):
            count = unlike = 0
            for start in range(0, trials, self.block):
                stop = min(start + self.block, trials)
                if stored := self.load(scenario, start, stop):
                    some = min(stop - start, _REPEATED - count)
                    unlike += _count_unlike(
                        take(stored, slice(some)), job.run(seed, start, start + some)
                    )
                    count, checked = count + some, True
                if count == _REPEATED or unlike > _REPEATED // _ONE_IN:
                    break
            if unlike > count // _ONE_IN:
                return False
        return checked

    def load(self, scenario: int, start: int, stop: int) -> Values | None:
        """A finished block. A damaged one counts as unfinished, and so is computed again."""
        try:
            with zipfile.ZipFile(self.path / _name(scenario, start)) as archive:
                values = {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        io.BytesIO(archive.read(name))
                    )
                    for name in archive.namelist()
                }
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        whole = "status" in values and all(x.shape == (stop - start,) for x in values.values())
        return values if whole else None

    def save(self, scenario: int, start: int, values: Values) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **values)
        try:
            self._write(_name(scenario, start), buffer.getvalue())
        except OSError as error:
            raise self._refusal(f"cannot be written: {error.strerror}") from None

    def _write(self, name: str, content: bytes) -> None:
        replace_whole(self.path / name, content, self.path / f"{uuid.uuid4().hex}{_PARTIAL}")

    def _refusal(self, cause: str) -> JaxpostError:
        return JaxpostError(f"The store {str(self.path)!r} {cause}. Give another directory.")


def fingerprint(jobs: Iterable[Job]) -> str:
    """A digest of every setting and number that the results depend on."""
    digest = hashlib.sha256()
    for job in jobs:
        leaves, structure = jax.tree.flatten(job)
        # A user's log density shows up as an address. Its program's own digest replaces that.
        digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", str(structure)).encode())
        staged: Any = jax.tree.leaves(job, lambda x: isinstance(x, Staged))
        digest.update(repr([x.program.key for x in staged if isinstance(x, Staged)]).encode())
        for leaf in map(np.asarray, leaves):
            digest.update(repr(leaf.shape).encode() + leaf.astype("<f8").tobytes())
    return digest.hexdigest()


def _count_unlike(stored: Values, fresh: Values) -> int:
    if stored.keys() != fresh.keys():
        return len(fresh["status"])
    alike = [np.isclose(stored[name], fresh[name], 1e-4, 1e-5, equal_nan=True) for name in fresh]
    return int(np.count_nonzero(~np.all(alike, 0)))


@functools.cache
def _software() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("jaxpost", "jax", "numpy", "scipy"))


def _name(scenario: int, start: int) -> str:
    return f"block-{scenario:05d}-{start:09d}.npz"
