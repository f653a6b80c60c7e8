"""Writes a traced rule as machine code that steps one agent at a time, with its features in SIMD lanes.

An agent's element-wise operations are never stored: each is written out, chunk by chunk, inside the loop that needs it.
What all agents share is computed once a step.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learners.rules.compiler.exchange import Exchange, Wiring
from learners.rules.compiler.lanes import Code, Operand
from learners.rules.compiler.layout import Indexer, Layout, Place
from learners.rules.feeds import COPY, DELIVERED, SEEDED, SUPPLIED
from learners.rules.inputs import MATRIX, PEERS, SCALAR, VECTOR, Input
from learners.rules.tape import Node, Tape

#: A kernel's first arguments, which change in each call: the steps to take, and the first step of each kind of feed.
LEADING_ARGUMENTS = ("start", "stop", SUPPLIED, SEEDED)

CACHED_TABLE = 2**16  # doubles
AGENTS_AHEAD = 16


class Form(NamedTuple):
    """What the code may assume of a feed."""

    kind: str
    size: int
    per_agent: bool
    large: bool  # whether it is a table that outgrows the cache
    single: bool  # whether it holds float32

    @classmethod
    def of(cls, label: str, values: np.ndarray, kind: str, is_table: bool) -> "Form":
        """The number of links stays out of it, so that networks of any size share a kernel."""
        size = 0 if label == DELIVERED else values.shape[3]
        return cls(kind, size, values.shape[2] > 1, is_table and values.size > CACHED_TABLE, values.dtype == np.float32)


Forms = frozenset[tuple[str, Form]]


@dataclass
class Kernel:
    """Machine code, to be called with the address of an array that holds its `arguments`."""

    run: Callable[[int], None]
    arguments: list[str]
    scratch_size: int
    checked: bool = False


@functools.lru_cache(maxsize=64)
def compile_kernel(tape: Tape, layout: Layout, wiring: Wiring, forms: Forms, traces: Layout | None) -> Kernel:
    """Return the kernel. `traces` lays out the variables that each copy of an environment keeps for itself."""
    code = _Writer(tape, layout, wiring, forms, traces).write()
    return Kernel(code.compile(), code.arguments, code.scratch_size)


class _Writer:
    def __init__(self, tape: Tape, layout: Layout, wiring: Wiring, forms: Forms, traces: Layout | None) -> None:
        self.tape = tape
        self.wiring = wiring
        self.forms = dict(forms)
        self.code = Code(layout.width)
        self.indexer = Indexer(self.code, layout)
        self.traces = traces and Indexer(self.code, traces)
        self.exchange = Exchange(self.indexer, wiring, tape.inputs(*PEERS), self.locate)
        self.received = {index for index, node in enumerate(tape.nodes) if node.key in self.exchange.wanted}
        self.per_agent: set[int] = set()  # the nodes that differ between agents
        self.reused: set[int] = set()  # the nodes that every agent, or every row of a matrix, needs
        for index, node in enumerate(tape.nodes):
            if (node.op == "input" and self.differs(node.key)) or self.per_agent.intersection(node.args):
                self.per_agent.add(index)
            if index in self.per_agent or node.rank == MATRIX:
                self.reused.update(node.args)

    def differs(self, wanted: Input) -> bool:
        """Whether an input differs between agents. Their discounts, say, are equal on a chain without episodes."""
        forms = [self.forms[label] for label in (wanted.label, f"{wanted.label} rows") if label in self.forms]
        return any(form.per_agent for form in forms) if forms else wanted.per_agent

    def write(self) -> Code:
        code = self.code
        start, stop, *_ = map(code.argument, LEADING_ARGUMENTS)
        with code.loop(0, code.argument("seeds")) as self.seed, code.loop(start, stop) as self.step:
            self.swap_traces(self.slot(0), into_store=False)
            if self.wiring.periodic and self.received:
                wait = code.integer("urem", code.integer("add", self.step, 1), code.argument("period"))
                code.branch(code.is_set(wait), lambda: self.write_step(False), lambda: self.write_step(True))
            else:
                self.write_step(bool(self.received))
            self.swap_traces(self.slot(1), into_store=True)
        return code

    def write_step(self, exchanging: bool) -> None:
        code = self.code
        indexer = self.indexer
        self.exchanging = exchanging
        self.top = Place()
        self.memory: dict[int, tuple[Operand, bool]] = {}  # where a node's value lies, and whether it is padded there
        self.agent: Operand | int = 0
        old = self.slot(0)
        new = self.slot(1)
        if exchanging:
            self.exchange.send(self.step, self.slot(-self.wiring.delay))
        self.compute(per_agent=False)
        with code.loop(0, code.argument("agents")) as self.agent:
            self.own = indexer.agent(old, self.agent)
            if exchanging:
                self.exchange.listen(self.agent, self.own)
            self.compute(per_agent=True)
            self.store_outputs(indexer.agent(new, self.agent))

    def slot(self, later: int) -> Operand:
        """Return this seed's buffer that holds the variables this many steps later."""
        code = self.code
        slots = self.wiring.delay + 2
        slot = code.integer("urem", code.integer("add", self.step, later % slots), slots)
        buffer = code.integer("add", code.integer("mul", slot, code.argument("seeds")), self.seed)
        return code.at(code.argument("ring", float), buffer, code.argument("ring stride"))

    def locate(self, label: str, kind: type, agent: Operand | int) -> Operand:
        """Return the address of an agent's part of a feed in this step."""
        code = self.code
        origin, size, per_agent, _, single = self.forms[label]
        kind = np.float32 if single else kind
        stride = code.integer("mul", code.argument("agents"), size) if per_agent else size
        pointer = code.at(code.argument(label, kind), self.seed, code.argument(f"{label} seed stride"))
        if f"{label} rows" in self.forms:
            pointer = code.at(pointer, code.look_up(self.locate(f"{label} rows", int, agent)), stride)
        else:
            step = code.integer("sub", self.step, code.argument(origin))
            pointer = code.at(pointer, step, code.argument(f"{label} step stride"))
        return code.at(pointer, agent, size * per_agent)

    def swap_traces(self, buffer: Operand, into_store: bool) -> None:
        """Move the traces of this step's copy of the environment between their store and the agents' variables."""
        if self.traces is None:
            return
        code = self.code
        copy = code.look_up(self.locate(COPY, int, 0))
        store = code.at(code.argument("traces", float), copy, code.argument("traces stride"))
        ends = [(self.traces, store), (self.indexer, buffer)]
        (source, source_buffer), (target, target_buffer) = ends[::-1] if into_store else ends
        with code.loop(0, code.argument("agents")) as agent:
            for name, rank in self.traces.ranks.items():
                with source.entries(rank, Place()) as place:
                    value = source.read(source.agent(source_buffer, agent), name, place)
                    target.write(target.agent(target_buffer, agent), name, place, value)

    def compute(self, per_agent: bool) -> None:
        """Compute, in order, all that is not worked out chunk by chunk: the scalars and the products."""
        for index, node in enumerate(self.tape.nodes):
            if (index in self.per_agent) != per_agent:
                continue
            if not node.args and index not in self.received:
                self.memory[index] = self.address_of(node)
            if node.op in ("outer", "vector_matrix", "top_k"):  # these read their first argument entry by entry
                self.keep(node.args[0])
            if node.op == "max":
                self.top.known[index] = self.largest(node)
            elif node.op == "dot" and node.rank == SCALAR:
                self.top.known[index] = self.dot(node, self.top)
            elif node.op in ("dot", "vector_matrix"):
                self.memory[index] = self.matrix_product(node), True
            elif node.rank == SCALAR:
                self.evaluate([index], self.top)
            elif node.op == "top_k" or (not per_agent and self.is_worth_keeping(index, node)):
                self.keep(index)

    def is_worth_keeping(self, index: int, node: Node) -> bool:
        """A feed in float32 is quicker to read again than a copy of twice the size."""
        is_reused = node.rank == VECTOR and index in self.reused
        return is_reused and not (node.op == "input" and self.forms[node.key.label].single)

    def address_of(self, node: Node) -> tuple[Operand, bool]:
        if node.op == "constant":
            return self.code.argument(f"constant {node.key}", float), False
        if node.key.source == "own":
            return self.code.at(self.own, self.indexer.offsets[node.key.name]), True
        label = node.key.label
        if self.forms[label].large and self.forms[f"{label} rows"].per_agent:  # each agent reads a row at random
            later = self.code.integer("add", self.agent, AGENTS_AHEAD)
            exists = self.code.is_below(later, self.code.argument("agents"))
            self.code.prefetch(self.locate(label, float, self.code.select(exists, later, self.agent)))
        return self.locate(label, float, self.agent), False

    def keep(self, index: int) -> None:
        """Store a vector in aligned memory."""
        if index not in self.memory or not self.memory[index][1]:
            stored = self.code.scratch(self.indexer.layout.padded)
            with self.indexer.chunks(self.top) as place:
                self.code.write(self.code.at(stored, place.column), *self.evaluate([index], place))
            self.memory[index] = stored, True

    def entry(self, index: int, row: Operand | int) -> Operand:
        """Return one entry of a vector that was kept."""
        return self.code.read(self.code.at(self.memory[index][0], row))

    def dot(self, node: Node, outside: Place) -> Operand:
        code = self.code
        total = code.cell(code.number(-0.0, lanes=True))  # adding to -0 changes nothing, so LLVM leaves it out
        with self.indexer.chunks(outside) as place:
            product = code.apply("multiply", *self.evaluate(node.args, place))
            code.accumulate(total, self.indexer.fill_padding(product, place, -0.0))  # +0 gets a slow instruction
        return code.total(code.read(total))

    def largest(self, node: Node) -> Operand:
        code = self.code
        largest = code.cell(code.number(-math.inf, lanes=True))
        with self.indexer.chunks(self.top) as place:
            [chunk] = self.evaluate(node.args, place)
            code.accumulate(largest, self.indexer.fill_padding(chunk, place, -math.inf), "maximum")
        return code.largest(code.read(largest))

    def top_k(self, node: Node, place: Place) -> Operand:
        """Keep the entries that fewer than k others come before, by magnitude and then by position."""
        code = self.code
        chunk, k = self.evaluate(node.args, place)
        magnitude = code.apply("absolute", chunk)
        rank = code.cell(code.number(0.0, lanes=True))
        with self.indexer.rows(place) as other:
            rival = code.apply("absolute", self.entry(node.args[0], other.row))
            ahead = (code.apply(op, rival, magnitude) for op in ("greater", "greater_equal"))
            code.accumulate(
                rank, code.select(code.lanes_before(place.column, code.integer("add", other.row, 1)), *ahead)
            )
        return code.apply("where", code.apply("less", code.read(rank), k), chunk, code.number(0.0))

    def matrix_product(self, node: Node) -> Operand:
        code = self.code
        indexer = self.indexer
        result = code.scratch(indexer.layout.padded)
        with indexer.chunks(self.top) as chunk:
            total = code.cell(code.number(0.0, lanes=True))
            if node.op == "vector_matrix":
                with indexer.rows(chunk) as place:
                    code.accumulate(total, self.scaled_row(node, place))
            code.write(code.at(result, chunk.column), code.read(total))
        if node.op == "dot":
            with indexer.rows(self.top) as place:
                code.write(code.at(result, place.row), self.dot(node, place))
        return result

    def scaled_row(self, node: Node, place: Place) -> Operand:
        """Return the first argument's entry for this row, times the second argument."""
        return self.code.apply("multiply", self.entry(node.args[0], place.row), *self.evaluate(node.args[1:], place))

    def store_outputs(self, new: Operand) -> None:
        for rank in (SCALAR, VECTOR, MATRIX):
            outputs = zip(self.indexer.ranks, self.tape.outputs, strict=True)
            chosen = {name: index for name, index in outputs if self.indexer.ranks[name] == rank}
            with self.indexer.entries(rank, self.top) as place:
                self.receive(list(chosen.values()), place)
                for name, index in chosen.items():
                    self.indexer.write(new, name, place, self.value(index, place))

    def evaluate(self, indices: Sequence[int], place: Place) -> list[Operand]:
        self.receive(indices, place)
        return [self.value(index, place) for index in indices]

    def value(self, index: int, place: Place) -> Operand:
        if index not in place.known:
            node = self.tape.nodes[index]
            if index in self.memory:
                pointer, padded = self.memory[index]
                value = self.indexer.read_value(pointer, node.rank, place, padded)
            elif index in self.received:
                value = self.from_peers(node, place)
            elif node.op == "outer":
                value = self.scaled_row(node, place)
            elif node.op == "top_k":
                value = self.top_k(node, place)
            elif node.op == "quantized":
                value = self.value(node.args[0], place)
            else:
                value = self.code.apply(node.op, *(self.value(arg, place) for arg in node.args))
            place.known[index] = value
        return place.known[index]

    def from_peers(self, node: Node, place: Place) -> Operand:
        if self.exchanging:
            return self.exchange.combine([node.key], place)[0]
        if node.key.source == "laplacian":
            return self.code.number(0.0, lanes=node.rank != SCALAR)
        return self.indexer.read(self.own, node.key.name, place)

    def receive(self, indices: Sequence[int], place: Place) -> None:
        """Where the links take a loop, share one among all the neighbours' variables that these nodes need."""
        if not self.exchanging or self.wiring.degree is not None:
            return
        needed = set(indices)
        for index in reversed(range(len(self.tape.nodes))):
            if index in needed and index not in place.known and index not in self.memory:
                needed.update(self.tape.nodes[index].args)
        missing = sorted(needed.intersection(self.received).difference(place.known, self.memory))
        combined = self.exchange.combine([self.tape.nodes[index].key for index in missing], place)
        place.known.update(zip(missing, combined, strict=True))
