"""Generated formulas, against R's stored answers and against patsy."""

import json

import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose

from jaxpost.errors import JaxpostError
from jaxpost.tables.formula import encode
from tests.tables.generated import STORED, TABLE, fingerprint, formula


def ours(terms):
    """The design matrix, or None where R's depends on the choice of a reference level."""
    studies = {"current": TABLE[:100], "history": TABLE[100:]}
    try:
        coding, rows = encode(f"y ~ {terms}", studies, outcome="real")
    except JaxpostError as error:
        assert "depend on which level" in str(error)
        return None
    x = np.vstack([study.x for study in rows])
    assert_allclose(coding.matrix(TABLE[:3])[0], x[:3], atol=1e-12, err_msg=terms)
    return x


def same_span(x, other):
    def within(a, b):
        a, b = (m / np.linalg.norm(m, axis=0) for m in (a, b))
        return np.abs(a - b @ np.linalg.lstsq(b, a)[0]).max() < 1e-8

    return within(x, other) and within(other, x)


def test_columns_are_those_that_r_fits_in_the_same_order():
    stored = json.loads(STORED.read_text())
    found = {terms: x for terms in stored if (x := ours(terms)) is not None}
    assert len(found) > 0.95 * len(stored)
    for terms, x in found.items():
        assert_allclose(fingerprint(x), stored[terms], rtol=1e-8, atol=1e-8, err_msg=terms)


def test_models_are_those_of_patsy():
    pairs = [formula(seed) for seed in range(1000, 1100)]
    found = [(x, theirs) for terms, theirs in pairs if (x := ours(terms)) is not None]
    assert len(found) > 90
    for x, theirs in found:
        assert same_span(x, np.asarray(patsy.dmatrix(theirs, TABLE))), theirs


@pytest.mark.parametrize(
    "terms",
    [
        "cr(x, df=3)",
        "cc(x, df=4)",
        "cr(x, knots=[2, 3]) + cc(w, df=3)",
        "a*cr(x, df=4)",
        "cr(x, df=3):cr(w, df=3)",
        "0 + b + cr(x, df=3)",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=3, lower_bound=0, upper_bound=5)",
        "bs(x, df=5, include_intercept=True, lower_bound=0, upper_bound=5)",
        "C(b, Diff) + standardize(x)",
    ],
)
def test_splines_span_what_patsys_do_with_no_column_to_spare(terms):
    x = ours(terms)
    assert same_span(x, np.asarray(patsy.dmatrix(terms, TABLE)))
    assert np.linalg.matrix_rank(x) == x.shape[1]
