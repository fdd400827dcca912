"""`jaxpost design`."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxpost.cli import options as o
from jaxpost.cli import plugins
from jaxpost.cli.running import check_outputs, command_line, progress
from jaxpost.errors import JaxpostError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CONNECT_SECONDS = 10

Study = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study.", show_default=False)]
Store = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Keep simulated blocks here, and resume from them."),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Simulate on this Dask scheduler's workers."),
]


def design(
    study: Study,
    json: o.Json = False,
    csv: o.Csv = None,
    report: o.Page = None,
    store: Store = None,
    scheduler: Scheduler = None,
    plugin: o.Plugins = None,
) -> None:
    """Plan a trial that borrows: power, type I error, calibration and sample size.

    \b
    The study file has these tables. docs/design.md lists their keys.
      needed:    [model] [trial] [truth]
      history:   [historical] [rule]
      steps:     [optimize] [calibrate] [sample_size] [drift] [compare] [simulate]
      assurance: [sampling_priors]

    \b
    Example:
      jaxpost design examples/hybrid_control.toml --report design.html
    """
    from jaxpost.cli import study_steps as steps
    from jaxpost.cli.study_file import read_study
    from jaxpost.report import design as shown
    from jaxpost.report.files import as_csv, as_json, write

    code = plugins.load(plugin)
    given = read_study(study)
    check_outputs([csv, report], inputs := [*given.inputs, *code])
    steps.check(given)
    if (store or scheduler) and not steps.simulates(given):
        raise JaxpostError("--store and --scheduler are for simulations. Add a [simulate] table.")
    with _workers(scheduler, [x for x in plugin or () if x.endswith(".py")]) as executor:
        with progress("Computing") as say:
            trial, tables = steps.exact_steps(given, say)
        if steps.simulates(given):
            tables |= steps.simulation_step(given, trial, store=store, executor=executor)
    outputs = {csv: as_csv(shown.long_form(tables))} if csv else {}
    if report:
        from jaxpost.report.page import page
        from jaxpost.report.provenance import provenance

        origin = provenance(command_line(), inputs)
        outputs[report] = page(given.title, [*shown.sections(tables), origin])
    for path, content in outputs.items():
        write(path, content)
    if json:
        print(as_json({name: table.to_dict("records") for name, table in tables.items()}))
    else:
        from jaxpost.report.terminal import show

        show(shown.sections(tables))


@contextlib.contextmanager
def _workers(address: str | None, files: Iterable[str]) -> Iterator["Executor | None"]:
    """Dask's workers, which are sent the plugins that are not installed."""
    if not address:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise JaxpostError("--scheduler needs Dask: pip install 'jaxpost[dask]'.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise JaxpostError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        for file in files:
            client.upload_file(file)
        yield client.get_executor()
