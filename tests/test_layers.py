"""The shape of the package: imports point one way, folders are small, a name means one thing."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import pytest

import jaxpost

LAYERS = [
    *("errors", "limits", "runtime", "status", "numerics", "densities", "engines", "solver"),
    *("tables", "datasets", "estimands", "rules", "models", "borrowing", "zellner", "design"),
    *("report", "fit", "cli"),
]
PACKAGE = Path(jaxpost.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.stem.startswith("__")
}


def imports_of(tree):
    """Wherever they stand: in a function and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "A relative import would go unseen."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in (x.removeprefix("jaxpost.") for x in names if x.startswith("jaxpost.")):
            yield name if name in SOURCES else name.rpartition(".")[0] or "fit"


IMPORTS = {name: set(imports_of(tree)) for name, tree in SOURCES.items()}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_below_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert not [
        f"{name} imports {other}"
        for name, others in IMPORTS.items()
        for other in others
        if name.split(".")[0] == layer and other.split(".")[0] not in allowed
    ]


def test_every_package_has_a_layer():
    assert {name.split(".")[0] for name in SOURCES} <= set(LAYERS)


def test_no_modules_import_one_another():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) >= len(SOURCES)


def test_no_folder_holds_over_twenty_files():
    counts = collections.Counter(path.parent.name for path in PACKAGE.rglob("*.py"))
    assert not {folder: count for folder, count in counts.items() if count > 20}


def test_a_class_name_means_one_thing():
    counts = collections.Counter(
        node.name.lstrip("_")
        for tree in SOURCES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    # Both of each are public, in different namespaces.
    assert {name for name, count in counts.items() if count > 1} == {"Estimate", "Normal"}


def test_only_rules_know_which_rule_they_are():
    rules = "Radius|Fixed|EmpiricalBayes|Normalized|RobustMixture"
    assert not [
        f"{name}: {ast.unparse(node):.60}"
        for name, tree in SOURCES.items()
        for node in ast.walk(tree)
        if not name.startswith("rules")
        and (
            isinstance(node, ast.MatchClass)
            or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance")
        )
        and re.search(rf"\b({rules})\b", ast.unparse(node))
    ]
