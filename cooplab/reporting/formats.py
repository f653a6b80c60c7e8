"""Tables as CSV and LaTeX, in which a user's text stays text."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from learners.storage import atomic

# pdfLaTeX stops at these in text, and a name such as TD(λ) is common.
_SYMBOLS = """
    αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho σsigma
    τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega
    ≤leq ≥geq ≠neq ≈approx ∞infty ∇nabla √surd
"""
_LATEX = str.maketrans(
    {
        **{entry[0]: rf"\ensuremath{{\{entry[1:]}}}" for entry in _SYMBOLS.split()},
        "−": r"\textminus{}",
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[*"},  # at the start of a row, these would belong to the \\ before it
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\n": " ",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def save_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table as `.csv`, or as a `.tex` tabular for the booktabs package."""
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"path: expected a name that ends in .csv or .tex, got {Path(path).name!r}")
    with atomic(path) as draft:
        draft.write_text(FORMATS[suffix](table), "utf-8")


def as_csv(table: pd.DataFrame) -> str:
    return table.map(spreadsheet_text).to_csv(index=False, lineterminator="\n")


def spreadsheet_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_latex(table: pd.DataFrame) -> str:
    columns = "".join("r" if pd.api.types.is_numeric_dtype(table[name]) else "l" for name in table)
    head = [str(name).replace("_", " ") for name in table]
    first, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in [head, *table.itertuples(index=False)])
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        first,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])


def _latex_cell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell).translate(_LATEX)
    if not math.isfinite(cell):
        return "--" if math.isnan(cell) else r"$\infty$" if cell > 0 else r"$-\infty$"
    digits, _, exponent = f"{cell:.3g}".partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


FORMATS = {".csv": as_csv, ".tex": as_latex}
