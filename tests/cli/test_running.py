"""What the commands share: help, repeated options, standard streams and wording."""

import os
import re
import subprocess
import sys

import pytest
import typer

from jaxpost.cli import app, wording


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


SINGLE = [
    (name, option.opts[0], "" if option.is_flag else " 1")
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if option.param_type_name == "option" and not option.multiple
]


@pytest.mark.parametrize(("command", "option", "value"), SINGLE)
def test_a_single_option_given_twice_is_refused(jaxpost, command, option, value):
    needed = "--formula y~x" * (command == "bmom" and option != "--formula")
    again = option + value.replace(" ", "=")
    status, out, err = jaxpost(f"{command} {option}{value} data {needed} {again}")
    assert (status, out) == (2, "")
    assert f"{option} is given 2 times" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It needs a full device.")
@pytest.mark.parametrize(
    ("line", "redirection", "message"),
    [
        ("--help", ">&-", "is closed"),
        ("fit --help", ">/dev/full", "No space left"),
        ("--help", "", "Broken pipe"),
        ("bmom data.csv --formula y~1", "", "Broken pipe"),
        ("bmom data.csv --formula y~1 --json", ">/dev/full", "No space left"),
    ],
)
def test_output_with_nowhere_to_go_is_a_one_line_error(tmp_path, line, redirection, message):
    (tmp_path / "data.csv").write_text("y\n1\n2\n4\n8\n9\n")
    line = line.replace("data.csv", f"'{tmp_path}/data.csv'")
    unread, pipe = os.pipe()
    os.close(unread)
    shell = ["sh", "-c", f'"$0" -m jaxpost {line} {redirection}', sys.executable]
    run = subprocess.run(shell, stdout=pipe, stderr=subprocess.PIPE, text=True)
    os.close(pipe)
    assert run.returncode == 1
    assert re.fullmatch(f"Error: Standard output [^\n]*{message}[^\n]*\n", run.stderr)


@pytest.mark.parametrize(
    ("message", "option", "key"),
    [
        ("Use dropna=True (--dropna).", "Use --dropna.", "Use `dropna = true`."),
        ('Use prior="weak", or', "Use --prior weak, or", 'Use `prior = "weak"`, or'),
        ("give event=2 (--event 2).", "give --event 2.", "give `event = 2`."),
        ("Give `vague=`.", "Give --vague.", "Give `vague`."),
        ("A `precision_prior`;", "A --precision-prior;", "A `precision_prior`;"),
        ("control={'arm': 2}", "--control arm=2", "`control = {'arm' = 2}`"),
        *(
            (same,) * 3
            for same in (
                "The rule's 'my prior= x' is unknown.",
                "Surv(time, event=died) in prior=1/data.csv",
                "Use `log_odds`.",
            )
        ),
    ],
)
def test_advice_is_spelt_as_it_would_be_typed(message, option, key):
    names = {"dropna", "prior", "vague", "precision_prior", "control", "event"}
    assert (wording.with_options(message, names), wording.with_keys(message)) == (option, key)
