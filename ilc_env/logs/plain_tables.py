"""A plain table of numbers, such as a plant's matrix or a measured response."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.logs.formats import load
from ilc_env.logs.header import MAX_TITLE_LINES, Header, first_lines, split_line
from ilc_env.logs.tables import Table, below_header

NUMBER = r"(?i)[-+−]?(\d+[.,]?\d*|[.,]\d+|nan|inf)(e[-+]?\d+)?"


def read_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    """Return a table's headings, if it has any, and its numbers `(row, column)`, with NaN for an empty cell."""
    content = load(path, [])
    if isinstance(content, pd.DataFrame):
        content = {str(path): content.drop(columns="index", errors="ignore").to_csv(index=False).encode()}
    for source, text in content.items():
        lines = first_lines(text)
        for (number, line), separator in product(enumerate(lines[:MAX_TITLE_LINES]), ";\t|, "):
            cells = split_line(line.rstrip(b",;\r\n"), separator)
            if len(cells) > (separator != " ") and all(re.fullmatch(NUMBER, cell) for cell in cells):
                above = split_line(lines[number - 1], separator)[: len(cells)]
                headings = above if len(above) == len(cells) else []
                names = headings or [str(place + 1) for place in range(len(cells))]
                table = Table([below_header(source, text + b"\n", Header(0, number - 1, separator, names), [])])
                numbers = [column.numbers() for column in table.columns.values()]
                return [name for name in headings if name], np.column_stack(numbers)
    raise ValueError(f"{path} has no row of numbers")
