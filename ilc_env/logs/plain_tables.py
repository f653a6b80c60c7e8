"""A plain table of numbers, such as a plant's matrix or a measured response."""

import re
from itertools import product
from pathlib import Path

import numpy as np

from ilc_env.logs.formats import load
from ilc_env.logs.header import MAX_TITLE_LINES, Header, split_line
from ilc_env.logs.tables import _first_lines, _parse

NUMBER = r"(?i)[-+−]?(\d+[.,]?\d*|[.,]\d+|nan|inf)(e[-+]?\d+)?"


def read_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    """Return a table's headings, if it has any, and its numbers `(row, column)`, with NaN for an empty cell."""
    content = load(path)
    if not isinstance(content, list):
        return list(content), content.to_numpy(float)
    text = content[0]
    lines = _first_lines(text)
    for (number, line), separator in product(enumerate(lines[:MAX_TITLE_LINES]), ";\t|, "):
        cells = split_line(line.rstrip(b",;\r\n"), separator)
        if cells and (len(cells) > 1 or separator == " ") and all(re.fullmatch(NUMBER, cell) for cell in cells):
            above = split_line(lines[number - 1], separator)[: len(cells)]
            headings = above if len(above) == len(cells) else []
            names = headings or [f"column {index + 1}" for index in range(len(cells))]
            body = b"(headings)\n" + text[sum(map(len, lines[:number])) :]
            columns = _parse(path, body, Header(0, 0, separator, names), {"time": ""}).values()
            return [name for name in headings if name], np.column_stack([column.numbers() for column in columns])
    raise ValueError(f"{path} has no row of numbers")
