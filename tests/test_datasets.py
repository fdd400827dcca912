import subprocess
import sys

import numpy as np

from jaxpost import datasets


def test_market_share():
    historical, current = datasets.market_share()
    assert (len(historical), len(current)) == (16, 20)
    assert historical.loc[0, ["share", "price"]].tolist() == [3.15, 2.198]
    assert current.loc[0, ["year", "month"]].tolist() == [2001, 1]


def test_train_accidents():
    studies = datasets.train_accidents()
    assert studies.historical["year"].tolist() == list(range(1975, 1994))
    assert studies.current["year"].tolist() == list(range(1994, 2004))
    for frame in studies:
        np.testing.assert_allclose(frame["distance"], frame["train_km"] / 100)
        np.testing.assert_array_equal(frame["accident"], frame["collisions"] > 0)


def test_light_modules_import_no_table_library():
    script = (
        "import sys, jaxpost.datasets, jaxpost.tables.rows, jaxpost.tables.identification;"
        "print({'pandas', 'formulaic', 'scipy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
