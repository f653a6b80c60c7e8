"""Edge lists. The rules are those of the grammar in docs/studies.md, and whatever breaks one is refused by line."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import NamedTuple

import networkx as nx

SOURCES = ("source", "from", "src", "sender", "node1", "agent1")
TARGETS = ("target", "to", "dst", "destination", "receiver", "node2", "agent2")
WEIGHTS = ("weight", "weights", "w", "cost", "length", "distance")
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d{1,3})?", re.IGNORECASE)
# A spreadsheet's error, such as #REF!, is no comment. NetworkX writes a link's attributes in braces.
COMMENT = re.compile(r" \{.*\}|(^|\s)(%|#(?!N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!)).*")
REMEDY = "list one link a line, as in 'a, b', under the heading 'source, target'"

Cell = int | str


class Line(NamedTuple):
    """A line of the file. Its whole numbers are integers, and its other cells are text."""

    number: int
    separator: str
    cells: list[Cell]

    @property
    def words(self) -> list[str]:
        """The cells, spelled as the known headings are."""
        return [re.sub("[ _]", "", str(cell).lower()) for cell in self.cells]

    @property
    def is_numbered(self) -> bool:
        """Whether the first two cells are whole numbers."""
        return list(map(type, self.cells[:2])) == [int, int]

    @property
    def heads_weights(self) -> bool:
        """Whether the third cell is a heading such as "weight", which leaves the first two columns to the nodes."""
        return any(word in WEIGHTS for word in self.words[2:3])

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"line {self.number}: {cause}")


def parse_edges(text: str, directed: bool) -> nx.Graph:
    """Return the graph of an edge list."""
    rows = enumerate(unicodedata.normalize("NFKC", text).splitlines(), start=1)
    lines = [line for line in itertools.starmap(_split, rows) if line.cells]
    headed = _under_heading(lines)
    links = _without_heading(lines) if lines and headed is None else headed
    if not links:
        raise ValueError("it lists no links")
    if not headed and (reading := _other_reading(links, lines[0])):
        raise links[0].refusal(f"{reading}; {REMEDY}")

    is_numbered = any(link.is_numbered for link in links)
    spellings: dict[str, Cell] = {}
    for link in links:
        _check_cells(link, links[0])
        if not is_numbered:
            _check_names(link, bool(headed), spellings)
        elif not link.is_numbered:
            raise link.refusal(f"got the nodes {link.cells[:2]}; give every node a number, or every node a name")
    return nx.from_edgelist((link.cells[:2] for link in links), nx.DiGraph if directed else nx.Graph)


def _split(number: int, text: str) -> Line:
    """Rules 1 and 2: comments and separators."""
    text = COMMENT.sub("", text).strip(" ")
    if "(" in text:
        text = re.sub(r"^\(([^()]*)\),?$", r"\1", text)  # a link as a Python tuple
        text = re.sub(r"\([^()]*\)", lambda node: re.sub(", *", "/", node[0]), text)  # a grid's node
    separator = next((mark for mark in "\t;," if mark in text), " ")
    [row] = csv.reader([text], delimiter=separator, skipinitialspace=True)
    cells = [_parsed(cell.strip()) for cell in row]
    while cells[-1:] == [""]:
        cells.pop()
    return Line(number, separator, cells)


def _parsed(cell: str) -> Cell:
    """Return a whole number in any notation, such as `3`, `3,0` or NumPy's `3.000e+00`, and else the text."""
    if NUMBER.fullmatch(cell) and (number := Decimal(cell.replace(",", "."))) == int(number):
        return int(number)
    return cell


def _under_heading(lines: list[Line]) -> list[Line] | None:
    """Rule 3: return the two columns that a known heading picks, or None if there is none."""
    for place, line in enumerate(lines):
        if line.is_numbered:
            break
        words = line.words
        for source, target in itertools.product(SOURCES, TARGETS):
            if source in words and target in words:
                columns = words.index(source), words.index(target)
                return [_picked(link, columns, len(words)) for link in lines[place + 1 :]]
    return None


def _picked(link: Line, columns: tuple[int, int], n_headings: int) -> Line:
    """Keep a link's two nodes, and any cells past the last heading, which may be pieces of a name."""
    padded = link.cells + [""] * n_headings
    return link._replace(cells=[padded[column] for column in columns] + link.cells[n_headings:])


def _without_heading(lines: list[Line]) -> list[Line]:
    """Rule 4: return the lines without pandas' index, or without a title above numbered links."""
    top, *rest = lines
    if len(top.cells) > 2 and top.cells[0] == "" and not top.heads_weights:
        if "" in _entries(rest, 0) or len({tuple(line.cells[2:]) for line in rest}) == 1:
            raise top.refusal(f"the first column may hold nodes, or may count the rows; {REMEDY}")
        return [line._replace(cells=line.cells[1:]) for line in rest]
    nodes = _entries([line for line in lines if line.is_numbered], 0, 1)
    if not nodes:
        return lines
    return list(itertools.dropwhile(lambda line: _is_title(line, nodes), lines))


def _is_title(line: Line, nodes: Counter[Cell]) -> bool:
    """A line that starts with a number, or has one of the numbered nodes, is a link, however it was mistyped."""
    starts_with_number = re.match(r"\W*\d", "".join(line.words))
    return not (starts_with_number or nodes.keys() & line.cells[:2])


def _other_reading(links: list[Line], top: Line) -> str | None:
    """Rule 7: say how else a table of numbers may be meant, since its first two columns make a graph all the same."""
    height = len(links)
    width = len(links[0].cells)
    degrees = _entries(links, 0, 1)
    third = _entries(links, 2)
    are_weighted_links = width <= 3 and 0 not in third and len(degrees) >= height
    if 1 < height <= width and not are_weighted_links and all(map(_is_number, links[0].cells)):
        return "this may be an adjacency matrix, or have a link in each column"
    first = list(_entries(links, 0))
    counts_rows = height > 2 and first in (list(range(height)), list(range(1, height + 1)))
    if counts_rows and set(map(type, _entries(links, 1, 2))) == {int} and len(third) > 1 and not top.heads_weights:
        return "the first column may hold nodes, or may count the rows"
    like_pandas = top == Line(number=1, separator=",", cells=list(range(width)))
    if like_pandas and degrees[0] == 1 and max(degrees.values()) > 2:
        return "this may be a link, or the heading that pandas writes"
    return None


def _entries(lines: list[Line], *columns: int) -> Counter[Cell]:
    """Count the entries of some columns."""
    return Counter(cell for line in lines for column in columns for cell in line.cells[column : column + 1])


def _check_cells(link: Line, first: Line) -> None:
    """Rule 5: every link is written like the first."""
    has_nodes = all(re.search(r"\w", str(node)) for node in link.cells[:2])
    if len(link.cells) != max(len(first.cells), 2) or not has_nodes:
        raise link.refusal(f"expected a link between two nodes, got the cells {link.cells}; {REMEDY}")
    if link.separator != first.separator:
        raise link.refusal(f"its cells are set apart by {link.separator!r}, the first link's by {first.separator!r}")


def _check_names(link: Line, is_headed: bool, spellings: dict[str, Cell]) -> None:
    """Rule 6: the line starts with two names, unlike "0 to 1" or "Room A Room B", each spelled as it was before."""
    nodes = link.cells[:2]
    further = link.cells[2:]
    may_be_split = link.separator == " " and not all(map(_is_number, further))
    may_be_count = any(map(_is_number, nodes)) and (further or not is_headed)
    if may_be_split or may_be_count:
        raise link.refusal(f"it is not clear which of {link.cells} are the two nodes; {REMEDY}")
    for name in nodes:
        earlier = spellings.setdefault(str(name).casefold().rstrip("."), name)
        if earlier != name:
            raise link.refusal(f"is {name!r} the node {earlier!r}? Spell them alike, or further apart")


def _is_number(cell: Cell) -> bool:
    return bool(NUMBER.fullmatch(str(cell)))
