"""What every subcommand shares: the compilation cache, progress, and a user's mistakes."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from jaxpost.errors import JaxpostError
from jaxpost.report.section import printable


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Run with the cache, and turn a `JaxpostError` into a message and an exit status of 1."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> None:
        use_private_cache()
        try:
            function(*args, **kwargs)
        except JaxpostError as error:
            tell(f"Error: {error}")
            raise typer.Exit(1) from None

    return run


def command_line() -> str:
    """The running command, quoted for a shell."""
    return shlex.join(["jaxpost", *sys.argv[1:]])


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, a file that cannot be made or that would replace another."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            raise JaxpostError(f"{path}: give the name of a file, in a folder that exists.")
        if path.resolve() in taken:
            raise JaxpostError(f"{path}: is an input or another output. Choose a new name.")
        taken.add(path.resolve())


def tell(message: str) -> None:
    """Say something on stderr, which leaves stdout to the results."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


@contextlib.contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner and a clock on a terminal's stderr. Call the result to change the message."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as display:
        task = display.add_task(message)
        yield lambda text: display.update(task, description=text)


def use_private_cache() -> None:
    """Keep compiled programs between runs, unless the user has set up JAX's cache."""
    import jax
    import platformdirs

    from jaxpost.cli.shelf import Shelf
    from jaxpost.numerics.program import Program

    config = jax.config
    if config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache:
        return
    folder = platformdirs.user_cache_path("jaxpost")
    with contextlib.suppress(OSError):  # A read-only home only makes later runs slower.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            tell(f"Not using the cache {folder}, which others can reach. Delete it to start anew.")
            return
        Program.fetch = Shelf(folder)


def _is_private(folder: Path) -> bool:
    """A cache holds code that gets run. Windows keeps a user's own folders private by itself."""
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
