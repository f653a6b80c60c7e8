"""Tables as CSV, as LaTeX and for reading, in which a user's text stays text."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from cooplab.reporting.metrics import COSTS, in_words
from cooplab.reporting.spreadsheet import spreadsheet_text
from learners.storage import atomic

HEADINGS = {"low": "95% interval", "ratio_low": "its 95% interval"}

# In text, pdfLaTeX prints "|" as a dash, and a "[" or "*" that starts a row belongs to the \\ before it.
_LATEX_LAYOUT = str.maketrans({"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "})


def save_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table as CSV with every digit, or as a LaTeX tabular for a paper, which needs the booktabs package.

    Parameters
    ----------
    table
        A frame from `table` or `differences`, or any other. Its index is left out.
    path
        A name that ends in ``.csv`` or ``.tex``. The file is replaced whole, or not at all.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_table(pd.DataFrame({"learner": ["my_td"], "error": [0.25]}), f"{folder}/errors.tex")
    """
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"path: expected a name that ends in .csv or .tex, got {Path(path).name!r}")
    with atomic(path) as draft:
        draft.write_text(FORMATS[suffix](table), "utf-8")


def as_csv(table: pd.DataFrame) -> str:
    """Return a table as CSV, with every digit of its numbers."""
    safe = table.map(spreadsheet_text).rename(columns=spreadsheet_text)
    return safe.to_csv(index=False, lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    """Return a table as it is read, as a tabular."""
    shown = for_reading(table, _latex_cell).replace("–", "--")
    headings = [_latex_cell(name[:1].upper() + name[1:]) for name in shown]
    alignment = ["r" if shown[name].str.match(r"\$|--$").all() else "l" for name in shown]
    top, *rows = (" & ".join(row) + r" \\" for row in [headings, *shown.values])
    lines = [r"\begin{tabular}{@{}" + "".join(alignment) + "@{}}", r"\toprule", top, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_text(cell: object) -> str:
    """Return a number with three digits, and anything else as it is.

    >>> [as_text(number) for number in (0.046, 4137.2, 1.54e7)]
    ['0.0460', '4,140', '1.54e+07']
    """
    if not isinstance(cell, float):
        return str(cell)
    return f"{float(f'{cell:.3g}'):,.0f}" if cell == 0 or 99.95 <= abs(cell) < 1e6 else f"{cell:#.3g}"


def for_reading(table: pd.DataFrame, written: Callable[[object], str] = as_text) -> pd.DataFrame:
    """Return a table as text with plain headings. One of ours gets each interval in one cell, and no idle column."""
    if {"learner", "low", "high"} <= set(table):
        table = _essentials(table)
    shown = table.astype(object).map(written, na_action="ignore").astype("string")
    for low, high in (("low", "high"), ("ratio_low", "ratio_high")):
        if low in shown and high in shown:
            shown[low] += " to " + shown.pop(high)
    return shown.fillna("–").rename(columns=lambda name: HEADINGS.get(name) or in_words(str(name)))


def _essentials(table: pd.DataFrame) -> pd.DataFrame:
    idle = ["seeds", "engine", *(name for name in ("diverged", *COSTS) if name in table and not table[name].any())]
    if "bits_sent" in table and "floats_sent" in table and table["bits_sent"].count() >= table["floats_sent"].count():
        idle.append("floats_sent")  # the bits say more
    table = table.drop(columns=idle, errors="ignore")
    if "ratio_low" in table:  # show only the interval that gave the verdict
        table.loc[table["ratio_low"].notna(), ["difference", "low", "high"]] = float("nan")
    return table.dropna(axis="columns", how="all")


def _latex_cell(cell: object) -> str:
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        return unicode_to_latex(str(cell), unknown_char_warning=False).translate(_LATEX_LAYOUT)
    digits, _, exponent = as_text(cell).replace("inf", r"\infty").replace(",", "{,}").partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


FORMATS = {".csv": as_csv, ".tex": as_latex}
