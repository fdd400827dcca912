"""Files as statistical packages export them."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from jaxpost.errors import JaxpostError
from jaxpost.tables.files import loading, read_table, split_studies
from jaxpost.tables.formula import encode

WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xpt": pyreadstat.write_xport,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path, **more: pyreadstat.write_sav(frame, path, compress=True, **more),
}


@pytest.fixture
def saved(tmp_path):
    def saved(suffix, columns, **options):
        WRITERS[suffix](pd.DataFrame(columns), str(path := tmp_path / f"data.{suffix}"), **options)
        return path

    return saved


@pytest.mark.parametrize("suffix", WRITERS)
def test_declared_text_is_categorical_and_numbers_are_not(saved, suffix):
    columns = {
        "y": [0.0, 1, 2.5, np.nan],
        "site": ["1001", "703", "007", "703"],
        "flag": ["Y", "", "", "Y"],
        "region": ["NA", "≥ µ", "NA", "EU"],
    }
    frame = read_table(saved(suffix, columns), ["y", "site"])
    np.testing.assert_array_equal(frame["y"], np.array(columns.pop("y")), strict=True)
    assert list(frame.index) == [1, 2, 3, 4]
    for name, cells in columns.items():
        assert (frame[name].dtype, frame[name].tolist()) == ("category", cells)
    _, (rows,) = encode("y ~ site", {"data": frame[:3]}, outcome="real")
    assert rows.x.tolist() == [[1, 0, 1], [1, 1, 0], [1, 0, 0]]


def test_parquet_keeps_its_nulls_its_order_of_levels_and_its_index(tmp_path):
    dose = pd.Categorical(["high", "low", "low"], ["low", "high"])
    frame = pd.DataFrame({"id": ["1", "2", "3"], "flag": ["Y", "", None], "dose": dose})
    frame.set_index("id").to_parquet(tmp_path / "data.pq")
    found = read_table(tmp_path / "data.pq", [])
    assert found["flag"].isna().tolist() == [False, False, True]
    assert list(found["dose"].cat.categories) == ["low", "high"]
    assert found["id"].dtype == "category"


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_labelled_codes_are_categories_unless_only_some_have_labels(saved, suffix):
    codes = pd.array([2, 1, None, 3], "Int32")
    labels = {
        "arm": {3: "High", 1: "Placebo", 2: "Low"},
        "site": {1: "Boston", 2: "Boston", 3: "Lyon"},
        "pain": {1: "none", 3: "worst"},
    }
    frame = read_table(
        saved(suffix, dict.fromkeys(labels, codes), variable_value_labels=labels), []
    )
    assert list(frame["arm"].cat.categories) == ["Placebo", "Low", "High"]
    assert frame["arm"].cat.codes.tolist() == [1, 0, -1, 2]
    assert frame["site"].dropna().tolist() == ["Boston (2)", "Boston (1)", "Lyon"]
    np.testing.assert_array_equal(frame["pain"], np.array([2, 1, np.nan, 3]), strict=True)


def test_codes_that_spss_declares_missing_are_missing(saved):
    columns, gaps = {"age": [50.0, 999], "sex": ["F", "U"]}, {"age": [999], "sex": ["U"]}
    frame = read_table(saved("sav", columns, missing_ranges=gaps), [])
    assert frame.isna().to_numpy().tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("text", ["µg/L", "Crohn’s", "Zürich", "37 °C"])
def test_a_transport_file_in_a_windows_encoding(saved, text, version):
    blank = "?" * len(text)
    columns = {"y": [0.0, 1.5], "unit": [blank, "mg"]}
    path = saved("xpt", columns, column_labels=[blank, None], file_format_version=version)
    path.write_bytes(path.read_bytes().replace(blank.encode(), text.encode("cp1252")))
    assert read_table(path, ["y"]).to_dict("list") == columns | {"unit": [text, "mg"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-100], "cut short"),
        (lambda content: content + content[240:], "holds 2 data sets"),
        (lambda content: content.replace(b"????", "薬剤".encode("cp932")), "'arm' is not in UTF-8"),
    ],
)
def test_a_transport_file_that_would_be_misread_is_refused(saved, change, message):
    path = saved("xpt", {"y": np.arange(50.0), "arm": "????"})
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(JaxpostError, match=message):
        read_table(path, ["y"])


def test_declared_labels_that_spell_one_number_are_two_studies(saved):
    frame = read_table(saved("parquet", {"trial": ["1.1", "1.10", "1.2"]}), [])
    history, current = split_studies(frame, "trial", "1.10")
    assert ([label for label, _ in history], list(current.index)) == (["1.1", "1.2"], [2])


@pytest.mark.parametrize("mark", [",", ";"])
def test_a_bare_na_among_quoted_text_is_missing(tmp_path, mark):
    text = '"","y","resp","region"\n"1",1,"CR","NA"\n"2",NA,NA,"EU"\n"3",3,"PD",NA\n'
    (path := tmp_path / "r.csv").write_text(text.replace(",", mark))
    frame = read_table(path, ["y", "resp", "region"])
    cells = frame.astype(object).to_numpy(na_value=0).tolist()
    assert cells == [[1, "CR", "NA"], [0, 0, "EU"], [3, "PD", 0]]
    assert list(frame["region"].cat.categories) == ["EU", "NA"]
    with pytest.raises(JaxpostError, match=r"row 3.*missing"):
        encode("I(resp == 'CR') ~ 1", {"data": frame}, outcome="binary")


def test_a_missing_flag_is_not_a_blank_one(tmp_path):
    (path := tmp_path / "r.csv").write_text('"id","FL"\n1,"Y"\n2,NA\n3,""\n')
    with pytest.raises(JaxpostError, match=r"row 3.*missing"):
        encode("FL ~ 1", {"data": read_table(path, ["FL"])}, outcome="binary")


@pytest.mark.parametrize("text", ['FL\nY\n""\nY\n', "FL,OTHER\nY,\n,Y\n,\n"])
def test_subjects_whose_every_flag_is_blank_are_not_dropped(tmp_path, text):
    (path := tmp_path / "flags.csv").write_text(text)
    with pytest.raises(JaxpostError, match="all Y or blank"):
        read_table(path, ["FL"])


def test_gzipped_text(tmp_path):
    packed = gzip.compress("y;site\n0,5;Zürich\n".encode("cp1252"))
    (path := tmp_path / "data.CSV.GZ").write_bytes(packed)
    assert read_table(path, ["y"]).to_numpy().tolist() == [[0.5, "Zürich"]]
    for content in (packed[:-9], packed[:10] + b"\xff" + packed[11:], b"y\n1\n"):
        path.write_bytes(content)
        with pytest.raises(JaxpostError, match="damaged"):
            read_table(path, ["y"])


def test_the_size_limit_holds_after_decompression(tmp_path, saved, monkeypatch):
    (zipped := tmp_path / "data.csv.gz").write_bytes(gzip.compress(b"y\n" + b"1\n" * 3000))
    paths = [zipped, saved("parquet", {"y": [True] * 6000}), saved("zsav", {"y": np.ones(1000)})]
    monkeypatch.setattr(loading, "MAX_BYTES", 5000)
    for path in paths:
        with pytest.raises(JaxpostError, match="too large once it is decompressed"):
            read_table(path, ["y"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("adsl.RDS", "R data files are not read"),
        ("adsl.json.gz", "JSON files are not read"),
        ("adsl.csv.zip", "ZIP archives"),
        ("adsl.xpt.gz", "Unpack the .xpt file"),
        ("adsl.dta", "damaged"),
        ("adsl.sav", "damaged"),
    ],
)
def test_a_refusal_names_the_format(tmp_path, name, message):
    (tmp_path / name).write_text("y\n1\n")
    with pytest.raises(JaxpostError, match=message):
        read_table(tmp_path / name, ["y"])
