"""One self-contained HTML page of text, tables and figures, and the look that all figures share."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from learners.storage import atomic

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")


@dataclass(frozen=True)
class Section:
    """A part of a page. All text is escaped, and each figure comes with its caption."""

    title: str
    text: Sequence[str] = ()
    warnings: Sequence[str] = ()
    tables: Sequence[pd.DataFrame] = ()
    figures: Sequence[tuple[Figure, str]] = ()


def new_axes(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Return a figure in the house style, made without pyplot so that no window or global state is involved."""
    figure, [axes] = new_panels(1, xlabel, ylabel)
    return figure, axes


def new_panels(count: int, xlabel: str, ylabel: str) -> tuple[Figure, list[Axes]]:
    """Return such a figure with several panels, in rows of up to three."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(1.8 + 3.8 * columns, 0.6 + 3.1 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1, xlabel=xlabel, ylabel=ylabel) for place in range(count)]
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, panels


def literal(name: object) -> str:
    """Return a user's name as Matplotlib text: not read as mathematics, and not hidden from a legend."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def write_page(path: str | PathLike[str], title: str, sections: Sequence[Section]) -> None:
    """Write the sections as one HTML file that needs no other."""
    template = jinja2.Template(files("cooplab.reporting").joinpath("page.html").read_text("utf-8"), autoescape=True)
    with atomic(path) as draft:
        draft.write_text(template.render(title=title, sections=sections, embed=_embed), "utf-8")


def _embed(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
