"""A short run of benchmarks/calibration.py, on a family with censoring."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from benchmarks.calibration import CASES, ranks, uniformity


@pytest.fixture(scope="module")
def found():
    return ranks(CASES["exponential"], np.random.default_rng(0), size=30, count=50, tol=0.01)


def test_true_values_have_uniform_ranks(found):
    assert not np.isnan(found).any()
    assert uniformity(found) > 0.01


@pytest.mark.parametrize(("shift", "width"), [(0.6, 1), (0, 2**-0.5), (0, 2**0.5)])
def test_posteriors_that_are_moved_or_rescaled_would_fail(found, shift, width):
    assert uniformity(ndtr((ndtri(found) - shift) / width)) < 0.01
