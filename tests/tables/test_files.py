import sys

import pandas as pd
import pyreadstat
import pytest

from jaxpost.errors import JaxpostError
from jaxpost.tables.files import read_table, split_studies
from jaxpost.tables.files.loading import MAX_BYTES
from jaxpost.tables.formula import encode

CLEAN = "y,dose,site\n1,0.5,Zürich\n0,1250.25,São Paulo\n0,-3,None\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(
    {"y": [1.0, 0, 0], "dose": [0.5, 1250.25, -3], "site": ["Zürich", "São Paulo", "None"]}
)
COLUMNS = list(FRAME)


@pytest.fixture
def read(tmp_path):
    def read(content, columns=COLUMNS, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n,,,\n\n"),
        CLEAN.replace("1250.25", '"1,250.25"').replace("-", "−"),
        CLEAN.replace("y,dose", " Y , DOSE"),
        "Dose by site, every year\n\n" + CLEAN,
        "Results,,\n" + CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1250", "1.250"),
    ],
)
def test_spellings_of_one_table(read, content):
    assert read(content).to_numpy().tolist() == FRAME.to_numpy().tolist()


@pytest.mark.parametrize(
    ("content", "values"),
    [("response\n1.5\n2\n", [1.5, 2]), ("response\n1,5\n2,25\n", [1.5, 2.25]), ("response\n", [])],
)
def test_a_single_column(read, content, values):
    assert read(content, ["response", "absent"])["response"].tolist() == values


def test_an_ambiguous_mark_needs_evidence_or_the_option(read):
    with pytest.raises(JaxpostError, match=r"row 3: the mark in '1,234'.*--decimal"):
        read("y;dose\n1;2\n0;1,234\n")
    assert read("y;dose\n0;1,234\n", decimal=",")["dose"].tolist() == [1.234]
    assert read("y;dose\n0;1,234\n", decimal=".")["dose"].tolist() == [1234]
    assert read("y;dose;other\n0;1,234;0,5\n")["dose"].tolist() == [1.234]
    assert read("y,dose\n0,1.234\n")["dose"].tolist() == [1.234]


def test_later_errors_give_the_line_of_the_file(read):
    frame = read("Title\n\n" + CLEAN.replace("-3", "3x"))
    with pytest.raises(JaxpostError, match="data, row 6: '3x' in column 'dose'"):
        encode("y ~ dose", {"data": frame}, outcome="binary")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("yy,doses\n1,2\n", "Did you mean 'yy'"),
        (CLEAN + "1,2,5,Bern\n", "row 5 has 4 cell"),
        (CLEAN + "Source: registry\n", "row 5 has 1 cell"),
        ("id,y\n1,1\n2,3\nTotal,4\n", "row 4 starts with 'Total'"),
        ('y,dose,site\n1,2,"Bern\n0,3,Rome\n', "quote"),
        (bytes(range(256)), "not text"),
        (CLEAN.replace("None", "No\0ne"), "not text"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(JaxpostError, match=f"data.csv: .*{message}"):
        read(content)


def test_absent_oversized_and_damaged_files(tmp_path, monkeypatch):
    with pytest.raises(JaxpostError, match="No such file"):
        read_table(tmp_path / "absent.csv", COLUMNS)
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(JaxpostError, match="limit is 100 MB"):
        read_table(tmp_path / "large.csv", COLUMNS)
    for suffix in ("xlsx", "parquet", "sas7bdat", "xpt"):
        (path := tmp_path / f"data.{suffix}").write_text(CLEAN, "utf-8")
        with pytest.raises(JaxpostError, match="damaged"):
            read_table(path, COLUMNS)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(JaxpostError, match=r"jaxpost\[sas\]"):
        read_table(path, COLUMNS)


@pytest.mark.parametrize(
    ("suffix", "write", "first_row"),
    [
        ("parquet", lambda path: FRAME.to_parquet(path), 1),
        ("xpt", lambda path: pyreadstat.write_xport(FRAME, str(path)), 1),
        ("xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1), 4),
    ],
)
def test_other_formats(tmp_path, suffix, write, first_row):
    write(path := tmp_path / f"data.{suffix}")
    frame = read_table(path, COLUMNS)
    assert frame.to_dict("list") == FRAME.to_dict("list")
    assert frame.index[0] == first_row


def test_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"notes": ["y"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Old")
        FRAME[:1].assign(arm=1).to_excel(book, sheet_name="New")
    with pytest.raises(JaxpostError, match=r"'Old', 'New'.*--sheet"):
        read_table(path, COLUMNS)
    assert [len(read_table(path, COLUMNS, sheet=s)) for s in ("old", 3)] == [3, 1]


def test_split_studies():
    frame = pd.DataFrame({"Trial": ["B", "now", "A", "b ", "Now"], "year": [1.0, 2, 1, 1, 2]})
    history, current = split_studies(frame, "trial", "NOW")
    assert [(label, list(rows.index)) for label, rows in history] == [("B", [0, 3]), ("A", [2])]
    assert list(current.index) == [1, 4]
    assert split_studies(frame, "year", "2")[0][0][0] == "1"
    with pytest.raises(JaxpostError, match="Did you mean 'now'"):
        split_studies(frame, "trial", "noww")
    with pytest.raises(JaxpostError, match="row 1: 'trial' is empty"):
        split_studies(pd.DataFrame({"trial": ["a", None]}), "trial", "a")
