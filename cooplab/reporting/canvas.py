"""The look that all of cooplab's figures share: panels, colours, legends and ticks."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
GREY = "0.3"  # of the legend's entries that explain a mark, and stand for no learner


class NotebookFigure(Figure):
    """A figure that a notebook shows although pyplot, with its windows and global state, was never imported."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save it with TrueType fonts, since publishers refuse Matplotlib's default, Type 3."""
        with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_axes(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Return a figure with one panel, and that panel."""
    figure, [axes] = new_panels(1)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)  # ticks take most of the time to draw
    return figure, axes


def new_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with several panels, in rows of up to three, and those panels."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = NotebookFigure(figsize=(1.8 + 3.8 * columns, 0.6 + 3.1 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, panels


def with_legend(panels: Sequence[Axes], is_ours: bool = True) -> Figure:
    """Return the panels' figure with one legend: in our own figure below the panels, and else in the last of them."""
    figure = panels[0].figure.figure  # the user's axes may lie in a subfigure
    lines = [line for axes in panels for line in axes.lines]
    lines.sort(key=lambda line: line.get_color() == GREY)
    by_label = {str(line.get_label()): line for line in lines}
    entries = {textwrap.fill(label, 70): line for label, line in by_label.items() if not label.startswith("_")}
    if not is_ours:
        panels[-1].legend(entries.values(), entries, frameon=False, fontsize=9)
        return figure
    thin_ticks(figure)
    characters_across = int(14 * figure.get_figwidth())
    columns = max(1, characters_across // (max(map(len, entries)) + 7))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(entries) / columns))
    return figure


def log_axes(figure: Figure) -> list[Axis]:
    """Return each horizontal or vertical axis of a figure that has a log scale."""
    return [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"]


def thin_ticks(figure: Figure, span: float = 100) -> None:
    """Drop the minor ticks of log scales that `span` more than this factor. They take half of the time to draw."""
    for axis in log_axes(figure):
        low, high = axis.get_view_interval()
        if high > span * low:
            axis.minorticks_off()


def literal(name: object) -> str:
    """Return a user's name as Matplotlib text: not read as mathematics, and not hidden from a legend."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
