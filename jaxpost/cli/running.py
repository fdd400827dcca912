"""What every subcommand shares: progress, and a user's mistakes."""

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
    """Turn a `JaxpostError` into a message and an exit status of 1."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> None:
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
