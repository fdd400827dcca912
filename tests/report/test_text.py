"""Numbers keep their digits, text stays text, and files are whole."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from jaxpost import JaxpostError
from jaxpost.report import files, page, terminal
from jaxpost.report.section import Section, chance, measured, number
from jaxpost.report.tables import lower_bound


def test_numbers_show_the_digits_that_matter():
    assert measured(1000000.4567, 0.02) == "1000000.4567"
    assert measured(-0.0001, 3.0) == "0.00"
    assert measured(1.23456e-9, 1e-11) == "1.23456e-09"
    assert [number(x) for x in (123456.0, np.inf, np.nan)] == ["123456", "∞", "–"]
    assert [chance(p) for p in (0.99999, 0.5, 1e-9)] == ["> 0.9999", "0.5000", "< 0.0001"]
    assert [lower_bound(p) for p in (0.97499, 1.0, None)] == ["0.9749", "0.9999", "–"]


def test_a_narrow_terminal_cuts_nothing_off(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    table = {f"heading {k}": [f"1234567.{k}"] for k in range(12)}
    assert terminal.as_text([Section("Wide", table)]).splitlines()[-1].split() == [
        cells[0] for cells in table.values()
    ]


def test_markup_and_control_characters_stay_text():
    text = "[red]<b>:smile:\x1b[2J"
    sections = [Section(text, {text: [text]}, [text])]
    assert terminal.as_text(sections).count(r"[red]<b>:smile:\x1b[2J") == 4
    assert page.page(text, sections).count(r"[red]&lt;b&gt;:smile:\x1b[2J") == 6


def test_a_spreadsheet_runs_no_exported_cell():
    frame = pd.DataFrame({"=a": ["=1+1", " @x", "-b", "plain"], "n": [-1.5, 0, 1, 2]})
    expected = ["'=a,n", "'=1+1,-1.5", "' @x,0.0", "'-b,1.0", "plain,2.0"]
    assert files.as_csv(frame).splitlines() == expected


def test_json_is_strict():
    value = {"a": np.array([np.nan, 1.0]), "b": (np.float64(np.inf), np.bool_(True))}
    assert json.loads(files.as_json(value)) == {"a": [None, 1.0], "b": [None, True]}


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    files.write(path := tmp_path / "out.csv", "whole")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(JaxpostError, match="cannot be written"):
        files.write(path, "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "whole")
