"""Labels keep their meaning, and whatever is done to them is stated."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxpost as jp
from jaxpost.errors import JaxpostError
from jaxpost.tables.formula import encode


def code(formula, *columns, name="g", outcome="real", **options):
    """One study for each column, or without it for None. Gives all their rows together."""
    studies = {
        f"study {k}": {"y": [1.0]} if cells is None else {"y": np.ones(len(cells)), name: cells}
        for k, cells in enumerate(columns)
    }
    coding, rows = encode(formula, studies, outcome=outcome, **options)
    return coding, type(rows[0])(*map(np.concatenate, zip(*rows, strict=True)))


def levels(*columns, term="g", **options):
    names = code(f"y ~ 0 + {term}", *columns, **options)[0].names
    return [name.rpartition("[")[2][:-1] for name in names]


def test_the_control_value_gives_the_effect_its_sign():
    current = {"y": [1.0, 3, 3, 5], "arm": [1, 1, 2, 2]}
    model = jp.models.Regression("y ~ arm", sigma=1.0, control={"arm": 2})
    fit = jp.borrow(model, {"y": [3.0, 5]}, current, jp.rules.Fixed(0.5))
    assert fit.names == ("Intercept", "arm[T.1]")
    assert np.asarray(fit.posterior.mean) == pytest.approx([4, -2])


@pytest.mark.parametrize(
    ("term", "cells", "control", "x"),
    [
        ("arm", [1, 2], "2", [[1], [0], [0]]),
        ("arm", [1, 2], 1, [[0], [1], [0]]),
        ("arm", [0, 1], 1, [[1], [0], [0]]),
        ("arm", [-1, 1], -1, [[0], [1], [0]]),
        ("arm", [True, False], True, [[0], [1], [0]]),
        ("arm", [1, 1], "2", [[1], [1], [0]]),
        ("arm", [1, 2, 3], 3, [[1, 0], [0, 1], [0, 0], [0, 0]]),
        ("arm", [10, 20], "0", [[10], [20], [0]]),
        ("arm", [b"A", b"B"], "B", [[1], [0], [0]]),
        ("arm", pd.Categorical(["A", "B"]), "b", [[1], [0], [0]]),
        ("factor(arm, levels=c('A', 'B'))", ["A", "B"], "B", [[1], [0], [0]]),
        ("factor(arm, c(1, 2), c('new', 'old'))", [1, 2], 2, [[1], [0], [0]]),
        ("C(arm, contr.treatment, levels=[1, 2])", [1, 2], 2, [[1], [0], [0]]),
    ],
)
def test_the_control_value_is_the_reference(term, cells, control, x):
    coding, rows = code(f"y ~ {term}", cells, None, name="arm", control={"arm": control})
    assert rows.x[:, 1:].tolist() == x
    assert coding.matrix({"arm": cells[:1]})[0][:, 1:].tolist() == x[:1]


def test_a_control_value_that_leaves_a_question():
    with pytest.raises(JaxpostError, match=r"C\(g\).*I\(g - 5\)"):
        code("y ~ g", [5, 10, 20], control={"g": 5})
    with pytest.raises(JaxpostError, match="control value 3 is not in 'g'"):
        code("y ~ g", [1, 2], control={"g": 3})


def test_a_files_sorted_text_declares_no_reference():
    frame = pd.DataFrame({"y": [1, 2], "TRT01P": pd.Categorical(["Drug", "Placebo"])})
    coding = encode("y ~ TRT01P", {"file": frame.rename_axis("row")}, outcome="real")[0]
    assert coding.names[1] == "TRT01P[T.Drug]"


@pytest.mark.parametrize(
    "cells", [["AA", "Aa", "aa"], ["B/B", "B/b"], ["A", "a"], ["AaBb", "aabb"]]
)
def test_genotypes_stay_apart(cells):
    coding, rows = code("y ~ 0 + g", cells, cells[::-1])
    assert coding.names == tuple(f"g[{cell}]" for cell in cells)
    assert coding.matrix({"g": cells[-1:]})[0].tolist() == rows.x[[len(cells) - 1]].tolist()
    assert code(f"y ~ I(g == '{cells[1]}')", cells)[1].x[:, 1].sum() == 1
    assert code("y ~ g", cells, control={"g": cells[1]})[1].x[1, 1:].sum() == 0


@pytest.mark.parametrize(
    "columns",
    [
        [["AA", "Aa", "aa", "unknown"]],
        [["AA", "aa", "BB"]],
        [["AA"], ["aa"]],
        [["mM", "MM", "nM"]],
        [["CDe", "cDE", "ce"]],
        [pd.Categorical(["01", "1", "2"])],
        [pd.Categorical(["1.1", "1.10"])],
    ],
)
def test_spellings_that_may_differ_are_asked_about_until_listed(columns):
    with pytest.raises(JaxpostError, match=r"has the spellings .*levels=c\("):
        code("y ~ g", *columns)
    listed = [cell for column in columns for cell in column]
    assert levels(*columns, term=f"factor(g, levels={listed})") == listed


@pytest.mark.parametrize(
    ("columns", "found", "stated"),
    [
        ([["Placebo", "PLACEBO", "Placebo"]], ["Placebo"], "'Placebo' and 'PLACEBO' as 'Placebo'"),
        ([["M", "F"], ["m", "F"]], ["F", "M"], "'M' and 'm' as 'M'"),
        ([["I", "II"], ["ii"]], ["I", "II"], "'II' and 'ii' as 'II'"),
        ([["drug", "drug. "]], ["drug"], "'drug' and 'drug. ' as 'drug'"),
        ([["Y", "N"], ["Yes", "No"]], ["N", "Y"], "'N' and 'No' as 'N'; 'Y' and 'Yes' as 'Y'"),
        ([[b"Placebo", b"5 \xb5g x"], ["Placebo"]], ["5 µg x", "Placebo"], "b'Placebo' and 'Pl"),
        ([[r"b'\xb5g'"], ["µg"]], ["µg"], "\"b'"),
        ([np.array([b"a", b"b"]), ["a"]], ["a", "b"], "b'a' and 'a' as 'a'"),
        ([pd.Categorical(["01", "02"]), [1]], ["01", "02"], "'01' and '1' as '01'"),
    ],
)
def test_merging_is_stated(columns, found, stated):
    assert levels(*columns) == found
    assert f"In g, spellings are merged: {stated}" in code("y ~ g", *columns)[0].assumptions[-1]


@pytest.mark.parametrize(
    "column", [list, pd.Categorical, pd.Series, pl.Series, lambda x: np.array(x, "S")]
)
def test_codes_in_text_are_categories(column):
    sites = column(["703", "701", "801"])
    assert levels(sites) == levels(sites, [701.0]) == ["701", "703", "801"]
    assert code("y ~ 0 + as.numeric(g)", sites)[1].x.tolist() == [[703], [701], [801]]
    assert code("y ~ I(g == 701)", sites)[1].x[:, 1].tolist() == [0, 1, 0]
    assert code("g ~ 1", sites)[1].y.tolist() == [703, 701, 801]
    assert code("y ~ g", sites)[0].matrix({"g": [703]})[0].tolist() == [[1, 1, 0]]


def test_words_in_one_study_and_codes_in_another():
    with pytest.raises(JaxpostError, match="'F' in column 'g' is not a plain number"):
        code("y ~ g", pd.Categorical(["F", "M"]), [1, 2])
    assert levels(pd.Categorical(["N", "Y", "N", "Y"]), [0, 1]) == ["N", "Y"]


def test_other_text_that_spells_numbers():
    with pytest.raises(JaxpostError, match=r"as.numeric\(g\) for a slope, or C\(g\)"):
        code("y ~ g", ["250.1", "410.9"])
    assert levels(pd.Categorical(["250.1", "410.9", "None"])) == ["250.1", "410.9", "None"]
    assert levels(["INF", "SUP"]) == ["INF", "SUP"]
    assert code("y ~ 0 + g", ["1", ".", "3"], dropna=True)[1].x.tolist() == [[1], [3]]
    assert code("y ~ 0 + g", [1, 2])[0].matrix({"g": ["7"]})[0].tolist() == [[7]]
    with pytest.raises(JaxpostError, match="not a plain number"):
        code("y ~ g", pd.to_timedelta([1, 2], "D"))


@pytest.mark.parametrize("dropna", [False, True])
@pytest.mark.parametrize(
    "cells", [["Y", ""], ["Y", None], ["Y", np.nan], [b"Y", b" "], pd.Categorical(["Y", ""])]
)
def test_a_flag_is_y_against_blank(cells, dropna):
    for term in ("g", "I(g == 'Y')", "I(g != 'N')", "I(g != '')", "I(2 * g - g)"):
        coding, rows = code(f"y ~ {term}", cells, [np.nan], dropna=dropna)
        assert rows.x[:, 1].tolist() == [1, 0, 0]
        assert coding.matrix({"g": [np.nan]})[0].tolist() == [[1, 0]]
    for response in ("g", "I(g == 'Y')"):
        coding, rows = code(f"{response} ~ 1", cells, outcome="binary", dropna=dropna)
        assert rows.y.tolist() == [1, 0]
        assert coding.rows({"g": [""]}).y.tolist() == [0]
        assert "a blank is read as 'N'" in coding.assumptions[-1]


def test_a_treatment_flag_with_a_history_of_controls():
    assert code("y ~ trt", ["Y", ""], None, name="trt")[1].x[:, 1].tolist() == [1, 0, 0]


def test_blanks_beside_a_written_no():
    with pytest.raises(JaxpostError, match="row 2: 'g' is missing"):
        code("y ~ g", ["Y", "N", ""])
    with pytest.raises(JaxpostError, match="row 2: 'g' is missing"):
        code("y ~ g", ["Y", "", "NA"])
    with pytest.raises(JaxpostError, match=r"study 0: .*may be no or missing"):
        code("y ~ g", ["Y", ""], ["Y", "N"], dropna=True)
    with pytest.raises(JaxpostError, match="new data, row 1: 'g' is missing"):
        code("y ~ g", ["Y", "N"])[0].matrix({"g": ["Y", ""]})
    rows = code("y ~ DTHFL", ["Y", ""], ["Y", "N"], name="DTHFL")[1]
    assert rows.x[:, 1].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("formula", "marker", "options"),
    [
        ("I(g == 'CR') ~ 1", "NA", {"outcome": "binary"}),
        ("I(g %in% c('CR', 'PR')) ~ 1", "#N/A", {"outcome": "binary"}),
        ("g ~ 1", "NA", {"outcome": "binary", "event": "CR"}),
        ("y ~ I(g != 'CR')", ".", {}),
        ("y ~ g", "NA", {}),
    ],
)
def test_na_among_labels_is_missing(formula, marker, options):
    cells = ["CR", marker, "PD"]
    with pytest.raises(JaxpostError, match=r"row 1: 'g' is missing.*is a label, list it"):
        code(formula, cells, **options)
    coding, rows = code(formula, cells, dropna=True, **options)
    assert len(rows.y) == 2
    assert f"In g, {marker!r} is taken as missing." in coding.assumptions


def test_na_is_a_label_where_that_is_said():
    assert levels(pd.Categorical(["CR", "NA"])) == ["CR", "NA"]
    assert levels(["CR", "NA"], term="factor(g, levels=c('NA', 'CR'))") == ["NA", "CR"]
    assert code("y ~ I(g == 'NA')", ["CR", "NA"])[1].x[:, 1].tolist() == [0, 1]
    assert code("y ~ g", ["EU", "NA"])[0].matrix({"g": ["NA"]})[0].tolist() == [[1, 1]]
    assert code("y ~ I(g == 'mild')", ["None", "mild"])[1].x[:, 1].tolist() == [0, 1]


def test_two_columns_of_labels_are_compared_by_label():
    table = {"y": [1, 2, 3], "planned": ["A", "B", "B"], "actual": ["b", "b", "c"]}
    rows = encode("y ~ I(planned == actual)", {"current": table}, outcome="real")[1][0]
    assert rows.x[:, 1].tolist() == [0, 1, 0]


def test_a_misspelt_label_in_a_set_is_refused():
    with pytest.raises(JaxpostError, match="Did you mean 'Severe'"):
        code("y ~ I(g %in% c('mild', 'sever'))", ["Mild", "Severe", "Fatal"])


def test_a_null_beside_blanks_in_a_declared_flag_is_missing():
    table = pd.DataFrame({"RESPFL": pd.Categorical(["Y", "", None, "Y", ""])})
    _, (rows,) = encode("RESPFL ~ 1", {"current": table}, outcome="binary", dropna=True)
    assert rows.y.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("formula", "current", "historical"),
    [
        ("I(x == 2) ~ 1", [1, 2, 1], [0, 1, 1]),
        ("I(x == 'Dead') ~ 1", ["Dead", "Alive", "Alive"], ["Died", "Alive", "Died"]),
        ("I(x %in% c('CR', 'PR')) ~ 1", ["CR", "PR", "PD"], ["Complete", "PD", "PD"]),
        ("y ~ I(x == 'drug')", ["drug", "none", "drug"], [0, 1, 1]),
        ("y ~ arm", ["Placebo", "AZT", "AZT"], ["Control"] * 3),
        ("y ~ x", ["Male", "Female", "Male"], ["M", "F", "F"]),
    ],
)
def test_studies_that_code_a_column_differently_are_refused(formula, current, historical):
    new, old = ({"x": x, "arm": x, "y": [0, 1, 1]} for x in (current, historical))
    with pytest.raises(JaxpostError, match="Code the studies alike"):
        encode(formula, {"current": new, "historical": old}, outcome="binary")


@pytest.mark.parametrize(
    ("formula", "current", "historical", "column"),
    [
        ("y ~ I(arm == 'drug')", ["drug", "placebo", "drug"], ["control"] * 3, [0, 0, 0]),
        ("y ~ I(x == 'A')", ["A", "B", "A"], ["C", "D", "C"], [0, 0, 0]),
        ("y ~ arm", ["low", "high", "low"], ["placebo"] * 3, [0, 0, 0]),
    ],
)
def test_studies_may_really_differ(formula, current, historical, column):
    new, old = ({"x": x, "arm": x, "y": [0, 1, 1]} for x in (current, historical))
    rows = encode(formula, {"current": new, "historical": old}, outcome="binary")[1]
    assert rows[1].x[:, 1].tolist() == column


def test_three_arms_from_zero_are_categories():
    table = {"arm": [0, 1, 2, 0], "y": [0.0, 2, 0, 1]}
    coding, _ = encode("y ~ arm", {"current": table}, outcome="real", control={"arm": 0})
    assert coding.names == ("Intercept", "arm[T.1]", "arm[T.2]")


def test_a_float32_is_the_decimal_that_it_stands_for():
    table = pd.DataFrame({"hb": [6.4, 7.1, 0, 8], "y": [1, 2, 3, 4]}, dtype="float32")
    _, (rows,) = encode("y ~ I(hb >= 7.1) + I(hb > 6.4)", {"current": table}, outcome="real")
    assert rows.x[:, 1:].T.tolist() == [[0, 1, 0, 1]] * 2
