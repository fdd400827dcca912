"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import jaxpost

LAYERS = [
    *(
        "errors",
        "limits",
        "arrays",
        "status",
        "numerics",
        "densities",
        "engines",
        "solver",
        "rules",
    ),
    *("tables", "datasets", "models", "borrowing", "zellner", "design", "report", "cli"),
]
PACKAGE = Path(jaxpost.__file__).parent


@pytest.mark.parametrize("layer", LAYERS[4:])
def test_a_package_imports_only_from_those_below_it(layer):
    imported = {
        name.split(".")[1]
        for path in (PACKAGE / layer).rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpost")
        for name in [f"{node.module}.{alias.name}" for alias in node.names]
    }
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])
