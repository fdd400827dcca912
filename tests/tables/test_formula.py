import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxpost.errors import JaxpostError
from jaxpost.tables.formula import columns_of, encode

TABLE = {"y": [1.0, 0, 1, 0], "x": [1.0, 2, 4, 8], "g": ["a", "b", "a", "c"], "n": [3, 2, 1, 5]}


def code(formula, current=TABLE, history=None, outcome="real", **options):
    studies = {"current": current} | ({} if history is None else {"history": history})
    coding, rows = encode(formula, studies, outcome=outcome, **options)
    return coding, *rows


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_one_coding_covers_a_level_in_history_only(frame):
    coding, current, history = code(
        "y ~ site",
        frame({"y": [1, 3, 4, 6], "site": ["A", "A", "B", "B"]}),
        frame({" Y": [7, 9, 10, 12], "SITE": ["b ", "B", "C", "C"]}),
    )
    assert coding.names == ("Intercept", "site[T.B]", "site[T.C]")
    assert coding.response == "y"
    assert coding.assumptions == (
        "The reference category of site is 'A'.",
        "The level 'C' of site rests on history alone.",
        "In site, spellings are merged: 'B' and 'b ' as 'B'.",
    )
    assert_array_equal(current.x, [[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 0]])
    assert_array_equal(history.x, [[1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]])
    assert_array_equal(history.y, [7, 9, 10, 12])
    assert all(array.dtype == np.float64 for array in current)


@pytest.mark.parametrize(
    ("terms", "names", "last_row"),
    [
        ("1", ["Intercept"], [1]),
        ("x - 1", ["x"], [8]),
        ("0 + g", ["g[a]", "g[b]", "g[c]"], [0, 0, 1]),
        ("x:n + n", ["Intercept", "n", "x:n"], [1, 5, 40]),
        ("np.log2(x) + I(x^2)", ["Intercept", "np.log2(x)", "I(x ** 2)"], [1, 3, 64]),
        ("0 + C(x) + n", ["C(x)[1]", "C(x)[2]", "C(x)[4]", "C(x)[8]", "n"], [0, 0, 0, 1, 5]),
        ("I(g == 'C')", ["Intercept", "I(g == 'C')"], [1, 1]),
        ("0 + `my x` + sqrt(`my x`)", ["my x", "sqrt(`my x`)"], [9, 3]),
        ("0 + log2(T.4) + center + center(x)", ["log2(T.4)", "center", "center(x)"], [1, 7, 4.25]),
    ],
)
def test_terms(terms, names, last_row):
    table = TABLE | {"my x": [1, 1, 1, 9], "T.4": [1, 1, 1, 2], "center": [1, 1, 1, 7]}
    coding, rows = code(f"y ~ {terms}", table)
    assert list(coding.names) == names
    assert_allclose(rows.x[-1], last_row)


def test_reference_levels():
    ordered = TABLE | {"g": pd.Categorical(TABLE["g"], ["c", "unused", "b", "a"])}
    assert code("y ~ g", ordered)[0].names == ("Intercept", "g[T.b]", "g[T.a]")
    enum = pl.DataFrame(TABLE, schema_overrides={"g": pl.Enum(["b", "c", "a"])})
    assert code("y ~ g", enum)[0].names == ("Intercept", "g[T.c]", "g[T.a]")
    assert code("y ~ C(g, Treatment('B'))")[0].assumptions[0].endswith("is 'b'.")


def test_new_data_reuse_the_pooled_transforms():
    history = {"y": [0], "x": [10], "g": ["a"], "n": [1]}
    coding, _, _ = code("y ~ center(x) + g + offset(log(n))", history=history)
    x, offset = coding.matrix({"X": [6], "g": ["C "], "n": [np.e]})
    assert_allclose(x, [[1, 1, 0, 1]])
    assert_allclose(offset, [1])
    with pytest.raises(JaxpostError, match="new data, row 0: the level 'd' of 'g'"):
        coding.matrix({"x": [6], "g": ["d"], "n": [1]})
    with pytest.raises(JaxpostError, match="none of the studies"):
        code("y ~ C(floor(x))")[0].matrix({"x": [3]})


@pytest.mark.parametrize("empty", [{}, pd.DataFrame(TABLE)[:0], pl.DataFrame(TABLE)[:0]])
def test_a_study_may_be_empty(empty):
    assert [rows.x.shape for rows in code("y ~ x + g", empty, TABLE)[1:]] == [(0, 4), (4, 4)]
    assert [rows.x.shape for rows in code("y ~ x + g", TABLE, empty)[1:]] == [(4, 4), (0, 4)]
    assert code("y ~ x", empty, empty, "binary")[1].x.shape == (0, 2)


def test_counts_times_and_transformed_outcomes():
    _, counts = code("cbind(y, n - y) ~ 1", outcome="binary")
    assert_array_equal([counts.y, counts.trials], [TABLE["y"], TABLE["n"]])
    _, times = code("Surv(I(x - 1), g == 'a') ~ 1", outcome="survival")
    assert_array_equal([times.y, times.event], [[0, 1, 3, 7], [1, 0, 1, 0]])
    coding, logs = code("log2(x) ~ 1")
    assert (coding.response, logs.y.tolist()) == ("log2(x)", [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("cells", "event"),
    [
        ([True, False, True], None),
        (["Yes", " no", "YES"], None),
        (["TRUE", "false", "1"], None),
        (["Dead", "alive", "dead"], "DEAD"),
        ([2, 1, 2], "2"),
        ([0, 1, 0], 0),
    ],
)
def test_binary_outcomes(cells, event):
    assert_array_equal(code("y ~ 1", {"y": cells}, None, "binary", event=event)[1].y, [1, 0, 1])


def test_weights():
    coding, current, history = code("y ~ 1", {"y": [1]}, TABLE, weights="N")
    assert (current.weight.tolist(), history.weight.tolist()) == ([1], TABLE["n"])
    assert "weight 1" in coding.assumptions[0]


@pytest.mark.parametrize(
    ("name", "cells", "control", "coefficient"),
    [
        ("treat", [1, 0], None, "treat"),
        ("TRT", [True, False], None, "TRT"),
        ("drug", ["Yes", "No"], None, "drug[T.Yes]"),
        ("arm", ["active", "Placebo"], None, "arm[T.active]"),
        ("regimen", ["new", "old"], {"Regimen": "OLD"}, "regimen[T.new]"),
    ],
)
def test_history_of_controls(name, cells, control, coefficient):
    current = {"y": [1, 2], name: cells}
    coding, rows, history = code(f"y ~ {name}", current, {"y": [3]}, control=control)
    assert coding.names == ("Intercept", coefficient)
    assert (rows.x.tolist(), history.x.tolist()) == ([[1, 1], [1, 0]], [[1, 0]])
    assert "taken as controls" in coding.assumptions[0]


@pytest.mark.parametrize("history", [{"y": [3]}, {"y": [3], "arm": ["Placebo"]}])
@pytest.mark.parametrize(
    ("term", "column", "level"),
    [
        ("arm", list, "drug"),
        ("arm", pd.Categorical, "placebo"),
        ("C(arm, Treatment('drug'))", list, "placebo"),
    ],
)
def test_the_reference_does_not_depend_on_the_layout_of_history(history, term, column, level):
    current = pd.DataFrame({"y": [1, 2, 3], "arm": column(["drug", "placebo", "placebo"])})
    assert code(f"y ~ {term}", current, history)[0].names[1].endswith(f"[T.{level}]")


def test_a_numeric_control_value_is_the_reference():
    coding, *_ = code("y ~ C(k)", {"y": [1, 2], "k": [1, 2]}, {"y": [3]}, control={"k": "2"})
    assert coding.names == ("Intercept", "C(k)[T.1]")


@pytest.mark.parametrize(
    ("current", "history"),
    [
        ({"smoker": [0, 1]}, {}),
        ({"arm": ["a", "b"]}, {}),
        ({"arm": [1, 2]}, {}),
        ({"treat": [0, 1]}, {"treatment": [0, 1]}),
    ],
)
def test_controls_are_not_guessed(current, history):
    with pytest.raises(JaxpostError, match=r"history: there is no column .*--control"):
        code(f"y ~ {next(iter(current))}", current | {"y": [1, 2]}, history | {"y": [1, 2]})


def test_dropna_drops_rows_and_their_levels():
    coding, rows = code("y ~ x + g", TABLE | {"x": [1, "NA", 4, np.inf]}, dropna=True)
    assert_array_equal(rows.x, [[1, 1], [1, 4]])
    assert coding.assumptions[0] == "Dropped 2 of 4 rows of current for missing values."


def test_typography_does_not_split_a_level():
    coding, _ = code("y ~ g", TABLE | {"g": ["John's", "John’s", "ｄｒｕｇ", "drug."]})
    assert coding.names == ("Intercept", "g[T.John's]")


def test_none_and_na_can_be_labels():
    coding, _ = code("y ~ g", TABLE | {"g": ["EU", "NA", "None", "EU"]})
    assert coding.names == ("Intercept", "g[T.NA]", "g[T.None]")
    assert "'NA' is a category of g, not a missing value." in coding.assumptions


@pytest.mark.parametrize(
    ("formula", "cells", "options", "message"),
    [
        ("y ~ x", {"x": [1, 2, "4o", 8]}, {}, r"current, row 2: '4o' in column 'x'.*C\(x\)"),
        ("y ~ x", {"x": ["5%", "6%", "7%", "8%"]}, {}, "'5%' in column 'x' is not a plain number"),
        ("y ~ x", {"x": pd.to_timedelta([1, 2, 4, 8], "D")}, {}, "durations as numbers"),
        ("log(x) ~ 1", {"x": pd.to_timedelta([1, 2, 4, 8], "D")}, {}, "durations as numbers"),
        ("y ~ x", {"x": [1, None, 4, 8]}, {}, "row 1: 'x' is missing.*dropna"),
        ("y ~ g", {"g": ["a", " ", "b", "a"]}, {}, "row 1: 'g' is missing"),
        ("y ~ log(x - 1)", {}, {}, r"row 0: log\(x - 1\) is not finite"),
        ("y ~ dosee", {"dose": [1] * 4}, {}, "Did you mean 'dose'"),
        ("y ~ x", {"X ": [1] * 4}, {}, "'x' appears 2 times"),
        ("y ~ x", {"x": [1]}, {}, "of one length"),
        ("y ~ I(g == 'z')", {}, {}, "'z' is not a level of g"),
        ("y ~ log(g)", {}, {}, "cannot be computed"),
        ("g ~ x", {}, {}, "'a' in column 'g' is not a plain number"),
        ("x ~ 1", {}, {"outcome": "binary"}, r"row 1 \(and 2 more\): 'x' is 2, but must be 0/1"),
        ("g ~ 1", {}, {"outcome": "binary", "event": "a"}, "row 3: 'c' is a third value"),
        ("g ~ 1", {}, {"outcome": "binary", "event": "z"}, "event 'z' is not a value"),
        ("x ~ 1", {"x": [1, 2.5, 3, 4]}, {"outcome": "count"}, "row 1: 'x' is 2.5"),
        ("y ~ 1", {}, {"outcome": "positive"}, "row 1 .*positive"),
        ("cbind(x, n - x) ~ 1", {}, {"outcome": "binary"}, "row 2 .*'n - x' is -3"),
        ("cbind(x, n) ~ 1", {}, {}, "binomial family"),
        ("x ~ 1", {}, {"outcome": "survival"}, r"Surv\(time, event\)"),
        ("y ~ 1", {"w": [1, -1, 1, 1]}, {"weights": "w"}, "row 1: the weight 'w' is -1"),
        ("y ~ 1", {}, {"weights": "w"}, "No study has these weights"),
        ("y ~ g", {}, {"control": {"g": "z"}}, "control value 'z' is not in 'g'"),
        ("y ~ x", {}, {"control": {"g": "a"}}, "not on the right side"),
    ],
)
def test_bad_input(formula, cells, options, message):
    with pytest.raises(JaxpostError, match=message):
        code(formula, TABLE | cells, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ print(x)",
        "y ~ I(__import__('math').pi * x)",
        "y ~ I(x.cumsum())",
        "y ~ I((x).values)",
        "y ~ I(x[0])",
        "y ~ I([x for x in x])",
        "y ~ I((lambda: x)())",
        "y ~ np.load('x')",
        "y ~ I(x + 9**9**9)",
        "print(y) ~ x",
        "y ~ x + (1 | g)",
        "y ~ x:offset(n)",
        "y + n ~ x",
        "y ~ x +",
        "y ~ (x",
        "y ~ 0",
        "y ~ .",
        "x",
    ],
)
def test_refused_formulas(formula):
    with pytest.raises(JaxpostError, match="formula"):
        columns_of(formula)


def test_columns_of():
    formula = "Surv(t, d) ~ C(site) + log(`my x`):SITE + poly(age, degree=2) + offset(z)"
    assert columns_of(formula) == ("t", "d", "site", "my x", "age", "z")
