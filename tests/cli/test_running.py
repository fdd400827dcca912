"""Help and the demo."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["", "fit", "design", "bmom"])
def test_help_loads_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "jaxpost", *command.split(), "--help"]
    run = subprocess.run(line, capture_output=True, text=True, check=True)
    assert run.stdout.startswith(f"Usage: jaxpost {command}")
    assert not re.search(r"\| +(jax|numpy|pandas|matplotlib)$", run.stderr, re.MULTILINE)


def test_the_demo(jaxpost):
    status, out, err = jaxpost("demo")
    assert (status, err, out.count("11 of 10,000 radii")) == (0, "", 2)
    rows = [line.split() for line in out.splitlines() if re.match(r"\d\.\d{4} ", line)]
    assert [rows[k][3] for k in (0, 10, 11, 21)] == ["0.0", "16.0", "0.0", "19.0"]
    assert "nan" not in out and "–" not in out
