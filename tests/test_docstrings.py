"""Every public function says what it takes and gives, with an example that is run here."""

import dataclasses
import doctest
import inspect
import re

import jax
import numpy as np
import pytest

import jaxpost as jp

SPACES = ["", "models", "families", "rules", "design", "zellner", "plots", "datasets"]
# Their methods are for those who extend them, and docs/extending.md describes those.
BASES = {"Model", "Family", "Rule", "Choice"}


def public(space):
    module = getattr(jp, space) if space else jp
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            yield f"{space}.{name}".lstrip("."), value


PUBLIC = dict(pair for space in SPACES if not space or hasattr(jp, space) for pair in public(space))


def methods_of(value):
    if not inspect.isclass(value) or BASES & {base.__name__ for base in value.__mro__}:
        return {}
    return {
        name: method
        for name, method in inspect.getmembers(value, inspect.isfunction)
        if name[0] != "_" and re.match(r"jaxpost\.(?!runtime)", method.__module__)
    }


def undocumented(function, doc):
    names = inspect.signature(function).parameters.keys() - {"self"}
    return [name for name in names if not re.search(rf"^ +\**{name}: ", doc, re.MULTILINE)]


@pytest.mark.parametrize("name", PUBLIC)
def test_arguments_and_results_are_documented(name):
    value = PUBLIC[name]
    doc, methods = inspect.getdoc(value), methods_of(value)
    if inspect.isabstract(value) or (inspect.isclass(value) and "Attributes:" in doc):
        # Users are given these, and do not make them.
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        names = getattr(value, "_fields", ()) if issubclass(value, tuple) else ()
        names = [*names, *(field.name for field in fields if field.name[0] != "_")]
        assert inspect.isabstract(value) or not [x for x in names if f"{x}: " not in doc]
    elif not (inspect.isclass(value) and issubclass(value, (Exception, int))):
        assert not undocumented(value, doc)
        assert inspect.isclass(value) or "Returns:" in doc
        assert ">>> " in doc
    for own, method in methods.items():
        text = inspect.getdoc(method) or ""
        assert not undocumented(method, text), own
        assert "Returns:" in text or inspect.signature(method).return_annotation is None, own
        shown = "".join(inspect.getdoc(x) or "" for x in (method, *value.__mro__))
        assert re.search(rf"(>>>|\.\.\.) .*\.{own}\(", shown), own


EXAMPLES = {
    item.__qualname__ + "@" + item.__module__: item
    for value in PUBLIC.values()
    for item in [*getattr(value, "__mro__", [value]), *methods_of(value).values()]
    if item.__module__.startswith("jaxpost") and ">>> " in (item.__doc__ or "")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": jax, "np": np, "jp": jp}
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name].__doc__, names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(example).failed == 0
