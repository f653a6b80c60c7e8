"""What a rule's messages cost. Those that it sends only on a condition are counted in hidden variables of its tape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.rules.inputs import PEERS, SCALAR, Input, Value
from learners.rules.tape import COMPARISONS, Node, Tape
from learners.rules.tracing import Recorder
from mamdp_env.network import Network

FLOAT_BITS = 64
Price = tuple[int, int]  # floats and bits
SILENCE = (0, 1)


class Trigger(NamedTuple):
    """A `send_if` whose result is the variable `name`. `condition` is a node of the tape."""

    name: str
    condition: int
    holds: bool  # whether silence stands for the last value, and not for a constant
    price: Price  # what a full message adds to that of silence

    @property
    def due(self) -> str:
        """The hidden variable with the chance that a neighbour lacks the newest value."""
        return f"_due_{self.name}"

    @property
    def tally(self) -> str:
        """The hidden variable with the messages that a neighbour has been sent in full."""
        return f"_tally_{self.name}"


def prices(tape: Tape, names: Sequence[str], n_features: int) -> tuple[list[Price], list[Trigger]]:
    """Return the prices in every message, and the triggers that may add to them.

    A variable that is read from peers but never used, as in `theta, _ = peers.mixed`, is free.
    """
    arguments = {arg for node in tape.nodes for arg in node.args}
    if any(node.op == "send_if" and index not in tape.outputs for index, node in enumerate(tape.nodes)):
        raise ValueError("send_if: return its result as a variable of its own, and read that variable from `peers`")
    used = (tape.nodes[index] for index in arguments.union(tape.outputs))
    sent = {node.key.name for node in used if node.op == "input" and node.key.source in PEERS}
    bits = _node_bits(tape, n_features)
    fixed = []
    triggers = []
    for name, output in zip(names, tape.outputs, strict=True):
        op, rank, args, _ = tape.nodes[output]
        if name not in sent:
            continue
        if op != "send_if":
            fixed.append((n_features**rank, bits[output]))
            continue
        condition, new, old = args
        silent = tape.nodes[old]
        holds = silent.op == "input" and silent.key.label == f"own.{name}"
        if not (holds or silent.op == "constant"):
            raise ValueError(f"send_if: `old` must be what the neighbours know without a message: own.{name}, or 0.0")
        fixed.append(SILENCE)
        triggers.append(Trigger(name, condition, holds, (n_features**rank, bits[new] - 1)))
    return fixed, triggers


def with_counts(tape: Tape, triggers: Sequence[Trigger], network: Network, n_features: int) -> Tape:
    """Return the tape with each `send_if` as a plain choice, and with each trigger's `due` and `tally` as outputs.

    A value that changes at any time in a round costs one message. Neighbours hear a held value in every exchange, so
    it is charged again until it has arrived, at the expected number of repeats.
    """
    if triggers and network.n_turns > 1:
        raise ValueError("send_if: its messages cannot be counted on graphs that take turns; use link_failure instead")
    recorder = Recorder(n_features)
    recorder.constants = list(tape.constants)
    values = [recorder.add(node) for node in tape.nodes]

    def read(source: str, name: str) -> Value:
        own = source == "own"
        return recorder.add(Node("input", SCALAR, key=Input(source, name, per_agent=own, linear=own)))

    arrives = (1 - network.link_failure) * (1 - network.message_loss)
    outputs = list(tape.outputs)
    for trigger in triggers:
        due = np.where(values[trigger.condition], 1.0, read("own", trigger.due))
        # An exchange carries what the step before it left.
        leaving = due if network.period == 1 else due * ((read("sample", "step") + 2) % network.period == 0)
        counts = due - leaving * (arrives if trigger.holds else 1.0), read("own", trigger.tally) + leaving
        outputs += [recorder.symbol(value).index for value in counts]
    nodes = [node._replace(op="where") if node.op == "send_if" else node for node in recorder.nodes]
    return Tape.pruned(nodes, outputs, recorder.constants)


def _node_bits(tape: Tape, n_features: int) -> list[int]:
    """Return what each node's value costs to send.

    A receiver could repeat any operation, so a value costs no more than its arguments together. Constants and schedules
    are known to everyone.
    """
    costs: list[int] = []
    for op, rank, args, key in tape.nodes:
        entries = n_features**rank
        options = [FLOAT_BITS * entries]
        if op != "input" or key.source == "schedule":
            options.append(sum(costs[arg] for arg in set(args)))
        if op in ("sign", *COMPARISONS):
            options.append(entries)
        if op in ("quantized", "top_k"):
            count = int(tape.constants[tape.nodes[args[1]].key].item())
            position_bits = math.ceil(math.log2(n_features))
            options.append(count * entries + FLOAT_BITS if op == "quantized" else count * (FLOAT_BITS + position_bits))
        costs.append(min(options))
    return costs
