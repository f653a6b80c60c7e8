"""Reads a network from an edge list, as people save and type them."""

import csv
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Any

import networkx as nx

from cooplab.studies.datafiles import read_text

SOURCES = {"source", "from", "src", "sender", "node1", "agent1"}
TARGETS = {"target", "to", "dst", "destination", "receiver", "node2", "agent2"}
WEIGHTS = {"weight", "weights", "w", "cost", "length", "distance"}
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", re.IGNORECASE)

Rows = list[tuple[int, list[str]]]  # each line's number and cells


def read_edges(path: Path, directed: bool) -> nx.Graph:
    """Read a link a line: two nodes, apart by commas, semicolons, tabs or spaces. Further columns are ignored.

    Numbered nodes are put in their order, and named ones in the order in which they first appear.
    """
    lines = unicodedata.normalize("NFKC", read_text(path)).splitlines()
    rows = _below_headings([(number, cells) for number, cells in enumerate(map(_cells, lines), start=1) if cells])
    if not rows:
        raise ValueError(f"{path} lists no links")
    if doubt := _other_layout([cells for _, cells in rows], lines[0]):
        raise ValueError(f"{path} {doubt}; list one link a line, and head the nodes' two columns source and target")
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


def _other_layout(table: list[list[str]], first_line: str) -> str | None:
    """Say how else a table of numbers may be meant, since its first two columns would make a graph all the same."""
    if len({*map(len, table)}) > 1 or not all(NUMBER.fullmatch(cell) for cells in table for cell in cells):
        return None
    columns = [list(map(_number, column)) for column in zip(*table, strict=True)]
    height, entries = len(table), Counter(entry for column in columns for entry in column)
    hollow = all(column[place : place + 1] == [0] for place, column in enumerate(columns))
    if height == len(columns) > 2 and (height > 3 or hollow or entries.keys() <= {0, 1}):
        return "looks like an adjacency matrix, which belongs in the study itself"
    if height == 2 and len(columns) > 3 and None not in entries:
        return "seems to have a link in each column"
    counts_rows = height > 2 and columns[0] in ([*range(height)], [*range(1, height + 1)])
    weighted = WEIGHTS.intersection(_cells(first_line.lower())[2:3])
    if counts_rows and len(columns) > 2 and not weighted and None not in columns[2] and len({*columns[2]}) > 1:
        return "has a first column that may be a node, or may count the rows"
    if first_line == "0,1" and entries[0] == 1 and max(entries.values()) > 2:
        return "starts with 0,1, which may be a link, or the heading that pandas writes"
    return None


def _number(cell: str) -> Any:
    """Return a whole number in any notation, such as `3`, `3,0` or NumPy's `3.000e+00`, and else None."""
    if NUMBER.fullmatch(cell):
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
        if place == 0 and len(cells) > 2 and not cells[0] and not WEIGHTS.intersection(words[2:3]):
            below = [link for _, link in rows[1:]]
            if all(link[0] for link in below) and len({tuple(link[2:]) for link in below}) > 1:
                return [(number, link[1:]) for number, link in rows[1:]]  # pandas' index, which has no heading
        if _numbered(cells):
            nodes = {node for _, link in rows[place:] for node in link[:2]}
            return rows if any(nodes.intersection(above[:2]) for _, above in rows[:place]) else rows[place:]
    return rows


def _cells(line: str) -> list[str]:
    # Drop NetworkX's attributes and a comment, but not a spreadsheet's error such as #REF!.
    line = re.sub(r" \{.*\}|(^|\s)(%|#(?!N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!)).*", "", line).strip(" ")
    line = re.sub(r"^\(([^()]*)\),?$", r"\1", line)  # a link as a tuple
    line = re.sub(r"\([^()]*\)", lambda node: re.sub(", *", "/", node[0]), line)  # a grid's node
    delimiter = next((mark for mark in "\t;," if mark in line), " ")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells
