"""Import a user's rules and families. Only a command line can ask for this, never a study file."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import Path

from jaxpost.errors import JaxpostError


def load(plugins: Iterable[str] | None) -> list[Path]:
    """Import each file or module. What it defines registers itself. Returns their files."""
    files = []
    for plugin in plugins or ():
        spec = _of_file(Path(plugin)) if plugin.endswith(".py") else _find(plugin)
        if spec is None:
            raise JaxpostError(
                f"--plugin {plugin}: there is no such file or module. Give a file that ends in "
                ".py, or the name of a module that Python can import."
            )
        # A mistake in the user's own code is left to its traceback, which says where it is.
        importlib.import_module(spec.name)
        if spec.has_location and spec.origin:
            files.append(Path(plugin if plugin.endswith(".py") else spec.origin))
    return files


def _of_file(path: Path) -> ModuleSpec | None:
    """It is imported by its name, so that it can be pickled and can import its neighbors."""
    if not path.is_file():
        return None
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    spec = None if "." in path.stem else _find(path.stem)
    if spec is None or Path(spec.origin or "").resolve() != path.resolve():
        raise JaxpostError(
            f"--plugin {path}: its name has a dot, or is that of another module. Rename the file."
        )
    return spec


def _find(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
