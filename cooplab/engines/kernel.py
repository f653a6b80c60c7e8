"""Writes a traced rule as machine code that steps one agent at a time, with its features in SIMD lanes.

A vector is cut into chunks of one register. An agent's element-wise operations are never stored: each is written out,
chunk by chunk, inside the loop that needs it. What all agents share is computed once a step.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cooplab.engines.lanes import CHEAPEST, REGISTER, Code, Value
from learners.td.tape import MATRIX, MIXINGS, SCALAR, VECTOR, Node, Tape

MOST_UNROLLED = 32  # features
AHEAD = 8  # links
FETCHED = 16  # doubles that one prefetch brings in: a pair of cache lines


class Layout(NamedTuple):
    """Where each variable lies in an agent's stretch of memory. Vectors are padded to whole chunks."""

    n_features: int
    width: int  # lanes in a chunk
    padded: int
    offsets: tuple[tuple[str, int], ...]
    size: int

    @classmethod
    def of(cls, ranks: dict[str, int], n_features: int) -> "Layout":
        lanes = min(CHEAPEST if n_features <= MOST_UNROLLED else REGISTER, 1 << (n_features - 1).bit_length())
        padded, offsets, size = _round_up(n_features, lanes), {}, 0
        width = math.gcd(padded, REGISTER)
        for name in sorted(ranks, key=lambda name: ranks[name] == SCALAR):
            offsets[name] = size
            size += (1, padded, n_features * padded)[ranks[name]]
        return cls(n_features, width, padded, tuple((name, offsets[name]) for name in ranks), _round_up(size, width))


class Wiring(NamedTuple):
    """What the kernel may assume of the network."""

    degree: int | None  # where all agents have the same, small one
    steady: bool
    scattered: bool  # whether the agents' variables outgrow the cache


@dataclass
class Place:
    """A chunk of a row, and the nodes whose values are already known there."""

    known: dict[int, Value] = field(default_factory=dict)
    row: Value | int = 0
    column: Value | int = 0


@functools.lru_cache(maxsize=64)
def compile_kernel(tape: Tape, layout: Layout, wiring: Wiring) -> tuple[Callable[[int], None], list[str]]:
    """Return the kernel and the names of its arguments."""
    code = _Writer(tape, layout, wiring).write()
    return code.compile(), code.arguments


class _Writer:
    def __init__(self, tape: Tape, layout: Layout, wiring: Wiring) -> None:
        self.tape, self.layout, self.wiring, self.code = tape, layout, wiring, Code(layout.width)
        self.offsets = dict(layout.offsets)
        self.top = Place()
        self.memory: dict[int, Value] = {}  # where the inputs, and the vectors that had to be stored, lie
        self.personal: set[int] = set()  # the nodes that differ between agents
        for index, node in enumerate(tape.nodes):
            if node.carries_state or node.op == "per_agent" or self.personal.intersection(node.args):
                self.personal.add(index)
        self.reused = {
            arg
            for index, node in enumerate(tape.nodes)
            if index in self.personal or node.rank == MATRIX
            for arg in node.args
        }

    def write(self) -> Code:
        code, size = self.code, self.layout.size
        with code.loop(0, code.argument("seeds")) as self.seed:
            buffers = [code.cell(self.row_of(name, self.seed)) for name in ("old", "new")]
            with code.loop(code.argument("start"), code.argument("stop")) as self.step:
                self.old, new = map(code.read, buffers)
                self.rewards = self.row_of("rewards", self.sampled("reward_row"))
                self.settle(personal=False)
                with code.loop(0, code.argument("agents")) as self.agent:
                    if self.wiring.scattered and self.layout.padded <= MOST_UNROLLED:
                        self.for_each_link(self.fetch_ahead)
                    self.settle(personal=True)
                    self.store_outputs(code.at(new, self.agent, size))
                code.write(buffers[0], new)
                code.write(buffers[1], self.old)
        return code

    def row_of(self, name: str, index: Value, kind: type = float) -> Value:
        return self.code.at(self.code.argument(name, kind), index, self.code.argument(f"{name} stride"))

    def sampled(self, name: str) -> Value:
        return self.code.read(self.code.at(self.row_of(name, self.seed, int), self.step))

    def weights(self, name: str, index: Value) -> Value:
        now = self.code.at(self.row_of(name, self.seed), self.step, self.code.argument(f"{name} step stride"))
        return self.code.look_up(self.code.at(now, index))

    def locate(self, node: Node) -> Value:
        """Return the address of an input."""
        code = self.code
        if node.op == "own":
            return code.at(code.at(self.old, self.agent, self.layout.size), self.offsets[node.key])
        if node.op == "constant":
            return code.argument(f"constant {node.key}", float)
        if node.op == "per_agent":
            return code.at(code.argument(f"per_agent {node.key}", float), self.agent)
        if node.op == "timed":
            return code.at(self.row_of("timed", self.step), node.key)
        if node.key == "reward":
            return code.at(self.rewards, self.agent)
        if node.rank == VECTOR:
            return self.row_of("features", self.sampled("state" if node.key == "phi" else "next_state"))
        return code.at(self.row_of(node.key, self.seed), self.step)

    def settle(self, personal: bool) -> None:
        """Compute, in order, all that is not worked out chunk by chunk: the scalars and the products."""
        for index, node in enumerate(self.tape.nodes):
            if (index in self.personal) != personal:
                continue
            if not node.args and node.op not in MIXINGS:
                self.memory[index] = self.locate(node)
            if node.op in ("outer", "vector_matrix"):
                self.keep(node.args[0])
            if node.op == "dot" and node.rank == SCALAR:
                self.top.known[index] = self.dot(node, self.top)
            elif node.op in ("dot", "vector_matrix"):
                self.memory[index] = self.matrix_product(node)
            elif node.rank == SCALAR:
                self.evaluate([index], self.top)
            elif node.rank == VECTOR and not personal and index in self.reused:
                self.keep(index)

    @contextmanager
    def chunks(self, place: Place) -> Iterator[Place]:
        with self.code.loop(0, self.layout.padded, self.layout.width, self.layout.padded <= MOST_UNROLLED) as column:
            yield Place(dict(place.known), place.row, column)

    @contextmanager
    def rows(self, place: Place) -> Iterator[Place]:
        with self.code.loop(0, self.layout.n_features) as row:
            yield Place(dict(place.known), row, place.column)

    def keep(self, index: int) -> None:
        """Store a vector, so that its entries can be read one by one."""
        if index not in self.memory:
            stored = self.code.scratch(self.layout.padded)
            with self.chunks(self.top) as place:
                self.code.write(self.code.at(stored, place.column), *self.evaluate([index], place))
            self.memory[index] = stored

    def dot(self, node: Node, outside: Place) -> Value:
        code, total = self.code, self.code.cell(self.code.apply("negative", self.code.zero()))
        with self.chunks(outside) as place:
            product = code.apply("multiply", *self.evaluate(list(node.args), place))
            if self.layout.padded > self.layout.n_features:  # a rule may put anything in the padding, such as 0/0
                product = code.before(product, place.column, self.layout.n_features)
            code.write(total, code.apply("add", code.read(total), product))
        return code.total(code.read(total))

    def matrix_product(self, node: Node) -> Value:
        code, result = self.code, self.code.scratch(self.layout.padded)
        with self.chunks(self.top) as chunk:
            total = code.cell(code.zero())
            if node.op == "vector_matrix":
                with self.rows(chunk) as place:
                    code.write(total, code.apply("add", code.read(total), self.scaled_row(node, place)))
            code.write(code.at(result, chunk.column), code.read(total))
        if node.op == "dot":
            with self.rows(self.top) as place:
                code.write(code.at(result, place.row), self.dot(node, place))
        return result

    def scaled_row(self, node: Node, place: Place) -> Value:
        """Return the first argument's entry for this row, times the second argument."""
        entry = self.code.read(self.code.at(self.memory[node.args[0]], place.row))
        return self.code.apply("multiply", entry, *self.evaluate([node.args[1]], place))

    def store_outputs(self, new: Value) -> None:
        def store(rank: int, place: Place) -> None:
            self.gather([index for index in self.tape.outputs if self.tape.nodes[index].rank == rank], place)
            for index, offset in zip(self.tape.outputs, self.offsets.values(), strict=True):
                if self.tape.nodes[index].rank == rank:
                    self.code.write(self.shift(self.code.at(new, offset), rank, place), self.value(index, place))

        store(SCALAR, self.top)
        with self.chunks(self.top) as chunk:
            store(VECTOR, chunk)
        with self.rows(self.top) as row, self.chunks(row) as chunk:
            store(MATRIX, chunk)

    def shift(self, pointer: Value, rank: int, place: Place) -> Value:
        if rank == MATRIX:
            pointer = self.code.at(pointer, place.row, self.layout.padded)
        return pointer if rank == SCALAR else self.code.at(pointer, place.column)

    def evaluate(self, indices: list[int], place: Place) -> list[Value]:
        self.gather(indices, place)
        return [self.value(index, place) for index in indices]

    def value(self, index: int, place: Place) -> Value:
        if index not in place.known:
            node = self.tape.nodes[index]
            if index in self.memory:
                value = self.code.read(self.shift(self.memory[index], node.rank, place), lanes=node.rank != SCALAR)
            elif node.op in MIXINGS:
                [value] = self.combine([node], place)
            elif node.op == "outer":
                value = self.scaled_row(node, place)
            else:
                value = self.code.apply(node.op, *(self.value(arg, place) for arg in node.args))
            place.known[index] = value
        return place.known[index]

    def gather(self, indices: list[int], place: Place) -> None:
        """Where the links take a loop, share one among all the neighbours' variables that these nodes need."""
        needed = set(indices)
        for index in reversed(range(len(self.tape.nodes))):
            if index in needed and index not in place.known and index not in self.memory:
                needed.update(self.tape.nodes[index].args)
        heard = [index for index in sorted(needed - set(place.known)) if self.tape.nodes[index].op in MIXINGS]
        if heard and self.wiring.degree is None:
            place.known.update(
                zip(heard, self.combine([self.tape.nodes[index] for index in heard], place), strict=True)
            )

    def combine(self, nodes: list[Node], place: Place) -> list[Value]:
        """Return weighted sums over an agent and its neighbours."""
        code = self.code

        def term(node: Node, agent: Value) -> Value:
            variable = code.at(code.at(self.old, agent, self.layout.size), self.offsets[node.key])
            return code.read(self.shift(variable, node.rank, place), node.rank != SCALAR)

        def add_link(link: Value) -> None:
            sender = code.look_up(code.at(code.argument("senders", int), link))
            for node, total in zip(nodes, totals, strict=True):
                if node.op == "laplacian" and self.wiring.steady:
                    code.write(total, code.apply("subtract", code.read(total), term(node, sender)))
                else:
                    heard = code.apply("multiply", self.weights(f"{node.op} link", link), term(node, sender))
                    code.write(total, code.apply("add", code.read(total), heard))

        totals = [
            code.cell(code.apply("multiply", self.weights(f"{node.op} own", self.agent), term(node, self.agent)))
            for node in nodes
        ]
        self.for_each_link(add_link)
        return [code.read(total) for total in totals]

    def for_each_link(self, visit: Callable[[Value], None]) -> None:
        if self.wiring.degree is None:
            starts = self.code.at(self.code.argument("starts", int), self.agent)
            with self.code.loop(self.code.look_up(starts), self.code.look_up(self.code.at(starts, 1))) as link:
                visit(link)
        for slot in range(self.wiring.degree or 0):
            visit(self.code.index(self.agent, self.wiring.degree or 0, slot))

    def fetch_ahead(self, link: Value) -> None:
        code = self.code
        sender = code.look_up(code.at(code.at(code.argument("senders", int), link), AHEAD))
        for name in sorted({node.key for node in self.tape.reads(*MIXINGS)}):
            for column in range(0, self.layout.padded, FETCHED):
                code.prefetch(code.at(code.at(self.old, sender, self.layout.size), self.offsets[name] + column))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
