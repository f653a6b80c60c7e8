"""Counts the messages of the variables that a rule sends only on a condition, in hidden variables of its tape."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from learners.rules.inputs import SCALAR, Input, Value
from learners.rules.symbols import Recorder
from learners.rules.tape import Node, Tape
from mamdp_env.network import Network


class Trigger(NamedTuple):
    """A `send_if` whose result is the variable `name`. `condition` and `new` are nodes of the tape."""

    name: str
    condition: int
    new: int
    holds: bool  # whether silence stands for the last value, and not for a constant

    @property
    def due(self) -> str:
        """The hidden variable with the chance that a neighbour lacks the newest value."""
        return f"_due_{self.name}"

    @property
    def tally(self) -> str:
        """The hidden variable with the messages that a neighbour has been sent in full."""
        return f"_tally_{self.name}"


def find_triggers(tape: Tape, names: Sequence[str], sent: Collection[str]) -> list[Trigger]:
    """Return the triggers of the variables that are sent, and refuse one whose silence would carry news."""
    if any(node.op == "send_if" and index not in tape.outputs for index, node in enumerate(tape.nodes)):
        raise ValueError("send_if: return its result as a variable of its own, and read that variable from `peers`")
    triggers = []
    for name, output in zip(names, tape.outputs, strict=True):
        if tape.nodes[output].op != "send_if" or name not in sent:
            continue
        condition, new, old = tape.nodes[output].args
        silent = tape.nodes[old]
        holds = silent.op == "input" and silent.key.label == f"own.{name}"
        if not (holds or silent.op == "constant"):
            raise ValueError(f"send_if: `old` must be what the neighbours know without a message: own.{name}, or 0.0")
        triggers.append(Trigger(name, condition, new, holds))
    return triggers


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
