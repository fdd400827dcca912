import numpy as np
import pytest

from jaxpost.tables.identification import explain, null_space
from jaxpost.tables.rows import Rows

ONES = np.ones(8)
GROUP = np.repeat([0.0, 1], 4)
AGE = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])
MIXED = [0, 1, 1, 0, 1, 0, 0, 1]


def study(columns, y, **fields):
    ones = np.ones(len(y))
    rows = Rows(np.column_stack(columns), np.array(y, float), ones, ones, 0 * ones, ones)
    return rows._replace(**{name: np.array(value, float) for name, value in fields.items()})


def why(y, outcome, age=AGE, group=GROUP, **fields):
    return explain([study([ONES, age, group], y, **fields)], ["Intercept", "age", "group"], outcome)


def test_history_can_end_a_separation():
    current = study([[-2.0, -1, 1, 2]], [0, 0, 1, 1])
    assert "separation by 'x'" in explain([current], ["x"], "binary")
    assert explain([current, study([[1.0]], [0], weight=[0.5])], ["x"], "binary") is None
    assert "--prior weak" in explain([current, study([[1.0]], [0], weight=[0])], ["x"], "binary")


@pytest.mark.parametrize("age", [AGE, AGE * 1e-9, AGE + 1e9])
def test_separation_names_only_its_cause(age):
    assert "separation by 'age':" in why(AGE > 3.5, "binary", age)
    assert "separation by 'group':" in why([0, 1, 0, 1, 1, 1, 1, 1], "binary", age)
    assert "separation by 'group':" in why([2, 1, 3, 1, 0, 0, 0, 0], "count", age)
    assert "separation by 'group':" in why(AGE, "survival", age, event=1 - GROUP)
    assert why(MIXED, "binary", age) is None
    assert why(MIXED, "count", age) is None
    assert why(AGE, "survival", age, event=MIXED) is None


def test_separation_among_many_rows():
    x = np.random.default_rng(0).normal(size=20_000)
    y = x > 0
    assert "separation by 'x'" in explain([study([x**0, x], y)], ["1", "x"], "binary")
    y[np.abs(x - 0.5).argmin()] = False
    assert explain([study([x**0, x], y)], ["1", "x"], "binary") is None


def test_other_causes():
    assert "no events" in why(0 * ONES, "binary")
    assert "every outcome is an event" in why(3 * ONES, "binary", trials=3 * ONES)
    assert why(ONES, "binary", trials=3 * ONES) is None
    assert "no rows" in why(MIXED, "real", weight=0 * ONES)
    assert "too few rows: 2" in why(MIXED, "real", weight=[1, 0, 0, 0, 0, 0, 0, 1])
    assert "coefficient of 'group'" in why(MIXED, "real", weight=1 - GROUP)
    assert "'Intercept', 'age', 'group' are collinear" in why(MIXED, "real", group=1e9 - AGE)
    assert "columns 'age', 'group' are collinear" in why(MIXED, "real", group=AGE / 3e7)
    assert "exactly" in why(2 * AGE + 1, "real")
    assert why(MIXED, "real") is None


@pytest.mark.parametrize("n", [8, 100_000])
@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e10)])
def test_null_space_ignores_units_and_origin(n, scale, origin):
    group = np.arange(n) % 2
    x = np.random.default_rng(0).normal(size=n) * scale + origin
    assert null_space(np.column_stack([x**0, x, group, x * group])).shape == (4, 0)
    basis = null_space(np.column_stack([x**0, x, group, 1 - group]))
    np.testing.assert_allclose(basis[:, 0] / basis[0, 0], [1, 0, -1, -1])


def test_null_space_of_zero_columns_and_few_rows():
    assert null_space(np.zeros((0, 2))).tolist() == [[1, 0], [0, 1]]
    assert null_space(np.array([[1.0, 0]])).tolist() == [[0], [1]]
    basis = null_space(np.array([[1.0, 2, 3]]))
    assert np.linalg.matrix_rank(basis) == 2
    np.testing.assert_allclose([1, 2, 3] @ basis, 0, atol=1e-15)
