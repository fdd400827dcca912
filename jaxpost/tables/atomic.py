"""Replace a file whole or not at all."""

import os
from pathlib import Path


def replace_whole(target: Path, data: bytes, draft: Path) -> None:
    """Write a new draft on the same file system, and rename it once it is on the disk."""
    with draft.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if target.exists():
        draft.chmod(target.stat().st_mode)
    draft.replace(target)
