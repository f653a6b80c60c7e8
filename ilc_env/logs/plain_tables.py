"""A plain table of numbers, such as a plant's matrix or a measured response."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.logs.formats import load
from ilc_env.logs.header import Header, check_header, first_lines, split_line
from ilc_env.logs.parts import below_header
from ilc_env.logs.tables import Table

NUMBER = re.compile(r"(?i)[-+−]?(\d+[.,]?\d*|[.,]\d+|nan|inf)(e[-+]?\d+)?")


def read_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    """Return a table's headings, which are 1, 2, ... if it has none, and its numbers `(row, column)`."""
    content = load(path, (), [])
    if isinstance(content, pd.DataFrame):
        content = content.drop(columns="index", errors="ignore")
        return list(content), content.to_numpy(float)
    for source, text in content.items():
        lines = first_lines(text)
        for (number, line), separator in product(enumerate(lines), ";\t|, "):
            cells = split_line(line.rstrip(b",;\n"), separator)
            n_numbers = len([*filter(NUMBER.fullmatch, cells)])
            # A row with a bad cell is still a row. One with no first cell is the header above pandas' index.
            if n_numbers > max(len(cells) / 2, separator != " ") and cells[0]:
                above = split_line(lines[number - 1].rstrip(b",;\n"), separator)
                names = above if len(above) == len(cells) else [str(place) for place, _ in enumerate(cells, 1)]
                check_header(source, names, {})
                table = Table([below_header(source, text + b"\n", Header(0, number - 1, separator, names), [])])
                numbers = [table.column(name).numbers() for name in table.cells]
                return [*filter(None, names)], np.transpose(numbers)
    raise ValueError(f"{path} has no row of numbers")
