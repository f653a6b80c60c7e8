"""Edge lists. The rules are those in docs/studies.md, and whatever breaks one is refused by its line."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from decimal import Decimal

import networkx as nx

SOURCES = ("source", "from", "src", "sender", "node1", "agent1")
TARGETS = ("target", "to", "dst", "destination", "receiver", "node2", "agent2")
HEADINGS = list(itertools.product(SOURCES, TARGETS))
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d{1,3})?", re.IGNORECASE)
# A spreadsheet's error, such as #REF!, is no comment. NetworkX writes a link's attributes in braces.
COMMENT = re.compile(r" \{.*\}|(^|\s)(%|#(?!N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!)).*")

Cells = list[int | str]
Lines = dict[int, Cells]  # by their numbers


def parse_edges(text: str, directed: bool) -> nx.Graph:
    """Return the graph of an edge list."""
    bare = [_bare(line) for line in unicodedata.normalize("NFKC", text).splitlines()]
    last = next(filter(None, reversed(bare)), "")
    separator = next((mark for mark in "\t;," if mark in last), " ")
    lines = {number: cells for number, line in enumerate(bare, start=1) if (cells := _cells(line, separator))}
    links = _under_heading(lines)
    if links is None and lines:
        links = _without_heading(lines, separator)
    if not links:
        raise ValueError("it lists no links")

    is_numbered = any(map(_is_numbered, links.values()))
    spellings: dict[str, int | str] = {}
    for number, nodes in links.items():
        if len(nodes) != 2 or _is_numbered(nodes) != is_numbered or not all(re.search(r"\w", str(x)) for x in nodes):
            raise _refusal(number, f"expected a link between two numbers or two names, got {nodes}")
        for node in nodes:
            earlier = spellings.setdefault(str(node).casefold().rstrip("."), node)
            if earlier != node:
                raise ValueError(f"line {number}: is {node!r} the node {earlier!r}? Spell them alike, or further apart")
    return nx.from_edgelist(links.values(), nx.DiGraph if directed else nx.Graph)


def _bare(line: str) -> str:
    line = COMMENT.sub("", line).strip(" ")
    line = re.sub(r"^\(([^()]*)\),?$", r"\1", line)  # a link as a Python tuple
    return re.sub(r"\([^()]*\)", lambda node: re.sub(", *", "/", node[0]), line)  # a grid's node


def _cells(line: str, separator: str) -> Cells:
    [row] = csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True, strict=True)
    return [_parsed(cell.strip(" \t\0")) for cell in row]


def _parsed(cell: str) -> int | str:
    """Return a whole number in any notation, such as `3`, `3,0` or NumPy's `3.000e+00`, and else the text."""
    if NUMBER.fullmatch(cell) and (number := Decimal(cell.replace(",", "."))) == int(number):
        return int(number)
    return cell


def _under_heading(lines: Lines) -> Lines | None:
    """Return the two columns that a known heading picks, with any cells past its end, which may be pieces of a name."""
    for top, heading in lines.items():
        words = [re.sub("[ _]", "", str(cell).lower()) for cell in heading]
        columns = next(([words.index(a), words.index(b)] for a, b in HEADINGS if a in words and b in words), None)
        if not columns and words[2:] == ["weight"]:
            columns = [0, 1]
        elif not columns and len(words) == 3 and not words[0] and lines.get(top + 1, [])[:1] == [0]:  # pandas' index
            columns = [1, 2]
        if columns:
            rows = {number: cells for number, cells in lines.items() if number > top}
            return {n: [row[i] for i in columns if i < len(row)] + row[len(words) :] for n, row in rows.items()}
        if _is_numbered(heading):
            break
    return None


def _without_heading(lines: Lines, separator: str) -> Lines:
    """Return the first two cells of each line, with any that are not plainly data of the link."""
    if any(map(_is_numbered, lines.values())):
        lines = dict(itertools.dropwhile(lambda line: _is_title(line[1]), lines.items()))
    rows = list(lines.values())
    if doubt := _other_reading(rows, separator):
        raise _refusal(min(lines), doubt)
    has_data = separator != " " or all(NUMBER.fullmatch(str(cell)) for cell in rows[0][2:])  # unlike "a to b"
    width = len(rows[0]) if has_data else 2
    return {number: cells[:2] if len(cells) == width else cells for number, cells in lines.items()}


def _is_title(cells: Cells) -> bool:
    """A line that starts with a number or a gap, or has a number for a node, is a link, however it was mistyped."""
    return not re.match(r"\W*\d|$", str(cells[0])) and int not in map(type, cells[:2])


def _other_reading(rows: list[Cells], separator: str) -> str | None:
    """Say how else a table may be meant, since its first two columns make a graph all the same."""
    first = rows[0]
    degrees = Counter(node for cells in rows for node in cells[:2])
    if not NUMBER.fullmatch(str(first[0])):
        is_apart = len(rows) > 1 and all(degrees[node] == 1 for node in first[:2])
        return f"{first} may be a link, or a heading" if is_apart else None
    if 1 < len(rows) <= len(first) and (len(first) > 2 or len(degrees) == 1 or not _is_numbered(first)):
        return "this may be an adjacency matrix, or have a link in each column"
    counts_rows = all(cells[0] == place + (first[0] == 1) for place, cells in enumerate(rows))
    if counts_rows and all(_is_numbered(cells[1:]) for cells in rows) and len({cells[2] for cells in rows}) > 1:
        return "the first column may hold nodes, or may count the rows"
    if separator == "," and first == list(range(len(first))) and degrees[0] == 1 and max(degrees.values()) > 2:
        return "this may be a link, or the heading that pandas writes"
    return None


def _is_numbered(cells: Cells) -> bool:
    return list(map(type, cells[:2])) == [int, int]


def _refusal(number: int, cause: str) -> ValueError:
    return ValueError(f"line {number}: {cause}; list one link a line, as in 'a, b', under the heading 'source, target'")
