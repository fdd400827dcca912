"""A directory of finished blocks, from which a simulation resumes. See `docs/design.md`."""

import functools
import hashlib
import io
import itertools
import json
import os
import re
import uuid
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from jaxpost.design.simulation.jobs import Job
from jaxpost.design.simulation.results import Records
from jaxpost.design.simulation.stored import (
    ANOTHER,
    FORMAT,
    MANIFEST,
    VERSION,
    Manifest,
    Span,
    block_file,
    read_blocks,
    read_study,
    refusal,
)
from jaxpost.design.simulation.subjects import WithRows
from jaxpost.runtime.module import Module
from jaxpost.runtime.staging import Staged
from jaxpost.tables.atomic import replace_whole

_PARTIAL, _LOAD = ".partial", "Python's `jaxpost.design.load`"
# Rounding can tip a rare trial over a threshold, or on to finer nodes.
_REPEATED, _ONE_IN = 2000, 1000


class Store:
    """One that is refused, or that is finished, is left as it is."""

    def __init__(
        self, path: str | os.PathLike[str], jobs: np.ndarray, trials: int, seed: int, block: int
    ) -> None:
        self.path = Path(path)
        study: Manifest = {
            "format": FORMAT,
            "version": VERSION,
            "scenarios": list(jobs.shape),
            "trials": trials,
            "seed": seed,
            "fingerprint": fingerprint(jobs.flat),
            "block": block,
            "software": _software(),
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if all(entry.suffix == _PARTIAL for entry in self.path.iterdir()):
                self._describe(study)
            found = read_study(self.path, ANOTHER)
            self.block: int = found["block"]
            different = [
                name
                for name in study
                if name not in ("block", "software") and found.get(name) != study.get(name)
            ]
            foreign = found.get("software") != _software()
            if different and not (foreign and different == ["fingerprint"]):
                what = different[0].replace("fingerprint", "design, data or true values")
                raise refusal(
                    self.path,
                    f"holds a different study (other {what})",
                    f"Give another directory, or read this one with {_LOAD}.",
                )
            self._sound, _ = read_blocks(self.path, found)
            if _has_extensions(jobs.flat[0]) and not self._repeats(jobs, seed, list(self._sound)):
                raise refusal(
                    self.path,
                    "holds trials that this call does not repeat, as when the code of your own "
                    "rule, family or model has changed",
                    f"Give another directory, or read this one with {_LOAD}.",
                )
            if foreign:
                self._adopt(found, study, jobs)
        except OSError as error:
            raise refusal(self.path, f"cannot be used: {error.strerror}") from None

    def _adopt(self, found: Manifest, study: Manifest, jobs: np.ndarray) -> None:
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
            raise refusal(
                self.path,
                f"was written by other software ({found.get('software', 'an early jaxpost')}). It "
                f"holds {what} with trials that this software does not repeat"
                + ", and so cannot be finished here"
                * (not finished),
                f"Read its finished trials with {_LOAD}, or give another directory to start anew.",
            )
        # A scenario with no trials to check is about to be this call's, and this software's.
        if len({scenario for scenario, _, _ in blocks}) < jobs.size:
            self._describe(study | {"block": self.block})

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

    def take(self, block: Span) -> Records | None:
        """A finished block, once. A damaged one counts as unfinished, and so is computed again."""
        return self._sound.pop(block, None)

    def save(self, scenario: int, start: int, values: Records) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **values)  # type: ignore[arg-type]
        try:
            self._write(block_file(scenario, start), buffer.getvalue())
        except OSError as error:
            raise refusal(self.path, f"cannot be written: {error.strerror}") from None

    def _describe(self, manifest: Manifest) -> None:
        self._write(MANIFEST, json.dumps(manifest, indent=1).encode())

    def _write(self, name: str, content: bytes) -> None:
        replace_whole(self.path / name, content, self.path / f"{uuid.uuid4().hex}{_PARTIAL}")


def fingerprint(jobs: Iterable[Job]) -> str:
    """A digest of every setting and number that the results depend on."""
    digest = hashlib.sha256()
    for given in jobs:
        # Format 1 counts rows in sixteens. This only names the study: no trial is run that way.
        job = given.resized(lambda n: n + -n % 16) if isinstance(given, WithRows) else given
        leaves, structure = jax.tree.flatten(job)
        # A user's log density shows up as an address. Its program's own digest replaces that.
        digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", str(structure)).encode())
        staged = jax.tree.leaves(job, lambda x: isinstance(x, Staged))
        digest.update(repr([x.program.key for x in staged if isinstance(x, Staged)]).encode())
        for leaf in map(np.asarray, leaves):
            digest.update(repr(leaf.shape).encode() + leaf.astype("<f8").tobytes())
    return digest.hexdigest()


def _has_extensions(job: Job) -> bool:
    """Whether it runs a user's class, whose code no fingerprint covers."""
    kinds: set[type] = set()

    def note(node: object) -> bool:
        kinds.add(type(node))
        return False

    jax.tree.leaves(job, is_leaf=note)
    return any(issubclass(x, Module) and not x.__module__.startswith("jaxpost.") for x in kinds)


def _count_unlike(stored: Records, fresh: Records) -> int:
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
