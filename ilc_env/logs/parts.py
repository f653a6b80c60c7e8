"""The part of a file that is a table: the rows below its header, and how they are written."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ilc_env.logs.formats import load
from ilc_env.logs.header import Header, check_header, find_header, first_lines, split_line
from ilc_env.logs.headings import key, unit

NUMBER_OR_CLOCK = re.compile(r"[-+−\d.,eE]*\d|\d.*:\d.*")
DECIMAL_COMMA = re.compile(rb"(\b0|\d{4}),\d|\d,(\d{1,2}|\d{4,})\b")  # where it cannot separate thousands
COMPARED = 20  # lines


class Layout(NamedTuple):
    """How a file writes its table. A format that is not text has no separator."""

    headings: list[str]
    only_in: str
    """The file's name, if its rows may not be its lines, so that it cannot be joined to others."""
    separator: str = ""
    decimal: str = "."


class Part(NamedTuple):
    """The rows of one file or sheet, as text or as columns."""

    source: str
    layout: Layout
    units: Mapping[str, str]
    """The unit of each column, by its key."""
    rows: Any
    first_row: int = 1


def read_parts(name: str, needed: Mapping[str, str], labels: Collection[str], left_out: list[str]) -> Iterator[Part]:
    """Yield a file's table, or one for each sheet that has the `needed` columns, which are keys by role."""
    content = load(Path(name), labels, left_out)
    if isinstance(content, pd.DataFrame):
        headings = [*map(str, content)]
        check_header(name, headings, needed)
        yield Part(name, Layout(headings, name), _units(headings), content)
        return

    headers = {source: find_header(text, needed) for source, text in content.items()}
    for source, header in headers.items():
        if header.found < max(headers.values()).found:
            left_out.append(f"{source}, which lacks the columns")
        else:
            check_header(source, header.names, needed)
            yield below_header(source, content[source], header, left_out)


def below_header(source: str, text: bytes, header: Header, left_out: list[str]) -> Part:
    """Return the whole lines of a text that follow its header and any row of units."""
    _, top, separator, names = header
    lines = first_lines(text)
    below = split_line(lines[top + 1], separator)
    has_units = any(below) and not any(map(NUMBER_OR_CLOCK.fullmatch, below))
    n_skipped = top + 1 + has_units
    # The blank line keeps pandas from taking the cells of a first row that is too long for an index.
    rows = text.replace(b"".join(lines[:n_skipped]), b"\n", 1).rstrip(b"\0")
    # Files that were joined repeat their header. It is blanked, not cut, so that the rows keep their numbers.
    for line in lines[top:n_skipped]:
        rows = rows.replace(b"\n" + line, b"\n\n")

    if not rows.endswith(b"\n"):
        if _is_cut_off(rows, separator):
            left_out.append(f"the last line of {source}, which was cut off")
            rows = rows.rpartition(b"\n")[0]
        rows += b"\n"

    decimal = "," if separator != "," and DECIMAL_COMMA.search(rows, 0, 10_000) else "."
    layout = Layout(names, source if b'"' in rows else "", separator, decimal)  # quotes may hold a line break
    return Part(source, layout, _units(names, below * has_units), rows, n_skipped)


def _units(headings: list[str], below: Sequence[str] = ()) -> dict[str, str]:
    """Return each column's unit, from its heading or from the cell below that."""
    columns = zip_longest(headings, below, fillvalue="")
    return {key(heading): unit(heading) or cell.strip("()[]-") for heading, cell in columns}


def _is_cut_off(rows: bytes, separator: str) -> bool:
    """Tell whether the last line lacks cells, or ends in a shorter one than each of many lines above it."""
    *above, last = (split_line(line, separator) or [""] for line in rows.rsplit(b"\n", COMPARED + 1)[1:])
    shorter = sum(len(last[-1]) < len(cells[-1]) for cells in above) == COMPARED
    return shorter or len(last) < len(above[-1] if above else last)
