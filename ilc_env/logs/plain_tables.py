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


def read_numbers(path: Path) -> tuple[dict[str, str], np.ndarray]:
    """Return a table's headings (1, 2, ... if it has none), each with its unit, and its numbers `(row, column)`."""
    content = load(path, (), [])
    if isinstance(content, pd.DataFrame):
        content = content.drop(columns="index", errors="ignore")
        return dict.fromkeys(content, ""), content.to_numpy(float)
    for source, text in content.items():
        lines = first_lines(text)
        for (number, line), separator in product(enumerate(lines), ";\t|, "):
            cells = split_line(line.rstrip(b",;\n"), separator)
            # A row with a bad cell is still a row. One with no first cell is the header above pandas' index.
            if len([*filter(NUMBER.fullmatch, cells)]) > max(len(cells) / 2, separator != " ") and cells[0]:
                for top in number - 2, number - 1:  # a row of units may follow the header
                    names = split_line(lines[top].rstrip(b",;\n"), separator)
                    if len(names) == len(cells):
                        break
                else:
                    names = [str(place) for place, _ in enumerate(cells, 1)]
                check_header(source, names, {})
                table = Table([below_header(source, text + b"\n", Header(0, top, separator, names), [])])
                columns = [*map(table.column, table.cells)]
                return {own.heading: own.unit for own in columns}, np.transpose([own.numbers() for own in columns])
    raise ValueError(f"{path} has no row of numbers")
