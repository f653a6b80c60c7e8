"""Tables as CSV and LaTeX, in which a user's text stays text."""

import math
import re
from os import PathLike
from pathlib import Path
from typing import TypeVar

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from learners.storage import atomic

Entry = TypeVar("Entry")

# A spreadsheet keeps a short whole number as it is, and text that starts with a letter...
_KEPT = re.compile(r"[^\W\d].*|0|[1-9]\d{0,10}|", re.DOTALL)
# ...unless it, or pandas, reads that text as a truth value, a missing or infinite number, or a date.
_CONVERTED = re.compile(
    r"true|false|na|n/a|nan|null|none|inf|infinity"
    r"|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    r"|dec(ember)?)[-/.,\s]*\d[-/.,:\s\d]*",
    re.IGNORECASE,
)
# In text, pdfLaTeX prints "|" as a dash, and a "[" or "*" that starts a row belongs to the \\ before it.
_LATEX_LAYOUT = str.maketrans({"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "})


def save_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table as CSV, or as a LaTeX tabular for the booktabs package.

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


def spreadsheet_text(cell: Entry) -> Entry | str:
    """Put an apostrophe before text that a spreadsheet would turn into a formula, a date, a truth value or a number.

    >>> [spreadsheet_text(cell) for cell in ("north", "MAR1", "TRUE", "=A1", "007", "7", -1.5)]
    ['north', "'MAR1", "'TRUE", "'=A1", "'007", '7', -1.5]
    """
    if isinstance(cell, str) and (not _KEPT.fullmatch(cell) or _CONVERTED.fullmatch(cell.strip())):
        return f"'{cell}"
    return cell


def as_csv(table: pd.DataFrame) -> str:
    """Return a table as CSV, with every digit of its numbers."""
    safe = table.map(spreadsheet_text).rename(columns=spreadsheet_text)
    return safe.to_csv(index=False, lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    """Return a table as a tabular, with three digits of its numbers."""
    styled = table.style.hide().format(_latex_cell)
    styled = styled.format_index(lambda name: _latex_cell(str(name).replace("_", " ")), axis="columns")
    # Without this, pandas leaves out the rows of a long table in silence.
    with pd.option_context("styler.render.max_elements", table.size + 1):
        return styled.to_latex(hrules=True)


def _latex_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return unicode_to_latex(str(cell), unknown_char_warning=False).translate(_LATEX_LAYOUT)
    if math.isnan(cell):
        return "--"
    digits, _, exponent = f"{cell:.3g}".replace("inf", r"\infty").partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


FORMATS = {".csv": as_csv, ".tex": as_latex}
