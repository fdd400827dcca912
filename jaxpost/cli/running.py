"""What every subcommand shares: progress, and a user's mistakes."""

import collections
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from jaxpost.cli import wording
from jaxpost.errors import JaxpostError
from jaxpost.report.section import printable


class Command(TyperCommand):
    """Refuses an option given twice, and ends a `JaxpostError` in a message and a status of 1."""

    # The type of a context is Click's or Typer's private copy of it, by Typer's version.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option, count in collections.Counter(given).items():
            if count > 1 and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {count} times. Give it once.")
        return rest

    def invoke(self, ctx: Any) -> object:
        try:
            return super().invoke(ctx)
        except JaxpostError as error:
            tell(f"Error: {self.reword(str(error), ctx.params)}")
            raise typer.Exit(1) from None

    def reword(self, message: str, names: Collection[str]) -> str:
        return wording.with_options(message, names)


class StudyCommand(Command):
    """A command whose settings are in a study file."""

    def reword(self, message: str, names: Collection[str]) -> str:
        return wording.with_keys(message)


@contextlib.contextmanager
def located(where: object) -> Iterator[None]:
    """Begin the message of any mistake with the file, the table or the option that holds it."""
    try:
        yield
    except JaxpostError as error:
        raise JaxpostError(f"{where}: {error}") from None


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
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(message)
        yield lambda text: display.update(task, description=text)
