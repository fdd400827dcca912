"""The docs' examples and the example programs run."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib
import pytest

import jaxpost as jp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_page(page):
    names = {"__name__": "page"}
    exec(compile("\n".join(code_of(page)), page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("program", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(program, capsys):
    runpy.run_path(str(program), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed, re.IGNORECASE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    modules = (jp, jp.models, jp.rules, jp.zellner, jp.design)
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
