"""A formula means what it means in R, or is refused."""

import pickle
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxpost.errors import JaxpostError
from jaxpost.tables.formula import columns_of, encode

TABLE = {
    "y": [1.0, 0, 3, 2],
    "age": [50.0, 70, 70, 50],
    "bmi": [20.0, 35, 20, 35],
    "w": [60.0, 10, 80, 30],
    "sex": ["F", "M", "F", "M"],
}


def code(formula, table=TABLE, outcome="real", **options):
    coding, (rows,) = encode(formula, {"current": table}, outcome=outcome, **options)
    return coding, rows


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I((age > 60) + (bmi > 30))", [0, 2, 1, 1]),
        ("I((age > 60) - (sex == 'M'))", [0, 0, 1, -1]),
        ("I(-(age > 60))", [0, -1, -1, 0]),
        ("exp(age > 60)", np.exp([0, 1, 1, 0])),
        ("I(age > 60 & bmi < 30)", [0, 0, 1, 0]),
        ("I(age > 60 | bmi > 30 & sex == 'F')", [0, 1, 1, 0]),
        ("I(!sex == 'F')", [0, 1, 0, 1]),
        ("maximum(age, bmi, w)", [60, 70, 80, 50]),
        ("np.minimum(age, bmi, w)", [20, 10, 20, 30]),
        ("log(w, 10)", np.log10(TABLE["w"])),
        ("log(w, base=age)", np.log(TABLE["w"]) / np.log(TABLE["age"])),
    ],
)
def test_values_and_no_function_changes_a_column(term, column):
    frame = pd.DataFrame(TABLE)
    x = code(f"y ~ {term} + w + age", frame)[1].x
    assert_allclose(x[:, 1:].T, [column, TABLE["w"], TABLE["age"]], rtol=1e-15)
    assert frame.equals(pd.DataFrame(TABLE))


def test_columns_of_truths_are_numbers_in_arithmetic():
    table = {"y": [1, 2], "a": [True, True], "b": ["TRUE", "FALSE"], "c": ["Y", ""]}
    assert code("y ~ 0 + I(a + b + c)", table)[1].x.tolist() == [[3], [1]]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(sex + age + w)^2", "Intercept sex[T.M] age w sex[T.M]:age sex[T.M]:w age:w"),
        ("sex:age + age + sex", "Intercept age sex[T.M] sex[T.M]:age"),
        ("sex/age", "Intercept sex[T.M] sex[F]:age sex[M]:age"),
        ("age + sex:age", "Intercept age sex[T.M]:age"),
        ("factor(age) + as.factor(age)", "Intercept C(age)[T.70]"),
        ("poly(w,2,raw=T)", "Intercept poly(w,2,raw=T)[1] poly(w,2,raw=T)[2]"),
        ("0 + I(age>60)", "I(age>60)[False] I(age>60)[True]"),
        ("I(((w^2))/(1e3))", "Intercept I(w**2/1000.0)"),
    ],
)
def test_order_and_names(terms, names):
    assert [name.replace(" ", "") for name in code(f"y ~ {terms}")[0].names] == names.split()


def test_a_spare_column_is_named():
    coding, _ = code("y ~ sex:C(age)")
    assert len(coding.names) == 4
    assert "no coefficient for 'sex[M]:C(age)[70]'" in coding.assumptions[0]


@pytest.mark.parametrize(
    ("extrapolation", "row"), [("", [1.5]), ("'clip'", [1]), ("'zero'", [0]), ("'extend'", [1.5])]
)
def test_a_spline_beyond_its_bounds(extrapolation, row):
    option = extrapolation and f", extrapolation={extrapolation}"
    coding, _ = code(f"y ~ 0 + bs(age, degree=1{option})")
    assert_allclose(pickle.loads(pickle.dumps(coding)).matrix({"age": [80]})[0], [row])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("age + age^2", r"write I\(age\^2\)"),
        ("age + age**2", r"write I\(age\^2\)"),
        ("log(age)^2", r"write I\(log\(age\)\^2\)"),
        ("(age - 50)^2", r"write I\(\(age - 50\)\^2\)"),
        ("(age + 1)^2", r"write I\(\(age \+ 1\)\^2\)"),
        ("w/age^2", r"write I\(age\^2\)"),
        ("age*age", r"write I\(age \* age\)"),
        ("age:age", r"write I\(age \* age\)"),
        ("age/10", r"write I\(age / 10\)"),
        ("2*age", r"write I\(2 \* age\)"),
        ("age + 2", "2 is not a term"),
        ("age - bmi", r"I\(a - bmi\)"),
        ("sex + age > 60", r"inside I\(...\)"),
        ("I(50 < age < 60)", "Write 50 < age & age < 60"),
        ("I(age > 60 and bmi > 30)", "Write &"),
        ("I(age > 60 && bmi > 30)", "Write &"),
        ("I(sex > 'F')", "goes with == or %in%"),
        ("I(age == c(50, 70))", "lists constants"),
        ("I(age == 'old')", "'old' is a label"),
        ("I(log(age - 60) > 0)", "row 0 .*not finite"),
        ("scale(log(w - 10))", "row 1: .*not finite"),
        ("C(sqrt(age - 60))", "row 0 .*not finite"),
        ("age + y", "on both sides"),
        ("age - offset(w)", "can only be added"),
        ("I(offset(w))", "term by itself"),
        ("offset(w, age)", "too many arguments"),
        ("sqrt(age, w)", r"too many arguments. It takes sqrt\(x\)"),
        ("exp(age, out=w)", "unknown argument, out="),
        ("log(age, base=2, base=3)", "too many"),
        ("maximum(age)", "too few"),
        ("max(age, w)", "pmax"),
        ("poly(age, w)", "degree must be a whole number"),
        ("poly(age, 1.5)", "degree must be a whole number"),
        ("poly(age, 2)", "only 2 distinct values"),
        ("log(poly(w, 2))", "not several columns"),
        ("as.numeric(factor(age))", "not categories"),
        ("bs(w, df=2)", "df must be 3 or more"),
        ("bs(w, df=5, knots=40)", "give df=4"),
        ("bs(w, knots=100)", "strictly between 10 and 80"),
        ("bs(w, extrapolation='clamp')", "one of 'extend'"),
        ("bs(w, upper_bound=70, extrapolation='raise')", "80 is outside the bounds"),
        ("cr(w)", "df"),
        ("factor(w, levels=c(10, 30))", "leave out 60, 80"),
        ("relevel(factor(age), ref=2)", "a level in quotes"),
        ("C(age, contr.treatment(2))", "counts levels"),
        ("C(sex, Treatment('X'))", "'X' is not a level of sex"),
        ("age:w + age:sex", "Add age to the formula"),
        ("age + strata(sex)", r"strata\(sex\) is not supported.*baseline hazard.*C\(sex\)"),
        ("survival::cluster(sex)", "no robust standard errors"),
        ("frailty(sex)", "no random effects"),
        ("age + (age | sex)", r"no random effects.*C\(sex\)"),
        ("(0 + age || sex)", "no random effects"),
        ("s(age, bs='cr')", r"ns\(age, df=4\)"),
        ("pspline(age)", r"ns\(age, df=4\)"),
        ("tt(age)", "cannot change with time"),
        ("sqr(age)", "Did you mean 'sqrt'"),
        ("scramble(age)", "not an allowed transform. Use "),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(JaxpostError, match=message):
        code(f"y ~ {terms}")


NAMES = [f"x{k}" for k in range(1500)]


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(NAMES[:20]),
        f"({'+'.join(NAMES[:40])})^40",
        f"({'+'.join(NAMES)}):({'+'.join(NAMES)})",
        "bs(x, df=20000)",
        "cr(x, df=1e9)",
        "poly(x, 100000)",
        "bs(x, df=1500) + ns(x, df=600)",
        "bs(x, df=100):bs(y, df=100)",
    ],
    ids=lambda terms: terms[:20],
)
def test_too_many_columns_are_refused_quickly(terms):
    table = dict.fromkeys(["t", "x", "y"], np.arange(50.0))
    start = time.process_time()
    with pytest.raises(JaxpostError, match="limit"):
        code(f"t ~ {terms}", table)
    assert time.process_time() - start < 5


def test_a_long_sum_is_no_deeper_than_a_short_one():
    assert len(columns_of(f"y ~ {' + '.join(NAMES)}")) == 1501
    with pytest.raises(JaxpostError, match="nested too deeply"):
        columns_of(f"y ~ {'(' * 2000}x{')' * 2000}")


def survival(response, status, name="status", **options):
    table = {"t": np.arange(len(status)) + 1, name: status}
    return code(f"{response} ~ 1", table, "survival", **options)


@pytest.mark.parametrize(
    "response",
    ["Surv(t, status)", "Surv(event=status, time=t)", "Surv(t, status + 0, type='right')"],
)
def test_a_status_of_one_and_two(response):
    coding, rows = survival(response, [2, 1, 2])
    assert_array_equal([rows.y, rows.event], [[1, 2, 3], [1, 0, 1]])
    assert "= 2. Other times are censored." in coding.assumptions[0]
    assert coding.rows({"t": [1], "status": [1]}).event.tolist() == [0]


@pytest.mark.parametrize(
    ("history", "message"), [([0, 1, 1], "must be 0/1"), ([1, 1, 1], "history: the status is 1")]
)
def test_studies_that_may_code_the_status_differently(history, message):
    studies = {"current": {"t": [1, 2], "d": [1, 2]}, "history": {"t": [1, 2, 3], "d": history}}
    with pytest.raises(JaxpostError, match=message):
        encode("Surv(t, d) ~ 1", studies, outcome="survival")


@pytest.mark.parametrize(
    "name", ["CNSR", "os_cnsr", "Censored", "is_censor", "cens", "alive", "CENSFL", "osCens"]
)
@pytest.mark.parametrize("form", ["{}", "I({})", "event={}"])
def test_a_censoring_flag_is_asked_about(name, form):
    with pytest.raises(JaxpostError, match=rf"{name} == 0\).*event=0.*{name} == 1\).*event=1"):
        survival(f"Surv(t, {form.format(name)})", [0, 1, 0], name)


@pytest.mark.parametrize(
    ("status", "cells", "event"),
    [
        ("CNSR == 0", [0, 1, 2], None),
        ("1 - CNSR", [0, 1, 1], None),
        ("!CNSR", [0, 1, 2], None),
        ("CNSR", [0, 1, 2], 0),
        ("CNSR", pd.Categorical(["0", "1", "1"]), "0"),
        ("CNSR", [1, 0, 0], 1),
        ("CNSR", ["", "Y", "Y"], "N"),
        ("CNSR == 0", [5.397605346934028e-79, 1, 1], None),  # zero, from pandas.read_sas
    ],
)
def test_a_censoring_flag_once_settled(status, cells, event):
    assert survival(f"Surv(t, {status})", cells, "CNSR", event=event)[1].event.tolist() == [1, 0, 0]


def test_a_compound_name_keeps_its_customary_coding():
    assert survival("Surv(t, failcens)", [1, 0, 0], "failcens")[1].event.tolist() == [1, 0, 0]


def test_a_condition_is_stated_as_the_event():
    coding, _ = survival("Surv(t, CNSR == 0)", [0, 1], "CNSR")
    assert coding.assumptions[0].startswith("The event is that CNSR == 0 holds.")


@pytest.mark.parametrize("response", ["Surv(t, t, status)", "Surv(t, status, type='left')"])
def test_other_kinds_of_censoring(response):
    with pytest.raises(JaxpostError, match="only right censoring"):
        survival(response, [0, 1])
