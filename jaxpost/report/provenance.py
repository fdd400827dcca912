"""What a reviewer needs in order to run an analysis again."""

import hashlib
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from jaxpost.report.section import Section

_PACKAGES = ("jaxpost", "jax", "jaxlib", "numpy", "scipy", "pandas", "formulaic")


def provenance(command: str | None = None, inputs: Iterable[Path] = ()) -> Section:
    """The versions, each input file's checksum, and the command."""
    checksums = {str(path): _checksum(path) for path in inputs}
    table = {"file": list(checksums), "SHA-256": list(checksums.values())} if checksums else None
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return Section("To reproduce", table, [f"{versions}; {system}."], command=command)


def _checksum(path: Path) -> str:
    if not path.is_file():
        return "none: a pipe cannot be read twice"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
