"""The header row of a log file. Its known column names tell where the table starts, and what separates its cells."""

import csv
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ilc_env.logs.headings import key, tidy

MAX_TITLE_LINES = 200
MAX_TITLE_BYTES = 131_072
SPACED_CELL = r'"([^"]*)"|([^\s#%]\S*(?:\s[(\[][^)\]]*[)\]])?)'


class Header(NamedTuple):
    """A line that may be the header, counted from 0, and how many of the needed columns it has."""

    found: int
    line: int
    separator: str
    names: list[str]


def find_header(text: bytes, needed: Mapping[str, str]) -> Header:
    """Return the first line with the `needed` columns and one more, or else the nearest to it."""
    candidates = []
    for separators in (",;\t|", " "):  # a title in plain words may hold the needed names too, so spaces come last
        for (number, line), separator in product(enumerate(first_lines(text)), separators):
            names = split_line(line, separator)
            header = Header(len({*needed.values()} & {*map(key, names)}), number, separator, names)
            if len(needed) == header.found < len(names):
                return header
            candidates.append(header)
    return max(candidates, key=lambda header: (header.found, header.separator != " ", len(header.names)))


def split_line(line: bytes, separator: str) -> list[str]:
    """Return a line's cells. Between spaces, a unit in brackets stays with its heading."""
    text = line.decode(errors="replace")
    if separator == " ":
        return [quoted or plain for quoted, plain in re.findall(SPACED_CELL, text)]
    [cells] = csv.reader([text], delimiter=separator, skipinitialspace=True)
    return [*map(tidy, cells)]


def check_header(path: str, names: Sequence[str], needed: Mapping[str, str]) -> None:
    """Refuse headings that repeat, or lack one of the `needed` keys, which are listed by role."""
    keys = [*map(key, names)]
    for role, name in needed.items():
        if name not in keys:
            raise ValueError(
                f"{path} has no column {name!r}; the nearest to a header row is {names!r:.200}. "
                f"Name a column that has another heading with --{role} NAME. "
                "Each sample needs a row of its own, so stack a table that has a column for each run. "
                "With a file for each run, give a pattern such as 'logs/{agent}/run{trial}.csv'."
            )
    for name in filter(None, keys):
        if keys.count(name) > 1:
            raise ValueError(f"{path}: two columns have the same name, {name!r}; rename one")


def first_lines(text: bytes) -> list[bytes]:
    """Return enough lines to hold a header, and blank ones after them."""
    return [*text[:MAX_TITLE_BYTES].splitlines(keepends=True)[:MAX_TITLE_LINES], b"", b""]
