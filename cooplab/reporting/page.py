"""One self-contained HTML page of text, tables and figures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cooplab.reporting.canvas import log_axes, new_axes, thin_ticks

__all__ = ["Section", "new_axes", "render"]  # all that is needed to make a page


@dataclass(frozen=True)
class Section:
    """A part of a page. All text is escaped, and each figure comes with its caption."""

    title: str
    text: Sequence[str] = ()
    warnings: Sequence[str] = ()
    tables: Sequence[pd.DataFrame] = ()
    figures: Sequence[tuple[Figure, str]] = ()


def render(title: str, sections: Sequence[Section], summary: str = "") -> str:
    """Return the sections as HTML that needs no other file. It opens with the summary, a paragraph for each line."""
    source = files("cooplab.reporting").joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    return template.render(title=title, summary=summary, sections=sections, embed=_data_url)


def _data_url(figure: Figure) -> str:
    for axis in log_axes(figure):
        # Typesetting powers of ten would take a quarter of a page's time.
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("{x:g}")
        axis.set_minor_locator(LogLocator(subs=(2, 5)))
    thin_ticks(figure)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
