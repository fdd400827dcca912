"""Sections as HTML: a page that needs no other file, or a fragment for a notebook."""

import base64
import io
import warnings
from collections.abc import Iterable

import jinja2

from jaxpost.report.section import Draw, Section, printable


def page(title: str, sections: Iterable[Section]) -> str:
    """A whole page, with the sections' plots."""
    return _template("page.html").render(title=title, sections=sections, address=_address)


def fragment(sections: Iterable[Section]) -> str:
    """The tables and notes alone."""
    return _template("sections.html").render(sections=sections)


def picture(draw: Draw, kind: str = "svg") -> bytes:
    """What a function draws on new axes, as a file in one of Matplotlib's formats."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, file = Figure((7.2, 3.9), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    # An SVG keeps its text as text, so a browser finds any letters that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=kind, dpi=160)
    return file.getvalue()


def _address(draw: Draw) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(picture(draw)).decode()


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("jaxpost.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["printable"] = printable
    return environment.get_template(name)
