import doctest

import pytest

from jaxpost.tables import formula
from jaxpost.tables.files import formats, split


@pytest.mark.parametrize("module", [formula, formats, split])
def test_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
