"""The `jaxpost` command. A subcommand imports JAX only once it runs, so `--help` is quick."""

import gc
import sys

import typer

from jaxpost.cli.bmom import bmom
from jaxpost.cli.demo import demo
from jaxpost.cli.design import design
from jaxpost.cli.fit import fit
from jaxpost.cli.groups import grouped
from jaxpost.cli.running import Command, StudyCommand, tell
from jaxpost.cli.streams import guard_streams
from jaxpost.errors import JaxpostError

app = typer.Typer(
    help="How much should earlier data count? Borrow from it, and see how much the answer moves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for function in (demo, grouped(fit), design, bmom):
    app.command(cls=StudyCommand if function is design else Command)(function)


def main() -> None:
    # Imports and tracing make millions of objects and little garbage.
    gc.set_threshold(1_000_000)
    try:
        guard_streams()
        app(prog_name="jaxpost")
    except JaxpostError as error:  # Even the help needs somewhere to go.
        tell(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # Collecting JAX's many objects would hold up the exit.
