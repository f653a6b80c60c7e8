"""Reads a network from an edge list, as people save and type them."""

import csv
import re
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Any

import networkx as nx

from cooplab.studies.datafiles import read_text

SOURCES = {"source", "from", "src", "sender", "node1", "agent1"}
TARGETS = {"target", "to", "dst", "destination", "receiver", "node2", "agent2"}

Rows = list[tuple[int, list[str]]]  # each line's number and cells


def read_edges(path: Path, directed: bool) -> nx.Graph:
    """Read a link a line: two nodes, apart by commas, semicolons, tabs or spaces. Further columns are ignored.

    Numbered nodes are put in their order, and named ones in the order in which they first appear.
    """
    lines = enumerate(map(_cells, unicodedata.normalize("NFKC", read_text(path)).splitlines()), start=1)
    rows = _below_headings([(number, cells) for number, cells in lines if cells])
    if not rows:
        raise ValueError(f"{path} lists no links")
    if len(rows) > 2 and all(len(cells) == len(rows) and set(map(_number, cells)) <= {0, 1} for _, cells in rows):
        raise ValueError(f"{path} looks like an adjacency matrix; list one link a line, or put the matrix in the study")
    numbered, spellings = any(_numbered(cells) for _, cells in rows), dict[str, str]()
    for number, cells in rows:
        if len(cells) < 2 or not all(cells[:2]) or len(cells) != len(rows[0][1]):
            raise ValueError(f"{path}, line {number}: expected a link between two nodes like the others, got {cells}")
        if numbered and not _numbered(cells):
            raise ValueError(f"{path}, line {number}: got {cells[:2]}; give every node a number, or every node a name")
        for name in () if numbered else cells[:2]:
            if (first := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
                raise ValueError(
                    f"{path}, line {number}: is {name!r} the node {first!r}? Spell them alike, or further apart"
                )
    edges = [[_number(cell) if numbered else cell for cell in cells[:2]] for _, cells in rows]
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(sorted({node for edge in edges for node in edge}) if numbered else ())
    graph.add_edges_from(edges)
    return graph


def _number(cell: str) -> Any:
    """Return a whole number in any notation, such as `3`, `3,0` or NumPy's `3.000e+00`, and else None."""
    if re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", cell, re.IGNORECASE):
        number = Decimal(cell.replace(",", "."))
        return number if number == number.to_integral() else None
    return None


def _numbered(cells: list[str]) -> bool:
    return len(cells) > 1 and None not in map(_number, cells[:2])


def _below_headings(rows: Rows) -> Rows:
    """Drop a title and a heading. The usual headings pick the two columns; above numbered links any words will do."""
    for place, (_, cells) in enumerate(rows):
        words = [re.sub("[ _]", "", cell.lower()) for cell in cells]
        columns = [words.index(word) for names in (SOURCES, TARGETS) for word in sorted(names & {*words})[:1]]
        if len(columns) == 2:
            return [(number, [(link + [""] * len(cells))[at] for at in columns]) for number, link in rows[place + 1 :]]
        if _numbered(cells):
            nodes = {node for _, link in rows[place:] for node in link[:2]}
            return rows if any(nodes.intersection(above[:2]) for _, above in rows[:place]) else rows[place:]
    return rows


def _cells(line: str) -> list[str]:
    line = re.sub(r"(^|\s)[#%].*", "", line).removesuffix(" {}").strip(" ")
    delimiter = next((mark for mark in "\t;," if mark in line), " ")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells
