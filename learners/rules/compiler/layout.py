"""Where the variables lie in memory, and the code that walks over their entries."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from learners.rules.compiler.lanes import CHEAPEST, REGISTER, Code, Operand
from learners.rules.inputs import MATRIX, SCALAR

MOST_UNROLLED = 32  # features
LONG_VECTOR = 512  # features; from here a chunk is two registers, so that a sum need not wait for its last addition


class Layout(NamedTuple):
    """One agent's stretch of memory. A vector is cut into chunks for the SIMD lanes, and padded to whole chunks."""

    n_features: int
    width: int  # lanes in a chunk
    padded: int
    variables: tuple[tuple[str, int, int], ...]  # each one's name, rank and offset
    size: int

    @classmethod
    def of(cls, ranks: Mapping[str, int], n_features: int) -> "Layout":
        """Lay out variables of these ranks, with the scalars last so that the others stay aligned."""
        widest = REGISTER if n_features < LONG_VECTOR else 2 * REGISTER
        lanes = min(CHEAPEST if n_features <= MOST_UNROLLED else widest, 1 << (n_features - 1).bit_length())
        padded = _round_up(n_features, lanes)
        width = math.gcd(padded, widest)
        offsets = {}
        size = 0
        for name in sorted(ranks, key=lambda name: ranks[name] == SCALAR):
            offsets[name] = size
            size += (1, padded, n_features * padded)[ranks[name]]
        variables = tuple((name, rank, offsets[name]) for name, rank in ranks.items())
        return cls(n_features, width, padded, variables, _round_up(size, width))


@dataclass
class Place:
    """A chunk of a row, and the nodes whose values are already known there."""

    known: dict[int, Operand] = field(default_factory=dict)
    row: Operand | int = 0
    column: Operand | int = 0


class Indexer:
    """Writes loops over the entries of a value, and reads and writes at a place within one."""

    def __init__(self, code: Code, layout: Layout) -> None:
        self.code = code
        self.layout = layout
        self.ranks = {name: rank for name, rank, _ in layout.variables}
        self.offsets = {name: offset for name, _, offset in layout.variables}

    @contextmanager
    def chunks(self, place: Place) -> Iterator[Place]:
        padded = self.layout.padded
        with self.code.loop(0, padded, self.layout.width, unrolled=padded <= MOST_UNROLLED) as column:
            yield Place(dict(place.known), place.row, column)

    @contextmanager
    def rows(self, place: Place) -> Iterator[Place]:
        with self.code.loop(0, self.layout.n_features) as row:
            yield Place(dict(place.known), row, place.column)

    @contextmanager
    def entries(self, rank: int, place: Place) -> Iterator[Place]:
        """Visit the whole of a scalar, a vector or a matrix."""
        if rank == SCALAR:
            yield place
        elif rank == MATRIX:
            with self.rows(place) as row, self.chunks(row) as chunk:
                yield chunk
        else:
            with self.chunks(place) as chunk:
                yield chunk

    def agent(self, buffer: Operand, agent: Operand | int) -> Operand:
        """Return the address of one agent's variables."""
        return self.code.at(buffer, agent, self.layout.size)

    def read(self, agent: Operand, name: str, place: Place) -> Operand:
        """Read a variable, given the address of its agent."""
        return self.read_value(self.code.at(agent, self.offsets[name]), self.ranks[name], place)

    def write(self, agent: Operand, name: str, place: Place, value: Operand) -> None:
        variable = self.code.at(agent, self.offsets[name])
        self.code.write(self._shift(variable, self.ranks[name], place, self.layout.padded), value)

    def read_value(self, pointer: Operand, rank: int, place: Place, padded: bool = True) -> Operand:
        """Read from a value in our own memory, or in an array whose rows are not padded."""
        layout = self.layout
        pointer = self._shift(pointer, rank, place, layout.padded if padded else layout.n_features)
        if padded or rank == SCALAR or layout.padded == layout.n_features:
            return self.code.read(pointer, lanes=rank != SCALAR)
        return self.code.read_before(pointer, place.column, layout.n_features)

    def fill_padding(self, chunk: Operand, place: Place, number: float) -> Operand:
        """Replace the lanes beyond the features, in which a rule may have put anything, such as 0/0."""
        if self.layout.padded == self.layout.n_features:
            return chunk
        within = self.code.lanes_before(place.column, self.layout.n_features)
        return self.code.select(within, chunk, self.code.number(number))

    def _shift(self, pointer: Operand, rank: int, place: Place, row_length: int) -> Operand:
        if rank == MATRIX:
            pointer = self.code.at(pointer, place.row, row_length)
        return pointer if rank == SCALAR else self.code.at(pointer, place.column)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
