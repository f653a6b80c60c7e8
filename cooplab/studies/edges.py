"""Edge lists, in one grammar. Whatever it does not describe is refused, by line.

1. A ``#`` or ``%`` at the start of a line or after a space begins a comment. Empty lines are skipped.
2. A line's cells are set apart by tabs, or else by semicolons, or else by commas, or else by spaces.
3. A heading such as ``source, target`` picks the two columns of nodes, and what stands above it is a title.
4. With no such heading the nodes are the first two columns, after pandas' index if there is one. Any lines of words
   above numbered links are a title.
5. Every link has the same separator and number of cells. Further cells are ignored, but after named nodes that only
   spaces set apart they must be numbers.
6. The nodes are all whole numbers, or all names with a letter or a digit in them. Only under a heading may a name be
   a number.
"""

import csv
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import networkx as nx

from cooplab.studies.datafiles import read_text

SOURCES = ("source", "from", "src", "sender", "node1", "agent1")
TARGETS = ("target", "to", "dst", "destination", "receiver", "node2", "agent2")
WEIGHTS = ("weight", "weights", "w", "cost", "length", "distance")
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d{1,3})?", re.IGNORECASE)
# A spreadsheet's error, such as #REF!, is no comment. NetworkX writes a link's attributes in braces.
COMMENT = re.compile(r" \{.*\}|(^|\s)(%|#(?!N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!)).*")
REMEDY = "list one link a line, as in 'a, b', under the heading 'source, target'"


class Line(NamedTuple):
    """A line that is not empty."""

    number: int
    cells: list[str]
    separator: str

    @property
    def words(self) -> list[str]:
        """The cells, spelled as the known headings are."""
        return [re.sub("[ _]", "", cell.lower()) for cell in self.cells]

    @property
    def is_numbered(self) -> bool:
        """Whether the first two cells are whole numbers."""
        return len(self.cells) > 1 and None not in map(_whole_number, self.cells[:2])


def read_edges(path: Path, directed: bool) -> nx.Graph:
    """Return the graph of an edge list. Numbered nodes are in their order, and named ones as they first appear."""
    text = unicodedata.normalize("NFKC", read_text(path))
    lines = [line for number, raw in enumerate(text.splitlines(), start=1) if (line := _split(number, raw)).cells]
    headed = _headed_links(lines)
    links = _plain_links(lines) if headed is None else headed
    if not links:
        raise ValueError(f"{path} lists no links")
    if headed is None and (layout := _other_layout([link.cells for link in links], lines[0])):
        raise ValueError(f"{path} {layout}; {REMEDY}")
    numbered = any(link.is_numbered for link in links)
    spellings: dict[str, str] = {}
    for link in links:
        fault = _fault(link, links[0], numbered)
        if not fault and not numbered:
            has_unheaded_cells = headed is None or len(link.cells) > 2
            fault = (has_unheaded_cells and _ambiguity(link)) or _misspelling(link, spellings)
        if fault:
            raise ValueError(f"{path}, line {link.number}: {fault}")

    edges = [[_whole_number(cell) if numbered else cell for cell in link.cells[:2]] for link in links]
    graph = nx.DiGraph() if directed else nx.Graph()
    if numbered:
        graph.add_nodes_from(sorted({node for edge in edges for node in edge}))  # type: ignore[type-var]
    graph.add_edges_from(edges)
    return graph


def _split(number: int, text: str) -> Line:
    text = COMMENT.sub("", text).strip(" ")
    if "(" in text:
        text = re.sub(r"^\(([^()]*)\),?$", r"\1", text)  # a link as a Python tuple
        text = re.sub(r"\([^()]*\)", lambda node: re.sub(", *", "/", node[0]), text)  # a grid's node
    separator = next((mark for mark in "\t;," if mark in text), " ")
    cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return Line(number, cells, separator)


def _headed_links(lines: list[Line]) -> list[Line] | None:
    """Return the two columns under a known heading, or None if there is none."""
    for place, line in enumerate(lines):
        if line.is_numbered:
            break
        words = line.words
        sources, targets = ([words.index(name) for name in names if name in words] for names in (SOURCES, TARGETS))
        if sources and targets:
            return [_picked(link, sources[0], targets[0], len(words)) for link in lines[place + 1 :]]
    return None


def _picked(link: Line, source: int, target: int, n_headings: int) -> Line:
    """Keep a link's two nodes, and any cells past the last heading, which may be pieces of a name."""
    cells = link.cells + [""] * n_headings
    return link._replace(cells=[cells[source], cells[target], *link.cells[n_headings:]])


def _plain_links(lines: list[Line]) -> list[Line]:
    """Return the lines without pandas' index, which has no heading, and without a title above numbered links."""
    if not lines:
        return []
    first, *rest = lines
    if len(first.cells) > 2 and not first.cells[0] and first.words[2] not in WEIGHTS:
        third_column_varies = len({tuple(line.cells[2:]) for line in rest}) > 1
        if third_column_varies and all(line.cells[0] for line in rest):
            return [line._replace(cells=line.cells[1:]) for line in rest]
    start = next((place for place, line in enumerate(lines) if line.is_numbered), 0)
    nodes = {node for line in lines[start:] for node in line.cells[:2]}
    is_title = not any(nodes.intersection(line.cells[:2]) for line in lines[:start])  # or else a mistyped link
    return lines[start:] if is_title else lines


def _other_layout(table: list[list[str]], top: Line) -> str | None:
    """Say how else a table of numbers may be meant, since its first two columns would make a graph all the same."""
    if len(set(map(len, table))) > 1 or not all(NUMBER.fullmatch(cell) for cells in table for cell in cells):
        return None
    columns = [list(map(_whole_number, column)) for column in zip(*table, strict=True)]
    height, width = len(table), len(columns)
    entries = Counter(entry for column in columns for entry in column)
    if height == width > 2:
        zero_diagonal = all(column[place] == 0 for place, column in enumerate(columns))
        if height > 3 or zero_diagonal or entries.keys() <= {0, 1}:
            return "looks like an adjacency matrix, which belongs in the study itself or in a Matrix Market file"
    if height == 2 and width > 3 and None not in entries:
        return "seems to have a link in each column"
    if height > 2 and width > 2 and columns[0] in (list(range(height)), list(range(1, height + 1))):
        weighted = any(word in WEIGHTS for word in top.words[2:3])
        if not weighted and None not in columns[2] and (len(set(columns[2])) > 1 or not top.cells[0]):
            return "has a first column that may be a node, or may count the rows"
    if top == (1, ["0", "1"], ",") and entries[0] == 1 and max(entries.values()) > 2:
        return "starts with 0,1, which may be a link, or the heading that pandas writes"
    return None


def _fault(link: Line, first: Line, numbered: bool) -> str | None:
    """Say why a line is no link like the others."""
    nodes = link.cells[:2]
    if len(link.cells) != max(len(first.cells), 2) or not all(re.search(r"\w", node) for node in nodes):
        return f"expected a link between two nodes, got the cells {link.cells}; {REMEDY}"
    if link.separator != first.separator:
        return f"its cells are set apart by {link.separator!r}, but those of line {first.number} by {first.separator!r}"
    if numbered and not link.is_numbered:
        return f"got the nodes {nodes}; give every node a number, or every node a name"
    return None


def _ambiguity(link: Line) -> str | None:
    """Say if a line may not start with two names, as in "0 to 1", "0: 1, 2" or "Room A Room B"."""
    is_number = [bool(NUMBER.fullmatch(cell)) for cell in link.cells]
    if any(is_number[:2]) or (link.separator == " " and not all(is_number[2:])):
        return f"it is not clear which of {link.cells} are the two nodes; {REMEDY}"
    return None


def _misspelling(link: Line, spellings: dict[str, str]) -> str | None:
    """Note how the link's nodes are spelled, and say if one differs from an earlier node in its case or a full stop."""
    for name in link.cells[:2]:
        first = spellings.setdefault(name.casefold().rstrip("."), name)
        if first != name:
            return f"is {name!r} the node {first!r}? Spell them alike, or further apart"
    return None


def _whole_number(cell: str) -> int | None:
    """Return a whole number in any notation, such as `3`, `3,0` or NumPy's `3.000e+00`, and else None."""
    if not NUMBER.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == number.to_integral() else None
