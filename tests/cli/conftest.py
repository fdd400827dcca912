import shlex
import sys
from typing import NamedTuple

import pytest

from jaxpost.cli import app


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def jaxpost(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jaxpost", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            app(prog_name="jaxpost")
        return Run(stopped.value.code, *capsys.readouterr())

    return run
